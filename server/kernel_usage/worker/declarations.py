"""Finds the declarations of the kernels' templates, and their instance lists."""

from __future__ import annotations

import os
from collections import defaultdict
from functools import lru_cache
from typing import Any

from kernel_usage.files import digest_of
from kernel_usage.model.compiling import Unit
from kernel_usage.model.declarations import Declarations, InstanceRow, Template
from kernel_usage.model.protocol import FindDeclarations
from kernel_usage.parse.cpp.declaration_search import DeclarationSearch, remembered, source_files
from kernel_usage.parse.cpp.includes import names_looked_up
from kernel_usage.parse.cpp.instance_lists import (
    InstanceFile,
    WrittenRow,
    lists_in_use,
    named_row,
    passed_on,
)
from kernel_usage.parse.cpp.type_strings import forms_in
from kernel_usage.worker.edited_sources import edit_name
from kernel_usage.worker.workspace import Workspace

_INCLUDES_DEEP = 2  # a list is in the unit, in a header of the unit, or in one of that header


def find_declarations(workspace: Workspace, request: FindDeclarations) -> dict[str, Any]:
    """While no file changes, asking again costs only a look at each file's time."""
    units = [unit.name for unit in workspace.units]
    side, roots = request.order.side, workspace.project.roots
    question = digest_of([request.names, request.functions, side.flags, side.edits, units])
    overlays = (workspace.task(unit).request.overlay for unit in workspace.units if side.edits)
    edited = {roots.local(path): file for overlay in overlays for path, file in overlay.items()}
    targets = sorted({unit.target for unit in workspace.units})
    memory = workspace.settings.tree / "declarations" / f"{digest_of(targets)}.json"

    def find(search: DeclarationSearch) -> Declarations:
        search.stand_ins = edited
        return _Finder(workspace, request, search).find()

    return remembered(memory, question, find).to_data()


class _Finder:
    def __init__(
        self, workspace: Workspace, request: FindDeclarations, search: DeclarationSearch
    ) -> None:
        self._workspace, self._request, self._search = workspace, request, search
        self._roots, self._cache = workspace.project.roots, workspace.cache()
        self._names = set(request.names)
        self._row_templates: dict[str, list[Template]] = {}
        self._instance_file = lru_cache(maxsize=None)(lambda p: InstanceFile(search.source(p)))
        self._passed_on = lru_cache(maxsize=None)(lambda path: passed_on(search.source(path)))
        self._whole_checkout = lru_cache(maxsize=None)(lambda root: list(source_files(root)))

    def find(self) -> Declarations:
        telling = set(self._request.telling_units)
        units = [unit for unit in self._workspace.units if unit.name in telling]
        files = dict.fromkeys(path for unit in units for path in self._inputs(unit))
        found = self._search.find(files, self._names, set(self._request.functions))
        if found.templates:
            self._add_rows(found)
            found.type_strings = sorted(self._type_strings())
        return found

    def _type_strings(self) -> set[str]:
        forms: set[str] = set()
        for name, templates in self._row_templates.items():
            parameters = {one.name or "" for template in templates for one in template.parameters}
            for path in set(self._search.files_of[name]):
                forms.update(forms_in(os.fsdecode(self._search.content(path)), parameters))
        return forms

    def _inputs(self, unit: Unit) -> list[str]:
        """The files that the compiler read. A full build does not tell them, so there it is all."""
        request = self._workspace.task(unit).request
        source, *headers = map(os.path.normpath, self._cache.inputs(request))
        if not headers and self._request.order.spec.mode == "full":
            headers = self._whole_checkout(self._roots.checkout)
        elif not headers:  # only a cut or an edit of it has been compiled
            headers = [*map(os.path.normpath, self._workspace.files_read(unit)[1:])]
        return [source, *headers]

    def _add_rows(self, found: Declarations) -> None:
        numbers: dict[str, int] = {}
        by_source: dict[str, list[InstanceRow]] = {}
        for unit in self._workspace.units:
            if not unit.source.startswith("<checkout>/"):
                continue  # nobody edits a generated row
            if unit.source not in by_source:
                by_source[unit.source] = self._rows_of(self._inputs(unit))
            for row in by_source[unit.source]:
                number = numbers.setdefault(repr(row), len(found.rows))
                if number == len(found.rows):
                    found.rows.append(row)
                found.rows_of_unit.setdefault(unit.name, []).append(number)

    def _rows_of(self, inputs: list[str]) -> list[InstanceRow]:
        """The rows in the unit's source, and in the lists of its headers that it uses."""
        source, headers = inputs[0], self._near_headers(inputs)
        meanings: dict[str, str] = {}
        homes: dict[str, str] = {}
        for path in (*reversed(headers), source):  # the nearest file has the last word
            own = self._instance_file(path).meanings()
            meanings.update(own)
            homes.update(dict.fromkeys(own, path))
        written = [(source, row) for row in self._instance_file(source).rows(None)]
        for alias in sorted(lists_in_use(self._instance_file(source).words(), meanings)):
            if (home := homes[alias]) != source:
                written += [(home, row) for row in self._instance_file(home).rows(alias)]
        if unseen := {row.template for _, row in written} - self._row_templates.keys():
            found = self._search.find(inputs, unseen).templates
            self._row_templates.update((name, found.get(name, [])) for name in unseen)
        return list(filter(None, (self._named(row, path, meanings) for path, row in written)))

    def _near_headers(self, inputs: list[str]) -> list[str]:
        by_file_name = defaultdict(list)
        for path in inputs:
            if path.startswith(f"{self._roots.checkout}/"):
                by_file_name[os.path.basename(path)].append(path)
        headers: list[str] = []
        including = inputs[:1]
        for _ in range(_INCLUDES_DEEP):
            included = []
            for path in including:
                for name in names_looked_up(self._search.content(path)):
                    namesakes = by_file_name[os.path.basename(name)]
                    beside = os.path.normpath(os.path.join(os.path.dirname(path), name))
                    elsewhere = [one for one in namesakes if one.endswith(f"/{name}")]
                    included += [beside] if beside in namesakes else elsewhere
            headers += included
            including = included
        return list(dict.fromkeys(headers))

    def _named(self, row: WrittenRow, path: str, meanings: dict[str, str]) -> InstanceRow | None:
        templates = self._row_templates[row.template]
        relative = edit_name(path, self._roots) or path
        named = named_row(row, relative, templates[0], meanings) if len(templates) == 1 else None
        if named is None or row.template in self._names:
            return named
        # The kernel is another template, which may get a value of the same name after arithmetic.
        bare = set().union(*map(self._passed_on, self._search.files_of[row.template]))
        values = {n: value for n, value in named.values.items() if n in bare or f"{n}_" in bare}
        return named._replace(values=values) if values else None
