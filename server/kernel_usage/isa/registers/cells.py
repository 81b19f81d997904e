"""The 32-bit places that hold a function's values, and what each instruction does to them.

A cell is a register, or the slot in scratch that a register is spilled to. Cells are numbered, so
that a set of them is the bits of one integer.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from kernel_usage.isa.effects import HIGH_HALF, LOW_HALF, effects_of
from kernel_usage.isa.instructions import Instruction
from kernel_usage.isa.operands import Operation, Registers
from kernel_usage.isa.registers.scratch import address_of

_FIRST_CELL = {"s": 0, "a": 128, "v": 384}
_FILE_SIZE = {"s": 128, "a": 256, "v": 1024}
# A VGPR's halves can be written apart, so liveness has a second bit for its high half.
HIGH_HALF_SHIFT = 1024
FIRST_SLOT = 2432

SGPRS, VGPRS, AGPRS = (((1 << _FILE_SIZE[file]) - 1) << _FIRST_CELL[file] for file in "sva")
HIGH_HALVES = VGPRS << HIGH_HALF_SHIFT
SLOTS = -1 << FIRST_SLOT

_COPIES = re.compile(r"v_(accvgpr_(read|write|mov)|(dual_|pk_)?mov)_b(32|64)(_e32|_e64)?$")
_ADDS_INTO_RESULT = re.compile(r"v_(dual_|pk_)?(f?mac_|dot\d(c|acc)_|smfmac|swmmac)")
_ADDS_LAST_OPERAND = re.compile(r"v_(mfma|wmma|dot\d_)")
_UNDEFINED_REGISTER = re.compile(r"([vas])gpr(\d{1,4})(?!\d|_(?:lo|hi)16)")


class Step(NamedTuple):
    """One instruction in terms of cells. The masks have the bits of high halves too."""

    used: int = 0
    replaced: int = 0  # what it overwrites in full
    written: int = 0
    reads: Sequence[int] = ()  # the vector cells, as are the following
    writes: Sequence[int] = ()
    # For a copy or a sum, the cell that each written one takes its value over from.
    carries: dict[int, int] | None = None
    is_copy: bool = False  # also a spill, a reload, and the move of a constant or of an SGPR


def steps_of(instructions: Sequence[Instruction]) -> list[Step]:
    steps = []
    known: dict[tuple[str, str | None], Step] = {}
    slots: dict[tuple[str, int], int] = {}
    for index, instruction in enumerate(instructions):
        step = known.get((instruction.text, instruction.spill))
        if step is None:
            step, is_to_memory = _step(instruction), instruction.spill in ("stores", "loads")
            if is_to_memory:
                step = _with_slots(step, instructions, index, slots)
            # A slot whose base is in an SGPR depends on the instructions before.
            if not (is_to_memory and step.used & SGPRS):
                known[instruction.text, instruction.spill] = step
        steps.append(step)
    return steps


def cells_in(mask: int) -> Iterator[int]:
    """The numbers of the bits that are set, the lowest first."""
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


def whole_registers(mask: int) -> int:
    """The mask with one bit for each cell, of which either half may have been set."""
    halves = mask & HIGH_HALVES
    return mask ^ halves | halves >> HIGH_HALF_SHIFT


def undefined_in(note: str) -> int:
    """The registers that a comment such as `implicit-def: $vgpr4_vgpr5` names."""
    names = _UNDEFINED_REGISTER.findall(note)
    return mask_of(Registers(file, int(number), 1) for file, number in names)


def mask_of(runs: Iterable[Registers]) -> int:
    """Special registers, such as vcc, are no cells."""
    mask = 0
    for run in runs:
        mask |= _mask_of_run(run)
    return mask


@lru_cache(maxsize=1 << 13)
def _mask_of_run(run: Registers) -> int:
    mask = sum(1 << cell for cell in _cells_of_run(run))
    return mask | (mask & VGPRS) << HIGH_HALF_SHIFT


@lru_cache(maxsize=1 << 13)
def _cells_of_run(run: Registers) -> range:
    start = _FIRST_CELL.get(run.file, 0)
    return range(start + run.first, start + min(run.first + run.size, _FILE_SIZE.get(run.file, 0)))


def _vector_cells(runs: Iterable[Registers]) -> list[int]:
    return [cell for run in runs if run.file != "s" for cell in _cells_of_run(run)]


def _step(instruction: Instruction) -> Step:
    effects = effects_of(instruction)
    used, written = mask_of(effects.reads), mask_of(effects.writes)
    if not used and not written:
        return Step()
    kept = 0
    for run, part in effects.partial_writes:
        kept |= _mask_of_run(run) & {LOW_HALF: HIGH_HALVES, HIGH_HALF: VGPRS}.get(part, -1)
    if ".l" in instruction.text or ".h" in instruction.text:
        used &= _halves_named(instruction.operations[0], has_result=bool(written))
    writes = _vector_cells(effects.writes)
    carries: dict[int, int] = {}
    is_copy = False
    if writes:
        for operation in instruction.operations:
            carries.update(_carried_by(operation))
        is_copy = all(_COPIES.match(operation.mnemonic) for operation in instruction.operations)
    reads = _vector_cells(effects.reads)
    return Step(used, written & ~kept, written, reads, writes, carries or None, is_copy)


def _halves_named(operation: Operation, has_result: bool) -> int:
    """From gfx11 on, an operand such as `v1.h` reads only one half."""
    is_accumulator = _ADDS_INTO_RESULT.match(operation.mnemonic)
    named = 0
    for operand in operation.operands[has_result and not is_accumulator :]:
        half = VGPRS if ".l" in operand.text else HIGH_HALVES if ".h" in operand.text else -1
        named |= mask_of(operand.registers) & half
    return named


def _carried_by(operation: Operation) -> Iterable[tuple[int, int]]:
    """Pairs of a written cell and the cell whose value lives on in it."""
    places = _carrying_operands(operation.mnemonic)
    operands = operation.operands
    if not places or len(operands) <= max(places):
        return ()
    result = _vector_cells(operands[0].registers)
    sources = [_vector_cells(operands[place].registers) for place in places]
    if len(places) == 2:  # v_pk_mov_b32 takes one register from each operand, as op_sel says
        choice = next((one.text for one in operands if one.text.startswith("op_sel:")), "")
        chosen = ("[1," in choice, ",1]" in choice)
        halves = zip(result, sources, chosen, strict=False)
        return [(cell, source[-1 if high else 0]) for cell, source, high in halves if source]
    return zip(result, sources[0], strict=False)


@lru_cache(maxsize=1 << 12)
def _carrying_operands(mnemonic: str) -> tuple[int, ...]:
    if _COPIES.match(mnemonic):
        return (1, 2) if mnemonic.startswith("v_pk_") else (1,)
    if _ADDS_INTO_RESULT.match(mnemonic):
        return (0,)
    return (3,) if _ADDS_LAST_OPERAND.match(mnemonic) else ()


def _with_slots(
    step: Step, instructions: Sequence[Instruction], index: int, slots: dict[tuple[str, int], int]
) -> Step:
    """Makes a spill or a reload into a copy between registers and slots."""
    is_store = instructions[index].spill == "stores"
    registers = step.reads if is_store else step.writes
    base, offset = address_of(instructions, index)
    cells = [
        slots.setdefault((base, offset + 4 * place), FIRST_SLOT + len(slots))
        for place in range(len(registers))
    ]
    mask = sum(1 << cell for cell in cells)
    if is_store:
        return Step(
            step.used, mask, mask, registers, cells, dict(zip(cells, registers, strict=False)), True
        )
    carries = dict(zip(registers, cells, strict=False))
    return step._replace(used=step.used | mask, reads=cells, carries=carries, is_copy=True)
