"""Tightens a budget to today's figures. No limit is ever loosened."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from kernel_usage.features.budget.audit import Audit, audit
from kernel_usage.features.budget.file import (
    FORMAT,
    LIMITS,
    Budget,
    Entry,
    is_over,
    parse_budget,
    symbol_key,
    worst_of,
)
from kernel_usage.features.budget.lines import TOP, BudgetLines
from kernel_usage.features.budget.writing import (
    FORBIDDEN_AT_FIRST,
    Limits,
    kernel_entries,
    own_limits,
)
from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Kernel


@dataclass(frozen=True)
class Update:
    """The budget's new text, and how many limits or [[kernel]] entries changed in each way."""

    text: str
    counts: dict[str, int]


def update_budget(text: str, path: str, kernels: list[Kernel], is_subset: bool) -> Update:
    """A subset of the units speaks only for its own kernels, so the rules then stay as they are."""
    budget, lines = parse_budget(text, path), BudgetLines(text)
    entries = [*budget.rules, *budget.exceptions, *budget.kernels]
    if not all(lines.line_of(entry.id, key) for entry in entries for key in entry.table):
        raise UsageError(
            f"{path} cannot be updated as it is written. Put each entry under a heading such as "
            "[[rule]], with one key on each line."
        )
    result = audit(budget, kernels, is_subset)

    tighter = _tighter_limits(result, kernels, is_subset)
    for (entry, key), value in tighter.items():
        lines.replace(entry.id, key, value)
    _follow_renamings(budget, result, lines)
    # An entry stays for as long as a new kernel that is worse may be the same one renamed.
    gone = [] if result.suspects else result.own.gone
    for entry in gone:
        lines.remove(entry.id)

    failing = {id(one) for one in (*result.suspects, *(b.kernel for b in result.breaches))}
    new = [one for one in result.own.new if id(one) in result.limits and id(one) not in failing]
    added = kernel_entries(new, lambda kernel: _limits_of_new_kernel(kernel, result, tighter))
    if (added or result.own.renamed) and lines.line_of(TOP, "format"):
        lines.replace(TOP, "format", FORMAT)
    counts = {
        "tightened": len(tighter),
        "added": len(added),
        "renamed": len(result.own.renamed),
        "removed": len(gone),
    }
    return Update(lines.edited("\n".join(added)), counts)


def _tighter_limits(
    result: Audit, kernels: list[Kernel], is_subset: bool
) -> dict[tuple[Entry, str], Any]:
    """Each limit that all the kernels under it keep with room to spare, with their worst figure."""
    figures = defaultdict(list)
    for kernel in kernels:
        for key, entry in result.limits.get(id(kernel), ()):
            if not is_subset or entry.kind == "kernel" or _is_for_one_kernel(entry):
                figures[entry, key].append(getattr(kernel, LIMITS[key]))
    worst = {at: worst_of(at[1], values) for at, values in figures.items() if None not in values}
    return {
        (entry, key): value
        for (entry, key), value in worst.items()
        if is_over(key, entry.table[key], value)
    }


def _is_for_one_kernel(entry: Entry) -> bool:
    return entry.kind == "exception" and "symbol" in entry.table


def _follow_renamings(budget: Budget, result: Audit, lines: BudgetLines) -> None:
    """Gives a renamed kernel's new symbol to its entry, and to the others that had the old one."""
    new_symbols = {}
    for entry, kernel in result.own.renamed.items():
        lines.replace(entry.id, "symbol", symbol_key(kernel.kernel))
        if kernel.unit and "unit" in entry.table:
            lines.replace(entry.id, "unit", kernel.unit)
        new_symbols[symbol_key(entry.table["symbol"])] = kernel
    for entry in (*budget.rules, *budget.exceptions):
        renamed = new_symbols.get(symbol_key(entry.table.get("symbol", "")))
        if renamed and entry.covers_arch(renamed.arch):
            lines.replace(entry.id, "symbol", symbol_key(renamed.kernel))


def _limits_of_new_kernel(
    kernel: Kernel, result: Audit, tighter: dict[tuple[Entry, str], Any]
) -> Limits:
    """Its usual ones, and its spills and scratch where the rules would allow it more."""
    limits, is_held = own_limits(kernel), defaultdict[str, bool](bool)
    for key, entry in result.limits[id(kernel)]:
        limit = tighter.get((entry, key), entry.table[key])
        is_held[key] |= entry.kind == "exception" or limit == getattr(kernel, LIMITS[key])
    loose = [key for key, held in is_held.items() if key in FORBIDDEN_AT_FIRST and not held]
    figures = {key: getattr(kernel, LIMITS[key]) for key in loose}
    return limits | {key: value for key, value in figures.items() if value is not None}
