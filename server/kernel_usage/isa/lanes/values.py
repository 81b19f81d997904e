"""What a 32-bit register holds in each lane of a workgroup, as far as the code alone tells.

A value has a known part for each lane, and may have an unknown part that is the same in all
lanes of a wave, such as a kernel argument. Where even that cannot be said, the value is None.
Sums are taken not to wrap round, which holds for addresses.
"""

from __future__ import annotations

import operator
from functools import lru_cache, partial
from itertools import repeat
from typing import Callable, NamedTuple, Tuple, Union

WORD = 0xFFFF_FFFF
GUESSES = 64
Lanes = Union[int, Tuple[int, ...]]  # one number stands for all lanes

# An unknown is named by a random number, and a sum of unknowns by the sum of those. So equal
# names mean equal unknowns, however they were computed.
NAMES = (1 << 61) - 1


class Value(NamedTuple):
    """`known`, plus the unknown called `unknown` (0 for none), whose low `zeros` bits are 0."""

    known: Lanes
    unknown: int = 0
    zeros: int = 32
    # The names of a further unknown that differs between lanes. Only `Striding` makes these.
    strided: tuple[int, ...] | None = None

    @property
    def constant(self) -> int | None:
        """Its number, if that is known and the same in all lanes."""
        return self.known if isinstance(self.known, int) and not self.unknown else None


def unknown(*origin: object, zeros: int = 0) -> Value:
    """A value that all lanes of a wave share. The same `origin` gives the same unknown."""
    return Value(0, hash(origin) % NAMES or 1, zeros) if zeros < 32 else Value(0)


def from_lanes(lanes: tuple[int, ...]) -> Value:
    return Value(lanes[0] if lanes.count(lanes[0]) == len(lanes) else lanes)


@lru_cache(maxsize=1 << 12)
def each(function: Callable[..., int], *operands: Lanes) -> Lanes:
    """The function's result in each lane."""
    if all(isinstance(one, int) for one in operands):
        return function(*operands) & WORD
    columns = [repeat(one) if isinstance(one, int) else one for one in operands]
    return from_lanes(tuple([result & WORD for result in map(function, *columns)])).known


def is_uniform(lanes: Lanes, wave_size: int) -> bool:
    """Whether the lanes of each wave agree."""
    return isinstance(lanes, int) or all(
        lanes[start : start + wave_size].count(lanes[start]) == wave_size
        for start in range(0, len(lanes), wave_size)
    )


def trailing_zeros(lanes: Lanes) -> int:
    """The low bits that are 0 in every lane."""
    numbers = {lanes} if isinstance(lanes, int) else set(lanes)
    return min((number & -number).bit_length() - 1 if number else 32 for number in numbers)


class Arithmetic:
    """The operations that keep what is known of a value with an unknown part."""

    def __init__(self, wave_size: int) -> None:
        self._wave_size = wave_size

    def is_uniform(self, value: Value) -> bool:
        """Whether the lanes of each wave agree."""
        return not value.strided and is_uniform(value.known, self._wave_size)

    def any(self, function: Callable[..., int], *values: Value) -> Value | None:
        """A function of which nothing more is known."""
        if not any(value.unknown for value in values):
            return Value(each(function, *(value.known for value in values)))
        return unknown(function, values) if all(map(self.is_uniform, values)) else None

    def bit_by_bit(self, function: Callable[..., int], *values: Value) -> Value | None:
        """A function whose every bit comes from the same bit of each operand."""
        return self.any(function, *values)

    def add(self, one: Value, other: Value) -> Value:
        name = (one.unknown + other.unknown) % NAMES
        zeros = min(one.zeros, other.zeros) if name else 32
        return Value(each(operator.add, one.known, other.known), name, zeros)

    def subtract(self, one: Value, other: Value) -> Value:
        """The first less the second."""
        negated = Value(each(operator.neg, other.known), -other.unknown % NAMES, other.zeros)
        return self.add(one, negated)

    def multiply(self, one: Value, other: Value) -> Value | None:
        """The low half of their product. A lane's number times an unknown stride is None."""
        value, factor = (other, one) if one.constant is not None else (one, other)
        zeros = min(trailing_zeros(factor.known), factor.zeros)
        if factor.constant is not None and value.unknown and value.zeros + zeros < 32:
            known = each(operator.mul, value.known, factor.known)
            return Value(
                known, value.unknown * signed(factor.constant) % NAMES, value.zeros + zeros
            )
        if factor.constant is not None or not (one.unknown or other.unknown):
            return Value(each(operator.mul, one.known, other.known))
        if not (self.is_uniform(one) and self.is_uniform(other)):
            return None
        return unknown("*", one, other, zeros=zeros + min(trailing_zeros(value.known), value.zeros))

    def shift_left(self, value: Value, bits: Value) -> Value | None:
        """Only the low five bits of the count matter."""
        if bits.constant is None:
            return self.any(_shifted_left, value, bits)
        return self.multiply(value, Value(1 << (bits.constant & 31)))

    def shift_right(self, value: Value, bits: Value, is_signed: bool = False) -> Value | None:
        """The unknown part must lose no bit that is set."""
        function, count = _shifted_signed if is_signed else _shifted_right, bits.constant
        if count is None or not value.unknown or value.zeros < count:
            return self.any(function, value, bits)
        rest = unknown(function, value.unknown, count, zeros=value.zeros - count)
        return rest._replace(known=each(_shifted_signed, value.known, count))

    def bitwise(
        self, function: Callable[[int, int], int], one: Value, other: Value
    ) -> Value | None:
        """And, or, or xor. Below the zeros of the unknown parts, all bits are known."""
        if not (one.unknown or other.unknown):
            return Value(each(function, one.known, other.known))
        value, bits = (one, other) if one.unknown else (other, one)
        low = (1 << min(one.zeros, other.zeros)) - 1
        lows = each(operator.and_, each(function, one.known, other.known), low)
        highs = [each(operator.and_, part.known, WORD & ~low) for part in (value, bits)]
        is_and = function is operator.and_
        if not bits.unknown and highs[1] == (WORD & ~low if is_and else 0):
            return value._replace(known=each(operator.or_, highs[0], lows))
        if is_and and bits.constant is not None and self.is_uniform(Value(highs[0])):
            zeros = trailing_zeros(highs[1])
        elif is_and and not bits.unknown and highs[1] == 0:
            zeros = 32
        elif all(self.is_uniform(Value(high)) for high in highs):
            zeros = low.bit_length()
        else:
            return None
        origin = (function, value.unknown, bits.unknown, *highs)
        return unknown(*origin, zeros=zeros)._replace(known=lows)

    def in_bounds(self, one: Value, other: Value) -> Value | None:
        """The one of two values that an access would use, if the other only switches it off."""
        return None

    def either(self, one: Value, other: Value, *origin: object) -> Value | None:
        """One of the two, the same for all lanes of a wave."""
        if one == other:
            return one
        distance = each(operator.sub, one.known, other.known)
        if not is_uniform(distance, self._wave_size):
            return None
        zeros = min(one.zeros, other.zeros, trailing_zeros(distance))
        return unknown(*origin, zeros=zeros)._replace(known=one.known)


class Guessing(Arithmetic):
    """Puts in a number for an unknown whose bits are mixed with those of a lane.

    Over all `GUESSES`, each unknown takes every value from -32 to 31 times its step.
    """

    def __init__(self, wave_size: int, guess: int) -> None:
        super().__init__(wave_size)
        self._guess = guess

    def shift_right(self, value: Value, bits: Value, is_signed: bool = False) -> Value | None:
        shift = super().shift_right
        return shift(value, bits, is_signed) or shift(self._guessed(value), bits, is_signed)

    def bitwise(
        self, function: Callable[[int, int], int], one: Value, other: Value
    ) -> Value | None:
        combine = partial(super().bitwise, function)
        return combine(one, other) or combine(self._guessed(one), self._guessed(other))

    def bit_by_bit(self, function: Callable[..., int], *values: Value) -> Value | None:
        return self.any(function, *values) or self.any(function, *map(self._guessed, values))

    def _guessed(self, value: Value) -> Value:
        name = hash(value.unknown)
        number = signed(self._guess * (name | 1) + (name >> 8), 6) << value.zeros
        return Value(each(operator.add, value.known, number)) if value.unknown else value


def signed(number: int, bits: int = 32) -> int:
    """The low bits as a number in two's complement."""
    number &= (1 << bits) - 1
    return number - (number >> (bits - 1) << bits)


def _shifted_left(number: int, bits: int) -> int:
    return number << (bits & 31)


def _shifted_right(number: int, bits: int) -> int:
    return number >> (bits & 31)


def _shifted_signed(number: int, bits: int) -> int:
    return signed(number) >> (bits & 31)
