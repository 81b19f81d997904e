"""What the text of an instruction says of the LDS or the global memory that it touches."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from kernel_usage.isa.effects import loads_into_lds, result_count
from kernel_usage.isa.instructions import Instruction
from kernel_usage.isa.operands import Operand, number_in, parse_operations

_NOT_IN_MEMORY = re.compile(r"ds_(swizzle|b?permute|nop|gws|append|consume|ordered|param|bvh)")
_PAIRED = re.compile(r"(read2|write2|xchg2|_2addr)(st64|_stride64)?")
_BITS = re.compile(r"_(?:b|[iuf])(8|16|32|64|96|128)(?:_|$)")
_OLDER_SIZES = {"byte": 1, "short": 2, "dwordx2": 8, "dwordx3": 12, "dwordx4": 16, "_x2": 8}
_GLOBAL = re.compile(r"(global|flat|buffer|cluster)_(load|store|atomic)")
_OTHER_LAYOUT = re.compile(r"addtid|_format_|_block")
# All but scale_offset leave the distances between the lanes as they are.
_PLAIN_WORD = re.compile(
    r"off|null|-?\d\w*|(offset|th|scope):.*|offen|lds|glc|slc|dlc|sc[01]|nt|nv|tfe|scale_offset"
)


class MemoryAccess(NamedTuple):
    """One instruction's part in one kind of memory."""

    reads: bool
    size: int  # bytes for each lane at each offset
    offsets: tuple[int, ...]
    address: Operand | None  # None if it is not in a VGPR
    stride: int = 0  # of a load straight into LDS, whose lanes fill a row from m0 on
    scale: int = 1  # by which the hardware multiplies the address


def lds_access(instruction: Instruction) -> MemoryAccess | None:
    """None if it does not touch the memory of the LDS, as a permute does not."""
    is_candidate = instruction.kind == "lds" or "lds" in instruction.text
    return _lds_access(instruction.text) if is_candidate else None


def global_access(instruction: Instruction) -> MemoryAccess | None:
    """Its address is the part that may differ between lanes. Images have none, and give None."""
    return _global_access(instruction.text) if instruction.kind == "global" else None


@lru_cache(maxsize=1 << 14)
def _global_access(text: str) -> MemoryAccess | None:
    if not _GLOBAL.match(text):
        return None
    operation = parse_operations(text)[0]
    mnemonic, operands = operation
    words = [one.text for one in operands]
    if mnemonic.startswith("buffer_"):
        place = 0 if "lds" in words and operands[1].text[0] == "s" else 1
    else:
        place = int("_async_to_lds" in mnemonic) or result_count(operation)
    is_plain = all(one.registers or _PLAIN_WORD.fullmatch(one.text) for one in operands)
    is_modelled = is_plain and place < len(operands) and not _OTHER_LAYOUT.search(mnemonic)
    size, address = size_of(mnemonic), operands[place] if is_modelled else None
    scale = size if "scale_offset" in words else 1
    return MemoryAccess("_load" in mnemonic, size, (0,), address, scale=scale)


def writes_memory(instruction: Instruction) -> bool:
    """Whether it is a store or an atomic."""
    mnemonic = instruction.text.partition(" ")[0]
    return "_store" in mnemonic or "_atomic" in mnemonic


@lru_cache(maxsize=1 << 10)
def size_of(mnemonic: str) -> int:
    """The bytes that each lane moves at each of its addresses."""
    if "_pk_" in mnemonic:  # two halves
        return 4
    if bits := _BITS.search(mnemonic):
        return int(bits[1]) // 8
    return next((size for word, size in _OLDER_SIZES.items() if word in mnemonic), 4)


@lru_cache(maxsize=1 << 14)
def _lds_access(text: str) -> MemoryAccess | None:
    (operation,) = parse_operations(text)[:1]
    mnemonic, operands = operation
    settings = dict(one.text.partition(":")[::2] for one in operands if one.text[:6] == "offset")
    numbers = [number_in(settings.get(name, "0")) for name in ("offset", "offset0", "offset1")]
    offsets, is_symbolic = [number or 0 for number in numbers], None in numbers
    size = size_of(mnemonic)
    if loads_into_lds(operation):
        if "_async_" in mnemonic:
            return MemoryAccess(False, size, (offsets[0],), None if is_symbolic else operands[0])
        size = max(size, 4)
        stride = 0 if mnemonic.startswith("tensor") or is_symbolic else {12: 16}.get(size, size)
        return MemoryAccess(False, size, (offsets[0],), None, stride)
    if not mnemonic.startswith("ds_") or _NOT_IN_MEMORY.match(mnemonic) or " gds" in text:
        return None
    places = operands[result_count(operation) :]
    address = places[0] if places and "addtid" not in mnemonic and not is_symbolic else None
    reads = not mnemonic.startswith(("ds_write", "ds_store"))
    if pair := _PAIRED.search(mnemonic):
        unit = size * (64 if pair[2] else 1)
        return MemoryAccess(reads, size, (offsets[1] * unit, offsets[2] * unit), address)
    return MemoryAccess(reads, size, (offsets[0],), address)
