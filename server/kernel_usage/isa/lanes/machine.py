"""Runs instructions on all the lanes of a workgroup at once, as far as their values are known."""

from __future__ import annotations

import operator
import random
import re
from functools import lru_cache
from typing import Callable, Dict, NamedTuple, Union

from kernel_usage.isa.effects import effects_of, result_count
from kernel_usage.isa.instructions import Instruction
from kernel_usage.isa.lanes.operations import (
    RULES,
    into_a_word,
    joined_halves,
    part_of_a_word,
    plain_name,
    relation_of,
    truth_table,
)
from kernel_usage.isa.lanes.values import (
    WORD,
    Arithmetic,
    Value,
    each,
    from_lanes,
    signed,
    unknown,
)
from kernel_usage.isa.operands import Operand, Operation, Registers, number_in

# A mask has a bit for each lane in each of several trials. A condition that is not known gets
# random bits. Logic on masks is then exact, so `exec` is whole again after an if-else.
_TRIALS = 64
Mask = int


class Masked(NamedTuple):
    """A value that was written with some lanes switched off. The others hold something else."""

    value: Value
    lanes: Mask


class Halves(NamedTuple):
    """A register of which only one half is known. From gfx11 on, each has a name of its own."""

    low: Value | None
    high: Value | None


# By names such as v4, s0, vcc0 and exec0. What is missing is not known.
RegisterFile = Dict[str, Union[Value, Masked, Halves, Mask]]
EXEC, VCC, SCC, M0 = "exec0", "vcc0", "scc0", "m00"

_MOVES = re.compile(r"(movk?|accvgpr_(read|write|mov))_[bi](32|64)$")
_MASK_LOGIC = re.compile(r"(and|or|xor|andn2|orn2|and_not1|or_not1)(_saveexec)?_b(32|64)$")
_LOGIC: dict[str, Callable[[int, int], int]] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    **dict.fromkeys(("andn2", "and_not1"), lambda a, b: a & ~b),
    **dict.fromkeys(("orn2", "or_not1"), lambda a, b: a | ~b),
}
_KEEPS_SCC = re.compile(r"s_(mov|cselect|mul|(buffer_)?load|setprio|clause|sext|brev)")
_MIXES_LANES = re.compile(r"permlane|mbcnt|movrel|swap|interp|row_|quad_perm|wave_|dpp")
_PLAIN_OPERAND = re.compile(r"(sext\()?[a-z][a-z0-9_]*(\[[\d:]+\])?\)?")
_HALVES = (".l", ".h")
_BITS_OF_X = 10  # v0 has the work-item's y and z above them


class UsesMoreDimensions(Exception):
    """The kernel reads its work-item's y or z, so the launch decides which lane has which x."""


def names_of(runs: tuple[Registers, ...]) -> list[str]:
    """Their keys in a `RegisterFile`."""
    return [f"{file}{first + n}" for file, first, size in runs for n in range(size)]


def names_written(text: str, kind: str) -> tuple[str, ...]:
    """All the registers that an instruction changes."""
    written = names_of(effects_of(Instruction(text, kind)).writes)
    return (*written, SCC) if kind == "scalar" and not _KEEPS_SCC.match(text) else (*written,)


class Machine:
    """A workgroup of `size` lanes."""

    def __init__(self, size: int, wave_size: int, do: Arithmetic) -> None:
        self.size, self.wave_size, self.do = size, wave_size, do
        self.all_lanes: Mask = (1 << size * _TRIALS) - 1
        self.work_item = Value(tuple(range(size)))
        self.moment: object = None  # tells apart what one instruction finds in each round
        self._each_trial = self.all_lanes // ((1 << size) - 1)
        self._random = random.Random(0)
        self._conditions: dict[object, Mask] = {}

    def lanes_in(self, mask: Mask) -> int:
        """A bit for each lane that may be in the mask."""
        width = self.size * _TRIALS
        while width > self.size:
            width //= 2
            mask = (mask | mask >> width) & (1 << width) - 1
        return mask

    def waves_of(self, mask: Mask) -> Mask:
        """All the lanes of the waves that have a lane in a known mask."""
        if mask in (0, self.all_lanes):
            return mask
        waves = [
            (1 << self.wave_size) - 1 << start for start in range(0, self.size, self.wave_size)
        ]
        return sum(wave for wave in waves if wave & mask) * self._each_trial

    def is_known(self, mask: Mask) -> bool:
        """Whether it is the same in all trials."""
        return mask == (mask & (1 << self.size) - 1) * self._each_trial

    def condition(self, *origin: object) -> Mask:
        """One that is not known. The same `origin` gives the same."""
        if origin not in self._conditions:
            self._conditions[origin] = self._random.getrandbits(self.size * _TRIALS)
        return self._conditions[origin]

    def mask(self, registers: RegisterFile, name: str) -> Mask:
        """A register, or a pair from it on, as a bit for each lane."""
        content = registers.get(name)
        if isinstance(content, int):
            return content
        high = registers.get(_next_name(name)) if self.wave_size > 32 else Value(0)
        halves = [one.constant if isinstance(one, Value) else None for one in (content, high)]
        if halves[0] is None or halves[1] is None:
            return self.condition(content or (name, self.moment))
        return self._mask_of_number(halves[0] | halves[1] << 32)

    def value(self, registers: RegisterFile, name: str) -> Value | None:
        """What the lanes that are switched on find in a register."""
        content = registers.get(name)
        if name.endswith(_HALVES):
            return self._halves(registers, name[:-2])[name.endswith("h")]
        if isinstance(content, Masked):
            return None if self.mask(registers, EXEC) & ~content.lanes else content.value
        if content is None and name.startswith(("s", "m", "ttmp")):
            content = registers[name] = unknown(name, self.moment)
        return content if isinstance(content, Value) else None

    def read(self, registers: RegisterFile, operand: Operand) -> Value | None:
        """The low 32 bits of an operand."""
        source = _source(operand)
        return self.value(registers, source) if isinstance(source, str) else source

    def run(self, instruction: Instruction, registers: RegisterFile) -> None:
        """Changes `registers` as the instruction would."""
        plan = _plan(instruction.text, instruction.kind)
        results: RegisterFile = {}
        if instruction.spill in ("stores", "loads"):
            results = _spilled(instruction, registers)
        for operation in plan.operations:
            results.update(self._results(operation, registers))
        lanes = self.mask(registers, EXEC) if results else self.all_lanes
        if lanes != self.all_lanes and plan.obeys_exec:
            for name, result in results.items():
                if isinstance(result, Value):
                    results[name] = self._in_lanes(result, lanes, registers.get(name))
        for half in [name for name in results if name.endswith(_HALVES)]:
            results[half[:-2]] = self._with_half(registers, half, results.pop(half))
        for name in plan.written:
            registers.pop(name, None)
        registers.update(results)

    def _halves(self, registers: RegisterFile, name: str) -> Halves:
        if isinstance(content := registers.get(name), Halves):
            return content
        whole, parts = self.value(registers, name), ("WORD_0", "WORD_1")
        return Halves(*(whole and part_of_a_word(part, False)(self.do, whole) for part in parts))

    def _with_half(self, registers: RegisterFile, half: str, result: object) -> Value | Halves:
        low, high = self._halves(registers, half[:-2])
        new = result if isinstance(result, Value) else None
        low, high = (low, new) if half.endswith("h") else (new, high)
        return (low and high and self.do.any(joined_halves, low, high)) or Halves(low, high)

    def _results(self, step: _Step, registers: RegisterFile) -> RegisterFile:
        name, result, sources = step.name, step.result, step.sources
        if name.startswith("cmp"):
            return self._compared(step, registers)
        if logic := step.is_scalar and _MASK_LOGIC.match(name):
            has_mask = any(isinstance(registers.get(str(one)), int) for one in sources)
            if has_mask or logic[2] or logic[3] == "64" or result in (EXEC, VCC):
                return self._mask_logic(step, _LOGIC[logic[1]], bool(logic[2]), registers)
        if _MOVES.match(name) and not step.modifiers:
            return self._moved(step, registers)
        if name in ("readlane_b32", "writelane_b32"):
            return self._lane_moved(step, registers)
        if name.startswith(("cndmask_b32", "cselect_b")) and not step.modifiers:
            found = self._selected(step, registers)
        else:
            values = [self.value(registers, s) if isinstance(s, str) else s for s in sources]
            known = [value for value in values if value]
            found = self._computed(step, known, registers) if len(known) == len(values) else None
        return {} if found is None else {result: found}

    def _computed(self, step: _Step, values: list[Value], registers: RegisterFile) -> Value | None:
        name, do = step.name, self.do
        if any(value is self.work_item for value in values):
            _check_dimensions(name, values)
        if name == "readfirstlane_b32":
            return self._first_lane(values[0], registers)
        if name.startswith("mbcnt_"):
            return self._counted_lanes(name, *values)
        if step.is_scalar and name.startswith("bfe_") and values[1].constant is not None:
            values[1:] = Value(values[1].constant & 31), Value(values[1].constant >> 16 & 0x7F)
        rule, modifiers = RULES.get(name), dict(step.modifiers)
        if name == "bitop3_b32":
            rule = truth_table(number_in(modifiers.pop("bitop3", "0")) or 0)
        for place, value in enumerate(values):
            part = modifiers.pop(f"src{place}_sel", "DWORD")
            if part != "DWORD":
                selected = part_of_a_word(part, place in step.extended)(do, value)
                if selected is None:
                    return None
                values[place] = selected
        into = "DWORD"
        if modifiers.get("dst_sel") == "DWORD" or modifiers.get("dst_unused") == "UNUSED_PAD":
            into, _ = modifiers.pop("dst_sel", "DWORD"), modifiers.pop("dst_unused", None)
        if rule and not modifiers:
            try:
                result = rule(do, *values)
                return result and into_a_word(into)(do, result)
            except TypeError:  # the operands of hand-written code need not fit the mnemonic
                return None
        is_uniform = values and not step.mixes_lanes and all(map(do.is_uniform, values))
        return unknown(step, *values) if is_uniform else None

    def _moved(self, step: _Step, registers: RegisterFile) -> RegisterFile:
        source, is_pair = step.sources[0], step.name.endswith("64")
        if not isinstance(source, str):
            if source is None or source.constant is None:
                return {}
            high = {_next_name(step.result): Value(WORD * (source.constant >> 31))}
            return {step.result: source, **(high if is_pair else {})}
        pairs = [(step.result, source), (_next_name(step.result), _next_name(source))]
        results: RegisterFile = {}
        for result, name in pairs[: 1 + is_pair]:
            content = registers.get(name)
            if step.is_scalar and isinstance(content, int):
                return {result: content}
            if value := self.value(registers, name):
                results[result] = value
        return results

    def _lane_moved(self, step: _Step, registers: RegisterFile) -> RegisterFile:
        """SGPRs are spilled into the lanes of a VGPR, each of which gets a name of its own."""
        source, lane = step.sources[:2]
        if step.name == "writelane_b32":
            slot = f"lane {step.result} {lane}"
            registers.pop(slot, None)
            content = registers.get(source) if isinstance(source, str) else source
            return {} if content is None else {slot: content}
        content = registers.get(f"lane {source} {lane}")
        return {} if content is None or source in registers else {step.result: content}

    def _compared(self, step: _Step, registers: RegisterFile) -> RegisterFile:
        values = [self.value(registers, s) if isinstance(s, str) else s for s in step.sources]
        known = [value for value in values if value]
        relation = None if step.modifiers or len(known) != 2 else relation_of(step.name)
        truth = self.do.any(relation, *known) if relation else None
        if truth and not truth.unknown:
            mask = self._mask_of_truth(truth)
        else:
            mask = self.condition(step, *values, None if len(known) == 2 else self.moment)
        if step.is_scalar:
            return {SCC: mask}
        mask &= self.mask(registers, EXEC)
        return {step.result: mask, **({EXEC: mask} if step.name.startswith("cmpx") else {})}

    def _mask_logic(
        self, step: _Step, logic: Callable[[int, int], int], saves: bool, registers: RegisterFile
    ) -> RegisterFile:
        masks = [self._mask_operand(source, registers) for source in step.sources]
        if saves:
            masks.append(self.mask(registers, EXEC))
        if len(masks) != 2:
            return {}
        result = logic(*masks) & self.all_lanes
        return {step.result: masks[1], EXEC: result} if saves else {step.result: result}

    def _selected(self, step: _Step, registers: RegisterFile) -> Value | Mask | None:
        """`s_cselect` takes its first source if the condition holds, and `v_cndmask` its second."""
        yes, no = step.sources[:2] if step.is_scalar else step.sources[1::-1]
        chooser = SCC if step.is_scalar else [*step.sources[2:], VCC][0]
        mask = self._mask_operand(chooser, registers)
        if step.is_scalar and (yes, no) == (Value(WORD), Value(0)) and not self.is_known(mask):
            return mask
        one, other = (self.value(registers, s) if isinstance(s, str) else s for s in (yes, no))
        if step.name.endswith("64") and (yes, no) == (Value(WORD), Value(0)):
            return mask
        if self.is_known(mask):
            return self.chosen(mask, one, other)
        if one and other and (step.is_scalar or one == other):
            return self.do.either(one, other, mask, one, other)
        return one and other and self.do.in_bounds(one, other)

    def chosen(self, mask: Mask, one: Value | None, other: Value | None) -> Value | None:
        """The first in the lanes of a known mask, and the second in the others."""
        if mask in (0, self.all_lanes):
            return one if mask else other
        if not one or not other or (one.unknown, one.strided) != (other.unknown, other.strided):
            return None
        bits = tuple([mask >> lane & 1 for lane in range(self.size)])
        known = each(_chosen, bits, one.known, other.known)
        return one._replace(known=known, zeros=min(one.zeros, other.zeros))

    def _in_lanes(self, value: Value, lanes: Mask, old: object) -> Value | Masked:
        kept, kept_lanes = old if isinstance(old, Masked) else (old, self.all_lanes)
        if isinstance(kept, Value):
            merged = value if kept == value else None
            if merged is None and self.is_known(lanes):
                merged = self.chosen(lanes, value, kept)
            if merged:
                value, lanes = merged, lanes | kept_lanes
        return value if lanes == self.all_lanes else Masked(value, lanes)

    def _first_lane(self, value: Value, registers: RegisterFile) -> Value | None:
        known, size = value.known, self.wave_size
        if self.do.is_uniform(value):
            return value
        if value.strided or isinstance(known, int) or self.mask(registers, EXEC) != self.all_lanes:
            return None
        firsts = tuple([known[lane - lane % size] for lane in range(self.size)])
        return value._replace(known=from_lanes(firsts).known)

    def _counted_lanes(self, name: str, mask: Value, start: Value) -> Value | None:
        if mask.constant != WORD:
            return None
        lanes = [lane % self.wave_size for lane in range(self.size)]
        below = [min(lane, 32) if "_lo_" in name else max(lane - 32, 0) for lane in lanes]
        return self.do.add(from_lanes(tuple(below)), start)

    def _mask_operand(self, source: str | Value | None, registers: RegisterFile) -> Mask:
        if isinstance(source, str):
            return self.mask(registers, source)
        if source is None or source.constant is None:
            return self.condition(self.moment)
        return self._mask_of_number(signed(source.constant))

    def _mask_of_number(self, number: int) -> Mask:
        wave = (1 << self.wave_size) - 1
        return (number & wave) * (self.all_lanes // wave)

    def _mask_of_truth(self, truth: Value) -> Mask:
        if isinstance(truth.known, int):
            return self.all_lanes * truth.known
        return int("".join(map(str, truth.known[::-1])), 2) * self._each_trial


class _Step(NamedTuple):
    """One operation of the ALU. A source is a register's name, a number, or None."""

    name: str
    is_scalar: bool
    result: str
    sources: tuple[str | Value | None, ...]
    modifiers: tuple[tuple[str, str], ...]
    extended: tuple[int, ...]  # the places of the sources in sext()
    mixes_lanes: bool


class _Plan(NamedTuple):
    operations: list[_Step]
    written: tuple[str, ...]
    obeys_exec: bool


@lru_cache(maxsize=1 << 16)
def _plan(text: str, kind: str) -> _Plan:
    instruction = Instruction(text, kind)
    effects = effects_of(instruction)
    written = names_written(text, kind)
    is_lane_move = text.startswith(("v_writelane", "v_read"))
    is_whole = not effects.partial_writes or text.partition(",")[0].endswith(_HALVES)
    is_alu = kind in ("vector", "scalar") and (is_lane_move or is_whole)
    steps = map(_step, instruction.operations) if is_alu and "load" not in text else ()
    return _Plan([step for step in steps if step], written, kind == "vector" and not is_lane_move)


def _step(operation: Operation) -> _Step | None:
    name, is_scalar = plain_name(operation.mnemonic), operation.mnemonic[0] == "s"
    count = result_count(operation)
    results = names_of(operation.operands[0].registers) if count and operation.operands else []
    if results and operation.operands[0].text.endswith(_HALVES):
        results[0] += operation.operands[0].text[-2:]
    operands = [one for one in operation.operands[count:] if one.registers or not _is_modifier(one)]
    sources = [_source(operand) for operand in operands]
    if not sources or not (results or name.startswith("cmp")):
        return None
    if is_scalar and re.match(r"(mov|add|mul)k_|cmpk_.._i", name):  # with a signed 16-bit number
        number = sources[-1].constant if isinstance(sources[-1], Value) else None
        sources[-1] = None if number is None else Value(signed(number, 16) & WORD)
    if name in ("addk_i32", "mulk_i32"):
        name, sources = name.replace("k", ""), [results[0], *sources]
    if len(sources) < 2 and name.startswith(
        ("cndmask", "cselect", "readlane", "writelane", "mbcnt")
    ):
        return None
    others = [one.text.partition(":") for one in operation.operands[count:] if one not in operands]
    return _Step(
        name,
        is_scalar,
        results[0] if results else EXEC,
        tuple(sources),
        tuple((key, setting) for key, _, setting in others),
        tuple(place for place, one in enumerate(operands) if one.text.startswith("sext")),
        bool(_MIXES_LANES.search(" ".join([name, *(key for key, _, _ in others)]))),
    )


def _is_modifier(operand: Operand) -> bool:
    return ":" in operand.text or operand.text in ("clamp", "row_mirror", "row_half_mirror")


@lru_cache(maxsize=1 << 14)
def _source(operand: Operand) -> str | Value | None:
    if operand.registers and re.fullmatch(r"v\d+\.[lh]", operand.text):
        return operand.text
    if operand.registers:
        return names_of(operand.registers)[0] if _PLAIN_OPERAND.fullmatch(operand.text) else None
    number = 0 if operand.text in ("null", "off") else number_in(operand.text)
    return unknown(operand.text) if number is None else Value(number & WORD)


def spill_offsets(instruction: Instruction) -> dict[str, int]:
    """The registers that a spill stores or reloads, each with its offset in scratch."""
    effects = effects_of(instruction)
    moved = effects.reads if instruction.spill == "stores" else effects.writes
    data = [run for run in moved if run.file in "va"]
    offset = re.search(r"offset:(\d+)", instruction.text)
    names = names_of((data[0],)) if len(data) == 1 else ()
    return {name: int(offset[1] if offset else 0) + 4 * n for n, name in enumerate(names)}


def _spilled(instruction: Instruction, registers: RegisterFile) -> RegisterFile:
    """A slot in scratch is named by the words of its address."""
    base = [registers.get(n) for n in names_of(effects_of(instruction).reads) if n[0] == "s"]
    results: RegisterFile = {}
    for name, offset in spill_offsets(instruction).items():
        slot = f"slot {hash(tuple(base))} {offset}"
        source, result = (name, slot) if instruction.spill == "stores" else (slot, name)
        registers.pop(result, None)
        if source in registers:
            results[result] = registers[source]
    return results


def _check_dimensions(name: str, values: list[Value]) -> None:
    numbers = [value.constant or 0 for value in values]
    is_shifted = name in ("bfe_u32", "lshrrev_b32") and max(numbers[:2]) >= _BITS_OF_X
    if is_shifted or (name == "and_b32" and max(numbers) >> _BITS_OF_X and max(numbers) < 1 << 30):
        raise UsesMoreDimensions


def _next_name(name: str) -> str:
    file = name.rstrip("0123456789")
    return f"{file}{int(name[len(file) :]) + 1}"


def _chosen(bit: int, one: int, other: int) -> int:
    return one if bit else other
