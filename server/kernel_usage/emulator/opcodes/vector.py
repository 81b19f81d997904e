"""The vector ALU: the guides' VOP1, VOP2, VOP3 and VOPC. `rules.py` explains the rows.

`exp`, `log`, `rcp` and their like are exact here, where the hardware may be one unit in the last
place off.
"""

import operator
from functools import cache
from typing import cast

import numpy as np

from kernel_usage.emulator.formats import (
    EIGHT_BIT_FLOATS,
    F32,
    F64,
    I16,
    I32,
    I64,
    TYPES,
    U8,
    U16,
    U32,
    U64,
    Array,
    SmallFloat,
    flushed,
    saturated,
    to_bfloat,
)
from kernel_usage.emulator.opcodes.arithmetic import (
    dot,
    field,
    float_class,
    fused,
    greatest,
    half_towards_zero,
    leading_sign_bits,
    leading_zeros,
    least,
    low_bits,
    median,
    parts,
    permuted_bytes,
    reversed_bits,
    shift_count,
    trailing_zeros,
    wide,
)
from kernel_usage.emulator.opcodes.rules import Function, Rule, table
from kernel_usage.emulator.waves import LANES

_BELOW = low_bits(np.arange(LANES))[None]  # for each lane, the bits of those below it
_WHOLE_RELATIONS: dict[str, Function] = {
    **{name: getattr(operator, name) for name in ("lt", "eq", "le", "gt", "ne", "ge")},
    "f": lambda a, b: (a == b) & False,
    "t": lambda a, b: (a == b) | True,
}
_FLOAT_RELATIONS: dict[str, Function] = {
    **{name: getattr(operator, name) for name in ("lt", "eq", "le", "gt", "ge")},
    "lg": lambda a, b: (a < b) | (a > b),
    "o": lambda a, b: (a == a) & (b == b),
}
_FLOAT_RELATIONS |= {
    "u" if name == "o" else f"n{name}": lambda a, b, relation=relation: ~relation(a, b)
    for name, relation in _FLOAT_RELATIONS.items()
}


def _carried(total: Array) -> tuple[Array, Array]:
    return total, total >> 32 != 0


def _wide_sum(a: Array, b: Array, c: Array) -> tuple[Array, Array]:
    total = wide(a) * b + c
    return total, total.view(U64) < c.view(U64)


def _special(function: Function) -> Function:
    """The transcendental unit takes no denormal F32, and gives none."""
    return lambda a: flushed(function(flushed(a).astype(F64))) if a.dtype == F32 else function(a)


def _packed(low: Array, high: Array) -> Array:
    return low.astype(U32) & 0xFFFF | high.astype(U32) << 16


def _dot_of_halves(kind: str) -> Function:
    def product(a: Array, b: Array) -> Array:
        result: Array = TYPES[kind].from_bits(a).astype(F64) * TYPES[kind].from_bits(b)
        return result

    return lambda a, b, c: product(a, b) + product(a >> 16, b >> 16) + c


def _distance(bits: int, a: Array, b: Array) -> Array:
    """The sum of the absolute differences between their unsigned parts."""
    pairs = zip(parts(a, bits, False), parts(b, bits, False), strict=True)
    return cast(Array, sum(np.abs(x - y) for x, y in pairs))


def _byte_averages(a: Array, b: Array, c: Array) -> Array:
    """Each is rounded up if that byte of `c` is odd."""
    triples = enumerate(zip(*(parts(word, 8, False) for word in (a, b, c)), strict=True))
    return cast(Array, sum((x + y + (z & 1)) >> 1 << 8 * n for n, (x, y, z) in triples))


def _fraction(a: Array) -> Array:
    result: Array = np.minimum(a - np.floor(a), np.nextafter(a.dtype.type(1), 0))
    return result


_WHOLE_NUMBERS: dict[str, Function] = {
    "v_mov_{b32,b64}":                                lambda a: a,
    "v_accvgpr_{read,write,mov}_b32":                 lambda a: a,
    "v_accvgpr_{read,write}: u32 <- u32":             lambda a: a,
    "v_cndmask_b32: u32 <- u32 u32 mask":             lambda a, b, mask: np.where(mask, b, a),

    "v_add_{u16,i16,u32,i32}":                        operator.add,
    "v_sub_{u16,i16,u32,i32}":                        operator.sub,
    "v_subrev_{u16,u32}":                             lambda a, b: b - a,
    "v_add3_u32":                                     lambda a, b, c: a + b + c,
    "v_add_co_u32: u32 mask <- u32 u32":              lambda a, b: (a + b, a + b < a),
    "v_sub_co_u32: u32 mask <- u32 u32":              lambda a, b: (a - b, b > a),
    "v_subrev_co_u32: u32 mask <- u32 u32":           lambda a, b: (b - a, a > b),
    "v_addc_co_u32: u32 mask <- u32 u32 mask":        lambda a, b, c: _carried(wide(a) + b + c),
    "v_subb_co_u32: u32 mask <- u32 u32 mask":        lambda a, b, c: _carried(wide(a) - b - c),
    "v_subbrev_co_u32: u32 mask <- u32 u32 mask":     lambda a, b, c: _carried(wide(b) - a - c),
    "v_mul_lo_{u16,u32}":                             operator.mul,
    "v_mul_{u32_u24,i32_i24}":                        operator.mul,
    "v_mul_hi_{u32,i32,u32_u24,i32_i24}":             lambda a, b: wide(a) * b >> 32,
    "v_mad_{,legacy_}{u16,i16}":                      lambda a, b, c: a * b + c,
    "v_mad_u32_{u16,u24}: u32 <- T T u32":            lambda a, b, c: a.astype(c.dtype) * b + c,
    "v_mad_i32_{i16,i24}: i32 <- T T i32":            lambda a, b, c: a.astype(c.dtype) * b + c,
    "v_mad_u64_u32: u64 mask <- u32 u32 u64":         _wide_sum,
    "v_mad_i64_i32: i64 mask <- i32 i32 i64":         _wide_sum,
    "v_min_{u16,i16,u32,i32}":                        np.minimum,
    "v_max_{u16,i16,u32,i32}":                        np.maximum,
    "v_min3_{u16,i16,u32,i32}":                       lambda a, b, c: np.minimum(np.minimum(a, b), c),
    "v_max3_{u16,i16,u32,i32}":                       lambda a, b, c: np.maximum(np.maximum(a, b), c),
    "v_med3_{u16,i16,u32,i32}":                       median,
    "v_sad_u32":                                      lambda a, b, c: np.abs(a.astype(I64) - b) + c,
    "v_sad_u16: u32 <- u32 u32 u32":                  lambda a, b, c: _distance(16, a, b) + c,
    "v_sad_u8: u32 <- u32 u32 u32":                   lambda a, b, c: _distance(8, a, b) + c,
    "v_lerp_u8: u32 <- u32 u32 u32":                  _byte_averages,

    "v_and_b32":                                      operator.and_,
    "v_or_b32":                                       operator.or_,
    "v_xor_b32":                                      operator.xor,
    "v_xnor_b32":                                     lambda a, b: ~(a ^ b),
    "v_not_b32":                                      operator.invert,
    "v_or3_b32":                                      lambda a, b, c: a | b | c,
    "v_and_or_b32":                                   lambda a, b, c: a & b | c,
    "v_xad_u32":                                      lambda a, b, c: (a ^ b) + c,
    "v_lshlrev_{b16,b32,b64}: T <- u32 T":            lambda n, a: a << shift_count(n, a),
    "v_lshrrev_{b16,b32,b64}: T <- u32 T":            lambda n, a: a >> shift_count(n, a),
    "v_ashrrev_{i16,i32,i64}: T <- u32 T":            lambda n, a: a >> shift_count(n, a),
    "v_lshl_add_u32":                                 lambda a, n, c: (a << (n & 31)) + c,
    "v_lshl_add_u64: u64 <- u64 u32 u64":             lambda a, n, c: (a << (n & 7)) + c,
    "v_add_lshl_u32":                                 lambda a, b, n: (a + b) << (n & 31),
    "v_lshl_or_b32":                                  lambda a, n, c: a << (n & 31) | c,
    "v_bfe_u32":                                      lambda a, at, n: a >> (at & 31) & (1 << (n & 31)) - 1,
    "v_bfe_i32: i32 <- i32 u32 u32":                  lambda a, at, n: field(a, at, n & 31),
    "v_bfi_b32":                                      lambda mask, a, b: mask & a | ~mask & b,
    "v_bfm_b32":                                      lambda n, at: low_bits(n & 31) << (at & 31),
    "v_bfrev_b32":                                    reversed_bits,
    "v_alignbit_b32":                                 lambda a, b, n: (wide(a) << 32 | b) >> (n & 31),
    "v_alignbyte_b32":                                lambda a, b, n: (wide(a) << 32 | b) >> (n & 3) * 8,
    "v_perm_b32":                                     permuted_bytes,
    "v_bcnt_u32_b32":                                 lambda a, b: np.bitwise_count(a) + b,
    "v_ffbh_u32":                                     leading_zeros,
    "v_ffbh_i32":                                     leading_sign_bits,
    "v_ffbl_b32":                                     trailing_zeros,
    "v_mbcnt_lo_u32_b32":                             lambda a, b: np.bitwise_count(a & _BELOW) + b,
    "v_mbcnt_hi_u32_b32":                             lambda a, b: np.bitwise_count(a & _BELOW >> 32) + b,
    "v_prng_b32":                                     lambda a: a << 1 ^ (a >> 31) * 197,

    "v_dot2{,c}_i32_i16: i32 <- u32 u32 i32":         lambda a, b, c: dot(16, True, a, b, c),
    "v_dot4{,c}_i32_i8: i32 <- u32 u32 i32":          lambda a, b, c: dot(8, True, a, b, c),
    "v_dot8{,c}_i32_i4: i32 <- u32 u32 i32":          lambda a, b, c: dot(4, True, a, b, c),
    "v_dot2_u32_u16: u32 <- u32 u32 u32":             lambda a, b, c: dot(16, False, a, b, c),
    "v_dot4_u32_u8: u32 <- u32 u32 u32":              lambda a, b, c: dot(8, False, a, b, c),
    "v_dot8_u32_u4: u32 <- u32 u32 u32":              lambda a, b, c: dot(4, False, a, b, c),

    **{f"v_cmp{{,x}}_{name}_{{u16,i16,u32,i32,u64,i64}}: mask <- T T": relation
       for name, relation in _WHOLE_RELATIONS.items()},
}  # fmt: skip

_FLOATS: dict[str, Function] = {
    "v_add_{f16,f32,f64}":                            operator.add,
    "v_sub_{f16,f32}":                                operator.sub,
    "v_subrev_{f16,f32}":                             lambda a, b: b - a,
    "v_mul_{f16,f32,f64}":                            operator.mul,
    "v_mul_legacy_f32":                               lambda a, b: np.where((a == 0) | (b == 0), 0, a * b),
    "v_fma{,c,ak,mk,_legacy}_{f16,f32,f64}":          fused,
    "v_{mad,mac,madak,madmk,mad_legacy}_f16":         lambda a, b, c: a * b + c,
    "v_{mad,mac,madak,madmk}_f32":                    lambda a, b, c: flushed(flushed(a * b) + c),
    "v_min_{f16,f32,f64}":                            least,
    "v_max_{f16,f32,f64}":                            greatest,
    "v_min3_{f16,f32}":                               lambda a, b, c: least(least(a, b), c),
    "v_max3_{f16,f32}":                               lambda a, b, c: greatest(greatest(a, b), c),
    "v_minimum3_{f16,f32}":                           lambda a, b, c: np.minimum(np.minimum(a, b), c),
    "v_maximum3_{f16,f32}":                           lambda a, b, c: np.maximum(np.maximum(a, b), c),
    "v_med3_{f16,f32}":                               median,
    "v_floor_{f16,f32,f64}":                          np.floor,
    "v_ceil_{f16,f32,f64}":                           np.ceil,
    "v_trunc_{f16,f32,f64}":                          np.trunc,
    "v_rndne_{f16,f32,f64}":                          np.rint,
    "v_fract_{f16,f32,f64}":                          _fraction,
    "v_ldexp_{f32,f64}: T <- T i32":                  np.ldexp,
    "v_ldexp_f16: f16 <- f16 i16":                    np.ldexp,
    "v_frexp_mant_{f16,f32,f64}":                     lambda a: np.frexp(a)[0],
    "v_frexp_exp_{i16_f16,i32_f32,i32_f64}":          lambda a: np.frexp(a)[1] * np.isfinite(a),
    "v_rcp_{f16,f32,iflag_f32,f64}":                  _special(np.reciprocal),
    "v_sqrt_{f16,f32,f64}":                           _special(np.sqrt),
    "v_rsq_{f16,f32,f64}":                            _special(lambda a: 1 / np.sqrt(a)),
    "v_exp_{f16,f32,legacy_f32}":                     _special(np.exp2),
    "v_log_{f16,f32,legacy_f32}":                     _special(np.log2),
    "v_sin_{f16,f32}":                                lambda a: np.sin(a.astype(F64) % 1 * 2 * np.pi),
    "v_cos_{f16,f32}":                                lambda a: np.cos(a.astype(F64) % 1 * 2 * np.pi),
    # These three are only ever used together, to give the correctly rounded quotient. The last has
    # both operands, so the scaling that guards the steps between them is left out.
    "v_div_scale_{f32,f64}: T mask <- T T T":         lambda a, b, c: (a, np.zeros((1, 1), bool)),
    "v_div_fmas_{f32,f64}":                           fused,
    "v_div_fixup_{f16,legacy_f16,f32,f64}":           lambda _, divisor, dividend: dividend / divisor,
    "v_dot2{,c}_f32_f16: f32 <- u32 u32 f32":         _dot_of_halves("f16"),
    "v_dot2{,c}_f32_bf16: f32 <- u32 u32 f32":        _dot_of_halves("bf16"),

    **{f"v_cmp{{,x}}_{name}_{{f16,f32,f64}}: mask <- T T": relation
       for name, relation in _FLOAT_RELATIONS.items()},
    # These bits are tested as they are, so `T` would be wrong: it flushes denormals.
    **{f"v_cmp{{,x}}_class_f{n}: mask <- b{n} u32":   lambda a, b, n=n: float_class(a.view(f"f{n // 8}"), b)
       for n in (16, 32, 64)},
}  # fmt: skip

_CONVERSIONS: dict[str, Function] = {
    "v_cvt_f32_{f16,bf16,f64,i32,u32}":               lambda a: a,
    "v_cvt_f64_{f32,i32,u32}":                        lambda a: a,
    "v_cvt_f16_{f32,i16,u16}":                        lambda a: a,
    "v_cvt_i32_{f32,f64}":                            lambda a: saturated(a, I32),
    "v_cvt_u32_{f32,f64}":                            lambda a: saturated(a, U32),
    "v_cvt_i16_f16":                                  lambda a: saturated(a, I16),
    "v_cvt_u16_f16":                                  lambda a: saturated(a, U16),
    "v_cvt_rpi_i32_f32":                              lambda a: saturated(np.floor(a + 0.5), I32),
    "v_cvt_flr_i32_f32":                              lambda a: saturated(np.floor(a), I32),
    "v_cvt_off_f32_i4: f32 <- u32":                   lambda a: parts(a, 4, True)[0] / 16,
    **{f"v_cvt_f32_ubyte{n}: f32 <- u32":             lambda a, n=n: a >> 8 * n & 0xFF
       for n in range(4)},
    "v_pack_b32_f16":                                 lambda a, b: _packed(a.view(U16), b.view(U16)),
    "v_cvt_pk_f16_f32: u32 <- f32 f32":               lambda *a: _packed(*map(TYPES["f16"].to_bits, a)),
    "v_cvt_pk_bf16_f32: u32 <- f32 f32":              lambda *a: _packed(*map(to_bfloat, a)),
    "v_cvt_pkrtz_f16_f32: u32 <- f32 f32":            lambda *a: _packed(*map(half_towards_zero, a)),
    "v_cvt_pk_u16_u32: u32 <- u32 u32":               lambda a, b: _packed(saturated(a, U16), saturated(b, U16)),
    "v_cvt_pk_i16_i32: u32 <- i32 i32":               lambda a, b: _packed(saturated(a, I16), saturated(b, I16)),
    "v_cvt_pk_u8_f32: u32 <- f32 u32 u32":            lambda a, n, c: (
        c & ~(U32(0xFF) << (n & 3) * 8) | saturated(np.rint(a), U8).astype(U32) << (n & 3) * 8),
}  # fmt: skip


def _eight_bit_conversions(name: str, form: SmallFloat) -> dict[str, Function]:
    def pair(word: Array) -> Array:
        low, high = (form.decode(word >> start & 0xFF).view(U32) for start in (0, 8))
        result: Array = wide(high) << 32 | low
        return result

    return {
        f"v_cvt_f32_{name}: f32 <- u32":              lambda a: form.decode(a & 0xFF),
        f"v_cvt_pk_f32_{name}: u64 <- u32":           pair,
        f"v_cvt_pk_{name}_f32: u16 <- f32 f32":       lambda a, b: form.encode(a) | form.encode(b) << 8,
        f"v_cvt_sr_{name}_f32: u16 <- f32 u32":       form.encode,
    }  # fmt: skip


@cache
def vector_rules(arch: str) -> dict[str, Rule]:
    """The rule of each mnemonic, which is given without a suffix such as `_e32`."""
    rows = _WHOLE_NUMBERS | _FLOATS | _CONVERSIONS
    for name, form in EIGHT_BIT_FLOATS.get(arch, {}).items():
        rows |= _eight_bit_conversions(name, form)
    return table(rows)
