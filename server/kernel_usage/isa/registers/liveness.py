"""Finds the registers that hold a value which is still needed, before each instruction.

    instruction                 live before it
    v_mov_b32 v1, 0             v0
    v_add_u32 v2, v0, v1        v0 v1
    global_store v0, v2         v0 v2          v1 is never read again, so it is free

A *cell* is a register, or a spill slot. It is live where some path from there reads it, and some
path to there has written it. The first is the usual backward data flow (Aho, Lam, Sethi and Ullman,
Compilers, section 9.2.5). The second keeps a register that is filled piece by piece from being live
from the function's start. A write to half a register, or under a mask, does not end its life.
"""

from collections.abc import Mapping, Sequence
from operator import and_

from kernel_usage.isa.amd import Function
from kernel_usage.isa.control_flow import ControlFlow
from kernel_usage.isa.operands import Registers
from kernel_usage.isa.registers.cells import (
    SGPRS,
    Step,
    mask_of,
    steps_of,
    undefined_in,
    whole_registers,
)
from kernel_usage.isa.registers.lane_flow import lane_flow

# A kernel is given its work-item ids in VGPRs, and a function its arguments.
_GIVEN_TO_A_KERNEL = SGPRS | mask_of([Registers("v", 0, 3)])
_GIVEN_TO_A_FUNCTION = SGPRS | mask_of([Registers("v", 0, 32)])


class Liveness:
    """`live` has a mask of cells for each instruction. `flow` is the graph of one lane."""

    def __init__(self, function: Function, is_kernel: bool = True) -> None:
        self.steps = steps_of(function.instructions)
        self.flow = lane_flow(function.instructions, function.flow)
        undefined = {index: undefined_in(note) for index, note in function.marks.undefined.items()}
        given = _GIVEN_TO_A_KERNEL if is_kernel else _GIVEN_TO_A_FUNCTION
        live = _live_cells(self.steps, self.flow, undefined, given)
        if self.flow is not function.flow:  # scalar instructions run whatever the mask is
            of_the_wave = _live_cells(self.steps, function.flow, undefined, given)
            pairs = zip(live, of_the_wave, strict=True)
            live = [lane if lane == wave else lane & ~SGPRS | wave & SGPRS for lane, wave in pairs]
        self.live = [*map(whole_registers, live)]


def _live_cells(
    steps: Sequence[Step], flow: ControlFlow, undefined: Mapping[int, int], given: int
) -> list[int]:
    """`undefined` are the cells that lose their values on the way on to an instruction."""
    needed = _needed(steps, flow, undefined)
    written = _written(steps, flow, undefined, given)
    return [*map(and_, needed, written)]


def _lost_on_edge(flow: ControlFlow, source: int, target: int, undefined: Mapping[int, int]) -> int:
    return undefined.get(flow.blocks[target].start, 0) if target == source + 1 else 0


def _needed(steps: Sequence[Step], flow: ControlFlow, undefined: Mapping[int, int]) -> list[int]:
    """Goes backwards through each block, and again whenever its successors come to need more."""
    needed = [0] * len(steps)
    at_end: dict[int, int] = {}
    is_settled = False
    while not is_settled:
        is_settled = True
        for number in reversed(range(len(flow.blocks))):
            block, mask = flow.blocks[number], 0
            for successor in block.successors:
                lost = _lost_on_edge(flow, number, successor, undefined)
                mask |= needed[flow.blocks[successor].start] & ~lost
            if at_end.get(number) == mask:
                continue
            at_end[number], is_settled = mask, False
            for index in reversed(range(block.start, block.end)):
                step = steps[index]
                mask = needed[index] = mask & ~step.replaced | step.used
                if index in undefined:
                    mask &= ~undefined[index]
    return needed


def _written(
    steps: Sequence[Step], flow: ControlFlow, undefined: Mapping[int, int], given: int
) -> list[int]:
    """The cells that may have been written, by a forward data flow."""
    written = [0] * len(steps)
    at_start: dict[int, int] = {}
    at_end = [0] * len(flow.blocks)
    is_settled = False
    while not is_settled:
        is_settled = True
        for number, block in enumerate(flow.blocks):
            mask = 0 if number else given
            for predecessor in block.predecessors:
                mask |= at_end[predecessor] & ~_lost_on_edge(flow, predecessor, number, undefined)
            if at_start.get(number) == mask:
                continue
            at_start[number], is_settled = mask, False
            for index in range(block.start, block.end):
                if index in undefined and index > block.start:
                    mask &= ~undefined[index]
                written[index] = mask
                mask |= steps[index].written
            at_end[number] = mask
    return written
