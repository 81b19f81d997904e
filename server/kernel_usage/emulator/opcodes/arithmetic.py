"""The functions behind those rows of the tables that take more than one line."""

import numpy as np

from kernel_usage.emulator.formats import F16, F32, F64, I32, I64, U8, U16, U32, U64, Array


def width(values: Array) -> int:
    """The bits of a value of that type."""
    return values.itemsize * 8


def shift_count(count: Array, values: Array) -> Array:
    """Only as many of its low bits count as the width needs."""
    return (count & width(values) - 1).astype(values.dtype)


def wide(values: Array) -> Array:
    return values.astype(I64 if values.dtype.kind == "i" else U64)


def low_bits(count: Array) -> Array:
    """A U64 with so many bits set."""
    return np.where(count >= 64, ~U64(0), (U64(1) << (count & 63).astype(U64)) - U64(1))


def field(values: Array, start: Array, count: Array) -> Array:
    """`count` bits from `start` on, with their sign if the values have one."""
    mask = low_bits(count)
    bits = (wide(values) >> shift_count(start, values)).view(U64) & mask
    sign = (mask ^ mask >> 1) * U64(values.dtype.kind == "i")
    result: Array = (bits ^ sign) - sign
    return result


def leading_zeros(values: Array) -> Array:
    """-1 for 0."""
    smeared = values
    for shift in (1, 2, 4, 8, 16, 32)[: width(values).bit_length() - 1]:
        smeared = smeared | smeared >> shift
    return np.where(values == 0, -1, width(values) - np.bitwise_count(smeared).astype(I32))


def leading_sign_bits(values: Array) -> Array:
    """-1 if all bits are alike."""
    return leading_zeros((values ^ values >> width(values) - 1).view(f"u{values.itemsize}"))


def trailing_zeros(values: Array) -> Array:
    """-1 for 0."""
    return np.where(values == 0, -1, np.bitwise_count(~values & values - 1).astype(I32))


def reversed_bits(values: Array) -> Array:
    octets = np.ascontiguousarray(values)[..., None].view(U8)
    bits = np.unpackbits(octets, axis=-1, bitorder="little")[..., ::-1]
    return np.packbits(bits, axis=-1, bitorder="little").view(values.dtype)[..., 0]


def permuted_bytes(high: Array, low: Array, selectors: Array) -> Array:
    """Each selector names one of the eight bytes, the sign of an odd one, all zeros or all ones."""
    eight, result = wide(high) << 32 | low, np.zeros((1, 1), U64)
    for place in range(0, 32, 8):
        selector = wide(selectors >> place & 0xFF)
        byte = eight >> (selector & 7) * 8 & 0xFF
        if selector.max() > 7:
            sign = (eight >> (selector & 3) * 16 + 15 & 1) * 0xFF
            byte = np.select(
                [selector < 8, selector < 12], [byte, sign], U64(0xFF) * (selector > 12)
            )
        result = result | byte << place
    return result


def by_truth_table(table: int, a: Array, b: Array, c: Array) -> Array:
    """Any function of three bits, named by its eight results."""
    result = a & 0
    for row in (row for row in range(8) if table >> row & 1):
        result = result | (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    return np.asarray(result)


def fused(a: Array, b: Array, c: Array) -> Array:
    """a * b + c, where the product is not rounded."""
    if a.dtype != F64:
        result: Array = a.astype(F64) * b + c
        return result
    # Dekker's product and Knuth's sum each give what their rounding has lost.
    (a_high, a_low), (b_high, b_low), product = _halves(a), _halves(b), a * b
    lost = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    total = product + c
    part = total - product
    exact = total + (((product - (total - part)) + (c - part)) + lost)
    return np.asarray(np.where(np.isfinite(exact) & (exact != 0), exact, total))


def _halves(values: Array) -> tuple[Array, Array]:
    scaled = values * 134217729.0
    high = scaled - (scaled - values)
    return high, values - high


def least(a: Array, b: Array) -> Array:
    """The smaller of two floats. A NaN is passed over, and -0 is less than 0."""
    return np.where((a == b) & np.signbit(a), a, np.where(a == b, b, np.fmin(a, b)))


def greatest(a: Array, b: Array) -> Array:
    result: Array = -least(-a, -b)
    return result


def median(a: Array, b: Array, c: Array) -> Array:
    """With a NaN among them, it is the least."""
    middle = np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))
    return np.where(middle != middle, np.fmin(np.fmin(a, b), c), middle)


def float_class(values: Array, classes: Array) -> Array:
    """Bits 0 and 1 ask for NaNs, and the next eight for -inf, -normal, -denormal, -0 and so on."""
    size, limits = np.abs(values), np.finfo(values.dtype)
    rank = (size > 0).astype(U32) + (size >= limits.tiny) + np.isinf(size)
    is_quiet = values.view(f"u{values.itemsize}") >> limits.nmant - 1 & 1
    bit = np.where(np.isnan(values), is_quiet, np.where(np.signbit(values), 5 - rank, 6 + rank))
    result: Array = classes >> bit.astype(U32) & 1 != 0
    return result


def half_towards_zero(values: Array) -> Array:
    """The bits of an F16."""
    nearest = values.astype(F16)
    result: Array = nearest.view(U16).astype(U32) - (np.abs(nearest.astype(F32)) > np.abs(values))
    return result


def parts(word: Array, bits: int, is_signed: bool) -> list[Array]:
    """The whole numbers that are packed into it, as I64."""
    sign = 1 << bits - 1 if is_signed else 0
    word = word.astype(I64)
    return [((word >> start & (1 << bits) - 1) ^ sign) - sign for start in range(0, 32, bits)]


def dot(bits: int, is_signed: bool, a: Array, b: Array, c: Array) -> Array:
    """The dot product of whole numbers."""
    pairs = zip(parts(a, bits, is_signed), parts(b, bits, is_signed), strict=True)
    return sum((one * other for one, other in pairs), c.astype(I64))
