"""Writes budget entries from today's figures."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import tomli_w

from kernel_usage.features.budget.file import (
    FORMAT,
    LIMITS,
    check_size,
    is_over,
    symbol_key,
    worst_of,
)
from kernel_usage.features.budget.kernels import chip_of, function_of
from kernel_usage.kernels.copies import units_of
from kernel_usage.model.kernel import LOOP_FIGURES, Kernel

Limits = dict[str, Any]

# What no kernel should have at all.
FORBIDDEN_AT_FIRST = {
    "max_hazards": 0,
    "max_certain_hazards": 0,
    "max_vgpr_spill": 0,
    "max_sgpr_spill": 0,
    "max_scratch": 0,
    "max_spill_stores": 0,
    "max_stack_frame": 0,
    "dynamic_stack": False,
}
_OWN_LIMITS = ("min_occupancy", "max_lds", "max_registers", "max_shared_memory")
_EXPLANATION = """\
# Limits for `kernel-usage check-budget`. A kernel has to keep each [[rule]], and its own [[kernel]]
# entry. An [[exception]] replaces the limits that it names. --update tightens this file.
"""


def first_budget(kernels: list[Kernel]) -> str:
    """No hazards, spills or scratch but today's, and each kernel held to its own figures."""
    by_chip = defaultdict(list)
    for kernel in kernels:
        by_chip[chip_of(kernel)].append(kernel)
    sections = [f"{_EXPLANATION}format = {FORMAT}\n"]
    for arch, members in by_chip.items():
        scope = {"arch": arch} if arch else {}
        today = _worst_figures(members)
        rule = {key: FORBIDDEN_AT_FIRST.get(key, worst) for key, worst in today.items()}
        sections.append(f"[[rule]]\n{tomli_w.dumps(scope | rule)}")
        sections += _first_exceptions(members, rule, scope)
    text = "\n".join([*sections, *kernel_entries(kernels, own_limits)])
    check_size(text, "A budget with an entry for each of these kernels")
    return text


def own_limits(kernel: Kernel) -> Limits:
    """What its [[kernel]] entry holds it to. VGPRs cost nothing until they cost a wave."""
    keys = _OWN_LIMITS if kernel.occupancy is not None else (*_OWN_LIMITS, "max_vgprs")
    figures = {key: getattr(kernel, LIMITS[key]) for key in keys}
    return {key: value for key, value in figures.items() if value is not None}


def kernel_entries(kernels: list[Kernel], limits_of: Callable[[Kernel], Limits]) -> list[str]:
    """The [[kernel]] tables, in an order that does not depend on the build's."""
    entries = []
    for kernel, unit, limits in _with_distinct_limits(kernels, limits_of):
        names = {
            "function": function_of(kernel),
            "unit": unit or kernel.unit,
            "arch": chip_of(kernel),
            "symbol": symbol_key(kernel.kernel),
        }
        if limits:
            table = {key: value for key, value in names.items() if value} | limits
            entries.append(f"[[kernel]]\n{tomli_w.dumps(table)}")
    return sorted(entries)


def _first_exceptions(kernels: list[Kernel], rule: Limits, scope: dict[str, str]) -> Iterator[str]:
    """One for each kernel that breaks the rule, which allows it what it has today."""

    def excess(kernel: Kernel) -> Limits:
        today = {key: getattr(kernel, LIMITS[key]) for key in rule}
        return {key: value for key, value in today.items() if is_over(key, value, rule[key])}

    for kernel, unit, limits in _with_distinct_limits(kernels, excess):
        if limits:
            reason = f"{kernel.label} was so when the budget was written"
            names = {**({"unit": unit} if unit else {}), "symbol": symbol_key(kernel.kernel)}
            yield f"[[exception]]\n{tomli_w.dumps({'reason': reason, **scope, **limits, **names})}"


def _with_distinct_limits(
    kernels: list[Kernel], limits_of: Callable[[Kernel], Limits]
) -> Iterator[tuple[Kernel, str | None, Limits]]:
    """Each symbol once, or once for each unit if its kernels need different limits."""
    by_symbol = defaultdict(list)
    for kernel in kernels:
        by_symbol[chip_of(kernel), symbol_key(kernel.kernel)].append((kernel, limits_of(kernel)))
    for namesakes in by_symbol.values():
        (first, first_limits), *others = namesakes
        differ = any(limits != first_limits for _, limits in others)
        if not differ or not all(kernel.unit for kernel, _ in namesakes):
            yield first, None, _loosest([limits for _, limits in namesakes])
            continue
        by_unit = defaultdict(list)
        for kernel, limits in namesakes:
            for unit in units_of(kernel):
                by_unit[unit].append((kernel, limits))
        # An exception's unit is a pattern, and the last one holds. So a.cpp goes before aa.cpp.
        for unit in sorted(by_unit, key=len):
            yield by_unit[unit][0][0], unit, _loosest([limits for _, limits in by_unit[unit]])


def _loosest(tables: list[Limits]) -> Limits:
    keys = dict.fromkeys(key for table in tables for key in table)
    return {key: worst_of(key, [table[key] for table in tables if key in table]) for key in keys}


def _worst_figures(kernels: list[Kernel]) -> Limits:
    """The tightest limits that these kernels keep, for the figures that all of them have."""
    asked = {key: name for key, name in LIMITS.items() if name not in LOOP_FIGURES}
    figures = {key: [getattr(kernel, name) for kernel in kernels] for key, name in asked.items()}
    return {key: worst_of(key, values) for key, values in figures.items() if None not in values}
