"""A budget: limits on kernels' figures in a TOML file, with exceptions that carry a reason."""

import tomllib
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import tomli_w

from kernel_usage.analysis.selection import matches_name
from kernel_usage.model.errors import UsageError, check_format, did_you_mean
from kernel_usage.model.gpus import check_arch, chip
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.patterns import matches_unit

FORMAT = 1
LIMITS = {
    "max_vgpr_spill": "vgpr_spill",
    "max_sgpr_spill": "sgpr_spill",
    "max_scratch": "scratch_size",
    "min_occupancy": "occupancy",
    "max_lds": "lds_size",
    "max_vgprs": "effective_vgprs",
    "max_spill_stores": "spill_stores",
    "max_stack_frame": "stack_frame",
    "max_registers": "registers",
    "max_shared_memory": "shared_memory",
    "dynamic_stack": "dynamic_stack",
}
_SELECTORS = ("name", "symbol", "unit", "arch")
_ZERO_BY_DEFAULT = ("vgpr_spill", "sgpr_spill", "scratch_size", "spill_stores", "stack_frame")


@dataclass(frozen=True)
class Entry:
    title: str
    table: dict[str, Any]

    @property
    def limits(self) -> dict[str, int]:
        return {key: value for key, value in self.table.items() if key in LIMITS}

    def covers_arch(self, arch: str | None) -> bool:
        return "arch" not in self.table or (arch is not None and self.table["arch"] == chip(arch))

    def covers(self, kernel: Kernel) -> bool:
        table = self.table
        return (
            self.covers_arch(kernel.arch)
            and table.get("symbol", kernel.kernel) == kernel.kernel
            and ("unit" not in table or matches_unit(table["unit"], kernel.unit))
            and ("name" not in table or matches_name(table["name"], kernel))
        )


@dataclass(frozen=True)
class Budget:
    rules: list[Entry]
    exceptions: list[Entry]


@dataclass(frozen=True)
class Breach:
    kernel: Kernel
    key: str
    limit: int
    value: int
    entry: Entry


@dataclass
class Audit:
    breaches: list[Breach] = field(default_factory=list)
    checked: int = 0
    excepted: int = 0
    doubts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def parse_budget(text: str, path: str) -> Budget:
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from None
    _check_keys(document, ("format", "rule", "exception"), path)
    check_format(document.get("format", FORMAT), FORMAT, path)
    rules, exceptions = (_entries(document, kind, path) for kind in ("rule", "exception"))
    if not rules:
        raise UsageError(f"{path} has no [[rule]]. `write` makes a first budget.")
    return Budget(rules, exceptions)


def audit(budget: Budget, kernels: list[Kernel]) -> Audit:
    result = Audit()
    used: set[str] = set()
    unknown: dict[str, Kernel] = {}
    for kernel in kernels:
        rules = [rule for rule in budget.rules if rule.covers(kernel)]
        exceptions = [exception for exception in budget.exceptions if exception.covers(kernel)]
        used.update(entry.title for entry in (*rules, *exceptions))
        result.checked += bool(rules)
        result.excepted += bool(rules and exceptions)
        for key, entry in _limits_in_force(rules, exceptions):
            value, limit = getattr(kernel, LIMITS[key]), entry.table[key]
            if value is None:
                unknown.setdefault(LIMITS[key], kernel)
            elif value < limit if key.startswith("min_") else value > limit:
                result.breaches.append(Breach(kernel, key, limit, value, entry))
    result.doubts += [f"{name} is unknown, as in {k.label}." for name, k in unknown.items()]
    archs = {kernel.arch for kernel in kernels}
    for entries, said in ((budget.rules, result.doubts), (budget.exceptions, result.notes)):
        for entry in (entry for entry in entries if entry.title not in used):
            if None in archs or any(map(entry.covers_arch, archs)):
                said.append(f"{entry.title} matches no kernel.")
            else:
                result.notes.append(f"{entry.title} is for another architecture.")
    if result.checked < len(kernels):
        said = result.notes if result.checked else result.doubts
        said.append(f"No rule covers {len(kernels) - result.checked:,} of the kernels.")
    return result


def first_budget(kernels: list[Kernel]) -> str:
    """No spills and no scratch, with an exception for each that exists; the rest as it is today."""
    by_arch = defaultdict(list)
    for kernel in kernels:
        by_arch[kernel.arch and chip(kernel.arch)].append(kernel)
    tables: list[tuple[str, dict[str, Any]]] = []
    for arch, members in by_arch.items():
        scope = {"arch": arch} if arch else {}
        today = _worst_figures(members)
        rule = {
            key: 0 if LIMITS[key] in _ZERO_BY_DEFAULT else value for key, value in today.items()
        }
        rule.update({"dynamic_stack": False} if "dynamic_stack" in rule else {})
        tables.append(("rule", scope | rule))
        namesakes = defaultdict(list)
        for kernel in members:
            namesakes[kernel.kernel].append(kernel)
        for symbol, copies in namesakes.items():
            own = _worst_figures(copies)
            over = {k: v for k, v in own.items() if k in rule and v > rule[k] and "min_" not in k}
            if over:
                reason = f"{copies[0].label} was so when the budget was written"
                tables.append(("exception", {"reason": reason, **scope, **over, "symbol": symbol}))
    return f"format = {FORMAT}\n" + "".join(f"\n[[{k}]]\n{tomli_w.dumps(t)}" for k, t in tables)


def _worst_figures(kernels: list[Kernel]) -> dict[str, Any]:
    worst = {}
    for key, figure in LIMITS.items():
        values = [getattr(kernel, figure) for kernel in kernels]
        if None not in values:
            worst[key] = min(values) if key.startswith("min_") else max(values)
    return worst


def _limits_in_force(rules: list[Entry], exceptions: list[Entry]) -> list[tuple[str, Entry]]:
    """Every rule holds, but for the limits that an exception replaces."""
    replaced = {key: exception for exception in exceptions for key in exception.limits}
    kept = [(key, rule) for rule in rules for key in rule.limits if key not in replaced]
    return kept + list(replaced.items()) if rules else []


def _entries(document: dict[str, Any], kind: str, path: str) -> list[Entry]:
    tables = document.get(kind, [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise UsageError(f"{path}: write each {kind} under a heading [[{kind}]].")
    entries = []
    for number, table in enumerate(tables, 1):
        where = f"{path}, {kind} {number}"
        _check_keys(table, (*_SELECTORS, "reason", *LIMITS), where)
        for key, value in table.items():
            wanted = bool if key == "dynamic_stack" else int if key in LIMITS else str
            if type(value) is not wanted or value == "" or (type(value) is int and value < 0):
                words = {bool: "true or false", int: "a whole number", str: "text in quotes"}
                raise UsageError(f"{where}: {key} must be {words[wanted]}.")
        if "arch" in table:
            table["arch"] = chip(check_arch(table["arch"]))
        if not table.keys() & LIMITS.keys():
            raise UsageError(f"{where} sets no limit. Add one of {', '.join(LIMITS)}.")
        if kind == "exception" and not table.get("reason", "").strip():
            raise UsageError(f'{where} has no reason. Add reason = "why this is accepted".')
        chosen = ", ".join(f"{key} {table[key][:60]}" for key in _SELECTORS if key in table)
        entries.append(Entry(f"{kind} {number}" + (f" ({chosen})" if chosen else ""), table))
    return entries


def _check_keys(table: dict[str, Any], known: tuple[str, ...], where: str) -> None:
    for key in table.keys() - known:
        hint = did_you_mean(key, known) or f" The keys are {', '.join(known)}."
        raise UsageError(f"{where}: unknown key {key!r}.{hint}")
