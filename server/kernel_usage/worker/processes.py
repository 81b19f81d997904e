"""Runs a program, and says why it failed."""

from __future__ import annotations

import os
import re
import signal
import subprocess
import time
from typing import NamedTuple, Sequence

from kernel_usage.parse.text import plain_text

_OUT_OF_MEMORY = re.compile(r"command: Killed|^Killed|out of memory|bad_alloc|code=137", re.M)
_ERROR = re.compile(r"\berror\b:?|CMake Error|Error:|Unknown command line argument")


class Outcome(NamedTuple):
    status: int
    output: str
    seconds: float = 0.0
    peak_bytes: int = 0

    @property
    def ran_out_of_memory(self) -> bool:
        killed = self.status in (-signal.SIGKILL, 128 + signal.SIGKILL)
        return killed or (self.status != 0 and bool(_OUT_OF_MEMORY.search(self.output)))

    def cause(self) -> str:
        """The first real error, without the notes and the source echo around it."""
        if "No space left on device" in self.output:
            return "the disk is full. Free some space (`kernel-usage storage --clean`)."
        if self.ran_out_of_memory:
            return "the compiler was killed for lack of memory. Give it more, or fewer `jobs`."
        lines = [line.strip() for line in self.output.splitlines() if line.strip()]
        error = next(filter(_ERROR.search, lines), lines[-1] if lines else f"status {self.status}")
        remedy = " (-D BUILD_DEV=OFF lifts CK's -Werror)" if "[-Werror" in error else ""
        return error[:400] + remedy


def start(command: Sequence[str], folder: str | None = None) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        command,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )


def run(command: Sequence[str], folder: str | None = None) -> Outcome:
    began = time.monotonic()
    with start(command, folder) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = (
            os.WEXITSTATUS(status) if os.WIFEXITED(status) else -os.WTERMSIG(status)
        )
    text = plain_text(output.decode(errors="replace"))
    return Outcome(process.returncode, text, time.monotonic() - began, usage.ru_maxrss * 1024)
