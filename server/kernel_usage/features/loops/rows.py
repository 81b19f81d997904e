"""Loops and memory accesses as parts of an answer, and how those are shown."""

import os
from collections.abc import Sequence

from kernel_usage.answers.answer import Model, Omittable
from kernel_usage.answers.document import Document, Heading, Paragraph, Picture, Table
from kernel_usage.features.loops.conflicts import Collision
from kernel_usage.features.loops.layouts import Padding, Swizzle
from kernel_usage.isa.iteration import Problem
from kernel_usage.model.words import plural

_PROBLEMS = {"defeats_prefetch": "defeats a prefetch", "waited_at_once": "waited for at once"}
_MOST_PICTURES = 3


class AwaitedRow(Model):
    """Like accesses that one wait is for. `matrix_between` is that of the last of them."""

    opcode: str
    count: int
    iterations_ago: int
    matrix_between: int


class WaitRow(Model):
    """`matrix_between` counts the matrix instructions since the last access that it waits for."""

    at: int
    instruction: str
    loads: list[AwaitedRow]
    matrix_between: Omittable[int] = None
    # Defeats_prefetch: it waits for all loads, though the last one's data are needed half an
    # iteration later or more. waited_at_once: no matrix instruction, or under 16 vector ones in a
    # loop without any, lies between a load and its wait.
    problem: Omittable[Problem] = None
    location: Omittable[str] = None


class Strip(Model):
    """The longest way round a loop. A link is (access, its wait, iterations between them)."""

    kinds: list[str]
    instructions: list[str]
    links: list[tuple[int, int, int]]


class ConstantAddresses(Model):
    """Vector instructions that work out an address, and give the same in every iteration."""

    count: int
    example: str
    location: Omittable[str] = None


class LoopRow(Model):
    """One iteration, without the loops inside it. Cycles are lower bounds from published costs."""

    depth: int
    is_main: bool
    is_waterfall: bool  # it runs once for each value that lanes have in a scalar operand
    start: int  # instructions are numbered from 0, without labels
    counts: dict[str, int]  # its instructions by kind
    matrix_cycles: int | None  # for which one wave holds its SIMD's matrix unit
    lds_cycles: int | None  # in which the LDS serves one wave of each SIMD
    waits: list[WaitRow]
    waits_left_out: Omittable[int] = None
    vector_cycles: Omittable[int] = None  # for which one wave holds the vector unit
    memory_bytes: Omittable[int] = None  # that one wave loads and stores, with its spills
    flops: Omittable[int] = None  # of its matrix instructions, or without any of its vector ones
    cycles: Omittable[int] = None  # those of the busiest unit, or more if its waves leave gaps
    bound_by: Omittable[str] = None  # "matrix", "vector", "lds" or "memory"
    # The largest share of the time for which the matrix unit can be busy.
    matrix_busy: Omittable[float] = None
    constant_addresses: Omittable[ConstantAddresses] = None
    widths: Omittable[dict[str, dict[str, int]]] = None  # accesses by kind and by bytes a lane
    spills: Omittable[dict[str, int]] = None
    divergent_branches: Omittable[int] = None  # where it switches lanes off
    divergent_lines: Omittable[list[str]] = None
    location: Omittable[str] = None
    function: Omittable[str] = None
    strip: Omittable[Strip] = None


class AccessRow(Model):
    """Accesses with the same opcode and source line."""

    opcode: str
    count: int
    in_main_loop: bool
    location: Omittable[str] = None


class LdsRow(AccessRow):
    """1 way is no conflict. `why_unknown` comes with null."""

    ways: int | None
    why_unknown: Omittable[str] = None
    padding: Omittable[Padding] = None
    swizzle: Omittable[Swizzle] = None
    collision: Omittable[Collision] = None


class GlobalRow(AccessRow):
    """`flags` may have "narrow", "scattered" and "flat", in the main loop."""

    contiguous_bytes: int | None  # the longest row of bytes that neighbouring lanes touch
    # Narrow is 4 B a lane or less, and scattered is rows under 64 B.
    flags: Omittable[list[str]] = None


def loops_section(loops: list[LoopRow] | None) -> Document:
    """The nest, and then the main loop in full."""
    if not loops:
        return []
    headings = [
        "Loop",
        "From",
        "Instructions",
        "Matrix cycles",
        "LDS cycles",
        "Vector cycles",
        "Memory B",
        "Bound by",
        "Divergent",
    ]
    rows = [
        [
            _name_of(one),
            one.start,
            sum(one.counts.values()),
            one.matrix_cycles,
            one.lds_cycles,
            one.vector_cycles,
            one.memory_bytes,
            one.bound_by,
            one.divergent_branches or 0,
        ]
        for one in loops
    ]
    document: Document = [Heading("Loops"), _with_lines(Table(headings, rows), loops)]
    for main in (loop for loop in loops if loop.is_main):
        counts = {kind.replace("_", " "): count for kind, count in main.counts.items() if count}
        document.append(Heading("One iteration of the main loop"))
        if main.strip:
            document.append(
                Picture("features/loops/page/iteration.html", {"strip": main.strip}.copy)
            )
        document.append(Paragraph(", ".join(f"{n:,} {kind}" for kind, n in counts.items()) + "."))
        if main.divergent_lines:
            lines = ", ".join(map(os.path.basename, main.divergent_lines))
            document.append(Paragraph(f"Lanes may part at {lines}."))
        document += _waits(main)
    return document


def accesses_section(lds: list[LdsRow] | None, global_rows: list[GlobalRow] | None) -> Document:
    """Each conflict of the few worst has its picture."""
    document: Document = []
    if lds:
        rows = [[*_cells(one), one.ways, one.why_unknown or _padding_in_words(one)] for one in lds]
        table = Table(["Instruction", "Count", "Main loop", "Ways", "Remark"], rows)
        document += [Heading("LDS accesses"), _with_lines(table, lds)]
        drawn = [one for one in lds if one.collision][:_MOST_PICTURES]
        document += [Picture("features/loops/page/banks.html", {"row": one}.copy) for one in drawn]
    if global_rows:
        rows = [
            [*_cells(one), one.contiguous_bytes, ", ".join(one.flags or ())] for one in global_rows
        ]
        table = Table(["Instruction", "Count", "Main loop", "Bytes in a row", "Remark"], rows)
        document += [Heading("Global accesses"), _with_lines(table, global_rows)]
    return document


def _name_of(loop: LoopRow) -> str:
    role = ", main" if loop.is_main else ", waterfall" if loop.is_waterfall else ""
    return f"depth {loop.depth}{role}" + (f", in {loop.function}" if loop.function else "")


def _waits(loop: LoopRow) -> Document:
    rows = [
        [
            one.at,
            one.instruction,
            _loads_in_words(one),
            one.matrix_between or 0,
            _PROBLEMS.get(one.problem or "", ""),
        ]
        for one in loop.waits
    ]
    table = Table(["At", "Wait", "For", "Matrix between", "Remark"], rows)
    more = (
        [Paragraph(f"And {plural(loop.waits_left_out, 'more wait')}.")]
        if loop.waits_left_out
        else []
    )
    return [_with_lines(table, loop.waits), *more] if rows else []


def _loads_in_words(wait: WaitRow) -> str:
    when = {0: "", 1: " of the iteration before"}
    parts = [
        f"{one.count} {one.opcode}{when.get(one.iterations_ago, ' of an earlier iteration')}"
        for one in wait.loads
    ]
    return ", ".join(parts) or "nothing in flight"


def _cells(row: AccessRow) -> list[object]:
    return [row.opcode, row.count, "yes" if row.in_main_loop else "no"]


def _padding_in_words(row: LdsRow) -> str:
    cures = ["swizzle"] if row.swizzle else []
    if row.padding:
        cures.insert(0, f"pad {row.padding.bytes} B after every {row.padding.row_bytes:,}")
    return ", or ".join(cures)


def _with_lines(table: Table, rows: Sequence[LoopRow | WaitRow | AccessRow]) -> Table:
    lines = [os.path.basename(row.location or "") for row in rows]
    if not any(lines):
        return table
    cells = [[*row, line] for row, line in zip(table.rows, lines, strict=True)]
    return Table([*table.headings, "Line"], cells)
