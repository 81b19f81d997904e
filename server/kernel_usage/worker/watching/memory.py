"""Remembers steps with what they read, so that one whose inputs are the same need not run."""

from __future__ import annotations

import json
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from kernel_usage.files import digest_of, read_checked, write_checked
from kernel_usage.worker.watching.inputs import Inputs, is_of_the_system


class Recalled(NamedTuple):
    """`inputs` lack the system's files."""

    inputs: Inputs
    outcome: Any


class StepMemory:
    """Thousands of steps read the same files of the system, which are stored and checked once.

    So it serves one look at the files, and no longer.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._change_in_system = lru_cache(maxsize=None)(self._find_change_in_system)

    def recall(self, step: object) -> Recalled | str:
        """What was kept for a step, which is anything that JSON can hold; or why it has to run."""
        data = read_checked(self._path(digest_of(step)))
        if data is None:
            return "it has not run here before"
        system, own, outcome = json.loads(data)
        inputs = Inputs.restored(own)
        return inputs.change() or self._change_in_system(system) or Recalled(inputs, outcome)

    def keep(self, step: object, inputs: Inputs, outcome: object = None) -> None:
        """The outcome is anything that JSON can hold."""
        own = {path: state for path, state in inputs.paths.items() if not is_of_the_system(path)}
        others = {path: inputs.paths[path] for path in sorted(inputs.paths.keys() - own.keys())}
        variables = inputs.variables._replace(in_commands=[])
        system = json.dumps(Inputs(others, variables, None)).encode()
        if read_checked(self._path(digest_of(system))) is None:
            write_checked(self._path(digest_of(system)), system)
        record = [digest_of(system), inputs._replace(paths=own), outcome]
        write_checked(self._path(digest_of(step)), json.dumps(record).encode())

    def _find_change_in_system(self, digest: str) -> str | None:
        data = read_checked(self._path(digest))
        return (
            "its record is damaged" if data is None else Inputs.restored(json.loads(data)).change()
        )

    def _path(self, digest: str) -> Path:
        return self._folder / digest[:2] / digest[2:]
