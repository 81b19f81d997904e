"""Picks the units that `only` and `sample` ask for."""

from __future__ import annotations

import re
from typing import NamedTuple, Sequence

from kernel_usage.files import digest_of
from kernel_usage.model.compiling import Unit
from kernel_usage.model.errors import UsageError
from kernel_usage.model.patterns import matches_unit

_EXAMPLES_SHOWN = 3
_MOST_RESERVES = 7


class Selection(NamedTuple):
    """The chosen units. In a sample, one that holds no kernel gives way to a reserve."""

    units: list[Unit]
    reserves: dict[str, list[Unit]]  # by the name of the unit, in the order in which to try them


def choose_units(units: list[Unit], only: Sequence[str], sample: int | None) -> Selection:
    """`units` are sorted by name, so that neighbours are alike."""
    units = matching_units(units, only)
    return _spread_sample(units, sample) if sample and sample < len(units) else Selection(units, {})


def matching_units(units: list[Unit], only: Sequence[str]) -> list[Unit]:
    """Refuses a pattern that matches none."""
    for pattern in only:
        if not any(matches_unit(pattern, unit.name) for unit in units):
            examples = _names_like(pattern, units)
            raise UsageError(
                f"`only` pattern {pattern!r} matches none of the {len(units):,} units. "
                f"Their names are like {', '.join(examples)}."
            )
    if only:
        units = [unit for unit in units if any(matches_unit(p, unit.name) for p in only)]
    return units


def _names_like(pattern: str, units: list[Unit]) -> list[str]:
    """The names with the most of the pattern's words; without any such, a few from all over."""
    words = re.findall(r"[A-Za-z0-9]+", pattern)
    names = [unit.short_name for unit in units]
    likeness = {name: sum(word in name for word in words) for name in names}
    most = max(likeness.values(), default=0)
    likest = [name for name in names if likeness[name] == most]
    return likest[:: (len(likest) - 1) // _EXAMPLES_SHOWN + 1] if likest else []


def _spread_sample(units: list[Unit], size: int) -> Selection:
    """One unit from each stretch, picked by hash: a fixed stride would keep hitting one variant."""
    bounds = [len(units) * part // size for part in range(size + 1)]
    stretches = (units[low:high] for low, high in zip(bounds, bounds[1:]))
    ranked = [sorted(stretch, key=lambda unit: digest_of(unit.name)) for stretch in stretches]
    reserves = {first.name: others[:_MOST_RESERVES] for first, *others in ranked}
    return Selection([stretch[0] for stretch in ranked], reserves)
