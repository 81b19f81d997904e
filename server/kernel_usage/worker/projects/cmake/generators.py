"""Runs the commands that write the generated files which some units need."""

from __future__ import annotations

import json
import logging
import os
import re
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from typing import Iterable, Sequence

from kernel_usage.files import digest_of, read_checked, write_checked
from kernel_usage.model.failures import BuildError, FailureKind
from kernel_usage.model.protocol import Activity, Emit
from kernel_usage.worker.capacity import usable_cores
from kernel_usage.worker.failures import last_words
from kernel_usage.worker.processes import Outcome, require_program, run
from kernel_usage.worker.projects.cmake.build_graph import Generator
from kernel_usage.worker.projects.cmake.configuration import Configuration
from kernel_usage.worker.snapshot import Snapshot, stamp_of

log = logging.getLogger(__name__)

_PATH_IN_COMMAND = re.compile(r'(?<=[ "=])/[^ "]+')
_LONGEST_COMMAND_SHOWN = 400


def needed_generators(generators: Iterable[Generator], unwanted: set[str]) -> list[Generator]:
    """Without repeats, and without those that write only sources which nobody will compile."""
    by_output = {generator.outputs[0]: generator for generator in generators}
    return [
        generator
        for generator in by_output.values()
        if generator.is_prerequisite or not unwanted.issuperset(generator.outputs)
    ]


class GeneratorRun:
    """Runs generators after any change in the checkout, since CK's declare few inputs or none.

    Output that comes out the same costs no compile, because units are kept by content.
    """

    def __init__(
        self, configuration: Configuration, snapshot: Snapshot, options: Sequence[str], emit: Emit
    ) -> None:
        self._build_folder, self._emit = str(configuration.build_folder), emit
        self._snapshot = snapshot
        self._record_path = configuration.folder / "generated"
        # For each generator: the state in which it last ran, and the files that it then left.
        self._records = json.loads(read_checked(self._record_path) or b"{}")
        values = (option.partition("=")[2] for option in options)
        self._patterns = [value for value in values if re.search(r"[*?\[]", value)]

    def run(self, generators: Sequence[Generator]) -> bool:
        """Runs those that are out of date, side by side. False if none was."""
        written = {path for generator in generators for path in generator.outputs}
        checkout = digest_of(
            [one for one in self._snapshot.stamps.items() if one[0] not in written]
        )
        has_run = False
        by_level = sorted(generators, key=lambda generator: generator.level)
        for _, level in groupby(by_level, key=lambda generator: generator.level):
            stale = [one for one in level if not self._is_current(one, checkout)]
            if stale:
                self._run_level(stale, checkout)
                has_run = True
        return has_run

    def _is_current(self, generator: Generator, checkout: str) -> bool:
        state, outputs = self._records.get(digest_of(generator.command), (None, None))
        if state == self._state(generator, checkout) and outputs == _outputs_state(generator):
            return True
        why = "its inputs or outputs may have changed" if state else "it has not run here before"
        log.debug("generating %s, because %s", generator.outputs[0], why)
        return False

    def _state(self, generator: Generator, checkout: str) -> str:
        named = _PATH_IN_COMMAND.findall(generator.command)
        outside = [path for path in named if not path.startswith(self._build_folder)]
        files = [p for p in (*generator.inputs, *outside) if p not in generator.outputs]
        return digest_of([checkout, [stamp_of(path) for path in files if not os.path.isdir(path)]])

    def _run_level(self, generators: list[Generator], checkout: str) -> None:
        self._emit(Activity("generating sources"))
        tools = sorted({tool for generator in generators for tool in generator.tools})
        if tools:
            command = [require_program("ninja"), *tools]
            _check(run(command, self._build_folder), " ".join(command))
        states = [self._state(generator, checkout) for generator in generators]
        with ThreadPoolExecutor(usable_cores()) as pool:
            outcomes = pool.map(self._run_one, generators)
            try:
                for generator, state, outcome in zip(generators, states, outcomes):
                    _check(outcome, generator.command)
                    self._records[digest_of(generator.command)] = state, _outputs_state(generator)
            finally:
                del outcomes  # which cancels those that have not begun
                write_checked(self._record_path, json.dumps(self._records).encode())

    def _run_one(self, generator: Generator) -> Outcome:
        for folder in {os.path.dirname(path) for path in generator.outputs}:
            os.makedirs(folder, exist_ok=True)
        # CK pastes its filter options into commands unquoted, where they would match the files
        # that the generator wrote last time.
        has_pattern = any(pattern in generator.command for pattern in self._patterns)
        return run(
            ["/bin/sh", "-fc" if has_pattern else "-c", generator.command], self._build_folder
        )


def _outputs_state(generator: Generator) -> str:
    return digest_of([stamp_of(path) for path in generator.outputs])


def _check(outcome: Outcome, command: str) -> None:
    if outcome.status:
        shown = command[:_LONGEST_COMMAND_SHOWN]
        message = f"A code generator failed: {last_words(outcome)} It ran: {shown}"
        raise BuildError(FailureKind.GENERATOR, message)
