"""Finds the #include lines of C++ text, without preprocessing it."""

from __future__ import annotations

import os
import re
from typing import Iterator

_BLANK_OR_COMMENT = rb"\s|//[^\n\\]*\n|/\*(?:[^*]|\*(?!/))*\*/"
_LEADING_INCLUDE = re.compile(
    rb'(?:%s)*(#[ \t]*include[ \t]*("[^"\n]+"|<[^>\n]+>))' % _BLANK_OR_COMMENT
)
# It also finds __has_include and #include_next, and lines that a comment or an #if turns off.
_ANY_INCLUDE = re.compile(rb'include(?:_next)?[ \t(]*["<]([^">\n]+)[">]')


def leading_includes(text: bytes) -> list[str]:
    """What a source includes before anything else, each with its quotes or angle brackets."""
    return [os.fsdecode(include[2]) for include in _leading(text)]


def without_leading_includes(text: bytes, count: int) -> bytes:
    """Blanks out the first few includes, so that all else keeps its line and column."""
    blanked = bytearray(text)
    for include, _ in zip(_leading(text), range(count)):
        blanked[include.start(1) : include.end(1)] = b" " * len(include[1])
    return bytes(blanked)


def names_looked_up(text: bytes) -> list[str]:
    """Every name that the text may make the compiler search for."""
    return [os.fsdecode(name) for name in _ANY_INCLUDE.findall(text)]


def _leading(text: bytes) -> Iterator[re.Match[bytes]]:
    position = 0
    while include := _LEADING_INCLUDE.match(text, position):
        yield include
        position = include.end()
