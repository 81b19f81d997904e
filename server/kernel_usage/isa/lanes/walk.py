"""Works out the address that each lane gives to each memory access of a kernel.

The first rounds of a loop are run one by one, so that buffers which take turns stay apart. Further
rounds are run on what all rounds have in common.
"""

from __future__ import annotations

import math
import re
from typing import Mapping, NamedTuple, Sequence

from kernel_usage.isa.accesses import MemoryAccess
from kernel_usage.isa.amd import Function
from kernel_usage.isa.control_flow import Loop, reverse_postorder
from kernel_usage.isa.lanes.machine import (
    EXEC,
    M0,
    SCC,
    VCC,
    Machine,
    Masked,
    RegisterFile,
    UsesMoreDimensions,
)
from kernel_usage.isa.lanes.slices import LOSES_TRACK, slice_for
from kernel_usage.isa.lanes.values import Arithmetic, Value, from_lanes
from kernel_usage.model.gpus import amd_gpu
from kernel_usage.model.kernel import Kernel

LARGEST_WORKGROUP = 1024
_ROUNDS, _ROUNDS_OF_AN_OUTER_LOOP = 4, 2
_ALL_ROUNDS = -1
# Real kernels need about ten steps for each instruction. The limit bounds the time on any input.
_STEPS_FOR_EACH_INSTRUCTION, _LEAST_STEPS = 60, 50_000

_PACKS_WORK_ITEMS = re.compile(r"gfx(90a|9[45-]|1[1-9])")
_READS_Z = re.compile(r"v_bfe_u32 v\d+, v\d+, 20, 10")
_BRANCH = re.compile(r"s_cbranch_(scc|vcc|exec)(0|1|z|nz) ")


class Launch(NamedTuple):
    """What a kernel says of its workgroups. A function that is no kernel has no `size`."""

    size: int | None
    wave_size: int
    lds_bytes: int | None  # None if some is added at launch
    arch: str | None = None
    shape: Sequence[int] = ()  # x, y and z, if the kernel states them
    takes_y: bool | None = None
    is_of_ck: bool = False

    @classmethod
    def of(cls, kernel: Kernel, is_kernel: bool = True) -> Launch:
        """For the kernel itself, or for a function that it calls."""
        gpu = amd_gpu(kernel.arch)
        wave_size = 32 if (kernel.wavefront_size or (gpu and gpu.wave_size)) == 32 else 64
        size = min(kernel.workgroup_size or LARGEST_WORKGROUP, LARGEST_WORKGROUP)
        lds_bytes = None if kernel.dynamic_lds else kernel.lds_size
        shape = kernel.workgroup_shape if math.prod(kernel.workgroup_shape) == size else ()
        is_of_ck = kernel.kernel.startswith(("_ZN2ck", "_ZN7ck_tile"))
        if kernel.takes_y is False:
            shape = shape or (size, 1, 1)
        own_size = size if is_kernel else None
        return cls(own_size, wave_size, lds_bytes, kernel.arch, shape, kernel.takes_y, is_of_ck)

    @property
    def waves(self) -> int:
        """In one workgroup."""
        return -(-(self.size or 1) // self.wave_size)

    def work_items(self) -> RegisterFile:
        """The registers that tell each lane its place in the stated `shape`."""
        width, height, _ = self.shape
        lanes = range(self.waves * self.wave_size)
        places = [(n % width, n // width % height, n // width // height) for n in lanes]
        if _PACKS_WORK_ITEMS.match(self.arch or ""):
            return {"v0": from_lanes(tuple([x | y << 10 | z << 20 for x, y, z in places]))}
        return {f"v{n}": from_lanes(axis) for n, axis in enumerate(zip(*places))}


class Address(NamedTuple):
    """Without the offsets that the instruction adds."""

    value: Value | None
    lanes: int  # a bit for each lane that may take part


class Visit(NamedTuple):
    """One block in one round of the loops around it."""

    block: int
    after: frozenset[int]  # the visits that lead to it, which are all earlier in the list
    is_exact: bool  # it stands for one round, and not for all the further ones
    addresses: dict[int, Address]  # by the index of the instruction


class OutOfSteps(Exception):
    """The function has too many paths to follow."""


class Walker:
    """Follows a function up to the `wanted` accesses, which are given by their places."""

    def __init__(
        self, function: Function, launch: Launch, wanted: Mapping[int, MemoryAccess]
    ) -> None:
        self.function, self.launch, self.wanted = function, launch, wanted
        self.steps = slice_for(function, wanted)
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
    waves: int  # a mask of the lanes whose waves may come this way
    after: frozenset[int] = frozenset()
    is_bypass: bool = False  # it went round code because no lane was switched on


class _Walk:
    def __init__(self, walker: Walker, do: Arithmetic, exact_rounds: int) -> None:
        self._walker, self._exact_rounds, launch = walker, exact_rounds, walker.launch
        self._instructions, self._flow = walker.function.instructions, walker.function.flow
        self._machine = machine = Machine(launch.waves * launch.wave_size, launch.wave_size, do)
        walker.work_done = 0
        self._steps_left = _LEAST_STEPS + _STEPS_FOR_EACH_INSTRUCTION * len(self._instructions)
        self._order = [n for n in reverse_postorder(self._flow.blocks) if n in walker.steps]
        self._rounds: tuple[int, ...] = ()
        registers: RegisterFile = {EXEC: machine.all_lanes}
        if walker.knows_work_items:
            registers.update(launch.work_items() if launch.shape else {"v0": machine.work_item})
        self._waiting = {0: _State(registers, machine.all_lanes)} if 0 in walker.steps else {}
        self.visits: list[Visit] = []
        while self._waiting:  # once, unless a loop has several entries
            self._run_blocks(self._order, depth=0)

    def _run_blocks(self, order: list[int], depth: int) -> None:
        for number in order:
            if number not in self._waiting:
                continue
            if self._flow.blocks[number].loop_depth == depth:
                self._run_block(number, self._waiting.pop(number))
            else:
                inner = (loop for loop in self._flow.loops if loop.depth == depth + 1)
                self._run_loop(next(loop for loop in inner if number in loop.blocks))

    def _run_loop(self, loop: Loop) -> None:
        order = [number for number in self._order if number in loop.blocks]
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
        steps, machine, registers = self._walker.steps[number], self._machine, dict(state.registers)
        self._walker.work_done += len(steps)
        self._steps_left -= len(steps) + len(registers) // 16
        if self._steps_left < 0:
            raise OutOfSteps
        addresses = {}
        for forgotten, index in steps:
            for name in forgotten.intersection(registers):
                del registers[name]
            if index is None:
                break
            one, machine.moment = self._instructions[index], (index, self._rounds)
            if access := self._walker.wanted.get(index):
                lanes = machine.lanes_in(machine.mask(registers, EXEC) & state.waves)
                addresses[index] = Address(self._address(access, registers), lanes)
            if one.text.startswith(LOSES_TRACK):
                registers = {EXEC: machine.mask(registers, EXEC)}
            else:
                machine.run(one, registers)
        self.visits.append(Visit(number, state.after, _ALL_ROUNDS not in self._rounds, addresses))
        self._go_on(number, _State(registers, state.waves, frozenset([len(self.visits) - 1])))

    def _address(self, access: MemoryAccess, registers: RegisterFile) -> Value | None:
        machine = self._machine
        if access.address:
            return machine.read(registers, access.address)
        start = machine.value(registers, M0) if access.stride else None
        row = tuple([lane % machine.wave_size * access.stride for lane in range(machine.size)])
        return start and machine.do.add(start, Value(row))

    def _go_on(self, number: int, state: _State) -> None:
        block = self._flow.blocks[number]
        branch = _BRANCH.match(self._instructions[block.end - 1].text)
        self._machine.moment = (block.end, self._rounds)
        for successor in filter(self._walker.steps.__contains__, block.successors):
            arriving: _State | None = state
            if branch and len(block.successors) == 2:
                is_taken = self._flow.blocks[successor].start != block.end
                arriving = self._branched(state, branch[1], is_taken == (branch[2] in ("1", "nz")))
            if arriving:
                before = self._waiting.get(successor)
                joined = self._joined(successor, before, arriving) if before else arriving
                self._waiting[successor] = joined

    def _branched(self, state: _State, tested: str, is_set: bool) -> _State | None:
        """The state of the waves in which the tested mask has a lane, or else has none."""
        machine = self._machine
        mask = machine.mask(state.registers, {"scc": SCC, "vcc": VCC, "exec": EXEC}[tested])
        waves = state.waves
        if machine.is_known(mask):
            with_a_lane = machine.waves_of(mask)
            waves &= with_a_lane if is_set else ~with_a_lane
        if not waves:
            return None
        if tested == "exec":  # code with no lane switched on changes nothing, so all may run it
            return state._replace(is_bypass=not is_set)
        return state._replace(waves=waves)

    def _joined(self, block: int, one: _State, other: _State) -> _State:
        after = one.after | other.after
        is_header = any(block in loop.headers for loop in self._flow.loops)
        if one.is_bypass != other.is_bypass and not is_header:
            return (other if one.is_bypass else one)._replace(after=after)
        machine, registers = self._machine, {}
        are_apart = not one.waves & other.waves
        for name, first in one.registers.items():
            second, origin = other.registers.get(name), (block, name, self._rounds)
            if first is second or first == second:
                registers[name] = first
            elif isinstance(first, int) or isinstance(second, int):
                x, y = (machine.mask(state.registers, name) for state in (one, other))
                where_they_differ = machine.condition(origin)
                if are_apart:
                    where_they_differ = x & one.waves | y & other.waves
                registers[name] = x & y | (x ^ y) & where_they_differ
            elif isinstance(first, (Value, Masked)) and isinstance(second, (Value, Masked)):
                (a, a_lanes), (b, b_lanes) = (
                    content if isinstance(content, Masked) else (content, machine.all_lanes)
                    for content in (first, second)
                )
                value = machine.chosen(one.waves, a, b) if are_apart else None
                if value := value or machine.do.either(a, b, *origin):
                    lanes = a_lanes & b_lanes
                    registers[name] = value if lanes == machine.all_lanes else Masked(value, lanes)
        return _State(registers, one.waves | other.waves, after, one.is_bypass and other.is_bypass)
