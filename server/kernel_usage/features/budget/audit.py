"""Checks kernels against a budget, in a time that grows with kernels plus entries."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from kernel_usage.features.budget.file import (
    LIMITS,
    Budget,
    Entry,
    is_over,
    symbol_key,
)
from kernel_usage.features.budget.kernels import OwnEntries, chip_of, find_own_entries
from kernel_usage.features.budget.pattern_index import PatternIndex
from kernel_usage.features.report.selection import matches_name
from kernel_usage.kernels.copies import units_of
from kernel_usage.kernels.demangler import demangle
from kernel_usage.kernels.overview import NO_KERNELS
from kernel_usage.model.errors import did_you_mean
from kernel_usage.model.gpus import AMD_GPUS, NVIDIA_GPUS
from kernel_usage.model.kernel import Evidence, Kernel
from kernel_usage.model.patterns import matches_unit, split_unit_name
from kernel_usage.model.words import plural


@dataclass(frozen=True)
class Breach:
    """One figure of one kernel that is past the limit which `entry` sets with `key`."""

    kernel: Kernel
    key: str
    limit: int
    value: int
    entry: Entry


@dataclass
class Audit:
    """The result of a check. Each of the `doubts` rules out a pass."""

    breaches: list[Breach] = field(default_factory=list)
    # What holds each kernel, by its `id`: the key of each limit, and the entry that sets it.
    limits: dict[int, list[tuple[str, Entry]]] = field(default_factory=dict)
    own: OwnEntries = field(default_factory=OwnEntries)
    suspects: list[Kernel] = field(default_factory=list)  # new, and worse than one that is gone
    idle_exceptions: list[Entry] = field(default_factory=list)  # they match no kernel
    checked: int = 0  # kernels that a rule or their own entry covers
    excepted: int = 0  # those of them that an exception covers too
    doubts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def coverage_doubts(evidence: Evidence, partial: bool = False) -> list[str]:
    """Why a pass on this source would not hold for the whole target.

    `partial` is the user's word that a sample or selection of units is what they mean to check.
    """
    doubts = list(evidence.gaps)
    if not evidence.kernels:
        doubts.append(NO_KERNELS)
    elif evidence.subset and not partial:
        doubts.append(
            "The source has only a sample or selection of the target's units, and the others may "
            "be over budget. Analyze all units, or give `partial` if this part is meant."
        )
    return doubts


def audit(
    budget: Budget, kernels: list[Kernel], partial: bool = False, is_unvouched: bool = False
) -> Audit:
    """With `partial`, the kernels are a chosen part, so a rule may rightly match none of them.

    `is_unvouched` is as for `Evidence`: a kernel that is gone may then only be missing.
    """
    auditor = _Auditor(budget, find_own_entries(budget.kernels, kernels, partial))
    for kernel in kernels:
        auditor.check(kernel)
    result = auditor.result
    result.doubts += [f"{name} is unknown, as in {k.label}." for name, k in auditor.unknown.items()]

    archs = {kernel.arch for kernel in kernels}
    idle_rules = [rule for rule in budget.rules if rule not in auditor.used]
    idle_exceptions = [entry for entry in budget.exceptions if entry not in auditor.used]
    _report_idle(idle_rules, archs, result, is_doubt=not partial)
    result.idle_exceptions = _report_idle(idle_exceptions, archs, result, is_doubt=False)
    if budget.kernels:
        _report_new_and_gone(result, may_be_missing=is_unvouched and not partial)
    result.doubts += _for_no_gpu([*budget.rules, *budget.exceptions, *budget.kernels], kernels)
    if result.checked < len(kernels):
        said = result.notes if result.checked else result.doubts
        said.append(f"No rule covers {len(kernels) - result.checked:,} of the kernels.")
    return result


def doubts_about_removals(own: OwnEntries, kernels: list[Kernel], root: Path | None) -> list[str]:
    """Why the kernels that seem gone may only lie outside the source, as in a smaller target.

    `root` is the checkout, in which a unit's file may still be.
    """
    present = {unit for kernel in kernels for unit in units_of(kernel)}
    absent = {entry.table["unit"] for entry in own.gone if "unit" in entry.table} - present
    still_exists = root and any((root / split_unit_name(unit)[0]).is_file() for unit in absent)
    elsewhere = [entry for entry in own.gone if entry.table.get("unit") not in present]
    return [_may_be_a_part(own.gone)] if still_exists or len(elsewhere) > len(own.entries) else []


def _may_be_a_part(gone: list[Entry]) -> str:
    return (
        f"The source lacks {plural(len(gone), 'kernel')} of the budget, such as {gone[0].title}, "
        "and may be only a part of what the budget is for. If that is meant, give `partial`. If "
        "they are gone for good, delete their entries."
    )


def _report_idle(
    entries: list[Entry], archs: set[str | None], result: Audit, is_doubt: bool
) -> list[Entry]:
    """An entry that matches no kernel may hold a typing mistake. Returns those for this GPU."""
    idle = [entry for entry in entries if None in archs or any(map(entry.covers_arch, archs))]
    (result.doubts if is_doubt else result.notes).extend(
        f"{entry.title} matches no kernel." for entry in idle
    )
    elsewhere = set(entries).difference(idle)
    result.notes += [f"{e.title} is for another architecture." for e in entries if e in elsewhere]
    return idle


def _for_no_gpu(entries: list[Entry], kernels: list[Kernel]) -> list[str]:
    """An entry for another GPU is passed over, and so would be one with a slip in its `arch`."""
    known = {*AMD_GPUS, *NVIDIA_GPUS, *filter(None, map(chip_of, kernels))}
    first = {e.table["arch"]: e for e in reversed(entries) if "arch" in e.table}
    return [
        f"{entry.title} is for {arch}, which is no GPU that we know.{did_you_mean(arch, known)}"
        for arch, entry in first.items()
        if arch not in known
    ]


def _report_new_and_gone(result: Audit, may_be_missing: bool) -> None:
    own = result.own
    result.suspects = _worse_than_gone(own.new, own.gone)
    if result.suspects:
        result.doubts.append(
            f"New kernels, such as {result.suspects[0].label}, are worse than entries whose "
            f"kernels are gone, such as {own.gone[0].title}. They may be the same kernels renamed. "
            "If that is accepted, delete those entries and use `update`."
        )
    elif own.gone and may_be_missing:
        result.doubts.append(_may_be_a_part(own.gone))
    elif own.gone:
        result.notes.append(
            f"The source lacks {plural(len(own.gone), 'kernel')} of the budget, such as "
            f"{own.gone[0].title}. `update` removes their entries."
        )
    if own.renamed:
        entry, kernel = next(iter(own.renamed.items()))
        result.notes.append(
            f"The symbol of {plural(len(own.renamed), 'kernel')} changed, so that {kernel.label} "
            f"is held to {entry.title}. `update` writes the new symbols."
        )
    if new := [kernel for kernel in own.new if id(kernel) in result.limits]:
        result.notes.append(
            f"The budget has no entry for {plural(len(new), 'kernel')}, such as {new[0].label}, so "
            "only its rules apply there. `update` adds one for each kernel that keeps the rules."
        )


def _worse_than_gone(new: list[Kernel], gone: list[Entry]) -> list[Kernel]:
    """The new kernels that would break a limit of some entry whose kernel is gone."""
    tightest: dict[tuple[str | None, str], int] = {}
    for entry in gone:
        for key, limit in entry.limits.items():
            place = entry.table.get("arch"), key
            if place not in tightest or is_over(key, tightest[place], limit):
                tightest[place] = limit

    def is_worse(kernel: Kernel) -> bool:
        figures = (
            (key, getattr(kernel, LIMITS[key]), limit)
            for (arch, key), limit in tightest.items()
            if arch in (None, chip_of(kernel))
        )
        return any(
            value is not None and is_over(key, value, limit) for key, value, limit in figures
        )

    return list(filter(is_worse, new)) if gone else []


class _Auditor:
    """Checks kernels one at a time, and keeps what the closing remarks need."""

    def __init__(self, budget: Budget, own: OwnEntries) -> None:
        self._rules, self._exceptions = _EntryIndex(budget.rules), _EntryIndex(budget.exceptions)
        self.result = Audit(own=own)
        self.used: set[Entry] = set()
        self.unknown: dict[str, Kernel] = {}  # the first kernel that lacks each limited figure

    def check(self, kernel: Kernel) -> None:
        limits: dict[tuple[str, Entry], None] = {}  # a set that keeps its order
        is_excepted = False
        own = self.result.own.of(kernel)
        # A renamed kernel keeps the rules and exceptions that name its former symbol.
        symbols = [kernel.kernel, *(e.table["symbol"] for e in own if e in self.result.own.renamed)]
        # Each copy answers to its own unit's entries: one unit's exception excuses no other.
        units: list[str | None] = [*units_of(kernel)]
        for unit in units or [None]:
            rules = self._rules.covering(kernel, symbols, unit)
            rules += [
                entry for entry in own if len(own) == 1 or entry.table.get("unit") in (None, unit)
            ]
            exceptions = self._exceptions.covering(kernel, symbols, unit)
            self.used.update(rules, exceptions)
            if rules:
                limits.update(dict.fromkeys(_limits_in_force(rules, exceptions)))
                is_excepted = is_excepted or bool(exceptions)
        if limits:
            self.result.limits[id(kernel)] = list(limits)
            self.result.checked += 1
        self.result.excepted += is_excepted
        for key, entry in limits:
            value, limit = getattr(kernel, LIMITS[key]), entry.table[key]
            has_no_lds_access = kernel.code and kernel.code.get("unknown_ways") == 0
            if value is None and key == "max_bank_conflict" and has_no_lds_access:
                continue
            if value is None:
                self.unknown.setdefault(LIMITS[key], kernel)
            elif is_over(key, value, limit):
                self.result.breaches.append(Breach(kernel, key, limit, value, entry))


def _limits_in_force(rules: list[Entry], exceptions: list[Entry]) -> list[tuple[str, Entry]]:
    """Every rule holds, but for the limits that an exception replaces. The last exception wins."""
    replaced = {key: exception for exception in exceptions for key in exception.limits}
    kept = [(key, rule) for rule in rules for key in rule.limits if key not in replaced]
    return [*kept, *replaced.items()]


class _EntryIndex:
    """Finds the entries that cover a kernel. Each is filed under its most telling selector."""

    def __init__(self, entries: list[Entry]) -> None:
        self._entries = entries
        self._for_all: list[int] = []
        self._filed: dict[str, dict[str, list[int]]] = {
            selector: defaultdict(list) for selector in ("symbol", "unit", "name")
        }
        for number, entry in enumerate(entries):
            self._file(number, entry)
        self._name_patterns = PatternIndex(self._filed["name"])
        # A unit's kernels come one after another, so a small cache spares most look-ups.
        self._unit_candidates = lru_cache(maxsize=16)(PatternIndex(self._filed["unit"]).candidates)

    def covering(self, kernel: Kernel, symbols: list[str], unit: str | None) -> list[Entry]:
        """The entries that cover the kernel's copy in this unit, in the order of the file."""
        by_symbol, by_unit, by_name = self._filed.values()
        numbers = list(self._for_all)
        if by_symbol:
            numbers += [n for symbol in symbols for n in by_symbol.get(symbol_key(symbol), ())]
        if by_unit and unit:
            numbers += [n for pattern in self._unit_candidates(unit) for n in by_unit[pattern]]
        if by_name:
            spellings = f"{kernel.kernel}\n{demangle(kernel.kernel)}"
            patterns = self._name_patterns.candidates(spellings)
            numbers += [number for pattern in patterns for number in by_name[pattern]]
        candidates = (self._entries[number] for number in sorted(numbers))
        return [entry for entry in candidates if _covers(entry, kernel, unit)]

    def _file(self, number: int, entry: Entry) -> None:
        table = entry.table
        patterns = [selector for selector in ("unit", "name") if selector in table]
        if "symbol" in table:
            self._filed["symbol"][symbol_key(table["symbol"])].append(number)
        elif patterns:
            # Of two patterns, the one that fewer entries have so far narrows the search more.
            selector = min(patterns, key=lambda key: len(self._filed[key].get(table[key], ())))
            self._filed[selector][table[selector]].append(number)
        else:
            self._for_all.append(number)


def _covers(entry: Entry, kernel: Kernel, unit: str | None) -> bool:
    """Whether the entry applies to the kernel. The index has matched its `symbol` already."""
    table = entry.table
    return (
        entry.covers_arch(kernel.arch)
        and ("unit" not in table or matches_unit(table["unit"], unit))
        and ("name" not in table or matches_name(table["name"], kernel))
    )
