"""Finds races on LDS, and reads of LDS that a load straight into it may not have filled yet.

    wave 0: ds_write  ...  s_waitcnt  s_barrier
    wave 1:                           s_barrier  ds_read      no race

Two waves race if they touch a common byte, one of them writes it, and nothing orders them. Only a
barrier does that, and only for accesses that were waited for before it. So an access stays *open*
until then, and each new one is held against the open ones. That does not depend on the order in
which the emulator runs the waves, nor on the values coming out wrong.

Waves that all write the same values, and then read what they wrote themselves, do no harm. Nor does
a read that is in flight at a barrier, unless the write follows at once: see `isa/hazards/races.py`.
"""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from kernel_usage.emulator.faults import Faults, Site
from kernel_usage.emulator.formats import Array
from kernel_usage.emulator.memory import Bytes, gather
from kernel_usage.emulator.observers.patterns import Pattern
from kernel_usage.emulator.observers.waits import Ticket, Waits
from kernel_usage.emulator.waves import Waves


class Role(Enum):
    READ = auto()
    WRITE = auto()
    ATOMIC = auto()


@dataclass
class _Open:
    """One instruction with one pattern, as the waves ran it last."""

    site: Site
    pattern: Pattern
    role: Role
    ticket: Ticket
    is_open: Array  # for each wave
    waves: Array  # the numbers of those that ran it; the arrays below have a row for each
    offsets: Array
    lanes: Array | None
    values: Array | None
    has_passed_a_barrier: Array  # for each wave


class Races:
    def __init__(self, waves: Waves, waits: Waits, lds: Bytes, faults: Faults) -> None:
        self._waves, self._waits, self._lds, self._faults = waves, waits, lds, faults
        self._reads: dict[tuple[Site, Pattern], _Open] = {}
        self._writes: dict[tuple[Site, Pattern], _Open] = {}
        self.has_direct_loads = False

    def note(
        self,
        site: Site,
        pattern: Pattern,
        role: Role,
        offsets: Array,
        lanes: Array | None,
        values: Array | None,
    ) -> None:
        """A write has been done, and has these `values`."""
        ticket, waves = self._waits.latest, self._waves.numbers
        is_open, nowhere = ticket.numbers > 0, np.zeros(self._waves.count, bool)
        new = _Open(site, pattern, role, ticket, is_open, waves, offsets, lanes, values, nowhere)
        self.has_direct_loads |= site.fills_lds
        if role is Role.READ:
            earlier = [*self._writes.values()]
            self._reads[site, pattern] = new
        else:
            earlier = [*self._writes.values(), *self._reads.values(), new]
            self._writes[site, pattern] = new
        for old in earlier:
            if meetings := old.pattern.meetings(pattern):
                self._judge(old, new, *meetings)

    def pass_barrier(self, has_passed: Array) -> None:
        """`has_passed` has a truth value for each wave. Those of a workgroup pass together."""
        for accesses in (self._reads, self._writes):
            for key, one in list(accesses.items()):
                one.is_open &= ~has_passed | self._waits.is_in_flight(one.ticket)
                one.has_passed_a_barrier |= has_passed
                if not one.is_open.any():
                    del accesses[key]

    def _judge(self, old: _Open, new: _Open, firsts: Array, seconds: Array) -> None:
        places = old.site.place, new.site.place
        if old.role is new.role is Role.ATOMIC or self._faults.has("lds_race", *places):
            return
        is_open, is_same_wave = old.is_open[firsts], firsts == seconds
        if old.site.fills_lds and not new.site.fills_lds:
            is_early = self._waits.is_in_flight(old.ticket)[firsts] & is_open & is_same_wave
            if is_early.any():
                detail = "These bytes of LDS are used before any wait covers their load."
                self._faults.add("missing_wait", detail, *places)
        races = is_open & ~is_same_wave
        if old.role is Role.READ:
            is_over = ~self._waits.is_in_flight(old.ticket) & (old.ticket.numbers > 0)
            races &= ~(old.has_passed_a_barrier[firsts] & (is_over[seconds] | new.site.fills_lds))
        firsts, seconds = firsts[races], seconds[races]
        if len(firsts) and not self._is_harmless(old, new, firsts, seconds):
            self._faults.add("lds_race", self._in_words(old, new, firsts[0], seconds[0]), *places)

    def _is_harmless(self, old: _Open, new: _Open, firsts: Array, seconds: Array) -> bool:
        if old.values is not None and new.values is not None:
            differs = (
                gather(self._lds.data, self._used(old), old.values.shape[-1]) != old.values
            ).any(-1)
            differs = differs if old.lanes is None else differs & old.lanes
            return not differs[np.isin(old.waves, firsts)].any()
        if Role.ATOMIC in (old.role, new.role):
            return False
        pairs = zip(firsts.tolist(), seconds.tolist(), strict=True)
        readers = firsts if old.role is Role.READ else seconds
        return all(
            not _common_bytes(old, new, *pair) & ~self._bytes_written_by(reader)
            for pair, reader in zip(pairs, readers.tolist(), strict=True)
        )

    def _used(self, access: _Open) -> Array:
        lanes = access.lanes
        return (
            access.offsets if lanes is None else np.where(lanes, access.offsets, self._lds.nothing)
        )

    def _bytes_written_by(self, wave: int) -> int:
        touched = 0
        for one in self._writes.values():
            if one.is_open[wave] and one.role is Role.WRITE:
                touched |= _bytes_of(one, wave)
        return touched

    def _in_words(self, old: _Open, new: _Open, first: int, second: int) -> str:
        common, each = _common_bytes(old, new, first, second), len(next(iter(old.pattern.groups)))
        verbs = ["reads" if one.role is Role.READ else "writes" for one in (old, new)]
        cause = (
            "There is a barrier between them, but the first is not waited for before it."
            if old.has_passed_a_barrier[first]
            else "There is no barrier between them."
        )
        return (
            f"Wave {first % each} {verbs[0]} byte {(common & -common).bit_length() - 1:,} of LDS, "
            f"and wave {second % each} {verbs[1]} it. {cause}"
        )


def _bytes_of(access: _Open, wave: int) -> int:
    each = len(next(iter(access.pattern.groups)))
    row = access.pattern.rows[wave // each][wave % each]
    return row.touched if row else 0


def _common_bytes(old: _Open, new: _Open, first: int, second: int) -> int:
    return _bytes_of(old, first) & _bytes_of(new, second)
