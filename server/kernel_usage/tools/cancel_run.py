"""Stops a run, of this process or of another."""

from kernel_usage.runs.caller import Caller
from kernel_usage.runs.jobs import request_cancel
from kernel_usage.runs.waiting import wait_for
from kernel_usage.tools.shared import arguments as arg
from kernel_usage.tools.shared.answers import Answer
from kernel_usage.tools.shared.declaring import Group, tool
from kernel_usage.tools.shared.run_answers import answer_of_any_run


@tool(
    "Stop a run, keeping its finished units",
    Group.RUNS,
    rank=2,
    relays_runs=True,
    always_succeeds=True,
)
def cancel_run(
    caller: Caller, run_id: arg.RunId, wait_seconds: arg.WaitSeconds = arg.WAIT_SECONDS
) -> Answer:
    """Stop a run that is no longer wanted. Finished units are reported, and kept for next time."""
    request_cancel(run_id)
    return answer_of_any_run(caller, wait_for(caller, run_id, wait_seconds))
