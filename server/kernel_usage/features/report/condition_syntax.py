"""Parses a condition such as `vgprs > 100 and vgpr_spill == 0`. It is never run as code."""

from collections.abc import Sequence
from functools import cache, reduce
from itertools import islice, pairwise
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from kernel_usage.model.errors import UsageError

if TYPE_CHECKING:
    from lark import Lark

# The precedence is Python's.
_GRAMMAR = r"""
?either: both | either ("or"i | "||") both -> either
?both: negation | both ("and"i | "&&") negation -> both
?negation: test | ("not"i | "!") negation -> negated
?test: sum | sum (COMPARISON sum)+ -> compared
     | sum "in"i choices -> among | sum "not"i "in"i choices -> not_among
choices: "(" sum ("," sum)* ")"
?sum: product | sum (PLUS | MINUS) product -> calculated
?product: operand | product TIMES operand -> calculated
?operand: MINUS operand -> negative | "(" either ")"
        | SHAPE -> shape | QUOTED -> quoted | NUMBER -> number | NAME -> name
COMPARISON.2: /[<>=!]=|[<>=]/
PLUS: "+"
MINUS: "-"
TIMES: /[*\/%]/
SHAPE.2: /[0-9]+(x[0-9]+)+/
QUOTED: /"[^"]*"|'[^']*'/
NUMBER: /[0-9]{1,18}(\.[0-9]+)?(?![\w.])/
NAME: /[A-Za-z_]\w*(\.[A-Za-z_]\w*|\[[0-9]{1,4}\])*/
%ignore /\s+/
"""
_MOST_TOKENS = 400  # a condition is evaluated by recursion
_TRUTHS = {"true": True, "false": False}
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
    operands: tuple["Expression", ...]


Expression = Constant | Name | Operation


def parse_condition(text: str) -> Expression:
    """Raises a `UsageError` that says where the text stops making sense."""
    from lark import UnexpectedCharacters, UnexpectedToken  # slow, and few calls have a condition

    try:
        if len(list(islice(_parser().lex(text), _MOST_TOKENS + 1))) > _MOST_TOKENS:
            raise UsageError(f"`where` has over {_MOST_TOKENS} words and signs. Shorten it.")
        return cast(Expression, _parser().parse(text))
    except UnexpectedCharacters as error:
        problem, rest = "it cannot be read", text[error.pos_in_stream :]
    except UnexpectedToken as error:
        problem = f"it needs {_in_words(error.accepts)}"
        rest = "" if error.token.type == "$END" else text[error.token.start_pos :]
    place = f"at {rest.strip()[:30]!r}" if rest.strip() else "at its end"
    raise UsageError(f"`where` is not a condition: {problem} {place}. {_EXAMPLE}")


def _in_words(terminals: set[str]) -> str:
    words = {
        "NAME": "a name or a value",
        "LPAR": "'('",
        "RPAR": "')'",
        "OR": "'and', 'or' or an operator",
    }
    return next((text for name, text in words.items() if name in terminals), "'in'")


@cache
def _parser() -> "Lark":
    from lark import Lark

    return Lark(_GRAMMAR, start="either", parser="lalr", lexer="basic", transformer=_BUILDERS)


def _joined(operator: str, operands: Sequence[Expression]) -> Expression:
    return reduce(lambda left, right: Operation(operator, (left, right)), operands)


def _compared(parts: list[Any]) -> Expression:
    """`64 < vgprs <= 128` is two comparisons."""
    links = zip(parts[1::2], pairwise(parts[::2]), strict=True)
    return _joined(
        "and", [Operation("==" if sign == "=" else str(sign), two) for sign, two in links]
    )


def _among(parts: list[Any]) -> Expression:
    return _joined("or", [Operation("==", (parts[0], choice)) for choice in parts[1]])


def _name(text: str) -> Expression:
    return Constant(_TRUTHS[text.lower()]) if text.lower() in _TRUTHS else Name(text)


# What each rule of the grammar makes of its parts.
_BUILDERS: Any = SimpleNamespace(
    either=lambda parts: _joined("or", parts),
    both=lambda parts: _joined("and", parts),
    negated=lambda parts: Operation("not", (parts[0],)),
    compared=_compared,
    among=_among,
    not_among=lambda parts: Operation("not", (_among(parts),)),
    choices=list,
    calculated=lambda parts: Operation(str(parts[1]), (parts[0], parts[2])),
    negative=lambda parts: Operation("-", (Constant(0), parts[1])),
    shape=lambda parts: Constant(str(parts[0])),
    quoted=lambda parts: Constant(parts[0][1:-1]),
    number=lambda parts: Constant(float(parts[0]) if "." in parts[0] else int(parts[0])),
    name=lambda parts: _name(str(parts[0])),
)
