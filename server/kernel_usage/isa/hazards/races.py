"""Finds races on LDS between the waves of a workgroup, from the lanes' addresses.

    ds_write_b32 v1, v2       v1 = 4 * thread
    s_barrier
    ds_read_b32 v3, v4        v4 = 1020 - 4 * thread, so wave 0 reads what wave 3 writes

That is a race, as a barrier does not wait for the write. A *touch* is one access, with its lanes'
addresses in one iteration. It is *open* from its issue until a barrier that follows a wait for it.
Each new touch is compared with the open ones, along the first iterations of each loop. Two race if
different waves touch a common byte, and one of them writes it.

Two things that real kernels do are taken to be harmless. Waves that write the same bytes with one
instruction write the same values. And on gfx9, a read may still be in flight at a barrier:

    ds_read_b32 v3, v4        wave 0 has issued its read, but not waited for it
    s_barrier
    s_waitcnt lgkmcnt(0)      wave 1 has its own answer, which the LDS gave in turn with wave 0's
    ds_write_b32 v4, v5       so this is taken to come after wave 0's read

The same goes for a load from memory straight into LDS, which takes far longer than a read. Later
GPUs do not keep this order (ROCm/rocm-libraries 10653), so there it is reported.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import combinations, permutations, zip_longest
from operator import or_
from typing import Iterator, NamedTuple, Sequence

from kernel_usage.isa.amd import CALLS
from kernel_usage.isa.hazards.counters import LDS, Step, capacity, wait_text
from kernel_usage.isa.hazards.footprints import Footprints, Touch, is_known
from kernel_usage.isa.hazards.paths import SOME_PATHS, Paths
from kernel_usage.isa.lanes.walk import Visit
from kernel_usage.model.workgroups import LARGEST_WORKGROUP

NEEDS_SHAPE = "the workgroup's shape decides. Give `workgroup`, such as 32x8"
_SOME_LANES = "it depends on which lanes take part"
_SAME_VALUES = "both may write the same values"
_NEVER_STORED = "the waves that may read too late store nothing, so their value may go unused"
_IRRELEVANT_TO_ORDER = ("vector", "matrix", "label")
_PLAIN_READS = ("ds_read", "ds_load")
_FOR_ALL_WAVES = ("s_barrier", "s_barrier_signal -1", "s_barrier_wait -1")


class Race(NamedTuple):
    """Two instructions, by their indices. `doubt` says why it may be harmless."""

    first_at: int
    second_at: int
    doubt: str | None
    missing: str  # the instruction to add


@dataclass
class _State:
    """Merged over all paths to one point. A set of touches is an integer, with a bit for each."""

    seen: int = 0
    open: int = 0
    passed: int = 0  # still open, though a barrier has followed them
    signalled: int = 0  # complete at s_barrier_signal, and so closed at s_barrier_wait
    unsure: int = 0  # on some of the paths, they are not open any more
    perhaps_done: int = 0  # on some of the paths, they are not in flight any more
    queues: dict[str, list[int]] = field(default_factory=dict)  # by counter, the latest first

    @property
    def in_flight(self) -> int:
        return reduce(or_, (one for queue in self.queues.values() for one in queue), 0)

    def issue(self, touch: int) -> None:
        if touch & self.seen:
            self.queues = {name: [one & ~touch for one in q] for name, q in self.queues.items()}
        self.seen, self.open = self.seen | touch, self.open | touch
        self.passed, self.signalled = self.passed & ~touch, self.signalled & ~touch
        self.unsure, self.perhaps_done = self.unsure & ~touch, self.perhaps_done & ~touch

    def wait(self, counter: str, count: int) -> None:
        queue = self.queues.get(counter, [])
        self.perhaps_done |= reduce(or_, queue[count:], 0)
        self.queues[counter] = queue[:count]

    def barrier(self, text: str) -> None:
        """A plain s_barrier both signals and waits. gfx12 has an instruction for each."""
        signals, waits = "_wait" not in text, "_signal" not in text
        if signals:
            self.signalled = self.open & ~self.in_flight
            self.unsure |= self.perhaps_done
        if waits:
            self.passed = self.open = self.open & ~self.signalled

    def joined(self, other: _State) -> _State:
        both_saw, queues = self.seen & other.seen, {}
        for name in {*self.queues, *other.queues}:
            pairs = zip_longest(self.queues.get(name, ()), other.queues.get(name, ()), fillvalue=0)
            queues[name] = [mine | theirs for mine, theirs in pairs]
        return _State(
            self.seen | other.seen,
            self.open | other.open,
            self.passed | other.passed,
            self.signalled | other.signalled,
            self.unsure | other.unsure | (self.open ^ other.open) & both_saw,
            self.perhaps_done | other.perhaps_done,
            queues,
        )


class RaceSearch:
    """Searches a kernel whose callees leave LDS alone. Raises OutOfSteps."""

    def __init__(self, footprints: Footprints, paths: Paths) -> None:
        self._footprints, self._paths, self._function = footprints, paths, footprints.function
        self.obstacle: str | None = None  # why it may have missed races; follows "because"
        self._races: dict[tuple[int, int], Race] = {}
        self._touches: list[Touch] = []
        self._numbers: dict[Touch, int] = {}
        self._bytes: list[int] = []
        self._writers = self._readers = 0  # atomics are in neither
        self._compared: list[int] = []  # for each touch, the others that it was compared with
        self._overlapping: list[int] = []
        self._conflicts: dict[tuple[int, int], tuple[int, str | None] | None] = {}
        self._steps: dict[int, list[tuple[int, Step]]] = {}
        if footprints.walker.knows_work_items:
            self._follow(footprints.visits)
        if not footprints.walker.knows_work_items:  # it may have learnt that only on its walk
            self.obstacle = NEEDS_SHAPE

    @property
    def races(self) -> list[Race]:
        return [*self._races.values()]

    def _follow(self, visits: Sequence[Visit]) -> None:
        at_end: list[_State] = []
        exact = {at for visit in visits if visit.is_exact for at in visit.addresses}
        for visit in visits:
            for one, other in combinations(visit.after, 2):
                if not visits[one].waves & visits[other].waves:
                    self._check_both_sides(at_end[one], at_end[other])
            state = reduce(_State.joined, [at_end[n] for n in visit.after] or [_State()])
            state = replace(state, queues={**state.queues})
            for at, step in self._steps_of(visit.block):
                touch, bit = (at, visit.addresses[at]) if at in visit.addresses else None, 0
                if touch and is_known(touch):
                    bit = self._check_and_open(touch, state)
                elif touch and (visit.is_exact or at not in exact):
                    self._note_obstacle(f"the address of '{step.instruction.text}' is not known")
                if step.instruction.kind != "barriers":
                    self._update_queues(step, bit, state)
                elif step.instruction.text in _FOR_ALL_WAVES and visit.waves == visits[0].waves:
                    state.barrier(step.instruction.text)
                else:
                    self._races.clear()
                    return self._note_obstacle("its waves do not all pass the same barriers")
            at_end.append(state)
        return None

    def _steps_of(self, number: int) -> list[tuple[int, Step]]:
        if number not in self._steps:
            block, instructions = self._function.flow.blocks[number], self._function.instructions
            self._steps[number] = [
                (at, self._paths.step(at))
                for at, one in enumerate(instructions[block.start : block.end], block.start)
                if one.kind not in _IRRELEVANT_TO_ORDER
                and (one.kind not in ("scalar", "branches") or one.text.startswith(CALLS))
            ]
        return self._steps[number]

    def _update_queues(self, step: Step, touch: int, state: _State) -> None:
        if not step.is_understood:
            self._note_obstacle(f"the count in '{step.instruction.text[:60]}' is no number")
            state.queues.clear()
        for counter, count in (step.waits or {}).items():
            state.wait(counter, count)
        if step.access and (step.access.is_in_order or touch):
            counter = step.access.counters[0]
            if touch or any(state.queues.get(counter, ())):
                state.queues[counter] = [touch, *state.queues.get(counter, ())]
                state.wait(counter, capacity(counter, self._paths.generation))

    def _check_and_open(self, touch: Touch, state: _State) -> int:
        """Returns the touch's bit."""
        number = self._number_of(touch)
        for earlier in _each(self._overlapping_among(number, state.open)):
            self._judge(earlier, number, state)
        state.issue(1 << number)
        return 1 << number

    def _check_both_sides(self, one: _State, other: _State) -> None:
        """For a branch on which some waves take each side."""
        for number in _each(other.open & ~one.seen):
            for earlier in _each(self._overlapping_among(number, one.open & ~other.seen)):
                self._judge(earlier, number, one)

    def _number_of(self, touch: Touch) -> int:
        number = self._numbers.setdefault(touch, len(self._touches))
        if number == len(self._touches):
            footprints = self._footprints
            self._touches.append(touch)
            self._bytes.append(footprints.of_first_waves(touch, footprints.most_waves))
            self._compared.append(0)
            self._overlapping.append(0)
            is_read = self._function.instructions[touch[0]].text.startswith(_PLAIN_READS)
            self._readers |= is_read << number
            self._writers |= (not footprints.accesses[touch[0]].reads) << number
        return number

    def _overlapping_among(self, number: int, others: int) -> int:
        """Two reads do not race, nor do two atomics."""
        if self._readers >> number & 1:
            others &= ~self._readers
        elif not self._writers >> number & 1:
            others &= self._readers | self._writers
        for other in _each(others & ~self._compared[number] & ~(1 << number)):
            self._overlapping[number] |= bool(self._bytes[number] & self._bytes[other]) << other
        self._compared[number] |= others
        return self._overlapping[number] & others

    def _judge(self, earlier: int, later: int, state: _State) -> None:
        (first_at, first), (second_at, second) = self._touches[earlier], self._touches[later]
        known, bit = self._races.get((first_at, second_at)), 1 << earlier
        if (earlier, later) not in self._conflicts:
            self._conflicts[earlier, later] = self._conflict_between(earlier, later)
        conflict = self._conflicts[earlier, later]
        if not conflict or (known and not known.doubt) or self._is_settled(earlier, later, state):
            return
        if first.lanes & second.lanes and not self._paths.can_lead(first_at, second_at):
            return
        (waves, doubt), footprints = conflict, self._footprints
        if waves > self._likely_waves(both_write=doubt == _SAME_VALUES):
            self._note_obstacle("two accesses meet only in a larger workgroup. Give `workgroup`")
            return
        if waves > footprints.fewest_waves:
            threads = (waves - 1) * footprints.launch.wave_size
            doubt = f"it takes a workgroup of more than {threads} threads"
        access, missing = self._paths.step(first_at).access, "s_barrier"
        if state.passed & bit and access:
            wait = wait_text({access.counters[0]: 0}, self._paths.generation)
            missing = f"{wait}, before the barrier"
        doubt = SOME_PATHS if state.unsure & bit else doubt
        self._races[first_at, second_at] = Race(first_at, second_at, doubt, missing)

    def _is_settled(self, earlier: int, later: int, state: _State) -> bool:
        """Whether the pair needs no report: gfx9 orders it, or `lds.py` reports it already."""
        first, second = (self._paths.step(self._touches[n][0]).access for n in (earlier, later))
        is_in_flight = bool(state.in_flight >> earlier & 1)
        if first and LDS not in first.counters:
            return is_in_flight and not self._writers >> later & 1
        is_read_in_turn = (
            self._paths.generation <= 9 and (self._readers & state.passed) >> earlier & 1
        )
        return bool(is_read_in_turn and (not is_in_flight or (second and second.fills_lds)))

    def _conflict_between(self, earlier: int, later: int) -> tuple[int, str | None] | None:
        """The fewest waves among which the two race, and what else that depends on."""
        touches = self._touches[earlier], self._touches[later]
        usual = [(at, one._replace(lanes=one.usual_lanes)) for at, one in touches]
        own_writes = self._footprints.by_wave(usual[0])
        is_read_back = (self._writers >> earlier & 1) and (self._readers >> later & 1)
        both_write = self._writers >> earlier & self._writers >> later & 1
        usual_doubt = _SAME_VALUES if both_write else None
        if any(address.is_guarded for _, address in touches):
            usual_doubt = _SOME_LANES
        doubt: str | None
        for pair, doubt in ((usual, usual_doubt), (touches, _SOME_LANES)):
            firsts, seconds = map(self._footprints.by_wave, pair)
            if is_read_back:
                seconds = [read & ~written for read, written in zip(seconds, own_writes)]
            waves = permutations(range(self._footprints.most_waves), 2)
            racing = [(one, other) for one, other in waves if firsts[one] & seconds[other]]
            if racing and not doubt and self._readers >> earlier & 1:
                has_an_output = any(one in self._footprints.storing_waves for one, _ in racing)
                doubt = None if has_an_output else _NEVER_STORED
            if racing:
                return min(map(max, racing)) + 1, doubt
        return None

    def _likely_waves(self, both_write: bool) -> int:
        """The largest workgroup, in waves, that the kernel is likely to be launched with.

        Launch bounds tell it, except in CK, which gives all its kernels the same ones.
        """
        footprints, launch = self._footprints, self._footprints.launch
        if launch.is_stated or not (launch.is_of_ck or launch.size == LARGEST_WORKGROUP):
            return footprints.most_waves
        if both_write:  # no kernel is meant to have two waves write one place
            return footprints.fewest_waves
        return max(footprints.fewest_waves, footprints.waves_that_need_all_its_lds)

    def _note_obstacle(self, obstacle: str) -> None:
        self.obstacle = self.obstacle or obstacle


def _each(bits: int) -> Iterator[int]:
    while bits:
        lowest = bits & -bits
        bits ^= lowest
        yield lowest.bit_length() - 1
