"""The tokens of preprocessed C++, as far as it takes to tell declarations apart."""

from __future__ import annotations

import re
from typing import Iterator, NamedTuple

LITERAL = (
    r'(?:u8|[uUL])?R"(?P<fence>[^\s()\\]*)\(.*?\)(?P=fence)"'
    r"""|(?:u8|[uUL])?(?:"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')"""
    r"|\.?(?<![\w$])\d(?:[eEpP][+-]|'\w|[\w.])*"
)
_TOKEN = re.compile(
    rf"""
    (?P<marker>^\#\ \d[^\n]*)
    | (?P<directive>^[ \t]*\#[^\n]*)
    | (?P<literal>{LITERAL})
    | (?P<word>[\w$]+)
    | (?P<sign>::|->|\S)
    """,
    re.MULTILINE | re.DOTALL | re.VERBOSE,
)


class Token(NamedTuple):
    """A word, a literal, a sign, or a whole directive such as a #pragma line."""

    kind: str
    text: str
    start: int

    @property
    def end(self) -> int:
        """Where the text goes on after it."""
        return self.start + len(self.text)


def tokens_of(text: str, start: int = 0) -> Iterator[Token]:
    """Line markers are passed over, as white space is."""
    for found in _TOKEN.finditer(text, start):
        if found.lastgroup != "marker":
            yield Token(found.lastgroup or "", found.group(), found.start())
