"""The addresses of an access to LDS, as one object for all accesses that have the same.

Most are the same in every workgroup and every round of a loop. So what follows from them, such as
bank conflicts and overlaps, is worked out only once.
"""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property, lru_cache, reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from kernel_usage.emulator.faults import Place, Site
from kernel_usage.emulator.formats import U32, Array
from kernel_usage.emulator.waves import LANES, Waves
from kernel_usage.isa.accesses import MemoryAccess
from kernel_usage.isa.lanes.banks import BANK_BYTES, bankings_of, serve
from kernel_usage.isa.lanes.values import Value
from kernel_usage.isa.lanes.walk import Address

_IDLE = U32(0xFFFF_FFFF)
_MOST_BYTES_KEPT = 32 << 20
_BYTES_IN_A_CYCLE = 32 * BANK_BYTES


class Cost(NamedTuple):
    """What one wave's access costs. The cycles include those that conflicts add."""

    ways: int
    cycles: int
    conflict_cycles: int


class Row:
    """The addresses of one wave."""

    def __init__(self, addresses: bytes, size: int) -> None:
        self.addresses, self.size = np.frombuffer(addresses, U32), size

    @cached_property
    def touched(self) -> int:
        """A bit for each byte."""
        starts = self.addresses[self.addresses != _IDLE]
        is_touched = np.zeros(int(starts.max(initial=0)) + self.size, bool)
        is_touched[starts[:, None] + np.arange(self.size)] = True
        return int.from_bytes(np.packbits(is_touched, bitorder="little").tobytes(), "little")


_row_of = lru_cache(maxsize=1 << 12)(Row)


@lru_cache(maxsize=1 << 12)
def _cost_of(row: Row, arch: str, reads: bool, is_atomic: bool) -> Cost | None:
    """Asks the model of `isa/lanes/banks.py`. None where that has no answer."""
    access = MemoryAccess(reads, row.size, (0,), None)
    bankings = [] if is_atomic else bankings_of(arch, "ds_read" if reads else "ds_write", access)
    lanes = sum(1 << lane for lane in np.flatnonzero(row.addresses != _IDLE).tolist())
    served, at_best = (
        serve(Address(Value(known), lanes, lanes), access, bankings, LANES)
        for known in (tuple(row.addresses.tolist()), 0)
    )
    if served.ways is None:
        return None
    if served.cycles is None or at_best.cycles is None:
        return Cost(1, -(-lanes.bit_count() * max(row.size, BANK_BYTES) // _BYTES_IN_A_CYCLE), 0)
    return Cost(served.ways, served.cycles, max(served.cycles - at_best.cycles, 0))


class Pattern:
    """`groups` has, for each set of alike workgroups, the row of each of their waves."""

    def __init__(self, groups: dict[tuple[Row | None, ...], list[int]]) -> None:
        self.groups = groups
        self.is_written = False  # all its bytes have been
        self._meetings: dict[Pattern, tuple[Array, Array] | None] = {}

    @cached_property
    def touched(self) -> int:
        """The bytes that any wave touches."""
        return reduce(or_, {row.touched for rows in self.groups for row in rows if row}, 0)

    @cached_property
    def rows(self) -> dict[int, tuple[Row | None, ...]]:
        return {group: rows for rows, groups in self.groups.items() for group in groups}

    def meetings(self, later: "Pattern") -> tuple[Array, Array] | None:
        """The pairs of waves, one of each, that touch a common byte. A wave may meet itself."""
        if later not in self._meetings:
            pairs = [*self._pairs(later)] if self.touched & later.touched else []
            self._meetings[later] = tuple(np.concatenate(pairs, axis=1)) if pairs else None
        return self._meetings[later]

    def _pairs(self, later: "Pattern") -> Iterator[Array]:
        alike: dict[tuple[tuple[Row | None, ...], ...], list[int]] = {}
        for group in self.rows.keys() & later.rows.keys():
            alike.setdefault((self.rows[group], later.rows[group]), []).append(group)
        for (firsts, seconds), groups in alike.items():
            starts = np.array(groups) * len(firsts)
            for one, first in enumerate(firsts):
                for other, second in enumerate(seconds):
                    if first and second and first.touched & second.touched:
                        yield np.stack([starts + one, starts + other])


class Patterns:
    """The patterns of one batch, and how often each instruction has used each."""

    def __init__(self, waves: Waves, waves_in_a_group: int) -> None:
        self._waves, self._each = waves, waves_in_a_group
        self._known: dict[tuple[object, ...], Pattern] = {}
        self._bytes_kept = 0
        self._uses: Counter[tuple[Place, bool, Pattern]] = Counter()
        self._row_uses: Counter[tuple[Place, bool, Row]] = Counter()

    def of(self, addresses: Array, lanes: Array | None, size: int) -> Pattern:
        """The pattern of one access by the running waves."""
        numbers, each = self._waves.numbers, self._each
        addresses = np.broadcast_to(addresses, (len(numbers), LANES))
        addresses = addresses if lanes is None else np.where(lanes, addresses, _IDLE)
        is_common = len(numbers) == self._waves.count
        is_common = is_common and bool((addresses[each:] == addresses[:-each]).all())
        data = (addresses[:each] if is_common else addresses).tobytes()
        key = (size, None if is_common else numbers.tobytes(), data)
        if key not in self._known:
            self._make_room(len(data))
            rows = [
                _row_of(data[at : at + 4 * LANES], size) for at in range(0, len(data), 4 * LANES)
            ]
            groups = (
                {(*rows,): [*range(len(numbers) // each)]} if is_common else self._grouped(rows)
            )
            self._known[key] = Pattern(dict(groups))  # type: ignore[arg-type]
        return self._known[key]

    def count(self, site: Site, pattern: Pattern, reads: bool) -> None:
        self._uses[site.place, reads, pattern] += 1

    def costs(self, arch: str) -> Iterator[tuple[Place, Cost | None, int]]:
        """Each with the number of times that a wave has paid it."""
        self._count_rows()
        for (place, reads, row), count in self._row_uses.items():
            is_atomic = not reads and not any(
                word in place.text for word in ("write", "store", "load")
            )
            yield place, _cost_of(row, arch, reads, is_atomic), count

    def _grouped(self, rows: list[Row]) -> dict[tuple[Row | None, ...], list[int]]:
        by_group: dict[int, list[Row | None]] = {}
        for number, row in zip(self._waves.numbers.tolist(), rows, strict=True):
            group, wave = divmod(number, self._each)
            by_group.setdefault(group, [None] * self._each)[wave] = row
        groups: dict[tuple[Row | None, ...], list[int]] = {}
        for group, own in by_group.items():
            groups.setdefault((*own,), []).append(group)
        return groups

    def _make_room(self, size: int) -> None:
        """Addresses that depend on data are new each time."""
        self._bytes_kept += size
        if self._bytes_kept > _MOST_BYTES_KEPT:
            self._count_rows()
            self._known, self._bytes_kept = {}, size

    def _count_rows(self) -> None:
        for (place, reads, pattern), count in self._uses.items():
            for rows, groups in pattern.groups.items():
                for row in filter(None, rows):
                    self._row_uses[place, reads, row] += count * len(groups)
        self._uses.clear()
