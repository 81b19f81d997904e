"""What the integer instructions that compute addresses do to a lane's values."""

from __future__ import annotations

import operator
import re
from functools import lru_cache, partial
from typing import Callable, Optional, Tuple

from kernel_usage.isa.lanes.values import WORD, Arithmetic, Value, signed
from kernel_usage.isa.operands import number_in

# From the sources, in the order in which they are written, to the low 32 bits of the result.
Rule = Callable[..., Optional[Value]]
Modifiers = Tuple[Tuple[str, str], ...]  # each with its setting

_ENCODING = re.compile(r"^[sv]_(dual_)?|_(e32|e64|sdwa)$|_(co|nc)(?=_[iu])")
_PART = re.compile(r"DWORD|WORD_[01]|BYTE_[0-3]")
_RELATIONS = {
    "eq": operator.eq,
    "lg": operator.ne,
    "ne": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
}


def plain_name(mnemonic: str) -> str:
    """`add_u32` for s_add_u32, v_add_co_u32_e32 and v_dual_add_nc_u32."""
    return _ENCODING.sub("", mnemonic)


def _exact(function: Callable[..., int]) -> Rule:
    return lambda do, *values: do.any(function, *values)


def _reversed(rule: Rule) -> Rule:
    return lambda do, one, other: rule(do, other, one)


def _then(first: Rule, second: Rule) -> Rule:
    """The second rule, on the first one's result and on a third source."""

    def rule(do: Arithmetic, one: Value, other: Value, third: Value) -> Value | None:
        result = first(do, one, other)
        return result and second(do, result, third)

    return rule


def _bitwise(function: Callable[[int, int], int]) -> Rule:
    return lambda do, one, other: do.bitwise(function, one, other)


def _narrow_product(bits: int, is_signed: bool) -> Rule:
    """The compiler uses a narrow product only where it knows that an unknown factor fits."""

    def narrow(number: int) -> int:
        return signed(number, bits) if is_signed else number & (1 << bits) - 1

    def rule(do: Arithmetic, *factors: Value) -> Value | None:
        one, other = (f if f.unknown else do.any(narrow, f) or f for f in factors)
        return do.multiply(one, other)

    return rule


def _field(do: Arithmetic, value: Value, offset: Value, width: Value) -> Value | None:
    shifted = do.shift_right(value, offset)
    mask = None if width.constant is None else Value((1 << (width.constant & 31)) - 1)
    return shifted and mask and do.bitwise(operator.and_, shifted, mask)


def _signed_field(number: int, start: int, width: int) -> int:
    return signed(signed(number) >> start, width) if width else 0


def _scalar_field(rule: Rule) -> Rule:
    """The scalar unit has the offset and the width in one operand."""

    def unpacked(do: Arithmetic, value: Value, place: Value) -> Value | None:
        if place.constant is None or place.constant >> 16 & 0x7F > 31:
            return None
        return rule(do, value, Value(place.constant & 31), Value(place.constant >> 16 & 31))

    return unpacked


def _sixteen_bits(function: Callable[..., int]) -> Rule:
    return _exact(lambda *numbers: function(*(n & 0xFFFF for n in numbers)) & 0xFFFF)


def _shift_and_add(bits: int) -> Rule:
    return lambda do, one, other: _then(_shift_left, _add)(do, one, Value(bits), other)


def _permuted(high: int, low: int, selectors: int) -> int:
    choices = [*(high << 32 | low).to_bytes(8, "little")]
    choices += [255 * (choices[place] >> 7) for place in (1, 3, 5, 7)] + [0, 255]
    chosen = [choices[min(selector, 13)] for selector in selectors.to_bytes(4, "little")]
    return int.from_bytes(bytes(chosen), "little")


def _method(name: str, **settings: bool) -> Rule:
    return lambda do, one, other: getattr(do, name)(one, other, **settings)


_add, _subtract, _multiply = map(_method, ("add", "subtract", "multiply"))
_shift_left, _shift_right = _method("shift_left"), _method("shift_right")
_shift_signed = _method("shift_right", is_signed=True)
_and, _or, _xor = map(_bitwise, (operator.and_, operator.or_, operator.xor))

_RULES: dict[str, Rule] = {
    "add_u32 add_i32 add_u64": _add,
    "sub_u32 sub_i32 sub_u64": _subtract,
    "subrev_u32": _reversed(_subtract),
    "add3_u32": _then(_add, _add),
    "mul_i32 mul_lo_u32 mul_u64": _multiply,
    "mul_u32_u24": _narrow_product(24, False),
    "mul_i32_i24": _narrow_product(24, True),
    "mad_u32_u24": _then(_narrow_product(24, False), _add),
    "mad_i32_i24": _then(_narrow_product(24, True), _add),
    "mad_u32_u16": _then(_narrow_product(16, False), _add),
    "mad_i32_i16": _then(_narrow_product(16, True), _add),
    "mad_u32 mad_u64_u32 mad_i64_i32": _then(_multiply, _add),
    "mul_hi_u32": _exact(lambda a, b: a * b >> 32),
    "mul_hi_i32": _exact(lambda a, b: signed(a) * signed(b) >> 32),
    "mul_hi_u32_u24": _exact(lambda a, b: (a & 0xFF_FFFF) * (b & 0xFF_FFFF) >> 32),
    "lshl_b32": _shift_left,
    "lshr_b32": _shift_right,
    "ashr_i32": _shift_signed,
    "lshlrev_b32": _reversed(_shift_left),
    "lshrrev_b32": _reversed(_shift_right),
    "ashrrev_i32": _reversed(_shift_signed),
    "lshl_b64": lambda do, a, bits: (
        _shift_left(do, a, bits) if bits.constant in range(32) else None
    ),
    "lshl_add_u32 lshl_add_u64": _then(_shift_left, _add),
    "add_lshl_u32": _then(_add, _shift_left),
    "lshl_or_b32": _then(_shift_left, _or),
    **{f"lshl{bits}_add_u32": _shift_and_add(bits) for bits in (1, 2, 3, 4)},
    "and_b32": _and,
    "or_b32": _or,
    "xor_b32": _xor,
    "and_or_b32": _then(_and, _or),
    "or3_b32": _then(_or, _or),
    "xor3_b32": _then(_xor, _xor),
    "xad_u32": _then(_xor, _add),
    "not_b32": lambda do, value: do.subtract(Value(WORD), value),
    "andn2_b32 and_not1_b32": lambda do, a, b: _and(do, a, do.subtract(Value(WORD), b)),
    "bfe_u32": _field,
    "bfe_i32": _exact(lambda a, start, width: _signed_field(a, start & 31, width & 31)),
    "bfi_b32": _exact(lambda mask, a, b: mask & a | ~mask & b),
    "bfrev_b32 brev_b32": _exact(lambda a: int(f"{a:032b}"[::-1], 2)),
    "alignbit_b32": _exact(lambda high, low, bits: (high << 32 | low) >> (bits & 31)),
    "perm_b32": _exact(_permuted),
    "min_u32": _exact(min),
    "max_u32": _exact(max),
    "min_i32": _exact(lambda a, b: min(signed(a), signed(b))),
    "max_i32": _exact(lambda a, b: max(signed(a), signed(b))),
    "sext_i32_i8": _exact(partial(signed, bits=8)),
    "sext_i32_i16": _exact(partial(signed, bits=16)),
    "mov_b16": _sixteen_bits(int),
    "and_b16": _sixteen_bits(operator.and_),
    "or_b16": _sixteen_bits(operator.or_),
    "xor_b16": _sixteen_bits(operator.xor),
    "add_u16": _sixteen_bits(operator.add),
    "sub_u16": _sixteen_bits(operator.sub),
    "subrev_u16": _sixteen_bits(lambda a, b: b - a),
    "mul_lo_u16": _sixteen_bits(operator.mul),
    "mad_u16 mad_legacy_u16": _sixteen_bits(lambda a, b, c: a * b + c),
    "lshlrev_b16": _sixteen_bits(lambda bits, a: a << (bits & 15)),
    "lshrrev_b16": _sixteen_bits(lambda bits, a: a >> (bits & 15)),
    "ashrrev_i16": _sixteen_bits(lambda bits, a: signed(a, 16) >> (bits & 15)),
}
RULES = {name: rule for names, rule in _RULES.items() for name in names.split()}
RULES["lshlrev_b64"] = _reversed(RULES["lshl_b64"])

# In these, a lane's result follows from its own operands alone. That leaves out those that read
# a carry or `vcc`, which has a bit for each lane, and those that move data between lanes.
_LANE_BY_LANE = re.compile(
    r"(pk_)?(add3?|sub(rev)?|mul|mad|mac|fma|fmac|min3?|max3?|med3|minmax|maxmin|ldexp|cvt|rcp|rsq"
    r"|sqrt|exp|log|floor|ceil|trunc|rndne|fract|frexp|lshl(rev)?|lshr(rev)?|ashr(rev)?|and|or|xor"
    r"|xnor|not|bfm|bcnt|ffb[hl]|clz|ctz|cls|alignbyte|pack|(fma|mad)[am]k|div_fixup)_(?!co_ci)"
)
_PLAIN_MODIFIERS = re.compile(r"clamp|mul|div|op_sel(_hi)?|neg_(lo|hi)|(src\d|dst)_sel|dst_unused")


def is_lane_by_lane(name: str, modifiers: Modifiers) -> bool:
    """Whether lanes with the same operands get the same result, whatever that is."""
    is_plain = all(_PLAIN_MODIFIERS.fullmatch(key) for key, _ in modifiers)
    return is_plain and bool(_LANE_BY_LANE.match(name))


@lru_cache(maxsize=None)
def rule_for(
    name: str, is_scalar: bool, modifiers: Modifiers, extended: tuple[int, ...]
) -> Rule | None:
    """None unless all its modifiers are modelled too. `extended` are the sources in sext()."""
    settings, rule = dict(modifiers), RULES.get(name)
    if name == "bitop3_b32":
        table = number_in(settings.pop("bitop3", "0"))
        rule = None if table is None else _truth_table(table)
    elif rule and is_scalar and name.startswith("bfe_"):
        rule = _scalar_field(rule)
    parts = [settings.pop(f"src{place}_sel", "DWORD") for place in (0, 1)]
    into = "DWORD"
    if settings.get("dst_sel") == "DWORD" or settings.get("dst_unused") == "UNUSED_PAD":
        into, _ = settings.pop("dst_sel", "DWORD"), settings.pop("dst_unused", None)
    if rule is None or settings or not all(map(_PART.fullmatch, [*parts, into])):
        return None
    return rule if {*parts, into} == {"DWORD"} else _on_parts(rule, parts, extended, into)


@lru_cache(maxsize=None)
def selected_parts(modifiers: Modifiers, extended: tuple[int, ...]) -> list[Rule] | None:
    """What a comparison reads of each of its two sources. None if it has other modifiers."""
    settings = dict(modifiers)
    parts = [settings.pop(f"src{place}_sel", "DWORD") for place in (0, 1)]
    if settings or not all(map(_PART.fullmatch, parts)):
        return None
    return [part_of_a_word(part, place in extended) for place, part in enumerate(parts)]


def _on_parts(rule: Rule, parts: list[str], extended: tuple[int, ...], into: str) -> Rule:
    def on_parts(do: Arithmetic, *values: Value) -> Value | None:
        selected = [
            part_of_a_word(part, place in extended)(do, value)
            for place, (part, value) in enumerate(zip(parts, values))
        ]
        result = None if None in selected else rule(do, *selected)
        return result and _into_a_word(into)(do, result)

    return on_parts


def wide_shift_right(do: Arithmetic, high: Value, low: Value, bits: Value) -> Value | None:
    """The low half of the result. LLVM scales a signed index so, with 0 in the low register."""
    if bits.constant not in range(1, 33):
        return None
    assert bits.constant is not None
    upper = do.shift_left(high, Value(32 - bits.constant))
    lower = Value(0) if bits.constant == 32 else do.any(_shifted_down, low, bits)
    return upper and lower and do.add(upper, lower)


def _shifted_down(number: int, bits: int) -> int:
    return number >> bits


def joined_halves(low: int, high: int) -> int:
    """The word that they make."""
    return high << 16 | low & 0xFFFF


@lru_cache(maxsize=None)
def relation_of(name: str) -> Callable[[int, int], int] | None:
    """For a comparison of whole numbers, such as `cmp_lt_i32`."""
    found = re.fullmatch(r"cmp[xk]?_(\w\w)_([iu])(16|32)", name)
    if not found or found[1] not in _RELATIONS:
        return None
    relation, bits = _RELATIONS[found[1]], int(found[3])
    if found[2] == "i":
        return lambda a, b: relation(signed(a, bits), signed(b, bits))
    return lambda a, b: relation(a % (1 << bits), b % (1 << bits))


def _truth_table(table: int) -> Rule:
    """`v_bitop3` names any function of three bits by its eight results."""

    def function(*numbers: int) -> int:
        result = 0
        for row in (row for row in range(8) if table >> row & 1):
            a, b, c = (n if row >> 2 - place & 1 else ~n for place, n in enumerate(numbers))
            result |= a & b & c
        return result

    return lambda do, *values: do.bit_by_bit(function, *values)


@lru_cache(maxsize=None)
def _into_a_word(selection: str) -> Rule:
    """Where an SDWA result goes, with zeros around it."""
    if selection == "DWORD":
        return lambda do, value: value
    bits = 8 if selection.startswith("BYTE") else 16
    return _exact(lambda n: n % (1 << bits) << bits * int(selection[-1]))


@lru_cache(maxsize=None)
def part_of_a_word(selection: str, is_signed: bool) -> Rule:
    """What an SDWA operand reads for `BYTE_1` or `WORD_0`."""
    if selection == "DWORD":
        return lambda do, value: value
    bits = 8 if selection.startswith("BYTE") else 16
    start = bits * int(selection[-1])
    return _exact(lambda n: signed(n >> start, bits) if is_signed else (n >> start) % (1 << bits))
