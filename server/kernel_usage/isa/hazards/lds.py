"""Finds reads of LDS that a load straight into LDS may not have filled yet.

Such loads are meant to stay in flight while another buffer is read, so the addresses decide.
"""

from __future__ import annotations

from functools import lru_cache, reduce
from operator import or_
from typing import Dict, Iterator, NamedTuple, Tuple

from kernel_usage.isa.accesses import MemoryAccess, lds_access
from kernel_usage.isa.amd import Function
from kernel_usage.isa.hazards.counters import capacity
from kernel_usage.isa.hazards.paths import SOME_PATHS, Paths
from kernel_usage.isa.lanes.launch import Launch
from kernel_usage.isa.lanes.values import Lanes
from kernel_usage.isa.lanes.walk import Address, Visit, Walker

_LARGEST_LDS = 1 << 19
_SOME_COUNTS = "it depends on how many later accesses are still counted at a wait"


class Race(NamedTuple):
    """A read that a load is still in flight at. Places are indices in the function."""

    load_at: int
    read_at: int
    counter: str
    later: int  # a wait for this count, just before the read, would cover the load
    doubt: str | None


class _Flight(NamedTuple):
    counter: str
    later: int = 0  # accesses since that are sure to finish after it
    perhaps_later: int = 0  # those on some paths only, or that may finish before it
    doubt: str | None = None


_Touch = Tuple[int, Address]  # an instruction, with its address in one round
_Flights = Dict[_Touch, _Flight]


class LdsSearch:
    """`races` are those in which the addresses overlap. Raises OutOfSteps."""

    def __init__(self, function: Function, paths: Paths, launch: Launch) -> None:
        self._function, self._paths, self._launch = function, paths, launch
        self.races: list[Race] = []
        self.obstacle: str | None = None  # why there may be more
        accesses = {at: lds_access(one) for at, one in enumerate(function.instructions)}
        visits = Walker(function, launch, {at: one for at, one in accesses.items() if one}).visits()
        self._touches = {touch for visit in visits for touch in visit.addresses.items()}
        self._fewest_waves, self._most_waves = self._possible_waves()
        meetings = list(self._meetings(visits))
        # What all further rounds have in common is vaguer, and adds only the pairs that are new.
        in_exact_rounds = {(load[0], read[0]) for load, read, _, is_exact in meetings if is_exact}
        found: dict[tuple[int, int], Race] = {}
        for load, read, flight, is_exact in meetings:
            pair = load[0], read[0]
            is_news = (is_exact or pair not in in_exact_rounds) and not (
                pair in found and flight.doubt
            )
            if is_news and self._overlap(load, read):
                found[pair] = Race(*pair, flight.counter, flight.later, flight.doubt)
        self.races = list(found.values())

    def _meetings(self, visits: list[Visit]) -> Iterator[tuple[_Touch, _Touch, _Flight, bool]]:
        """Each load that is in flight at each read, and whether that is in an exact round."""
        at_end: list[_Flights] = []
        for visit in visits:
            flights = _joined([at_end[number] for number in sorted(visit.after)])
            block = self._function.flow.blocks[visit.block]
            for index in range(block.start, block.end):
                address = visit.addresses.get(index)
                if address and self._access(index).reads:
                    for load, flight in flights.items():
                        yield load, (index, address), flight, visit.is_exact
                elif flights or address:
                    flights = self._after(index, flights)
                    access = self._paths.step(index).access
                    if address and access and access.fills_lds:
                        if address.value and address.value.unknown and not visit.is_exact:
                            address = address._replace(value=None)  # it differs in each round
                        flights[index, address] = _Flight(access.counters[0])
            returns = self._function.instructions[block.end - 1].text.startswith("s_set")
            if flights and returns and not block.successors:
                self.obstacle = "a function returns with a load into LDS in flight"
            at_end.append(flights)

    def _after(self, index: int, flights: _Flights) -> _Flights:
        if self._function.instructions[index].kind in ("vector", "matrix", "scalar", "label"):
            return flights
        _, _, access, waits, is_understood = self._paths.step(index)
        if not is_understood:
            self.obstacle = self._paths.obstacle_at(index)
            return {}
        going_on = {}
        for load, flight in flights.items():
            count = waits.get(flight.counter) if waits else None
            if access and flight.counter in access.counters:
                kind = "later" if access.is_in_order else "perhaps_later"
                flight = flight._replace(**{kind: getattr(flight, kind) + 1})
                count = capacity(flight.counter, self._paths.generation)
            if count is None or count > flight.later + flight.perhaps_later:
                going_on[load] = flight
            elif count > flight.later:
                going_on[load] = flight._replace(doubt=_SOME_COUNTS)
        return going_on

    def _overlap(self, load: _Touch, read: _Touch) -> bool:
        """False also where that cannot be told, which `obstacle` then says."""
        filled, wanted = load[1].value, read[1].value
        if filled is None or wanted is None or filled.unknown != wanted.unknown:
            # A kernel reads only LDS that was filled, so with one load there is no other buffer.
            fillers = {index for index, _ in self._touches if not self._access(index).reads}
            is_sole = fillers == {load[0]} and not self._function.instructions[load[0]].loop_depth
            if is_sole and self._launch.size:
                return True
            self._cannot_tell(load, read, "their addresses are not known")
        elif self._bytes(load, self._fewest_waves) & self._bytes(read, self._fewest_waves):
            return True
        elif self._bytes(load, self._most_waves) & self._bytes(read, self._most_waves):
            self._cannot_tell(load, read, "they meet only in a larger workgroup")
        return False

    def _cannot_tell(self, load: _Touch, read: _Touch, reason: str) -> None:
        loading, reading = (self._function.instructions[one[0]].text for one in (load, read))
        self.obstacle = self.obstacle or f"'{loading}' is in flight at '{reading}', and {reason}"

    def _possible_waves(self) -> tuple[int, int]:
        """A launch may have fewer waves than the kernel allows. But they all stay inside its
        LDS, and there are enough of them to fill what they read."""
        size, wave_size, lds_bytes = self._launch[:3]
        known = [one for one in self._touches if one[1].value and not one[1].value.unknown]
        reads = [one for one in known if self._access(one[0]).reads]
        fills = [one for one in self._touches if not self._access(one[0]).reads]

        def touched(touches: list[_Touch], waves: int) -> int:
            return reduce(or_, (self._bytes(touch, waves) for touch in touches), 0)

        most = -(-(size or 1) // wave_size)
        while lds_bytes and most > 1 and touched(known, most) >> lds_bytes:
            most -= 1
        if not set(fills) <= set(known):
            return 1, most
        enough = (n for n in range(1, most) if not touched(reads, n) & ~touched(fills, n))
        return next(enough, most), most

    def _bytes(self, touch: _Touch, waves: int) -> int:
        """A bit for each byte that the first waves touch, counted from the unknown part."""
        index, (value, lanes, _) = touch
        assert value is not None
        access = self._access(index)
        row = _row(value.known, lanes & (1 << waves * self._launch.wave_size) - 1, access.size)
        margin = _LARGEST_LDS if value.unknown else 0
        shifted = (row << margin + offset >> _LARGEST_LDS for offset in access.offsets)
        return reduce(or_, shifted)

    def _access(self, index: int) -> MemoryAccess:
        access = lds_access(self._function.instructions[index])
        assert access is not None
        return access


@lru_cache(maxsize=256)
def _row(addresses: Lanes, lanes: int, size: int) -> int:
    """Bit `_LARGEST_LDS` is address 0, since an offset may lift an address from below that."""
    numbers = [addresses] * lanes.bit_length() if isinstance(addresses, int) else addresses
    starts = {n + _LARGEST_LDS & 0xFFFF_FFFF for at, n in enumerate(numbers) if lanes >> at & 1}
    bits = bytearray(_LARGEST_LDS // 4)
    for start in starts:
        if start < 2 * _LARGEST_LDS:
            bits[start >> 3] |= 1 << (start & 7)
    first_bytes = int.from_bytes(bits, "little")
    return reduce(or_, (first_bytes << byte for byte in range(size)))


def _joined(arriving: list[_Flights]) -> _Flights:
    flights: _Flights = {}
    for load in {load: None for one in arriving for load in one}:
        forms = [one[load] for one in arriving if load in one]
        later = min(form.later for form in forms)
        most = max(form.later + form.perhaps_later for form in forms)
        doubts = [form.doubt for form in forms] + [SOME_PATHS] * (len(forms) < len(arriving))
        flights[load] = _Flight(
            forms[0].counter, later, most - later, next(filter(None, doubts), None)
        )
    return flights
