"""Takes the remark flag out of the checkout again."""

from pathlib import Path
from typing import Annotated

from kernel_usage.building.checkout import find_checkout, project_holding
from kernel_usage.building.options import Repo
from kernel_usage.edits.flag_edit import RESTORED, revert_edits, revert_unrecorded
from kernel_usage.edits.journal import Edit, check_edit_id, damaged_edit_ids, open_edits
from kernel_usage.model.words import plural
from kernel_usage.runs.caller import Caller
from kernel_usage.state.owner import this_owner
from kernel_usage.tools.shared.answers import Answer, Model
from kernel_usage.tools.shared.declaring import Group, tool


class RevertedFile(Model):
    """`outcome` is "restored", or else says what is different."""

    file: str
    outcome: str


class RevertAnswer(Answer):
    """One row for each file that an edit had changed."""

    restored: list[RevertedFile]


@tool("Remove what inject-flag added", Group.STEPS, rank=4)
def revert_flag(
    caller: Caller,
    repo: Repo = None,
    edit_id: Annotated[str | None, "Default: all edits of the checkout"] = None,
) -> RevertAnswer:
    """After inject_flag: remove what it added and nothing else. Calling it twice is harmless."""
    if edit_id is None:
        root = find_checkout(repo, any_project=True).root
        # A project inside CK has edits of its own, and CK's are meant too.
        roots = dict.fromkeys([root, project_holding(root, any_project=False) or root])
        outcomes = [outcome for one in roots for outcome in _revert_all(one)]
        warnings = [warning for one in roots for warning in _edits_in_use(one)]
    elif check_edit_id(edit_id) in damaged_edit_ids():
        root = find_checkout(repo, any_project=True).root
        outcomes, warnings = revert_unrecorded(root, edit_id), []
    else:
        outcomes, warnings = revert_edits(lambda edit: edit.id == edit_id), []
    restored = sum(outcome == RESTORED for _, outcome in outcomes)
    summary = f"{restored} of {plural(len(outcomes), 'file')} restored byte for byte."
    return RevertAnswer(
        summary=summary if outcomes else "There was nothing to revert.",
        warnings=warnings + [f"{file}: {how}." for file, how in outcomes if how != RESTORED],
        restored=[RevertedFile(file=file, outcome=outcome) for file, outcome in outcomes],
    )


def _revert_all(root: Path) -> list[tuple[str, str]]:
    """All but those that another live server, or a full build, still relies on."""

    def is_ours(edit: Edit) -> bool:
        return edit.root == str(root) and edit.owner in (None, this_owner()) and not edit.is_brief

    return revert_edits(is_ours) + revert_unrecorded(root, None)


def _edits_in_use(root: Path) -> list[str]:
    return [
        f"{edit.id} ({edit.target}) is in use by a server or build that is still running, and "
        "goes when that ends. To remove it now, give it as `edit_id`."
        for edit in open_edits()
        if edit.root == str(root)
    ]
