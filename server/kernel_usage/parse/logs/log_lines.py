"""Finds lines in a large log, and takes off what a CI system wrote before them."""

from __future__ import annotations

import re
from typing import Iterator

_LINE_PREFIX = re.compile(
    r"""(?: \s+
          | \#\d+\ [\d.]+\      # BuildKit
          | \d+>+               # MSBuild
          | >\                  # a quotation
          | \[[^\]/]*\]:?       # a time or a stage in brackets, but not Ninja's [3/9]
          | [\w.-]+\ +\|[ ]     # Docker Compose
          | (?:\d{4}-\d\d-\d\d[T ])? \d\d:\d\d:\d\d[\d.,]* (?:Z|[+-]\d\d:?\d\d)?
        )*""",
    re.VERBOSE,
)
_ABSOLUTE_PATH = re.compile(r"(?:^|(?<=\s))(?:/|[A-Za-z]:[\\/]).*")


def split_line_prefix(line: str) -> tuple[str, str]:
    """What a known CI system or build tool wrote before a program's line, and that line."""
    prefix = _LINE_PREFIX.match(line)
    end = prefix.end() if prefix else 0
    return line[:end], line[end:]


def without_line_prefix(text: str) -> str:
    """A path without what stands before it. An absolute one is found after any prefix."""
    path = split_line_prefix(text)[1]
    absolute = _ABSOLUTE_PATH.search(path)
    return absolute.group() if absolute else path


def lines_with(sign: str, text: str) -> Iterator[str]:
    """The lines that hold `sign`, found at the speed of `str.find`."""
    found = text.find(sign)
    while found >= 0:
        end = text.find("\n", found)
        end = len(text) if end < 0 else end
        yield text[text.rfind("\n", 0, found) + 1 : end]
        found = text.find(sign, end)
