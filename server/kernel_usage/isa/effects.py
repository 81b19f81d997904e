"""Which registers an AMD instruction reads, and which it writes.

Only registers that the text names are covered. The one exception is `exec`, which is listed as
written wherever the mnemonic implies it.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple, Sequence

from kernel_usage.isa.instructions import Instruction
from kernel_usage.isa.operands import Operand, Operation, Registers, parse_operations

# The part of a register that a partial write replaces.
LOW_HALF, HIGH_HALF, SOME_BITS = "low half", "high half", "some bits or lanes"

EXEC = Registers("exec", 0, 2)


class Effects(NamedTuple):
    """What one instruction does to registers. All its reads come before all its writes.

    An accumulator is in both `reads` and `writes`. A register that is only partly replaced is in
    `writes` and `partial_writes`; it is in `reads` only if the result is computed from it.
    """

    reads: tuple[Registers, ...] = ()
    writes: tuple[Registers, ...] = ()
    partial_writes: tuple[tuple[Registers, str], ...] = ()  # each with the part that is replaced


def effects_of(instruction: Instruction) -> Effects:
    """A label has no effects. What is not known, such as a macro, only reads its operands."""
    return Effects() if instruction.kind == "label" else _effects_of_text(instruction.text)


_MEMORY = re.compile(r"(global|flat|scratch|t?buffer|image|cluster|s|s_buffer|s_scratch)_")
_MEMORY_RESULT = re.compile(r"\w+?_(load|msaa_load|sample|gather|get_|bvh)")
_LDS_RESULT = re.compile(
    r"l?ds_(read|load|swizzle|b?permute|consume|append|ordered|param|direct|bvh|\w+_rtn)"
)
_ATOMIC_RETURNS = re.compile(r"glc|sc0|th:TH_ATOMIC_\w*(RETURN|RT)\w*")
_SCALAR_WITHOUT_RESULT = re.compile(
    r"s_(cmp|bitcmp|c?branch|set|add_pc|rfe|wait|sleep|barrier|wakeup|sendmsg(?!_rtn)"
    r"|dcache|atc_|alloc_vgpr|ttrace|(buffer_|scratch_)?(store|prefetch))"
)
_VECTOR_WITHOUT_RESULT = re.compile(r"v_(mfma|wmma)_ld_scale")
_WITH_CARRY = re.compile(
    r"v_((add|sub|subrev)_co_|(addc|subb|subbrev)_|mad_(co_)?[iu]64_[iu]32|div_scale_)"
)
_ACCUMULATES = re.compile(
    r"v_(dual_|pk_)?(f?mac_|dot\d(c|acc)_|smfmac|swmmac|cvt_pkaccum)"
    r"|s_(addk|mulk|bitset|fmac|subvector_loop)"
)
_SWAPS = re.compile(r"v_(swap|permlane\d+_swap)")
_PACKS_TWO_FLOATS = re.compile(r"v_pk_(add|mul|fma)_f32")
_SELECTION = re.compile(r"op_sel(_hi)?:\[([01,]+)\]")
_WRITES_EXEC = re.compile(r"v_cmpx_|s_\w+_(save|wr)exec_|s_subvector_loop")
# Ray tracing updates some of its sources: the address of a stack, and a ray's origin and direction.
_UPDATES_ITS_RAY = ("image_bvh8_", "image_bvh_dual_")

_WRITES_SOME_BITS = re.compile(
    r"v_writelane|s_cmov|v_cvt_(scalef32_)?sr_(fp8|bf8)|v_cvt_scalef32_(sr_)?pk_fp4_"
)
_PACKS_INTO_A_HALF = re.compile(
    r"v_cvt_(pk_(fp8|bf8)_f32|scalef32_pk_(fp8|bf8)_|sr_b?f16_f32|scalef32_f16_(fp8|bf8))"
)
_HAS_SIXTEEN_BIT_RESULT = re.compile(r"v_(?!pk_|cmp|pack|dot|s?wmma)[a-z0-9_]+_b?[fiub]16(_e64)?$")
_MODIFIER_WORDS = ("clamp", "row_mirror", "row_half_mirror")
_SHIFTS_LANES = re.compile(r"(row|wave)_(sh[lr]|bcast):")
_MASKS_LANES = re.compile(r"(row|bank)_mask:0x[0-9a-e]$")


@lru_cache(maxsize=1 << 16)
def _effects_of_text(text: str) -> Effects:
    halves = [_effects_of_operation(operation) for operation in parse_operations(text)]
    if len(halves) == 1:
        return halves[0]
    return Effects(
        reads=tuple(run for half in halves for run in half.reads),
        writes=tuple(run for half in halves for run in half.writes),
        partial_writes=tuple(write for half in halves for write in half.partial_writes),
    )


def _effects_of_operation(operation: Operation) -> Effects:
    mnemonic, operands = operation
    count, results_are_read = _results(operation)
    writes = _registers(operands[:count])
    reads = _registers(operands if results_are_read else operands[count:])
    if _PACKS_TWO_FLOATS.match(mnemonic):
        reads = _selected_registers(operands)
    if writes and results_are_read and "cmpswap" in mnemonic:
        # It is given the new and the expected value, and returns only one.
        writes = (writes[0]._replace(size=max(writes[0].size // 2, 1)),)
    elif mnemonic.startswith("ds_bvh_stack"):
        writes += _registers(operands[1:2])
    elif mnemonic.startswith(_UPDATES_ITS_RAY):
        writes += _registers(operands[1:2])[2:4]
    part = _written_part(operation) if writes else None
    partial_writes = ((writes[0], part),) if part else ()
    if _WRITES_EXEC.match(mnemonic):
        writes += (EXEC,)
    return Effects(reads, writes, partial_writes)


def _registers(operands: Sequence[Operand]) -> tuple[Registers, ...]:
    return tuple(run for operand in operands for run in operand.registers)


def _selected_registers(operands: Sequence[Operand]) -> tuple[Registers, ...]:
    """Each source is a pair, of which op_sel and op_sel_hi may both select the same register."""
    choices = dict(_SELECTION.findall(" ".join(operand.text for operand in operands)))
    low, high = choices.get("", "0,0,0")[::2], choices.get("_hi", "1,1,1")[::2]
    reads = []
    for place, operand in enumerate(operands[1:]):
        selected = set(low[place : place + 1] + high[place : place + 1])
        for run in operand.registers:
            if run.size == 2 and len(selected) == 1:
                run = Registers(run.file, run.first + (selected == {"1"}), 1)
            reads.append(run)
    return tuple(reads)


def result_count(operation: Operation) -> int:
    """How many of the first operands are written."""
    return _results(operation)[0]


def reads_its_result(mnemonic: str) -> bool:
    """Whether its first operand is an accumulator."""
    return _results_of_mnemonic(mnemonic)[1]


def _results(operation: Operation) -> tuple[int, bool]:
    """How many of the first operands are written, and whether those are read too."""
    mnemonic, operands = operation
    if mnemonic.startswith("v_cmpx_"):  # from gfx10 on, it writes only exec
        values = [one for one in operands if not is_modifier(one)]
        return int(len(values) > 2), False
    if "_atomic_" in mnemonic and _MEMORY.match(mnemonic):
        returns = any(_ATOMIC_RETURNS.fullmatch(operand.text) for operand in operands)
        # Only these have an operand for the result. The others return it in place of the data.
        return int(returns), not mnemonic.startswith(("global_", "flat_"))
    if loads_into_lds(operation):
        return 0, False
    return _results_of_mnemonic(mnemonic)


def loads_into_lds(operation: Operation) -> bool:
    """Whether it is a load that goes straight into LDS, in any generation's spelling."""
    mnemonic, operands = operation
    is_modified = "_load_" in mnemonic and any(operand.text == "lds" for operand in operands)
    return is_modified or "_load_lds" in mnemonic or "_to_lds" in mnemonic


def is_modifier(operand: Operand) -> bool:
    """Whether an ALU instruction has it after its sources, as `clamp` or `row_shr:1`."""
    text = operand.text
    return not operand.registers and (":" in text or text in _MODIFIER_WORDS)


@lru_cache(maxsize=1 << 12)
def _results_of_mnemonic(mnemonic: str) -> tuple[int, bool]:
    if _SWAPS.match(mnemonic):
        return 2, True
    if _WITH_CARRY.match(mnemonic):
        return 2, False
    if _ACCUMULATES.match(mnemonic):
        return 1, True
    if mnemonic.startswith("v_"):
        return int(not _VECTOR_WITHOUT_RESULT.match(mnemonic)), False
    if mnemonic.startswith("s_"):
        return int(not _SCALAR_WITHOUT_RESULT.match(mnemonic)), False
    if _MEMORY.match(mnemonic):
        return int(bool(_MEMORY_RESULT.match(mnemonic))), False
    return int(bool(_LDS_RESULT.match(mnemonic))), False


def _written_part(operation: Operation) -> str | None:
    """The part of its first result that the operation replaces, or None if it replaces all."""
    mnemonic, operands = operation
    result, last = operands[0].text, operands[-1].text
    if result.endswith((".l", ".h")):
        return LOW_HALF if result.endswith(".l") else HIGH_HALF
    part = _part_of_mnemonic(mnemonic)
    if ":" not in last and last != "clamp":  # it has no modifiers
        return part
    texts = [operand.text for operand in operands]
    if "dst_unused:UNUSED_PRESERVE" in texts and "dst_sel:DWORD" not in texts:
        halves = {"dst_sel:WORD_0": LOW_HALF, "dst_sel:WORD_1": HIGH_HALF}
        return next((halves[text] for text in texts if text in halves), SOME_BITS)
    if _skips_lanes(texts):
        return SOME_BITS
    # The last bit of op_sel chooses the half of a 16-bit result.
    if any(text.startswith("op_sel:") and text.endswith("1]") for text in texts):
        is_half = _PACKS_INTO_A_HALF.match(mnemonic) or _HAS_SIXTEEN_BIT_RESULT.match(mnemonic)
        if is_half and "_mix" not in mnemonic and part != SOME_BITS:
            return HIGH_HALF
    return part


@lru_cache(maxsize=1 << 12)
def _part_of_mnemonic(mnemonic: str) -> str | None:
    if _WRITES_SOME_BITS.match(mnemonic):
        return SOME_BITS
    if "_d16_hi" in mnemonic or "_mixhi_" in mnemonic:
        return HIGH_HALF
    loads_a_half = "_d16" in mnemonic and "_xy" not in mnemonic
    if loads_a_half or "_mixlo_" in mnemonic or _PACKS_INTO_A_HALF.match(mnemonic):
        return LOW_HALF
    return None


def _skips_lanes(texts: Sequence[str]) -> bool:
    """DPP leaves a lane as it was if the lane is masked off, or if its source does not exist."""
    if any(map(_MASKS_LANES.match, texts)):
        return True
    fills_with_zero = any(text.startswith("bound_ctrl") for text in texts)
    return not fills_with_zero and any(map(_SHIFTS_LANES.match, texts))
