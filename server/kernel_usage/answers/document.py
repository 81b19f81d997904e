"""An answer laid out for reading, before it becomes terminal text, Markdown or HTML."""

from __future__ import annotations

import csv
import io
import re
from dataclasses import dataclass
from typing import Callable, List, Mapping, Sequence, Union

from kernel_usage.model.kernel import FORMULA


@dataclass
class Heading:
    """The title of a section, or with level 1 of the document."""

    text: str
    level: int = 2


@dataclass
class Paragraph:
    """Running text. Each format has its own way to show the tone."""

    text: str
    tone: str = "plain"  # or "lead", "warning", "serious", "finding-<severity>"


@dataclass
class Table:
    """Rows of plain values, in which None is unknown."""

    headings: Sequence[str]
    rows: Sequence[Sequence[object]]


@dataclass
class Listing:
    """Text whose lines and spaces are kept as they are."""

    text: str


@dataclass
class Picture:
    """A part that only a page can show. The other formats show `instead`."""

    template: str | None  # from the package's root. None leaves it out of a page.
    context: Callable[[], Mapping[str, object]] = dict  # what the template is given
    instead: Sequence[Part] = ()


TextPart = Union[Heading, Paragraph, Table, Listing]
Part = Union[TextPart, Picture]
Document = List[Part]

# GitHub takes 65,536 characters, and a saved file gets a title and a seal.
_LONGEST_COMMENT = 65_000
_FOR_ALL = "Save the answer as .html, .csv or .json to see all."


_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# Inside a word, an underscore starts no emphasis; @ would mention someone in a pull request.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|~&$@]|(?<![^\W_])_|_(?![^\W_])|^[#+=-]")


def printable(text: str) -> str:
    """Replaces control characters, by which a name from a log could steer a terminal."""
    return _CONTROL.sub("\ufffd", text)


def cell_text(value: object) -> str:
    """A table's value as people read it: `?` for unknown, and `yes` or `no`."""
    if value is None:
        return "?"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return printable(str(value))


def is_numeric(table: Table, column: int) -> bool:
    """Whether a column has no text, and so is aligned to the right."""
    return not any(isinstance(row[column], str) and row[column] != "-" for row in table.rows)


def as_text(document: Sequence[Part]) -> list[TextPart]:
    """A picture is replaced by the text that stands for it."""
    nested = (as_text(part.instead) if isinstance(part, Picture) else [part] for part in document)
    return [part for parts in nested for part in parts]


def inline(value: object) -> str:
    """Any value of an answer, on one line."""
    if isinstance(value, dict):
        return ", ".join(f"{name} {inline(part)}" for name, part in value.items())
    return ", ".join(map(inline, value)) if isinstance(value, list) else cell_text(value)


def to_csv(table: Table) -> str:
    """CSV in which no cell can run as a spreadsheet's formula."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(table.headings)
    writer.writerows(map(_inert_cell, row) for row in table.rows)
    return text.getvalue()


def to_markdown(document: Document) -> str:
    """GitHub's Markdown, in which no name can act as markup."""
    return "\n\n".join(map(_markdown_part, as_text(document))) + "\n"


def to_comment(document: Document) -> str:
    """Markdown that fits a comment on GitHub. The longest tables lose their last rows."""
    document = [*as_text(document)]
    most_rows = max((len(part.rows) for part in document if isinstance(part, Table)), default=0)
    text = to_markdown(document)
    while len(text) > _LONGEST_COMMENT and most_rows:
        most_rows = min(most_rows - 1, most_rows * _LONGEST_COMMENT // len(text))
        text = to_markdown([cut for part in document for cut in _first_rows(part, most_rows)])
    if len(text) > _LONGEST_COMMENT:
        text = (
            text[:_LONGEST_COMMENT].rpartition("\n")[0] + f"\n\nThe rest is left out. {_FOR_ALL}\n"
        )
    return text


def _first_rows(part: Part, rows: int) -> Document:
    if not isinstance(part, Table) or len(part.rows) <= rows:
        return [part]
    left_out = f"{len(part.rows) - rows:,} more rows do not fit into a comment. {_FOR_ALL}"
    return [Table(part.headings, part.rows[:rows]), Paragraph(left_out)]


def _escaped(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", printable(text).replace("\n", " "))


def _markdown_part(part: TextPart) -> str:
    if isinstance(part, Heading):
        return f"{'#' * part.level} {_escaped(part.text)}"
    if isinstance(part, Paragraph):
        shapes = {"lead": "**{}**", "warning": "> {}", "serious": "> **{}**"}
        return shapes.get(part.tone, "{}").format(_escaped(part.text))
    if isinstance(part, Listing):
        longest_run = max(map(len, re.findall("`+", part.text)), default=0)
        fence = "`" * max(3, longest_run + 1)  # longer than any in the text, which would end it
        return f"{fence}\n{printable(part.text)}\n{fence}"
    rule = ["--:" if is_numeric(part, column) else "---" for column in range(len(part.headings))]
    rows = [[_escaped(cell_text(value)) for value in row] for row in [part.headings, *part.rows]]
    return "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], rule, *rows[1:]])


def _inert_cell(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and FORMULA.match(value) else value
