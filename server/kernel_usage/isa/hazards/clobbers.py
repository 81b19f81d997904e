"""Finds inline assembly that overwrites one of its inputs before it has read it for the last time.

The compiler takes a statement to read all its inputs before it writes any output. So it may give
both one register, unless the output is marked as an early clobber, with "&".
"""

from __future__ import annotations

import re
from functools import cached_property
from itertools import groupby
from typing import Callable, Iterator, NamedTuple, Sequence

from kernel_usage.isa.amd import Function
from kernel_usage.isa.effects import effects_of, result_count
from kernel_usage.isa.hazards.counters import register_set
from kernel_usage.isa.instructions import Instruction
from kernel_usage.isa.operands import Operand, parse_operations

NO_SOURCE = "it depends on the statement's constraints, whose source is not at hand"

_REFERENCE = re.compile(r"%[a-z]?(?:(\d+)|\[(\w+)\])")
_COMMENT = re.compile(r";.*|//.*")
_CLEARS = re.compile(r"[sv]_(dual_)?mov\w+ \S+ 0( |$)|.* :: v_dual_mov\w+ \S+ 0$")


class AsmOperand(NamedTuple):
    """As in `[name] "=v"(x)`."""

    name: str | None
    constraint: str


class AsmStatement(NamedTuple):
    """One `asm` statement of the source. Its outputs come first among the operands."""

    template: str
    operands: Sequence[AsmOperand]
    location: str


class Clobber(NamedTuple):
    """One write and the later read that it spoils. Places are indices in the function."""

    write_at: int
    read_at: int
    registers: int  # as a set
    cure: str = '"=&v" on that output'
    location: str | None = None  # None if the statement's source was not found


class AsmSources:
    """The statements in the files of a compile. They are read only if a kernel needs them."""

    def __init__(self, read: Callable[[], Sequence[AsmStatement]] = tuple) -> None:
        self._read = read

    def like(self, instructions: Sequence[Instruction]) -> list[tuple[AsmStatement, list[str]]]:
        """The statements with these mnemonics, each with its lines."""
        return self._by_mnemonics.get(_mnemonics([one.text for one in instructions]), [])

    @cached_property
    def _by_mnemonics(self) -> dict[tuple[str, ...], list[tuple[AsmStatement, list[str]]]]:
        found: dict[tuple[str, ...], list[tuple[AsmStatement, list[str]]]] = {}
        for statement in self._read():
            lines = [
                " ".join(line.split()) for line in _COMMENT.sub("", statement.template).split("\n")
            ]
            lines = [line for line in lines if line]
            found.setdefault(_mnemonics(lines), []).append((statement, lines))
        return found


def clobbers_in(function: Function, sources: AsmSources) -> Iterator[Clobber]:
    """The source of a statement decides. Without it, only a wasted input gives the fault away."""
    numbered = enumerate(function.instructions)
    for statement, group in groupby(numbered, key=lambda pair: pair[1].statement):
        indices = [index for index, _ in group] if statement else []
        block = [function.instructions[index] for index in indices]
        if any(one.kind in ("label", "branches") for one in block) or not _reads_a_result(block):
            continue
        fits = [_clobbers(one, lines, block, indices[0]) for one, lines in sources.like(block)]
        verdicts = [verdict for verdict in fits if verdict is not None]
        if not verdicts:
            yield from _wasted_inputs(function, indices)
        elif all(verdicts):  # of several statements that look alike, any may be the one
            yield from verdicts[0]


def _mnemonics(lines: Sequence[str]) -> tuple[str, ...]:
    return tuple(line.partition(" ")[0].lower() for line in lines)


def _reads_a_result(block: Sequence[Instruction]) -> bool:
    written = 0
    for effects in map(effects_of, block):
        if register_set(effects.reads) & written:
            return True
        written |= register_set(effects.writes)
    return False


def _clobbers(
    statement: AsmStatement, lines: Sequence[str], block: Sequence[Instruction], start: int
) -> list[Clobber] | None:
    """None if the block cannot have been made of this statement."""
    uses = [_uses(statement, line, one) for line, one in zip(lines, block)]
    given: dict[int, int] = {}
    for used in uses:
        if used is None or any(
            given.setdefault(n, registers) != registers for n, registers, _ in used
        ):
            return None
    early = [n for n in given if "&" in statement.operands[n].constraint]
    if any(given[n] & registers for n in early for other, registers in given.items() if other != n):
        return None
    clobbers = []
    writes: dict[int, int] = {}  # where each operand was last written
    for index, (one, used) in enumerate(zip(block, uses), start):
        reads = register_set(effects_of(one).reads)
        for number, registers, is_result in used or ():
            if registers & reads and not is_result:
                clobbers += [
                    Clobber(
                        at,
                        index,
                        given[other] & registers,
                        _cure(statement, other),
                        statement.location,
                    )
                    for other, at in writes.items()
                    if given[other] & registers and at > writes.get(number, -1)
                ]
        is_idle_move = "_mov_b" in one.text and reads == register_set(effects_of(one).writes)
        writes.update(
            {n: index for n, _, is_result in used or () if is_result and not is_idle_move}
        )
    return clobbers


def _uses(
    statement: AsmStatement, line: str, instruction: Instruction
) -> list[tuple[int, int, bool]] | None:
    """For each operand that the line names: its number, its registers, and if it is a result."""
    uses = []
    for written, printed in zip(parse_operations(line), instruction.operations):
        if len(written.operands) != len(printed.operands):
            return None
        for place, (pattern, operand) in enumerate(zip(written.operands, printed.operands)):
            number = _number_of(statement, pattern)
            if number is not None:
                uses.append(
                    (number, register_set(operand.registers), place < result_count(printed))
                )
            elif "%" not in pattern.text and pattern.text.lower() != operand.text.lower():
                return None
    return uses


def _number_of(statement: AsmStatement, pattern: Operand) -> int | None:
    """An input that is tied to an output, as by "0", has that output's number."""
    reference, operands = _REFERENCE.search(pattern.text), statement.operands
    names = [operand.name for operand in operands]
    if not reference or (reference[2] and reference[2] not in names):
        return None
    number = names.index(reference[2]) if reference[2] else int(reference[1])
    if number < len(operands) and operands[number].constraint.isdecimal():
        number = int(operands[number].constraint)
    return number if number < len(operands) else None


def _cure(statement: AsmStatement, number: int) -> str:
    name, constraint = statement.operands[number]
    sign = constraint[0] if constraint.startswith(("=", "+")) else "+"  # or an input is written
    return f'"{sign}&{constraint.lstrip("=+")}" for %{f"[{name}]" if name else number}'


def _wasted_inputs(function: Function, indices: Sequence[int]) -> Iterator[Clobber]:
    """The compiler makes no value that nothing reads, so one that is overwritten unread was meant
    as an input. A zero is not counted, since people clear their temporaries."""
    instructions = function.instructions
    block = next(one for one in function.flow.blocks if one.start <= indices[0] < one.end)
    unread = 0
    spoilt: dict[int, int] = {}  # the registers, by the instruction that overwrote them
    for index in range(block.start, indices[-1] + 1):
        one = instructions[index]
        effects = effects_of(one)
        reads, writes = register_set(effects.reads), register_set(effects.writes)
        unread &= ~reads
        for at, registers in list(spoilt.items()):
            if registers & reads:
                yield Clobber(at, index, spoilt.pop(at) & reads)
        if index >= indices[0] and unread & writes and not effects.partial_writes:
            spoilt[index] = unread & writes
        is_needed = not one.statement and one.kind == "vector" and not _CLEARS.match(one.text)
        made = register_set(effects.writes[: len(one.operations)]) if is_needed else 0
        unread = unread & ~writes | (made if "64" not in one.text.partition(" ")[0] else 0)
