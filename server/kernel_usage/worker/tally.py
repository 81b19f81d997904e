"""Tells the caller of each finished unit, and writes the build's log."""

from __future__ import annotations

import os
from typing import Any, Sequence

from kernel_usage.parse.build_output import NOTE_PREFIX
from kernel_usage.worker.tree import BuildTree
from kernel_usage.worker.unit import Unit


class Tally:
    """The log has Ninja's form, so a reader can tell units apart, and see if it is partial."""

    def __init__(self, tree: BuildTree, units: Sequence[Unit], of: int, log: str) -> None:
        self._tree, self._total, self._log = tree, len(units), log
        self.done: set[str] = set()
        head = f"{tree.compiler} --offload-arch={tree.arch}\n"
        if len(units) < of:
            subset = f"Only a sample or selection was compiled: {len(units):,} of {of:,} units."
            tree.emit(note=subset, subset=True)
            head += f"{NOTE_PREFIX}{subset}\n"
        os.makedirs(os.path.dirname(log), exist_ok=True)
        self._write(f"{head}[0/{self._total}] Starting\n", "w")
        tree.emit(phase="compiling", total=self._total, log=log)

    def succeeded(self, unit: Unit, remarks: str, **details: Any) -> None:
        self._step(unit, remarks)
        self._tree.emit(unit=unit.name, **details)

    def failed(self, unit: Unit, output: str, cause: str) -> None:
        self._step(unit, f"FAILED: {unit.name}\n{output}")
        self._tree.emit(unit=unit.name, error=f"{os.path.basename(unit.name)}: {cause}")

    def failed_elsewhere(self, output: str, cause: str) -> None:
        self._write(f"{output}\n")
        self._tree.emit(error=cause)

    def _step(self, unit: Unit, output: str) -> None:
        self.done.add(unit.name)
        step = f"[{len(self.done)}/{self._total}] Building HIP code {unit.name}"
        self._write(f"{step}\n{output.rstrip()}\n")

    def _write(self, text: str, mode: str = "a") -> None:
        with open(self._log, mode, encoding="utf-8", errors="replace") as file:
            file.write(text)
