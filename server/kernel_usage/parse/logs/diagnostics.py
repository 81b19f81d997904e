"""Recognises a compiler's diagnostics by their form, never by the words in their message."""

from __future__ import annotations

import re
from typing import Iterator, NamedTuple

_DIAGNOSTIC = re.compile(
    r"""
    (?: (?P<location> [^\s"|][^"|\n]*? (?: :\d+(?::\d+)? | \(\d+(?:,\d+)?\) ) ):[ ]
      | (?P<program> [\w./+-]+ ):[ ]
    )?
    (?:fatal[ ])? (?P<severity> error|warning|note|remark ):[ ] (?P<message> .* )
    """,
    re.VERBOSE,
)


class Diagnostic(NamedTuple):
    """One `origin: severity: message` line."""

    line: str
    location: str | None  # `file:line:column`; None if it is about the command, not the source
    severity: str
    message: str


def parse_diagnostic(line: str) -> Diagnostic | None:
    """None for any other line, such as the echo of a source line that holds the word "error:"."""
    found = _DIAGNOSTIC.match(line)
    if found is None:
        return None
    return Diagnostic(found.group(), found["location"], found["severity"], found["message"])


def errors_in(output: str) -> Iterator[Diagnostic]:
    """The errors in a program's output, in their order."""
    for line in output.splitlines():
        diagnostic = parse_diagnostic(line) if "error: " in line else None
        if diagnostic and diagnostic.severity == "error":
            yield diagnostic
