"""Rules out paths that cannot run, so that they raise no alarm.

LLVM turns an if-else into two ifs, and a flag in an SGPR makes exactly one of them run. The graph
alone then has a path that skips the waits of both. This module follows such flags, and conditions
that are tested twice, along one path.
"""

from __future__ import annotations

import re
from typing import Dict, FrozenSet, NamedTuple, Tuple

from kernel_usage.isa.amd import Function
from kernel_usage.isa.effects import effects_of
from kernel_usage.isa.instructions import Instruction
from kernel_usage.isa.operands import Operand, Registers

_CONSTANT = -1
_BLOCKS_BEFORE = 16  # how far back what is known at a block is gathered from


class _Place(NamedTuple):
    """What holds a truth value: a register, or a comparison until its operands change."""

    name: str
    registers: tuple[Registers, ...]


class _Value(NamedTuple):
    """The unknown that was first met at the instruction `origin`, or its opposite."""

    origin: int  # or _CONSTANT, which is true
    is_same: bool

    def opposite(self) -> _Value:
        """The value that is true when this one is false."""
        return _Value(self.origin, not self.is_same)


Facts = FrozenSet[Tuple[_Place, _Value]]
_Known = Dict[_Place, _Value]

_TRUE, _FALSE = _Value(_CONSTANT, True), _Value(_CONSTANT, False)
_SCC, _VCC, _EXEC = (_Place(name, (Registers(name, 0, 2),)) for name in ("scc", "vcc", "exec"))
# What each branch tests, and the value on which it is taken.
_CONDITIONS = {
    "s_cbranch_scc0": (_SCC, False),
    "s_cbranch_scc1": (_SCC, True),
    "s_cbranch_vccz": (_VCC, False),
    "s_cbranch_vccnz": (_VCC, True),
    "s_cbranch_execz": (_EXEC, False),
    "s_cbranch_execnz": (_EXEC, True),
}
_COMPARISON = re.compile(r"s_cmpk?_(eq|lg|lt|ge|gt|le)_([iu]\d+)")
_OPPOSITES = {"lg": "eq", "ge": "lt", "le": "gt"}
_KEEPS_SCC = re.compile(r"s_(mov|cselect|mul_|(buffer_)?load|setprio|clause)")
_SETS_LANES = re.compile(r"s_(or|mov)_b\d+ exec")
_MASK_OPERATION = re.compile(r"s_(mov|cselect|and|andn2|and_not1|xor)_b(?:32|64)")


class Branches:
    """Says where a block can lead, given what is known on the path to it."""

    def __init__(self, function: Function) -> None:
        self._instructions, self._blocks = function.instructions, function.flow.blocks
        self._successors: dict[tuple[int, Facts], list[tuple[int, Facts]]] = {}
        self.instructions_read = 0

    def facts_before(self, block: int) -> Facts:
        """What is known on entering a block, from the blocks that alone lead to it."""
        chain = [block]
        while len(chain) < _BLOCKS_BEFORE and chain[0] != 0:
            predecessors = self._blocks[chain[0]].predecessors
            if len(predecessors) != 1:
                break
            chain.insert(0, predecessors[0])
        facts = start = frozenset({(_EXEC, _TRUE)})
        for earlier, later in zip(chain, chain[1:]):
            facts = dict(self.successors(earlier, facts)).get(later, start)
        return facts

    def successors(self, block: int, facts: Facts) -> list[tuple[int, Facts]]:
        """The blocks that can follow, each with what is known on entering it."""
        if (block, facts) not in self._successors:
            self._successors[block, facts] = self._work_out(block, dict(facts))
        return self._successors[block, facts]

    def _work_out(self, number: int, known: _Known) -> list[tuple[int, Facts]]:
        block = self._blocks[number]
        self.instructions_read += block.end - block.start
        for index in range(block.start, block.end):
            _apply(self._instructions[index], index, known)
        condition = _CONDITIONS.get(self._instructions[block.end - 1].text.partition(" ")[0])
        if condition is None or len(block.successors) != 2:
            return [(successor, frozenset(known.items())) for successor in block.successors]
        place, taken_on = condition
        tested = _value_of(place, block.end - 1, known)
        outcomes = []
        for successor in block.successors:
            is_taken = self._blocks[successor].start != block.end
            truth = (is_taken == taken_on) == tested.is_same  # of the unknown itself
            if truth or tested.origin != _CONSTANT:
                outcomes.append((successor, _learn(known, tested.origin, truth)))
        return outcomes


def _learn(known: _Known, origin: int, truth: bool) -> Facts:
    """The facts once the unknown from `origin` has turned out to be `truth`."""
    return frozenset(
        (place, _Value(_CONSTANT, value.is_same == truth) if value.origin == origin else value)
        for place, value in known.items()
    )


def _value_of(place: _Place, index: int, known: _Known) -> _Value:
    """A place of which nothing is known gets a new unknown."""
    if place not in known:
        # In a loop, the unknown that this instruction met in the last round is another one.
        for stale in [other for other, value in known.items() if value.origin == index]:
            del known[stale]
        known[place] = _Value(index, True)
    return known[place]


def _apply(instruction: Instruction, index: int, known: _Known) -> None:
    if instruction.kind in ("label", "waits"):
        return
    mnemonic, operands = instruction.operations[0]
    if instruction.kind == "other" or mnemonic.startswith(("s_swap", "s_call")):
        known.clear()
        return
    result = _result(mnemonic, operands, index, known)
    written = effects_of(instruction).writes
    for place in [place for place in known if _overlap(place.registers, written)]:
        del known[place]
    if instruction.kind in ("scalar", "barriers") and not _KEEPS_SCC.match(mnemonic):
        known.pop(_SCC, None)
    if sets_lanes := _SETS_LANES.match(instruction.text):
        # The compiler brings lanes back with an or. Inline assembly moves back what it had saved.
        if sets_lanes[1] == "or" or instruction.statement:
            known[_EXEC] = _TRUE
    elif result is not None:
        known[_SCC if mnemonic.startswith("s_cmp") else _place(operands[0])] = result


def _result(
    mnemonic: str, operands: tuple[Operand, ...], index: int, known: _Known
) -> _Value | None:
    """The truth value that the instruction makes, if it is one of LLVM's idioms for flags."""
    sources = [operand.text.replace("exec_lo", "exec") for operand in operands[1:]]
    if comparison := _COMPARISON.fullmatch(mnemonic):
        relation, kind = comparison.groups()
        name = " ".join([_OPPOSITES.get(relation, relation), kind, *(o.text for o in operands)])
        registers = tuple(run for operand in operands for run in operand.registers)
        value = _value_of(_Place(name, registers), index, known)
        return value.opposite() if relation in _OPPOSITES else value
    if operation := _MASK_OPERATION.fullmatch(mnemonic):
        # Only a flag that is tested through vcc is the same in all lanes.
        if operation[1].startswith("and") and (not operands or _place(operands[0]) != _VCC):
            return None
        return _mask_result(operation[1], sources, operands[1:], index, known)
    # A flag is inverted by way of a VGPR.
    if mnemonic.startswith("v_cndmask_b32") and sources[:2] == ["0", "1"] and len(sources) == 3:
        return _value_of(_place(operands[3]), index, known)
    if mnemonic.startswith("v_cmp_ne_u32") and len(sources) == 2 and sources[0] == "1":
        flag = known.get(_place(operands[2]))
        return flag.opposite() if flag else None
    return None


def _mask_result(
    operation: str, texts: list[str], sources: tuple[Operand, ...], index: int, known: _Known
) -> _Value | None:
    if operation == "mov" and len(texts) == 1:
        return {"-1": _TRUE, "0": _FALSE}.get(texts[0]) or known.get(_place(sources[0]))
    if len(texts) != 2:
        return None
    if operation == "cselect":
        return _value_of(_SCC, index, known) if texts == ["-1", "0"] else None
    if operation == "xor":
        return _value_of(_place(sources[0]), index, known).opposite() if texts[1] == "-1" else None
    if texts[0] != "exec":
        return None
    flag = {"-1": _TRUE, "0": _FALSE}.get(texts[1]) or _value_of(_place(sources[1]), index, known)
    return flag if operation == "and" else flag.opposite()


def _place(operand: Operand) -> _Place:
    special = {"vcc": _VCC, "vcc_lo": _VCC, "exec": _EXEC, "exec_lo": _EXEC}
    return special.get(operand.text) or _Place(operand.text, operand.registers)


def _overlap(some: tuple[Registers, ...], others: tuple[Registers, ...]) -> bool:
    return any(
        one.file == other.file
        and one.first < other.first + other.size
        and other.first < one.first + one.size
        for one in some
        for other in others
    )
