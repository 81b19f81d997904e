"""Works out the address that each lane gives to each memory access of a kernel.

The first rounds of a loop are run one by one, so that buffers which take turns stay apart. Further
rounds are run on what all rounds have in common.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from kernel_usage.isa.amd import Function
from kernel_usage.isa.control_flow import Loop, reverse_postorder
from kernel_usage.isa.effects import loads_into_lds, result_count
from kernel_usage.isa.instructions import Instruction
from kernel_usage.isa.lane_machine import (
    EXEC,
    M0,
    SCC,
    VCC,
    Machine,
    Masked,
    RegisterFile,
    UsesMoreDimensions,
)
from kernel_usage.isa.lane_values import Value
from kernel_usage.isa.operands import Operand, number_in, parse_operations
from kernel_usage.model.gpus import amd_gpu
from kernel_usage.model.kernel import Kernel

LARGEST_WORKGROUP = 1024
_ROUNDS, _ROUNDS_OF_AN_OUTER_LOOP = 4, 2
_ALL_ROUNDS = -1
# Real kernels need about ten steps for each instruction. The limit bounds the time on any input.
_STEPS_FOR_EACH_INSTRUCTION, _LEAST_STEPS = 60, 50_000

_BRANCH = re.compile(r"s_cbranch_(scc|vcc|exec)(0|1|z|nz) ")
_CALLS = ("s_swappc", "s_swap_pc", "s_call", "v_movrel", "s_movrel", "s_set_gpr_idx_on")
_NOT_IN_MEMORY = re.compile(r"ds_(swizzle|b?permute|nop|gws|append|consume|ordered|param|bvh)")
_PAIRED = re.compile(r"(read2|write2|xchg2|_2addr)(st64|_stride64)?")
_SIZE = re.compile(r"_(?:b|[iuf])(8|16|32|64|96|128)(?:_|$)")


class Launch(NamedTuple):
    """What a kernel says of its workgroups. A function that is no kernel has no `size`."""

    size: int | None
    wave_size: int
    lds_bytes: int | None  # None if some is added at launch

    @classmethod
    def of(cls, kernel: Kernel, is_kernel: bool = True) -> Launch:
        """For the kernel itself, or for a function that it calls."""
        gpu = amd_gpu(kernel.arch)
        wave_size = kernel.wavefront_size or (gpu.wave_size if gpu else 64)
        size = min(kernel.workgroup_size or LARGEST_WORKGROUP, LARGEST_WORKGROUP)
        lds_bytes = None if kernel.dynamic_lds else kernel.lds_size
        return cls(size if is_kernel else None, 32 if wave_size == 32 else 64, lds_bytes)


class LdsAccess(NamedTuple):
    """What the text of an instruction says of the LDS that it reads or writes."""

    reads: bool
    size: int  # bytes for each lane at each offset
    offsets: tuple[int, ...]
    address: Operand | None  # None if it is not in a VGPR
    stride: int = 0  # of a load straight into LDS, whose lanes fill a row from m0 on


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


@lru_cache(maxsize=1 << 14)
def _lds_access(text: str) -> LdsAccess | None:
    (operation,) = parse_operations(text)[:1]
    mnemonic, operands = operation
    settings = dict(one.text.split(":", 1) for one in operands if one.text.startswith("offset"))
    offsets = [number_in(settings.get(name, "0")) or 0 for name in ("offset", "offset0", "offset1")]
    size = int(found[1]) // 8 if (found := _SIZE.search(mnemonic)) else 4
    if loads_into_lds(operation):
        if "_async_" in mnemonic:
            return LdsAccess(False, size, (offsets[0],), operands[0])
        size = {"x3": 12, "x4": 16}.get(mnemonic[-2:], 4)
        stride = 0 if mnemonic.startswith("tensor") else {12: 16}.get(size, size)
        return LdsAccess(False, size, (offsets[0],), None, stride)
    if not mnemonic.startswith("ds_") or _NOT_IN_MEMORY.match(mnemonic) or " gds" in text:
        return None
    places = operands[result_count(operation) :]
    address = places[0] if places and "addtid" not in mnemonic else None
    reads = not mnemonic.startswith(("ds_write", "ds_store"))
    if pair := _PAIRED.search(mnemonic):
        unit = size * (64 if pair[2] else 1)
        return LdsAccess(reads, size, (offsets[1] * unit, offsets[2] * unit), address)
    return LdsAccess(reads, size, (offsets[0],), address)


def lds_access(instruction: Instruction) -> LdsAccess | None:
    """None if it does not touch the memory of the LDS, as a permute does not."""
    is_candidate = instruction.kind == "lds" or "lds" in instruction.text
    return _lds_access(instruction.text) if is_candidate else None


def visits_of(function: Function, launch: Launch) -> list[Visit]:
    """The function with its loops unrolled. Raises OutOfSteps."""
    try:
        return _Walk(function, launch, knows_work_items=launch.size is not None).visits
    except UsesMoreDimensions:
        return _Walk(function, launch, knows_work_items=False).visits


class _State(NamedTuple):
    registers: RegisterFile
    waves: int  # a mask of the lanes whose waves may come this way
    after: frozenset[int] = frozenset()
    is_bypass: bool = False  # it went round code because no lane was switched on


class _Walk:
    def __init__(self, function: Function, launch: Launch, knows_work_items: bool) -> None:
        self._instructions, self._flow = function.instructions, function.flow
        waves = -(-(launch.size or 1) // launch.wave_size)
        self._machine = machine = Machine(waves * launch.wave_size, launch.wave_size)
        self._steps_left = _LEAST_STEPS + _STEPS_FOR_EACH_INSTRUCTION * len(self._instructions)
        self._order = reverse_postorder(self._flow.blocks)
        self._rounds: tuple[int, ...] = ()
        registers: RegisterFile = {EXEC: machine.all_lanes}
        if knows_work_items:
            registers["v0"] = machine.work_item
        self._waiting = {0: _State(registers, machine.all_lanes)}
        self.visits: list[Visit] = []
        while self._waiting and self._order:  # once, unless a loop has several entries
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
        outside, common = self._rounds, {}
        for number in range(_ROUNDS_OF_AN_OUTER_LOOP if is_outer else _ROUNDS):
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
        block, machine, registers = self._flow.blocks[number], self._machine, dict(state.registers)
        self._steps_left -= block.end - block.start + len(registers) // 16
        if self._steps_left < 0:
            raise OutOfSteps
        addresses = {}
        for index in range(block.start, block.end):
            one = self._instructions[index]
            if one.kind in ("label", "waits", "barriers"):
                continue
            machine.moment = (index, self._rounds)
            if access := lds_access(one):
                lanes = machine.lanes_in(machine.mask(registers, EXEC) & state.waves)
                addresses[index] = Address(self._address(access, registers), lanes)
            if one.text.startswith(_CALLS):
                registers = {EXEC: machine.mask(registers, EXEC)}
            else:
                machine.run(one, registers)
        self.visits.append(Visit(number, state.after, _ALL_ROUNDS not in self._rounds, addresses))
        self._go_on(number, _State(registers, state.waves, frozenset([len(self.visits) - 1])))

    def _address(self, access: LdsAccess, registers: RegisterFile) -> Value | None:
        machine = self._machine
        if access.address:
            return machine.read(registers, access.address)
        start = machine.value(registers, M0) if access.stride else None
        row = tuple([lane % machine.wave_size * access.stride for lane in range(machine.size)])
        return start and machine.do.add(start, Value(row))

    def _go_on(self, number: int, state: _State) -> None:
        block = self._flow.blocks[number]
        branch = _BRANCH.match(self._instructions[block.end - 1].text)
        for successor in block.successors:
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
            elif second is not None:
                (a, a_lanes), (b, b_lanes) = (
                    content if isinstance(content, Masked) else (content, machine.all_lanes)
                    for content in (first, second)
                )
                value = machine.chosen(one.waves, a, b) if are_apart else None
                if value := value or machine.do.either(a, b, *origin):
                    lanes = a_lanes & b_lanes
                    registers[name] = value if lanes == machine.all_lanes else Masked(value, lanes)
        return _State(registers, one.waves | other.waves, after, one.is_bypass and other.is_bypass)
