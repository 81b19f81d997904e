"""Follows one load along every path, until a wait covers it or its registers are used.

A hazard is certain if no path from the load avoids a use, or if no path to the use has a wait that
covers the load. A path whose branches contradict each other is left out, as when a wait is under
the same scalar condition as its load. A load also counts as done once later accesses fill its
counter, as LLVM takes it to be. Scalar loads, and `flat` accesses on gfx9, finish in any order, so
only a wait for 0 covers them.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from dataclasses import dataclass, field
from typing import Iterator, Literal, NamedTuple

from kernel_usage.isa.amd import Function
from kernel_usage.isa.control_flow import OutOfSteps
from kernel_usage.isa.effects import effects_of
from kernel_usage.isa.hazards.branches import Branches, Facts
from kernel_usage.isa.hazards.counters import (
    LDS,
    VECTOR,
    Access,
    Step,
    capacity,
    register_set,
    step_of,
)

# Which paths a search takes: to each block only the one on which the load stays in flight the
# longest; all; or all but those whose branches contradict each other.
Search = Literal["longest", "all", "feasible"]

# Why a use is not certain to meet the load in flight. Each completes "possible, as ...".
SOME_PATHS = "it depends on which branches are taken"
ORDER = "it depends on the order in which the accesses finish"
OTHER_LANES = "the load and the use may be for different lanes"
ADDRESS_SPACE = "it depends on whether the flat address is in memory or in LDS"
CALLER = "it depends on what the caller does next"

# Real kernels need a few steps for each instruction. The limit bounds the time on any input.
_STEPS_FOR_EACH_INSTRUCTION = 100
_LEAST_STEPS = 200_000
_STEPS_FOR_A_BLOCK = 10

_SWITCHES_LANES = re.compile(r"s_(xor|andn2|and_not1|not)_b\d+ exec|s_(andn2|and_not1)_saveexec")
_JOINS_LANES = re.compile(r"s_or_b\d+ exec")
_RETURNS = ("s_setpc_b64", "s_set_pc_i64")


class _Flight(NamedTuple):
    """A load on one path."""

    registers: int  # those that have not been used yet
    later: int = 0  # accesses since that are sure to finish after it
    perhaps_later: int = 0  # accesses since that may be counted, and may finish after it
    doubt: str | None = None
    in_other_lanes: bool = False  # in the else of an if that parts the lanes


class EarlyUse(NamedTuple):
    """What one instruction uses of a load that may be in flight."""

    registers: int
    doubt: str | None
    later: int  # a wait for this count, just before it, would cover the load


@dataclass
class Outcome:
    """What became of one load on all its paths."""

    uses: dict[int, EarlyUse] = field(default_factory=dict)  # by the instruction's index
    spared: int = 0  # the registers that some path may leave unharmed
    landings: set[int] = field(default_factory=set)  # instructions at which it may have finished
    obstacle: str | None = None  # why it could not be followed to its end

    def add_use(self, index: int, use: EarlyUse) -> None:
        """A doubt on one path is a doubt about the use."""
        known = self.uses.get(index, use)
        self.uses[index] = EarlyUse(
            known.registers | use.registers, known.doubt or use.doubt, min(known.later, use.later)
        )
        if use.doubt:
            self.spared |= use.registers

    def add_landing(self, index: int, registers: int) -> None:
        """The load is, or may be, in flight no longer."""
        self.landings.add(index)
        self.spared |= registers


class Paths:
    """The paths of one function. It reads only the instructions that some load passes."""

    def __init__(self, function: Function, generation: int, flat_is_global: bool = False) -> None:
        self._flat_is_global = flat_is_global
        self._instructions, self._blocks = function.instructions, function.flow.blocks
        self.generation = generation
        self._branches = Branches(function)
        self._starts = [block.start for block in self._blocks]
        self._steps: list[Step | None] = [None] * len(self._instructions)
        self._leads: dict[tuple[int, int], bool] = {}
        # Ruling out paths has its own allowance, so that it cannot use up that of the search.
        allowance = max(_STEPS_FOR_EACH_INSTRUCTION * len(self._instructions), _LEAST_STEPS)
        self._steps_left = dict.fromkeys(("longest", "all", "feasible"), allowance)

    def step(self, index: int) -> Step:
        """What the instruction at `index` means to a load."""
        step = self._steps[index]
        if step is None:
            step = step_of(self._instructions[index], self.generation)
            if self._flat_is_global and step.access and step.access.counters == (VECTOR, LDS):
                step = step._replace(access=step.access._replace(counters=(VECTOR,)))
            self._steps[index] = step
        return step

    def obstacle_at(self, index: int) -> str:
        """Why the search cannot go past an instruction that is not understood."""
        return f"the count in '{self._instructions[index].text[:60]}' is no number"

    def follow(self, load: int, access: Access, counter: str, search: Search) -> Outcome:
        """Raises OutOfSteps."""
        only_feasible = search == "feasible"
        outcome, first_block = Outcome(), self._block_of(load)
        facts: Facts = self._branches.facts_before(first_block) if only_feasible else frozenset()
        pending = [(first_block, load + 1, _Flight(access.loads), facts)]
        fewest_later: dict[object, int] = {}
        while pending:
            number, start, before, facts = pending.pop()
            block = self._blocks[number]
            flight, stop = self._cross(load, access, counter, start, block.end, before, outcome)
            self._spend(stop - start + _STEPS_FOR_A_BLOCK, search)
            if flight is None:
                continue
            if not block.successors:
                self._leave_function(block.end - 1, flight, outcome)
            for successor, known in self._successors(number, facts, only_feasible):
                state = (successor, self._starts[successor], flight, known)
                key = (successor, flight.registers) if search == "longest" else state
                if flight.later < fewest_later.get(key, flight.later + 1):
                    fewest_later[key] = flight.later
                    pending.append(state)
            if search == "longest":  # the youngest first, so that few blocks are crossed twice
                pending.sort(key=lambda state: -state[2].later)
        return outcome

    def is_always_in_flight(self, load: int, use: int, outcome: Outcome) -> bool:
        """Whether every path to the use passes the load, and nothing since that may cover it."""
        pending, seen = [(self._block_of(use), use)], set()
        while pending:
            number, end = pending.pop()
            block = self._blocks[number]
            meets_load = block.start <= load < end
            start = load + 1 if meets_load else block.start
            self._spend(len(outcome.landings) + 1, "all")
            if any(start <= landing < end for landing in outcome.landings):
                return False
            if not meets_load:
                if number == 0:
                    return False
                pending += [(n, self._blocks[n].end) for n in block.predecessors if n not in seen]
                seen.update(block.predecessors)
        return True

    def can_lead(self, first: int, second: int) -> bool:
        """False if the branches on every path between two instructions contradict each other."""
        start, goal = self._block_of(first), self._block_of(second)
        if start == goal and first < second:
            return True
        if (start, goal) not in self._leads:
            self._leads[start, goal] = goal in self._feasible_blocks_after(start)
        return self._leads[start, goal]

    def _feasible_blocks_after(self, start: int) -> Iterator[int]:
        """The nearest first."""
        reached, seen = [(start, self._branches.facts_before(start))], set()
        for number, facts in reached:
            self._spend(_STEPS_FOR_A_BLOCK, "feasible")
            for state in self._successors(number, facts, only_feasible=True):
                if state not in seen:
                    seen.add(state)
                    reached.append(state)
                    yield state[0]

    def _block_of(self, index: int) -> int:
        return bisect_right(self._starts, index) - 1

    def _spend(self, steps: int, search: Search) -> None:
        self._steps_left[search] -= steps
        if self._steps_left[search] < 0:
            raise OutOfSteps

    def _successors(self, block: int, facts: Facts, only_feasible: bool) -> list[tuple[int, Facts]]:
        if not only_feasible:
            return [(successor, facts) for successor in self._blocks[block].successors]
        read = self._branches.instructions_read
        successors = self._branches.successors(block, facts)
        self._spend((self._branches.instructions_read - read) * _STEPS_FOR_A_BLOCK, "feasible")
        return successors

    def _cross(
        self,
        load: int,
        access: Access,
        counter: str,
        start: int,
        end: int,
        flight: _Flight,
        outcome: Outcome,
    ) -> tuple[_Flight | None, int]:
        """The flight at the end of a block, or None if it ends inside; and where it stopped."""
        registers, later, perhaps_later, doubt, in_other_lanes = flight
        most, steps = capacity(counter, self.generation), self._steps
        for index in range(start, end):
            instruction, named, other, waits, is_understood = steps[index] or self.step(index)
            if named & registers:
                used, replaced = self._contact(load, access, index, registers)
                if used:
                    why = doubt or _doubt_about(access, other, in_other_lanes)
                    outcome.add_use(index, EarlyUse(used, why, later))
                if replaced:
                    outcome.add_landing(index, replaced)
                registers &= ~(used | replaced)
                if not registers:
                    return None, index
            if other:
                if counter not in other.counters:
                    continue
                if other.is_in_order and access.is_in_order:
                    later += 1
                else:
                    perhaps_later = min(perhaps_later + 1, most)
                # A wave stalls before its counter overflows, and LLVM's own waits rely on that.
                if later == most:
                    outcome.add_landing(index, registers)
                    return None, index
            elif waits:
                count = waits.get(counter)
                if count is not None and count <= later + perhaps_later:
                    outcome.add_landing(index, registers)
                    if count <= later:
                        return None, index
                    doubt = ORDER
            elif not is_understood:
                outcome.add_landing(index, registers)
                outcome.obstacle = self.obstacle_at(index)
                return None, index
            elif instruction.kind == "scalar" and "exec" in instruction.text:
                if _SWITCHES_LANES.match(instruction.text):
                    in_other_lanes = True
                elif _JOINS_LANES.match(instruction.text):
                    in_other_lanes = False
        return _Flight(registers, later, perhaps_later, doubt, in_other_lanes), end

    def _contact(self, load: int, access: Access, index: int, registers: int) -> tuple[int, int]:
        """Of the registers that an instruction names: those that it uses too early, and those
        that it loads again in a way that is sure to land after the first load."""
        step = self.step(index)
        named = step.registers & registers
        # From gfx11 on, a 16-bit load may write all 32 bits: LLVM's FeatureD16Writes32BitVgpr.
        if self.generation < 11 and _fills_the_other_half(self.step(load), step, named):
            return 0, 0
        other = step.access
        if not (other and other.loads & named and access.queue and other.queue == access.queue):
            return named, 0
        read = named & register_set(effects_of(step.instruction).reads)
        is_partial = bool(effects_of(step.instruction).partial_writes)
        return read, 0 if is_partial else named & ~read

    def _leave_function(self, last: int, flight: _Flight, outcome: Outcome) -> None:
        if self._instructions[last].text.startswith(_RETURNS):
            outcome.add_use(last, EarlyUse(flight.registers, CALLER, flight.later))
        else:
            outcome.spared |= flight.registers


def _doubt_about(load: Access, use: Access | None, in_other_lanes: bool) -> str | None:
    if in_other_lanes:
        return OTHER_LANES
    loads_again = use and use.loads & load.loads and use.counters == load.counters
    return ORDER if loads_again and load.queue is None else None


def _fills_the_other_half(load: Step, use: Step, registers: int) -> bool:
    loaded, effects = effects_of(load.instruction).partial_writes, effects_of(use.instruction)
    if not loaded or not effects.partial_writes or register_set(effects.reads) & registers:
        return False
    return bool(use.access) and effects.partial_writes[0][1] != loaded[0][1]
