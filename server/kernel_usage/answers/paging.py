"""Keeps lists within an agent's context."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from kernel_usage.answers.answer import Call, Model
from kernel_usage.runs.caller import Caller

DEFAULT_ROWS = 15
MOST_WARNINGS = 8
_DEFAULT_CHARACTERS = 7_800  # with the rest of an answer, under 4,000 tokens
_LARGEST_DEFAULT_ANSWER = 10_800  # a run adds its own fields, and the whole must be under 12 kB
_MOST_CHARACTERS = 55_000  # clients cut an answer at 25,000 tokens

Item = TypeVar("Item")
Row = TypeVar("Row")


@dataclass(frozen=True)
class Page(Generic[Row]):
    """Some rows of a list."""

    rows: list[Row]
    left_out: int
    next_offset: int | None

    def more(self, caller: Caller, call: Call | None = None) -> str | None:
        """How to get the next rows: the whole call, or without one just what to add to this."""
        if self.next_offset is None:
            return None
        if call:
            options = {name: value for name, value in call.options.items() if name != "offset"}
            following = Call(call.tool, call.positional, {**options, "offset": self.next_offset})
            return following.spelt_for(caller)
        return f"--offset {self.next_offset}" if caller.is_command else f"offset={self.next_offset}"


def page(
    caller: Caller,
    items: Sequence[Item],
    to_row: Callable[[Item], Row],
    limit: int | None,
    offset: int,
    default: int = DEFAULT_ROWS,
    has_long_rows: bool = False,
    beside: Model | None = None,
) -> Page[Row]:
    """For an agent, the page stops early if its rows would take too many tokens.

    `beside` is the rest of the answer, if that may be large too.
    """
    limit, offset = (None, 0) if caller.is_file else (limit, offset)
    count = limit
    if count is None:
        count = len(items) if caller.lists_everything else default
    room = _DEFAULT_CHARACTERS if limit is None and not has_long_rows else _MOST_CHARACTERS
    if beside and room == _DEFAULT_CHARACTERS and not caller.is_command:
        room = min(room, _LARGEST_DEFAULT_ANSWER - _characters(beside))
    rows: list[Row] = []
    for row in map(to_row, items[offset : offset + count]):
        room -= 0 if caller.is_command else _characters(row)
        if rows and room < 0:
            break
        rows.append(row)
    end = offset + len(rows)
    return Page(rows, len(items) - len(rows), end if end < len(items) else None)


def limited_warnings(caller: Caller, warnings: list[str]) -> list[str]:
    """The first few, and how many more there are."""
    if len(warnings) <= MOST_WARNINGS or caller.lists_everything:
        return warnings
    return [*warnings[:MOST_WARNINGS], f"And {len(warnings) - MOST_WARNINGS:,} more like these."]


def is_too_large(caller: Caller, answer: Model) -> bool:
    """Whether an agent should get a shorter form of this answer."""
    is_for_an_agent = not caller.is_command and not caller.lists_everything
    return is_for_an_agent and _characters(answer) > _LARGEST_DEFAULT_ANSWER


def _characters(row: object) -> int:
    return len(json.dumps(row.as_data() if isinstance(row, Model) else row, separators=(",", ":")))
