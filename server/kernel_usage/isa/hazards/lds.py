"""Finds reads of LDS that a load straight into LDS may not have filled yet.

Such loads are meant to stay in flight while another buffer is read, so the addresses decide.
"""

from __future__ import annotations

from typing import Dict, Iterator, NamedTuple

from kernel_usage.isa.hazards.counters import capacity
from kernel_usage.isa.hazards.footprints import Footprints, Touch
from kernel_usage.isa.hazards.paths import SOME_PATHS, Paths
from kernel_usage.isa.lanes.walk import Visit

_SOME_COUNTS = "it depends on how many later accesses are still counted at a wait"


class EarlyRead(NamedTuple):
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


_Flights = Dict[Touch, _Flight]


class LdsSearch:
    """`reads` are those in which the addresses overlap. Raises OutOfSteps."""

    def __init__(self, footprints: Footprints, paths: Paths) -> None:
        self._footprints, self._function, self._paths = footprints, footprints.function, paths
        self.reads: list[EarlyRead] = []
        self.obstacle: str | None = None  # why there may be more
        meetings = list(self._meetings(footprints.visits))
        # What all further rounds have in common is vaguer, and adds only the pairs that are new.
        in_exact_rounds = {(load[0], read[0]) for load, read, _, is_exact in meetings if is_exact}
        found: dict[tuple[int, int], EarlyRead] = {}
        for load, read, flight, is_exact in meetings:
            pair = load[0], read[0]
            is_news = (is_exact or pair not in in_exact_rounds) and not (
                pair in found and flight.doubt
            )
            if is_news and self._overlap(load, read):
                found[pair] = EarlyRead(*pair, flight.counter, flight.later, flight.doubt)
        self.reads = list(found.values())

    def _meetings(self, visits: list[Visit]) -> Iterator[tuple[Touch, Touch, _Flight, bool]]:
        """Each load that is in flight at each read, and whether that is in an exact round."""
        at_end: list[_Flights] = []
        for visit in visits:
            flights = _joined([at_end[number] for number in sorted(visit.after)])
            block = self._function.flow.blocks[visit.block]
            for index in range(block.start, block.end):
                address = visit.addresses.get(index)
                if address and self._footprints.accesses[index].reads:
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

    def _overlap(self, load: Touch, read: Touch) -> bool:
        """False also where that cannot be told, which `obstacle` then says."""
        filled, wanted = load[1].value, read[1].value
        if filled is None or wanted is None or filled.unknown != wanted.unknown:
            # A kernel reads only LDS that was filled, so with one load there is no other buffer.
            fillers = {
                index
                for index, _ in self._footprints.touches
                if not self._footprints.accesses[index].reads
            }
            is_sole = fillers == {load[0]} and not self._function.instructions[load[0]].loop_depth
            if is_sole and self._footprints.launch.size:
                return True
            self._cannot_tell(load, read, "their addresses are not known")
        elif self._meet(load, read, self._footprints.fewest_waves):
            return True
        elif self._meet(load, read, self._footprints.most_waves):
            self._cannot_tell(load, read, "they meet only in a larger workgroup")
        return False

    def _cannot_tell(self, load: Touch, read: Touch, reason: str) -> None:
        loading, reading = (self._function.instructions[one[0]].text for one in (load, read))
        self.obstacle = self.obstacle or f"'{loading}' is in flight at '{reading}', and {reason}"

    def _meet(self, load: Touch, read: Touch, waves: int) -> bool:
        touched = self._footprints.of_first_waves
        return bool(touched(load, waves) & touched(read, waves))


def _joined(arriving: list[_Flights]) -> _Flights:
    flights: _Flights = {}
    for load in {load: None for one in arriving for load in one}:
        forms = [one[load] for one in arriving if load in one]
        later = min(form.later for form in forms)
        most = max(form.later + form.perhaps_later for form in forms)
        doubts = [form.doubt for form in forms]
        if len(forms) < len(arriving):
            doubts.append(SOME_PATHS)
        flights[load] = _Flight(
            forms[0].counter, later, most - later, next(filter(None, doubts), None)
        )
    return flights
