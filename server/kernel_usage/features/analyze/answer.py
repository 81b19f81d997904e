"""The answer of a build or an analysis, at whatever point its run is."""

import os
import shlex
from functools import partial
from pathlib import Path

from kernel_usage.answers.answer import (
    STATUS_OF_VERDICT,
    Annotation,
    Call,
    ExitStatus,
    Model,
    Omittable,
    Provenance,
    RunAnswer,
    Verdict,
    table_of,
)
from kernel_usage.answers.document import Document, Table
from kernel_usage.answers.paging import limited_warnings
from kernel_usage.answers.provenance import provenance_of
from kernel_usage.features.analyze.changed import Changed
from kernel_usage.features.analyze.found import found_in_words, found_section
from kernel_usage.features.analyze.outcome import Outcome
from kernel_usage.features.analyze.plans import (
    PLAN_COLUMNS,
    Plan,
    describe_plan,
    paged_plan,
)
from kernel_usage.features.compare.answer import ComparisonAnswer, make_comparison
from kernel_usage.features.compare.causes import add_causes
from kernel_usage.features.report.answer import Report
from kernel_usage.features.report.report import make_report
from kernel_usage.features.report.view import View
from kernel_usage.features.run_answers import run_answer
from kernel_usage.features.saving import save_answer
from kernel_usage.features.sources import load_run_kernels
from kernel_usage.kernels.overview import caveats, count_troubles, headline
from kernel_usage.model.errors import UsageError, explain_os_error
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.jobs import BASELINE, Job, current_run
from kernel_usage.runs.run import Run

_SLOW_UNITS_SHOWN = 5


class UnitTime(Model):
    """How long a unit took when it was last compiled."""

    unit: str
    seconds: float


class BuildAnswer(Outcome, Report, RunAnswer):
    """A build has the counts of a report; an analysis has all of it, or else a comparison."""

    log: Omittable[str] = None
    units: Omittable[dict[str, int]] = None
    seconds: Omittable[dict[str, float]] = None
    slowest_units: Omittable[list[UnitTime]] = None
    verdict: Omittable[Verdict] = None
    gpu_runs: Omittable[dict[str, str]] = None  # for several GPUs, the run of each
    baseline_run_id: Omittable[str] = None
    comparison: Omittable[ComparisonAnswer] = None
    detached: Omittable[bool] = None  # only in the answer that starts such a run

    def sections(self) -> Document:
        document = found_section(self.found)
        document += self.plan.sections() if self.plan else super().sections()
        comparison = self.comparison
        return document + (comparison.sections() + comparison.way_to_more() if comparison else [])

    def facts(self, in_detail: bool) -> list[str]:
        """A report is read for its kernels, so it gives its bookkeeping only when asked."""
        lines = self.named_values("gpu_runs", "save_error")
        if in_detail or (self.total is None and not (self.comparison or self.plan or self.found)):
            lines += self.named_values("markdown", "csv", "read_with", "log", "units", "seconds")
            slowest = (self.slowest_units or [])[:_SLOW_UNITS_SHOWN]
            lines += [f"slow unit: {one.seconds} s, {one.unit}" for one in slowest]
        return lines

    def sheet(self) -> Table:
        """The units of a plan, the changes of a comparison, or the kernels."""
        if self.plan:
            return table_of(self.plan.units, first=PLAN_COLUMNS)
        if self.comparison:
            return self.comparison.sheet()
        return table_of([self]) if self.kernels is None else super().sheet()

    def annotations(self) -> list[Annotation]:
        return self.comparison.annotations() if self.comparison else super().annotations()

    def judgement(self) -> Verdict | None:
        return self.verdict

    def earlier_provenance(self) -> Provenance | None:
        return self.comparison.provenance_before if self.comparison else None

    def run_in_words(self) -> str | None:
        return (
            f"{self.run_id}, against {self.baseline_run_id}"
            if self.baseline_run_id
            else self.run_id
        )

    def exit_status(self) -> ExitStatus:
        """A verdict has weighed the failed units already."""
        if self.save_error or self.detached:
            return ExitStatus.INCOMPLETE if self.save_error else ExitStatus.ANSWERED
        if self.verdict:
            return STATUS_OF_VERDICT[self.verdict]
        return max(Report.exit_status(self), RunAnswer.exit_status(self))

    def next_step(self, source: Call | None) -> Call | None:
        """The next call reads this answer's own run."""
        source = Call("report", {"source": self.run_id or ""}, {})
        if self.detached:
            return Call("wait_run", {"run_id": self.run_id or ""}, {})
        step = self.comparison and self.comparison.next_step(source, self.baseline_run_id)
        is_unreported = self.counts and self.counts["kernels"] and self.findings is None
        return step or super().next_step(source) or (source if is_unreported else None)


def build_answer(caller: Caller, run: Run) -> BuildAnswer:
    if run.arguments.is_dry or (run.arguments.is_of_change and run.title != BASELINE):
        return analysis_answer(caller, run)
    answer = _common_answer(caller, run, _SLOW_UNITS_SHOWN)
    if run.status != "running":
        evidence = load_run_kernels(run).evidence
        answer.summary = headline(evidence)
        answer.warnings = limited_warnings(caller, caveats(evidence))
        answer.complete = evidence.is_complete
        answer.counts = count_troubles(evidence)
        answer.provenance = Provenance(**provenance_of(evidence))
    return answer


def analysis_answer(caller: Caller, run: Run) -> BuildAnswer:
    """The answer of `analyze`. Unlike that of `build`, it spends its room on the kernels."""
    answer = _common_answer(caller, run, slowest_shown=1)
    if run.status == "running":
        return answer
    if not answer.found:
        return _with_outcome(caller, answer, run)
    words = found_in_words(answer.found)
    if not (run.progress.total or answer.plan):
        answer.summary, answer.complete, answer.units = words, False, None
        answer.warnings = limited_warnings(caller, [*run.gaps, *run.notes])
        return answer
    answer = _with_outcome(caller, answer, run)
    answer.summary = f"{words} {answer.summary}"
    answer.warnings = [warning for warning in answer.warnings if warning != words]
    return answer


def _with_outcome(caller: Caller, answer: BuildAnswer, run: Run) -> BuildAnswer:
    """Adds the run's plan, comparison or report."""
    view = View(**run.arguments.view)
    if answer.plan:
        return _plan_answer(caller, answer, answer.plan, view)
    if answer.changed and not answer.changed.units_reached:
        _add_empty_comparison(answer, answer.changed, run)
        return answer
    try:
        if run.arguments.baseline:
            _add_comparison(caller, answer, run, current_run(run.arguments.baseline), view)
            if answer.changed:
                answer.summary += f" {answer.changed.sentence()}"
            return answer
        source = Call("report", {"source": run.id}, {})
        report = make_report(caller, load_run_kernels(run).evidence, view, source)
    except UsageError as error:
        raise UsageError(f"{error} The build is kept: use report on {run.id}.") from None
    return BuildAnswer(**{**answer.given_fields(), **report.given_fields()})


def save_analysis(caller: Caller, job: Job, paths: list[Path]) -> Outcome:
    """The last step of the job, so that the files are written even if nobody waits for it."""
    job.stop_if_cancelled()
    run = job.copy_of_run().as_if_ended()
    try:
        return Outcome(saved=save_answer(caller, paths, partial(analysis_answer, run=run)))
    except (UsageError, OSError) as error:
        # The build itself is sound, so its kernels must not count as incomplete.
        cause = explain_os_error(error) if isinstance(error, OSError) else error
        return Outcome(save_error=f"The answer could not be saved. {cause}")


def _common_answer(caller: Caller, run: Run, slowest_shown: int) -> BuildAnswer:
    answer = run_answer(caller, run, BuildAnswer)
    answer.target, answer.arch, answer.log = run.target, run.arch, run.log
    answer.gpu_runs = run.gpu_runs
    if caller.arguments.get("detach"):
        answer.detached = True
        answer.summary = f"Started {run.id}, which goes on by itself. wait_run gives its answer."
    if run.status == "running":
        return answer
    answer.units = {
        "total": run.progress.total or 0,
        "compiled": run.progress.done - run.reused - run.failed,
        "reused": run.reused,
        "failed": run.failed,
    }
    answer.seconds = run.seconds
    slowest = run.slowest_units(len(run.unit_seconds) if caller.lists_everything else slowest_shown)
    answer.slowest_units = [
        UnitTime(unit=os.path.basename(unit), seconds=seconds) for unit, seconds in slowest
    ]
    return answer


def _plan_answer(caller: Caller, answer: BuildAnswer, plan: Plan, view: View) -> BuildAnswer:
    reach = f" {answer.changed.sentence()}" if answer.changed else ""
    answer.summary = describe_plan(plan) + reach
    answer.units = answer.slowest_units = None
    answer.plan, shown = paged_plan(caller, plan, view.limit, view.offset)
    answer.left_out, answer.more = shown.left_out or None, shown.more(caller)
    return answer


def _add_empty_comparison(answer: BuildAnswer, changed: Changed, run: Run) -> None:
    """A difference that reaches no unit cannot make a kernel worse."""
    verdict: Verdict = "inconclusive" if run.gaps else "ok"
    summary = f"{verdict.capitalize()}: nothing to compile. {changed.sentence()}"
    answer.summary = f"Against {changed.against[:12]}: {summary}"
    answer.verdict, answer.complete = verdict, not run.gaps
    answer.provenance = Provenance(**provenance_of(run.evidence()))
    answer.comparison = ComparisonAnswer(
        summary=summary, warnings=[], verdict=verdict, counts={}, changes=[]
    )


def _other_side(baseline: Run, run: Run) -> str:
    then, now = baseline.arguments.side, run.arguments.side
    parts = [then.revision[:12]] if then.revision else []
    parts += [then.compiler or ""] if then.compiler != now.compiler else []
    parts += [shlex.join(then.flags) or "no extra flags"] if then.flags != now.flags else []
    return ", ".join(parts) or "the same side"


def _add_comparison(
    caller: Caller, answer: BuildAnswer, run: Run, baseline: Run, view: View
) -> None:
    before, after = load_run_kernels(baseline), load_run_kernels(run)
    sources = Call("compare", {"before": baseline.id, "after": run.id}, {})
    comparison = make_comparison(caller, before, after, view, sources)
    if not caller.is_file:
        add_causes(caller, comparison, baseline.id, run)
    answer.summary = f"Against {_other_side(baseline, run)}: {comparison.summary}"
    if answer.first_bad_commit:
        answer.summary += f" The first bad commit is {answer.first_bad_commit}."
    answer.warnings, comparison.warnings = comparison.warnings, []
    answer.complete = after.evidence.is_complete
    answer.counts = count_troubles(after.evidence)
    answer.verdict, answer.comparison = comparison.verdict, comparison
    answer.baseline_run_id, answer.provenance = baseline.id, comparison.provenance
    if not caller.is_command and not caller.lists_everything:  # the answer around it has these
        comparison.summary, comparison.provenance = f"{comparison.verdict.capitalize()}.", None
