"""Short labels, unique in a report, made from what differs between its kernels.

A kernel with a short name is called by it. Any other gets its unit's label, and then, if the unit
has several such kernels, what tells their names apart. Labels that still clash get a suffix.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Callable, Dict, List, Mapping, Sequence

from kernel_usage.kernels.copies import is_shared, units_of
from kernel_usage.kernels.cpp_names import is_entry, name_without_signature
from kernel_usage.kernels.name_labels import NameLabel, label_names
from kernel_usage.kernels.unit_labels import MAX_LABEL, SHORT_LABEL, label_units
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.symbols import without_unit_suffix

_LONGEST_SYMBOL_OF_A_SHORT_NAME = 3 * SHORT_LABEL
MAX_NAMED_LABEL = 2 * MAX_LABEL  # `BlockSize=256` takes more room than a position does

LabelNames = Callable[[List[str]], Dict[str, NameLabel]]


def assign_labels(
    kernels: Sequence[Kernel],
    demangle: Callable[[str], str],
    by_name: LabelNames = label_names,
    known_unit_labels: Mapping[str, str] | None = None,
) -> None:
    """Sets each kernel's `label`. `demangle` is given symbols without a unit's hash.

    `known_unit_labels` are those among all of a target's units, of which these may be only a few.
    """

    def name_of(symbol: str) -> str:
        return demangle(without_unit_suffix(symbol))

    short_names = _short_names(kernels, name_of)
    by_unit, helpers = _split_by_unit(kernels, short_names)
    unit_labels = {"": "", **label_units([unit for unit in by_unit if unit])}
    unit_labels.update(known_unit_labels or {})
    _label_by_unit_and_name(by_unit, unit_labels, short_names, name_of, by_name)
    _label_by_unit_and_name({"": helpers}, unit_labels, short_names, name_of, by_name)

    def whereabouts(kernel: Kernel) -> str:
        if is_shared(kernel):
            return f"{kernel.copies} units"
        return unit_labels[kernel.unit or ""][:SHORT_LABEL]

    clashes = _clashes(kernels)
    for detail in (lambda kernel: kernel.arch or "", whereabouts):
        if clashes:
            _add_suffixes(clashes, detail)
            clashes = _clashes(kernels)
    _add_numbers(clashes)


def _short_names(kernels: Sequence[Kernel], name_of: Callable[[str], str]) -> dict[str, str]:
    """The names that are short enough to stand whole and that only one function has, by symbol."""
    symbols = {k.kernel for k in kernels if len(k.kernel) <= _LONGEST_SYMBOL_OF_A_SHORT_NAME}
    names = {symbol: name_without_signature(name_of(symbol)) for symbol in symbols}
    short = {s: name for s, name in names.items() if len(name) <= SHORT_LABEL}
    functions = {without_unit_suffix(symbol): name for symbol, name in short.items()}
    uses = Counter(functions.values())
    return {s: name for s, name in short.items() if uses[name] == 1 and not is_entry(name)}


def _split_by_unit(
    kernels: Sequence[Kernel], short_names: dict[str, str]
) -> tuple[dict[str, list[Kernel]], list[Kernel]]:
    """Each unit's own kernels, and the helpers that a header puts into many units.

    Helpers are labelled apart, so that the other labels are as they would be without them.
    """
    by_unit: dict[str, list[Kernel]] = defaultdict(list)
    shared = []
    for kernel in kernels:
        if is_shared(kernel):
            shared.append(kernel)
        else:
            by_unit[kernel.unit or ""].append(kernel)
    units_with_own_kernels = set(by_unit) if shared else set()
    helpers = []
    for kernel in shared:
        if kernel.kernel in short_names or units_with_own_kernels.intersection(units_of(kernel)):
            helpers.append(kernel)
        else:
            # Several units were written to hold this very kernel, so a unit's name describes it.
            by_unit[kernel.unit or ""].append(kernel)
    return by_unit, helpers


def _label_by_unit_and_name(
    by_unit: dict[str, list[Kernel]],
    unit_labels: dict[str, str],
    short_names: dict[str, str],
    name_of: Callable[[str], str],
    by_name: LabelNames,
) -> None:
    name_labels: dict[str, dict[str, NameLabel]] = {}
    for unit, members in by_unit.items():
        symbols = {kernel.kernel for kernel in members if kernel.kernel not in short_names}
        # Where a unit's label is enough, its kernel's long name is not even demangled.
        if len(symbols) > 1 or not unit_labels[unit]:
            names = {symbol: name_of(symbol) for symbol in symbols}
            of_name = by_name(list(names.values()))
            name_labels[unit] = {symbol: of_name[name] for symbol, name in names.items()}

    for unit, members in by_unit.items():
        # Only the unit's own kernels count, so that a label is the same in every selection.
        titles = {label.title for label in name_labels.get(unit, {}).values()}
        for kernel in members:
            if kernel.kernel in short_names:
                kernel.label = short_names[kernel.kernel]
            elif unit in name_labels:
                name_label = name_labels[unit][kernel.kernel]
                label = _joined(unit_labels[unit], name_label, len(titles) > 1)
                kernel.label = _fitted(label, MAX_NAMED_LABEL if name_label.is_named else MAX_LABEL)
            else:
                kernel.label = _fitted(unit_labels[unit], MAX_LABEL)


def _joined(unit_label: str, name_label: NameLabel, titles_differ: bool) -> str:
    """A title that all kernels have is left out, unless the label would start with nothing."""
    if unit_label and not titles_differ:
        return unit_label + name_label.arguments
    return f"{unit_label} {name_label.title}".strip() + name_label.arguments


def _fitted(label: str, most: int) -> str:
    """Cuts from the middle, because the last arguments are those that tell neighbours apart."""
    if len(label) <= most:
        return label
    start, end = label[: most // 3], label[-(most * 2 // 3 - 5) :]
    if " " in start and " " in end:
        return f"{start.rpartition(' ')[0]} ... {end.partition(' ')[2]}"
    return f"{start}...{end}"


def _clashes(kernels: Sequence[Kernel]) -> list[list[Kernel]]:
    """The sets of kernels that have one label."""
    uses = Counter(kernel.label for kernel in kernels)
    if len(uses) == len(kernels):
        return []
    bearers: dict[str, list[Kernel]] = defaultdict(list)
    for kernel in kernels:
        if uses[kernel.label] > 1:
            bearers[kernel.label].append(kernel)
    return list(bearers.values())


def _add_suffixes(clashes: list[list[Kernel]], detail: Callable[[Kernel], str]) -> None:
    """Adds `[detail]` in each clash whose kernels differ in it."""
    for clash in clashes:
        details = list(map(detail, clash))
        if len(set(details)) > 1:
            for kernel, text in zip(clash, details):
                kernel.label += f" [{text}]" if text else ""


def _add_numbers(clashes: list[list[Kernel]]) -> None:
    for clash in clashes:
        for number, kernel in enumerate(sorted(clash, key=lambda kernel: kernel.kernel), 1):
            kernel.label += f" #{number}"
