"""A budget's TOML file: rules, exceptions that carry a reason, and each kernel's own limits."""

import hashlib
import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from kernel_usage.model.errors import UsageError, check_format, did_you_mean
from kernel_usage.model.gpus import check_arch, chip
from kernel_usage.model.symbols import stable_symbol

FORMAT = 2  # format 1 has no [[kernel]]
MAX_BUDGET_CHARACTERS = 64 << 20
MAX_BUDGET_LINES = 1_000_000
# Each key that sets a limit, and the kernel's figure that it is about. `audit.py` checks them, and
# `writing.py` puts all but the loop's figures into a first budget.
LIMITS = {
    "max_hazards": "hazards",
    "max_certain_hazards": "certain_hazards",
    "max_vgpr_spill": "vgpr_spill",
    "max_sgpr_spill": "sgpr_spill",
    "max_scratch": "scratch_size",
    "min_occupancy": "occupancy",
    "max_lds": "lds_size",
    "max_vgprs": "effective_vgprs",
    "max_bank_conflict": "bank_conflict",
    "max_loop_spills": "loop_spills",
    "max_spill_stores": "spill_stores",
    "max_stack_frame": "stack_frame",
    "max_registers": "registers",
    "max_shared_memory": "shared_memory",
    "dynamic_stack": "dynamic_stack",
}
_SELECTORS = ("name", "symbol", "unit", "arch")
_KEYS = {
    "rule": (*_SELECTORS, "reason", *LIMITS),
    "exception": (*_SELECTORS, "reason", *LIMITS),
    "kernel": ("function", "unit", "arch", "symbol", "reason", *LIMITS),
}
_LONGEST_SYMBOL = 200
_QUOTED_CHARACTERS = 60
# tomllib's time and memory grow with the square of a dotted key's depth.
_KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*"|'[^'\n]*+')[ \t]*+"""
_DEEP_KEY = re.compile(rf"\.{_KEY_PART}(?:\.{_KEY_PART}){{31}}")


@dataclass(frozen=True, eq=False)
class Entry:
    """One [[rule]], [[exception]] or [[kernel]]."""

    kind: str
    number: int  # among those of its kind, from 1
    table: dict[str, Any]

    @property
    def id(self) -> tuple[str, int]:
        """What finds it in the file."""
        return self.kind, self.number

    @property
    def title(self) -> str:
        """The entry's name in messages."""
        keys = ("function", "unit") if self.kind == "kernel" else _SELECTORS
        named = {key: self.table[key] for key in keys if key in self.table}
        if self.kind == "kernel" and "unit" in named:
            named["unit"] = named["unit"].rpartition("/")[2]
        selectors = ", ".join(
            f"{key} {text[:_QUOTED_CHARACTERS]}{'...' if len(text) > _QUOTED_CHARACTERS else ''}"
            for key, text in named.items()
        )
        return f"{self.kind} {self.number}" + (f" ({selectors})" if selectors else "")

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
    kernels: list[Entry]


def is_over(key: str, value: int, limit: int) -> bool:
    """Whether a figure breaks the limit that this key sets."""
    return value < limit if key.startswith("min_") else value > limit


def worst_of(key: str, values: Iterable[int]) -> int:
    """The tightest limit that all these figures keep."""
    return min(values) if key.startswith("min_") else max(values)


def symbol_key(symbol: str) -> str:
    """A symbol as a budget has it. CK's run to thousands of characters, so those are hashed."""
    stable = stable_symbol(symbol)
    if len(stable) <= _LONGEST_SYMBOL:
        return stable
    return f"sha256:{hashlib.sha256(stable.encode(errors='replace')).hexdigest()[:20]}"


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
    _check_keys(document, ("format", *_KEYS), path)
    version = document.get("format", FORMAT)
    if type(version) is not int or version.bit_length() > 63:
        raise UsageError(f"{path}: format must be a whole number. Write format = {FORMAT}.")
    check_format(version, FORMAT, path)
    rules, exceptions, kernels = (_entries(document, kind, path) for kind in _KEYS)
    if kernels and version < 2:
        raise UsageError(f"{path}: format {version} has no [[kernel]]. Write format = {FORMAT}.")
    if not rules and not kernels:
        raise UsageError(f"{path} has no [[rule]]. `write` makes a first budget.")
    return Budget(rules, exceptions, kernels)


def check_size(text: str, subject: str) -> None:
    """Refuses a text that would take too long to parse."""
    # An item of an array costs tomllib as much as a line does.
    lines = text.count("\n") + text.count(",")
    if len(text) > MAX_BUDGET_CHARACTERS or lines > MAX_BUDGET_LINES:
        raise _too_large(subject)


def _load_toml(text: str, path: str) -> dict[str, Any]:
    check_size(text, path)
    too_deep = UsageError(
        f"{path} is nested too deeply. A budget has only [[rule]], [[exception]] and [[kernel]] "
        "tables, with plain values in them."
    )
    if _DEEP_KEY.search(text):
        raise too_deep
    try:
        return tomllib.loads(text.removeprefix("\ufeff"))
    except RecursionError:
        raise too_deep from None
    except ValueError as error:  # also raised for a number of thousands of digits
        raise UsageError(f"{path} is not valid TOML: {str(error)[:200]}.") from None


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
    _check_keys(table, _KEYS[kind], where)
    for key, value in table.items():
        _check_value(key, value, where)
    if "arch" in table:
        table["arch"] = chip(check_arch(table["arch"][:_QUOTED_CHARACTERS]))
    if table.keys().isdisjoint(LIMITS):
        raise UsageError(f"{where} sets no limit. Add one of {', '.join(LIMITS)}.")
    if kind == "exception" and not table.get("reason", "").strip():
        raise UsageError(f'{where} has no reason. Add reason = "why this is accepted".')
    if kind == "kernel" and "symbol" not in table:
        raise UsageError(f"{where} has no symbol. Remove it, and `update` adds it again.")
    return Entry(kind, number, table)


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
