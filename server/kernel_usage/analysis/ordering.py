"""Sorts kernels by fields and parameters, as in `-lds_size,vgprs`."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from kernel_usage.analysis.kernel_values import getter_for, unknown_name
from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Kernel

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
