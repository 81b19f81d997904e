"""Parses once, as a precompiled header, the includes with which many units begin."""

from __future__ import annotations

import os
import re
import threading
from collections import defaultdict
from itertools import takewhile
from pathlib import Path
from typing import Sequence

from kernel_usage.files import digest_of
from kernel_usage.worker.compiling import (
    Compiled,
    compile_unit,
    for_front_end,
    run_compiler,
    scratch_folder,
)
from kernel_usage.worker.tree import BuildTree
from kernel_usage.worker.unit import Unit

_FEWEST_UNITS = 4
_LEADING_INCLUDE = re.compile(
    r'(?:\s|//[^\n\\]*\n|/\*(?:[^*]|\*(?!/))*\*/)*#[ \t]*include[ \t]*("[^"\n]+"|<[^>\n]+>)'
)


class _Header:
    """Built by the first unit that wants it."""

    def __init__(self, tree: BuildTree, unit: Unit, includes: Sequence[str]) -> None:
        self._tree, self._unit, self._includes = tree, unit, includes
        self._lock = threading.Lock()
        self._is_tried = False
        self.path = scratch_folder(tree) / f"{digest_of(unit)}.pch"
        self.included: list[str] = []

    def is_usable(self) -> bool:
        with self._lock:
            if not self._is_tried:
                self._is_tried = True
                source = self.path.with_suffix(".hpp")
                source.write_text("".join(f"#include {name}\n" for name in self._includes))
                flags = for_front_end("-emit-pch")
                _, read = run_compiler(self._tree, self._unit, str(source), self.path, flags)
                self.included = [path for path in read if path != str(source)]
        return bool(self.included)


class SharedHeaders:
    def __init__(self, tree: BuildTree, units: Sequence[Unit]) -> None:
        self._tree = tree
        self._headers: dict[Unit, _Header] = {}
        groups = defaultdict(list)
        for unit in units:
            includes = _leading_includes(unit.source)
            if includes and "-include" not in unit.flags and not unit.is_relocatable:
                groups[unit.flags, includes[0]].append((unit, includes))
        for group in (group for group in groups.values() if len(group) >= _FEWEST_UNITS):
            columns = zip(*(includes for _, includes in group))
            shared = [c[0] for c in takewhile(lambda column: len(set(column)) == 1, columns)]
            header = _Header(tree, group[0][0], shared)
            self._headers.update((unit, header) for unit, _ in group)

    def compile(self, unit: Unit) -> Compiled:
        header = self._headers.get(unit)
        if header and header.is_usable():
            flags = for_front_end("-include-pch", str(header.path))
            compiled = compile_unit(self._tree, unit, flags)
            # A header without a guard fails here; so any error is checked by a plain compile.
            if compiled.error is None or compiled.outcome.ran_out_of_memory:
                own = [p for p in compiled.included if not p.startswith(str(header.path.parent))]
                compiled.included = own + header.included
                return compiled
        return compile_unit(self._tree, unit)


def _leading_includes(source: str) -> list[str]:
    try:
        text = Path(source).read_text(errors="replace")
    except OSError:
        return []
    includes, position = [], 0
    while include := _LEADING_INCLUDE.match(text, position):
        beside = os.path.join(os.path.dirname(source), include[1][1:-1])
        is_beside = include[1].startswith('"') and os.path.exists(beside)
        includes.append(f'"{beside}"' if is_beside else include[1])
        position = include.end()
    return includes
