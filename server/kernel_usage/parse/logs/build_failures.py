"""Tells from a log whether its build failed: by the form of a line, never by a word in it."""

from __future__ import annotations

import re

from kernel_usage.parse.logs.diagnostics import Diagnostic, parse_diagnostic
from kernel_usage.parse.logs.log_lines import lines_with, split_line_prefix

# Every failure has one of these, so only such lines are parsed. The most telling comes first.
_FAILURE_SIGNS = ("error: ", "FAILED: ", ": *** ", "build stopped")
_PARSED_CHARACTERS = 4096
_BUILD_TOOL_FAILURE = re.compile(
    r"""FAILED:\ \S     # Ninja, for one step
      | (?:[^"']*[\s/\\])?     # a folder, or a prefix that we do not know
        (?: (?:g|mingw32-)?make (?:\.exe)? (?:\[\d+\])? :[ ]\*\*\*[ ] | ninja:\ build\ stopped )
    """,
    re.VERBOSE,
)
_TOOLCHAIN_PROGRAM = re.compile(
    r"""(?:.*[/-])?     # a folder, or a target as in x86_64-linux-gnu-g++
        (?: (?:amd)?clang[\w+-]* | g?cc | [gc]\+\+ | cc1\w* | hipcc | nvcc | ptxas | nvlink | zig
          | ld | lld | collect2 | as | ar | llc | opt | llvm-[\w-]+ | s?ccache | ninja | cmake )
        (?:[.-][\w.]+)?     # a version, or as in ld.lld and clang.exe
    """,
    re.VERBOSE,
)
_ERROR_AFTER_ANY_PREFIX = re.compile(r"""[^"']*?\s(?P<program>\S+): (?:fatal )?error: """)
_SOURCE_GUTTER = re.compile(r"(?:^|\s)\d+ \| ")
_MEASUREMENT = re.compile(r"\s*[-+]?(?:\d[\d.]*(?:e[-+]?\d+)?|nan|inf)%?\s*(?:$|[,;(])", re.I)


def first_failure(text: str) -> str | None:
    """The line that best shows why the build failed, or None if no line says that it did."""
    for sign in _FAILURE_SIGNS:
        for line in lines_with(sign, text):
            if _is_failure(line[:_PARSED_CHARACTERS]):
                return line
    return None


def _is_failure(line: str) -> bool:
    prefix, own_text = split_line_prefix(line)
    if _SOURCE_GUTTER.search(prefix):  # a line of source, echoed under a diagnostic
        return False
    diagnostic = parse_diagnostic(own_text)
    if diagnostic:
        return _is_error_of_the_toolchain(diagnostic)
    if _BUILD_TOOL_FAILURE.match(own_text):
        return True
    # After a prefix that we do not know, only a program's own name makes the form certain.
    prefixed = _ERROR_AFTER_ANY_PREFIX.match(own_text)
    return bool(prefixed and _TOOLCHAIN_PROGRAM.fullmatch(prefixed["program"]))


def _is_error_of_the_toolchain(diagnostic: Diagnostic) -> bool:
    """A test that runs after the build may print `error: 0.0004`, or `my_test: error: ...`."""
    if diagnostic.severity != "error" or _MEASUREMENT.match(diagnostic.message):
        return False
    if diagnostic.location or diagnostic.line.startswith(("error: ", "fatal error: ")):
        return True
    return _TOOLCHAIN_PROGRAM.fullmatch(diagnostic.line.partition(": ")[0]) is not None
