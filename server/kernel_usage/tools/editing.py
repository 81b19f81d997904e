"""The tools that put the remark flag into the checkout, and take it out."""

from typing import Annotated, cast

from typing_extensions import TypedDict

from kernel_usage.analysis.overview import plural
from kernel_usage.building.checkout import find_checkout
from kernel_usage.building.session import check_setup
from kernel_usage.building.settings import check_target
from kernel_usage.edits.flag_edit import lines_of, revert_edits
from kernel_usage.edits.journal import Edit, check_edit_id, open_edits
from kernel_usage.runs.jobs import Job, run_answer, run_job
from kernel_usage.runs.store import Run
from kernel_usage.state.owner import this_owner
from kernel_usage.tools import arguments as arg
from kernel_usage.tools.answers import Answer, InjectAnswer


class RevertedFile(TypedDict):
    file: str
    outcome: str


class RevertAnswer(Answer):
    restored: list[RevertedFile]


def inject_flag(
    caller: arg.Caller,
    target: arg.Target,
    repo: arg.Repo = None,
    container: arg.Container = None,
    local: arg.Local = False,
    compiler: arg.Compiler = None,
    arch: arg.Arch = None,
    any_project: arg.AnyProject = False,
    cmake_options: arg.CmakeOptions = None,
    wait_seconds: arg.WaitSeconds = arg.WAIT_SECONDS,
) -> InjectAnswer:
    """Add the remark flag to the CMakeLists.txt of a target and its libraries, for a build of the
    user's own. Follow with revert_flag. analyze and build do not need it."""
    check_target(target)
    setup = check_setup(repo, container, local, compiler, arch, cmake_options, any_project)

    def work(job: Job) -> None:
        with job.session(setup) as session:
            session.choose(target)
            edit, is_new = session.inject(is_lasting=caller.is_command)
        lines = lines_of(edit) if edit else []
        summary = f"{target} has the flag already, from your own CMake files; nothing was edited."
        if edit:
            until = "revert_flag" if edit.owner is None else "revert_flag or the server's end"
            verb = "was added to" if is_new else "is already on"
            summary = f"The flag {verb} {plural(len(lines), 'target')}; it stays until {until}."
        job.run.result = {
            "summary": summary,
            "edit_id": edit and edit.id,
            "edits": [{"file": file, "line": line, "target": name} for file, line, name in lines],
        }

    run = run_job(caller, Run("inject_flag", target), work, wait_seconds)
    return cast(InjectAnswer, run_answer(caller, run))


def revert_flag(
    caller: arg.Caller,
    repo: arg.Repo = None,
    edit_id: Annotated[str | None, "Default: all edits of the checkout"] = None,
) -> RevertAnswer:
    """After inject_flag: remove what it added and nothing else. Calling it twice is harmless."""
    warnings = []
    if edit_id is not None:
        check_edit_id(edit_id)
        outcomes = revert_edits(lambda edit: edit.id == edit_id)
    else:
        root = str(find_checkout(repo, any_project=True).root)

        def is_ours(edit: Edit) -> bool:
            return edit.owner in (None, this_owner()) and not edit.is_brief

        outcomes = revert_edits(lambda edit: edit.root == root and is_ours(edit))
        warnings = [
            f"{edit.id} ({edit.target}) is in use by a server or build that is still running, and "
            "goes when that ends. To remove it now, give it as `edit_id`."
            for edit in open_edits()
            if edit.root == root
        ]
    restored = sum(outcome == "restored" for _, outcome in outcomes)
    summary = f"{restored} of {plural(len(outcomes), 'file')} restored byte for byte."
    return RevertAnswer(
        summary=summary if outcomes else "There was nothing to revert.",
        warnings=warnings + [f"{file}: {how}." for file, how in outcomes if how != "restored"],
        restored=[RevertedFile(file=file, outcome=outcome) for file, outcome in outcomes],
    )
