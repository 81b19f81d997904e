"""The answer of a build or an analysis, at whatever point its run is."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from kernel_usage.analysis.comparison import Verdict
from kernel_usage.analysis.overview import caveats, count_troubles, headline
from kernel_usage.model.errors import UsageError, explain_os_error
from kernel_usage.render.provenance import provenance_of
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.jobs import Job, current_run
from kernel_usage.runs.run import Run
from kernel_usage.tools.shared.answers import Model, Omittable, Provenance, RunAnswer
from kernel_usage.tools.shared.arguments import View
from kernel_usage.tools.shared.changes import Changed
from kernel_usage.tools.shared.comparisons import ComparisonAnswer, make_comparison
from kernel_usage.tools.shared.paging import Call, limited_warnings
from kernel_usage.tools.shared.plans import Plan, describe_plan, paged_plan
from kernel_usage.tools.shared.report_files import ReportFiles
from kernel_usage.tools.shared.reports import Report, make_report
from kernel_usage.tools.shared.run_answers import run_answer
from kernel_usage.tools.shared.saving import save_answer
from kernel_usage.tools.shared.sources import load_run_kernels


class UnitTime(Model):
    """How long a unit took when it was last compiled."""

    unit: str
    seconds: float


class BuildAnswer(ReportFiles, Report, RunAnswer):
    """A build has the counts of a report; an analysis has all of it, or else a comparison."""

    log: Omittable[str] = None
    units: Omittable[dict[str, int]] = None
    seconds: Omittable[dict[str, float]] = None
    slowest_units: Omittable[list[UnitTime]] = None
    verdict: Omittable[Verdict] = None
    gpu_runs: Omittable[dict[str, str]] = None  # for several GPUs, the run of each
    changed: Omittable[Changed] = None
    plan: Omittable[Plan] = None
    baseline_run_id: Omittable[str] = None
    comparison: Omittable[ComparisonAnswer] = None
    save_error: Omittable[str] = None
    detached: Omittable[bool] = None  # only in the answer that starts such a run


def build_answer(caller: Caller, run: Run) -> BuildAnswer:
    """For `build`."""
    if run.result.keys() & {"plan", "changed"}:
        return analysis_answer(caller, run)
    answer = _common_answer(caller, run, slowest_shown=5)
    if run.status != "running":
        evidence = load_run_kernels(run).evidence
        answer.summary = headline(evidence)
        answer.warnings = limited_warnings(caller, caveats(evidence))
        answer.complete = evidence.is_complete
        answer.counts = count_troubles(evidence)
        answer.provenance = Provenance(**provenance_of(evidence))
    return answer


def analysis_answer(caller: Caller, run: Run) -> BuildAnswer:
    """For `analyze`, which spends its room on the kernels."""
    answer = _common_answer(caller, run, slowest_shown=1)
    if run.status == "running":
        return answer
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


def save_analysis(caller: Caller, job: Job, paths: list[Path]) -> dict[str, Any]:
    """The last step of the job, so that the files are written even if nobody waits for it.

    Returns the fields that it adds to the run's answer.
    """
    if not paths:
        return {}
    job.stop_if_cancelled()
    run = job.copy_of_run()
    run.status = "failed" if run.errors else "succeeded"
    view = View(**run.arguments.view)

    def whole_answer(reader: Caller, whole_view: View) -> BuildAnswer:
        run.arguments.view = asdict(whole_view)
        return analysis_answer(reader, run)

    try:
        return {"saved": save_answer(caller, paths, view, whole_answer)}
    except (UsageError, OSError) as error:
        # The build itself is sound, so its kernels must not count as incomplete.
        cause = explain_os_error(error) if isinstance(error, OSError) else error
        return {"save_error": f"The answer could not be saved. {cause}"}


def _common_answer(caller: Caller, run: Run, slowest_shown: int) -> BuildAnswer:
    answer = run_answer(caller, run, BuildAnswer)
    answer.target, answer.arch, answer.log = run.target, run.arch, run.log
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
    shown = paged_plan(caller, plan, view.limit, view.offset)
    return BuildAnswer(**{**answer.given_fields(), **shown})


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


def _add_comparison(
    caller: Caller, answer: BuildAnswer, run: Run, baseline: Run, view: View
) -> None:
    before, after = load_run_kernels(baseline), load_run_kernels(run)
    sources = Call("compare", {"before": baseline.id, "after": run.id}, {})
    comparison = make_comparison(caller, before, after, view, sources)
    answer.summary = f"Against {(baseline.arguments.commit or '')[:12]}: {comparison.summary}"
    answer.warnings, comparison.warnings = comparison.warnings, []
    answer.complete = after.evidence.is_complete
    answer.counts = count_troubles(after.evidence)
    answer.verdict, answer.comparison = comparison.verdict, comparison
    answer.baseline_run_id, answer.provenance = baseline.id, comparison.provenance
