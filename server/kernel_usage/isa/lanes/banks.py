"""How many turns the banks of the LDS need to serve one access of a wave.

    float tile[32][32];      tile[0][lane]    32 lanes ask 32 banks:         1 way
                             tile[lane][0]    32 lanes ask bank 0 32 times:  32 ways

A bank is 4 B wide, and an access is served in groups of lanes. Its *ways* are the most distinct
words that one group asks of one bank. Others have measured the groups: `docs/empirical-lds` in
nod-ai/amd-shark-ai, `analysis/paper_experiments/phases` in HazyResearch/HipKittens, and issue 3668
of ROCm/rocm-libraries. gfx90a is taken to be like gfx942, and a paired, transposed or narrow access
like the plain one of its width; nobody has measured those.

A range check such as `i < n` is taken to let all lanes pass. Under a condition such as `lane == k`,
the ways are known only if they do not depend on it. Where a counter or an argument is masked or
swizzled with the lane, 64 values of it are tried, which must agree or occur in the first 64 rounds.
"""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from functools import lru_cache
from typing import Callable, Dict, Iterator, List, Mapping, NamedTuple, Sequence

from kernel_usage.isa.accesses import MemoryAccess, lds_access
from kernel_usage.isa.amd import Function
from kernel_usage.isa.control_flow import OutOfSteps
from kernel_usage.isa.failing import failing_alone
from kernel_usage.isa.instructions import numbers_of
from kernel_usage.isa.lanes.launch import Launch
from kernel_usage.isa.lanes.values import GUESSES, WORD, Guessing, Lanes, signed
from kernel_usage.isa.lanes.walk import Address, Visit, Walker
from kernel_usage.model.gpus import chip

BANK_BYTES = 4
_FEWEST_BANKS = 32
_LONG_RUN = 64  # rounds of a loop, where its counter decides the banks
_MOST_STEPS_GUESSED = 100_000
_PLAIN_ACCESS = re.compile(r"ds_(read|write|load|store)")


class Banking(NamedTuple):
    """How one kind of access is served. The groups repeat until the wave is full."""

    banks: int
    groups: tuple[tuple[int, ...], ...]

    def lane_groups(self, lane_count: int) -> Iterator[list[int]]:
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
    # AITER's counters of an MI350 show eight cycles, but not how many banks each of them has.
    "write b128": [_in_rows(32, 8), _in_rows(64, 8)],
}
_BANKINGS = {
    r"gfx(90a|94\d)": _CDNA3,
    r"gfx950": _CDNA4,
    r"gfx11(0\d|5\d|-generic)": {**_NARROW, "read b128": [_CROSSED]},
    r"gfx12(0\d|-generic)": {**_NARROW, "b128": [_in_rows(32, 8)]},
}


# Why the ways of an access are not known. Each can follow "because".
_NEEDS_SHAPE = (
    "it uses the thread's y, so the workgroup's shape decides. Give `workgroup`, such as 32x8"
)
UNALIGNED = "it is not aligned to its size, which is far slower"
_IN_A_CALLEE = "it is in a function that was not inlined"
_ADDRESSES = "the code alone does not tell its addresses"
_LANES = "the code alone does not tell which lanes take part"
_UNPUBLISHED = "its groups of lanes are not published for this GPU"
_DISPUTED = "the published models of this GPU's banks disagree about it"
_NOT_REACHED = "no path that can be followed leads to it"
_TOO_MANY_PATHS = "the kernel has too many paths to follow"
_MAY_CLEAR_UP = (_ADDRESSES, _LANES)  # once more is known of the counters and arguments


class Served(NamedTuple):
    """One access by a whole workgroup."""

    ways: int | None
    cycles: int | None = None  # of its slowest wave, for each of the access's offsets
    address: Address | None = None  # in its worst round
    why_unknown: str | None = None


def _unknown(reason: str) -> Served:
    return Served(None, why_unknown=reason)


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
    served = dict.fromkeys(accesses, _unknown(_UNPUBLISHED))
    instructions = function.instructions
    wanted = {at: one for at, one in accesses.items() if _PLAIN_ACCESS.match(instructions[at].text)}

    def give_up(reason: str) -> None:
        served.update(dict.fromkeys(wanted, _unknown(reason)))

    if function.obstacle:
        give_up(function.obstacle)
    elif wanted:
        with failing_alone(give_up):
            try:
                served.update(_follow(Walker(function, launch, wanted)))
            except OutOfSteps:
                give_up(_TOO_MANY_PATHS)
    if launch.measured_ways:
        numbers = numbers_of(instructions)
        measured = {at: launch.measured_ways.get(str(numbers[at])) for at in served}
        served.update({at: Served(n) for at, n in measured.items() if n and n != served[at].ways})
    return served


def _follow(walker: Walker) -> dict[int, Served]:
    """Each way of walking is slower than the one before, and is taken only where it may tell."""
    launch, wanted, instructions = walker.launch, walker.wanted, walker.function.instructions
    bankings = {at: bankings_of(launch.arch, instructions[at].text, wanted[at]) for at in wanted}

    def worst_in(visits: list[Visit]) -> dict[int, Served]:
        addresses: dict[int, set[Address]] = {}
        for at, address in (pair for visit in visits for pair in visit.addresses.items()):
            addresses.setdefault(at, set()).add(address)
        return {
            at: _worst([serve(one, wanted[at], bankings[at], launch.wave_size) for one in found])
            for at, found in addresses.items()
        }

    visits = walker.visits(rounds=1)
    served = {**dict.fromkeys(wanted, _unknown(_NOT_REACHED)), **worst_in(visits)}
    in_first_round = worst_in([visit for visit in visits if visit.is_exact])
    is_lost = {at for at, one in in_first_round.items() if one.why_unknown in _MAY_CLEAR_UP}
    if not walker.knows_work_items:
        reason = _unknown(_NEEDS_SHAPE if launch.size else _IN_A_CALLEE)
        return {**served, **dict.fromkeys(is_lost, reason)}
    with contextlib.suppress(OutOfSteps):
        if any(served[at].ways is None and at not in is_lost for at in wanted if bankings[at]):
            served.update(worst_in(walker.visits()))
        open_places = [at for at in wanted if served[at].why_unknown in _MAY_CLEAR_UP]
        if open_places and walker.work_done * GUESSES < _MOST_STEPS_GUESSED:
            trials = _guessed(walker, launch, worst_in, open_places)
            served.update(_settled(trials, walker, worst_in))
    return served


def _guessed(
    walker: Walker, launch: Launch, worst_in: _WorstIn, places: list[int]
) -> dict[int, list[Served]]:
    """Where a counter or an argument is wrapped or swizzled with the lane, its values are tried."""
    trials: dict[int, list[Served]] = {at: [] for at in places}
    for guess in range(GUESSES):
        found = worst_in(walker.visits(Guessing(launch.wave_size, guess)))
        known = (at for at in trials if at in found and found[at].ways)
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
        return max(unknown, key=lambda one: (one.why_unknown == UNALIGNED, one.why_unknown))
    worst = max(rounds, key=lambda one: one.ways or 0)
    cycles = (one.cycles for one in rounds if one.cycles is not None)
    return worst._replace(cycles=min(cycles, default=None))


def serve(
    address: Address, access: MemoryAccess, bankings: Sequence[Banking], wave_size: int
) -> Served:
    """The ways and cycles of one access. An unknown part that all lanes share changes neither."""
    value, alignment = address.value, alignment_of(access)
    if value is None:
        return _unknown(_ADDRESSES)
    is_measured = bool(bankings)
    if not is_measured:
        if not _is_dense(value.known, address.lanes, access.size, wave_size):
            return _unknown(_UNPUBLISHED)
        bankings = [
            _in_rows(_FEWEST_BANKS, _FEWEST_BANKS * BANK_BYTES // max(alignment, BANK_BYTES))
        ]
    starts = set(access.offsets)
    if value.unknown:  # it may hold the rest of an aligned address
        starts = {start + n for start in starts for n in range(0, 16, 1 << min(value.zeros, 4))}
    starts = {start % max(alignment, BANK_BYTES) for start in starts}

    def outcomes(lanes: int, models: Sequence[Banking]) -> set[tuple[int, int] | None]:
        known = value.known
        return {
            _ways_and_cycles(known, lanes, start, alignment, banking, wave_size)
            for start in starts
            for banking in models
        }

    def ways_of(lanes: int, models: Sequence[Banking]) -> set[int]:
        return {outcome[0] for outcome in outcomes(lanes, models) if outcome}

    found = outcomes(address.lanes, bankings)
    aligned = [outcome for outcome in found if outcome]
    if not aligned or (None in found and not value.unknown):
        return _unknown(UNALIGNED)
    ways, cycles = min(aligned)
    if max(aligned)[0] != ways:
        return _unknown(_ADDRESSES if len(ways_of(address.lanes, bankings[:1])) > 1 else _DISPUTED)
    if ways > 1 and ways_of(address.usual_lanes, bankings) != {ways}:
        return _unknown(_LANES)
    return Served(ways, cycles if is_measured else None, address)


@lru_cache(maxsize=1 << 10)
def _is_dense(known: Lanes, lane_mask: int, size: int, wave_size: int) -> bool:
    """Whether each wave's lanes have one address, or neighbouring ones.

    Every published model serves that without a conflict, so it needs no model of its own GPU.
    """
    if isinstance(known, int):
        return True
    for start in range(0, len(known), wave_size):
        lanes = [lane for lane in range(start, start + wave_size) if lane_mask >> lane & 1]
        is_a_row = size != 12 and len({known[lane] - lane * size & WORD for lane in lanes}) == 1
        if not is_a_row and len({known[lane] for lane in lanes}) > 1:
            return False
    return True


def alignment_of(access: MemoryAccess) -> int:
    """What its address must be a multiple of, to be served at full speed."""
    return 16 if access.size == 12 else access.size


@lru_cache(maxsize=1 << 10)
def _ways_and_cycles(
    known: Lanes,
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
        cycles[group[0] // wave_size] += turns if asked else 0
    return ways, max(cycles, default=0)
