"""Works out the address that each lane gives to each memory access of a kernel.

The first rounds of a loop are run one by one, so that buffers which take turns stay apart. Further
rounds are run on what all rounds have in common.
"""

from __future__ import annotations

import re
from typing import Mapping, NamedTuple

from kernel_usage.isa.accesses import MemoryAccess
from kernel_usage.isa.amd import Function
from kernel_usage.isa.control_flow import Loop, OutOfSteps, reverse_postorder
from kernel_usage.isa.lanes.launch import Launch
from kernel_usage.isa.lanes.machine import (
    UPPER_LANES,
    Content,
    Machine,
    Masked,
    RegisterFile,
    UsesMoreDimensions,
)
from kernel_usage.isa.lanes.masks import Mask, both, either
from kernel_usage.isa.lanes.plans import EXEC, M0, SCC, VCC, source_of
from kernel_usage.isa.lanes.slices import Slice
from kernel_usage.isa.lanes.values import Arithmetic, Value

_ROUNDS, _ROUNDS_OF_AN_OUTER_LOOP = 4, 2
_ALL_ROUNDS = -1
# Real kernels need about ten steps for each instruction. The limit bounds the time on any input.
_STEPS_FOR_EACH_INSTRUCTION, _LEAST_STEPS = 60, 50_000

_READS_Z = re.compile(r"v_bfe_u32 v\d+, v\d+, 20, 10")
_BRANCH = re.compile(r"s_cbranch_(scc|vcc|exec)(0|1|z|nz) ")
_TESTED = {"scc": SCC, "vcc": VCC, "exec": EXEC}
_HOLDS_MASKS = re.compile(r"(s|vcc|exec)\d+")


class Address(NamedTuple):
    """Each lane's address, without the offsets that the instruction adds."""

    value: Value | None
    lanes: int  # a bit for each lane that may take part
    usual_lanes: int  # those of them that may do so together: see `Mask.usual`
    is_guarded: bool = False  # which of them do depends on what is not known


class Visit(NamedTuple):
    """One block in one round of the loops around it."""

    block: int
    after: frozenset[int]  # the visits that lead to it, which are all earlier in the list
    is_exact: bool  # it stands for one round, and not for all the further ones
    addresses: dict[int, Address]  # by the index of the instruction
    waves: int  # the lanes whose waves may come this way


class Walker:
    """Follows a function up to the `wanted` accesses, which are given by their places."""

    def __init__(
        self, function: Function, launch: Launch, wanted: Mapping[int, MemoryAccess]
    ) -> None:
        self.function, self.launch, self.wanted = function, launch, wanted
        self.slice = Slice(function, wanted)
        is_a_row = not launch.takes_y or launch.is_of_ck
        self.knows_work_items = launch.size is not None and (is_a_row or bool(launch.shape))
        self.work_done = 0  # the instructions that the last walk has run

    def visits(self, do: Arithmetic | None = None, rounds: int = _ROUNDS) -> list[Visit]:
        """The function with its loops unrolled. Raises OutOfSteps."""
        do = do or Arithmetic(self.launch.wave_size)
        try:
            return _Walk(self, do, rounds).visits
        except UsesMoreDimensions:
            # CK launches rows of threads. It reads y and z only where LLVM has moved a private
            # array into LDS, and numbers the threads for that.
            texts = (one.text for one in self.function.instructions)
            if self.launch.is_of_ck and self.launch.size and any(map(_READS_Z.match, texts)):
                self.launch = self.launch._replace(shape=(self.launch.size, 1, 1))
            else:
                self.knows_work_items = False
            return _Walk(self, do, rounds).visits


class _State(NamedTuple):
    registers: RegisterFile
    waves: int  # the lanes whose waves may come this way
    after: frozenset[int] = frozenset()
    is_bypass: bool = False  # it went round code because no lane was switched on


class _Walk:
    def __init__(self, walker: Walker, do: Arithmetic, exact_rounds: int) -> None:
        self._walker, self._exact_rounds, launch = walker, exact_rounds, walker.launch
        self._instructions, self._flow = walker.function.instructions, walker.function.flow
        self._picks = walker.slice.picks
        self._machine = machine = Machine(launch.size or launch.wave_size, launch.wave_size, do)
        walker.work_done = 0
        self._steps_left = _LEAST_STEPS + _STEPS_FOR_EACH_INSTRUCTION * len(self._instructions)
        order = [n for n in reverse_postorder(self._flow.blocks) if n in self._picks]
        self._headers = {header for loop in self._flow.loops for header in loop.headers}
        self._loop_at = {(n, loop.depth): loop for loop in self._flow.loops for n in loop.blocks}
        self._rounds: tuple[int, ...] = ()
        registers = machine.holding(EXEC, machine.masks.all)
        if walker.knows_work_items:
            registers.update(launch.work_items() if launch.shape else {"v0": machine.work_item})
        start = _State(registers, machine.masks.all.possible)
        self._waiting = {0: start} if 0 in self._picks else {}
        self.visits: list[Visit] = []
        while self._waiting:  # once, unless a loop has several entries
            self._run_blocks(order, depth=0)

    def _run_blocks(self, order: list[int], depth: int) -> None:
        for number in filter(self._waiting.__contains__, order):
            if self._flow.blocks[number].loop_depth == depth:
                self._run_block(number, self._waiting.pop(number))
            else:
                loop = self._loop_at[number, depth + 1]
                self._run_loop(loop, [*filter(loop.blocks.__contains__, order)])

    def _run_loop(self, loop: Loop, order: list[int]) -> None:
        is_outer = any(self._flow.blocks[number].loop_depth > loop.depth for number in order)
        outside, common, rounds = self._rounds, {}, self._exact_rounds
        for number in range(min(_ROUNDS_OF_AN_OUTER_LOOP, rounds) if is_outer else rounds):
            self._rounds = (*outside, number)
            common = {n: self._waiting[n] for n in loop.headers if n in self._waiting}
            self._run_blocks(order, loop.depth)
        self._rounds = (*outside, _ALL_ROUNDS)
        while not loop.blocks.isdisjoint(self._waiting):
            for header in loop.headers.intersection(self._waiting):
                state, before = self._waiting.pop(header), common.get(header)
                joined = self._joined(header, before, state) if before else state
                if before is None or joined[:2] != before[:2]:
                    common[header] = self._waiting[header] = joined._replace(after=state.after)
            self._run_blocks(order, loop.depth)
        self._rounds = outside

    def _run_block(self, number: int, state: _State) -> None:
        picks, machine, registers = self._picks[number], self._machine, dict(state.registers)
        self._walker.work_done += len(picks) + 1
        self._steps_left -= len(picks) + 1 + len(registers) // 16
        if self._steps_left < 0:
            raise OutOfSteps
        addresses = {}
        for at, plan, access, keeps_other_lanes, loses_track in picks:
            machine.moment = (at, self._rounds)
            if access:
                lanes, value = machine.mask(registers, EXEC), self._address(access, registers)
                possible, usual = lanes.possible & state.waves, lanes.usual & state.waves
                addresses[at] = Address(value, possible, usual, not lanes.is_known)
            if plan:
                machine.run(plan, registers, keeps_other_lanes)
            elif loses_track:
                registers = machine.holding(EXEC, machine.mask(registers, EXEC))
        is_exact = _ALL_ROUNDS not in self._rounds
        self.visits.append(Visit(number, state.after, is_exact, addresses, state.waves))
        self._go_on(number, registers, state.waves)

    def _address(self, access: MemoryAccess, registers: RegisterFile) -> Value | None:
        machine = self._machine
        if access.address:
            value = machine.value(registers, source_of(access.address))
            is_scaled = value and access.scale > 1
            return machine.do.multiply(value, Value(access.scale)) if value and is_scaled else value
        start = machine.value(registers, M0) if access.stride else None
        row = tuple([lane % machine.wave_size * access.stride for lane in range(machine.size)])
        return start and machine.do.add(start, Value(row))

    def _go_on(self, number: int, registers: RegisterFile, waves: int) -> None:
        block, after = self._flow.blocks[number], frozenset([len(self.visits) - 1])
        branch = len(block.successors) == 2 and _BRANCH.match(
            self._instructions[block.end - 1].text
        )
        self._machine.moment = (block.end, self._rounds)
        for successor in filter(self._picks.__contains__, block.successors):
            arriving_waves, is_bypass = waves, False
            if branch:
                is_taken = self._flow.blocks[successor].start != block.end
                is_set = is_taken == (branch[2] in ("1", "nz"))
                arriving_waves &= self._waves_where(registers, _TESTED[branch[1]], is_set)
                if arriving_waves and branch[1] == "exec":
                    # Code with no lane switched on changes nothing, so all waves may run it.
                    arriving_waves, is_bypass = waves, not is_set
            if not arriving_waves:
                continue
            alive = dict(registers)
            for name in self._walker.slice.dying(number, successor):
                alive.pop(name, None)
            arriving = _State(alive, arriving_waves, after, is_bypass)
            before = self._waiting.get(successor)
            joined = self._joined(successor, before, arriving) if before else arriving
            self._waiting[successor] = joined

    def _waves_where(self, registers: RegisterFile, tested: str, is_set: bool) -> int:
        """The waves in which the tested mask may have a lane, or else may have none."""
        mask = self._machine.mask(registers, tested)
        if not mask.is_known:
            return -1
        with_a_lane = self._machine.waves_of(mask.possible)
        return with_a_lane if is_set else ~with_a_lane

    def _joined(self, block: int, one: _State, other: _State) -> _State:
        after = one.after | other.after
        if one.is_bypass != other.is_bypass and block not in self._headers:
            return (other if one.is_bypass else one)._replace(after=after)
        registers, of_other = dict(one.registers), other.registers.get
        for name in [n for n, content in registers.items() if of_other(n) is not content]:
            content = self._common(name, one, other, (block, name, self._rounds))
            if content is None:
                del registers[name]
            else:
                registers[name] = content
        return _State(registers, one.waves | other.waves, after, one.is_bypass and other.is_bypass)

    def _common(self, name: str, one: _State, other: _State, origin: object) -> Content | None:
        """What a register holds where two ways meet."""
        first, second = one.registers[name], other.registers.get(name)
        if second is None or first == second:
            return second
        if UPPER_LANES in (first, second):
            return UPPER_LANES
        machine, masks = self._machine, self._machine.masks
        are_apart = not one.waves & other.waves
        if isinstance(first, Mask) or isinstance(second, Mask):
            if name == SCC or _HOLDS_MASKS.fullmatch(name):
                machine.moment = origin
                first, second = (machine.mask(state.registers, name) for state in (one, other))
            if not (isinstance(first, Mask) and isinstance(second, Mask)):
                return None
            if are_apart:
                first = masks.combine(both, first, masks.of_lanes(one.waves))
                second = masks.combine(both, second, masks.of_lanes(other.waves))
            lanes = masks.combine(either, first, second)
            is_exact = are_apart or first is second
            return lanes if is_exact else masks.combine(both, lanes, masks.condition(origin))
        if not (isinstance(first, (Value, Masked)) and isinstance(second, (Value, Masked))):
            return None
        (a, a_lanes), (b, b_lanes) = (
            content if isinstance(content, Masked) else (content, masks.all)
            for content in (first, second)
        )
        value = machine.chosen(one.waves, a, b) if are_apart else None
        value = value or machine.do.either(a, b, origin)
        lanes = masks.combine(both, a_lanes, b_lanes)
        return value if value is None or lanes is masks.all else Masked(value, lanes)
