"""A preprocessed unit, taken apart into what its leading includes bring and its own code."""

from __future__ import annotations

import re
from typing import Callable, NamedTuple

from kernel_usage.worker.batching.tokens import tokens_of

_MARKER = re.compile(r'^# (\d+) ("(?:[^"\\\n]|\\.)*")([ \d]*)\n', re.MULTILINE)
_ENTERS, _RETURNS, _IS_OF_THE_SYSTEM = "1", "2", "3"  # flags of a line marker
_BUILT_IN = '"<built-in>"'  # includes the files that the command names
KERNEL_ATTRIBUTE = re.compile(r"__attribute__ *\(\( *(?:global|__global__) *\)\)")
_LINE_BREAK_OR_MARKER = re.compile(r"^# \d[^\n]*|\n", re.MULTILINE)


class Preprocessed(NamedTuple):
    """The texts, one after the other, compile as the unit does."""

    headers: str  # nothing in it names the unit, so it is equal for units that begin alike
    own_code: str
    ending: str = ""


def split_preprocessed(text: str) -> Preprocessed:
    """The unit's own code begins at the first line of its source that is not blank."""
    first = _MARKER.search(text)
    return _split_at(first[2] if first else "", text)


def split_before(is_own: Callable[[str], bool], text: str) -> Preprocessed:
    """The unit's own code begins at the first line, of any of its own files, that is not blank."""
    markers = list(_MARKER.finditer(text))
    for marker, end in zip(markers, [*(one.start() for one in markers[1:]), len(text)]):
        if is_own(marker[2][1:-1]) and text[marker.end() : end].strip():
            headers, code, _ = _split_at(marker[2], text)
            # Compiled by itself, the code cannot return from a file that the headers entered.
            return Preprocessed(headers, _MARKER.sub(_without_nesting, code))
    return Preprocessed(text, "")


def _without_nesting(marker: re.Match[str]) -> str:
    is_of_the_system = _IS_OF_THE_SYSTEM in marker[3]
    return f"# {marker[1]} {marker[2]}{f' {_IS_OF_THE_SYSTEM}' if is_of_the_system else ''}\n"


def place_of(text: str, position: int) -> tuple[str, int]:
    """The file and the line from which a position of preprocessed text comes."""
    marker = _MARKER.match(text, text.rfind("\n# ", 0, position) + 1)
    if marker is None:
        return "", 0
    return marker[2][1:-1], int(marker[1]) + text.count("\n", marker.end(), position)


def split_at_forced_include(text: str) -> Preprocessed:
    """For a unit that shares its source, and has its own code in its last `-include`, if any.

    The aliases with which that code begins count as headers, because the source may use them
    anywhere. In CK they are the data types and the layouts.
    """
    markers = list(_MARKER.finditer(text))
    returns = [n for n, one in enumerate(markers) if one[2] == _BUILT_IN and _RETURNS in one[3]]
    if len(returns) < 2 or _IS_OF_THE_SYSTEM in markers[returns[-2] + 1][3]:
        return split_preprocessed(text)
    entry, leaving, source = markers[returns[-2] + 1], *markers[returns[-1] : returns[-1] + 2]
    headers, code, _ = _split_at(entry[2], text[: leaving.start()])
    end = _end_of_aliases(code)
    return Preprocessed(
        f"{headers}{_MARKER.sub('', code[:end])}\n",
        "".join(_LINE_BREAK_OR_MARKER.findall(code, 0, end)) + code[end:],
        f"# {source[1]} {source[2]}\n{text[source.end() :]}",
    )


def _split_at(file: str, text: str) -> Preprocessed:
    markers = list(_MARKER.finditer(text))
    headers = []
    for marker, end in zip(markers, [*(one.start() for one in markers[1:]), len(text)]):
        line, name, flags = marker.groups()
        if name != file:
            headers.append(text[marker.start() : end])
            continue
        if flags or not headers:  # a later one without flags only skips blank lines
            headers.append(f'# 1 "unit"{flags}\n')
        if text[marker.end() : end].strip():
            late, own_code = _take_late_includes(f"# {line} {name}\n{text[marker.end() :]}", name)
            return Preprocessed("".join(headers) + late, own_code)
    return Preprocessed("".join(headers), "")


def _take_late_includes(code: str, source: str) -> tuple[str, str]:
    """The system headers that follow nothing but aliases, and the code without them.

    CK's generators write `#include <iostream>` below a unit's aliases. Such a header knows nothing
    of them, so it means the same above them, where the units can share it.
    """
    includes, kept, copied_to, start = [], "", 0, None
    for marker in _MARKER.finditer(code):
        line, name, flags = marker.groups()
        if start is None and _ENTERS in flags:
            before = code[copied_to : marker.start()]
            if _IS_OF_THE_SYSTEM not in flags or not _is_only_aliases(before):
                break
            kept, start = kept + before, marker.start()
        elif start is not None and name == source:
            includes.append(f'{code[start : marker.start()]}# 1 "unit"{flags}\n')
            kept, copied_to, start = f"{kept}# {line} {name}\n", marker.end(), None
    return "".join(includes), kept + code[copied_to:]


def _is_only_aliases(code: str) -> bool:
    return not any(tokens_of(code, _end_of_aliases(code)))


def _end_of_aliases(code: str) -> int:
    """Of those at its start. One with a call is not counted, since it depends on all overloads."""
    end, statement = 0, []
    for token in tokens_of(code):
        statement.append(token.text)
        if token.text == ";":
            if statement[:3:2] != ["using", "="] or "(" in statement:
                break
            end, statement = token.end, []
    return end


def with_empty_kernels(text: str) -> str:
    """The same code on the same lines, but each kernel's body is `{}`.

    It has the same kernels, because only host code launches any, and compiles in a moment.
    """
    pieces, copied_to = [], 0
    for attribute in KERNEL_ATTRIBUTE.finditer(text):
        body = body_after(text, attribute.end()) if attribute.start() >= copied_to else None
        if body:
            start, end = body
            pieces += [text[copied_to:start], *_LINE_BREAK_OR_MARKER.findall(text, start, end)]
            copied_to = end
    return "".join([*pieces, text[copied_to:]])


def body_after(text: str, position: int) -> tuple[int, int] | None:
    """The inside of the braces of the function that is declared here, if it is also defined."""
    parentheses = braces = start = 0
    for token in tokens_of(text, position):
        parentheses += (token.text == "(") - (token.text == ")")
        if parentheses:
            continue
        if token.text == ";" and not braces:
            break
        if token.text == "{":
            start, braces = start or token.end, braces + 1
        elif token.text == "}":
            braces -= 1
            if braces <= 0:
                return (start, token.start) if start else None
    return None
