"""A budget's TOML file: limits on kernels' figures, and exceptions that carry a reason."""

import re
import tomllib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import tomli_w

from kernel_usage.model.errors import UsageError, check_format, did_you_mean
from kernel_usage.model.gpus import check_arch, chip
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.symbols import stable_symbol

FORMAT = 1
MAX_BUDGET_CHARACTERS = 64 << 20
MAX_BUDGET_LINES = 1_000_000
# Each key that sets a limit, and the kernel's figure that it is about.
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
_FORBIDDEN_AT_FIRST = {
    "max_vgpr_spill": 0,
    "max_sgpr_spill": 0,
    "max_scratch": 0,
    "max_spill_stores": 0,
    "max_stack_frame": 0,
    "dynamic_stack": False,
}
_QUOTED_CHARACTERS = 60
# tomllib's time and memory grow with the square of a dotted key's depth.
_KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_DEEP_KEY = re.compile(rf"\.{_KEY_PART}(?:\.{_KEY_PART}){{31}}")


@dataclass(frozen=True, eq=False)
class Entry:
    """One [[rule]] or [[exception]]: its keys, and a title by which messages name it."""

    title: str
    table: dict[str, Any]

    @cached_property
    def limits(self) -> dict[str, int]:
        """The keys that set a limit, with their values."""
        return {key: value for key, value in self.table.items() if key in LIMITS}

    def covers_arch(self, arch: str | None) -> bool:
        """An entry for one architecture does not cover a kernel whose architecture is unknown."""
        return "arch" not in self.table or (arch is not None and self.table["arch"] == chip(arch))


@dataclass(frozen=True)
class Budget:
    """The entries of a budget file, in its order."""

    rules: list[Entry]
    exceptions: list[Entry]


def is_over(key: str, value: int, limit: int) -> bool:
    """Whether a figure breaks the limit that this key sets."""
    return value < limit if key.startswith("min_") else value > limit


def budget_text(pieces: Iterable[str], path: str) -> str:
    """Joins the pieces of a budget file, and stops reading one that is over the size limit."""
    kept, length = [], 0
    for piece in pieces:
        kept.append(piece)
        length += len(piece)
        if length > MAX_BUDGET_CHARACTERS:
            raise _too_large(path)
    return "".join(kept)


def parse_budget(text: str, path: str) -> Budget:
    """Checks every key and value, so that a typing mistake cannot switch a limit off."""
    document = _load_toml(text, path)
    _check_keys(document, ("format", "rule", "exception"), path)
    version = document.get("format", FORMAT)
    if type(version) is not int or version.bit_length() > 63:
        raise UsageError(f"{path}: format must be a whole number. Write format = {FORMAT}.")
    check_format(version, FORMAT, path)
    rules, exceptions = (_entries(document, kind, path) for kind in ("rule", "exception"))
    if not rules:
        raise UsageError(f"{path} has no [[rule]]. `write` makes a first budget.")
    return Budget(rules, exceptions)


def first_budget(kernels: list[Kernel]) -> str:
    """No spills and no scratch, with an exception for each that exists; the rest as it is today."""
    by_chip = defaultdict(list)
    for kernel in kernels:
        by_chip[kernel.arch and chip(kernel.arch)].append(kernel)
    sections = [f"format = {FORMAT}\n"]
    for arch, members in by_chip.items():
        scope = {"arch": arch} if arch else {}
        today = _worst_figures(members)
        rule = {key: _FORBIDDEN_AT_FIRST.get(key, worst) for key, worst in today.items()}
        sections.append(f"[[rule]]\n{tomli_w.dumps(scope | rule)}")
        for exception in _first_exceptions(members, rule, scope):
            sections.append(f"[[exception]]\n{tomli_w.dumps(exception)}")
    text = "\n".join(sections)
    _check_size(text, "A budget with an exception for each of these kernels")
    return text


def _first_exceptions(
    kernels: list[Kernel], rule: dict[str, Any], scope: dict[str, str]
) -> list[dict[str, Any]]:
    """One for each symbol that breaks the rule, which allows it what it has today."""
    by_symbol = defaultdict(list)
    for kernel in kernels:
        by_symbol[stable_symbol(kernel.kernel)].append(kernel)
    exceptions = []
    for namesakes in by_symbol.values():
        today = _worst_figures(namesakes)
        over = {key: today[key] for key, limit in rule.items() if is_over(key, today[key], limit)}
        if over:
            reason = f"{namesakes[0].label} was so when the budget was written"
            exceptions.append({"reason": reason, **scope, **over, "symbol": namesakes[0].kernel})
    return exceptions


def _worst_figures(kernels: list[Kernel]) -> dict[str, Any]:
    """The tightest limits that these kernels keep, for the figures that all of them have."""
    worst = {}
    for key, figure in LIMITS.items():
        values = [getattr(kernel, figure) for kernel in kernels]
        if None not in values:
            worst[key] = min(values) if key.startswith("min_") else max(values)
    return worst


def _load_toml(text: str, path: str) -> dict[str, Any]:
    _check_size(text, path)
    too_deep = UsageError(
        f"{path} is nested too deeply. A budget has only [[rule]] and [[exception]] tables, "
        "with plain values in them."
    )
    if _DEEP_KEY.search(text):
        raise too_deep
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:  # also raised for a number of thousands of digits
        raise UsageError(f"{path} is not valid TOML: {str(error)[:200]}.") from None


def _check_size(text: str, subject: str) -> None:
    # An item of an array costs tomllib as much as a line does.
    lines = text.count("\n") + text.count(",")
    if len(text) > MAX_BUDGET_CHARACTERS or lines > MAX_BUDGET_LINES:
        raise _too_large(subject)


def _too_large(subject: str) -> UsageError:
    return UsageError(
        f"{subject} is over the limit of {MAX_BUDGET_CHARACTERS >> 20} MiB or "
        f"{MAX_BUDGET_LINES:,} lines and array items. "
        "Cover many kernels with one pattern for their name or unit."
    )


def _entries(document: dict[str, Any], kind: str, path: str) -> list[Entry]:
    tables = document.get(kind, [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise UsageError(f"{path}: write each {kind} under a heading [[{kind}]].")
    return [_entry(table, kind, number, path) for number, table in enumerate(tables, 1)]


def _entry(table: dict[str, Any], kind: str, number: int, path: str) -> Entry:
    where = f"{path}, {kind} {number}"
    _check_keys(table, (*_SELECTORS, "reason", *LIMITS), where)
    for key, value in table.items():
        _check_value(key, value, where)
    if "arch" in table:
        table["arch"] = chip(check_arch(table["arch"][:_QUOTED_CHARACTERS]))
    if table.keys().isdisjoint(LIMITS):
        raise UsageError(f"{where} sets no limit. Add one of {', '.join(LIMITS)}.")
    if kind == "exception" and not table.get("reason", "").strip():
        raise UsageError(f'{where} has no reason. Add reason = "why this is accepted".')
    selectors = [f"{key} {table[key][:_QUOTED_CHARACTERS]}" for key in _SELECTORS if key in table]
    return Entry(f"{kind} {number}" + (f" ({', '.join(selectors)})" if selectors else ""), table)


def _check_value(key: str, value: object, where: str) -> None:
    # `type` and not `isinstance`, because to Python a truth value is a number.
    if key == "dynamic_stack":
        is_valid, wanted = type(value) is bool, "true or false"
    elif key in LIMITS:
        is_valid, wanted = type(value) is int and 0 <= value < 1 << 63, "a whole number"
    else:
        is_valid, wanted = type(value) is str and value != "", "text in quotes"
    if not is_valid:
        raise UsageError(f"{where}: {key} must be {wanted}.")


def _check_keys(table: dict[str, Any], known: tuple[str, ...], where: str) -> None:
    for key in table:
        if key not in known:
            shown = key[:_QUOTED_CHARACTERS]
            hint = did_you_mean(shown, known) or f" The keys are {', '.join(known)}."
            raise UsageError(f"{where}: unknown key {shown!r}.{hint}")
