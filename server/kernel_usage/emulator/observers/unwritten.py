"""Notes where a kernel reads what nobody wrote, and can put garbage there.

Compiled code reads such registers and padding all the time, and throws them away. So each such read
is only a *suspect*. `device.py` runs the launch again with garbage at the suspects, and there is a
fault only if the results differ.
"""

from collections.abc import Iterator, Set
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from kernel_usage.emulator.faults import Place, Site
from kernel_usage.emulator.formats import U8, U32, Array
from kernel_usage.emulator.memory import Bytes
from kernel_usage.emulator.waves import FIRST_AGPR, LANES, Waves
from kernel_usage.isa.hazards.counters import register_names, register_set
from kernel_usage.isa.operands import Registers

# By turns NaN, which spoils a product with 0, and a huge number, which spoils a maximum.
_GARBAGE = np.array([0xFF, 0x7B], U8)
_ROW_OF = {
    register_set([Registers(file, number, 1)]): first + number
    for file, first in (("v", 0), ("a", FIRST_AGPR))
    for number in range(FIRST_AGPR)
}
_WORK_ITEM = register_set([Registers("v", 0, 1)])


class Suspect(NamedTuple):
    """An instruction that reads LDS, scratch, memory or a register that nobody wrote."""

    place: Place
    where: str
    register: int = 0

    def __str__(self) -> str:
        return register_names(self.register) or self.where


@dataclass
class Probe:
    """What one run of a launch is to do about suspects, and what it has found."""

    garbage_at: Set[Suspect] = frozenset()
    watched: tuple[Bytes, int] | None = None  # one byte
    suspects: dict[Suspect, None] = field(default_factory=dict)
    store: Place | None = None  # the last one to the watched byte


class Unwritten:
    """`registers` are those that some lane has not written yet."""

    def __init__(self, waves: Waves, probe: Probe) -> None:
        self._waves, self._probe = waves, probe
        self._all_lanes = waves.exec.copy()
        self._lanes: dict[int, Array] = {}  # that lack each register, if some have it
        self.registers = sum(_ROW_OF) & ~_WORK_ITEM
        for suspect in probe.garbage_at:
            if suspect.register:
                garbage = _GARBAGE[np.arange(LANES) % 2].astype(U32) * 0x0101_0101
                waves.v[_ROW_OF[suspect.register]] = garbage

    def check(self, site: Site) -> None:
        """Call this before an instruction that names some of `registers`."""
        waves, on = self._waves, self._waves.on
        for register in _each(site.reads & self.registers):
            if (self._lanes.get(register, self._all_lanes)[on] & waves.exec).any():
                self._probe.suspects[Suspect(site.place, "a register", register)] = None
                self.registers &= ~register
        if waves.lanes is None and len(waves.numbers) == waves.count:
            self.registers &= ~site.writes
        for register in _each(site.writes & self.registers):
            lanes = self._lanes.setdefault(register, self._all_lanes.copy())
            lanes[on] &= ~waves.exec
            if not lanes.any():
                self.registers &= ~register

    def loaded(self, site: Site, where: str, values: Array, is_unwritten: Array) -> Array:
        """The values of a load that has met unwritten bytes."""
        suspect = Suspect(site.place, where)
        self._probe.suspects[suspect] = None
        if suspect not in self._probe.garbage_at:
            return values
        garbage = _GARBAGE[np.arange(values.shape[-2]) % 2, None]
        return np.where(is_unwritten, garbage, values)

    def stored(self, site: Site, target: Bytes, offsets: Array, size: int) -> None:
        watched = self._probe.watched
        if watched and watched[0] is target:
            is_hit = (offsets <= watched[1]) & (offsets + size > watched[1])
            self._probe.store = site.place if is_hit.any() else self._probe.store


def _each(registers: int) -> Iterator[int]:
    while registers:
        lowest = registers & -registers
        registers ^= lowest
        yield lowest
