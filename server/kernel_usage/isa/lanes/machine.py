"""Runs instructions on all the lanes of a workgroup at once, as far as their values are known.

    v_and_b32 v1, 15, v0            v1 = (0, 1, ..., 15, 0, 1, ...)
    v_lshl_add_u32 v1, v1, 7, s4    v1 = (0, 128, ..., 1920, 0, 128, ...) + the unknown in s4
    v_mul_lo_u32 v2, v1, s5         v2 is not known, and leaves the register file

The distances between the lanes of v1 are known, which is all that bank conflicts depend on.
"""

from __future__ import annotations

import operator
import re
from typing import Callable, Dict, NamedTuple, Union

from kernel_usage.isa.lanes.masks import Logic, Mask, Masks, both, either, only_first
from kernel_usage.isa.lanes.operations import (
    joined_halves,
    part_of_a_word,
    relation_of,
    rule_for,
    selected_parts,
    wide_shift_right,
)
from kernel_usage.isa.lanes.plans import (
    EXEC,
    HALVES,
    MASK_LOGIC,
    SCC,
    VCC,
    Plan,
    Source,
    Step,
    upper_of,
)
from kernel_usage.isa.lanes.values import WORD, Arithmetic, Value, each, from_lanes, unknown


class Masked(NamedTuple):
    """A value that was written with some lanes switched off. The others hold something else."""

    value: Value
    lanes: Mask


class Halves(NamedTuple):
    """A register of which only one half is known."""

    low: Value | None
    high: Value | None


class UpperLanes:
    """Stands in the second register of a pair whose first has a `Mask` for all 64 lanes."""


UPPER_LANES = UpperLanes()
Content = Union[Value, Masked, Halves, Mask, UpperLanes]
RegisterFile = Dict[str, Content]  # what is missing is not known

_LOGIC: dict[str, Logic] = {
    "and": both,
    "or": either,
    "xor": operator.xor,
    **dict.fromkeys(("andn2", "and_not1"), only_first),
    **dict.fromkeys(("orn2", "or_not1"), lambda one, other: one | ~other),
}
_COMPARISON = re.compile(r"cmp[xk]?_(\w\w)_([iu]\d\d)")
_OPPOSITES = {"ne": "eq", "lg": "eq", "ge": "lt", "le": "gt"}
_ALL_ONES, _ZERO = Value(WORD), Value(0)
_DIGITS = bytes.maketrans(b"\0\1", b"01")
_BITS_OF_X = 10  # v0 has the work-item's y and z above them


class UsesMoreDimensions(Exception):
    """The kernel reads its work-item's y or z, so the launch decides which lane has which x."""


class Machine:
    """A workgroup of `threads` lanes. Values have `size` lanes, to fill the last wave."""

    def __init__(self, threads: int, wave_size: int, do: Arithmetic) -> None:
        self.size, self.wave_size, self.do = -(-threads // wave_size) * wave_size, wave_size, do
        self.masks = Masks((1 << threads) - 1)
        self.work_item = Value(tuple(range(self.size)))
        self.moment: object = None  # tells apart what one instruction finds in each round
        self._wave = (1 << wave_size) - 1
        self._first_lanes = ((1 << self.size) - 1) // self._wave
        self._actions: dict[str, Callable[[Step, RegisterFile], RegisterFile]] = {
            "compare": self._compare,
            "mask_logic": self._mask_logic,
            "move": self._move,
            "select": self._select,
            "first_lane": self._first_lane,
            "count_lanes": self._count_lanes,
            "compute": self._compute,
            "copy": self._copy,
        }

    def run(self, plan: Plan, registers: RegisterFile, keeps_other_lanes: bool) -> None:
        """Changes `registers`. With `keeps_other_lanes`, it holds the results' old values too."""
        results: RegisterFile = {}
        for step in plan.steps:
            results.update(self._actions[step.action](step, registers))
        if results and plan.obeys_exec:
            lanes = self.mask(registers, EXEC)
            for name, result in list(results.items()):
                if isinstance(result, Value) and lanes is not self.masks.all:
                    old = registers.get(name) if keeps_other_lanes else None
                    results[name] = self._in_lanes(result, lanes, old)
                if name.endswith(HALVES):
                    results[name[:-2]] = self._with_half(registers, name, results.pop(name))
        for name in plan.writes:
            registers.pop(name, None)
        registers.update(results)

    def value(self, registers: RegisterFile, source: Source) -> Value | None:
        """What the lanes that are switched on find there."""
        if not isinstance(source, str):
            return source
        content = registers.get(source)
        if isinstance(content, Value):
            return content
        if isinstance(content, Masked):
            lanes = self.mask(registers, EXEC)
            outside = self.masks.combine(only_first, lanes, content.lanes)
            return None if outside.possible else content.value
        if source.endswith(HALVES):
            return self._halves(registers, source[:-2])[source.endswith("h")]
        if content is None and source.startswith(("s", "m", "ttmp")):
            value = registers[source] = unknown(source, self.moment)
            return value
        return None

    def mask(self, registers: RegisterFile, name: str) -> Mask:
        """A register, or in a wave of 64 the pair from it on, as a set of lanes."""
        low = registers.get(name)
        high = registers.get(upper_of(name)) if self.wave_size > 32 and name != SCC else None
        if isinstance(low, Mask) and (high is UPPER_LANES or self.wave_size == 32 or name == SCC):
            return low
        if isinstance(low, Value) and (isinstance(high, Value) or self.wave_size == 32):
            return self._mask_of_numbers(low, high if isinstance(high, Value) else _ZERO)
        return self.masks.condition(name, self.moment)

    def holding(self, name: str, mask: Mask) -> RegisterFile:
        """The registers, from `name` on, when they hold this mask."""
        return {name: mask, upper_of(name): UPPER_LANES} if self.wave_size > 32 else {name: mask}

    def waves_of(self, lanes: int) -> int:
        """All the lanes of the waves that have one of these."""
        waves = (self._wave << start for start in range(0, self.size, self.wave_size))
        return sum(wave for wave in waves if wave & lanes) & self.masks.all.possible

    def chosen(self, lanes: int, one: Value | None, other: Value | None) -> Value | None:
        """The first in these lanes, and the second in the others."""
        if lanes in (0, self.masks.all.possible):
            return one if lanes else other
        if not one or not other or (one.unknown, one.strided) != (other.unknown, other.strided):
            return None
        bits = tuple([lanes >> lane & 1 for lane in range(self.size)])
        known = each(_chosen, bits, one.known, other.known)
        return one._replace(known=known, zeros=min(one.zeros, other.zeros))

    def _compute(self, step: Step, registers: RegisterFile) -> RegisterFile:
        values = []
        for source in step.sources:
            value = self.value(registers, source)
            if value is None:
                return {}
            values.append(value)
        for value in values:
            if value is self.work_item:
                _check_dimensions(step.name, values)
        if rule := rule_for(step.name, step.is_scalar, step.modifiers, step.extended):
            try:
                result = rule(self.do, *values)
            except TypeError:  # the operands of hand-written code need not fit the mnemonic
                return {}
        elif step.name in ("ashrrev_i64", "lshrrev_b64") and len(values) == 2:
            high = self.value(registers, step.uppers[1])
            result = high and wide_shift_right(self.do, high, values[1], values[0])
        else:
            inputs = [self.value(registers, name) for name in step.inputs]
            is_uniform = all(value and self.do.is_uniform(value) for value in inputs)
            result = unknown(step, *inputs) if is_uniform and inputs else None
        return {step.result: result} if result else {}

    def _copy(self, step: Step, registers: RegisterFile) -> RegisterFile:
        source = step.sources[0]
        content = registers.get(source) if isinstance(source, str) else source
        return {} if content is None else {step.result: content}

    def _move(self, step: Step, registers: RegisterFile) -> RegisterFile:
        pairs = [(step.result, step.sources[0])]
        if step.name.endswith("64"):
            pairs.append((upper_of(step.result), step.uppers[0]))
        results: RegisterFile = {}
        for result, source in pairs:
            content = registers.get(source) if isinstance(source, str) else None
            if step.is_scalar and isinstance(content, (Mask, UpperLanes)):
                results[result] = content
            elif value := self.value(registers, source):
                results[result] = value
        return results

    def _compare(self, step: Step, registers: RegisterFile) -> RegisterFile:
        values = [self.value(registers, source) for source in step.sources]
        parts = selected_parts(step.modifiers, step.extended)
        if parts and step.modifiers:
            values = [value and part(self.do, value) for part, value in zip(parts, values)]
        known = [value for value in values if value]
        relation = relation_of(step.name) if parts and len(known) == 2 else None
        truth = self.do.any(relation, *known) if relation else None
        if truth and not truth.unknown:
            mask = self._mask_of_truth(truth)
        else:
            mask = self._open_condition(step, values, is_named=relation is not None)
        if step.is_scalar:
            return {SCC: mask}
        mask = self.masks.combine(both, mask, self.mask(registers, EXEC))
        also_exec = self.holding(EXEC, mask) if step.name.startswith("cmpx") else {}
        return {**self.holding(step.result, mask), **also_exec}

    def _open_condition(self, step: Step, values: list[Value | None], is_named: bool) -> Mask:
        """If `is_named`, the values tell it from others. Then it is the same wherever it is met."""
        found = _COMPARISON.fullmatch(step.name)
        if not found or len(values) != 2:
            return self.masks.condition(step, self.moment)
        relation, is_opposite = _OPPOSITES.get(found[1], found[1]), found[1] in _OPPOSITES
        origin = (relation, found[2], *values) if is_named else (step, self.moment)
        is_rare = False
        if not step.is_scalar and relation == "eq":
            is_rare = not all(value and self.do.is_uniform(value) for value in values)
        elif not step.is_scalar and found[2] == "u32":
            low, high = values if relation == "lt" else values[::-1]
            is_rare = self._is_a_window(low, high)
            if self._is_a_window(high, low):  # then it is the opposite that is rare
                is_rare, is_opposite = True, not is_opposite
        mask = self.masks.condition(*origin, is_rare=is_rare)
        return self.masks.combine(only_first, self.masks.all, mask) if is_opposite else mask

    def _is_a_window(self, value: Value | None, limit: Value | None) -> bool:
        """Whether `value < limit` is too narrow for a wave, as `threadIdx.x - k < 4` is."""
        if not value or not limit or limit.constant is None or isinstance(value.known, int):
            return False
        return len(set(value.known[: self.wave_size])) > limit.constant + 1

    def _mask_logic(self, step: Step, registers: RegisterFile) -> RegisterFile:
        found = MASK_LOGIC.match(step.name)
        assert found is not None
        logic, saves_exec, bits = found.groups()
        has_mask = any(isinstance(registers.get(name), Mask) for name in step.inputs)
        is_for_lanes = has_mask or saves_exec or bits == "64" or step.result in (EXEC, VCC)
        if not is_for_lanes or int(bits) != self.wave_size:
            return {} if saves_exec else self._compute(step, registers)
        masks = [self._mask_operand(step, place, registers) for place in range(len(step.sources))]
        if saves_exec:
            masks.append(self.mask(registers, EXEC))
        if len(masks) != 2:
            return {}
        result = self.masks.combine(_LOGIC[logic], *masks)
        if saves_exec:
            return {**self.holding(step.result, masks[1]), **self.holding(EXEC, result)}
        return self.holding(step.result, result)

    def _select(self, step: Step, registers: RegisterFile) -> RegisterFile:
        """`s_cselect` takes its first source if the condition holds, and `v_cndmask` its second."""
        yes, no = step.sources[:2] if step.is_scalar else step.sources[1::-1]
        if len(step.sources) > 2:
            mask = self._mask_operand(step, 2, registers)
        else:
            mask = self.mask(registers, SCC if step.is_scalar else VCC)
        is_a_wave_wide = step.name.endswith(str(self.wave_size))
        makes_a_mask = step.is_scalar and is_a_wave_wide and (yes, no) == (_ALL_ONES, _ZERO)
        if makes_a_mask and self.wave_size == 64 and step.uppers[0] != _ALL_ONES:
            return {}
        if makes_a_mask and (self.wave_size == 64 or not mask.is_known):
            return self.holding(step.result, mask)
        one, other = self.value(registers, yes), self.value(registers, no)
        if mask.is_known:
            result = self.chosen(mask.possible, one, other)
        elif one and other and (step.is_scalar or one == other):
            result = self.do.either(one, other, mask, one, other)
        else:
            result = one and other and self.do.in_bounds(one, other)
        return {step.result: result} if result else {}

    def _first_lane(self, step: Step, registers: RegisterFile) -> RegisterFile:
        value = self.value(registers, step.sources[0])
        if value is None or self.do.is_uniform(value):
            return {step.result: value} if value else {}
        known, size = value.known, self.wave_size
        if value.strided or isinstance(known, int):
            return {}
        if self.mask(registers, EXEC) is not self.masks.all:
            return {}
        firsts = tuple([known[lane - lane % size] for lane in range(self.size)])
        return {step.result: value._replace(known=from_lanes(firsts).known)}

    def _count_lanes(self, step: Step, registers: RegisterFile) -> RegisterFile:
        """With all bits set in its first source, `v_mbcnt` gives each lane its number."""
        bits, start = (self.value(registers, source) for source in step.sources)
        if bits != _ALL_ONES or start is None:
            return {}
        lanes = [lane % self.wave_size for lane in range(self.size)]
        below = [min(lane, 32) if "_lo_" in step.name else max(lane - 32, 0) for lane in lanes]
        return {step.result: self.do.add(from_lanes(tuple(below)), start)}

    def _halves(self, registers: RegisterFile, name: str) -> Halves:
        if isinstance(content := registers.get(name), Halves):
            return content
        whole, parts = self.value(registers, name), ("WORD_0", "WORD_1")
        return Halves(*(whole and part_of_a_word(part, False)(self.do, whole) for part in parts))

    def _with_half(self, registers: RegisterFile, half: str, result: object) -> Value | Halves:
        if not isinstance(result, Value):  # it was written in some lanes only
            result = None
        low, high = self._halves(registers, half[:-2])
        if self.mask(registers, EXEC) is not self.masks.all:
            low = high = None
        low, high = (low, result) if half.endswith("h") else (result, high)
        return (low and high and self.do.any(joined_halves, low, high)) or Halves(low, high)

    def _in_lanes(self, value: Value, lanes: Mask, old: object) -> Value | Masked:
        kept, kept_lanes = old if isinstance(old, Masked) else (old, self.masks.all)
        if isinstance(kept, Value):
            merged = value if kept == value else None
            if merged is None and lanes.is_known:
                merged = self.chosen(lanes.possible, value, kept)
            if merged:
                value, lanes = merged, self.masks.combine(either, lanes, kept_lanes)
        return value if lanes is self.masks.all else Masked(value, lanes)

    def _mask_operand(self, step: Step, place: int, registers: RegisterFile) -> Mask:
        low, high = step.sources[place], step.uppers[place]
        if isinstance(low, str):
            return self.mask(registers, low)
        if low is None or (self.wave_size > 32 and not isinstance(high, Value)):
            return self.masks.condition(place, self.moment)
        return self._mask_of_numbers(low, high if isinstance(high, Value) else _ZERO)

    def _mask_of_numbers(self, low: Value, high: Value) -> Mask:
        if low.constant is None or high.constant is None:
            return self.masks.condition(low, high)
        lanes = (low.constant | high.constant << 32) & self._wave
        return self.masks.of_lanes(lanes * self._first_lanes)

    def _mask_of_truth(self, truth: Value) -> Mask:
        if isinstance(truth.known, int):
            return self.masks.all if truth.known else self.masks.none
        return self.masks.of_lanes(int(bytes(truth.known[::-1]).translate(_DIGITS), 2))


def _check_dimensions(name: str, values: list[Value]) -> None:
    numbers = [value.constant or 0 for value in values]
    is_shifted = name in ("bfe_u32", "lshrrev_b32") and max(numbers[:2]) >= _BITS_OF_X
    if is_shifted or (name == "and_b32" and max(numbers) >> _BITS_OF_X and max(numbers) < 1 << 30):
        raise UsesMoreDimensions


def _chosen(bit: int, one: int, other: int) -> int:
    return one if bit else other
