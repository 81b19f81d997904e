"""The geometry of the picture of a kernel's live registers. page/pressure.html draws it."""

import os
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple

from kernel_usage.features.inspect.pressure_rows import Holder, Point, Pressure

_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 800, 24, 264
_HEADROOM = 1.04
_MOST_TICKS = 8
_LABEL_HEIGHT = 13
_LONGEST_NAME = 34
# The layers from the top down, each as what it adds up; a later one is drawn over an earlier.
_LAYERS = {
    "spilled": ("vgprs", "agprs", "spilled"),
    "agprs": ("vgprs", "agprs"),
    "vgprs": ("vgprs",),
}


class Band(NamedTuple):
    """A stretch along one of the axes, in the picture's units."""

    start: float
    size: float
    label: str = ""


@dataclass(frozen=True)
class PressureChart:
    """Instructions run from left to right. The holders stand beside them, on the same scale."""

    pressure: Pressure
    left, right, top, bottom = _LEFT, _RIGHT, _TOP, _BOTTOM

    @property
    def points(self) -> list[Point]:
        return self.pressure.profile or []

    def x(self, instruction: int) -> float:
        """Where that instruction starts."""
        return round(_LEFT + (_RIGHT - _LEFT) * instruction / int(self.pressure.instructions), 1)

    def y(self, registers: int) -> float:
        """The height of that many registers."""
        return round(_BOTTOM - (_BOTTOM - _TOP) * registers / (self._highest * _HEADROOM), 1)

    def ticks(self) -> range:
        """The register counts to write along the axis."""
        step = 1
        while self._highest / step > _MOST_TICKS:
            step *= 2
        return range(0, self._highest + 1, step)

    def columns(self) -> list[Band]:
        """One for each point of the profile."""
        starts = [point.start for point in self.points]
        edges = [*map(self.x, starts), _RIGHT]
        return [Band(x, round(end - x, 1)) for x, end in pairwise(edges)]

    def layers(self) -> dict[str, str]:
        """The outline of each area that is not empty, as an SVG path."""
        profile, outlines = self.points, {}
        for name, parts in _LAYERS.items():
            if any(getattr(point, name) for point in profile):
                heights = [self.y(sum(getattr(point, part) for part in parts)) for point in profile]
                steps = zip(self.columns(), heights, strict=True)
                edge = "".join(f"H{column.start}V{y}" for column, y in steps)
                outlines[name] = f"M{_LEFT} {_BOTTOM}{edge}H{_RIGHT}V{_BOTTOM}Z"
        return outlines

    def loops(self) -> list[Band]:
        """An inner loop has a band of its own, over those of the loops around it."""
        deepest = max(point.loop_depth for point in self.points)
        return [band for depth in range(deepest) for band in self._bands("loop_depth", depth)]

    def spills(self) -> list[Band]:
        """The stretches with spill loads or stores."""
        return self._bands("spill_accesses", 0)

    def holders(self) -> list[Band]:
        """Stacked upwards. One that is too thin for a label has none."""
        bands, below = [], 0
        for holder in self.pressure.holders or []:
            size = holder.registers + holder.spilled
            top, height = self.y(below + size), self.y(below) - self.y(below + size)
            label = f"{size}  {_short_name(holder)}" if height >= _LABEL_HEIGHT else ""
            bands.append(Band(top, round(height, 1), label))
            below += size
        return bands

    @property
    def _highest(self) -> int:
        values = self.pressure.peak + (self.pressure.spilled or 0)
        return int(max(values, self.pressure.next_wave_limit or 0, 1))

    def _bands(self, field: str, above: int) -> list[Band]:
        """The runs of points in which the field is above that value."""
        marked = [getattr(point, field) > above for point in self.points]
        bands = []
        for is_marked, run in groupby(zip(marked, self.columns(), strict=True), lambda p: p[0]):
            columns = [column for _, column in run]
            if is_marked:
                bands.append(Band(columns[0].start, round(sum(one.size for one in columns), 1)))
        return bands


def _short_name(holder: Holder) -> str:
    """The start of the line's text, or else the end of its place, which has the number."""
    if text := holder.text:
        return str(text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 1]}…")
    place: str = os.path.basename(holder.location)
    return place if len(place) <= _LONGEST_NAME else f"…{place[1 - _LONGEST_NAME :]}"
