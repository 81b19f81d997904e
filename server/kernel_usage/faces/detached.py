"""The process of a detached run. It makes the call that the run holds, and ends with it."""

from kernel_usage.features import load_tool
from kernel_usage.model.errors import UsageError
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.store import load_run
from kernel_usage.state.logs import log_to_server_file


def perform(run_id: str) -> None:
    """Nobody reads the answer: whoever waits for the run makes it again from what is stored."""
    log_to_server_file()
    run = load_run(run_id)
    caller = Caller(is_command=True, takes_over=run_id)
    try:
        load_tool(run.tool).call(caller, run.arguments.call or {})
    except UsageError as error:
        # The arguments were sound a moment ago, but the container or the checkout may have gone.
        run = load_run(run_id)
        if run.status == "running":
            run.status, run.refusal, run.errors = "failed", str(error), [str(error)]
            run.save()
