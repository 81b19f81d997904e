"""What the preprocessor's lines in a C++ file may include, and what they are sure to."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from kernel_usage.parse.cpp.includes import names_looked_up
from kernel_usage.parse.logs.build_output import CODE_SUFFIXES

_DIRECTIVE = re.compile(rb"\n[ \t]*#[ \t]*(\w+)[ \t]*([^\n]*)")
_HEADER_NAME = re.compile(rb'(["<])([^">\n]+)[">]')
_COMPUTED_TEST = re.compile(rb'__has_include(?:_next)?\s*\(\s*[^\s"<]')
_FILE_NAME = re.compile(r"[\w./+-]+")
_INCLUDING = (b"include", b"include_next", b"import", b"embed")


class Include(NamedTuple):
    """A name that a file may make the compiler search for."""

    name: str
    is_certain: bool  # no #if can turn it off
    prefers_neighbour: bool  # a file of this name beside the including one ends the search


class Directives(NamedTuple):
    """A file as the preprocessor's search for headers sees it."""

    includes: list[Include]
    has_computed_include: bool  # a macro gives the name, so the text does not tell it
    text: bytes  # all its directives: two files with the same ones include the same


def read_directives(content: bytes) -> Directives:
    """It errs towards "may": a name in a comment counts too."""
    content = b"\n" + content.replace(b"\\\n", b"").replace(b"\\\r\n", b"")
    lines = _DIRECTIVE.findall(content)
    includes, is_computed = [], False
    depth = -1 if _begins_with_guard(lines) else 0
    for keyword, rest in lines:
        if keyword.startswith(b"if"):
            depth += 1
        elif keyword == b"endif":
            depth -= 1
        elif keyword in _INCLUDING:
            header = _HEADER_NAME.match(rest)
            is_computed = is_computed or header is None
            if header:
                is_near = header[1] == b'"' and keyword != b"include_next"
                includes.append(Include(os.fsdecode(header[2]), depth <= 0, is_near))
    elsewhere = set(names_looked_up(content)).difference(one.name for one in includes)
    includes += [Include(name, False, False) for name in sorted(elsewhere)]
    text = b"\n".join(map(b" ".join, lines))
    return Directives(includes, is_computed or bool(_COMPUTED_TEST.search(text)), text)


def headers_in_macros(text: bytes) -> list[str]:
    """The names of headers that the `define` lines of a `Directives.text` spell out."""
    lines = b"\n".join(line for line in text.split(b"\n") if line.startswith(b"define "))
    return [name for name in _FILE_NAME.findall(os.fsdecode(lines)) if name.endswith(CODE_SUFFIXES)]


def _begins_with_guard(lines: list[tuple[bytes, bytes]]) -> bool:
    first = [(keyword, rest.strip()) for keyword, rest in lines[:2]]
    return len(first) == 2 and first == [(b"ifndef", first[0][1]), (b"define", first[0][1])]
