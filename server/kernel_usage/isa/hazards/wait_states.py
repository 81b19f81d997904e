"""Finds the result of a matrix instruction being used before it is there.

    v_mfma_f32_16x16x16_f16 a[0:3], v[0:1], v[2:3], 0
    s_nop 6                                                 7 wait states: enough on gfx942
    v_accvgpr_read_b32 v4, a0

The hardware does not wait for such a result. The compiler puts in the `s_nop`, but does not look
into inline assembly. The numbers are those of LLVM's GCNHazardRecognizer, and of "Dependency
Resolution" in the CDNA guides. Each instruction between the two counts as one wait state, and a
matrix instruction also waits for the one before it to leave the unit.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from typing import Iterator, NamedTuple

from kernel_usage.isa.amd import Function
from kernel_usage.isa.effects import effects_of
from kernel_usage.isa.hazards.counters import register_set
from kernel_usage.isa.instructions import Instruction
from kernel_usage.isa.matrix_cycles import matrix_cycles
from kernel_usage.isa.operands import number_in
from kernel_usage.model.gpus import chip

_CYCLES_IN_A_PASS = 4
_MAY_STALL = "a wait or a branch between them may take long enough"
_MULTIPLIES_F32 = re.compile(r"x\d+_?(\d+b_)?f32 ")


class EarlyResult(NamedTuple):
    """Places are indices in the function."""

    matrix_at: int
    use_at: int
    registers: int
    lacking: int  # wait states
    doubt: str | None


def early_results(function: Function, arch: str | None) -> Iterator[EarlyResult]:
    """Where one of the two instructions is a person's."""
    instructions, gpu = function.instructions, chip(arch or "")
    is_by_hand = not function.marks_inline_assembly
    if not gpu.startswith("gfx9") or not (is_by_hand or any(o.statement for o in instructions)):
        return
    search = _Search(function, gpu)
    for at, one in enumerate(instructions):
        if one.kind == "matrix" and search.passes(one):
            for found in search.uses_after(at):
                if is_by_hand or one.statement or instructions[found.use_at].statement:
                    yield found


class _Search:
    def __init__(self, function: Function, gpu: str) -> None:
        self._instructions, self._blocks, self._gpu = (
            function.instructions,
            function.flow.blocks,
            gpu,
        )
        self._starts = [block.start for block in self._blocks]

    def passes(self, matrix: Instruction) -> int:
        return (matrix_cycles(matrix.text, self._gpu) or 0) // _CYCLES_IN_A_PASS

    def uses_after(self, matrix_at: int) -> Iterator[EarlyResult]:
        matrix = self._instructions[matrix_at]
        result, needed = register_set(effects_of(matrix).writes), self._needed(matrix)
        # The next instruction, the wait states so far, those after which the unit is free again.
        pending: list[tuple[int, int, int, str | None]] = [
            (matrix_at, 0, self.passes(matrix) - 1, None)
        ]
        fewest: dict[int, int] = {}
        while pending:
            previous, waited, free_at, doubt = pending.pop()
            for at in self._after(previous):
                one = self._instructions[at]
                issued = max(waited, free_at) if one.kind == "matrix" else waited
                if issued >= min(needed, fewest.get(at, needed)):
                    continue
                fewest[at] = issued
                if used := _needed_at_once(one) & result:
                    yield EarlyResult(matrix_at, at, used, needed - issued, doubt)
                elif one.kind == "matrix":
                    if not register_set(effects_of(one).writes) & result:
                        pending.append((at, issued + 1, issued + self.passes(one), doubt))
                else:
                    may_stall = one.text.startswith(
                        ("s_wait", "s_barrier", "s_sleep", "s_branch", "s_cbranch")
                    )
                    pending.append(
                        (at, issued + _states_of(one), free_at, _MAY_STALL if may_stall else doubt)
                    )

    def _needed(self, matrix: Instruction) -> int:
        passes = self.passes(matrix)
        if "f64" in matrix.text:
            return 6 if "4x4x4" in matrix.text else passes + 3
        is_f32 = _MULTIPLIES_F32.search(matrix.text) and self._gpu != "gfx90a"
        if is_f32 or self._gpu == "gfx908":
            return passes + 2
        return passes + 3 + (self._gpu == "gfx950" and passes > 2)

    def _after(self, at: int) -> list[int]:
        block = self._blocks[bisect_right(self._starts, at) - 1]
        return [at + 1] if at + 1 < block.end else [self._starts[n] for n in block.successors]


def _needed_at_once(one: Instruction) -> int:
    """A matrix instruction takes over an accumulator late, and a load writes late."""
    effects = effects_of(one)
    if one.kind == "matrix":
        return register_set(
            run for factor in one.operations[0].operands[1:3] for run in factor.registers
        )
    return register_set(effects.reads + effects.writes if one.kind == "vector" else effects.reads)


def _states_of(one: Instruction) -> int:
    if one.text.startswith("s_nop "):
        return (number_in(one.text[6:]) or 0) + 1
    return one.kind != "label"
