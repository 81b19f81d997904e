"""Turns the text of an instruction into what the lane machine does for it.

A plan names all that the machine reads and writes for it, so a slice can be cut from plans alone.
Registers have names such as v4, s0, vcc0 and exec1. An instruction with no steps only makes its
results unknown, which is what happens to any opcode or modifier that is not modelled.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Literal, NamedTuple, Optional, Union

from kernel_usage.isa.effects import effects_of, is_modifier, result_count
from kernel_usage.isa.instructions import Instruction
from kernel_usage.isa.lanes.operations import is_lane_by_lane, plain_name, rule_for
from kernel_usage.isa.lanes.values import WORD, Value, signed, unknown
from kernel_usage.isa.operands import Operand, Operation, Registers, number_in

EXEC, VCC, SCC, M0 = "exec0", "vcc0", "scc0", "m00"
ALL_OF_EXEC, ALL_OF_VCC = (EXEC, "exec1"), (VCC, "vcc1")
HALVES = (".l", ".h")  # from gfx11 on, each half of a VGPR has a name of its own

Action = Literal[
    "compare", "mask_logic", "move", "select", "first_lane", "count_lanes", "compute", "copy"
]
Source = Optional[Union[str, Value]]  # a register's name, a number, or None if it is not modelled

MASK_LOGIC = re.compile(r"(and|or|xor|andn2|orn2|and_not1|or_not1)(_saveexec)?_b(32|64)$")
_MOVES = re.compile(r"(movk?|accvgpr_(read|write|mov))_[bi](32|64)$")
_COMPARES_WHOLE_NUMBERS = re.compile(r"cmp[xk]?_\w\w_[iu]\d\d$")
_KEEPS_SCC = re.compile(r"s_(mov|cselect|mul|(buffer_)?load|setprio|clause|sext|brev)")
_READS_SCC = re.compile(r"addc|subb|(add|sub)_co_ci|cselect|cmov")
_TAKES_SIXTEEN_BITS = re.compile(r"(mov|add|mul)k_|cmpk_.._i")
_PLAIN_OPERAND = re.compile(r"(sext\()?[a-z][a-z0-9_]*(\[[\d:]+\])?\)?|v\d+\.[lh]")
# What any other instruction writes follows from its mnemonic and its first operand.
_WRITES_MORE = re.compile(
    r"_co_|addc|subb|_[iu]64_[iu]32|div_scale|swap|dual|atomic|_rtn|buffer|writelane|cmpx"
)


class Step(NamedTuple):
    """One operation of the ALU."""

    action: Action
    name: str  # as `plain_name` gives it
    is_scalar: bool
    result: str
    sources: tuple[Source, ...]  # the low 32 bits of each
    uppers: tuple[Source, ...] = ()  # the next 32 bits of each
    inputs: tuple[str, ...] = ()  # every register that the result depends on
    modifiers: tuple[tuple[str, str], ...] = ()
    extended: tuple[int, ...] = ()  # the places of the sources in sext()


class Plan(NamedTuple):
    """All of `writes` become unknown, but for the results of the steps."""

    steps: tuple[Step, ...]
    reads: frozenset[str]
    writes: tuple[str, ...]
    obeys_exec: bool = False


def names_of(runs: tuple[Registers, ...]) -> list[str]:
    return [f"{file}{first + n}" for file, first, size in runs for n in range(size)]


@lru_cache(maxsize=1 << 11)
def upper_of(name: str) -> str:
    """The second register of a pair."""
    file = name.rstrip("0123456789")
    return f"{file}{int(name[len(file) :]) + 1}"


def names_written(text: str, kind: str) -> tuple[str, ...]:
    """The `writes` of its plan, which are needed of far more instructions than the plan is."""
    written = _written_by_start(text.partition(",")[0], kind)
    return _written(text, kind) if written is None else written


@lru_cache(maxsize=1 << 16)
def plan_of(text: str, kind: str) -> Plan:
    """How to run an instruction of this `kind`. It must be no spill to memory."""
    instruction, writes = Instruction(text, kind), names_written(text, kind)
    if slot := _lane_slot(text):
        return _plan_of_lane_move(instruction.operations[0], slot, writes)
    is_into_a_half = text.partition(",")[0].endswith(HALVES)
    is_whole = is_into_a_half or not effects_of(instruction).partial_writes
    if kind not in ("vector", "scalar") or not is_whole or "load" in text:
        return Plan((), frozenset(), writes)
    steps = tuple(filter(None, map(_step, instruction.operations)))
    reads = {name for step in steps for name in step.inputs}
    reads.update(step.result[:-2] for step in steps if step.result.endswith(HALVES))
    if steps and (kind == "vector" or "saveexec" in text):
        reads.update(ALL_OF_EXEC)
    return Plan(steps, frozenset(reads), writes, kind == "vector" and "v_read" not in text)


@lru_cache(maxsize=1 << 14)
def source_of(operand: Operand) -> Source:
    """The low 32 bits of an operand."""
    if operand.registers:
        if not _PLAIN_OPERAND.fullmatch(operand.text):
            return None
        return operand.text if operand.text.endswith(HALVES) else names_of(operand.registers)[0]
    number = _number_of(operand)
    return unknown(operand.text) if number is None else Value(number & WORD)


def _upper_source(operand: Operand) -> Source:
    """Only the inline constants, such as -1, fill 64 bits. A literal is extended with zeros."""
    if operand.registers:
        names = names_of(operand.registers)
        return names[1] if len(names) > 1 and source_of(operand) else None
    number = _number_of(operand)
    return None if number is None or number < -16 else Value(number >> 32 & WORD)


def _number_of(operand: Operand) -> int | None:
    return 0 if operand.text in ("null", "off") else number_in(operand.text)


def _written(text: str, kind: str) -> tuple[str, ...]:
    written = names_of(effects_of(Instruction(text, kind)).writes)
    if text.startswith("v_writelane") and (slot := _lane_slot(text)):
        written.append(slot)
    return (*written, SCC) if kind == "scalar" and not _KEEPS_SCC.match(text) else (*written,)


@lru_cache(maxsize=1 << 15)
def _written_by_start(start: str, kind: str) -> tuple[str, ...] | None:
    return None if _WRITES_MORE.search(start) else _written(start, kind)


def _lane_slot(text: str) -> str | None:
    """SGPRs are spilled into the lanes of a VGPR, each of which gets a name such as v40[3]."""
    if not text.startswith(("v_writelane_b32", "v_readlane_b32")):
        return None
    found = re.search(r" (v\d+),.* (\d+)$", text)
    return f"{found[1]}[{found[2]}]" if found else None


def _plan_of_lane_move(operation: Operation, slot: str, writes: tuple[str, ...]) -> Plan:
    if operation.mnemonic.startswith("v_writelane"):
        result, source = slot, source_of(operation.operands[1])
    else:
        result, source = writes[0], slot
    step = Step("copy", "", True, result, (source,))
    return Plan((step,), frozenset([source] if isinstance(source, str) else ()), writes)


def _step(operation: Operation) -> Step | None:
    mnemonic, all_operands = operation
    name, is_scalar, count = plain_name(mnemonic), mnemonic[0] == "s", result_count(operation)
    results = names_of(all_operands[0].registers) if count and all_operands else []
    if results and all_operands[0].text.endswith(HALVES):
        results[0] = all_operands[0].text
    operands = [one for one in all_operands[count:] if not is_modifier(one)]
    others = [one.text.partition(":") for one in all_operands[count:] if is_modifier(one)]
    modifiers = tuple((key, setting) for key, _, setting in others)
    action = _action(name, is_scalar, len(operands), modifiers)
    if action is None or not (results or action == "compare"):
        return None

    sources = [source_of(operand) for operand in operands]
    if is_scalar and _TAKES_SIXTEEN_BITS.match(name):
        number = sources[-1].constant if isinstance(sources[-1], Value) else None
        sources[-1] = None if number is None else Value(signed(number, 16) & WORD)
    if name in ("addk_i32", "mulk_i32"):
        name, sources = name.replace("k", ""), [results[0], *sources]
    # An accumulator is among these, and so is the upper half of a pair.
    inputs = names_of(effects_of(Instruction(_text_of(operation), "vector")).reads)
    if is_scalar and _READS_SCC.match(name):
        inputs.append(SCC)
    elif action == "select" and len(sources) == 2:
        inputs += ALL_OF_VCC
    elif action == "compare" and not _COMPARES_WHOLE_NUMBERS.match(name):
        inputs, sources = [], []  # no float is known, so what led to one need not be run
    return Step(
        action,
        name,
        is_scalar,
        results[0] if results else EXEC,
        tuple(sources),
        tuple(map(_upper_source, operands)),
        tuple(inputs),
        modifiers,
        tuple(place for place, one in enumerate(operands) if one.text.startswith("sext")),
    )


def _text_of(operation: Operation) -> str:
    return " ".join([operation.mnemonic, *(operand.text for operand in operation.operands)])


def _action(
    name: str, is_scalar: bool, sources: int, modifiers: tuple[tuple[str, str], ...]
) -> Action | None:
    if not sources:
        return None
    if name.startswith("cmp"):
        return "compare"
    if is_scalar and MASK_LOGIC.match(name):
        return "mask_logic"
    if not modifiers:
        if _MOVES.match(name):
            return "move"
        if name in ("cndmask_b32", "cselect_b32", "cselect_b64") and sources > 1:
            return "select"
        if name == "readfirstlane_b32":
            return "first_lane"
        if name.startswith("mbcnt_") and sources == 2:
            return "count_lanes"
    is_modelled = rule_for(name, is_scalar, modifiers, ()) or is_lane_by_lane(name, modifiers)
    return "compute" if is_modelled or is_scalar else None
