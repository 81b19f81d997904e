"""Asks the preprocessor what units read, where their text leaves it open."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Iterator, Sequence

from kernel_usage.files import digest_of, read_checked, write_checked
from kernel_usage.model.compiling import Unit
from kernel_usage.model.protocol import Activity, Counted
from kernel_usage.worker.capacity import usable_cores
from kernel_usage.worker.changes.include_graph import IncludeGraph
from kernel_usage.worker.snapshot import stamp_of
from kernel_usage.worker.workspace import Workspace


class Preprocessor:
    """What it finds is kept, and holds until a directive or a header of the system changes."""

    def __init__(self, workspace: Workspace, graph: IncludeGraph) -> None:
        self._workspace, self._graph = workspace, graph
        self._roots = workspace.project.roots
        self._stamp = lru_cache(maxsize=None)(stamp_of)

    def inputs(self, units: Sequence[Unit]) -> Iterator[tuple[list[Unit], list[str] | None]]:
        """Units that include alike, and the headers that they read; None if the compiler fails."""
        alike: dict[object, list[Unit]] = defaultdict(list)
        for unit in units:
            directives = self._graph.directives[os.path.normpath(self._roots.local(unit.source))]
            alike[unit.command, unit.folder, os.path.dirname(unit.source), directives].append(unit)
        groups, emit = list(alike.values()), self._workspace.emit
        emit(Activity("preprocessing"))
        with ThreadPoolExecutor(self._workspace.order.spec.jobs or usable_cores()) as pool:
            found = pool.map(self._headers_of, (group[0] for group in groups))
            for done, (group, headers) in enumerate(zip(groups, found), 1):
                emit(Counted(done, len(groups)))
                yield group, headers
        emit(Counted(0, None))

    def _headers_of(self, unit: Unit) -> list[str] | None:
        workspace, roots = self._workspace, self._roots
        request = workspace.task(unit).request
        source = os.path.normpath(roots.local(unit.source))
        compile = [
            workspace.toolchain.compiler.identity,
            workspace.toolchain.command_for(request, roots),
            workspace.toolchain.examine(request, roots).fingerprint,
        ]
        path = workspace.settings.tree / "includes" / digest_of([unit.target, unit.source])
        state, headers = json.loads(read_checked(path) or b"[null, []]")
        if state == self._state(compile, [source, *headers]) and workspace.settings.use_cache:
            return list(headers)
        read = workspace.toolchain.files_read(request, roots)
        if read is None:
            return None
        headers = sorted({os.path.normpath(roots.local(one)) for one in read} - {source})
        # A new file could answer a name that a macro gives, and no text would show it.
        if not self._graph.computing.intersection([source, *headers]):
            write_checked(
                path, json.dumps([self._state(compile, [source, *headers]), headers]).encode()
            )
        return list(headers)

    def _state(self, compile: object, files: list[str]) -> str:
        graph = self._graph
        states = [
            (
                graph.directives[path],
                graph.included[path],
                graph.removed.isdisjoint(graph.included[path]),
            )
            if path in graph.included
            else self._stamp(path)
            for path in files
        ]
        return digest_of([compile, states])
