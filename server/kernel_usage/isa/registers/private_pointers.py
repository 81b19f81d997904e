"""Finds the flat accesses that reach private memory.

A flat instruction can reach any memory. The compiler uses one for a private variable that is
volatile, or whose address is mixed with others, and builds the pointer from `src_private_base`.
"""

from collections.abc import Sequence

from kernel_usage.isa.effects import effects_of
from kernel_usage.isa.instructions import Instruction
from kernel_usage.isa.registers.cells import mask_of
from kernel_usage.isa.registers.dataflow import facts_before
from kernel_usage.isa.registers.liveness import Liveness

_BASE = "src_private_base"


def makes_private_pointer(instructions: Sequence[Instruction]) -> bool:
    """Whether it names the base of private memory at all."""
    return any(_BASE in one.text for one in instructions)


def private_flat_accesses(instructions: Sequence[Instruction], liveness: Liveness) -> list[int]:
    """The indices of those whose address is computed from that base, on some path."""

    def pointers_after(index: int, pointers: int) -> int:
        step, instruction = liveness.steps[index], instructions[index]
        # An atomic compares its address with the base, only to choose its instruction.
        computes = instruction.kind in ("vector", "scalar") and "_cmp" not in instruction.text
        if (computes or step.is_copy) and (_BASE in instruction.text or step.used & pointers):
            return pointers | step.written
        return pointers & ~step.replaced

    pointers = facts_before(liveness.flow, pointers_after)
    return [
        index
        for index, one in enumerate(instructions)
        if one.text.startswith("flat_") and _high_half_of_address(one) & pointers[index]
    ]


def _high_half_of_address(access: Instruction) -> int:
    """The half that says which memory it is. The address is the first operand that is read."""
    return mask_of(
        run._replace(first=run.first + 1, size=1) for run in effects_of(access).reads[:1]
    )
