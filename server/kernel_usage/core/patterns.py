"""The one meaning of a pattern: a glob if it has `*` or `?`, and otherwise a piece of the text."""

from __future__ import annotations

import fnmatch
import re
from functools import lru_cache


def matches(pattern: str, text: str | None) -> bool:
    if text is None:
        return False
    return bool(_glob(pattern).match(text)) if _is_glob(pattern) else pattern in text


def matches_unit(pattern: str, unit: str | None) -> bool:
    """Looks at the file's name, or at its whole path if the pattern has a slash."""
    return unit is not None and matches(pattern, unit if "/" in pattern else unit.split("/")[-1])


def _is_glob(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern


@lru_cache(maxsize=None)
def _glob(pattern: str) -> re.Pattern[str]:
    # Labels hold brackets, so these are plain characters here.
    return re.compile(fnmatch.translate(pattern.replace("[", "[[]")))
