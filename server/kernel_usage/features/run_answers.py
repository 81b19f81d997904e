"""Makes a tool's answer from its run, at whatever point the run is."""

from typing import Any, TypeVar

from kernel_usage.answers.answer import Answer, RunAnswer, SlowAnswer
from kernel_usage.answers.paging import limited_warnings
from kernel_usage.features import TOOL_NAMES, load_tool
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.jobs import progress_of
from kernel_usage.runs.run import Run
from kernel_usage.runs.waiting import describe_progress

_MOST_ERRORS = 3

AnswerType = TypeVar("AnswerType", bound=SlowAnswer)


def run_answer(caller: Caller, run: Run, answer_type: type[AnswerType]) -> AnswerType:
    """What every run's answer holds, with the result of the tool that started it."""
    fields: dict[str, Any] = {
        "summary": f"{run.tool} {run.status}.",
        "run_id": run.id,
        "status": run.status,
        "place": run.place,
        "compiler": run.compiler,
        "errors": [*map(run.masked, run.errors[:_MOST_ERRORS])] or None,
        **run.result,
    }
    warnings = [*run.gaps, *run.notes, *run.result.get("warnings", [])]
    if run.status == "running":
        progress = fields["progress"] = progress_of(run)
        state = describe_progress(progress)
        fields["summary"] = f"Still running: {state}. Call wait_run with this run_id."
        warnings = [*filter(None, [progress.regression, progress.overdue]), *warnings]
    fields["warnings"] = limited_warnings(caller, [*map(run.masked, dict.fromkeys(warnings))])
    return answer_type(**fields)


def answer_of_any_run(caller: Caller, run: Run) -> Answer:
    """The answer that the tool which started the run would give now."""
    starter = load_tool(run.tool) if run.tool in TOOL_NAMES else None
    if starter and starter.answer_of_run:
        return starter.answer_of_run(caller, run)
    if starter and issubclass(starter.answer_type, SlowAnswer):
        return run_answer(caller, run, starter.answer_type)
    return run_answer(caller, run.model_copy(update={"result": {}}), RunAnswer)
