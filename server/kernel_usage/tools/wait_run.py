"""Takes over from a call that answered `running`."""

import math
from typing import Annotated

from kernel_usage.runs.caller import Caller
from kernel_usage.runs.waiting import wait_for
from kernel_usage.tools.shared import arguments as arg
from kernel_usage.tools.shared.answers import Answer
from kernel_usage.tools.shared.declaring import AtLeast, Group, tool
from kernel_usage.tools.shared.run_answers import answer_of_any_run


@tool(
    "Wait for a run, and give its answer", Group.RUNS, rank=1, is_read_only=True, relays_runs=True
)
def wait_run(
    caller: Caller,
    run_id: arg.RunId,
    wait_seconds: Annotated[float | None, "Then answer `running`; default 45", AtLeast(0)] = None,
) -> Answer:
    """After any answer with status `running`: wait on, and get that tool's answer. Repeat until
    the status changes."""
    if wait_seconds is None:
        wait_seconds = math.inf if caller.is_command else arg.WAIT_SECONDS
    return answer_of_any_run(caller, wait_for(caller, run_id, wait_seconds))
