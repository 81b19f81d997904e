"""The steps that clang's driver would run for a command, which -### prints.

They tell what a build really does, whatever a wrapper, a response file or the compiler's own
defaults add to it. Running them one at a time lets us leave out the host side.
"""

from __future__ import annotations

import os
import re
from typing import NamedTuple, Sequence

from kernel_usage.worker.processes import Outcome, run
from kernel_usage.worker.watching.tracer import Observer

_SECONDS_TO_LIST = 60  # a wrapper may do anything

_WORD = re.compile(r'"((?:[^"\\]|\\.)*)"')


class Job(NamedTuple):
    """One step: the front end for one side, a link, or a tool that packs their outputs."""

    words: list[str]

    @property
    def is_front_end(self) -> bool:
        return "-cc1" in self.words[:3]

    @property
    def is_device_compile(self) -> bool:
        return self.is_front_end and ("-fcuda-is-device" in self.words or "cl" in self.words[-2:])

    @property
    def is_host_compile(self) -> bool:
        return self.is_front_end and not self.is_device_compile


def list_jobs(
    command: Sequence[str], folder: str, temporary: str, observer: Observer | None = None
) -> tuple[list[Job], Outcome]:
    """The steps, with their intermediate files in `temporary`. There are none after an error."""
    outcome = run(
        [*command, "-###"],
        folder,
        time_limit=_SECONDS_TO_LIST,
        environment={"TMPDIR": temporary},
        observer=observer,
    )
    lines = outcome.output.splitlines() if outcome.status == 0 else []
    jobs = [Job(_words(line)) for line in lines if line.startswith(' "')]
    return jobs, outcome


def run_jobs(
    jobs: Sequence[Job], folder: str, temporary: str, time_limit: float | None
) -> tuple[Outcome, str]:
    """Runs steps until one fails or a link has written assembly, and returns that too.

    With --lto-emit-asm the linker writes assembly in place of its output, so the steps after it
    could only fail, and the tool around it may end with an error that means nothing.
    """
    total = Outcome(0, "")
    for job in jobs:
        time_left = time_limit and max(time_limit - total.seconds, 0.001)
        step = run(job.words, folder, time_limit=time_left, environment={"TMPDIR": temporary})
        total = step._replace(
            output=total.output + step.output,
            seconds=total.seconds + step.seconds,
            processor_seconds=total.processor_seconds + step.processor_seconds,
            peak_bytes=max(total.peak_bytes, step.peak_bytes),
        )
        assembly = _linked_assembly(temporary)
        if assembly or step.status:
            return total, assembly
    return total, ""


def _linked_assembly(folder: str) -> str:
    """The linker writes one file for each part into which it splits the code."""
    parts = []
    for name in sorted(os.listdir(folder)):
        if ".lto." in name and name.endswith(".s"):
            with open(os.path.join(folder, name), encoding="utf-8", errors="replace") as file:
                parts.append(file.read())
    return "".join(parts)


def _words(line: str) -> list[str]:
    return [re.sub(r"\\(.)", r"\1", word) for word in _WORD.findall(line)]
