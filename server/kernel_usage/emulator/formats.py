"""The types of operands, and the bits that stand for their values."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
U8, U16, U32, U64 = np.uint8, np.uint16, np.uint32, np.uint64
I8, I16, I32, I64 = np.int8, np.int16, np.int32, np.int64
F16, F32, F64 = np.float16, np.float32, np.float64

_SMALLEST_NORMAL = np.finfo(F32).tiny


class Type(NamedTuple):
    """Bits are held in a U32, or for 64 of them in a U64."""

    bits: int
    dtype: type[np.generic]  # in which rules compute
    from_bits: Callable[[Array], Array]
    to_bits: Callable[[Array], Array]
    is_float: bool = False


def _plain(bits: int, dtype: type[np.generic], is_float: bool = False) -> Type:
    if bits == 16:
        return Type(
            bits,
            dtype,
            lambda raw: raw.astype(U16).view(dtype),
            lambda values: values.astype(dtype, copy=False).view(U16).astype(U32),
            is_float,
        )
    unsigned = U32 if bits == 32 else U64
    return Type(
        bits,
        dtype,
        lambda raw: raw.view(dtype),
        lambda values: values.astype(dtype, copy=False).view(unsigned),
        is_float,
    )


def from_bfloat(raw: Array) -> Array:
    """The low half of each U32."""
    return (raw << 16).view(F32)


def to_bfloat(values: Array) -> Array:
    """Rounds to the nearest, and a tie to the even one."""
    raw = values.astype(F32, copy=False).view(U32)
    return np.where(np.isnan(values), raw >> 16 | 0x40, (raw + 0x7FFF + (raw >> 16 & 1)) >> 16)


TYPES = {
    "u16": _plain(16, U16),
    "i16": _plain(16, I16),
    "f16": _plain(16, F16, True),
    "bf16": Type(16, F32, from_bfloat, to_bfloat, True),
    "u24": _plain(32, U32)._replace(from_bits=lambda raw: raw & 0xFF_FFFF),
    "i24": _plain(32, I32)._replace(from_bits=lambda raw: (raw << 8).view(I32) >> 8),
    "u32": _plain(32, U32),
    "i32": _plain(32, I32),
    "f32": _plain(32, F32, True),
    "u64": _plain(64, U64),
    "i64": _plain(64, I64),
    "f64": _plain(64, F64, True),
}
TYPES |= {f"b{bits}": TYPES[f"u{bits}"] for bits in (16, 32, 64)}


def flushed(values: Array) -> Array:
    """Denormal F32 become zeros of their sign."""
    values = values.astype(F32, copy=False)
    result: Array = values * (np.abs(values) >= _SMALLEST_NORMAL)
    return result


def saturated(values: Array, dtype: type[np.integer[Any]]) -> Array:
    """Floats are cut towards zero, and NaN gives 0."""
    limits = np.iinfo(dtype)
    return np.clip(np.nan_to_num(values.astype(F64)), limits.min, limits.max).astype(dtype)


class SmallFloat(NamedTuple):
    """A float of at most 8 bits. gfx942 has the FNUZ forms, and gfx950 those of the OCP."""

    exponent_bits: int
    fraction_bits: int
    bias: int
    largest: int  # the code of the largest finite number
    is_fnuz: bool = False  # its only NaN has the place of -0, and it has no infinity

    @property
    def sign(self) -> int:
        return 1 << self.exponent_bits + self.fraction_bits

    def decode(self, codes: Array) -> Array:
        """Gives F32 values."""
        return _values_of(self).take(codes)

    def encode(self, values: Array, random: Array | None = None) -> Array:
        """Rounds to the nearest; or upwards as often as the `random` 32 bits make that fair."""
        size = np.abs(values.astype(F64))
        is_finite = np.isfinite(size)
        size = np.where(is_finite, size, 0)
        exponent = np.maximum(np.frexp(size)[1] - 1, 1 - self.bias)
        exponent = np.where(size == 0, 1 - self.bias, exponent)
        steps = np.ldexp(size, self.fraction_bits - exponent)
        if random is None:
            steps = np.rint(steps)
        else:
            dropped = 23 - self.fraction_bits
            steps = np.floor(steps + (random & (1 << dropped) - 1) / (1 << dropped))
        code = steps.astype(I64) + (exponent + self.bias - 1 << self.fraction_bits)
        sign = np.signbit(values) * self.sign
        is_too_large = ~is_finite | (code > self.largest)
        if self.is_fnuz:
            return np.where(is_too_large, self.sign, code + sign * (code > 0)).astype(U32)
        beyond = np.where(np.isnan(values), self.sign - 1, min(self.largest + 1, self.sign - 1))
        return np.asarray(np.where(is_too_large, beyond, code) + sign, U32)


@cache
def _values_of(form: SmallFloat) -> Array:
    codes = np.arange(form.sign)
    exponent, fraction = codes >> form.fraction_bits, codes & (1 << form.fraction_bits) - 1
    steps = fraction + (exponent > 0) * (1 << form.fraction_bits)
    values = np.ldexp(steps, np.maximum(exponent, 1) - form.bias - form.fraction_bits).astype(F32)
    values[form.largest + 1 :] = np.nan
    if form.largest + 2 < form.sign:
        values[form.largest + 1] = np.inf
    negated = -values
    if form.is_fnuz:
        negated[0] = np.nan
    return np.concatenate([values, negated])


FP4 = SmallFloat(2, 1, 1, 0x7)
EIGHT_BIT_FLOATS = {
    "gfx942": {"fp8": SmallFloat(4, 3, 8, 0x7F, True), "bf8": SmallFloat(5, 2, 16, 0x7F, True)},
    "gfx950": {"fp8": SmallFloat(4, 3, 7, 0x7E), "bf8": SmallFloat(5, 2, 15, 0x7B)},
}
