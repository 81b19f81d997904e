"""Lists identical copies of one kernel once. CK's `flush_cache`, for one, is in every unit.

Copies have the same symbol, GPU and figures, and the same instructions where those are known. Two
records of one unit are never merged, and neither are records whose unit is unknown.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace
from operator import attrgetter

from kernel_usage.model.code import code_identity
from kernel_usage.model.kernel import FIGURES, Kernel
from kernel_usage.model.symbols import stable_symbol

_LAUNCH_FIELDS = ("workgroup_size", "wavefront_size", "cu_mode", "dynamic_lds")
_COMPARED_FIELDS = {
    vendor: attrgetter("arch", *figures, *_LAUNCH_FIELDS) for vendor, figures in FIGURES.items()
}


def units_of(kernel: Kernel) -> list[str]:
    """Every unit that is known to hold the kernel."""
    if kernel.copy_units:
        return list(kernel.copy_units)
    return [kernel.unit] if kernel.unit else []


def is_shared(kernel: Kernel) -> bool:
    """Whether the record stands for copies in several units."""
    return (kernel.copies or 1) > 1


def identity(kernel: Kernel) -> tuple[object, ...]:
    """Equal for two records exactly if they are copies of one kernel."""
    digest = code_identity(kernel.code)
    return stable_symbol(kernel.kernel), digest, _COMPARED_FIELDS[kernel.vendor](kernel)


def merge_copies(kernels: list[Kernel]) -> list[Kernel]:
    """The kernels in their order, with one new record in the place of each set of copies.

    The given records are not changed, and merging the result again changes nothing.
    """
    merged: dict[int, Kernel | None] = {}
    for records in _identical_records(kernels):
        for copies in _one_of_each_unit(records):
            if len(copies) > 1:
                merged.update(dict.fromkeys(map(id, copies)))
                merged[id(copies[0])] = _as_one_record(copies)
    if not merged:
        return kernels
    return list(filter(None, (merged.get(id(kernel), kernel) for kernel in kernels)))


def _identical_records(kernels: list[Kernel]) -> list[list[Kernel]]:
    """Records without a unit are left out, because nothing shows that their units differ."""
    symbols = [stable_symbol(kernel.kernel) for kernel in kernels]
    if len(set(symbols)) == len(symbols):
        return []
    uses = Counter(symbols)
    groups: dict[object, list[Kernel]] = defaultdict(list)
    for index, kernel in enumerate(kernels):
        if kernel.unit and uses[symbols[index]] > 1:
            groups[identity(kernel)].append(kernel)
    return list(groups.values())


def _one_of_each_unit(records: list[Kernel]) -> list[list[Kernel]]:
    """Sets in which no unit occurs twice: each unit's first record, each unit's second, and so on.

    A log for several GPUs has a kernel once for each GPU, and these are no copies of each other.
    """
    sets: list[list[Kernel]] = []
    next_set: dict[str, int] = {}
    for record in records:
        units = units_of(record)
        index = max(next_set.get(unit, 0) for unit in units)
        next_set.update(dict.fromkeys(units, index + 1))
        if index == len(sets):
            sets.append([])
        sets[index].append(record)
    return sets


def _as_one_record(copies: list[Kernel]) -> Kernel:
    units = sorted(unit for copy in copies for unit in units_of(copy))
    count = sum(copy.copies or 1 for copy in copies)
    return replace(copies[0], copies=count, copy_units=units)
