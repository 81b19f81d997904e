"""One instruction of any vendor, and the summary of a kernel's instructions that a run keeps."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from dataclasses import dataclass
from itertools import accumulate
from typing import Iterable

from kernel_usage.isa.operands import Operation, parse_operations
from kernel_usage.model.code import Code


@dataclass
class Instruction:
    """An instruction, or a branch target of the kind "label", which is compared but not counted."""

    text: str  # with single spaces, and with labels numbered from the function's start
    kind: str  # its column in the instruction mix
    loop_depth: int = 0
    spill: str | None = None  # "stores", "loads", "agpr_moves", "lane_moves" or UNDETERMINED
    matrix_shape: str | None = None
    statement: int = 0  # which statement of inline assembly it is in, counted from 1
    written: str | None = None  # its text in the listing, if `text` spells it otherwise
    is_understood: bool = True  # its text shows all that it does

    def respell(self, text: str) -> None:
        """Gives it a text that names the same in a plainer way. Its digest stays as it was."""
        self.written, self.text = self.written or self.text, text

    @property
    def operations(self) -> tuple[Operation, ...]:
        """The mnemonic and operands of an AMD instruction; two of them for a dual-issue pair.

        They are parsed at first use, because a summary needs those of very few instructions.
        """
        return parse_operations(self.text)


def summarise(instructions: Iterable[Instruction]) -> Code:
    """A kernel's `code`."""
    listing = list(instructions)
    mix = Counter([one.kind for one in listing if one.kind != "label"])
    shapes = Counter([one.matrix_shape for one in listing if one.matrix_shape])
    spills: Counter[str] = Counter()
    spills_in_loops: Counter[str] = Counter()
    for one in listing:
        if one.spill:
            spills[one.spill] += 1
            spills_in_loops[one.spill] += one.loop_depth > 0
    return {
        "digest": digest_of_code(listing),
        "mix": dict(mix.most_common()),
        "matrix": dict(shapes.most_common()),
        "spills": dict(spills.most_common()),
        "spills_in_loops": dict(spills_in_loops.most_common()),
    }


def digest_of_code(instructions: Iterable[Instruction]) -> str:
    """The same for the same instructions, in any listing."""
    text = "\n".join([*(one.written or one.text for one in instructions), ""])
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def numbers_of(instructions: Iterable[Instruction]) -> list[int]:
    """How many instructions come before each, and then their total. Labels do not count."""
    return [0, *accumulate(int(one.kind != "label") for one in instructions)]


class LabelNumbers:
    """Renames labels in their order of appearance, so that other kernels cannot shift them."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def __call__(self, label: re.Match[str]) -> str:
        return f"L{self._numbers.setdefault(label.group(), len(self._numbers))}"
