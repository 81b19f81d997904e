"""Keeps lists within an agent's context."""

import json
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from kernel_usage.tools.answers import Paged
from kernel_usage.tools.arguments import Caller

DEFAULT_ROWS = 15
MOST_WARNINGS = 8
_DEFAULT_CHARACTERS = 7_600  # with the rest of an answer, under 4,000 tokens
_MOST_CHARACTERS = 55_000  # clients cut an answer at 25,000 tokens

Item = TypeVar("Item")
Row = TypeVar("Row")


def page(
    caller: Caller,
    items: Sequence[Item],
    to_row: Callable[[Item], Row],
    limit: int | None,
    offset: int,
    default: int = DEFAULT_ROWS,
    has_long_rows: bool = False,
) -> tuple[list[Row], Paged]:
    count = limit if limit is not None else len(items) if caller.lists_everything else default
    room = _DEFAULT_CHARACTERS if limit is None and not has_long_rows else _MOST_CHARACTERS
    rows: list[Row] = []
    for row in map(to_row, items[offset : offset + count]):
        room -= 0 if caller.is_command else len(json.dumps(row, separators=(",", ":")))
        if rows and room < 0:
            break
        rows.append(row)
    paged = Paged(left_out=len(items) - len(rows))
    if (end := offset + len(rows)) < len(items):
        paged["more"] = f"--offset {end}" if caller.is_command else f"offset={end}"
    return rows, paged


def next_call(
    caller: Caller,
    tool: str,
    sources: dict[str, str],
    options: Mapping[str, str | None],
    paged: Paged,
) -> str:
    """The whole call that gets the next page, ready to copy."""
    chosen = {name: value for name, value in options.items() if value}
    if caller.is_command:
        flags = [word for name, value in chosen.items() for word in (f"--{name}", value)]
        return f"{shlex.join(['kernel-usage', tool, *sources.values(), *flags])} {paged['more']}"
    given = "".join(f"{name}={value!r}, " for name, value in (sources | chosen).items())
    return f"{tool}({given}{paged['more']})"


def few(caller: Caller, lines: list[str]) -> list[str]:
    if len(lines) <= MOST_WARNINGS or caller.lists_everything:
        return lines
    return [*lines[:MOST_WARNINGS], f"And {len(lines) - MOST_WARNINGS:,} more like these."]
