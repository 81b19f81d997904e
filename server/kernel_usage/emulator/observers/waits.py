"""Finds a register that is used before the wait for its load.

The emulator does each load at once. Here it stays in flight for as long as the hardware may let it,
which is until a wait covers it. `isa/hazards/counters.py` has the rules.
"""

from collections import deque
from typing import NamedTuple

import numpy as np

from kernel_usage.emulator.faults import Faults, Site
from kernel_usage.emulator.formats import I64, U64, Array
from kernel_usage.emulator.waves import ALL_LANES, Waves
from kernel_usage.isa.hazards.counters import LDS, SCALAR, VECTOR, capacity, register_names

_GENERATION = 9
_LONG_QUEUE = 128


class Ticket(NamedTuple):
    """The place of an access in each wave's queue; 0 for a wave that did not issue it."""

    counter: str
    numbers: Array


class _Flight(NamedTuple):
    site: Site
    ticket: Ticket
    lanes: Array  # a U64 for each wave


class Waits:
    """`registers` has all that some wave may be waiting for."""

    def __init__(self, waves: Waves, faults: Faults) -> None:
        self._waves, self._faults = waves, faults
        self._issued = {name: np.zeros(waves.count, I64) for name in (VECTOR, LDS, SCALAR)}
        self._done = {name: np.zeros(waves.count, I64) for name in self._issued}
        self._flights: dict[str, deque[_Flight]] = {name: deque() for name in self._issued}
        self.registers = 0
        self.latest = Ticket(VECTOR, np.zeros(waves.count, I64))

    def issue(self, site: Site, counter: str) -> None:
        """Counts an access that the running waves are about to make."""
        waves, issued = self._waves, self._issued[counter]
        issued[waves.on] += 1
        numbers = np.zeros(waves.count, I64)
        numbers[waves.on] = issued[waves.on]
        self.latest = Ticket(counter, numbers)
        if site.is_load:
            lanes = np.full(waves.count, ALL_LANES, U64)
            if waves.lanes is not None and counter != SCALAR:
                lanes[waves.on] = waves.exec
            flights = self._flights[counter]
            if len(flights) > _LONG_QUEUE:
                flights = deque(one for one in flights if self.is_in_flight(one.ticket).any())
            flights.append(_Flight(site, self.latest, lanes))
            self._flights[counter], self.registers = flights, self.registers | site.writes

    def wait(self, counts: dict[str, int]) -> None:
        """The running waves wait until at most so many accesses are in flight."""
        on, has_landed = self._waves.on, False
        for counter, count in counts.items():
            if counter == SCALAR and count:  # scalar loads finish in any order
                continue
            done, flights = self._done[counter], self._flights[counter]
            done[on] = np.maximum(done[on], self._issued[counter][on] - count)
            while flights and (flights[0].ticket.numbers <= done).all():
                flights.popleft()
                has_landed = True
        if has_landed:
            self.registers = 0
            for flights in self._flights.values():
                for flight in flights:
                    self.registers |= flight.site.writes

    def is_in_flight(self, ticket: Ticket) -> Array:
        """A truth value for each wave. A wave stalls before its counter would overflow."""
        counter, numbers = ticket
        done = self._done[counter]
        if counter != SCALAR:
            done = np.maximum(done, self._issued[counter] - capacity(counter, _GENERATION))
        result: Array = numbers > done
        return result

    def check(self, site: Site) -> None:
        """Call this before an instruction that names some of `registers`."""
        on = self._waves.on
        for counter, flights in self._flights.items():
            # A later load into the same registers lands after the earlier one.
            named = site.reads if site.is_load else site.reads | site.writes
            for load, ticket, lanes in flights:
                if not load.writes & named or self._faults.has(
                    "missing_wait", load.place, site.place
                ):
                    continue
                is_early = self.is_in_flight(ticket)[on]
                if counter != SCALAR:
                    is_early &= lanes[on] & self._waves.exec != 0
                if is_early.any():
                    verb = "read" if load.writes & site.reads else "overwritten"
                    what = register_names(load.writes & named)
                    detail = f"{what} is {verb} before any wait covers its load."
                    self._faults.add("missing_wait", detail, load.place, site.place)
