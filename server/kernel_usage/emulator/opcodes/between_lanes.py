"""Instructions that move values from lane to lane: DPP, the permutes, and single lanes."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kernel_usage.emulator.faults import Unsupported
from kernel_usage.emulator.formats import TYPES, U32, Array
from kernel_usage.emulator.operands import Context, Reader, bits_reader, bits_writer, vector_rows
from kernel_usage.emulator.waves import INDEX, LANES, Waves
from kernel_usage.isa.operands import Operand, Operation, number_in

_LANE = np.arange(LANES)
_ROW, _IN_ROW = _LANE & 48, _LANE & 15
_NONE = -1
# For each control, the lane that each lane reads.
_DPP: dict[str, Callable[[int], Array]] = {
    "row_shl":         lambda n: np.where(_IN_ROW + n < 16, _LANE + n, _NONE),
    "row_shr":         lambda n: np.where(n <= _IN_ROW, _LANE - n, _NONE),
    "row_ror":         lambda n: _ROW + (_IN_ROW - n) % 16,
    "wave_shl":        lambda _: np.where(_LANE < 63, _LANE + 1, _NONE),
    "wave_shr":        lambda _: _LANE - 1,
    "wave_rol":        lambda _: (_LANE + 1) % LANES,
    "wave_ror":        lambda _: (_LANE - 1) % LANES,
    "row_mirror":      lambda _: _LANE ^ 15,
    "row_half_mirror": lambda _: _LANE ^ 7,
    "row_bcast":       lambda n: (_ROW if n == 15 else _LANE & 32) - 1,
    "row_newbcast":    lambda n: _ROW + n,
}  # fmt: skip


class Shuffle(NamedTuple):
    """DPP. A lane with no source, or one that is switched off, reads 0 or is not written."""

    sources: Array
    enabled: Array  # by `row_mask` and `bank_mask`
    fills_with_zero: bool

    def read(self, read: Reader, w: Waves) -> Array:
        return np.where(self._has_a_source(w), read(w)[:, self.sources], 0)

    def written_lanes(self, w: Waves) -> Array:
        lanes = self.enabled if self.fills_with_zero else self.enabled & self._has_a_source(w)
        return lanes if w.lanes is None else lanes & w.lanes

    def _has_a_source(self, w: Waves) -> Array:
        exists: Array = self.sources[None] != _NONE
        return exists if w.lanes is None else exists & w.lanes[:, self.sources]


def dpp_of(context: Context) -> Shuffle | None:
    """Takes its modifiers, if it has any."""
    modifiers = context.modifiers
    control = next((name for name in modifiers if name in _DPP), None)
    if "quad_perm" in modifiers:
        sources = _in_quads(context.take_bits("quad_perm", 0, 4))
    elif control:
        sources = _DPP[control](number_in(modifiers.pop(control)) or 0)
    else:
        return None
    rows, banks = (int(modifiers.pop(name, "15"), 0) for name in ("row_mask", "bank_mask"))
    enabled = (rows >> (_LANE >> 4)) & (banks >> (_IN_ROW >> 2)) & 1
    return Shuffle(sources, enabled[None] != 0, context.take_flag("bound_ctrl"))


def _in_quads(choices: list[int]) -> Array:
    result: Array = (_LANE & 60) + np.array(choices)[_LANE & 3]
    return result


def bind_between_lanes(operation: Operation, context: Context) -> Callable[[Waves], None] | None:
    """None if it is no such instruction."""
    name, operands = operation
    if name in _SWAPS:
        context.take_flag("bound_ctrl", "fi")
        return _swap(name, *(vector_rows(one).start for one in operands))
    if name not in _RULES:
        return None
    rule, write = _RULES[name], bits_writer(operands[0], 32)
    inputs = operands if name == "v_writelane_b32" else operands[1:]
    readers = [bits_reader(one, TYPES["u32"], context) for one in inputs]
    if name == "ds_swizzle_b32":
        pattern = _swizzle(context.modifiers.pop("offset", "0"))[None] * 4
        readers.insert(0, lambda _: pattern)
    elif offset := context.take_number("offset"):
        first = readers[0]
        readers[0] = lambda w: first(w) + U32(offset)
    obeys_exec = name.startswith("ds_")
    return lambda w: write(w, rule(w, *[r(w) for r in readers]), w.lanes if obeys_exec else None)


def _pulled(w: Waves, addresses: Array, values: Array) -> Array:
    """A lane that is switched off gives 0."""
    values = values if w.lanes is None else values * w.lanes
    return np.take_along_axis(values, np.broadcast_to(addresses >> 2 & 63, values.shape), axis=1)


def _pushed(w: Waves, addresses: Array, values: Array) -> Array:
    """Of several lanes that push to one, the highest wins."""
    result = np.zeros((len(values), LANES + 1), U32)
    places = addresses >> 2 & 63
    places = places if w.lanes is None else np.where(w.lanes, places, LANES)
    np.put_along_axis(result, places, values, axis=1)
    return result[:, :LANES]


def _first_lane(w: Waves, values: Array) -> Array:
    if w.lanes is None or values.shape[1] == 1:
        return values[:, :1]
    return np.take_along_axis(values, w.lanes.argmax(axis=1)[:, None], axis=1)


def _one_lane(w: Waves, values: Array, lane: Array) -> Array:
    return np.take_along_axis(values, np.broadcast_to(lane & 63, (len(values), 1)), axis=1)


def _with_one_lane(w: Waves, old: Array, value: Array, lane: Array) -> Array:
    return np.where(lane & 63 == _LANE, value, old)


_RULES: dict[str, Callable[..., Array]] = {
    "v_readfirstlane_b32": _first_lane,
    "v_readlane_b32": _one_lane,
    "v_writelane_b32": _with_one_lane,
    "ds_bpermute_b32": _pulled,
    "ds_swizzle_b32": _pulled,
    "ds_permute_b32": _pushed,
}
# The lanes of the first register that change places with those of the second so far below.
_SWAPS = {"v_swap_b32": 0, "v_permlane16_swap_b32": 16, "v_permlane32_swap_b32": 32}


def _swap(name: str, first: int, second: int) -> Callable[[Waves], None]:
    distance = _SWAPS[name]
    is_upper = (_LANE & distance != 0) | (not distance)
    is_lower = _LANE & distance == 0

    def swap(w: Waves) -> None:
        one, other = w.v[first, w.on], w.v[second, w.on]
        one, other = (
            np.where(is_upper, other[:, _LANE ^ distance], one),
            np.where(is_lower, one[:, _LANE ^ distance], other),
        )
        w.write(first, one, w.lanes)
        w.write(second, other, w.lanes)

    return swap


def _swizzle(text: str) -> Array:
    """The assembler's names for the patterns of `ds_swizzle_b32`, or their number."""
    mode, *words = re.findall(r"\w+", text.upper().removeprefix("SWIZZLE"))
    numbers = [int(word) for word in words if word.isdecimal()]
    if mode == "QUAD_PERM":
        return _in_quads(numbers)
    if mode == "SWAP":
        return _LANE ^ numbers[0]
    if mode == "REVERSE":
        return _LANE ^ numbers[0] - 1
    if mode == "BROADCAST":
        return (_LANE & -numbers[0]) + numbers[1]
    if mode == "BITMASK_PERM":
        keep, put, flip = (
            int("".join("01"[letter in which] for letter in words[0]), 2)
            for which in ("PI", "1", "I")
        )
        return (_LANE & (keep | 32) | put) ^ flip
    bits = number_in(text)
    if bits is None or bits >= 0xC000:
        raise Unsupported(f"the pattern {text}")
    if bits & 0x8000:
        return _in_quads([bits >> 2 * n & 3 for n in range(4)])
    return (_LANE & (bits & 31 | 32) | bits >> 5 & 31) ^ bits >> 10 & 31


def indexed_move(
    operands: tuple[Operand, ...], is_read: bool, context: Context
) -> Callable[[Waves], None]:
    """`v_mov_b32` after `s_set_gpr_idx_on`, which adds an index to a register's number."""
    result, read = vector_rows(operands[0]).start, bits_reader(operands[1], TYPES["u32"], context)
    source = vector_rows(operands[1]).start if is_read else 0

    def move(w: Waves) -> None:
        offsets = w.s[w.on, INDEX].astype(int) & 0xFF
        to = result if is_read else result + offsets
        values, old = w.v[source + offsets, w.numbers] if is_read else read(w), w.v[to, w.numbers]
        w.v[to, w.numbers] = values if w.lanes is None else np.where(w.lanes, values, old)

    return move
