"""A preprocessed unit, taken apart into what its leading includes bring and its own code."""

from __future__ import annotations

import re
from typing import NamedTuple

from kernel_usage.worker.batching.tokens import tokens_of

_MARKER = re.compile(r'^# (\d+) ("(?:[^"\\\n]|\\.)*")([ \d]*)\n', re.MULTILINE)
_ENTERS, _IS_OF_THE_SYSTEM = "1", "3"  # flags of a line marker
_KERNEL_ATTRIBUTE = re.compile(r"__attribute__ *\(\( *(?:global|__global__) *\)\)")
_LINE_BREAK_OR_MARKER = re.compile(r"^# \d[^\n]*|\n", re.MULTILINE)


class Preprocessed(NamedTuple):
    """The two texts, one after the other, compile as the unit does."""

    headers: str  # nothing in it names the unit, so it is equal for units that begin alike
    own_code: str


def split_preprocessed(text: str) -> Preprocessed:
    """The unit's own code begins at the first line of its source that is not blank."""
    markers = list(_MARKER.finditer(text))
    source = markers[0][2] if markers else ""
    headers = []
    for marker, end in zip(markers, [*(one.start() for one in markers[1:]), len(text)]):
        line, name, flags = marker.groups()
        if name != source:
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
    """And without a call, for which the header might bring a better overload."""
    words = [token.text for token in tokens_of(code)]
    if "(" in words:
        return False
    starts = [0, *(index + 1 for index, word in enumerate(words) if word == ";")]
    is_whole = starts.pop() == len(words)
    return is_whole and all(words[start : start + 3 : 2] == ["using", "="] for start in starts)


def with_empty_kernels(text: str) -> str:
    """The same code on the same lines, but each kernel's body is `{}`.

    It has the same kernels, because only host code launches any, and compiles in a moment.
    """
    pieces, copied_to = [], 0
    for attribute in _KERNEL_ATTRIBUTE.finditer(text):
        body = _body_after(text, attribute.end()) if attribute.start() >= copied_to else None
        if body:
            start, end = body
            pieces += [text[copied_to:start], *_LINE_BREAK_OR_MARKER.findall(text, start, end)]
            copied_to = end
    return "".join([*pieces, text[copied_to:]])


def _body_after(text: str, position: int) -> tuple[int, int] | None:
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
