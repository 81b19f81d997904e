"""How many bytes in a row the neighbouring lanes of a global access touch."""

import operator
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from itertools import repeat
from typing import NamedTuple

from kernel_usage.isa.accesses import MemoryAccess
from kernel_usage.isa.amd import Function
from kernel_usage.isa.control_flow import OutOfSteps
from kernel_usage.isa.lanes.launch import Launch
from kernel_usage.isa.lanes.values import NAMES, Arithmetic, Value, signed, trailing_zeros
from kernel_usage.isa.lanes.walk import Walker

_OUT_OF_RANGE = 0x7FFF_FFFF  # CK turns a buffer access off with such an offset


class Striding(Arithmetic):
    """Also follows a lane's number times an unknown stride, by giving each lane's share a name.

    Lanes with equal names lie in one row, and their known parts tell how far apart.
    """

    def __init__(self, launch: Launch) -> None:
        super().__init__(launch.wave_size)
        self._lanes = launch.waves * launch.wave_size

    def any(self, function: Callable[..., int], *values: Value) -> Value | None:
        """Lanes that put the same in get the same out."""
        if plain := super().any(function, *values):
            return plain
        inputs = zip(repeat(hash(function)), *map(self._names, values))
        return Value(0, 1, 0, tuple([hash(lane) % NAMES for lane in inputs]))

    def add(self, one: Value, other: Value) -> Value:
        total = super().add(one, other)
        names = one.strided or other.strided
        if one.strided and other.strided:
            names = tuple(
                [(a + b) % NAMES for a, b in zip(one.strided, other.strided, strict=True)]
            )
        zeros = min(one.zeros, other.zeros)
        return Value(total.known, total.unknown or 1, zeros, names) if names else total

    def subtract(self, one: Value, other: Value) -> Value:
        negated = super().subtract(Value(0), other)
        names = other.strided and tuple([-name % NAMES for name in other.strided])
        return self.add(one, negated._replace(strided=names))

    def multiply(self, one: Value, other: Value) -> Value | None:
        value, factor = (other, one) if one.constant is not None else (one, other)
        product = super().multiply(one, other)
        if product and not product.unknown:
            return product
        if product and value.strided and factor.constant is not None:
            times = signed(factor.constant)
            return product._replace(strided=tuple([n * times % NAMES for n in value.strided]))
        zeros = sum(min(trailing_zeros(part.known), part.zeros) for part in (one, other))
        names = map(operator.mul, self._names(one), self._names(other))
        return product or Value(0, 1, min(zeros, 31), tuple([name % NAMES for name in names]))

    def shift_right(self, value: Value, bits: Value, is_signed: bool = False) -> Value | None:
        if value.strided:
            return self.any(operator.rshift, value, bits)
        return super().shift_right(value, bits, is_signed)

    def bitwise(
        self, function: Callable[[int, int], int], one: Value, other: Value
    ) -> Value | None:
        if not (one.strided or other.strided):
            return super().bitwise(function, one, other) or self.any(function, one, other)
        wide, small = (one, other) if one.strided else (other, one)
        room = 1 << min(wide.zeros, trailing_zeros(wide.known))
        most = small.known if isinstance(small.known, int) else max(small.known)
        is_a_sum = function is operator.or_ and not small.unknown and most < room
        return self.add(one, other) if is_a_sum else self.any(function, one, other)

    def in_bounds(self, one: Value, other: Value) -> Value | None:
        is_off = [0 <= (value.constant or 0) - _OUT_OF_RANGE <= 2 for value in (one, other)]
        return other if is_off[0] else one if is_off[1] else None

    def either(self, one: Value, other: Value, *origin: object) -> Value | None:
        """Rows stay rows, as long as both values have the same ones."""
        if one == other or not (one.strided or other.strided):
            return super().either(one, other, *origin)
        joined = super().either(one._replace(strided=None), other._replace(strided=None), *origin)
        rows = [_rows(value.strided or (0,) * self._lanes) for value in (one, other)]
        return joined and joined._replace(
            unknown=joined.unknown or 1, strided=_rows(tuple(zip(*rows, strict=True)))
        )

    def _names(self, value: Value) -> list[int]:
        """For each lane, a number that stands for its whole value."""
        known = repeat(value.known) if isinstance(value.known, int) else value.known
        shares = zip(known, value.strided or (0,) * self._lanes, strict=False)
        return [signed(part) + value.unknown + share for part, share in shares]


def _rows(names: tuple[object, ...]) -> tuple[int, ...]:
    """New names, which depend only on which lanes have equal ones."""
    first: dict[object, int] = {}
    return tuple([hash((first.setdefault(name, lane),)) % NAMES for lane, name in enumerate(names)])


class Row(NamedTuple):
    """The bytes in a row that one wave touches in one access."""

    bytes: int  # the most that it touches without a gap
    lanes: int  # that take part, counted up to 2


def contiguous_bytes(
    function: Function, launch: Launch, accesses: Mapping[int, MemoryAccess]
) -> dict[int, Row | None]:
    """For each access, the longest row in the wave and the round where that is shortest."""
    found: dict[int, list[Row | None]] = {at: [] for at in accesses}
    try:
        visits = Walker(function, launch, accesses).visits(Striding(launch), rounds=1)
    except OutOfSteps:
        visits = []
    # Most accesses share their lanes' tuples, and hashing those would take as long as all else.
    known: dict[tuple[int, ...], list[Row | None]] = {}
    for visit in visits:
        for at, (value, lanes, usual_lanes, _) in visit.addresses.items():
            if value is None or lanes != usual_lanes:
                found[at].append(None)
                continue
            key = id(value.known), id(value.strided), lanes, (size := accesses[at].size)
            if key not in known:
                known[key] = _rows_of(value.known, value.strided, lanes, size, launch.wave_size)
            found[at] += known[key]
    return {at: _shortest(rows) for at, rows in found.items()}


def _shortest(rows: Iterable[Row | None]) -> Row | None:
    """A lone lane has no neighbours to arrange, so it counts only if all are alone."""
    distinct = set(rows)
    if None in distinct:
        return None
    return min(filter(None, distinct), key=lambda row: (-row.lanes, row.bytes), default=None)


@lru_cache(maxsize=1 << 10)  # most accesses differ only in a part that all lanes share
def _rows_of(
    known: int | tuple[int, ...],
    names: tuple[int, ...] | None,
    lane_mask: int,
    size: int,
    wave_size: int,
) -> list[Row | None]:
    rows: list[Row | None] = []
    for start in range(0, lane_mask.bit_length(), wave_size):
        lanes = [lane for lane in range(start, start + wave_size) if lane_mask >> lane & 1]
        places = [known if isinstance(known, int) else signed(known[lane]) for lane in lanes]
        row_of = _rows(tuple([names[lane] if names else 0 for lane in lanes]))
        if lanes:
            longest = _longest_row(tuple([place - places[0] for place in places]), row_of, size)
            rows.append(None if longest is None else Row(longest, min(len(lanes), 2)))
    return rows


@lru_cache(maxsize=1 << 10)
def _longest_row(places: tuple[int, ...], row_of: tuple[int, ...], size: int) -> int | None:
    """Of the runs of lanes that leave no gap. None if each lane is a stride from the next."""
    if len(places) > 1 and all(map(operator.ne, row_of, row_of[1:])):
        return None
    longest = size
    for first, start in enumerate(places):
        seen, low, high = {start}, start, start
        for place, row in zip(places[first:], row_of[first:], strict=True):
            if row != row_of[first] or (place - start) % size:
                break
            seen.add(place)
            low, high = min(low, place), max(high, place)
            if high - low + size == size * len(seen):
                longest = max(longest, size * len(seen))
    return longest
