"""Finds the [[kernel]] entry that holds each kernel to its own figures, also after a renaming."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from kernel_usage.features.budget.file import Entry, symbol_key
from kernel_usage.kernels.copies import units_of
from kernel_usage.model.gpus import chip
from kernel_usage.model.kernel import Kernel
from kernel_usage.parameters.pairing import title_of, unique_matches

_LONGEST_FUNCTION = 200


@dataclass
class OwnEntries:
    """How the kernels of a source and the [[kernel]] entries of a budget go together."""

    entries: dict[int, list[Entry]] = field(default_factory=dict)  # by the kernel's `id`
    renamed: dict[Entry, Kernel] = field(default_factory=dict)
    new: list[Kernel] = field(default_factory=list)  # the kernels without an entry
    gone: list[Entry] = field(default_factory=list)  # those whose kernel the source should have

    def of(self, kernel: Kernel) -> list[Entry]:
        """There are several only for a kernel with copies in units that have an entry each."""
        return self.entries.get(id(kernel), [])


def function_of(kernel: Kernel) -> str:
    """Its name without template arguments, which a change of a tile size leaves as it is."""
    return title_of(kernel)[:_LONGEST_FUNCTION] or "?"


def chip_of(kernel: Kernel) -> str | None:
    """The kernel's GPU, as a budget names it."""
    return chip(kernel.arch) if kernel.arch else None


def find_own_entries(entries: list[Entry], kernels: list[Kernel], is_subset: bool) -> OwnEntries:
    """In a subset of the units, the entries of the other units are neither gone nor renamed."""
    if not entries:
        return OwnEntries(new=kernels)
    by_symbol = defaultdict(list)
    for entry in entries:
        by_symbol[symbol_key(entry.table["symbol"])].append(entry)
    found = OwnEntries()
    for kernel in kernels:
        if own := _among_namesakes(by_symbol.get(symbol_key(kernel.kernel), []), kernel):
            found.entries[id(kernel)] = own
        else:
            found.new.append(kernel)

    used = {entry for own in found.entries.values() for entry in own}
    chips = {None, *map(chip_of, kernels)}
    units = {unit for kernel in kernels for unit in units_of(kernel)} if is_subset else None
    found.gone = [
        entry
        for entry in entries
        if entry not in used
        and entry.table.get("arch") in chips
        and (units is None or entry.table.get("unit") in units)
    ]
    if found.gone:
        _pair_renamed(found, lambda unit: unit)
        _pair_renamed(found, lambda unit: None)
    return found


def _among_namesakes(entries: list[Entry], kernel: Kernel) -> list[Entry]:
    """The unit matters only where several entries have the symbol, so a kernel may move."""
    entries = [entry for entry in entries if entry.covers_arch(kernel.arch)]
    if len(entries) < 2:
        return entries
    units = {None, *units_of(kernel)}
    return [entry for entry in entries if entry.table.get("unit") in units]


def _pair_renamed(found: OwnEntries, place: Callable[[str | None], Hashable]) -> None:
    """An entry holds less than a kernel, so only two of `pair_kernels`' clues can be used."""

    def of_entry(entry: Entry) -> Hashable:
        return entry.table.get("arch"), entry.table.get("function"), place(entry.table.get("unit"))

    def of_kernel(kernel: Kernel) -> Hashable:
        return chip_of(kernel), function_of(kernel), place(kernel.unit)

    for entry, kernel in unique_matches(found.gone, found.new, of_entry, of_kernel):
        found.renamed[entry], found.entries[id(kernel)] = kernel, [entry]
    found.gone = [entry for entry in found.gone if entry not in found.renamed]
    found.new = [kernel for kernel in found.new if id(kernel) not in found.entries]
