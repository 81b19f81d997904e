"""Runs the commands that write the generated files which some units need."""

from __future__ import annotations

import logging
import os
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import groupby
from typing import Iterable, Sequence

from kernel_usage.model.errors import BuildError, FailureKind
from kernel_usage.model.protocol import Activity, Emit
from kernel_usage.worker.capacity import usable_cores
from kernel_usage.worker.failures import last_words
from kernel_usage.worker.processes import Outcome, require_program, run
from kernel_usage.worker.projects.cmake.build_graph import Generator
from kernel_usage.worker.projects.cmake.configuration import Configuration
from kernel_usage.worker.watching.inputs import States, Watch
from kernel_usage.worker.watching.memory import StepMemory
from kernel_usage.worker.watching.tracer import Access

log = logging.getLogger(__name__)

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
    """CK's generators declare few inputs or none, so each is also watched to see what it reads.

    Output that comes out the same costs no compile, because units are kept by content.
    """

    def __init__(self, configuration: Configuration, options: Sequence[str], emit: Emit) -> None:
        self._build_folder, self._emit = str(configuration.build_folder), emit
        self._records = configuration.folder / "generated"
        values = (option.partition("=")[2] for option in options)
        self._patterns = [value for value in values if re.search(r"[*?\[]", value)]
        self.paths_used: States = {}

    def run(self, generators: Sequence[Generator]) -> bool:
        """Runs those that are out of date, side by side. False if none was."""
        has_run = False
        by_level = sorted(generators, key=lambda generator: generator.level)
        for _, same_level in groupby(by_level, key=lambda generator: generator.level):
            level = list(same_level)
            self._build_tools(level)
            memory = StepMemory(self._records)
            if stale := [one for one in level if not self._is_current(one, memory)]:
                self._emit(Activity("generating sources"))
                with ThreadPoolExecutor(usable_cores()) as pool:
                    # After a failure, this cancels those that have not begun.
                    list(pool.map(partial(self._run_one, memory=memory), stale))
                has_run = True
        return has_run

    def _is_current(self, generator: Generator, memory: StepMemory) -> bool:
        recalled = memory.recall(generator.command)
        if isinstance(recalled, str):
            log.debug("generating %s, because %s", generator.outputs[0], recalled)
            return False
        self.paths_used.update(recalled.inputs.paths)
        return True

    def _build_tools(self, generators: list[Generator]) -> None:
        """Ninja goes by the files' times, so it starts afresh after any change in what it read."""
        tools = sorted({tool for generator in generators for tool in generator.tools})
        memory = StepMemory(self._records)
        if tools and isinstance(memory.recall(tools), str):
            ninja, watch = require_program("ninja"), Watch()
            run([ninja, "-t", "clean", *tools], self._build_folder)
            _check(run([ninja, *tools], self._build_folder, observer=watch), " ".join(tools))
            memory.keep(tools, watch.inputs())

    def _run_one(self, generator: Generator, memory: StepMemory) -> None:
        for folder in {os.path.dirname(path) for path in generator.outputs}:
            os.makedirs(folder, exist_ok=True)
        # CK pastes its filter options into commands unquoted, where they would match the files
        # that the generator wrote last time.
        has_pattern = any(pattern in generator.command for pattern in self._patterns)
        command, watch = ["/bin/sh", "-fc" if has_pattern else "-c", generator.command], Watch()
        for path in generator.inputs:
            watch.accessed(Access.READ, os.path.join(self._build_folder, path))
        _check(run(command, self._build_folder, observer=watch), generator.command)
        for path in generator.outputs:
            watch.accessed(Access.WRITE, path)
        inputs = watch.inputs()
        memory.keep(generator.command, inputs)
        self.paths_used.update(inputs.paths)


def _check(outcome: Outcome, command: str) -> None:
    if outcome.status:
        shown = command[:_LONGEST_COMMAND_SHOWN]
        message = f"A code generator failed: {last_words(outcome)} It ran: {shown}"
        raise BuildError(FailureKind.GENERATOR, message)
