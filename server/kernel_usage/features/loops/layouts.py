"""Searches for a padding and an XOR swizzle that suit all the accesses of one LDS buffer.

    float tile[32][32]      written by rows: 1 way      read by columns: 32 ways
    pad 1 element a row     1 way                       1 way, and 128 B more
    column ^= row % 32      1 way                       1 way

A buffer is a set of accesses whose bytes overlap. Each layout moves their addresses, and the banks
then serve them again. One is offered only if no access gets worse, and the worst gets better.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import NamedTuple

from kernel_usage.answers.answer import Model, Omittable
from kernel_usage.isa.accesses import MemoryAccess, lds_access
from kernel_usage.isa.instructions import Instruction
from kernel_usage.isa.lanes.banks import (
    BANK_BYTES,
    Banking,
    Served,
    alignment_of,
    bankings_of,
    serve,
)
from kernel_usage.isa.lanes.launch import Launch
from kernel_usage.isa.lanes.values import Value, signed
from kernel_usage.isa.lanes.walk import Address
from kernel_usage.kernels.amd_occupancy import explain_kernel
from kernel_usage.model.kernel import Kernel

_SHORTEST_ROW, _LONGEST_PADDING = 32, 128
_LARGEST_SHARE = 4  # a padding is at most a quarter of its row
_MOST_PATTERNS = 12  # of a buffer's accesses; a pipeline repeats a few at many offsets
_OPERAND_BITS = re.compile(r"x\d+x\d+(?:_\d+b)?_?[a-z]+(\d+)")


class Padding(Model):
    """`bytes` more after every `row_bytes`. The others are None in a run of an earlier release."""

    bytes: int
    row_bytes: int
    elements: Omittable[int] = None
    row_elements: Omittable[int] = None
    ways: Omittable[int] = None  # the most that any access of the buffer then has
    lds_added: Omittable[int] = None
    occupancy: Omittable[int] = None  # with that


class Swizzle(Model):
    """A row is cut into pieces, and piece `n` of row `r` moves to `n ^ (r % rows)`."""

    row_elements: int
    piece_elements: int
    rows: int
    ways: int


class _Access(NamedTuple):
    at: int
    places: tuple[int, ...]  # of each lane, at one of the instruction's offsets
    address: Address
    access: MemoryAccess
    bankings: Sequence[Banking]
    ways: int

    @property
    def span(self) -> tuple[int, int]:
        active = [p for lane, p in enumerate(self.places) if self.address.lanes >> lane & 1]
        return min(active, default=0), max(active, default=0) + self.access.size


class Layouts:
    """Searches paddings and swizzles for some LDS accesses of one function."""

    def __init__(
        self,
        kernel: Kernel,
        launch: Launch,
        instructions: Sequence[Instruction],
        served: Mapping[int, Served],
    ) -> None:
        self._kernel, self._launch = kernel, launch
        self._instructions, self._served = instructions, served
        self._cures = cache(self._search)

    def cures_for(self, at: int) -> tuple[Padding | None, Swizzle | None]:
        """The layouts of the buffer that this access touches."""
        own = (n for n, buffer in enumerate(self._buffers) if any(one.at == at for one in buffer))
        return next(map(self._cures, own), (None, None))

    @cached_property
    def _buffers(self) -> list[list[_Access]]:
        buffers: list[list[_Access]] = []
        end = 0
        for (first, last), one in sorted(
            ((a.span, a) for a in self._accesses()), key=lambda p: p[0]
        ):
            if not buffers or first >= end:
                buffers.append([])
                end = last
            buffers[-1].append(one)
            end = max(end, last)
        return buffers

    def _accesses(self) -> Iterator[_Access]:
        for at, (ways, _, address, _) in self._served.items():
            instruction = self._instructions[at]
            access, known = (
                lds_access(instruction),
                address and address.value and address.value.known,
            )
            if access and address and ways and isinstance(known, tuple):
                bankings = bankings_of(self._launch.arch, instruction.text, access)
                for offset in access.offsets:
                    places = tuple(signed(place) + offset for place in known)
                    yield _Access(
                        at, places, address, access._replace(offsets=(0,)), bankings, ways
                    )

    def _search(self, number: int) -> tuple[Padding | None, Swizzle | None]:
        buffer = self._buffers[number]
        start, end = buffer[0].span[0], max(one.span[1] for one in buffer)
        piece = max(BANK_BYTES, *(alignment_of(one.access) for one in buffer))
        element = self._element_bytes(min(one.access.size for one in buffer))
        worst = max(one.ways for one in buffer)
        telling = _telling(buffer)

        def ways_with(move: Callable[[int], int]) -> int:
            """`worst` if any access gets worse."""
            most = 1
            for one in telling:
                moved = Value(tuple([move(place - start) for place in one.places]))
                address = one.address._replace(value=moved)
                ways = serve(address, one.access, one.bankings, self._launch.wave_size).ways
                if ways is None or ways > one.ways or ways >= worst:
                    return worst
                most = max(most, ways)
            return most

        rows = [row for row in _row_lengths(telling, self._launch.wave_size) if row % piece == 0]
        paddings = [
            (ways_with(partial(_padded, row, pad)), pad / row, pad, row)
            for row in rows
            if row % (self._loaded_at_once or 1) == 0
            for pad in range(piece, min(_LONGEST_PADDING, row // _LARGEST_SHARE) + 1, piece)
        ]
        swizzles = [
            (ways_with(partial(_swizzled, row, piece, 1 << bits)), 1 << bits, row)
            for row in (rows if not self._loaded_at_once else ())
            for bits in range(1, 7)
            if row % (piece << bits) == 0
        ]
        padding = swizzle = None
        if paddings and min(paddings)[0] < worst:
            ways, _, pad, row = min(paddings)
            added = -(-(end - start) // row) * pad
            padding = Padding(
                bytes=pad,
                row_bytes=row,
                elements=pad // element,
                row_elements=row // element,
                ways=ways,
                lds_added=added,
                occupancy=self._waves_with(added),
            )
        if swizzles and min(swizzles)[0] < worst:
            ways, count, row = min(swizzles)
            swizzle = Swizzle(
                row_elements=row // element, piece_elements=piece // element, rows=count, ways=ways
            )
        return padding, swizzle

    @cached_property
    def _loaded_at_once(self) -> int:
        """A load straight into LDS fills that many bytes in a row, which must stay together."""
        accesses = filter(None, map(lds_access, self._instructions))
        return max((one.stride for one in accesses), default=0) * self._launch.wave_size

    def _element_bytes(self, narrowest: int) -> int:
        """The size of its matrix instructions' operands, or else a word."""
        shapes = self._kernel.code["matrix"] if self._kernel.code else {}
        bits = _OPERAND_BITS.search(next(iter(shapes), ""))
        return min(max(int(bits[1]) // 8, 1) if bits else BANK_BYTES, narrowest)

    def _waves_with(self, added: int) -> int | None:
        kernel = self._kernel
        padded = explain_kernel(replace(kernel, lds_size=(kernel.lds_size or 0) + added))
        return min(padded.occupancy, kernel.occupancy or padded.occupancy) if padded else None


def _padded(row: int, padding: int, place: int) -> int:
    return place + place // row * padding


def _swizzled(row: int, piece: int, rows: int, place: int) -> int:
    number, column = divmod(place, row)
    return number * row + (column ^ number % rows * piece)


def _telling(buffer: Sequence[_Access]) -> list[_Access]:
    """The worst first, so that most layouts fail at once. Each kind has a few of its offsets."""
    kinds: dict[object, list[_Access]] = {}
    for one in sorted(buffer, key=lambda one: -one.ways):
        kinds.setdefault((one.access.size, one.access.reads, one.address), []).append(one)
    each = max(_MOST_PATTERNS // len(kinds), 2)
    return [one for some in kinds.values() for one in some[:: -(-len(some) // each)]]


def _row_lengths(accesses: Sequence[_Access], wave_size: int) -> list[int]:
    """A row is taken to be the distance between two lanes that conflict, or a few of those."""
    lanes = [1 << bit for bit in range(wave_size.bit_length() - 1)]
    conflicting = [one.places for one in accesses if one.ways > 1]
    distances = {abs(places[lane] - places[0]) for places in conflicting for lane in lanes}
    return sorted(distance for distance in distances if distance >= _SHORTEST_ROW)
