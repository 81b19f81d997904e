"""The counters by which an AMD wave waits for memory, and how each instruction bears on them.

A counter goes up when an access is issued, and down when it is done. Where accesses finish in
order, a wait for a count of N thus covers every access that has at least N later ones behind it.
The rules are those of LLVM's SIInsertWaitcnts pass.
"""

from __future__ import annotations

import math
import re
from functools import lru_cache
from typing import Iterable, NamedTuple

from kernel_usage.isa.effects import effects_of
from kernel_usage.isa.instructions import Instruction
from kernel_usage.isa.operands import Registers, parse_operations

# Before gfx12, SAMPLE and BVH are a part of VECTOR, and LDS shares lgkmcnt with SCALAR.
VECTOR, LDS, SCALAR, SAMPLE, BVH = "vector", "lds", "scalar", "sample", "bvh"
_WAITS_FOR_ALL = dict.fromkeys((VECTOR, LDS, SCALAR, SAMPLE, BVH), 0)
_COUNTERS_BY_NAME = {
    "vmcnt": (VECTOR,),
    "lgkmcnt": (LDS, SCALAR),
    "loadcnt": (VECTOR,),
    "dscnt": (LDS,),
    "kmcnt": (SCALAR,),
    "samplecnt": (SAMPLE,),
    "bvhcnt": (BVH,),
}

# A set of registers is an integer, with a bit for each register.
_FILE_SIZE = 256
_FILES = ("v", "a", "s")

_GENERATION = re.compile(r"gfx(?:(\d\d?)-|(\d\d?)[0-9a-f]{2}\b)")
_KNOWN = re.compile(
    r"(v|s|l?ds|global|flat|scratch|t?buffer|image|tensor|cluster)_|exp(ort)?$|\w+:$"
)
_VECTOR_MEMORY = re.compile(r"(global|flat|scratch|t?buffer|image|cluster)_")
_CACHE_CONTROL = re.compile(r"(buffer|global)_(wb|inv|gl[01]_inv)")
_NOT_COUNTED = re.compile(r"\w+_(async|prefetch)_|ds_(nop|param|direct)")
_SCALAR_LOAD = re.compile(r"s_(buffer_|scratch_)?load_")
_CALLS = ("s_swappc_b64", "s_swap_pc_i64", "s_call_b64", "s_call_i64")
_NAMED_COUNT = re.compile(r"([a-z]+)(?:_sat)? ?\(([^()]*)\)")
_REGISTER_RANGE = re.compile(r"\b(v|a|acc|s) ?\[([^\]]*)\]")
_UNUSUAL_RANGE = re.compile(r"\b(?:v|a|acc|s)(?: \[|\[(?!\d+(?::\d+)?\]))")
_NUMBER = re.compile(r"0x[0-9a-f]{1,8}|0|[1-9][0-9]{0,8}")


class Access(NamedTuple):
    """A memory instruction. A flat one is on two counters, as it may reach memory or LDS."""

    counters: tuple[str, ...]
    is_in_order: bool  # it is sure to be counted, and to finish after those before it
    loads: int  # the registers that it fills when it finishes
    queue: str | None = None  # loads of one queue write a register in the order of their issue


class Step(NamedTuple):
    """All that one instruction means to a load that is in flight."""

    instruction: Instruction  # spelt as a compiler would spell it
    registers: int = 0  # those that it reads or writes
    access: Access | None = None
    waits: dict[str, int] | None = None  # the count that it waits for, by counter
    is_understood: bool = True


def generation_of(arch: str | None) -> int | None:
    """9 for gfx942, and 11 for gfx1100 or gfx11-generic."""
    found = _GENERATION.match(arch or "")
    return int(found[1] or found[2]) if found else None


def capacity(counter: str, generation: int) -> int:
    """The highest count that a counter can hold."""
    if counter == LDS:
        return 15 if generation < 10 else 63
    return 15 if generation < 9 else 63


def wait_text(counts: dict[str, int], generation: int) -> str:
    """The instruction, or from gfx12 on the instructions, that wait for these counts."""
    if generation < 12:
        names = {VECTOR: "vmcnt", LDS: "lgkmcnt", SCALAR: "lgkmcnt"}
        return "s_waitcnt " + " ".join(f"{names[name]}({n})" for name, n in counts.items())
    names = {VECTOR: "load", LDS: "ds", SCALAR: "km", SAMPLE: "sample", BVH: "bvh"}
    return ", ".join(f"s_wait_{names[name]}cnt {count}" for name, count in counts.items())


def register_set(runs: Iterable[Registers]) -> int:
    """The VGPRs, AGPRs and SGPRs among the runs."""
    bits = 0
    for file, first, size in runs:
        if file in _FILES and 0 < size <= _FILE_SIZE - first:
            bits |= ((1 << size) - 1) << (_FILES.index(file) * _FILE_SIZE + first)
    return bits


def register_count(registers: int) -> int:
    """How many registers a set has."""
    return bin(registers).count("1")


def register_names(registers: int) -> str:
    """A set as assembly would name it: `v[4:7], v9`."""
    names = []
    for number, file in enumerate(_FILES):
        bits = (registers >> number * _FILE_SIZE) & ((1 << _FILE_SIZE) - 1)
        for run in re.finditer("1+", f"{bits:b}"[::-1]):
            first, last = run.start(), run.end() - 1
            names.append(f"{file}{first}" if first == last else f"{file}[{first}:{last}]")
    return ", ".join(names)


def step_of(instruction: Instruction, generation: int) -> Step:
    """Inline assembly reaches the listing as its author typed it, so any spelling may occur."""
    text = instruction.text
    if instruction.kind == "label":
        return Step(instruction)
    if instruction.kind == "other" or ("[" in text and _UNUSUAL_RANGE.search(text)):
        text = _REGISTER_RANGE.sub(_plain_range, text.lower())
        if _UNUSUAL_RANGE.search(text) or not _KNOWN.match(text):
            return Step(instruction, is_understood=False)
        instruction = Instruction(text, instruction.kind, spill=instruction.spill)
    mnemonic, *words = text.split(" ")
    if mnemonic.startswith("s_wait"):
        waits = _waits(text.lower(), generation)
        return Step(instruction, waits=waits, is_understood=waits is not None)
    if mnemonic in _CALLS:  # by the calling convention, a function first waits for everything
        return Step(instruction, waits=_WAITS_FOR_ALL)
    if mnemonic == "s_set_vgpr_msb":  # from here on, v0 may stand for v256
        return Step(instruction, is_understood=False)
    if mnemonic.startswith("image_"):
        words = [word for word in words if word != "a16"]  # a modifier, and not the AGPR
    registers = 0
    for word in words:
        registers |= _registers_in(word)
    access = None if mnemonic[0] == "v" else _access(instruction, mnemonic, generation)
    return Step(instruction, registers, access)


@lru_cache(maxsize=1 << 14)
def _registers_in(word: str) -> int:
    (operation,) = parse_operations(f"_ {word}")
    return register_set(run for operand in operation.operands for run in operand.registers)


def _plain_range(found: re.Match[str]) -> str:
    """`v[4:7]` for `v[ 4 : 4+3 ]`. A range that names a symbol is left as it is."""
    ends = [_number(end) for end in found[2].split(":")]
    return found[0] if None in ends else f"{found[1]}[{':'.join(map(str, ends))}]"


def _number(text: str) -> int | None:
    """The value of a sum of products of whole numbers; None for anything else."""
    total = 0
    for term in text.replace(" ", "").replace("-", "+-").split("+"):
        factors = term.lstrip("-").split("*")
        if not all(map(_NUMBER.fullmatch, factors)):
            return None
        total += (-1) ** term.count("-") * math.prod(int(factor, 0) for factor in factors)
    return total


def _access(instruction: Instruction, mnemonic: str, generation: int) -> Access | None:
    if not mnemonic.startswith("ds_") and not _VECTOR_MEMORY.match(mnemonic):
        if _SCALAR_LOAD.match(mnemonic):
            return Access((SCALAR,), False, register_set(effects_of(instruction).writes))
        return None
    if _NOT_COUNTED.match(mnemonic):
        return None
    if _CACHE_CONTROL.match(mnemonic):
        return Access((VECTOR,), mnemonic == "global_inv", 0)
    is_store = "_store" in mnemonic and "_rtn" not in mnemonic
    loads = 0 if is_store else register_set(effects_of(instruction).writes)
    if mnemonic.startswith("ds_"):
        is_local = "gds" not in instruction.text and "_gws_" not in mnemonic
        return Access((LDS,), is_local, loads, LDS if is_local else None)

    # From gfx10 on, what returns no data has a counter of its own.
    is_counted = generation < 10 or bool(loads) or "_load_" in mnemonic
    if mnemonic.startswith("flat_"):
        return Access((VECTOR, LDS) if is_counted else (LDS,), generation >= 10, loads)
    if not is_counted:
        return None
    unit = _image_unit(mnemonic) if generation >= 10 else VECTOR
    if generation >= 12:
        return Access((unit,), True, loads)
    return Access((VECTOR,), True, loads, unit)


def _image_unit(mnemonic: str) -> str:
    if mnemonic.startswith(("image_sample", "image_gather", "image_msaa", "image_get_lod")):
        return SAMPLE
    return BVH if mnemonic.startswith("image_bvh") else VECTOR


@lru_cache(maxsize=1 << 10)
def _waits(text: str, generation: int) -> dict[str, int] | None:
    """The count that an `s_wait...` instruction waits for, by counter. None if it is unreadable."""
    mnemonic, _, operands = text.partition(" ")
    if mnemonic == "s_wait_idle" or (mnemonic == "s_waitcnt" and generation >= 12):
        return _WAITS_FOR_ALL
    counts = _counts_by_name(mnemonic, operands, generation)
    waits = {}
    for name, count in counts.items():
        for counter in _COUNTERS_BY_NAME.get(name, ()):
            if count is None:
                return None
            waits[counter] = count
    return waits


def _counts_by_name(mnemonic: str, operands: str, generation: int) -> dict[str, int | None]:
    if mnemonic == "s_waitcnt":
        if "cnt" in operands and not _NAMED_COUNT.sub("", operands).strip(" ,&"):
            return {name: _number(count) for name, count in _NAMED_COUNT.findall(operands)}
        encoded = _number(operands)
        return {"vmcnt": None} if encoded is None else _decoded(encoded, generation)
    # These are s_waitcnt_vmcnt null, N; s_wait_loadcnt N; and s_wait_loadcnt_dscnt N.
    names, count = mnemonic.split("_")[2:], _number(operands.replace("null,", ""))
    if len(names) == 2 and count is not None:
        return {names[0]: count >> 8 & 0x3F, names[1]: count & 0x3F}
    return dict.fromkeys(names, count)


def _decoded(bits: int, generation: int) -> dict[str, int | None]:
    """The operand of `s_waitcnt` as a number. A field with all its bits set asks for no wait."""
    if generation >= 11:
        vector, lds = bits >> 10 & 0x3F, bits >> 4 & 0x3F
    else:
        vector = (bits & 0xF | bits >> 14 << 4) & capacity(VECTOR, generation)
        lds = bits >> 8 & capacity(LDS, generation)
    fields = (("vmcnt", VECTOR, vector), ("lgkmcnt", LDS, lds))
    return {name: n for name, counter, n in fields if n < capacity(counter, generation)}
