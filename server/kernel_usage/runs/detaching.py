"""Hands a run to a process of its own, which outlives the command or server that asked for it."""

import subprocess
import sys

from kernel_usage.model.errors import UsageError
from kernel_usage.runs.run import Run
from kernel_usage.runs.store import store_new_run
from kernel_usage.state.owner import inheritable_owner

ERROR_LOG = "process.log"
# The fork takes it out of the caller's process tree, which some clients kill as a whole. It comes
# before the imports, so that the caller does not wait for those.
_BOOTSTRAP = """
import os, sys
if os.fork() == 0:
    from kernel_usage.faces.detached import perform
    perform(sys.argv[1])
"""


def start_detached(run: Run) -> Run:
    """Stores the run, and starts the process that makes its `arguments.call`."""
    # The process inherits the owner's lock, so the run is never seen without a living owner.
    with inheritable_owner() as (owner, descriptor):
        run.owner = owner
        store_new_run(run)
        with (run.folder / ERROR_LOG).open("wb") as errors:
            started = subprocess.run(
                [sys.executable, "-P", "-c", _BOOTSTRAP, run.id],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                pass_fds=[descriptor],
                start_new_session=True,
                check=False,
            )
    if started.returncode:
        raise UsageError(
            f"No process could be started for the run; see {run.folder / ERROR_LOG}. "
            "Try it without `detach`."
        )
    return run
