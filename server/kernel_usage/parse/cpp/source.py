"""Reads C++ source text without preprocessing it. Each step keeps every character in its place."""

from __future__ import annotations

import re
from bisect import bisect_right
from functools import cached_property

ANONYMOUS = "(anonymous namespace)"

_COMMENT_OR_TEXT = re.compile(
    r"""//[^\n]*|/\*.*?\*/|"(?:[^"\\\n]|\\.)*"|'(?<!\w')(?:[^'\\\n]|\\.)'""", re.DOTALL
)
_DIRECTIVE = re.compile(r"#((?:[^\n\\]+|\\.)*)", re.DOTALL)
_CONDITIONAL = re.compile(r"^[ \t]*#[ \t]*(if|elif|else|endif)(.*)", re.MULTILINE)
_CONSTANT_CONDITION = re.compile(r"if[ \t]+[01]\b")
# Shifts, arrows and comparisons come first, so that they are not taken for brackets.
_PUNCTUATION = re.compile(r"<<|<=|->| >= |(?<=[\w)]) < |[<>(){}\[\],;]")
_BRACE = re.compile(r"[{}]")
_NAMESPACE_HEAD = re.compile(r"\bnamespace\b\s*(?:\w+\s*::\s*)*(\w*)\s*$")
_CLASS_HEAD = re.compile(r"\b(?:struct|class|union)\s+(\w+)\s*(?:final\b\s*)?(?:[:<][^;]*)?$")
_LINKAGE_HEAD = re.compile(r"\bextern\s*$")
_LONGEST_HEAD = 4000


class SourceText:
    """One file."""

    def __init__(self, text: str) -> None:
        text = _COMMENT_OR_TEXT.sub(lambda found: _blank(found[0]), text)
        # What `#if 0` turns off counts as a comment.
        self.without_comments = _without_dead_branches(text)
        # A directive leaves its `#`, which shows that the code around it may be conditional.
        self.code = _DIRECTIVE.sub(lambda found: "#" + _blank(found[1]), self.without_comments)

    def line_at(self, position: int) -> int:
        """The first line is 1."""
        return self.code.count("\n", 0, position) + 1

    def scope_at(self, position: int) -> str:
        """The name of the innermost namespace or class; empty outside all, and `?` if unknown."""
        brace = self._brace_around(position)
        if brace is None:
            return ""
        head = self._head_of(brace)
        if namespace := _NAMESPACE_HEAD.search(head):
            return namespace[1] or ANONYMOUS
        if _LINKAGE_HEAD.search(head):
            return self.scope_at(brace)
        owner = _CLASS_HEAD.search(head)
        return owner[1] if owner else "?"

    def is_outside_bodies(self, position: int) -> bool:
        """Whether the position is in no class and no function."""
        brace = self._brace_around(position)
        return brace is None or _NAMESPACE_HEAD.search(self._head_of(brace)) is not None

    def declaration_around(self, position: int) -> str:
        """The start of the outermost one: up to its body, or to the position if that is first."""
        while not self.is_outside_bodies(position):
            position = self._brace_around(position) or 0
        return self.code[max(self.code.rfind(end, 0, position) for end in ";{}") + 1 : position]

    def list_at(self, opening: int) -> tuple[list[str], int] | None:
        """The items of the list whose bracket is at `opening`, and the position after its end."""
        spans, end = self.spans_at(opening) or (None, 0)
        return (
            None if spans is None else ([" ".join(self.code[a:b].split()) for a, b in spans], end)
        )

    def spans_at(self, opening: int) -> tuple[list[tuple[int, int]], int] | None:
        """As `list_at`, with where each item starts and ends."""
        items, start, depth, round_depth = [], opening + 1, 1, 0
        for found in _PUNCTUATION.finditer(self.code, start):
            mark = found[0]
            if mark == ";":
                return None
            if mark in ("(", "[", "{"):
                round_depth += 1
            elif round_depth:
                round_depth -= mark in (")", "]", "}")
            elif mark == "<":
                depth += 1
            elif mark in (">", "}"):
                depth -= 1
            if depth == 0 or (mark == "," and depth == 1 and not round_depth):
                item = self.code[start : found.start()]
                first = found.start() - len(item.lstrip())
                items.append((first, first + len(item.strip())))
                start = found.end()
            if depth == 0:
                return ([] if len(items) == 1 and not item.strip() else items), start
        return None

    def _head_of(self, brace: int) -> str:
        before = self.code[max(0, brace - _LONGEST_HEAD) : brace]
        return before[max(map(before.rfind, ";{}")) + 1 :]

    def _brace_around(self, position: int) -> int | None:
        places, innermost = self._braces
        return innermost[bisect_right(places, position - 1)]

    @cached_property
    def _braces(self) -> tuple[list[int], list[int | None]]:
        """Where each brace is; and before the first and after each, which one is open."""
        places: list[int] = []
        innermost: list[int | None] = [None]
        opened: list[int] = []
        for brace in _BRACE.finditer(self.code):
            if brace[0] == "{":
                opened.append(brace.start())
            elif opened:
                opened.pop()
            places.append(brace.start())
            innermost.append(opened[-1] if opened else None)
        return places, innermost


def _without_dead_branches(text: str) -> str:
    """Blanks the branches under a condition of 0, and those after one of 1."""
    if not _CONSTANT_CONDITION.search(text):
        return text
    pieces, position = [], 0
    branches: list[tuple[bool, bool]] = []  # of each open #if: is it dead, and are all later ones?
    for found in _CONDITIONAL.finditer(text):
        keyword, condition = found[1], found[2].strip()
        before = text[position : found.start()]
        pieces += [_blank(before) if any(dead for dead, _ in branches) else before, found[0]]
        position = found.end()
        is_settled = branches.pop()[1] if keyword != "if" and branches else False
        if keyword != "endif":
            branches.append((is_settled or condition == "0", is_settled or condition == "1"))
    return "".join(pieces) + text[position:]


def _blank(text: str) -> str:
    if "\n" not in text:
        return " " * len(text)
    return "\n".join(" " * len(line) for line in text.split("\n"))
