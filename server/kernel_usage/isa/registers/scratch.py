"""Which instructions of an AMD function reach scratch, and at which address."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from kernel_usage.isa.amd_spills import moved_descriptors
from kernel_usage.isa.effects import effects_of
from kernel_usage.isa.instructions import Instruction

_OFFSET = re.compile(r" offset:(-?\d{1,9})\b")
_SETS_BASE = re.compile(r"s_(?:movk?|add|add_co)_[biu]32 s\d+, (?:(s\d+), )?(0x[0-9a-f]+|\d{1,9})$")
_BASE_DISTANCE = 64  # how many instructions before an access its base register is looked for
_FIXED_BASES = ("", "s32", "s33")  # the start of scratch, the stack pointer, the frame pointer


class Address(NamedTuple):
    """A place in scratch: a base register, and an offset in bytes."""

    base: str
    offset: int

    @property
    def is_fixed(self) -> bool:
        """Whether the compiler knew it."""
        return self.base.partition("+")[0] in _FIXED_BASES


POINTER = Address("a flat pointer", 0)


def scratch_accesses(instructions: Sequence[Instruction], is_kernel: bool) -> list[int]:
    """Their indices, in a function that is known to have scratch.

    Older GPUs have no instructions for it, and use a buffer whose descriptor is set aside.
    """
    direct = [index for index, one in enumerate(instructions) if one.text.startswith("scratch_")]
    if direct:
        return direct
    descriptors = moved_descriptors(instructions) if is_kernel else [" s[0:3],"]
    return [
        index
        for index, one in enumerate(instructions)
        if one.text.startswith("buffer_") and any(name in one.text for name in descriptors)
    ]


def address_of(instructions: Sequence[Instruction], index: int) -> Address:
    """Of an access to scratch. An offset too large for the instruction is put into an SGPR."""
    access = instructions[index]
    if access.text.startswith("flat_"):
        return POINTER
    stated = _OFFSET.search(access.text)
    offset = int(stated[1]) if stated else 0
    runs = [run for operand in access.operations[0].operands for run in operand.registers]
    if sum(run.file in ("v", "a") for run in runs) > 1:  # one besides the data
        return Address("a VGPR", offset)
    base = next((run for run in runs if run.file == "s" and run.size == 1), None)
    if base is None:
        return Address("", offset)
    for earlier in reversed(instructions[max(index - _BASE_DISTANCE, 0) : index]):
        if base in effects_of(earlier).writes:
            setting = _SETS_BASE.match(earlier.text)
            if not setting or setting[1] == f"s{base.first}":  # it is counted up, as in a loop
                break
            distance = int(setting[2], 16 if "x" in setting[2] else 10)
            if access.text.startswith("scratch_"):
                return Address(setting[1] or "", offset + distance)
            return Address(f"{setting[1] or ''}+{distance}", offset)  # counted for a whole wave
    return Address(f"s{base.first}", offset)
