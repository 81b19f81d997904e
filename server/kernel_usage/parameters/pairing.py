"""Finds each kernel's counterpart in another build: by symbol, and then as a renamed kernel.

A new template argument changes a symbol. So two kernels that are left over are paired if they alone
have the same instance row, instructions, template arguments, function or label.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, NamedTuple, TypeVar, cast

from kernel_usage.kernels.copies import identity, units_of
from kernel_usage.kernels.cpp_names import text_after_function, title
from kernel_usage.kernels.demangler import demangle
from kernel_usage.kernels.overview import badness
from kernel_usage.kernels.stubs import is_empty
from kernel_usage.model.gpus import chip
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.symbols import stable_symbol, without_unit_suffix
from kernel_usage.parameters.instance_rows import row_numbers
from kernel_usage.parameters.names import own_arguments, parameters_of

_Item = TypeVar("_Item")
_Other = TypeVar("_Other")


@dataclass(frozen=True)
class Pair:
    """One kernel in two builds. An added kernel has no `before`, and a removed one no `after`."""

    before: Kernel | None
    after: Kernel | None
    is_renamed: bool = False


class _Copy(NamedTuple):
    """A kernel in one of the units that hold it."""

    kernel: Kernel
    unit: str | None


def file_of(unit: str | None) -> str | None:
    """The unit without its folder, which logs and runs spell differently."""
    return unit and unit.replace("\\", "/").rpartition("/")[2]


def pair_kernels(
    before: list[Kernel], after: list[Kernel], across_gpus: bool = False
) -> list[Pair]:
    """Every kernel is in a pair. One whose copies fared differently is in several.

    The two of a pair are for the same GPU, unless `across_gpus` is set.
    """
    gpu_counts = not across_gpus and all(kernel.arch for kernel in (*before, *after))

    def chip_of(kernel: Kernel) -> str:
        return chip(kernel.arch) if gpu_counts and kernel.arch else ""

    def symbol_and_chip(kernel: Kernel) -> Hashable:
        return stable_symbol(kernel.kernel), chip_of(kernel)

    old, new = _grouped(before, symbol_and_chip), _grouped(after, symbol_and_chip)
    pairs: list[Pair] = []
    removed: list[Kernel] = []
    for key, namesakes in old.items():
        found = _pair_namesakes(namesakes, new.get(key, []))
        pairs += found
        removed += _without_counterpart(namesakes, found)
    added = _not_in(after, pairs)

    def chip_and_emptiness(kernel: Kernel) -> str:
        return f"{chip_of(kernel)} {is_empty(kernel)}"

    # By what a renamed kernel may have kept, the surest first. An empty stub is taken for a
    # working kernel only if none that works is left.
    ways: list[Callable[[list[Kernel], list[Kernel], Callable[[Kernel], str]], list[Pair]]] = [
        partial(_pair_renamed, (_file, title_of, _row_and_launch)),
        partial(_pair_renamed, (_digest,)),
        partial(_pair_renamed, (_file, _arguments)),
        partial(_pair_renamed, (_file, title_of)),
        partial(_pair_renamed, (_arguments,)),
        partial(_pair_renamed, (title_of,)),
        _pair_by_parameters,
        partial(_pair_renamed, (title_of, _telling_label)),
    ]
    for group_of, pair_renamed in product((chip_and_emptiness, chip_of), ways):
        if removed and added:
            found = pair_renamed(removed, added, group_of)
            pairs += found
            removed, added = _not_in(removed, found), _not_in(added, found)
    return [*pairs, *(Pair(k, None) for k in removed), *(Pair(None, k) for k in added)]


def _pair_namesakes(before: list[Kernel], after: list[Kernel]) -> list[Pair]:
    """Pairs records of one symbol copy by copy, so that a change in a single unit is seen."""
    if not after:
        return []
    if len(before) == len(after) == 1:
        return [Pair(before[0], after[0])]
    old, new = _copies(before), _copies(after)
    matched: list[tuple[Kernel, Kernel]] = []
    for place in (lambda copy: copy.unit, lambda copy: file_of(copy.unit)):
        found = unique_matches(old, new, place)
        matched += [(one.kernel, other.kernel) for one, other in found]
        taken = {id(copy) for match in found for copy in match}
        old, new = ([copy for copy in side if id(copy) not in taken] for side in (old, new))
    matched += _match_by_rank([copy.kernel for copy in old], [copy.kernel for copy in new])
    # Copies that fared alike make one pair, even where the earlier side lists each of them.
    distinct = {(identity(one), id(other)): Pair(one, other) for one, other in matched}
    return list(distinct.values())


def _copies(kernels: list[Kernel]) -> list[_Copy]:
    copies = []
    for kernel in kernels:
        units = units_of(kernel)
        copies += [_Copy(kernel, unit) for unit in units]
        # A saved report may give the number of copies without all of their units.
        copies += [_Copy(kernel, None) for _ in range(len(units), kernel.copies or 1)]
    return copies


def _match_by_rank(before: list[Kernel], after: list[Kernel]) -> list[tuple[Kernel, Kernel]]:
    """Copies that no unit tells apart are compared best with best."""
    before, after = sorted(before, key=badness), sorted(after, key=badness)
    if len(before) == len(after):
        return list(zip(before, after, strict=True))
    # Units came or went, so only the distinct versions of the kernel can be compared.
    old, new = list(_grouped(before, identity).values()), list(_grouped(after, identity).values())
    if len(old) == len(new):
        versions = list(zip(old, new, strict=True))
    elif 1 in (len(old), len(new)):
        versions = list(product(old, new))
    else:
        versions = unique_matches(old, new, lambda copies: badness(copies[0]))
    return [(earlier[0], copy) for earlier, later in versions for copy in later]


def _without_counterpart(namesakes: list[Kernel], pairs: list[Pair]) -> list[Kernel]:
    """A record is not removed if an identical one has a counterpart."""
    unpaired = _not_in(namesakes, pairs)
    if not unpaired:
        return []
    paired = {identity(pair.before) for pair in pairs if pair.before}
    return [kernel for kernel in unpaired if identity(kernel) not in paired]


def _digest(kernel: Kernel) -> str | None:
    return kernel.code["digest"] if kernel.code else None


def _file(kernel: Kernel) -> str | None:
    return file_of(kernel.unit)


def title_of(kernel: Kernel) -> str:
    """Its name without template arguments."""
    return title(demangle(without_unit_suffix(kernel.kernel)))


def _row_and_launch(kernel: Kernel) -> str | None:
    """Its row of an instance list, and what sets it apart from that row's other kernels."""
    rows = row_numbers(kernel)
    return repr([sorted(rows), own_arguments(kernel)]) if rows else None


def _telling_label(kernel: Kernel) -> str | None:
    """It has what sets the kernel apart in its unit, and so outlasts an edit of all of them."""
    return None if " #" in kernel.label else kernel.label or None


def _arguments(kernel: Kernel) -> str | None:
    return text_after_function(demangle(without_unit_suffix(kernel.kernel)))


_Clue = tuple[Callable[[Kernel], str | None], ...]


def _pair_renamed(
    clue: _Clue, removed: list[Kernel], added: list[Kernel], chip_of: Callable[[Kernel], str]
) -> list[Pair]:
    def key(kernel: Kernel) -> Hashable:
        kept = tuple(part(kernel) for part in clue)
        return None if None in kept else (kept, chip_of(kernel))

    return [Pair(*match, is_renamed=True) for match in unique_matches(removed, added, key)]


def _pair_by_parameters(
    removed: list[Kernel], added: list[Kernel], chip_of: Callable[[Kernel], str]
) -> list[Pair]:
    """An edit of an instance's row, or of a template's parameters, renames several kernels."""

    def family(kernel: Kernel) -> Hashable:
        return _file(kernel), title_of(kernel), chip_of(kernel)

    old, new = (
        _grouped([kernel for kernel in side if kernel.declarations], family)
        for side in (removed, added)
    )
    return [
        Pair(*match, is_renamed=True)
        for key in old
        if key in new
        for match in _matches_by_kept_parameters(old[key], new[key])
    ]


def _matches_by_kept_parameters(
    before: list[Kernel], after: list[Kernel]
) -> list[tuple[Kernel, Kernel]]:
    """A parameter counts as kept if the two sides have the same values of it, equally often.

    Positions do not count, because one new argument shifts them.
    """
    tables = {id(kernel): parameters_of(kernel) for kernel in (*before, *after)}

    def values(side: list[Kernel], path: str) -> Counter[str | None]:
        return Counter(tables[id(kernel)].get(path) for kernel in side)

    paths = {path for table in tables.values() for path in table if "[" not in path}
    kept = [path for path in paths if values(before, path) == values(after, path)]
    return unique_matches(before, after, lambda k: tuple(map(tables[id(k)].get, kept)) or None)


def _grouped(
    items: Iterable[_Item], key: Callable[[_Item], Hashable]
) -> dict[Hashable, list[_Item]]:
    groups: dict[Hashable, list[_Item]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _not_in(kernels: list[Kernel], pairs: list[Pair]) -> list[Kernel]:
    paired = {id(kernel) for pair in pairs for kernel in (pair.before, pair.after)}
    return [kernel for kernel in kernels if id(kernel) not in paired]


def unique_matches(
    before: list[_Item],
    after: list[_Other],
    key: Callable[[_Item], Hashable],
    key_after: Callable[[_Other], Hashable] | None = None,
) -> list[tuple[_Item, _Other]]:
    """The items whose key exactly one item on each side has. None is no key."""
    old, new = _grouped(before, key), _grouped(after, key_after or cast(Any, key))
    return [
        (group[0], new[value][0])
        for value, group in old.items()
        if value is not None and len(group) == len(new.get(value, ())) == 1
    ]
