"""An answer laid out for reading, before it becomes terminal text, Markdown or HTML."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import List, Sequence, Union


@dataclass
class Heading:
    text: str
    level: int = 2


@dataclass
class Paragraph:
    text: str
    tone: str = "plain"  # or "lead", "warning", "serious", "finding-<severity>"


@dataclass
class Table:
    headings: Sequence[str]
    rows: Sequence[Sequence[object]]


@dataclass
class Listing:
    text: str


Part = Union[Heading, Paragraph, Table, Listing]
Document = List[Part]

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# Inside a word, an underscore starts no emphasis; @ would mention someone in a pull request.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|~&$@]|(?<![^\W_])_|_(?![^\W_])|^[#+=-]")


def printable(text: str) -> str:
    return _CONTROL.sub("\ufffd", text)


def cell_text(value: object) -> str:
    if value is None:
        return "?"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return printable(str(value))


def is_numeric(table: Table, column: int) -> bool:
    return not any(isinstance(row[column], str) for row in table.rows)


def to_markdown(document: Document) -> str:
    return "\n\n".join(map(_markdown_part, document)) + "\n"


def _escaped(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", printable(text).replace("\n", " "))


def _markdown_part(part: Part) -> str:
    if isinstance(part, Heading):
        return f"{'#' * part.level} {_escaped(part.text)}"
    if isinstance(part, Paragraph):
        shapes = {"lead": "**{}**", "warning": "> {}", "serious": "> **{}**"}
        return shapes.get(part.tone, "{}").format(_escaped(part.text))
    if isinstance(part, Listing):
        fence = "`" * max(3, max(map(len, re.findall("`+", part.text)), default=0) + 1)
        return f"{fence}\n{printable(part.text)}\n{fence}"
    rule = ["--:" if is_numeric(part, column) else "---" for column in range(len(part.headings))]
    rows = [[_escaped(cell_text(value)) for value in row] for row in [part.headings, *part.rows]]
    return "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], rule, *rows[1:]])
