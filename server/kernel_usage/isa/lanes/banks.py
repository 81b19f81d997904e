"""How many turns the banks of the LDS need to serve one access of a wave.

An access is served in groups of lanes. Its *ways* are the most distinct words that one group asks
of one bank. The groups are those that others have measured: see references/main-loop.md.
"""

from __future__ import annotations

import re
from collections import Counter
from functools import lru_cache
from typing import Callable, Dict, Iterator, List, Mapping, NamedTuple, Sequence

from kernel_usage.isa.accesses import MemoryAccess, lds_access
from kernel_usage.isa.amd import Function
from kernel_usage.isa.lanes.values import GUESSES, Guessing, signed
from kernel_usage.isa.lanes.walk import Address, Launch, OutOfSteps, Visit, Walker
from kernel_usage.model.gpus import chip

BANK_BYTES = 4
_LONG_RUN = 64  # rounds of a loop, where its counter decides the banks
_MOST_STEPS_GUESSED = 100_000
_PLAIN_ACCESS = re.compile(r"ds_(read|write|load|store)")


class Banking(NamedTuple):
    """How one kind of access is served. The groups repeat until the wave is full."""

    banks: int
    groups: tuple[tuple[int, ...], ...]

    def lane_groups(self, lane_count: int) -> Iterator[list[int]]:
        """Those of a workgroup."""
        period = sum(map(len, self.groups))
        for start in range(0, lane_count, period):
            yield from ([start + lane for lane in group] for group in self.groups)


def _in_rows(banks: int, lanes: int) -> Banking:
    return Banking(banks, (tuple(range(lanes)),))


def _in_fours(banks: int, *groups: tuple[int, ...]) -> Banking:
    """Each group is given by the first of every four lanes."""
    return Banking(banks, tuple(tuple(n + i for n in one for i in range(4)) for one in groups))


_CROSSED = _in_fours(32, (0, 20), (4, 16), (8, 28), (12, 24))
_NARROW = {"b32": [_in_rows(32, 32)], "b64": [_in_rows(32, 16)]}
_CDNA3 = {**_NARROW, "read b128": [_CROSSED], "write b128": [_in_rows(32, 8)]}
_CDNA4 = {
    "read b32": [_in_rows(64, 64), _in_rows(32, 32)],  # the sources disagree, so both must agree
    "read b64": [_in_rows(64, 32)],
    "read b96": [_CROSSED],
    "read b128": [_in_fours(64, (0, 12, 20, 24), (4, 8, 16, 28))],
    "write b64": [_in_rows(32, 16)],
}
_BANKINGS = {
    r"gfx(90a|94\d)": _CDNA3,
    r"gfx950": _CDNA4,
    r"gfx11(0\d|5\d|-generic)": {**_NARROW, "read b128": [_CROSSED]},
    r"gfx12(0\d|-generic)": {**_NARROW, "b128": [_in_rows(32, 8)]},
}


class Served(NamedTuple):
    """One access by a whole workgroup."""

    ways: int | None
    cycles: int | None = None  # of its slowest wave, for each of the access's offsets
    address: Address | None = None  # in its worst round
    is_unaligned: bool = False


_UNKNOWN = Served(None)
_WorstIn = Callable[[List[Visit]], Dict[int, Served]]


def bankings_of(arch: str | None, text: str, access: MemoryAccess) -> list[Banking]:
    """None is published for some accesses, such as atomic ones, and several for others."""
    table = next((t for gpus, t in _BANKINGS.items() if re.fullmatch(gpus, chip(arch or ""))), {})
    width = f"b{max(access.size * 8, 32)}"
    found = table.get(f"{'read' if access.reads else 'write'} {width}") or table.get(width, [])
    return found if _PLAIN_ACCESS.match(text) else []


def banked_accesses(function: Function, places: Sequence[int]) -> dict[int, MemoryAccess]:
    """The `ds_` instructions among them that touch memory."""
    of_lds = ((at, function.instructions[at]) for at in places)
    found = ((at, lds_access(one)) for at, one in of_lds if one.kind == "lds")
    return {at: access for at, access in found if access}


def serve_all(
    function: Function, launch: Launch, accesses: Mapping[int, MemoryAccess]
) -> dict[int, Served]:
    """For each of the accesses, the worst of all waves and all rounds."""
    texts = {at: function.instructions[at].text for at in accesses}
    bankings = {at: bankings_of(launch.arch, texts[at], one) for at, one in accesses.items()}
    served = dict.fromkeys(accesses, _UNKNOWN)
    wanted = {at: access for at, access in accesses.items() if bankings[at]}
    if not wanted or function.obstacle:
        return served

    def worst_in(visits: list[Visit]) -> dict[int, Served]:
        addresses: dict[int, set[Address]] = {}
        for at, address in (pair for visit in visits for pair in visit.addresses.items()):
            addresses.setdefault(at, set()).add(address)
        return {
            at: _worst([serve(one, wanted[at], bankings[at], launch.wave_size) for one in found])
            for at, found in addresses.items()
        }

    try:
        walker = Walker(function, launch, wanted)
        served.update(worst_in(walker.visits(rounds=1)))
        if any(served[at].ways is None for at in wanted):
            served.update(worst_in(walker.visits()))
        open_places = [at for at in wanted if served[at] == _UNKNOWN]
        if open_places and walker.work_done * GUESSES < _MOST_STEPS_GUESSED:
            trials = _guessed(walker, launch, worst_in, open_places)
            served.update(_settled(trials, walker, worst_in))
    except OutOfSteps:
        pass
    return served


def _guessed(
    walker: Walker, launch: Launch, worst_in: _WorstIn, places: list[int]
) -> dict[int, list[Served]]:
    """Where a counter or an argument is wrapped or swizzled with the lane, its values are tried."""
    trials: dict[int, list[Served]] = {at: [] for at in places}
    for guess in range(GUESSES):
        found = worst_in(walker.visits(Guessing(launch.wave_size, guess)))
        known = (at for at in trials if found.get(at, _UNKNOWN).ways)
        trials = {at: [*trials[at], found[at]] for at in known}
        if not trials:
            break
    return trials


def _settled(
    trials: dict[int, list[Served]], walker: Walker, worst_in: _WorstIn
) -> Iterator[tuple[int, Served]]:
    """If the guesses disagree, the worst counts only where real rounds of the loop show it."""
    disputed = {at for at, served in trials.items() if len({one.ways for one in served}) > 1}
    yield from ((at, served[0]) for at, served in trials.items() if at not in disputed)
    if disputed:
        visits = walker.visits(rounds=_LONG_RUN)
        whole, exact = worst_in(visits), worst_in([one for one in visits if one.is_exact])
        for at in disputed.intersection(exact):
            yield at, exact[at] if exact[at].ways == _worst(trials[at]).ways else whole[at]


def _worst(rounds: list[Served]) -> Served:
    """The cycles are those of the best round, since they are to be a lower bound."""
    if unknown := [one for one in rounds if one.ways is None]:
        return max(unknown, key=lambda one: one.is_unaligned)
    worst = max(rounds, key=lambda one: one.ways or 0)
    return worst._replace(cycles=min(one.cycles or 0 for one in rounds))


def serve(
    address: Address, access: MemoryAccess, bankings: Sequence[Banking], wave_size: int
) -> Served:
    """The ways and cycles of one access. An unknown part that all lanes share changes neither."""
    value, alignment = address.value, alignment_of(access)
    if value is None:
        return _UNKNOWN
    starts = set(access.offsets)
    if value.unknown:  # it may hold the rest of an aligned address
        starts = {start + n for start in starts for n in range(0, 16, 1 << min(value.zeros, 4))}
    outcomes = {
        _ways_and_cycles(value.known, address.lanes, start, alignment, banking, wave_size)
        for start in {start % max(alignment, BANK_BYTES) for start in starts}
        for banking in bankings
    }
    aligned = [outcome for outcome in outcomes if outcome]
    if not aligned or (None in outcomes and not value.unknown):
        return Served(None, is_unaligned=True)
    ways, cycles = min(aligned)
    return Served(ways, cycles, address) if max(aligned)[0] == ways else _UNKNOWN


def alignment_of(access: MemoryAccess) -> int:
    """What its address must be a multiple of, to be served at full speed."""
    return 16 if access.size == 12 else access.size


@lru_cache(maxsize=1 << 10)
def _ways_and_cycles(
    known: int | tuple[int, ...],
    lane_mask: int,
    start: int,
    size: int,
    banking: Banking,
    wave_size: int,
) -> tuple[int, int] | None:
    """The ways, and the cycles of the slowest wave. None if an address is not aligned."""
    count = -(-lane_mask.bit_length() // wave_size) * wave_size
    addresses = [known] * count if isinstance(known, int) else known
    unit = max(size, BANK_BYTES)
    slots, ways, cycles = banking.banks * BANK_BYTES // unit, 1, [0] * (count // wave_size)
    for group in banking.lane_groups(count):
        asked = {signed(addresses[lane]) + start for lane in group if lane_mask >> lane & 1}
        if any(address % size for address in asked):
            return None
        banks = [word % slots for word in {address // unit for address in asked}]
        turns = 1 if len(set(banks)) == len(banks) else max(Counter(banks).values())
        ways = max(ways, turns)
        cycles[group[0] // wave_size] += turns * bool(asked)
    return ways, max(cycles, default=0)
