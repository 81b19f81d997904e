"""The one meaning of a pattern: a glob if it has `*` or `?`, and otherwise a piece of the text."""

from __future__ import annotations

import fnmatch
import re
from functools import lru_cache

_QUALIFIED_UNIT = re.compile(r"(.*\.\w+)@([\w.+-]+)")


def matches(pattern: str, text: str | None) -> bool:
    """A glob has to fit the whole text. Nothing matches an unknown text."""
    if text is None:
        return False
    return bool(_glob(pattern).match(text)) if is_glob(pattern) else pattern in text


def matches_unit(pattern: str, unit: str | None) -> bool:
    """Looks at the unit's file name and target, or at its path if the pattern has a slash."""
    if unit is None:
        return False
    path, target = split_unit_name(unit)
    spellings = [path, unit] if "/" in pattern else [path.split("/")[-1], unit.split("/")[-1]]
    return any(matches(pattern, text) for text in (*spellings, target))


def split_unit_name(unit: str) -> tuple[str, str | None]:
    """The source's path, and the target if the name has one.

    A source that several targets compile, each in its own way, is named `path@target`.
    """
    qualified = _QUALIFIED_UNIT.fullmatch(unit) if "@" in unit else None
    return (qualified[1], qualified[2]) if qualified else (unit, None)


def literal_pieces(pattern: str) -> list[str]:
    """The pieces that every text which matches the pattern has in it."""
    return [piece for piece in re.split(r"[*?]", pattern) if piece]


def is_glob(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern


@lru_cache(maxsize=None)
def _glob(pattern: str) -> re.Pattern[str]:
    # Labels hold brackets, so these are plain characters here.
    return re.compile(fnmatch.translate(pattern.replace("[", "[[]")))
