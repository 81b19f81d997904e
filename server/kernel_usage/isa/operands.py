"""The operands of an AMD instruction, and the registers that they name."""

from __future__ import annotations

import math
import re
from functools import lru_cache
from typing import NamedTuple

# Commas and spaces part operands, except inside brackets, as in op_sel:[0,1] or hwreg(1, 0, 4).
_OPERAND = re.compile(r"(?:[^\s,\[(]|\[(?:[^\[\]]|\[[^\]]*\]?)*\]?|\([^)]*\)?)+")
_NUMBERED = re.compile(
    r"(?<![\w.$@])(v|s|a|acc|ttmp)(?:(\d{1,4})|\[(\d{1,4})(?::(\d{1,4}))?\])(?![\w$@])"
)
_SPECIAL = re.compile(r"(?<![\w.$@])(vcc|exec|flat_scratch|xnack_mask|m0|scc)(?:_(lo|hi))?\b")
_SINGLE_SPECIALS = ("m0", "scc")
_DUAL_SEPARATOR = " :: "
_NUMBER = re.compile(r"0x[0-9a-f]{1,16}|0|[1-9][0-9]{0,19}")
_INNERMOST_BRACKETS = re.compile(r"\(([^()]*)\)")
_LONGEST_EXPRESSION = 200


class Registers(NamedTuple):
    """A run of 32-bit registers: `v[4:7]` is ("v", 4, 4), and `vcc_hi` is ("vcc", 1, 1)."""

    file: str  # "v", "a", "s", "ttmp", or the name of a special register
    first: int
    size: int


class Operand(NamedTuple):
    """One operand or modifier as it is written, such as `-|v1|`, `off` or `offset:16`."""

    text: str
    registers: tuple[Registers, ...]  # several only in an address list, such as [v1, v5, v2]


class Operation(NamedTuple):
    """A mnemonic with its operands, in the order in which they are written."""

    mnemonic: str
    operands: tuple[Operand, ...]


@lru_cache(maxsize=1 << 16)
def parse_operations(instruction: str) -> tuple[Operation, ...]:
    """The operation of an instruction, or both of a dual-issue pair (`v_dual_a :: v_dual_b`)."""
    operations = []
    for half in instruction.split(_DUAL_SEPARATOR):
        mnemonic, _, rest = half.partition(" ")
        operands = [_operand(text) for text in _OPERAND.findall(rest)]
        if mnemonic.startswith("image_"):  # there, a16 asks for 16-bit addresses and is no AGPR
            operands[1:] = [Operand("a16", ()) if o.text == "a16" else o for o in operands[1:]]
        operations.append(Operation(mnemonic, tuple(operands)))
    return tuple(operations)


@lru_cache(maxsize=1 << 12)
def number_in(text: str) -> int | None:
    """The value of whole numbers with +, -, * and brackets; None for anything else."""
    if len(text) > _LONGEST_EXPRESSION:
        return None
    while inner := _INNERMOST_BRACKETS.search(text):
        text = f"{text[: inner.start()]}{number_in(inner[1])}{text[inner.end() :]}"
    total = 0
    for term in re.split(r"\+|(?<=\w)(?=-)", text.replace(" ", "")):
        factors = [factor.lstrip("-") for factor in term.split("*")]
        if not all(map(_NUMBER.fullmatch, factors)):
            return None
        total += (-1) ** term.count("-") * math.prod(int(factor, 0) for factor in factors)
    return total


@lru_cache(maxsize=1 << 14)
def _operand(text: str) -> Operand:
    registers = []
    for file, single, first, last in _NUMBERED.findall(text):
        size = int(last) - int(first) + 1 if last else 1
        registers.append(Registers("a" if file == "acc" else file, int(single or first), size))
    for name, half in _SPECIAL.findall(text):
        size = 1 if half or name in _SINGLE_SPECIALS else 2
        registers.append(Registers(name, 1 if half == "hi" else 0, size))
    return Operand(text, tuple(registers))
