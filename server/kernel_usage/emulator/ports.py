"""The ways from a batch of waves to memory, LDS and scratch. The observers watch here.

An instruction first locates its addresses, which gives `Piece`s, and then loads, stores or updates
those. Values are arrays of bytes, by wave, lane and byte.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from kernel_usage.emulator.faults import Faults, Site, Unsupported
from kernel_usage.emulator.formats import I64, U8, Array
from kernel_usage.emulator.memory import IN_THIS_LAUNCH, Bytes, DeviceMemory, gather, scatter
from kernel_usage.emulator.observers.patterns import Pattern, Patterns
from kernel_usage.emulator.observers.races import Races, Role
from kernel_usage.emulator.observers.unwritten import Unwritten
from kernel_usage.emulator.observers.waits import Waits
from kernel_usage.emulator.operands import PRIVATE_BASE, SHARED_BASE
from kernel_usage.emulator.waves import LANES, Waves

# Hidden arguments that lead to services of the runtime point here.
HOST_SERVICES = 0x1000_0000_0000
_LDS_ROW = 64


class Piece(NamedTuple):
    """The part of an access that lies in one `Bytes`."""

    target: Bytes
    offsets: Array
    lanes: Array | None  # those that take part; None for all
    size: int
    start: int = 0  # among the bytes of each lane's access
    pattern: Pattern | None = None  # if it is in LDS


class Sizes(NamedTuple):
    """The waves and the memory that each workgroup of a launch has."""

    waves: int
    lds: int
    scratch: int  # for each lane


class Ports:
    """How the waves of some whole workgroups reach memory, past the observers."""

    def __init__(
        self, waves: Waves, sizes: Sizes, memory: DeviceMemory, faults: Faults, unwritten: Unwritten
    ) -> None:
        self._waves, self._sizes, self._memory, self._faults = waves, sizes, memory, faults
        self.unwritten, self.waits = unwritten, Waits(waves, faults)
        self.patterns = Patterns(waves, sizes.waves)
        lds_stride, scratch_stride = (
            -(-sizes.lds // _LDS_ROW) * _LDS_ROW,
            -(-sizes.scratch // 16) * 16,
        )
        self._lds = Bytes(waves.count // sizes.waves * lds_stride)
        self._lds_starts = (np.arange(waves.count) // sizes.waves * lds_stride)[:, None]
        self._scratch = Bytes(waves.count * LANES * scratch_stride)
        self._scratch_starts = np.arange(waves.count * LANES).reshape(-1, LANES) * scratch_stride
        self.races = Races(waves, self.waits, self._lds, faults)

    def in_memory(
        self, site: Site, addresses: Array, lanes: Array | None, size: int
    ) -> list[Piece]:
        """`addresses` are I64."""
        used = addresses if lanes is None else addresses[lanes]
        if not used.size:
            return []
        low, high = int(used.min()), int(used.max())
        if only := self._memory.holding(low, high - low + size):
            return [Piece(only, addresses - only.address, lanes, size)]
        pieces = []
        for allocation, own in self._memory.sort_out(addresses, size):
            own = own if lanes is None else own & lanes
            if allocation and own.any():
                pieces.append(Piece(allocation, addresses - allocation.address, own, size))
            elif own.any():
                self._miss_memory(site, int(addresses[own][0]), size)
        return pieces

    def in_lds(self, site: Site, addresses: Array, lanes: Array | None, size: int) -> list[Piece]:
        """`addresses` are U32."""
        lanes = self._within(site, addresses, lanes, size, self._sizes.lds, "its workgroup's LDS")
        offsets = addresses + self._lds_starts[self._waves.on]
        return [Piece(self._lds, offsets, lanes, size, 0, self.patterns.of(addresses, lanes, size))]

    def in_scratch(
        self, site: Site, addresses: Array, lanes: Array | None, size: int
    ) -> list[Piece]:
        """`addresses` are U32."""
        lanes = self._within(site, addresses, lanes, size, self._sizes.scratch, "its scratch")
        return [Piece(self._scratch, addresses + self._scratch_starts[self._waves.on], lanes, size)]

    def anywhere(self, site: Site, addresses: Array, lanes: Array | None, size: int) -> list[Piece]:
        spaces, low_halves = addresses >> 32, addresses.astype(np.uint32)
        rest, pieces = np.ones(addresses.shape, bool) if lanes is None else lanes, []
        for base, locate in ((SHARED_BASE, self.in_lds), (PRIVATE_BASE, self.in_scratch)):
            if (own := rest & (spaces == base)).any():
                pieces += locate(site, low_halves, own, size)
                rest = rest & ~own
        return pieces + self.in_memory(site, addresses, rest, size)

    def load(self, site: Site, pieces: Sequence[Piece], shape: tuple[int, ...]) -> Array:
        """Lanes that are in no piece get zeros."""
        for piece in pieces:
            self._watch(site, piece, Role.READ)
        if len(pieces) == 1 and pieces[0].size == shape[-1]:
            return self._read(site, pieces[0])
        values = np.zeros(shape, U8)
        for piece in pieces:
            values[..., piece.start : piece.start + piece.size] |= self._read(site, piece)
        return values

    def store(self, site: Site, pieces: Sequence[Piece], values: Array) -> None:
        for piece in pieces:
            own = values[..., piece.start : piece.start + piece.size]
            self._write(site, piece, own)
            self._watch(site, piece, Role.WRITE, own)

    def update(
        self,
        site: Site,
        pieces: Sequence[Piece],
        change: Callable[[Array, Array], Array],
        operands: Array,
    ) -> Array:
        """An atomic. Lanes with one address take turns, and each gets what it found there."""
        size = pieces[0].size if pieces else operands.shape[-1]
        found = np.zeros((*operands.shape[:-1], size), U8)
        for piece in pieces:
            self._watch(site, piece, Role.ATOMIC)
            for turn in _turns(piece):
                own = Piece(piece.target, piece.offsets[turn], None, size)
                found[turn] = self._read(site, own)
                self._write(site, own, change(found[turn], operands[turn]))
        return found

    def _read(self, site: Site, piece: Piece) -> Array:
        target, offsets, lanes, size, _, pattern = piece
        offsets = offsets if lanes is None else np.where(lanes, offsets, target.nothing)
        target.was_read, values = True, gather(target.data, offsets, size)
        if target.is_all_written or (pattern and pattern.is_written):
            return values
        written = gather(target.written, offsets, size)
        if written.min():
            if pattern:
                pattern.is_written = True
            return values
        where = "LDS" if target is self._lds else "scratch" if target is self._scratch else "memory"
        return self.unwritten.loaded(site, where, values, written == 0)

    def _write(self, site: Site, piece: Piece, values: Array) -> None:
        target, offsets, lanes, size, _, pattern = piece
        offsets = offsets if lanes is None else np.where(lanes, offsets, target.nowhere)
        target.before_writing()
        self.unwritten.stored(site, target, offsets, size)
        scatter(target.data, offsets, values)
        if not (pattern and pattern.is_written):
            scatter(target.written, offsets, np.full(size, IN_THIS_LAUNCH, U8))
        if pattern:
            pattern.is_written = True

    def _watch(self, site: Site, piece: Piece, role: Role, values: Array | None = None) -> None:
        if piece.pattern:
            self.patterns.count(site, piece.pattern, role is Role.READ)
            if self._sizes.waves > 1 or self.races.has_direct_loads or site.fills_lds:
                self.races.note(site, piece.pattern, role, piece.offsets, piece.lanes, values)

    def _within(
        self, site: Site, addresses: Array, lanes: Array | None, size: int, limit: int, name: str
    ) -> Array | None:
        """The lanes without those that miss it."""
        if int(addresses.max()) + size <= limit:
            return lanes
        misses = np.broadcast_to(
            addresses.astype(I64) + size > limit, (len(self._waves.numbers), LANES)
        )
        misses = misses if lanes is None else misses & lanes
        if misses.any():
            first = int(np.broadcast_to(addresses, misses.shape)[misses][0].astype(np.int32))
            detail = f"It touches {size} B at {first:,}, and {name} has {limit:,} B."
            self._faults.add("out_of_bounds", detail, site.place)
        return ~misses if lanes is None else lanes & ~misses

    def _miss_memory(self, site: Site, address: int, size: int) -> None:
        if address >> 32 == HOST_SERVICES >> 32:
            raise Unsupported("printf or malloc in a kernel")
        detail = f"It touches {size} B at {address:#x}, which is in no allocation."
        if nearest := self._memory.nearest(address):
            place = f"{address - nearest.address:,} of an allocation of {nearest.size:,} B"
            detail = f"It touches {size} B at byte {place}."
        self._faults.add("out_of_bounds", detail, site.place)


def _turns(piece: Piece) -> list[tuple[Array, Array]]:
    """The waves and lanes of each turn. No address occurs twice in one."""
    waves, lanes = np.nonzero(np.ones(piece.offsets.shape) if piece.lanes is None else piece.lanes)
    order = np.argsort(piece.offsets[waves, lanes], kind="stable")
    offsets = piece.offsets[waves, lanes][order]
    ranks = np.arange(len(offsets)) - np.searchsorted(offsets, offsets)
    by_rank = order[np.argsort(ranks, kind="stable")]
    turns = np.split(by_rank, np.cumsum(np.bincount(ranks))[:-1])
    return [(waves[turn], lanes[turn]) for turn in turns if len(turn)]
