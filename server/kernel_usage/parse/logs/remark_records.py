"""Rewrites the YAML of -fsave-optimization-record as the remark lines that it stands for."""

from __future__ import annotations

import re
from typing import Iterable

RECORD_START = "--- !"

# Each record holds one line of a block. DebugLoc is there only with debug information.
_RECORD = re.compile(
    r"""
    Pass:\ +kernel-resource-usage\n .*?
    (?: DebugLoc:\ +\{\ *File:\ +'?(?P<file>.*?)'?,\ *
        \s+Line:\ (?P<line>\d+), \s+Column:\ (?P<column>\d+)\ \}\n )?
    Function:\ +\S+\n .*?
    String:\ +'\ *(?P<heading>[^']*):\ '\n
    \ +-\ \w+:\ +'?(?P<value>.*?)'?\n\.\.\.
    """,
    re.DOTALL | re.VERBOSE,
)


def records_as_remarks(pieces: Iterable[str]) -> str:
    """The records of other passes, which are nearly all, are dropped piece by piece."""
    lines: list[str] = []
    unfinished = ""
    for piece in pieces:
        *records, unfinished = (unfinished + piece).split(RECORD_START)
        lines += map(_record_as_remark, records)
    return "".join([*lines, _record_as_remark(unfinished)])


def _record_as_remark(text: str) -> str:
    record = _RECORD.search(text)
    if not record:
        return ""
    location = f"{record['file']}:{record['line']}:{record['column']}: " if record["file"] else ""
    value = " ".join(record["value"].split())  # YAML folds a long value over several lines
    return f"{location}{record['heading']}: {value}\n"
