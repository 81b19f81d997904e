"""Parses only once the includes with which several units begin, if they are compiled one by one."""

from __future__ import annotations

import os
import threading
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Sequence

from kernel_usage.model.compiling import CompileRequest, CompileResult, Roots
from kernel_usage.model.errors import FailureKind
from kernel_usage.parse.cpp.includes import leading_includes
from kernel_usage.worker.toolchains.toolchain import PrecompiledHeader, Toolchain

_FEWEST_SHARING_UNITS = 4  # to make and check the header takes two parses
_NOT_THE_HEADERS_FAULT = (FailureKind.OUT_OF_MEMORY, FailureKind.TIMED_OUT)


class SharedHeaders:
    """Groups the requests that have one command and begin with the same include."""

    def __init__(
        self, toolchain: Toolchain, roots: Roots, requests: Sequence[CompileRequest]
    ) -> None:
        self._toolchain, self._roots = toolchain, roots
        self._headers: dict[int, _SharedHeader] = {}  # by the id of the request
        groups = defaultdict(list)
        for request in requests if len(requests) >= _FEWEST_SHARING_UNITS else ():
            if includes := self._shareable_includes(request):
                meaning = toolchain.examine(request, roots).fingerprint
                key = (*request.unit.command, *request.extra_flags, meaning, includes[0])
                groups[key].append((request, includes))
        for group in groups.values():
            if len(group) >= _FEWEST_SHARING_UNITS:
                shared = _common_start([includes for _, includes in group])
                header = _SharedHeader(toolchain, roots, group[0][0], shared)
                self._headers.update((id(request), header) for request, _ in group)

    def compile(self, request: CompileRequest) -> CompileResult:
        """Compiles with the header of the request's group, if it is in one."""
        shared = self._headers.get(id(request))
        header = shared.get() if shared else None
        if header:
            result = self._toolchain.compile(request, self._roots, header)
            # An error is checked by a plain compile, so that the user never sees one of ours.
            if result.failure is None or result.failure.kind in _NOT_THE_HEADERS_FAULT:
                return result
        return self._toolchain.compile(request, self._roots)

    def _shareable_includes(self, request: CompileRequest) -> list[str]:
        # A forced include would come before the shared header in one compile, and after in another.
        if any(word.startswith("-include") for word in request.unit.command):
            return []
        if self._toolchain.examine(request, self._roots).links_whole_program:
            return []
        return includes_at_the_start(self._roots.local(request.unit.source))


def includes_at_the_start(source: str, folder: str | None = None) -> list[str]:
    """They mean the same in another folder. `folder` is the real one, if `source` is a copy."""
    try:
        includes = leading_includes(Path(source).read_bytes())
    except OSError:
        return []
    return [_spelt_from_anywhere(name, folder or os.path.dirname(source)) for name in includes]


class _SharedHeader:
    """A precompiled header, built by the first compile that wants it."""

    def __init__(
        self, toolchain: Toolchain, roots: Roots, request: CompileRequest, includes: list[str]
    ) -> None:
        self._build = partial(toolchain.precompile, request, roots, includes)
        self._lock = threading.Lock()
        self._is_tried = False
        self._header: PrecompiledHeader | None = None

    def get(self) -> PrecompiledHeader | None:
        with self._lock:
            if not self._is_tried:
                self._is_tried, self._header = True, self._build()
        return self._header


def _spelt_from_anywhere(name: str, source_folder: str) -> str:
    beside = os.path.join(source_folder, name[1:-1])
    return f'"{beside}"' if name.startswith('"') and os.path.exists(beside) else name


def _common_start(lists: list[list[str]]) -> list[str]:
    common = []
    for names in zip(*lists):
        if len(set(names)) > 1:
            break
        common.append(names[0])
    return common
