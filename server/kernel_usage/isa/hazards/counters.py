"""The counters by which an AMD wave waits for memory, and how each instruction bears on them.

A counter goes up when an access is issued, and down when it is done. Where accesses finish in
order, a wait for a count of N thus covers every access that has at least N later ones behind it.
The rules are those of LLVM's SIInsertWaitcnts pass.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Iterable, NamedTuple

from kernel_usage.isa.effects import effects_of, loads_into_lds
from kernel_usage.isa.instructions import Instruction
from kernel_usage.isa.operands import Registers, number_in, parse_operations

# Before gfx12, SAMPLE and BVH are a part of VECTOR, and LDS shares lgkmcnt with SCALAR.
VECTOR, LDS, SCALAR, SAMPLE, BVH = "vector", "lds", "scalar", "sample", "bvh"
ASYNC, TENSOR = "async", "tensor"  # gfx1250 counts its loads into LDS apart
_WAITS_FOR_ALL = dict.fromkeys((VECTOR, LDS, SCALAR, SAMPLE, BVH), 0)
_COUNTERS_BY_NAME = {
    "vmcnt": (VECTOR,),
    "lgkmcnt": (LDS, SCALAR),
    "loadcnt": (VECTOR,),
    "dscnt": (LDS,),
    "kmcnt": (SCALAR,),
    "samplecnt": (SAMPLE,),
    "bvhcnt": (BVH,),
    "asynccnt": (ASYNC,),
    "tensorcnt": (TENSOR,),
}

# A set of registers is an integer, with a bit for each register.
_FILE_SIZE = 1024
_FILES = ("v", "a", "s")

_GENERATION = re.compile(r"gfx(?:(\d\d?)-|(\d\d?)[0-9a-f]{2}\b)")
_VECTOR_MEMORY = re.compile(r"(global|flat|scratch|t?buffer|image|cluster)_")
_CACHE_CONTROL = re.compile(r"(buffer|global)_(wb|inv|gl[01]_inv)")
_NOT_COUNTED = re.compile(r"\w+_(async|prefetch)_|ds_(nop|param|direct)")
_COPIES_ASYNCHRONOUSLY = re.compile(r"(global|cluster)_(load|store)_async_|(tensor)_(load|store)")
# All that the scalar unit answers later, in any order.
SCALAR_LOADS = (
    *(f"s_{unit}{what}" for unit in ("", "buffer_", "scratch_") for what in ("load_", "atomic_")),
    *("s_memtime", "s_memrealtime", "s_sendmsg_rtn", "s_get_waveid", "s_get_barrier_state"),
)
_CALLS = ("s_swappc_b64", "s_swap_pc_i64", "s_call_b64", "s_call_i64")
_NAMED_COUNT = re.compile(r"([a-z]+)(?:_sat)? ?\(((?:[^()]|\([^()]*\))*)\)")


class Access(NamedTuple):
    """A memory instruction. A flat one is on two counters, as it may reach memory or LDS."""

    counters: tuple[str, ...]
    is_in_order: bool  # it is sure to be counted, and to finish after those before it
    loads: int  # the registers that it fills when it finishes
    queue: str | None = None  # loads of one queue write a register in the order of their issue
    fills_lds: bool = False


class Step(NamedTuple):
    """All that one instruction means to a load that is in flight."""

    instruction: Instruction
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
    names = {VECTOR: "load", LDS: "ds", SCALAR: "km"}
    return ", ".join(f"s_wait_{names.get(name, name)}cnt {n}" for name, n in counts.items())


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
    """A wait for a count that is no number is not understood either."""
    if instruction.kind == "label":
        return Step(instruction)
    if not instruction.is_understood:
        return Step(instruction, is_understood=False)
    return Step(instruction, *step_of_text(instruction.text, generation)[1:])


@lru_cache(maxsize=1 << 15)
def step_of_text(text: str, generation: int) -> Step:
    """For an instruction that is understood. All with this text share the step."""
    instruction = Instruction(text, kind="")
    mnemonic, *words = text.split(" ")
    if mnemonic.startswith("s_wait"):
        waits = _waits(text.lower(), generation)
        return Step(instruction, waits=waits, is_understood=waits is not None)
    if mnemonic in _CALLS:  # by the calling convention, a function first waits for everything
        return Step(instruction, waits=_WAITS_FOR_ALL)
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


def _access(instruction: Instruction, mnemonic: str, generation: int) -> Access | None:
    fills_lds = "lds" in instruction.text and loads_into_lds(instruction.operations[0])
    if copy := _COPIES_ASYNCHRONOUSLY.match(mnemonic):
        # Loads finish in order among themselves, but not among the stores.
        is_in_order = fills_lds or bool(copy[3])
        return Access((TENSOR if copy[3] else ASYNC,), is_in_order, 0, fills_lds=fills_lds)
    if not mnemonic.startswith("ds_") and not _VECTOR_MEMORY.match(mnemonic):
        if mnemonic.startswith(SCALAR_LOADS):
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
    return Access((VECTOR,), True, loads, unit, fills_lds)


def _image_unit(mnemonic: str) -> str:
    if mnemonic.startswith(("image_sample", "image_gather", "image_msaa", "image_get_lod")):
        return SAMPLE
    return BVH if mnemonic.startswith("image_bvh") else VECTOR


@lru_cache(maxsize=1 << 10)
def _waits(text: str, generation: int) -> dict[str, int] | None:
    """The count that an `s_wait...` instruction waits for, by counter. None if it is unreadable."""
    mnemonic, _, operands = text.replace("s_waitcnt(", "s_waitcnt (").partition(" ")
    if mnemonic == "s_wait_idle":
        return {**_WAITS_FOR_ALL, ASYNC: 0, TENSOR: 0}
    if mnemonic == "s_waitcnt" and generation >= 12:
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
            return {name: number_in(count) for name, count in _NAMED_COUNT.findall(operands)}
        encoded = number_in(operands)
        return {"vmcnt": None} if encoded is None else _decoded(encoded, generation)
    # These are s_waitcnt_vmcnt null, N; s_wait_loadcnt N; and s_wait_loadcnt_dscnt N.
    names, count = mnemonic.split("_")[2:], number_in(operands.replace("null,", ""))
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
