"""Parses a condition such as `vgprs > 100 and vgpr_spill == 0`. It is never run as code."""

from __future__ import annotations

import re
from typing import Callable, NamedTuple, Union

from kernel_usage.model.errors import UsageError

_MOST_TOKENS = 400
_MOST_NESTED = 40
_TOKEN = re.compile(
    r"""\s*(?:
      (?P<text> \d+(?:x\d+)+ | "[^"]*" | '[^']*' )
    | (?P<number> \d{1,18} (?:\.\d+)? ) (?![\w.])
    | (?P<name> [A-Za-z_]\w* (?: \.[A-Za-z_]\w* | \[\d{1,4}\] )* )
    | (?P<mark> [<>=!]= | && | \|\| | [-+*/%<>=!(),] )
    )""",
    re.VERBOSE | re.ASCII,
)
_SPELLINGS = {"&&": "and", "||": "or", "!": "not", "=": "=="}
_WORDS = ("and", "or", "not", "in")
_TRUTHS = {"true": True, "false": False}
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_EXAMPLE = "Write such as: vgprs > 100 and vgpr_spill == 0"


class Constant(NamedTuple):
    """A number, a truth value, a quoted text or a shape such as `128x64`."""

    value: float | str


class Name(NamedTuple):
    """A field or a parameter; or, on the right of `==`, perhaps a word such as `gfx942`."""

    text: str


class Operation(NamedTuple):
    """An operator with its one or two operands."""

    operator: str
    operands: tuple[Expression, ...]


Expression = Union[Constant, Name, Operation]


def parse_condition(text: str) -> Expression:
    """Raises a `UsageError` that says where the text stops making sense."""
    return _Parser(text).whole()


class _Token(NamedTuple):
    start: int
    mark: str | None = None
    operand: Constant | Name | None = None


class _Parser:
    """One method for each level of precedence, which is Python's."""

    def __init__(self, text: str) -> None:
        self._text, self._next, self._nested = text, 0, 0
        self._tokens: list[_Token] = []
        position = 0
        while found := _TOKEN.match(text, position):
            self._tokens.append(_token(found))
            position = found.end()
        if text[position:].strip():
            raise self._error(position, "it cannot be read")
        if len(self._tokens) > _MOST_TOKENS:
            raise UsageError(f"`where` has over {_MOST_TOKENS} words and signs. Shorten it.")
        self._tokens.append(_Token(len(text)))

    def whole(self) -> Expression:
        condition = self._either()
        if self._next < len(self._tokens) - 1:
            raise self._expected("'and', 'or' or an operator")
        return condition

    def _either(self) -> Expression:
        return self._row(("or",), self._both)

    def _both(self) -> Expression:
        return self._row(("and",), self._negation)

    def _negation(self) -> Expression:
        if self._take("not"):
            return Operation("not", (self._negation(),))
        return self._comparison()

    def _comparison(self) -> Expression:
        left = self._sum()
        if self._take("not"):
            self._require("in")
            return Operation("not", (self._membership(left),))
        if self._take("in"):
            return self._membership(left)
        links: list[Expression] = []  # `64 < vgprs <= 128` is two comparisons
        while operator := self._take(*_COMPARISONS):
            right = self._sum()
            links.append(Operation(operator, (left, right)))
            left = right
        return _joined("and", links) if links else left

    def _membership(self, left: Expression) -> Expression:
        self._require("(")
        choices = [self._sum()]
        while self._take(","):
            choices.append(self._sum())
        self._require(")")
        return _joined("or", [Operation("==", (left, choice)) for choice in choices])

    def _sum(self) -> Expression:
        return self._row(("+", "-"), self._product)

    def _product(self) -> Expression:
        return self._row(("*", "/", "%"), self._operand)

    def _operand(self) -> Expression:
        if self._take("-"):
            return Operation("-", (Constant(0), self._operand()))
        if self._take("("):
            self._nested += 1
            if self._nested > _MOST_NESTED:
                raise UsageError(f"`where` nests over {_MOST_NESTED} parentheses. Simplify it.")
            inner = self._either()
            self._require(")")
            self._nested -= 1
            return inner
        operand = self._tokens[self._next].operand
        if operand is None:
            raise self._expected("a name or a value")
        self._next += 1
        return operand

    def _row(self, operators: tuple[str, ...], operand: Callable[[], Expression]) -> Expression:
        left = operand()
        while operator := self._take(*operators):
            left = Operation(operator, (left, operand()))
        return left

    def _take(self, *marks: str) -> str | None:
        mark = self._tokens[self._next].mark
        if mark not in marks:
            return None
        self._next += 1
        return mark

    def _require(self, mark: str) -> None:
        if not self._take(mark):
            raise self._expected(repr(mark))

    def _expected(self, what: str) -> UsageError:
        return self._error(self._tokens[self._next].start, f"it needs {what}")

    def _error(self, position: int, problem: str) -> UsageError:
        rest = self._text[position:].strip()
        place = f"at {rest[:30]!r}" if rest else "at its end"
        return UsageError(f"`where` is not a condition: {problem} {place}. {_EXAMPLE}")


def _token(found: re.Match[str]) -> _Token:
    start, written = found.start(), found[0].strip()
    if found["text"]:
        return _Token(start, operand=Constant(written if written[0].isdigit() else written[1:-1]))
    if found["number"]:
        return _Token(start, operand=Constant(float(written) if "." in written else int(written)))
    if found["mark"] or written.lower() in _WORDS:
        return _Token(start, mark=_SPELLINGS.get(written, written.lower()))
    truth = _TRUTHS.get(written.lower())
    return _Token(start, operand=Name(written) if truth is None else Constant(truth))


def _joined(operator: str, operands: list[Expression]) -> Expression:
    joined = operands[0]
    for operand in operands[1:]:
        joined = Operation(operator, (joined, operand))
    return joined
