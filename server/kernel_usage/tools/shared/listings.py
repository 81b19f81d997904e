"""Finds one kernel's instructions in its listing, and picks out what is worth showing."""

import contextlib
import re
from collections import Counter
from typing import Literal

from kernel_usage.isa.instructions import Instruction
from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Kernel
from kernel_usage.parse.assembly import (
    amd_instructions,
    function_texts,
    parse_assembly,
    source_files,
)
from kernel_usage.readers.cuda_listings import cuda_instructions
from kernel_usage.tools.shared.answers import Model
from kernel_usage.tools.shared.sources import listing_text

Excerpt = Literal["start", "loop", "spills"]

_EXCERPT_LINES = 80
_LINES_BEFORE_A_SPILL = 5
_MOST_SPILL_LINES = 12
_TO_MEMORY = ("stores", "loads")


class SpillLine(Model):
    """A source line, and the spill loads and stores that the compiler places at it."""

    line: str
    accesses: int
    in_loops: int


def kept_instructions(kernel: Kernel, container: str | None) -> list[Instruction]:
    """From the listing that the kernel was read from, if that still holds this very code."""
    if not kernel.code or "file" not in kernel.code:
        raise UsageError("This source has no assembly. Use analyze, or give an assembly file.")
    found: list[Instruction] = []
    with contextlib.suppress(UsageError, FileNotFoundError):
        text = listing_text(kernel.code["file"], container)
        if kernel.vendor == "nvidia":
            found = cuda_instructions(text, kernel)
        elif kernel.code["digest"] in (
            one.code["digest"] for one in parse_assembly(text) if one.code
        ):
            found = instructions_in(text, kernel)
    if not found:
        raise UsageError("Its assembly is no longer kept. Run analyze or report again.")
    return found


def instructions_in(assembly: str, kernel: Kernel) -> list[Instruction]:
    """From AMD assembly, which a link may have written as several parts with their own files."""
    for part in re.split(r"(?m)^(?=\s*\.amdgcn_target\s)", assembly):
        if function := function_texts(part).get(kernel.kernel):
            return list(amd_instructions(function, source_files(part), kernel.vgpr_spill))
    return []


def excerpt_of(instructions: list[Instruction], where: Excerpt, offset: int) -> str:
    """A screenful from the start, the deepest loop, or the most costly spill."""

    def interest(index: int) -> tuple[int, ...]:
        one = instructions[index]
        if where == "spills":
            return one.spill in _TO_MEMORY, bool(one.spill), one.loop_depth
        return (one.loop_depth,) if where == "loop" else ()

    first = max(range(len(instructions)), key=interest)
    start = max(0, first - _LINES_BEFORE_A_SPILL if where == "spills" else first) + offset
    shown = instructions[start : start + _EXCERPT_LINES]
    lines = [f"{index:5}  {_annotated(one)}" for index, one in enumerate(shown, start)]
    return "\n".join([*lines, f"({len(lines)} of {len(instructions):,} lines)"])


def spill_lines_of(instructions: list[Instruction]) -> list[SpillLine]:
    """The lines with the most spills, those in loops first."""
    spills = [one for one in instructions if one.spill in _TO_MEMORY]
    accesses = Counter(one.line or "unknown" for one in spills)
    looped = Counter(one.line or "unknown" for one in spills if one.loop_depth)
    worst = sorted(accesses, key=lambda line: (-looped[line], -accesses[line]))[:_MOST_SPILL_LINES]
    return [SpillLine(line=line, accesses=accesses[line], in_loops=looped[line]) for line in worst]


def _annotated(instruction: Instruction) -> str:
    if instruction.spill:
        return f"{instruction.text}  ; {instruction.spill} (spill)"
    if instruction.kind == "label" and instruction.loop_depth:
        return f"{instruction.text}  ; loop depth {instruction.loop_depth}"
    return instruction.text
