"""Waits for a run or stops it, whichever process does its work."""

import math
from typing import Annotated

from kernel_usage.answers.answer import Answer
from kernel_usage.features import arguments as arg
from kernel_usage.features.declaring import AtLeast, Group, tool
from kernel_usage.features.run_answers import answer_of_any_run
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.jobs import request_cancel
from kernel_usage.runs.waiting import wait_for


@tool("Wait for a run, and give its answer", Group.RUNS, is_read_only=True, relays_runs=True)
def wait_run(
    caller: Caller,
    run_id: arg.RunId,
    wait_seconds: Annotated[float | None, "Then answer `running`; default 45", AtLeast(0)] = None,
) -> Answer:
    """Wait for a `running` run's answer. Repeat until it has one."""
    if wait_seconds is None:
        wait_seconds = math.inf if caller.is_command else arg.WAIT_SECONDS
    return answer_of_any_run(caller, wait_for(caller, run_id, wait_seconds))


@tool(
    "Stop a run, keeping its finished units",
    Group.RUNS,
    relays_runs=True,
    always_succeeds=True,
)
def cancel_run(
    caller: Caller, run_id: arg.RunId, wait_seconds: arg.WaitSeconds = arg.WAIT_SECONDS
) -> Answer:
    """Stop a run. Finished units are reported and kept."""
    request_cancel(run_id)
    return answer_of_any_run(caller, wait_for(caller, run_id, wait_seconds))
