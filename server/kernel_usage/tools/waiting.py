"""The tools that take over from a call which answered `running`."""

import math
from typing import Annotated, cast

from kernel_usage.runs.jobs import request_cancel, run_answer, wait_for
from kernel_usage.tools import arguments as arg
from kernel_usage.tools.answers import AnyRunAnswer
from kernel_usage.tools.build_answer import build_answer


def wait_run(
    caller: arg.Caller,
    run_id: arg.RunId,
    wait_seconds: Annotated[
        float | None, "Then answer `running`; default 45", arg.AtLeast(0)
    ] = None,
) -> AnyRunAnswer:
    """After any answer with status `running`: wait on, and get that tool's answer. Repeat until
    the status changes."""
    if wait_seconds is None:
        wait_seconds = math.inf if caller.is_command else arg.WAIT_SECONDS
    run = wait_for(caller, run_id, wait_seconds)
    is_build = run.tool in ("analyze", "build")
    return cast(AnyRunAnswer, build_answer(caller, run) if is_build else run_answer(caller, run))


def cancel_run(
    caller: arg.Caller, run_id: arg.RunId, wait_seconds: arg.WaitSeconds = arg.WAIT_SECONDS
) -> AnyRunAnswer:
    """Stop a run that is no longer wanted. Finished units are reported, and kept for next time."""
    request_cancel(run_id)
    return wait_run(caller, run_id, wait_seconds)
