"""The scalar ALU: the guides' SOP1, SOP2, SOPK and SOPC. `rules.py` explains the rows."""

import operator

import numpy as np

from kernel_usage.emulator.formats import I8, I16, U32, U64, Array
from kernel_usage.emulator.opcodes.arithmetic import (
    field,
    leading_sign_bits,
    leading_zeros,
    low_bits,
    reversed_bits,
    shift_count,
    trailing_zeros,
    wide,
    width,
)
from kernel_usage.emulator.opcodes.rules import Function, table

LOGIC: dict[str, Function] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "andn2": lambda a, b: a & ~b,
    "orn2": lambda a, b: a | ~b,
    "nand": lambda a, b: ~(a & b),
    "nor": lambda a, b: ~(a | b),
    "xnor": lambda a, b: ~(a ^ b),
}
_LOGIC_ON_EXEC = LOGIC | {"andn1": lambda a, b: ~a & b, "orn1": lambda a, b: ~a | b}
_RELATIONS = {name: getattr(operator, name) for name in ("eq", "lt", "le", "gt", "ge")}
_RELATIONS["lg"] = operator.ne


def _tested(function: Function) -> Function:
    """SCC tells whether the result is other than 0."""

    def with_scc(*sources: Array) -> tuple[Array, Array]:
        result = function(*sources)
        return result, result != 0

    return with_scc


def _carried(total: Array) -> tuple[Array, Array]:
    """SCC tells whether it is beyond 32 bits without a sign."""
    return total, total >> 32 != 0


def _overflowed(total: Array) -> tuple[Array, Array]:
    """SCC tells whether it is beyond 32 bits with a sign."""
    return total, total != total.astype(np.int32)


def _saving_exec(logic: Function) -> Function:
    return lambda a, lanes: (lanes.copy(), logic(a, lanes), logic(a, lanes) != 0)


def _with_constant(relation: Function, kind: type[np.generic]) -> Function:
    return lambda a, constant: relation(a, constant.astype(kind))


def _bit(place: Array, values: Array) -> Array:
    result: Array = values.dtype.type(1) << shift_count(place, values)
    return result


SCALAR = table({
    "s_mov_{b32,b64}":                                lambda a: a,
    "s_movk_i32: i32 <- i16":                         lambda a: a,
    "s_cmov_{b32,b64}: T <- T old scc":               lambda a, old, scc: np.where(scc, a, old),
    "s_cmovk_i32: i32 <- i16 old scc":                lambda a, old, scc: np.where(scc, a, old),
    "s_cselect_{b32,b64}: T <- T T scc":              lambda a, b, scc: np.where(scc, a, b),
    "s_getpc_b64: u64 <-":                            lambda: np.zeros((1, 1), U64),

    "s_add_u32: u32 scc <- u32 u32":                  lambda a, b: _carried(wide(a) + b),
    "s_sub_u32: u32 scc <- u32 u32":                  lambda a, b: (a - b, b > a),
    "s_addc_u32: u32 scc <- u32 u32 scc":             lambda a, b, c: _carried(wide(a) + b + c),
    "s_subb_u32: u32 scc <- u32 u32 scc":             lambda a, b, c: _carried(wide(a) - b - c),
    "s_add_i32: i32 scc <- i32 i32":                  lambda a, b: _overflowed(wide(a) + b),
    "s_sub_i32: i32 scc <- i32 i32":                  lambda a, b: _overflowed(wide(a) - b),
    "s_addk_i32: i32 scc <- i16 old":                 lambda a, old: _overflowed(wide(old) + a),
    "s_mul_i32":                                      operator.mul,
    "s_mulk_i32: i32 <- i16 old":                     operator.mul,
    "s_mul_hi_{u32,i32}":                             lambda a, b: wide(a) * b >> 32,
    "s_min_{u32,i32}: T scc <- T T":                  lambda a, b: (np.minimum(a, b), a < b),
    "s_max_{u32,i32}: T scc <- T T":                  lambda a, b: (np.maximum(a, b), a > b),
    "s_abs_i32: i32 scc <- i32":                      _tested(np.abs),
    "s_absdiff_i32: i32 scc <- i32 i32":              _tested(lambda a, b: np.abs(a - b)),
    **{f"s_lshl{n}_add_u32: u32 scc <- u32 u32":      lambda a, b, n=n: _carried((wide(a) << n) + b)
       for n in (1, 2, 3, 4)},

    **{f"s_{name}_{{b32,b64}}: T scc <- T T":         _tested(logic)
       for name, logic in LOGIC.items()},
    **{f"s_{name}_saveexec_b64: T exec scc <- T exec": _saving_exec(logic)
       for name, logic in _LOGIC_ON_EXEC.items()},
    "s_not_{b32,b64}: T scc <- T":                    _tested(operator.invert),
    "s_lshl_{b32,b64}: T scc <- T u32":               _tested(lambda a, n: a << shift_count(n, a)),
    "s_lshr_{b32,b64}: T scc <- T u32":               _tested(lambda a, n: a >> shift_count(n, a)),
    "s_ashr_{i32,i64}: T scc <- T u32":               _tested(lambda a, n: a >> shift_count(n, a)),
    "s_bfe_{u32,i32,u64,i64}: T scc <- T u32":        _tested(lambda a, n: field(a, n, n >> 16 & 127)),
    "s_bfm_b32":                                      lambda n, at: low_bits(n & 31) << (at & 31),
    "s_bfm_b64: u64 <- u32 u32":                      lambda n, at: low_bits(n & 63) << (at & 63),
    "s_brev_{b32,b64}":                               reversed_bits,
    "s_bcnt1_i32_{b32,b64}: i32 scc <- T":            _tested(np.bitwise_count),
    "s_bcnt0_i32_{b32,b64}: i32 scc <- T":            _tested(lambda a: width(a) - np.bitwise_count(a)),
    "s_ff1_i32_{b32,b64}":                            trailing_zeros,
    "s_ff0_i32_{b32,b64}":                            lambda a: trailing_zeros(~a),
    "s_flbit_i32_{b32,b64}":                          leading_zeros,
    "s_flbit_i32{,_i64}":                             leading_sign_bits,
    "s_bitset0_{b32,b64}: T <- u32 old":              lambda n, old: old & ~_bit(n, old),
    "s_bitset1_{b32,b64}: T <- u32 old":              lambda n, old: old | _bit(n, old),
    "s_sext_i32_i8":                                  lambda a: a.astype(I8),
    "s_sext_i32_i16":                                 lambda a: a,
    "s_pack_ll_b32_b16: u32 <- u32 u32":              lambda a, b: a & 0xFFFF | b << 16,
    "s_pack_lh_b32_b16: u32 <- u32 u32":              lambda a, b: a & 0xFFFF | b & U32(0xFFFF0000),
    "s_pack_hh_b32_b16: u32 <- u32 u32":              lambda a, b: a >> 16 | b & U32(0xFFFF0000),

    **{f"s_cmp_{name}_{{u32,i32,u64}}: scc <- T T":   relation
       for name, relation in _RELATIONS.items()},
    **{f"s_cmpk_{name}_i32: scc <- i32 i32":          _with_constant(relation, I16)
       for name, relation in _RELATIONS.items()},
    **{f"s_cmpk_{name}_u32: scc <- u32 u32":          _with_constant(relation, np.uint16)
       for name, relation in _RELATIONS.items()},
    "s_bitcmp0_{b32,b64}: scc <- T u32":              lambda a, n: a & _bit(n, a) == 0,
    "s_bitcmp1_{b32,b64}: scc <- T u32":              lambda a, n: a & _bit(n, a) != 0,
})  # fmt: skip
