"""A small process that undoes its parent's edits when the parent ends, even by SIGKILL.

It has a session of its own, so a signal to the parent's process group misses it, and it waits on a
pipe that the kernel closes with the parent.
"""

import os
import subprocess
import sys
import threading

from kernel_usage.building.remark_flag.edit import revert_edits
from kernel_usage.state.folders import state_folder
from kernel_usage.state.owner import this_owner

_guarded: set[str] = set()
_starting = threading.Lock()


def guarded_owner() -> str:
    """This process as the owner of edits, with a guardian behind it."""
    owner = this_owner()
    with _starting:
        if owner not in _guarded:
            watched, _held_until_exit = os.pipe()
            subprocess.run(
                [sys.executable, "-m", __name__, owner],
                cwd="/",
                env={**os.environ, "KERNEL_USAGE_HOME": str(state_folder())},
                stdin=watched,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
                check=True,
            )
            os.close(watched)
            _guarded.add(owner)
    return owner


# The fork takes it out of the parent's process tree, which some clients kill as a whole.
if __name__ == "__main__" and os.fork() == 0:
    sys.stdin.buffer.read()
    revert_edits(lambda edit: edit.owner == sys.argv[1])
