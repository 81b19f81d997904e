"""What became of each name that `analyze` was asked to find, and how that is shown."""

import os
from collections import Counter
from typing import Literal

from kernel_usage.answers.answer import Model, Omittable
from kernel_usage.answers.document import Document, Heading, Paragraph, Table
from kernel_usage.model.words import plural

Status = Literal["same", "nearest", "candidates", "not_in_checkout", "not_found"]
_DIFFERENCES_TOLD = 4
_COUNTED: dict[Status, str] = {
    "same": "found",
    "nearest": "with only a near kernel here",
    "candidates": "ambiguous",
    "not_in_checkout": "not the checkout's",
    "not_found": "not found",
}


class FoundRow(Model):
    """Only a kernel whose status is `same` has the very name, and gets its times."""

    name: str
    status: Status
    time_us: Omittable[float] = None
    calls: Omittable[int] = None
    time_share: Omittable[float] = None
    labels: Omittable[list[str]] = None  # of the kernels that were compiled for it
    unit: Omittable[str] = None
    made_at: Omittable[list[str]] = None  # `file:line` of its row or alias
    differences: Omittable[dict[str, list[str | None]]] = None  # the name's value, and ours
    more_differences: Omittable[int] = None
    candidates: Omittable[list[str]] = None  # units that may make it
    more_candidates: Omittable[int] = None

    def in_words(self) -> str:
        place = self.made_at[0] if self.made_at else self.unit
        if self.status == "same":
            return f"{self.name} is made at {place}."
        if self.status == "nearest":
            return (
                f"{self.name} is not in the checkout as it is named. The figures are of another "
                f"kernel, the nearest, made at {place}: {self._differences_in_words()}."
            )
        if self.status == "candidates":
            count = len(self.candidates or ()) + (self.more_candidates or 0)
            return (
                f"The name of {self.name} does not tell which kernel it is: "
                f"at least {plural(count, 'unit')} may make it, such as "
                f"{os.path.basename((self.candidates or [''])[0])}. Give the whole name, or "
                "choose with `only`."
            )
        if self.status == "not_in_checkout":
            return f"{self.name} is no kernel of this checkout."
        return (
            f"No unit was found that makes {self.name}. It may be for another GPU, or of a part "
            "that is left out, such as tile_engine. Give its `target`."
        )

    def _differences_in_words(self) -> str:
        pairs = [*(self.differences or {}).items()]
        told = [
            f"{name} is {ours or 'gone'} here, not {theirs}" if theirs else f"{name} is new"
            for name, (theirs, ours) in pairs[:_DIFFERENCES_TOLD]
        ]
        rest = len(pairs) - len(told) + (self.more_differences or 0)
        return "; ".join([*told, f"and {rest} more"] if rest else told) or "its signature differs"


def found_in_words(rows: list[FoundRow]) -> str:
    """One name has its own sentence, and those of a profile are counted."""
    if not rows[1:] and rows[0].time_share is None:
        return rows[0].in_words()
    counts = Counter(row.status for row in rows)
    shares = {one: sum(r.time_share or 0 for r in rows if r.status == one) for one in counts}
    parts = (f"{counts[s]} {_COUNTED[s]} ({shares[s]:.1%})" for s in _COUNTED if s in counts)
    return (
        f"Of {plural(len(rows), 'hot kernel')}, with their share of the time: {', '.join(parts)}."
    )


def found_section(rows: list[FoundRow] | None) -> Document:
    """A single name is told in the summary, but for its candidates."""
    if not rows or (not rows[1:] and rows[0].time_share is None):
        return [Paragraph(unit) for row in rows or () for unit in row.candidates or ()]
    cells = [
        [
            row.name,
            f"{row.time_share or 0:.1%}",
            row.status.replace("_", " "),
            os.path.basename((row.made_at or [row.unit or "-"])[0]),
        ]
        for row in rows
    ]
    return [Heading("The profile's kernels"), Table(["Name", "Share", "Status", "Made at"], cells)]
