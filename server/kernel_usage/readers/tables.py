"""Reads CSV as programs write it and as spreadsheets save it again."""

import csv
import itertools
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from decimal import Decimal

from kernel_usage.model.errors import UsageError
from kernel_usage.parse.text import MAX_LINE_CHARACTERS
from kernel_usage.readers.input_file import InputFile

_DELIMITERS = ",;\t|"
_MAX_LINES_ABOVE = 100
_CODE_FENCE = "```"
_UNKNOWN_CELLS = ("", "n/a")
_WHOLE = re.compile(r"([0-9]{1,15})(?:[.,]0{1,2}|[.,]0{4,})?")
_GROUPED = re.compile(
    r"([1-9][0-9]{0,2}([,.' \xa0\u202f])[0-9]{3}(?:\2[0-9]{3}){0,3})(?:[.,]0{1,2})?"
)
_SCIENTIFIC = re.compile(r"[0-9](?:[.,][0-9]{1,20})?[eE]\+?0*1?[0-9]")


@dataclass(frozen=True)
class Row:
    """The cells of one line, by their headings in lower case and with `_` for spaces."""

    cells: dict[str, str]
    line: int

    def text(self, *headings: str) -> str:
        """The cell in the first of these columns that the table has."""
        return next((self.cells[name] for name in headings if name in self.cells), "")

    def number(self, *headings: str, may_be_large: bool = False) -> int | None:
        """That cell as a whole number, or None if it is empty.

        Thousands separators count only where `may_be_large`: 8.000 waves are not 8,000.
        """
        cell = self.text(*headings)
        if cell.lower() in _UNKNOWN_CELLS:
            return None
        written = _WHOLE.fullmatch(cell) or (may_be_large and _GROUPED.fullmatch(cell))
        if written:
            return int(re.sub(r"\D", "", written[1]))
        if _SCIENTIFIC.fullmatch(cell) and (value := _scientific(cell)) == int(value):
            return int(value)
        heading = next(name for name in headings if name in self.cells)
        raise self.bad_cell(heading, "a whole number")

    def is_rounded(self, heading: str) -> bool:
        """Whether the cell has lost digits, as 6.55E+04 has, and 1.28E+02 has not."""
        cell = self.text(heading)
        if not _SCIENTIFIC.fullmatch(cell):
            return False
        return int(_scientific(cell).as_tuple().exponent) > 0

    def bad_cell(self, heading: str, wanted: str) -> UsageError:
        """The error for a cell that holds something else than what is wanted."""
        cell = self.cells[heading][:60]
        return UsageError(
            f"Line {self.line} has {cell!r} for {heading}. It must be {wanted}, or empty."
        )


@dataclass(frozen=True)
class Table:
    """A table in a file, found by its row of headings."""

    file: InputFile
    headings: list[str]
    delimiter: str
    lines_above: int

    def rows(self, used: Collection[str], optional_last: Collection[str] = ()) -> Iterator[Row]:
        """Each row that is not empty. It must reach all the columns that are `used`.

        Spreadsheets drop the empty cells at a row's end, so `optional_last` may be missing there.
        """
        for name in used:
            if self.headings.count(name) > 1:
                raise UsageError(f"It has two columns named {name}. Remove one.")
        required = [i for i, name in enumerate(self.headings) if name in {*used} - {*optional_last}]
        width = max(index for index, name in enumerate(self.headings) if name) + 1
        for line, cells in self._records():
            if not any(cells) or [*map(_heading, cells[:width])] == self.headings[:width]:
                continue  # files that were joined repeat their headings
            if len(cells) <= max(required, default=0) or any(cells[len(self.headings) :]):
                raise not_a_whole_row(line)
            if any(cells[width:]):
                raise UsageError(f"Line {line} has a value in a column without a heading. Name it.")
            yield Row(dict(zip(self.headings, cells, strict=False)), line)

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        csv.field_size_limit(MAX_LINE_CHARACTERS)  # a template's name outgrows the default
        below = itertools.islice(self.file.lines(), self.lines_above + 1, None)
        lines = itertools.takewhile(lambda line: not line.startswith(_CODE_FENCE), below)
        records = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)
        try:
            for record in records:
                yield self.lines_above + 1 + records.line_num, [cell.strip() for cell in record]
        except csv.Error as error:
            line = self.lines_above + 1 + records.line_num
            raise UsageError(f"Line {line} is not valid CSV ({error}). Mend it.") from None


def find_table(file: InputFile, is_wanted: Callable[[set[str]], bool]) -> Table | None:
    """The table whose headings `is_wanted` accepts. A title or empty rows may stand above it."""
    for lines_above, line in enumerate(file.start.split("\n")[:_MAX_LINES_ABOVE]):
        for delimiter in _DELIMITERS:
            if delimiter not in line:
                continue
            (cells,) = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
            headings = [_heading(cell) for cell in cells]
            if is_wanted(set(headings)):
                return Table(file, headings, delimiter, lines_above)
    return None


def not_a_whole_row(line: int) -> UsageError:
    """The error for a row that is cut off, too long, or about no kernel."""
    return UsageError(f"Line {line} is not a whole row of one kernel. Mend or remove it.")


def _heading(cell: str) -> str:
    return cell.strip(' "\xa0\ufeff').lower().replace(" ", "_")


def _scientific(cell: str) -> Decimal:
    return Decimal(cell.replace(",", "."))
