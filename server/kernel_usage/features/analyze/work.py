"""What a run of `analyze` or `build` does: a plan, a build, or a build and its baseline."""

from dataclasses import dataclass, replace
from functools import partial

from kernel_usage.building.engine import (
    WhenBuilt,
    build_baseline,
    build_side,
    cached_kernels,
    log_path,
)
from kernel_usage.building.kernel_compiler import cuts_for_choice
from kernel_usage.building.setup import Setup
from kernel_usage.building.several_gpus import ask_each_gpu, for_each_gpu
from kernel_usage.features.analyze.bisecting import find_first_bad_commit
from kernel_usage.features.analyze.by_name import FoundKernels, Names
from kernel_usage.features.analyze.changed import Changed, both_sides, find_reach
from kernel_usage.features.analyze.outcome import Outcome
from kernel_usage.features.analyze.plans import plan_build
from kernel_usage.features.compare.early_regression import RegressionWatch
from kernel_usage.features.report.parse_log import write_reports
from kernel_usage.features.report.selection import select, settings_in
from kernel_usage.features.sources import labelled
from kernel_usage.machines.worker_client import Worker
from kernel_usage.model.protocol import Note, Reach
from kernel_usage.model.spec import Side
from kernel_usage.runs.jobs import Job
from kernel_usage.runs.run import Run

_ONLY_SOME_ROWS = (
    "Of its instance lists, only the rows that match were compiled. Among the other rows, LLVM may "
    "order a kernel's instructions otherwise: `no_batches` compiles the whole unit."
)


@dataclass(frozen=True, kw_only=True)
class BuildWork:
    """The checked arguments of one call."""

    setup: Setup
    earlier: Side | None = None  # to compare with; its GPU is that of the side it is compared with
    is_of_change: bool = False
    is_dry: bool = False
    writes_reports: bool = True
    finds_commit: bool = False
    match: str | None = None  # of the view, which may spare the other rows of a list
    names: Names | None = None  # of the kernels to find first
    found: FoundKernels | None = None

    def new_run(self, tool: str) -> Run:
        """The run that `perform` will fill in."""
        run = self.setup.new_run(tool)
        run.arguments.is_dry, run.arguments.is_of_change = self.is_dry, self.is_of_change
        return run

    def perform(self, job: Job) -> None:
        """Leaves what it finds in the run."""
        if self.names is None:
            self._plan_or_build(job)
            return
        found = FoundKernels.search(job, self.setup, self.names)
        if found.kernels:
            replace(self, setup=found.setup, found=found)._plan_or_build(job)
            found.add_labels(job.run)

    def _plan_or_build(self, job: Job) -> None:
        setup, earlier = self.setup, self.earlier
        if self.is_dry:
            plan, reached = plan_build(job, setup, earlier, self.is_of_change)
            job.run.keep_result(Outcome(plan=plan, changed=reached))
            return
        reaches: dict[str | None, Reach] = {}
        if self.is_of_change and earlier:
            found = ask_each_gpu(job, setup, partial(self._find_reached, job, earlier))
            reaches = {arch: reach for arch, (reach, _) in found.items()}
            changed = Changed.total([changed for _, changed in found.values()])
            job.run.keep_result(Outcome(changed=changed))
            if not changed.units_reached:
                return

        def build(job: Job, side: Side) -> None:
            reach = reaches.get(side.arch, reaches.get(None, Reach([], [], 0))) if reaches else None
            self._build(job, side, reach)

        if for_each_gpu(job, setup, build) and self.writes_reports:
            with job.worker(setup.place.machine) as worker:
                _write_reports(job.run, worker)
        if self.finds_commit and earlier and earlier.revision:
            commit = find_first_bad_commit(job, setup, earlier.revision)
            job.run.keep_result(Outcome(first_bad_commit=commit))

    def _find_reached(self, job: Job, earlier: Side, side: Side) -> tuple[Reach, Changed]:
        with both_sides(job, self.setup, side, earlier) as (now, then):
            return find_reach(job, now, then)

    def _build(self, job: Job, side: Side, reach: Reach | None) -> None:
        then: WhenBuilt | None = _write_reports if self.writes_reports else None
        if (earlier := self.earlier) is None:
            cuts = {}
            if self.found:
                cuts, then = self.found.cuts(job, side), partial(_report_just, self.found)
            elif self.match and settings_in(self.match):
                cuts = cuts_for_choice(job, self.setup, side, partial(select, pattern=self.match))
            if cuts:
                job.on_event(Note(_ONLY_SOME_ROWS))
            build_side(job, self.setup, replace(side, cuts=cuts), reach, then)
            return
        watch = RegressionWatch(job)
        with watch.during_the_build(lambda: cached_kernels(job, self.setup, earlier, reach)):
            build_side(job, self.setup, side, reach, then)
        with job.listening(watch.on_baseline_event):
            build_baseline(job, self.setup, earlier, reach)


def _report_just(found: FoundKernels, run: Run, worker: Worker) -> None:
    found.keep_just_them(run)
    _write_reports(run, worker)


def _write_reports(run: Run, worker: Worker) -> None:
    if run.progress.kernels:
        evidence = labelled(run.as_if_ended().evidence())
        if files := write_reports(worker, run.log or log_path(run, "ck_build"), evidence):
            run.keep_result(files)
