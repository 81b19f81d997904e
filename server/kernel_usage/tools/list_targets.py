"""Lists a project's targets that have GPU code."""

from typing import Annotated, Any

from kernel_usage.analysis.overview import plural
from kernel_usage.building.options import BuildOptions, check_setup
from kernel_usage.model.protocol import ListTargets, TargetList
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.jobs import Job
from kernel_usage.runs.run import Run
from kernel_usage.runs.waiting import run_job
from kernel_usage.tools.shared import arguments as arg
from kernel_usage.tools.shared.answers import Model, Omittable, Paged, RunAnswer
from kernel_usage.tools.shared.declaring import AtLeast, Group, tool
from kernel_usage.tools.shared.paging import page
from kernel_usage.tools.shared.run_answers import run_answer

_DEFAULT_ROWS = 50


class TargetRow(Model):
    """A target, and how many units it compiles together with its libraries."""

    name: str
    units: int


class TargetsAnswer(Paged, RunAnswer):
    """`targets` comes when the run has ended."""

    targets: Omittable[list[TargetRow]] = None
    seconds: Omittable[dict[str, float]] = None


@tool("Find a target's name and size", Group.USUAL, rank=2)
def list_targets(
    caller: Caller,
    match: Annotated[str | None, "Text or glob in the name"] = None,
    *,
    options: BuildOptions,
    limit: Annotated[int | None, "Rows; default 50", AtLeast(0)] = None,
    offset: arg.Offset = 0,
    wait_seconds: arg.WaitSeconds = arg.WAIT_SECONDS,
) -> TargetsAnswer:
    """Find a target's name, and how many units it compiles, before a long build. Give `match`:
    configuring all of CK takes minutes."""
    setup = check_setup(options)

    def work(job: Job) -> dict[str, Any]:
        with job.project(setup) as project:
            found = project.worker.call(ListTargets(match))
        shown = page(
            caller,
            found.matching,
            lambda target: TargetRow(name=target.name, units=target.units),
            limit,
            offset,
            default=_DEFAULT_ROWS,
        )
        return TargetsAnswer(
            summary=_summary(found, match, project.arch),
            warnings=[],
            targets=shown.rows,
            left_out=shown.left_out,
            more=shown.more(caller),
            seconds=job.run.seconds or None,
        ).as_data()

    run = run_job(caller, Run(tool="list_targets", target=None), work, wait_seconds)
    return run_answer(caller, run, TargetsAnswer)


def _summary(found: TargetList, pattern: str | None, arch: str) -> str:
    count = len(found.matching)
    if not pattern:
        return f"{plural(count, 'target')} with GPU code for {arch}."
    counted = plural(count, "target")
    if found.total is not None:
        counted = f"{count:,} of {plural(found.total, 'target')}"
    verb = "matches" if count == 1 else "match"
    return f"{counted} with GPU code for {arch} {verb} {pattern!r}.{found.hint}"
