"""Tells the caller of each finished unit, and writes the build's log."""

from __future__ import annotations

import os
import re
from typing import Sequence

from kernel_usage.model.compiling import Unit
from kernel_usage.model.errors import Failure
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.protocol import (
    BuildStarted,
    Emit,
    Note,
    StepFailed,
    UnitFinished,
    UnitsWithdrawn,
)
from kernel_usage.parse.amd.launches import apply_workgroup
from kernel_usage.parse.logs.build_output import NOTE_PREFIX
from kernel_usage.worker.unit_cache import read_listing

_STEP = re.compile(r"^\[\d+/\d+\] Building HIP code (.*)\n", re.MULTILINE)


class BuildProgress:
    """The log has Ninja's form, so that a reader can tell units apart and see a cut."""

    def __init__(
        self,
        log: str,
        heading: str,
        chosen: int,
        available: int,
        is_sample: bool,
        emit: Emit,
        workgroup: str | None,
    ) -> None:
        self._log, self._total, self._emit = log, chosen, emit
        self._workgroup = workgroup
        self.finished: set[str] = set()
        self.has_failed_units = False
        lines = [heading]
        is_subset = chosen < available
        if is_subset:
            kind = "sample" if is_sample else "selection"
            note = f"Only a {kind} was compiled: {chosen:,} of {available:,} units."
            emit(Note(note))
            lines.append(NOTE_PREFIX + note)
        os.makedirs(os.path.dirname(log), exist_ok=True)
        self._write("\n".join([*lines, f"[0/{chosen}] Starting\n"]), mode="w")
        emit(BuildStarted(chosen, is_subset, is_sample, log))

    def succeeded(
        self,
        unit: Unit,
        output: str,
        kernels: Sequence[Kernel],
        seconds: float | None,
        reused: bool,
    ) -> None:
        """Reports a unit's kernels, which it marks as that unit's."""
        for kernel in kernels:
            kernel.unit = unit.name
        apply_workgroup(kernels, self._workgroup, read_listing)
        self._write_step(unit, output)
        seconds = seconds and round(seconds, 2)
        self._emit(UnitFinished(unit.name, kernels, seconds, reused, target=unit.target))

    def failed(self, unit: Unit, output: str, failure: Failure) -> None:
        """Reports a unit that gave no kernels."""
        self.has_failed_units = True
        self._write_step(unit, f"FAILED: {unit.name}\n{output}")
        named = Failure(failure.kind, f"{unit.short_name}: {failure.message}")
        self._emit(UnitFinished(unit.name, failure=named))

    def withdraw(self, units: Sequence[str]) -> None:
        """Takes back what was reported of these units, in the log too."""
        withdrawn = self.finished.intersection(units)
        self.finished -= withdrawn
        with open(self._log, encoding="utf-8") as file:
            start, *steps = _STEP.split(file.read())
        kept = [pair for pair in zip(steps[::2], steps[1::2]) if pair[0] not in withdrawn]
        numbered = (self._step_text(n, *pair) for n, pair in enumerate(kept, start=1))
        self._write("".join([start, *numbered]), mode="w")
        self._emit(UnitsWithdrawn(sorted(withdrawn)))

    def step_failed(self, output: str, failure: Failure) -> None:
        """Reports the failure of something that is no unit, such as a link."""
        self._write(f"{output}\n")
        self._emit(StepFailed(failure))

    def _write_step(self, unit: Unit, output: str) -> None:
        self.finished.add(unit.name)
        self._write(self._step_text(len(self.finished), unit.name, output))

    def _step_text(self, number: int, unit: str, output: str) -> str:
        return f"[{number}/{self._total}] Building HIP code {unit}\n{output.rstrip()}\n"

    def _write(self, text: str, mode: str = "a") -> None:
        with open(self._log, mode, encoding="utf-8", errors="replace") as file:
            file.write(text)
