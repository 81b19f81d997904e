"""Tells which of an AMD function's accesses to private memory are spills.

LLVM's comments say so, where the assembly has them. Without one, a spill looks like any other
access, so it counts as one only where the kernel's own spill figure leaves no other reading.
"""

from __future__ import annotations

import re
from typing import Iterator, Sequence

from kernel_usage.isa.instructions import Instruction
from kernel_usage.isa.operands import Registers
from kernel_usage.model.code import UNDETERMINED

_SPILL_COMMENTS = {"Folded Spill": "stores", "Folded Reload": "loads", "Reload Reuse": "agpr_moves"}
# A kernel's prologue adds the wave's offset to the base address in the scratch descriptor.
_ADDS_WAVE_OFFSET = re.compile(r"s_add_u32 s(\d{1,3}), s\1, s\d+")
_PROLOGUE_LENGTH = 32
_SPILLED_BYTES = re.compile(r"(\d{1,9})-byte Folded")
_CLAUSE = re.compile(r"s_clause 0x([0-9a-f]{1,4})")


def spill_in_comment(comment: str) -> str | None:
    """The kind of spill that LLVM's comment on an instruction names, if any."""
    return next((kind for words, kind in _SPILL_COMMENTS.items() if words in comment), None)


def mark_commented_clause(members: list[Instruction], comment: str) -> None:
    """Newer compilers comment on a whole `s_clause`, with the bytes that its spills move."""
    stated = _SPILLED_BYTES.search(comment)
    moved = 4 * sum(sum(_vector_registers(member)) for member in members)
    if stated and int(stated[1]) == moved and all(one.kind == "scratch" for one in members):
        for member in members:
            member.spill = spill_in_comment(comment)


def clause_members(instructions: list[Instruction], index: int) -> list[Instruction]:
    """The instructions that the `s_clause` at `index` groups. Clauses exist from gfx10 on."""
    clause = _CLAUSE.fullmatch(instructions[index].text)
    length = (int(clause[1], 16) & 0x3F) + 1 if clause else 0
    return instructions[index + 1 : index + 1 + length]


def mark_spills(
    instructions: list[Instruction], vgpr_spill: int | None, has_comments: bool
) -> None:
    """Sets `spill` on the private accesses about which no comment can have told."""
    if vgpr_spill == 0:
        return
    if has_comments:
        accesses = [one for one in instructions if one.kind == "scratch"]
        untold = [
            one for one in _in_clauses(instructions) if one.kind == "scratch" and not one.spill
        ]
    else:
        accesses = untold = _private_accesses(instructions, has_spills=bool(vgpr_spill))
    if not untold:
        return
    # LLVM's figure is the number of registers that its spill stores write. If all stores together
    # write just that many, and nothing is indexed like an array, there is nothing but spills.
    stored = sum(map(_registers_stored, accesses))
    are_spills = stored == vgpr_spill and not any(map(_is_indexed, accesses))
    for access in untold:
        access.kind = "scratch"
        if are_spills:
            access.spill = "stores" if _registers_stored(access) else "loads"
        else:
            access.spill = UNDETERMINED


def moved_descriptors(instructions: Sequence[Instruction]) -> list[str]:
    """On targets without scratch instructions, a kernel may move the descriptor from s[0:3]."""
    offsets = map(_ADDS_WAVE_OFFSET.fullmatch, (o.text for o in instructions[:_PROLOGUE_LENGTH]))
    return [f" s[{added[1]}:{int(added[1]) + 3}]," for added in offsets if added]


def _in_clauses(instructions: list[Instruction]) -> Iterator[Instruction]:
    """LLVM never comments on the members of a clause themselves."""
    for index, instruction in enumerate(instructions):
        if instruction.text.startswith("s_clause"):
            yield from clause_members(instructions, index)


def _private_accesses(instructions: list[Instruction], has_spills: bool) -> list[Instruction]:
    accesses = [one for one in instructions if one.kind == "scratch"]
    direct = [one for one in accesses if one.text.startswith("scratch_")]
    if direct or not has_spills:
        return direct or accesses
    descriptors = moved_descriptors(instructions)
    return [
        one
        for one in instructions
        if one.text.startswith("buffer_")
        and (one.kind == "scratch" or any(descriptor in one.text for descriptor in descriptors))
    ]


def _vector_registers(access: Instruction) -> list[int]:
    """The size of each operand that is made of VGPRs or AGPRs."""
    operands = access.operations[0].operands
    return [run.size for operand in operands for run in operand.registers if run.file in ("v", "a")]


def _registers_stored(access: Instruction) -> int:
    return sum(_vector_registers(access)) if "_store" in access.operations[0].mnemonic else 0


def _is_indexed(access: Instruction) -> bool:
    """Whether a VGPR gives the address, besides those that hold the data."""
    return len(_vector_registers(access)) > 1


def _lane_of(move: Instruction) -> tuple[Registers, str] | None:
    operands = move.operations[0].operands
    vgprs = [run for operand in operands for run in operand.registers if run.file == "v"]
    return (vgprs[0], operands[-1].text) if vgprs and not operands[-1].registers else None


def sgpr_spill_places(instructions: list[Instruction]) -> set[int]:
    """A spill writes a fixed lane that is read again. Other lane moves are the kernel's own."""
    lanes = {at: _lane_of(one) for at, one in enumerate(instructions) if one.spill == "lane_moves"}
    written = {lane for at, lane in lanes.items() if instructions[at].text.startswith("v_write")}
    read = {lane for at, lane in lanes.items() if instructions[at].text.startswith("v_read")}
    return {at for at, lane in lanes.items() if lane and lane in written and lane in read}
