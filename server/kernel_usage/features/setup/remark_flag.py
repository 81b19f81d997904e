"""Puts the remark flag into the checkout for a build of the user's own, and takes it out again."""

from pathlib import Path
from typing import Annotated

from kernel_usage.answers.answer import Answer, Model, Omittable, RunAnswer, table_of, tables_of
from kernel_usage.answers.document import Document, Table
from kernel_usage.building.checkout import find_checkout, project_holding
from kernel_usage.building.checks import check_target
from kernel_usage.building.open_side import open_side
from kernel_usage.building.remark_flag.edit import (
    RESTORED,
    lines_of,
    revert_edits,
    revert_unrecorded,
)
from kernel_usage.building.remark_flag.flagging import Lifetime, add_flag
from kernel_usage.building.remark_flag.journal import (
    Edit,
    check_edit_id,
    damaged_edit_ids,
    open_edits,
)
from kernel_usage.building.setup import check_spec
from kernel_usage.features import arguments as arg
from kernel_usage.features.declaring import Group, tool
from kernel_usage.features.run_answers import run_answer
from kernel_usage.model.words import plural
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.jobs import Cancelled, Job
from kernel_usage.runs.run import Run
from kernel_usage.runs.waiting import run_job
from kernel_usage.state.owner import this_owner


class EditedLine(Model):
    """Where the flag is put on one target."""

    file: str
    line: int
    target: str


class InjectAnswer(RunAnswer):
    """`edit_id` is null if the user's own CMake files have the flag."""

    edit_id: str | None = None
    edits: Omittable[list[EditedLine]] = None

    def sections(self) -> Document:
        return tables_of(self.edits)

    def facts(self, in_detail: bool) -> list[str]:
        """The edit's id."""
        return self.named_values("edit_id")

    def sheet(self) -> Table:
        return table_of(self.edits or [self])


@tool("Add the remark flag to CMake, for your own build", Group.STEPS)
def inject_flag(
    caller: Caller,
    target: Annotated[str, "CMake target"],
    spec: arg.ProjectSpec,
    wait_seconds: arg.WaitSeconds = arg.WAIT_SECONDS,
) -> InjectAnswer:
    """Add the remark flag to CMake files, for the user's own build. Follow with revert_flag."""
    setup = check_spec(spec, check_target(target))
    lifetime = Lifetime.UNTIL_REVERTED if caller.is_command else Lifetime.WHILE_THIS_PROCESS_LIVES

    def work(job: Job) -> InjectAnswer:
        with open_side(job, setup, setup.side) as opened:
            edit, is_new = add_flag(opened, lifetime)
        if edit and is_new and (job.is_cancelled or caller.gave_up.is_set()):
            revert_edits(lambda other: other.id == edit.id)
            raise Cancelled
        return _answer(target, edit, is_new)

    run = run_job(caller, Run(tool="inject_flag", target=target), work, wait_seconds)
    return run_answer(caller, run, InjectAnswer)


def _answer(target: str, edit: Edit | None, is_new: bool) -> InjectAnswer:
    if edit is None:
        summary = f"{target} has the flag already, from your own CMake files; nothing was edited."
        return InjectAnswer(summary=summary, warnings=[], edit_id=None, edits=[])
    lines = [EditedLine(file=file, line=line, target=name) for file, line, name in lines_of(edit)]
    until = "revert_flag" if edit.owner is None else "revert_flag or the server's end"
    verb = "was added to" if is_new else "is already on"
    summary = f"The flag {verb} {plural(len(lines), 'target')}; it stays until {until}."
    return InjectAnswer(summary=summary, warnings=[], edit_id=edit.id, edits=lines)


class RevertedFile(Model):
    """`outcome` is "restored", or else says what is different."""

    file: str
    outcome: str


class RevertAnswer(Answer):
    """One row for each file that an edit had changed."""

    restored: list[RevertedFile]

    def sheet(self) -> Table:
        return table_of(self.restored or [self])


@tool("Remove what inject-flag added", Group.STEPS)
def revert_flag(
    caller: Caller,
    repo: Annotated[str | None, "A folder in the checkout"] = None,
    edit_id: Annotated[str | None, "Default: all edits of the checkout"] = None,
) -> RevertAnswer:
    """Remove what inject_flag added, and nothing else."""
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
