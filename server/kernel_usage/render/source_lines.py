"""The sections of an inspection that are about live registers and source lines."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from kernel_usage.render.document import Document, Heading, Listing, Paragraph, Table

Answer = Mapping[str, Any]

LIVE_REGISTERS = "Live registers"
_KINDS = {
    "vgpr": "VGPR",
    "sgpr": "SGPR",
    "agpr": "to AGPR",
    "variable": "variable",
    "undetermined": "spill or variable",
}


def advice_section(answer: Answer) -> Document:
    """The advice that no finding has given already."""
    given = {finding["advice"] for finding in answer.get("findings", [])}
    rest = [text for text in answer["advice"] if text not in given]
    return [Heading("Advice"), *map(Paragraph, rest)] if rest else []


def _pressure(answer: Answer) -> Document:
    pressure = answer["pressure"]
    document: Document = [
        Heading(LIVE_REGISTERS),
        Listing(f"{pressure['sparkline']}  peak {pressure['peak']}"),
        Paragraph(_about_the_peak(pressure)),
    ]
    holders = pressure.get("holders", [])
    counts = ["registers", *(n for n in ("spilled", "idle") if any(one[n] for one in holders))]
    rows = [[*(one[n] for n in counts), _made_by(one), _line_with_text(one)] for one in holders]
    headings = [*map(str.capitalize, counts), "Made by", "Made at"]
    return [*document, Table(headings, rows)] if rows else document


def _about_the_peak(pressure: Answer) -> str:
    text = f"At the peak, {pressure['peak']} vector registers are live"
    if pressure["spilled"]:
        text += f" and {pressure['spilled']} more values are spilled"
    text += f". That is at instruction {pressure['instruction']:,} of {pressure['instructions']:,}"
    if "function" in pressure:
        text += f" of {pressure['function']}"
    text += ", in a loop" if pressure["in_loop"] else ", outside loops"
    if "location" in pressure:
        text += f", at {os.path.basename(pressure['location'])}"
    most = [f"{n} {file[:-1].upper()}s" for file, n in pressure["most"].items() if n]
    text += f". The most of each kind: {', '.join(most) or 'none'}."
    if "next_wave_limit" in pressure:
        text += f" One more wave allows {pressure['next_wave_limit']}."
    return text


def _made_by(holder: Answer) -> str:
    kinds = holder.get("made_by", {})
    return ", ".join(f"{n} {kind}" if len(kinds) > 1 else kind for kind, n in kinds.items())


def _line_with_text(row: Answer) -> str:
    line = os.path.basename(row["location"])
    return f"{line}  {row['text']}" if "text" in row else line


def _holder_changes(answer: Answer) -> Document:
    rows = [
        [f"{one['after'] - one['before']:+}", one["before"], one["after"], _line_with_text(one)]
        for one in answer["holder_changes"]
    ]
    table = Table(["Change", "Before", "After", "Made at"], rows)
    return [Heading("Values at the peak that changed"), table]


def _accesses(title: str, lines: list[Answer]) -> Document:
    """A listing, so that a terminal breaks no path and can open it."""
    text = []
    for one in lines:
        facts = [f"{one['accesses']} {_KINDS[one.get('kind', 'vgpr')]}"]
        facts.append(f"{one['in_loops']} in loops")
        if "kernels" in one:
            facts.append(f"in {one['kernels']} of the kernels")
        text += [f"{', '.join(facts)}: {one['line']}", *(f"    {more}" for more in _details(one))]
    return [Heading(title), Listing("\n".join(text))]


def _details(row: Answer) -> list[str]:
    details = [row["text"]] if "text" in row else []
    if "other_lines" in row:
        details.append(f"and {row['other_lines']} more lines")
    if "function" in row:
        details.append(f"in the function {row['function']}")
    if "innermost_text" in row:
        return [*details, f"innermost: {row['innermost']}", f"    {row['innermost_text']}"]
    related = [
        f"{words}: {os.path.basename(row[key])}"
        for key, words in (("innermost", "innermost"), ("value_from", "values from"))
        if row.get(key, row["line"]) != row["line"]
    ]
    return [*details, "; ".join(related)] if related else details


SOURCE_LINE_SECTIONS: dict[str, Callable[[Answer], Document]] = {
    "pressure": _pressure,
    "holder_changes": _holder_changes,
    "spill_lines": lambda answer: _accesses("Spill accesses by line", answer["spill_lines"]),
    "scratch_lines": lambda answer: _accesses("Other scratch by line", answer["scratch_lines"]),
}
