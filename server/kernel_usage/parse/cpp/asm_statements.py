"""Finds the `asm` statements of C++ sources, with the constraints that a listing does not show."""

from __future__ import annotations

import os
import re
from functools import lru_cache
from pathlib import Path

from kernel_usage.isa.hazards.clobbers import AsmOperand, AsmStatement

_STRING = r'"(?:[^"\\\n]|\\.)*"'
_TOKEN = re.compile(rf"//[^\n]*|/\*.*?\*/|\\\r?\n|({_STRING}|\[\s*\w+\s*\]|\w+|\S)", re.DOTALL)
_START = re.compile(r"\b(?:__)?asm(?:__)?(?:\s+(?:__)?(?:volatile|inline)(?:__)?)*\s*\(")
_ESCAPE = re.compile(r"\\(\r?\n|.)")
_ESCAPED = {"n": "\n", "t": " ", "\n": "", "\r\n": ""}
_LONGEST = 1 << 16


def asm_statements_in(path: str, shown_as: str) -> list[AsmStatement]:
    """The statements whose text is written out as strings. A file that cannot be read has none."""
    try:
        return _statements(path, shown_as, os.stat(path).st_mtime_ns)
    except OSError:
        return []


@lru_cache(maxsize=1 << 14)
def _statements(path: str, shown_as: str, _modified: int) -> list[AsmStatement]:
    data = Path(path).read_bytes()
    text = data.decode(errors="replace") if b"asm" in data else ""
    statements = []
    for start in _START.finditer(text):
        template, *lists = _parts(text, start.end())
        if template and all(token[0] == '"' for token in template):
            body = "".join(token[1:-1] for token in template)
            body = _ESCAPE.sub(lambda escape: _ESCAPED.get(escape[1], escape[1]), body)
            operands = [operand for tokens in lists[:2] for operand in _operands(tokens)]
            line = text.count("\n", 0, start.start()) + 1
            statements.append(AsmStatement(body, operands, f"{shown_as}:{line}"))
    return statements


def _parts(text: str, position: int) -> list[list[str]]:
    """The tokens between the statement's colons, without the operands' expressions."""
    parts: list[list[str]] = [[]]
    depth = 0
    for found in _TOKEN.finditer(text, position, position + _LONGEST):
        token = found[1]
        depth += (token == "(") - (token == ")")
        if depth < 0:
            return parts
        if token == ":" and not depth:
            parts.append([])
        elif token and not depth and token != ")":
            parts[-1].append(token)
    return [[]]


def _operands(tokens: list[str]) -> list[AsmOperand]:
    operands, name = [], None
    for token in tokens:
        if token[0] == "[":
            name = token.strip("[ ]")
        elif token[0] == '"':
            operands.append(AsmOperand(name, token[1:-1]))
            name = None
    return operands
