"""Finds and changes single values in a budget's text, and leaves every other character as it is.

tomlkit gathers each kind of table in one place, which parts rules from the exceptions and comments
between them. It also takes 8 times as long, on 5,000 entries.
"""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import tomli_w

_STRING = (
    r'"""(?:[^"\\]|\\[\s\S]|"(?!""))*"{3,5}'
    r"|'''(?:[^']|'(?!''))*'{3,5}"
    r'|"(?:[^"\\\n]|\\.)*"'
    r"|'[^'\n]*+'"
)
_STATEMENT = re.compile(
    r"^\ufeff?+[ \t]*+(?P<code>"
    r"""\[\[[ \t]*+["']?(?P<kind>\w++)["']?[ \t]*+\]\]"""
    rf"""|["']?(?P<key>\w++)["']?[ \t]*+=[ \t]*+(?P<value>{_STRING}|[\w+-]++)"""
    r")[ \t]*+(?P<comment>#[^\r\n]*+)?(?P<end>\r?\n|\Z)",
    re.MULTILINE,
)

TableId = tuple[str, int]  # such as ("rule", 1), for the first [[rule]]
TOP: TableId = ("", 0)  # what stands before the first table


class _Statement(NamedTuple):
    found: re.Match[str]
    line: int


@dataclass
class _Table:
    heading: _Statement | None = None
    values: dict[str, _Statement] = field(default_factory=dict)


class BudgetLines:
    """The text of a valid budget. It does not see entries that are written as inline tables."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._tables = {TOP: _Table()}
        self._edits: dict[tuple[int, int], str] = {}  # by the span that each replaces
        table, counts = self._tables[TOP], dict[str, int]()
        line, position = 1, 0
        for found in _STATEMENT.finditer(text):
            line += text.count("\n", position, found.start())
            position = found.start()
            if kind := found["kind"]:
                counts[kind] = counts.get(kind, 0) + 1
                table = self._tables[kind, counts[kind]] = _Table(_Statement(found, line))
            else:
                table.values[found["key"]] = _Statement(found, line)

    def line_of(self, table: TableId, key: str | None = None) -> int | None:
        """The line of a key, or without one of the table's heading."""
        found = self._tables.get(table, _Table())
        statement = found.values.get(key) if key else found.heading
        return statement.line if statement else None

    def replace(self, table: TableId, key: str, value: Any) -> None:
        """Gives a key that the table has a new value."""
        written = tomli_w.dumps({"key": value}).removeprefix("key = ").rstrip()
        self._edits[self._tables[table].values[key].found.span("value")] = written

    def remove(self, table: TableId) -> None:
        """Removes a table, but not what people wrote in comments in it."""
        found = self._tables[table]
        for statement, _ in filter(None, [found.heading, *found.values.values()]):
            comment = statement["comment"]
            self._edits[statement.span()] = f"{comment}{statement['end']}" if comment else ""

    def edited(self, added: str = "") -> str:
        """The text with the changes so far, and with `added` at its end."""
        pieces, position = [], 0
        for (start, end), replacement in sorted(self._edits.items()):
            pieces += [self._text[position:start], replacement]
            position = end
        text = "".join([*pieces, self._text[position:]])
        if not added:
            return text
        line_end = "\r\n" if "\r\n" in text else "\n"
        return text.rstrip("\r\n") + f"\n\n{added}".replace("\n", line_end)
