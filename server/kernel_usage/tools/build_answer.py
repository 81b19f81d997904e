"""The answer of a build or an analysis, at whatever point its run is."""

import os
from typing import cast

from kernel_usage.analysis.overview import caveats, count_troubles, headline
from kernel_usage.analysis.preparing import labelled
from kernel_usage.model.errors import UsageError
from kernel_usage.runs.jobs import current_run, run_answer
from kernel_usage.runs.store import Run
from kernel_usage.tools.answers import BuildAnswer, UnitTime
from kernel_usage.tools.arguments import Caller
from kernel_usage.tools.comparing import make_comparison
from kernel_usage.tools.paging import few, next_call
from kernel_usage.tools.reporting import View, make_report


def build_answer(caller: Caller, run: Run) -> BuildAnswer:
    answer = cast(BuildAnswer, run_answer(caller, run))
    answer.update({"target": run.target, "arch": run.arch})
    if run.log:
        answer["log"] = run.log
    if run.status == "running":
        return answer

    done, total = run.progress["done"], run.progress["total"] or 0
    compiled = done - run.reused - run.failed
    answer["units"] = {
        "total": total,
        "compiled": compiled,
        "reused": run.reused,
        "failed": run.failed,
    }
    answer["seconds"] = run.seconds
    # An analysis spends its room on the kernels.
    count = None if caller.lists_everything else 5 if run.tool == "build" else 1
    answer["slowest_units"] = [
        UnitTime(unit=os.path.basename(unit), seconds=seconds)
        for unit, seconds in sorted(run.unit_seconds.items(), key=lambda item: -item[1])[:count]
    ]
    evidence = labelled(run.evidence())
    view = View(**run.arguments.get("view", {}))
    if run.tool == "analyze" and "baseline" not in run.arguments:
        try:
            return {**answer, **make_report(caller, evidence, view, run.id)}
        except UsageError as error:
            raise UsageError(f"{error} The build is kept: use report on {run.id}.") from None

    answer["summary"], answer["warnings"] = headline(evidence), few(caller, caveats(evidence))
    answer["complete"] = bool(evidence.kernels) and not evidence.gaps
    answer["counts"] = count_troubles(evidence)
    if "baseline" in run.arguments:
        baseline = current_run(run.arguments["baseline"])
        comparison = make_comparison(caller, labelled(baseline.evidence()), evidence, view)
        if "more" in comparison:
            sides = {"before": baseline.id, "after": run.id}
            comparison["more"] = next_call(
                caller, "compare", sides, {"match": view.match}, comparison
            )
        answer["summary"] = f"Against {baseline.arguments['commit'][:12]}: {comparison['summary']}"
        answer["warnings"], comparison["warnings"] = comparison["warnings"], []
        answer["verdict"], answer["comparison"] = comparison["verdict"], comparison
        answer["baseline_run_id"] = baseline.id
    return answer
