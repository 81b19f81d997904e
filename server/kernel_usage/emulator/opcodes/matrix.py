"""The matrix instructions: D = A * B + C, in one or several blocks.

Where each element lies is from "General input and output layout" in the CDNA 3 guide. For
v_mfma_f32_32x32x8_f16:

    A[i][k] is item k % 4 of lane i + 32 * (k // 4), and so is B[k][i]
    D[i][j] is register i % 4 + 4 * (i // 8) of lane j + 32 * (i // 4 % 2)

So each matrix is a reshaped and transposed view of its registers. Sums are rounded to F32 as numpy
does it, and not in the hardware's order.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kernel_usage.emulator.faults import Unsupported
from kernel_usage.emulator.formats import (
    EIGHT_BIT_FLOATS,
    F16,
    F32,
    F64,
    FP4,
    I8,
    TYPES,
    U8,
    U16,
    U32,
    U64,
    Array,
    flushed,
    from_bfloat,
)
from kernel_usage.emulator.operands import Context, Reader, bits_reader, vector_row, vector_rows
from kernel_usage.emulator.waves import LANES, Waves
from kernel_usage.isa.operands import Operand, Operation

Unpack = Callable[[Array], Array]  # from each lane's registers to its items, along the last axis

_NAME = re.compile(
    r"v_mfma_(scale_)?([fi]32|f64)_(\d+)x(\d+)x(\d+)_?(?:\d+b_)?"
    r"(?:([fb][pf]8)_([fb][pf]8)|(f8f6f4|x?f32|f64|b?f16|i8)(?:_1k)?)"
)
_LANE = np.arange(LANES)
_HALVES = np.arange(1 << 16, dtype=U16).view(F16).astype(F32)
# For each `blgp`, the lane whose B each lane uses.
_B_LANES = [_LANE, _LANE & 31, _LANE | 32, (_LANE + 16) % LANES]
_B_LANES += [_LANE & 15 | row for row in (0, 16, 32, 48)]
_SCALED_FORMATS = {0: "fp8", 1: "bf8", 4: "fp4"}
_SCALED_TOGETHER = 32  # neighbours along k


class Shape(NamedTuple):
    """Each lane has `items` of A, and as many of B."""

    side: int  # M and N
    depth: int  # K
    items: int

    @property
    def blocks(self) -> int:
        return LANES * self.items // (self.side * self.depth)

    def as_matrices(self, items: Array) -> Array:
        """From (waves, lanes, items) to (waves, blocks, side, depth)."""
        split = items.reshape(len(items), -1, self.blocks, self.side, self.items)
        moved = _transposed(split, 0, 2, 3, 1)
        return moved.reshape(len(items), self.blocks, self.side, self.depth)

    def as_registers(self, products: Array, rows_together: int) -> Array:
        """From (waves, blocks, side, side) to (registers, waves, lanes)."""
        side, waves = self.side, len(products)
        blocks_abreast = -(-LANES * rows_together // side**2)
        rows_abreast = LANES // blocks_abreast // side
        split = products.reshape(
            waves,
            self.blocks // blocks_abreast,
            blocks_abreast,
            -1,
            rows_abreast,
            rows_together,
            side,
        )
        return _transposed(split, 1, 3, 5, 0, 2, 4).reshape(-1, waves, LANES)


def _transposed(array: Array, *axes: int) -> Array:
    """The last axis stays. Numpy copies it several times as fast if it is a single item."""
    rows = np.ascontiguousarray(array).view(f"V{array.shape[-1] * array.itemsize}")
    return np.ascontiguousarray(rows.transpose(*axes, len(axes))).view(array.dtype)


def bind_matrix(operation: Operation, context: Context) -> Callable[[Waves], None]:
    """It works on all lanes, whatever `exec` says."""
    name, (result, a, b, c, *scales) = operation
    found = _NAME.fullmatch(name)
    if found is None or (found[2] == "f64" and found[3] == "4"):
        raise Unsupported("that opcode")
    kind, side, depth = TYPES[found[2]], int(found[3]), int(found[5])
    formats = [found[6] or found[8], found[7] or found[8]]
    cbsz, abid, blgp = map(context.take_number, ("cbsz", "abid", "blgp"))
    if formats[0] == "f8f6f4":  # there, the two modifiers name the formats
        formats, cbsz, blgp = [_SCALED_FORMATS.get(n, "fp6") for n in (cbsz, blgp)], 0, 0
    readers = [_items_reader(*pair, context) for pair in zip((a, b), formats, strict=True)]
    count = _unpacker(formats[0], context.arch)(np.zeros(a.registers[0].size, U32)).size
    shape = Shape(side, depth, depth * side // LANES if found[8] == "f8f6f4" else count)
    factors = _scale_readers(scales, context)
    blocks_of_a = np.arange(shape.blocks) >> cbsz << cbsz | abid
    rows, addend = vector_rows(result), _addend_reader(c, found[2], context)

    def matrix(w: Waves, which: int) -> Array:
        items = readers[which](w)[:, _B_LANES[blgp]] if which and blgp else readers[which](w)
        if found[8] != "f8f6f4":
            return shape.as_matrices(items)
        return _scaled_matrix(items, shape, formats[which], factors[which](w) if factors else None)

    def compute(w: Waves) -> None:
        left = matrix(w, 0)[:, blocks_of_a] if cbsz else matrix(w, 0)
        products = shape.as_registers(
            left @ matrix(w, 1).swapaxes(2, 3), 1 if kind.bits == 64 else 4
        )
        bits = kind.to_bits(products.astype(kind.dtype, copy=False) + addend(w))
        if kind.bits == 64:
            w.v[rows.start : rows.stop : 2, w.on] = bits.astype(U32)
            w.v[rows.start + 1 : rows.stop : 2, w.on] = (bits >> 32).astype(U32)
        else:
            w.v[rows, w.on] = bits

    return compute


def _items_reader(operand: Operand, form: str, context: Context) -> Reader:
    rows, unpack = vector_rows(operand), _unpacker(form, context.arch)
    if rows.stop - rows.start == 1:
        return lambda w: unpack(np.ascontiguousarray(w.v[rows.start, w.on])[..., None])
    return lambda w: unpack(np.stack([*w.v[rows, w.on]], axis=-1))


def _unpacker(form: str, arch: str) -> Unpack:
    """Products of I8 and their sums are exact in F32. gfx90a takes denormal halves for zeros."""
    if small := EIGHT_BIT_FLOATS.get(arch, {}).get(form):
        return lambda words: small.decode(words.view(U8))
    halves = _HALVES * (np.abs(_HALVES) >= np.finfo(F16).tiny) if arch == "gfx90a" else _HALVES
    unpackers: dict[str, Unpack] = {
        "f64": lambda words: words.view(F64),
        "f32": lambda words: words.view(F32),
        "xf32": lambda words: (words & U32(0xFFFF_E000)).view(F32),
        "f16": lambda words: halves.take(words.view(U16)),
        "bf16": lambda words: from_bfloat(words.view(U16).astype(U32)),
        "i8": lambda words: words.view(I8).astype(F32),
        "fp4": _unpack_nibbles,
    }
    if form not in unpackers:
        raise Unsupported(f"matrices of {form}")
    if form == "bf16" and arch == "gfx90a":
        return lambda words: flushed(unpackers[form](words))
    return unpackers[form]


def _unpack_nibbles(words: Array) -> Array:
    octets = words.view(U8)
    return FP4.decode(np.stack([octets & 15, octets >> 4], axis=-1)).reshape(*words.shape[:-1], -1)


def _addend_reader(operand: Operand, kind_name: str, context: Context) -> Reader:
    kind = TYPES[kind_name]
    if vector_row(operand) is None:
        read = bits_reader(operand, kind, context)
        return lambda w: kind.from_bits(read(w))
    first, end = vector_rows(operand).start, vector_rows(operand).stop
    if kind.bits == 64:
        return lambda w: (
            w.v[first + 1 : end : 2, w.on].astype(U64) << 32 | w.v[first:end:2, w.on]
        ).view(F64)
    return lambda w: w.v[first:end, w.on].view(kind.dtype)


def _scale_readers(scales: list[Operand], context: Context) -> list[Reader]:
    """Each scale is one byte of a register: a power of two, with a bias of 127."""
    if not scales:
        return []
    lows, highs = context.take_bits("op_sel", 0, 2), context.take_bits("op_sel_hi", 0, 2)

    def reader(operand: Operand, byte: int) -> Reader:
        read = bits_reader(operand, TYPES["u32"], context)
        return lambda w: np.ldexp(F32(1), (read(w) >> 8 * byte & 0xFF).astype(int) - 127)

    return [reader(one, lows[n] + 2 * highs[n]) for n, one in enumerate(scales)]


def _scaled_matrix(items: Array, shape: Shape, form: str, factors: Array | None) -> Array:
    """With 8 bits, a lane has 16 items from each half of k. Its scale is for 32 neighbours."""
    if form == "fp4":
        matrices = shape.as_matrices(items)
    else:
        half = Shape(shape.side, shape.depth // 2, shape.items // 2)
        halves = [half.as_matrices(one) for one in np.split(items, 2, axis=-1)]
        matrices = np.concatenate(halves, axis=-1)
    if factors is None:
        return matrices
    each = np.broadcast_to(factors[..., None], (len(items), LANES, _SCALED_TOGETHER))
    result: Array = matrices * shape.as_matrices(each)
    return result
