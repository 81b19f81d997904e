"""Splits a CMake file into its commands. Nothing is evaluated here."""

from __future__ import annotations

import re
from typing import NamedTuple

_TOKEN = re.compile(
    r"""
      \#\[(?P<comment_fence>=*)\[ .*? \](?P=comment_fence)\]
    | \#[^\n]*
    | \[(?P<fence>=*)\[ (?P<bracketed>.*?) \](?P=fence)\]
    | "(?P<quoted> [^"\\]* (?:\\.[^"\\]*)* )"
    | (?P<parenthesis> [()] )
    | (?P<word> (?: [^\s()\#"\\]+ | \\. | "[^"\n]*" )+ )
    """,
    re.VERBOSE | re.DOTALL,
)


class Command(NamedTuple):
    """One call, such as `add_library(name a.cpp)`."""

    name: str  # in lower case, since CMake ignores the case of command names
    arguments: tuple[str, ...]  # without their quotes; inner parentheses are arguments too
    line: int
    module: str | None = None  # if it stands in an included file; `line` is then the include's


def parse_commands(text: str) -> list[Command]:
    """The commands in their order, without comments. A command that never ends is left out."""
    commands = []
    name, line, counted_to = "", 1, 0
    arguments: list[str] = []
    depth = 0
    for token in _TOKEN.finditer(text):
        if token.group().startswith("#"):
            continue
        parenthesis = token["parenthesis"]
        if depth == 0 and parenthesis == "(":
            depth, arguments = 1, []
        elif depth == 0:
            name = token.group().lstrip("\ufeff").lower()
            line += text.count("\n", counted_to, token.start())
            counted_to = token.start()
        elif depth == 1 and parenthesis == ")":
            depth = 0
            commands.append(Command(name, tuple(arguments), line))
        else:
            depth += (parenthesis == "(") - (parenthesis == ")")
            arguments.append(token[token.lastgroup or 0])
    return commands
