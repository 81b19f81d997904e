"""Makes the index's entries from what CMake has printed and written."""

from __future__ import annotations

import re
from functools import lru_cache
from pathlib import Path
from typing import Iterable, Iterator

from kernel_usage.parse.flag_lines import flagged_targets
from kernel_usage.parse.logs.remark_lines import REMARK_FLAG
from kernel_usage.worker.projects.cmake.build_graph import BuildGraph
from kernel_usage.worker.projects.cmake.hook import HookReport
from kernel_usage.worker.projects.cmake.index import Details, Target
from kernel_usage.worker.projects.cmake.outline import LIST_FILE
from kernel_usage.worker.projects.cmake.scope import Planner, Scope

# A name in a list of links, also inside a generator expression; not a flag and not a path.
_LINKED_NAME = re.compile(r"(?<![^;:,])\w[\w.+-]*(?:::[\w.+-]+)*(?![^;>,])")


class Indexer:
    """Joins the hook's list of targets with the build graph."""

    def __init__(
        self,
        report: HookReport,
        graph: BuildGraph,
        scope: Scope,
        planner: Planner,
        user_has_flag: bool,
    ) -> None:
        self._report, self._graph, self._scope, self._planner = report, graph, scope, planner
        self._entered = set(report.entered)
        self._user_has_flag = user_has_flag
        self._edited_in = lru_cache(maxsize=None)(self._targets_edited_in)

    def entries(self) -> Iterator[tuple[Target, Details]]:
        graph = self._graph
        for name, declared in self._report.targets.items():
            dependencies, unknown = graph.dependencies(name)
            linked = _LINKED_NAME.findall(declared.links)
            # An interface library is in no build graph, but what it links may be left out too.
            dependencies += [other for other in linked if self._is_interface(other)]
            compiles = graph.compiles.get(name, [])
            target = Target(
                name=name,
                kind=declared.kind,
                folder=declared.folder,
                dependencies=[other for other in dependencies if other in self._report.targets],
                unit_count=len(compiles),
                flagged_by=self._flagged_by(name),
                missing_folders=self._missing_folders(name, [*dependencies, *unknown, *linked]),
            )
            link = graph.link(name)
            generators = graph.generators(name) if compiles or link else []
            yield target, Details(compiles, generators, link, graph.host_compiles.get(name, []))

    def _is_interface(self, name: str) -> bool:
        declared = self._report.targets.get(name)
        return declared is not None and declared.kind == "INTERFACE_LIBRARY"

    def _missing_folders(self, name: str, needed: Iterable[str]) -> list[str]:
        """CMake takes a link to a target that it has not seen for one to a system library."""
        if self._scope.folders is None and not self._scope.blocked:
            return []
        declared = self._report.targets[name]
        folders = self._planner.changers(name, declared.folder, declared.kind == "UTILITY")
        entered = folders.intersection(self._entered)
        folders = {
            folder
            for folder in folders - entered
            if not any(self._planner.changes_alike(name, folder, other) for other in entered)
        }
        for other in set(needed) - self._report.targets.keys():
            creators = self._planner.creators(other)
            # An alias or an imported target is in no list, but its folder has been entered.
            if not any(fact.is_literal and f in self._entered for f, fact in creators):
                folders.update(folder for folder, _ in creators)
        return sorted(folder for folder in folders if not self._scope.admits(folder))

    def _flagged_by(self, name: str) -> str | None:
        compiles = self._graph.compiles.get(name)
        if not compiles or not all(REMARK_FLAG in compile.command for compile in compiles):
            return None
        is_edited = name in self._edited_in(self._report.targets[name].folder)
        # An edit of ours may have been reverted while CMake ran, so its lines prove nothing.
        return "user" if self._user_has_flag and not is_edited else "edit"

    def _targets_edited_in(self, folder: str) -> dict[str, int]:
        return flagged_targets(Path(self._report.root, folder, LIST_FILE).read_bytes())
