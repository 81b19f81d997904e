"""Lists a project's targets that have GPU code."""

from collections import defaultdict
from dataclasses import replace
from typing import Annotated

from kernel_usage.answers.answer import Model, Omittable, Paged, RunAnswer, table_of, tables_of
from kernel_usage.answers.document import Document, Table
from kernel_usage.answers.paging import page
from kernel_usage.building.listed_projects import is_database
from kernel_usage.building.open_side import open_side
from kernel_usage.building.setup import check_spec
from kernel_usage.features import arguments as arg
from kernel_usage.features.declaring import AtLeast, Group, tool
from kernel_usage.features.run_answers import run_answer
from kernel_usage.model.protocol import ListTargets, TargetList
from kernel_usage.model.words import plural
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.jobs import Job
from kernel_usage.runs.run import Run
from kernel_usage.runs.waiting import run_job
from kernel_usage.state.folders import host_path

_DEFAULT_ROWS = 50
_MOST_FOR_OTHER_GPUS = 10


class TargetRow(Model):
    """A target, and how many units it compiles together with its libraries."""

    name: str
    units: int
    archs: Omittable[list[str]] = None  # if several GPUs were given, those that have it


class OtherGpuRow(Model):
    """A target that exists only for GPUs that were not asked for."""

    name: str
    reason: str


class TargetsAnswer(Paged, RunAnswer):
    """`targets` comes when the run has ended."""

    targets: Omittable[list[TargetRow]] = None
    for_other_gpus: Omittable[list[OtherGpuRow]] = None
    seconds: Omittable[dict[str, float]] = None

    def sections(self) -> Document:
        return tables_of(self.targets, self.for_other_gpus)

    def facts(self, in_detail: bool) -> list[str]:
        """How long the configure took."""
        return self.named_values("seconds") if in_detail else []

    def sheet(self) -> Table:
        return table_of(self.targets or [self])


@tool("Find a target's name and size", Group.USUAL)
def list_targets(
    caller: Caller,
    match: Annotated[str | None, "Text or glob in the name"] = None,
    *,
    spec: arg.ProjectSpec,
    limit: Annotated[int | None, "Rows; default 50", AtLeast(0)] = None,
    offset: arg.Offset = 0,
    wait_seconds: arg.WaitSeconds = arg.WAIT_SECONDS,
) -> TargetsAnswer:
    """Find a target's name and size. Give `match`: all of CK takes minutes."""
    if match and is_database(host_path(match)):
        spec, match = replace(spec, repo=match), None
    setup = check_spec(spec, takes_gpus=True)

    def work(job: Job) -> TargetsAnswer:
        lists: dict[str, TargetList] = {}
        for side in setup.sides:
            with open_side(job, setup, side) as opened:
                lists[opened.order.arch] = opened.worker.call(ListTargets(opened.order, match))
        rows = _rows(lists)
        elsewhere = _for_other_gpus(lists, {row.name for row in rows})
        sentences = [_summary(found, match, arch) for arch, found in lists.items()]
        if elsewhere:
            sentences.append(
                f"Only for other GPUs: {plural(len(elsewhere), 'target')}, such as "
                f"{elsewhere[0].name} ({elsewhere[0].reason})."
            )
        shown = page(caller, rows, lambda row: row, limit, offset, default=_DEFAULT_ROWS)
        most = len(elsewhere) if caller.lists_everything else _MOST_FOR_OTHER_GPUS
        return TargetsAnswer(
            summary=" ".join(sentences),
            warnings=[],
            targets=shown.rows,
            for_other_gpus=elsewhere[:most] or None,
            left_out=shown.left_out,
            more=shown.more(caller),
            seconds=job.run.seconds or None,
        )

    run = run_job(caller, Run(tool="list_targets", target=None), work, wait_seconds)
    return run_answer(caller, run, TargetsAnswer)


def _rows(lists: dict[str, TargetList]) -> list[TargetRow]:
    """A target of several GPUs has the most units that any of them gives it."""
    sizes: dict[str, dict[str, int]] = defaultdict(dict)
    for arch, found in lists.items():
        for target in found.matching:
            sizes[target.name][arch] = target.units
    return [
        TargetRow(name=name, units=max(of.values()), archs=list(of) if len(lists) > 1 else None)
        for name, of in sorted(sizes.items())
    ]


def _for_other_gpus(lists: dict[str, TargetList], listed: set[str]) -> list[OtherGpuRow]:
    reasons = {one.name: one.reason for found in lists.values() for one in found.elsewhere}
    return [OtherGpuRow(name=n, reason=reason) for n, reason in reasons.items() if n not in listed]


def _summary(found: TargetList, pattern: str | None, arch: str) -> str:
    count = len(found.matching)
    if not pattern:
        return f"{plural(count, 'target')} with GPU code for {arch}."
    counted = plural(count, "target")
    if found.total is not None:
        counted = f"{count:,} of {plural(found.total, 'target')}"
    verb = "matches" if count == 1 else "match"
    return f"{counted} with GPU code for {arch} {verb} {pattern!r}.{found.hint}"
