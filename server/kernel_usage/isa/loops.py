"""Finds a kernel's main loop, and the loops that only serve lanes which disagree.

    for each tile:              has 3 matrix instructions, but a loop with some inside it
        for each k:             the main loop: the innermost one with the most matrix work
            while lanes differ: a waterfall, which LLVM makes for an operand that must be scalar

The loops themselves come from the branches; see `control_flow.py`.
"""

from __future__ import annotations

from functools import cached_property
from typing import Sequence

from kernel_usage.isa.amd import Function
from kernel_usage.isa.control_flow import Loop
from kernel_usage.isa.instructions import Instruction

_ROUNDS_ASSUMED = 8  # of each loop, in weighing an inner one against the one around it
_LONGEST_WATERFALL = 100
_READS_A_LANE = "v_readfirstlane"
_MASKS_LANES = ("s_and_saveexec", "v_cmpx")
_RETIRES_LANES = tuple(
    f"s_{how}_b{bits} exec" for how in ("andn2", "and_not1") for bits in (32, 64)
)


class CodeLoop:
    """One loop of one function. Places are indices of instructions, and leave labels out."""

    def __init__(self, function: Function, loop: Loop) -> None:
        self.function, self.loop = function, loop

    @cached_property
    def places(self) -> list[int]:
        """The indices of its instructions, with those of the loops inside it."""
        blocks, instructions = self.function.flow.blocks, self.function.instructions
        spans = (range(blocks[n].start, blocks[n].end) for n in sorted(self.loop.blocks))
        return [at for span in spans for at in span if instructions[at].kind != "label"]

    @cached_property
    def own(self) -> dict[int, Instruction]:
        """Its instructions by index, without those of the loops inside it."""
        instructions, depth = self.function.instructions, self.loop.depth
        return {at: instructions[at] for at in self.places if instructions[at].loop_depth == depth}

    @cached_property
    def matrix_work(self) -> int:
        return sum(one.kind == "matrix" for one in self.own.values())

    @cached_property
    def is_waterfall(self) -> bool:
        """Whether it runs once for each value that lanes have in what must be a scalar operand."""
        texts = [one.text for one in self.own.values()]
        if len(self.places) > min(len(texts), _LONGEST_WATERFALL):
            return False
        marks = (_READS_A_LANE, _MASKS_LANES, "s_cbranch_exec")
        return all(any(text.startswith(mark) for text in texts) for mark in marks)

    def divergent_branches(self) -> list[int]:
        """Where it switches some lanes off, for an `if` or because they leave the loop."""
        starts = () if self.is_waterfall else (*_MASKS_LANES, *_RETIRES_LANES)
        return [at for at, one in self.own.items() if one.text.startswith(starts)]

    def holds(self, other: CodeLoop) -> bool:
        return other.function is self.function and other.loop.blocks < self.loop.blocks


def loops_of(functions: Sequence[Function]) -> list[CodeLoop]:
    """In the order of the text, each before those inside it."""
    return [
        CodeLoop(function, loop)
        for function in functions
        for loop in sorted(function.flow.loops, key=lambda one: (min(one.blocks), one.depth))
    ]


def main_loop_among(loops: Sequence[CodeLoop], functions: Sequence[Function]) -> CodeLoop | None:
    """The innermost loop with the most matrix work. A kernel without any has its busiest loop.

    None if it has no loop, or does all its matrix work outside loops.
    """
    real = [loop for loop in loops if not loop.is_waterfall]
    if working := [loop for loop in real if loop.matrix_work]:
        innermost = [loop for loop in working if not any(map(loop.holds, working))]
        return max(innermost, key=lambda loop: (loop.matrix_work, len(loop.own)))
    if any(one.kind == "matrix" for function in functions for one in function.instructions):
        return None
    return max(real, key=lambda one: len(one.own) * _ROUNDS_ASSUMED**one.loop.depth, default=None)
