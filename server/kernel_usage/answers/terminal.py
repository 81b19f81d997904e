"""A document as text for a terminal. Every string goes in as plain text, never as markup."""

import shutil
import sys

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from kernel_usage.answers import document as doc

_STYLES = {"lead": "bold", "warning": "yellow", "serious": "bold red"}
_SEVERITIES = {"finding-serious": "bold red", "finding-warning": "yellow", "finding-note": "cyan"}
_LONGEST_WORD, _WIDEST = 14, 10_000


def to_terminal(document: doc.Document) -> str:
    """Fits the terminal's width, and has colours only if standard output is a terminal."""
    width = shutil.get_terminal_size((100, 24)).columns
    console = Console(width=width, force_terminal=sys.stdout.isatty(), highlight=False, emoji=False)
    with console.capture() as capture:
        parts = doc.as_text(document)
        for before, part in zip([None, *parts], parts, strict=False):
            runs_on = isinstance(before, doc.Paragraph) and isinstance(part, doc.Paragraph)
            if before is not None and not runs_on and not isinstance(before, doc.Heading):
                console.print()
            _print(console, part)
    return "".join(f"{line.rstrip()}\n" for line in capture.get().splitlines())


def _print(console: Console, part: doc.TextPart) -> None:
    if isinstance(part, doc.Table):
        table = _table(part)
        # What does not fit runs over the edge, since a cut run id or figure is of no use.
        least = _least_width(_table(part), console)
        table.width = least if least > console.width else None
        console.print(table, crop=False)
    elif isinstance(part, doc.Heading):
        console.print(Text(doc.printable(part.text), "bold underline"))
    elif isinstance(part, doc.Listing):
        console.print(Text(doc.printable(part.text), "dim"), soft_wrap=True)
    elif part.tone in ("plain", "lead"):
        console.print(Text(doc.printable(part.text), _STYLES.get(part.tone, "")))
    else:
        console.print(_list_item(part))


def _list_item(paragraph: doc.Paragraph) -> RichTable:
    """A finding or a warning. A grid keeps its further lines clear of the bullet."""
    text = Text(doc.printable(paragraph.text), _STYLES.get(paragraph.tone, ""))
    is_finding = paragraph.tone in _SEVERITIES
    if is_finding:  # only the severity, before the colon, is coloured
        text.stylize(_SEVERITIES[paragraph.tone], 0, paragraph.text.index(":"))
    item = RichTable.grid(padding=(0, 1))
    item.add_column()
    item.add_column(overflow="fold")
    item.add_row("•" if is_finding else "!", text)
    return item


def _least_width(table: RichTable, console: Console) -> int:
    for column in table.columns:
        if column.overflow == "fold":
            column.max_width = column.min_width
    return console.measure(table, options=console.options.update_width(_WIDEST)).minimum


def _table(table: doc.Table) -> RichTable:
    shown = RichTable(box=box.SIMPLE_HEAD, show_edge=False, padding=0)
    cells = [[doc.cell_text(value) for value in row] for row in table.rows]
    is_wide = len(table.headings) > 6
    for index, heading in enumerate(table.headings):
        words = [word for row in cells for word in row[index].split()] + heading.split()
        # In a wide table, headings wrap so that the labels get the room. Nothing is ever cut.
        if doc.is_numeric(table, index):
            text = Text(heading.replace(" ", "\n", 1) if is_wide else f" {heading}")
            shown.add_column(text, justify="right", no_wrap=True)
        elif (
            all(len(row[index]) <= _LONGEST_WORD for row in cells) and len(heading) <= _LONGEST_WORD
        ):
            shown.add_column(Text(heading), no_wrap=True)
        else:
            least = min(_LONGEST_WORD, max(map(len, words), default=0))
            shown.add_column(Text(heading), overflow="fold", min_width=least)
    for row in cells:
        shown.add_row(*map(Text, row))
    return shown
