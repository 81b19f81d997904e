"""Tests kernels against a condition. What is unknown makes a test undecided, and never true."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kernel_usage.features.report.condition_syntax import (
    Constant,
    Expression,
    Name,
    parse_condition,
)
from kernel_usage.features.report.kernel_values import (
    TEXT_FIELDS,
    Getter,
    Value,
    getter_for,
    is_field,
    typed,
    unknown_name,
)
from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.patterns import matches
from kernel_usage.model.words import plural
from kernel_usage.parameters.names import SHAPE

_ON_NUMBERS: dict[str, Callable[[float, float], Value]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": lambda left, right: left / right if right else None,
    "%": lambda left, right: left % right if right else None,
}
_VALUES_SHOWN = 5


@dataclass(frozen=True)
class Sifted:
    """The kernels that meet a condition, and those for which it cannot be decided."""

    meeting: list[Kernel]
    undecided: list[Kernel]
    warnings: list[str]


class Condition:
    """A `where`, with its names looked up among some kernels."""

    def __init__(self, text: str, kernels: Sequence[Kernel]) -> None:
        self._kernels = kernels
        self.getters: dict[str, Getter] = {}  # for the fields and parameters that it names
        self._evaluate = self._bound(parse_condition(text))

    def test(self, kernel: Kernel) -> bool | None:
        """None if the answer depends on something that is unknown."""
        return _truth(self._evaluate(kernel))

    def sift(self) -> Sifted:
        results = [(kernel, self.test(kernel)) for kernel in self._kernels]
        meeting = [kernel for kernel, result in results if result]
        undecided = [kernel for kernel, result in results if result is None]
        if not undecided:
            return Sifted(meeting, undecided, [])
        first = undecided[0]
        unknown = [name for name, getter in self.getters.items() if getter(first) is None]
        cause = f"has no known {', '.join(unknown)}" if unknown else "gives a division by zero"
        warning = (
            f"`where` cannot be decided for {plural(len(undecided), 'kernel')}, left out here: "
            f"{first.label}, for one, {cause}."
        )
        return Sifted(meeting, undecided, [warning])

    def ranges(self) -> str:
        """The values that its names take, which shows why no kernel meets it."""
        return "; ".join(
            f"{name} is {_range_in_words(values)}"
            for name, getter in self.getters.items()
            if name not in ("kernel", "name")  # these run to thousands of characters
            if (values := [v for v in dict.fromkeys(map(getter, self._kernels)) if v is not None])
        )

    def _bound(self, expression: Expression) -> Getter:
        if isinstance(expression, Constant):
            return lambda kernel: expression.value
        if isinstance(expression, Name):
            getter = self._look_up(expression.text)
            if getter is None:
                raise unknown_name(expression.text, "where", self._kernels)
            return getter
        sign, operands = expression
        left = self._bound(operands[0])
        if sign == "not":
            return lambda kernel: _negated(_truth(left(kernel)))
        if sign in ("==", "!="):
            equals = self._equality(left, *operands)
            return equals if sign == "==" else lambda kernel: _negated(_truth(equals(kernel)))
        right = self._bound(operands[1])
        if sign in ("and", "or"):
            return lambda kernel: _combined(sign, left, right, kernel)
        return lambda kernel: _calculated(sign, left(kernel), right(kernel))

    def _equality(self, left: Getter, subject: Expression, other: Expression) -> Getter:
        """The right side may be a bare word, as in `arch == gfx942` or `GemmSpec == Default`."""
        if isinstance(subject, Name) and isinstance(other, Name):
            is_text = subject.text in TEXT_FIELDS
            if is_text or (not is_field(subject.text) and self._look_up(other.text) is None):
                other = Constant(other.text)
        right = self._bound(other)
        return lambda kernel: _equal(left(kernel), right(kernel))

    def _look_up(self, name: str) -> Getter | None:
        getter = self.getters.get(name) or getter_for(name, self._kernels)
        if getter:
            self.getters[name] = getter
        return getter


def _range_in_words(values: list[float | str]) -> str:
    numbers = [value for value in values if not isinstance(value, str)]
    if len(numbers) == len(values) > 2:
        return f"{min(numbers):,} to {max(numbers):,}"
    words = [str(value).lower() if isinstance(value, bool) else str(value) for value in values]
    return ", ".join([*words[:_VALUES_SHOWN], "…"] if len(words) > _VALUES_SHOWN else words)


def _truth(value: Value) -> bool | None:
    if isinstance(value, str):
        raise UsageError(f"`where` has {value[:60]!r} where it needs a test. Compare it with ==.")
    return None if value is None else bool(value)


def _negated(truth: bool | None) -> bool | None:
    return None if truth is None else not truth


def _combined(sign: str, left: Getter, right: Getter, kernel: Kernel) -> bool | None:
    """One side can decide alone: a false one for `and`, and a true one for `or`."""
    deciding = sign == "or"
    first = _truth(left(kernel))
    second = deciding if first is deciding else _truth(right(kernel))
    if second is deciding:
        return deciding
    return None if None in (first, second) else not deciding


def _calculated(sign: str, left: Value, right: Value) -> Value:
    if isinstance(left, str) or isinstance(right, str):
        text = left if isinstance(left, str) else str(right)
        remedy = (
            "Take one of its numbers, as in Tile[0]" if SHAPE.fullmatch(text) else "Use == or !="
        )
        raise UsageError(f"{sign} in `where` needs numbers, and got {text[:60]!r}. {remedy}.")
    try:
        return None if left is None or right is None else _ON_NUMBERS[sign](left, right)
    except OverflowError:
        raise UsageError("A number in `where` is too large. Use smaller ones.") from None


def _equal(left: Value, right: Value) -> bool | None:
    if left is None or right is None:
        return None
    if isinstance(left, str) and isinstance(right, str):
        return matches(right, left) if "*" in right or "?" in right else left == right
    left, right = (typed(side) if isinstance(side, str) else side for side in (left, right))
    if isinstance(right, str) and not SHAPE.fullmatch(right):
        raise UsageError(
            f"`where` compares the number {left} with {right[:60]!r}, which is neither a number "
            "nor a parameter of these kernels. Check its spelling."
        )
    return left == right
