"""Finds one kernel's instructions in its source, and makes excerpts of them."""

import contextlib
from collections.abc import Sequence
from typing import Literal

from kernel_usage.features.arguments import SourceOptions
from kernel_usage.features.inspect.assembly_diff import DiffLine, as_text
from kernel_usage.features.inspect.disassembling import disassembled
from kernel_usage.features.inspect.source_text import LineTexts
from kernel_usage.features.sources import Loaded
from kernel_usage.isa.instructions import Instruction, digest_of_code, numbers_of
from kernel_usage.isa.loops import CodeLoop
from kernel_usage.kernels.kernel_code import FunctionCode, code_in
from kernel_usage.model.code import CodeChange
from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Kernel
from kernel_usage.readers.amd_assembly import assembled_size
from kernel_usage.readers.cuda_listings import cuda_instructions
from kernel_usage.readers.remote_files import listing_text
from kernel_usage.readers.request import ReadOptions

Excerpt = Literal["start", "loop", "spills", "peak", "diff", "schedule"]

_EXCERPT_LINES = 80
_LINES_BEFORE = 5  # a spill or the peak
_TO_MEMORY = ("stores", "loads")
_WITHOUT_A_DIFF = {
    "identical": "The instructions are identical.",
    "renumbered": "The instructions differ only in the numbers of their registers.",
    "reordered": "Only like instructions have changed places.",
    "different": "The instructions are alike, but their constants or their operands differ.",
}
_NOT_KEPT = "Its assembly is no longer kept. Run analyze or report again."


def kept_listing(kernel: Kernel, container: str | None) -> str:
    """The text that the kernel was read from."""
    if kernel.code and kernel.unit and kernel.source and "file" not in kernel.code:
        raise UsageError(
            "Only a summary of its code was kept, as in a saved report or a run on a cluster. On "
            "a run, `source_lines` compiles its unit here."
        )
    if not kernel.code or "file" not in kernel.code:
        raise UsageError("This source has no assembly. Use analyze, or give an assembly file.")
    with contextlib.suppress(UsageError, FileNotFoundError):
        return listing_text(kernel.code["file"], container)
    raise UsageError(_NOT_KEPT)


def kept_code(kernel: Kernel, listing: str) -> list[FunctionCode]:
    """An AMD kernel with its callees, if its listing still holds this very code."""
    functions = code_in(listing, kernel)
    digest = digest_of_code(one for code in functions for one in code.instructions)
    if not functions or not kernel.code or digest != kernel.code["digest"]:
        raise UsageError(_NOT_KEPT)
    return functions


def kept_instructions(kernel: Kernel, container: str | None) -> list[Instruction]:
    """The instructions of the kernel itself, for either vendor."""
    listing = kept_listing(kernel, container)
    if kernel.vendor == "amd":
        return kept_code(kernel, listing)[0].instructions
    if found := cuda_instructions(listing, kernel):
        return found
    raise UsageError(_NOT_KEPT)


def excerpt_of(
    instructions: list[Instruction], where: Excerpt, offset: int, peak: int | None = None
) -> str:
    """A screenful from the start, the deepest loop, the most costly spill, or the `peak`."""

    def interest(index: int) -> tuple[int, ...]:
        one = instructions[index]
        if where == "spills":
            return one.spill in _TO_MEMORY, bool(one.spill), one.loop_depth
        return (one.loop_depth,) if where == "loop" else (where == "peak" and index == peak,)

    if where == "peak" and peak is None:
        raise UsageError("The peak of its live registers is not known. Ask for another `excerpt`.")
    first = max(range(len(instructions)), key=interest, default=0)
    start = max(0, first - _LINES_BEFORE if where in ("spills", "peak") else first)
    lines, shown = _screenful(instructions, range(start, len(instructions)), offset, peak)
    return "\n".join([*lines, f"({shown} of {numbers_of(instructions)[-1]:,} instructions)"])


def loop_excerpt(loop: CodeLoop | None, offset: int) -> str:
    """The main loop and nothing else."""
    if loop is None:
        return "(It has no main loop. Ask for the `excerpt` start.)"
    blocks = [loop.function.flow.blocks[number] for number in sorted(loop.loop.blocks)]
    places = [at for block in blocks for at in range(block.start, block.end)]
    lines, shown = _screenful(loop.function.instructions, places, offset)
    more = f"; `offset` {offset + shown} has more" if offset + shown < len(loop.places) else ""
    return "\n".join(
        [*lines, f"({shown} of the main loop's {len(loop.places):,} instructions{more})"]
    )


def diff_excerpt(lines: list[DiffLine], change: CodeChange | None, offset: int) -> str:
    text = as_text(lines)
    if not text:
        return f"({_WITHOUT_A_DIFF.get(change or '', _WITHOUT_A_DIFF['renumbered'])})"
    shown = text[offset : offset + _EXCERPT_LINES]
    more = f"; `offset` {offset + len(shown)} has more" if text[offset + len(shown) :] else ""
    return "\n".join([*shown, f"({len(shown)} of the diff's {len(text):,} lines{more})"])


def _screenful(
    instructions: list[Instruction], places: Sequence[int], offset: int, peak: int | None = None
) -> tuple[list[str], int]:
    """The lines, and how many of them are instructions."""
    numbers, lines, count = numbers_of(instructions), [], 0
    for at in places:
        one = instructions[at]
        if count >= offset + _EXCERPT_LINES:
            break
        if count >= offset:
            number = "" if one.kind == "label" else numbers[at]
            lines.append(f"{number:5}  {_annotated(one)}{'  ; the peak' if at == peak else ''}")
        count += one.kind != "label"
    return lines, max(count - offset, 0)


def _annotated(instruction: Instruction) -> str:
    if instruction.spill:
        return f"{instruction.text}  ; {instruction.spill} (spill)"
    if instruction.kind == "label" and instruction.loop_depth:
        return f"{instruction.text}  ; loop depth {instruction.loop_depth}"
    return instruction.text


NO_LINES = (
    "`source_lines` needs the run_id of a build, or AMD assembly or a binary with line tables "
    "(-gline-tables-only)."
)


def code_at_hand(
    kernel: Kernel, source: str, loaded: Loaded, reading: SourceOptions, with_lines: bool = False
) -> tuple[list[FunctionCode], LineTexts]:
    """No functions if the source has only figures, as a log does."""
    if kernel.vendor != "amd":
        return [], LineTexts()
    if kernel.code is None:
        return [] if loaded.run else disassembled(kernel, source, reading, with_lines), LineTexts()
    listing = kept_listing(kernel, loaded.run.container if loaded.run else None)
    return kept_code(kernel, listing), LineTexts.of_listing(listing)


def size_by_the_assembler(kernel: Kernel, loaded: Loaded, reading: SourceOptions) -> int | None:
    """The code's size in bytes, if the listing is the user's own and so may have been edited."""
    if loaded.run or kernel.vendor != "amd" or kernel.code is None:
        return None
    options = ReadOptions(kernel.arch, reading.compiler)
    return assembled_size(kernel, kept_listing(kernel, None), options)


def code_with_lines(
    kernel: Kernel, source: str, loaded: Loaded, reading: SourceOptions
) -> tuple[list[FunctionCode], LineTexts]:
    """As `code_at_hand`, for a source that must have line tables already."""
    functions, sources = code_at_hand(kernel, source, loaded, reading, with_lines=True)
    if not any(code.has_lines for code in functions):
        raise UsageError(NO_LINES)
    return functions, sources
