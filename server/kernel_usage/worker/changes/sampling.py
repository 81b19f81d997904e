"""Picks a few of the units that a difference reaches: likely changes, and many targets.

Half of a sample goes to the units that name what was edited, and the rest to other targets.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from functools import lru_cache
from itertools import zip_longest
from typing import Callable, Iterable, Sequence

from kernel_usage.files import digest_of
from kernel_usage.model.compiling import Unit
from kernel_usage.worker.changes.differences import content_of
from kernel_usage.worker.changes.include_graph import IncludeGraph
from kernel_usage.worker.likely_changes import classes_in


class Likelihood:
    """In CK every unit includes every pipeline, but only a few name the edited one."""

    def __init__(
        self, graph: IncludeGraph, starts: Callable[[Unit], list[str]], new: set[str]
    ) -> None:
        """`new` are the keys of the units that are new, or have another command."""
        self._graph, self._starts, self._new = graph, starts, new
        self._edited = _classes_in(graph.changed)
        self._using = _classes_in(graph.direct_includers(graph.changed))
        self._of_file = lru_cache(maxsize=None)(self._rank_of_file)

    def __call__(self, unit: Unit) -> int:
        """Higher is likelier."""
        if unit.key in self._new or not unit.command:
            return 4
        starts = self._starts(unit)
        if self._graph.changed.intersection(starts):
            return 5
        folder = os.path.dirname(starts[0])
        beside = (p for p in self._graph.included[starts[0]] if os.path.dirname(p) == folder)
        return max(*map(self._of_file, starts), *(min(2, self._of_file(p)) for p in beside), 0)

    def _rank_of_file(self, path: str) -> int:
        words = set(re.findall(rb"\w+", content_of(path) or b""))
        if words & self._edited or self._graph.changed.intersection(self._graph.included[path]):
            return 3
        return 1 if words & self._using else 0


def sample_of_change(
    units: Sequence[Unit], size: int, likelihood: Callable[[Unit], int]
) -> list[Unit]:
    """Half are the likeliest. The others come from the targets that those leave out."""
    by_rank: dict[int, list[Unit]] = defaultdict(list)
    for unit in sorted(units, key=lambda unit: digest_of(unit.name)):
        by_rank[likelihood(unit)].append(unit)
    ranked = [unit for rank in sorted(by_rank, reverse=True) for unit in _in_turns(by_rank[rank])]
    chosen = {unit.key: unit for unit in ranked[: (size + 1) // 2]}
    targets = {unit.target for unit in chosen.values()}
    for unit in ranked:
        if len(chosen) < size and unit.target not in targets:
            chosen[unit.key] = unit
            targets.add(unit.target)
    rest = [unit for unit in ranked if unit.key not in chosen]
    return [*chosen.values(), *rest][:size]


def _in_turns(units: list[Unit]) -> list[Unit]:
    """One of each target, then a second of each, and so on. The largest targets come first."""
    by_target: dict[str, list[Unit]] = defaultdict(list)
    for unit in units:
        by_target[unit.target].append(unit)
    turns = zip_longest(*sorted(by_target.values(), key=len, reverse=True))
    return [unit for turn in turns for unit in turn if unit]


def _classes_in(paths: Iterable[str]) -> set[bytes]:
    return {name.encode() for path in paths for name in classes_in(path)}
