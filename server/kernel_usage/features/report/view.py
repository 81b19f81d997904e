"""The arguments that pick and order the kernels of a report or a comparison, and their use."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kernel_usage.features.report.condition_syntax import parse_condition
from kernel_usage.features.report.conditions import Condition
from kernel_usage.features.report.focus import FocusName, focus_of_request, request_warnings
from kernel_usage.features.report.kernel_values import (
    getter_for,
    is_field,
    parameter_text,
    unknown_name,
)
from kernel_usage.features.report.selection import select
from kernel_usage.model.errors import UsageError
from kernel_usage.model.gpus import archs_named_in, chip
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.spec import argument
from kernel_usage.model.words import plural


@dataclass(frozen=True, kw_only=True)
class View:
    """Which kernels to list, and how much of each."""

    focus: FocusName | None = argument("List only those affected")
    request: str | None = argument("The user's words, to pick the focus")
    match: str | None = argument("Text or glob in label, unit or name; or Parameter=value")
    where: str | None = argument("Such as 'vgprs > 100 and MPerBlock == 64'")
    sort: str | None = argument("Such as '-lds_size,vgprs'")
    limit: int | None = argument("Rows; default 15", at_least=0)
    offset: int = argument("Rows to skip", 0, at_least=0)
    names: bool = argument("Add symbols and full names (long)", False)

    def __post_init__(self) -> None:
        # A slip in these should show at once, and not after a build.
        if self.where:
            parse_condition(self.where)
        if self.sort:
            parse_sort(self.sort)


class Narrowing:
    """The kernels that a view leaves, and what has to be said about the others."""

    def __init__(self, kernels: list[Kernel], view: View) -> None:
        self._view, self._all = view, kernels
        self.focus: FocusName | None = view.focus or focus_of_request(view.request or "")
        self.warnings: list[str] = []
        self.outcome: str | None = None  # of the condition, in words
        self.undecided: int | None = None
        self.kernels = select(kernels, view.match) if view.match else kernels
        self.matching = len(self.kernels)
        self._names = [key.name for key in parse_sort(view.sort)] if view.sort else []
        if view.where and self.kernels:
            self._apply(view.where)
        if view.request and not (view.focus or view.where or view.sort or view.match):
            self.warnings += request_warnings(view.request)
        archs = sorted({chip(kernel.arch) for kernel in kernels if kernel.arch})
        if others := [
            one for one in archs_named_in(view.request or "") if archs and one not in archs
        ]:
            self.warnings.append(
                f"The request is about {', '.join(others)}, but these figures are for "
                f"{', '.join(archs)}. Run analyze for that GPU."
            )

    def in_order(self, kernels: list[Kernel]) -> list[Kernel]:
        """As `sort` says, or else as they are."""
        sort = self._view.sort
        return sorted_by(kernels, sort, among=self._all) if sort and self._all else kernels

    def parameters(self, kernel: Kernel) -> dict[str, str]:
        """The kernel's values of the parameters that `where` and `sort` name."""
        texts = {name: parameter_text(kernel, name) for name in self._names if not is_field(name)}
        return {name: text for name, text in texts.items() if text is not None}

    def _apply(self, where: str) -> None:
        condition = Condition(where, self.kernels)
        sifted = condition.sift()
        self._names = [*condition.getters, *self._names]
        count = f"{len(sifted.meeting):,} of {plural(len(self.kernels), 'kernel')}"
        self.outcome = f"{count} meet the condition {' '.join(where.split())}"
        if sifted.undecided:
            self.outcome += f"; for {len(sifted.undecided):,} it is unknown"
        self.outcome += "."
        if not sifted.meeting and (ranges := condition.ranges()):
            self.outcome += f" Among them, {ranges}."
        self.kernels, self.undecided = sifted.meeting, len(sifted.undecided)
        self.warnings += sifted.warnings


_KEY = re.compile(r"\s*([-+]?)([A-Za-z_][\w.\[\]]*)\s*")
_DIGITS = re.compile(r"(\d+)")


class SortKey(NamedTuple):
    """One name of a `sort`."""

    name: str
    is_descending: bool


def parse_sort(text: str) -> list[SortKey]:
    """The keys, the weightiest first."""
    keys = []
    for part in text.split(","):
        key = _KEY.fullmatch(part)
        if key is None:
            raise UsageError(
                f"{part.strip()[:60]!r} in `sort` is not a name. Give names with commas between "
                "them, and - before one for descending order, such as: -lds_size,vgprs"
            )
        keys.append(SortKey(key[2], key[1] == "-"))
    return keys


def sorted_by(kernels: Sequence[Kernel], text: str, among: Sequence[Kernel]) -> list[Kernel]:
    """Ties keep their order, and unknown values go last. A name must be known `among` these."""
    ordered = list(kernels)
    for name, is_descending in reversed(parse_sort(text)):
        getter = getter_for(name, among)
        if getter is None:
            raise unknown_name(name, "sort", among)
        values = [(getter(kernel), kernel) for kernel in ordered]
        known = [(_rank(value), kernel) for value, kernel in values if value is not None]
        known.sort(key=lambda ranked: ranked[0], reverse=is_descending)
        ordered = [kernel for _, kernel in known] + [k for value, k in values if value is None]
    return ordered


def _rank(value: float | str) -> list[float | str]:
    """Digits in a text count as numbers, so `d64` is before `d128`, and `8x8` before `16x1`."""
    if not isinstance(value, str):
        return ["", value]
    return [float(part) if odd % 2 else part for odd, part in enumerate(_DIGITS.split(value))]
