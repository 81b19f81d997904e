"""Puts the remark flag into the checkout, for a build of the user's own."""

from typing import Annotated, Any

from kernel_usage.building.flagging import Lifetime, add_flag
from kernel_usage.building.options import BuildOptions, check_setup
from kernel_usage.building.settings import check_target
from kernel_usage.edits.flag_edit import lines_of, revert_edits
from kernel_usage.edits.journal import Edit
from kernel_usage.model.protocol import ChooseUnits
from kernel_usage.model.words import plural
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.jobs import Cancelled, Job
from kernel_usage.runs.run import Run
from kernel_usage.runs.waiting import run_job
from kernel_usage.tools.shared import arguments as arg
from kernel_usage.tools.shared.answers import Model, Omittable, RunAnswer
from kernel_usage.tools.shared.declaring import Group, tool
from kernel_usage.tools.shared.run_answers import run_answer


class EditedLine(Model):
    """Where the flag is put on one target."""

    file: str
    line: int
    target: str


class InjectAnswer(RunAnswer):
    """`edit_id` is null if the user's own CMake files have the flag."""

    edit_id: str | None = None
    edits: Omittable[list[EditedLine]] = None


@tool("Add the remark flag to CMake, for your own build", Group.STEPS, rank=1)
def inject_flag(
    caller: Caller,
    target: Annotated[str, "CMake target"],
    options: BuildOptions,
    wait_seconds: arg.WaitSeconds = arg.WAIT_SECONDS,
) -> InjectAnswer:
    """Add the remark flag to the CMakeLists.txt of a target and its libraries, for a build of the
    user's own. Follow with revert_flag. analyze and build do not need it."""
    check_target(target)
    setup = check_setup(options)
    lifetime = Lifetime.UNTIL_REVERTED if caller.is_command else Lifetime.WHILE_THIS_PROCESS_LIVES

    def work(job: Job) -> dict[str, Any]:
        with job.project(setup) as project:
            project.worker.call(ChooseUnits(target))
            edit, is_new = add_flag(project, target, lifetime)
        if edit and is_new and (job.is_cancelled or caller.gave_up.is_set()):
            revert_edits(lambda other: other.id == edit.id)
            raise Cancelled
        return _answer(target, edit, is_new).as_data()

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
