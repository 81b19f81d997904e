"""A precompiled header that holds the instantiations of the kernels which are being tried.

A candidate shares most of those, so its front end has little left to do. A header that it has
edited is included a second time, with its classes renamed.
"""

from __future__ import annotations

import json
import os
import re
from dataclasses import replace
from itertools import accumulate

from kernel_usage.files import digest_of, digest_of_file, read_json, write_json
from kernel_usage.model.compiling import CompileRequest, CompileResult
from kernel_usage.model.protocol import Warmth
from kernel_usage.parse.cpp.source import SourceText
from kernel_usage.worker.changes.differences import content_of
from kernel_usage.worker.shared_headers import includes_at_the_start
from kernel_usage.worker.shortcuts.shortcut import Shortcut, digests_by_symbol
from kernel_usage.worker.toolchains.toolchain import PrecompiledHeader
from kernel_usage.worker.workspace import Workspace

_CLASS = re.compile(r"\b(?:struct|class)\s+(\w+)")
_NAMESPACE = re.compile(r"\bnamespace\b[\w\s:]*\{|[{}#]")
_DEFINITION = re.compile(r"\s*(?:template\s*<.*>\s*)?(?:struct|class|using)\s+(\w+)", re.DOTALL)
_MACRO = re.compile(r"#\s*(define|undef)\b")
_MOST_INCLUDED_AGAIN = 12


class WarmHeader(Shortcut):
    """It is made only while the plain compile of the unit is at hand, to check it with."""

    def __init__(self, workspace: Workspace, base: CompileRequest, warmth: Warmth) -> None:
        self._code, self._expected = warmth.code, warmth.expected
        source = base.file_for(base.unit.source, workspace.project.roots)
        beside = os.path.dirname(workspace.project.roots.local(base.unit.source))
        self._includes = includes_at_the_start(source, beside)
        # The overlay is left out, so that one header serves whatever is cut or edited.
        self._plain = workspace.task(
            base.unit, replace(workspace.order.side, edits={}, cuts={})
        ).request
        super().__init__(workspace, "header", [self._code, self._includes], self._plain)
        self._base = base

    def suits(self, request: CompileRequest) -> bool:
        """Whether the request has edited no header but those that can be included again."""
        is_kept = self._is_usable()
        if not self._includes or not (is_kept or self._expected):
            return False
        if is_kept:
            return self._included_again(request, self._record()) is not None
        edited = set(request.overlay) - {request.unit.source}
        return all(_outer_names(self._text(request, path)) is not None for path in edited)

    def _record(self) -> dict[str, list[str]]:
        """For each file in the header: its digest, and then the classes that it declares."""
        return dict(read_json(self._folder / "inputs.json") or {})

    def _is_usable(self) -> bool:
        record = self._record()
        if not record or not (self._folder / "warm.pch").exists():
            return False
        if self._expected:  # then a new one can be made and checked, which is as the sources are
            return not self._changed(self._plain, record)
        return bool(self._verdict())

    def _make(self) -> bool:
        text = "".join([*(f"#include {name}\n" for name in self._includes), self._code])
        toolchain, path = self._workspace.toolchain, self._folder / "warm.pch"
        inputs = (
            toolchain.precompile_text(self._plain, self._roots, text, path)
            if self._expected
            else None
        )
        if inputs:
            paths = {os.path.normpath(one) for one in inputs if not one.endswith("warm.hpp")}
            record = {
                one: [digest_of_file(self._roots.local(one)), *self._classes(one)] for one in paths
            }
            write_json(self._folder / "inputs.json", record)
        return bool(inputs)

    def _compile(self, request: CompileRequest) -> CompileResult | None:
        record = self._record()
        again = self._included_again(request, record)
        source = request.file_for(request.unit.source, self._roots)
        beside = os.path.dirname(self._roots.local(request.unit.source))
        if again is None or includes_at_the_start(source, beside) != self._includes:
            return None
        # A name of the same length leaves every symbol as it is, but for that name.
        renamed = {
            name: f"Z{digest_of(name) * 9}"[: len(name)]
            for names in again.values()
            for name in names
        }
        lines = [f"#define {name} {new}" for name, new in renamed.items()]
        for path in again:
            lines += [f"#line 1 {json.dumps(self._roots.local(path))}", self._text(request, path)]
        folders = [os.path.dirname(self._roots.local(path)) for path in again]
        header = PrecompiledHeader(
            str(self._folder / "warm.pch"),
            len(self._includes),
            [*record],
            "\n".join([*lines, "\n"]),
            folders,
        )
        result = self._workspace.toolchain.compile(request, self._roots, header)
        return _with_names_restored(result, renamed)

    def _is_as_expected(self, result: CompileResult) -> bool:
        return self._expected.items() <= digests_by_symbol(result.kernels).items()

    def _changed(self, request: CompileRequest, record: dict[str, list[str]]) -> list[str]:
        files = ((path, request.file_for(path, self._roots)) for path in record)
        return [path for path, file in files if digest_of_file(file) != record[path][0]]

    def _included_again(
        self, request: CompileRequest, record: dict[str, list[str]]
    ) -> dict[str, set[str]] | None:
        """The changed headers and those that name their classes, in order, with their names."""
        paths, names = self._changed(request, record), {}
        code = {
            path: SourceText(self._text(request, path)).without_comments
            for path in (record if paths else ())
            if path.startswith("<")
        }
        for path in paths:
            own = _outer_names(self._text(request, path))
            has_lost_one = not set(record[path][1:]) <= set(_CLASS.findall(code.get(path, "")))
            if (
                not own
                or has_lost_one
                or len(paths) > _MOST_INCLUDED_AGAIN
                or min(map(len, own)) < 6
            ):
                return None
            names[path] = own
            paths += [one for one in code if one not in paths and _mentions(code[one], own)]
        ordered: dict[str, set[str]] = {}
        while left := [path for path in paths if path not in ordered]:
            needs = {p: any(_mentions(code[p], names[o]) for o in left if o != p) for p in left}
            first = min(left, key=needs.__getitem__)
            ordered[first] = names[first]
        return ordered

    def _classes(self, path: str) -> list[str]:
        is_own = path.startswith("<")
        return _CLASS.findall(SourceText(self._text(self._plain, path)).code) if is_own else []

    def _text(self, request: CompileRequest, path: str) -> str:
        return os.fsdecode(content_of(request.file_for(path, self._roots)) or b"")


def _mentions(code: str, names: set[str]) -> bool:
    return any(name in code and re.search(rf"\b{name}\b", code) for name in names)


def _outer_names(text: str) -> set[str] | None:
    """The classes and aliases that a header defines. None if it defines anything else."""
    source = SourceText(text)
    if _MACRO.search(source.without_comments):
        return None
    pieces = re.split(r"([{}])", source.code)
    starts = accumulate([0, *map(len, pieces)])
    outer = "".join(
        piece for piece, start in zip(pieces, starts) if source.is_outside_bodies(start)
    )
    statements = [
        one for one in _NAMESPACE.sub(" ", outer.replace("{", "{;")).split(";") if one.strip()
    ]
    definitions = [_DEFINITION.match(statement) for statement in statements]
    names = {found[1] for found in definitions if found}
    return names if all(definitions) and "namespace" not in names else None


def _with_names_restored(result: CompileResult, renamed: dict[str, str]) -> CompileResult:
    def restored(text: str) -> str:
        for name, new in renamed.items():
            text = text.replace(new, name)
        return text

    for kernel in result.kernels:
        kernel.kernel = restored(kernel.kernel)
    failure = result.failure and replace(result.failure, message=restored(result.failure.message))
    result.assembly, result.output = restored(result.assembly), restored(result.output)
    return replace(result, failure=failure, has_shared_headers=False, is_warm=True)
