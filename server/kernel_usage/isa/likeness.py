"""Digests that stay the same when only the registers, or the order of the instructions, change."""

from __future__ import annotations

import hashlib
import re
import zlib
from functools import lru_cache
from typing import Iterable

from kernel_usage.isa.instructions import Instruction

_REGISTER = re.compile(r"(?<![\w.$])([vsa])(?:(\d{1,4})|\[(\d{1,4}):(\d{1,4})\])(?!\w)")
_WITHOUT_RESULT = re.compile(r"\w*(_store|_write|s_cmp|s_bitcmp|branch|_atomic|s_set)")
_MODULUS = (1 << 61) - 1


def likeness_of(instructions: Iterable[Instruction]) -> list[str]:
    """As `Code.likeness`. Each instruction counts with those that last wrote its operands."""
    sequence, work = [], []
    makers: dict[str, int] = {}
    for one in instructions:
        if one.kind in ("label", "waits"):
            sequence.append(zlib.crc32(one.text.encode()))
            continue
        value, operands, results = _parts(one.text)
        for shape, register in operands:
            value = (value * 1_000_003 + shape + makers.get(register, 0)) % _MODULUS
        for register in results:
            makers[register] = value
        sequence.append(value)
        work.append(value)
    digested = (sequence, work, sorted(work))
    return [hashlib.sha256(repr(one).encode()).hexdigest()[:12] for one in digested]


def without_numbers(text: str) -> str:
    """An instruction with only the kind and the width of each register."""
    return _REGISTER.sub(lambda found: f"{found[1]}{len(_named(found))}", text)


@lru_cache(maxsize=1 << 15)
def _parts(text: str) -> tuple[int, list[tuple[int, str]], tuple[str, ...]]:
    """A number for the mnemonic; one for each operand, with the register read; those written."""
    mnemonic, _, rest = text.partition(" ")
    words = [*map(_word, rest.split(" "))]
    operands = [(shape, registers[0] if registers else "") for shape, registers in words]
    results: tuple[str, ...] = ()
    if mnemonic.startswith("v_") or not _WITHOUT_RESULT.match(mnemonic):
        operands[0], results = (words[0][0], ""), words[0][1]
    return zlib.crc32(mnemonic.encode()), operands, results


@lru_cache(maxsize=1 << 15)
def _word(word: str) -> tuple[int, tuple[str, ...]]:
    found = _REGISTER.search(word)
    return zlib.crc32(without_numbers(word).encode()), _named(found) if found else ()


def _named(found: re.Match[str]) -> tuple[str, ...]:
    first, last = int(found[2] or found[3]), int(found[2] or found[4])
    return tuple(f"{found[1]}{number}" for number in range(first, last + 1))
