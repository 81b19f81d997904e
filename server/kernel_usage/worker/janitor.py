"""Ends the worker's compilers and removes their temporary files, however the worker itself ends.

The janitor is a shell that waits for a pipe from the worker to close, which the kernel does even
for SIGKILL. It finds the compilers by their session, because Ninja gives each a process group of
its own. It is not a fork of the worker, so that it takes no memory and `pkill python` misses it.
"""

from __future__ import annotations

import contextlib
import os
import secrets
import subprocess
import tempfile
from pathlib import Path

# It looks twice. A worker that is still alive may start a compiler just after the first look.
_SCRIPT = """
worker=$1 scratch=$2
exec 3>&2 2>/dev/null
clean_up() {
    for attempt in 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20; do
        found=
        # The shell reads byte by byte, so grep picks the files that may be of the session.
        for file in $(grep -ls " $worker " /proc/[0-9]*/stat || echo /proc/[0-9]*/stat); do
            read -r line < "$file" || continue
            process=${line%% *}
            set -- ${line##*) }  # state, parent, group, session
            if [ "$4" = "$worker" ] && [ "$1" != Z ] && [ "$process" != $$ ] \\
                && [ "$process" != "$worker" ]; then
                kill -9 "$process"
                found=yes
            fi
        done
        [ -n "$found" ] || break
        sleep 0.05
    done
    rm -rf "$scratch"
    [ -d /proc/self ] || kill 0  # without /proc, Ninja passes this signal on to its compilers
}
read -r _ && clean_up
exec 3>&-
read -r _
clean_up
"""


class Janitor:
    """Makes this process the leader of a session, and gives it a folder for temporary files."""

    def __init__(self, store: Path) -> None:
        with contextlib.suppress(OSError):  # it may lead a session already
            os.setsid()
        scratch = _make_scratch_folder(store)
        os.environ["TMPDIR"] = tempfile.tempdir = scratch
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", _SCRIPT, "janitor", str(os.getpid()), scratch],
            stdin=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )

    def clean_up(self) -> None:
        """Cleans up now, and waits until that is done."""
        assert self._shell.stdin is not None
        assert self._shell.stderr is not None
        with contextlib.suppress(BrokenPipeError):
            os.write(self._shell.stdin.fileno(), b"\n")
        self._shell.stderr.read()


def _make_scratch_folder(store: Path) -> str:
    """In the store if possible, because /tmp is often too small for precompiled headers."""
    folder = store / "scratch" / secrets.token_hex(8)
    try:
        folder.mkdir(parents=True)
    except OSError:
        return tempfile.mkdtemp(prefix="kernel-usage-")
    return str(folder)
