"""Evaluates the arithmetic that hand-written assembly has in place of numbers."""

from __future__ import annotations

import ast
import operator
import re
from functools import cached_property
from typing import Callable

_DEFINITION = re.compile(
    r"^[ \t]*(?:\.(?:set|equ)[ \t]+([\w.$]+)[ \t]*,|([\w.$]+)[ \t]*=)([^\n;]+)", re.MULTILINE
)
_NAME = re.compile(r"(?<![\w.$])[A-Za-z_.$][\w.$]*")
_ARITHMETIC = re.compile(r"[\w.$ \t()+*/-]{1,200}")
_NUMBERS_ONLY = re.compile(r"(?:0x[0-9a-fA-F]+\b|[0-9]+\b|[ \t()+*/-])+")
# The assembler and Python rank shifts and bit operations differently, so those are not read.
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
}
_MAX_NESTING = 20
_MAX_VALUE = 1 << 32


class Symbols:
    """The symbols that an assembly file defines with `.set`, `.equ` or `=`."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._values: dict[str, int | None] = {}

    def evaluate(self, expression: str, nesting: int = 0) -> int | None:
        """The value of a count or size, or None if only an assembler could tell it."""
        expression = expression.strip()
        if not _ARITHMETIC.fullmatch(expression) or nesting > _MAX_NESTING:
            return None
        numbers = _NAME.sub(lambda name: str(self._value_of(name.group(), nesting)), expression)
        if not _NUMBERS_ONLY.fullmatch(numbers):
            return None
        try:
            value = _calculate(ast.parse(numbers, mode="eval").body)
        except (SyntaxError, ValueError, ZeroDivisionError, MemoryError):
            return None  # old Pythons answer deep brackets with a MemoryError
        return value if 0 <= value < _MAX_VALUE else None

    def _value_of(self, name: str, nesting: int) -> int | None:
        if name not in self._values:
            self._values[name] = None  # ends a definition that refers to itself
            definitions = self._definitions.get(name, set())
            # A symbol that is set again, such as a register counter, depends on where it is used.
            if len(definitions) == 1:
                self._values[name] = self.evaluate(min(definitions), nesting + 1)
        return self._values[name]

    @cached_property
    def _definitions(self) -> dict[str, set[str]]:
        definitions: dict[str, set[str]] = {}
        for set_name, assigned_name, expression in _DEFINITION.findall(self._text):
            definitions.setdefault(set_name or assigned_name, set()).add(expression.strip())
        return definitions


def _calculate(node: ast.expr) -> int:
    if isinstance(node, ast.Constant) and isinstance(node.value, int):
        return node.value
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        return _OPERATORS[type(node.op)](_calculate(node.left), _calculate(node.right))
    raise ValueError("not plain arithmetic")
