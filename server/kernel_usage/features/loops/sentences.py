"""What a survey of the loops comes to, in sentences and in rows that fit a reader."""

import os
from collections.abc import Iterator, Sequence

from kernel_usage.features.loops.rows import GlobalRow, LdsRow, LoopRow, WaitRow
from kernel_usage.kernels.loop_bounds import UNIT_NAMES
from kernel_usage.model.words import plural

_MOST_LOOPS, _MOST_WAITS, _MOST_ACCESSES = 3, 5, 6
_FLAGS = {
    "flat": "flat, and so counted as LDS in every wait too: use a global pointer",
    "scattered": "scattered, with under 64 B in a row: give neighbouring lanes neighbouring bytes",
    "narrow": "narrow, with at most 4 B a lane where 16 B are possible",
}


def main_loop_in_words(loops: Sequence[LoopRow]) -> str | None:
    main = next((loop for loop in loops if loop.is_main), None)
    if main is None:
        return None
    text = f"Its main loop has {plural(sum(main.counts.values()), 'instruction')}"
    if main.bound_by is None or not main.flops:
        return f"{text}."
    text += f"; by published costs, it is bound by {UNIT_NAMES[main.bound_by]}"
    if main.matrix_busy is None:
        return f"{text}."
    return f"{text}, and the matrix unit is busy for {main.matrix_busy:.0%} of the time at most."


def advice_on_conflicts(rows: Sequence[LdsRow], has_main_loop: bool) -> str | None:
    """About the worst one among those that `bank_conflict` counts."""
    conflicts = [row for row in rows if (row.ways or 0) > 1 and row.in_main_loop == has_main_loop]
    if not conflicts:
        return None
    worst = conflicts[0]
    text = f"A {worst.ways}-way bank conflict slows {worst.count} {worst.opcode}{_at(worst)}."
    cures = []
    if padding := worst.padding:
        waves = f" and leaves {plural(padding.occupancy, 'wave')}" if padding.occupancy else ""
        cures.append(
            f"Pad each row of {padding.row_elements:,} elements by {padding.elements} "
            f"({padding.bytes} B after every {padding.row_bytes:,} B): that takes "
            f"{padding.lds_added:,} B of LDS{waves}, and gives {_ways(padding.ways)}."
        )
    if swizzle := worst.swizzle:
        cures.append(
            f"{'Or cut' if padding else 'Cut'} each row of {swizzle.row_elements:,} elements into "
            f"pieces of {swizzle.piece_elements}, and put piece n of row r at n ^ (r % "
            f"{swizzle.rows}): that takes no LDS, and gives {_ways(swizzle.ways)}."
        )
    nothing = "No padding or swizzle suits all the accesses of its buffer: reorder the lanes."
    return " ".join([text, *(cures or [nothing])])


def _ways(count: int | None) -> str:
    if count == 1:
        return "no conflict in any known access of that buffer"
    return f"at most {count} ways in that buffer"


def advice_on_loops(
    loops: Sequence[LoopRow], lds: Sequence[LdsRow], global_rows: Sequence[GlobalRow]
) -> Iterator[str]:
    """The other things in the main loop that an expert would point out."""
    waits = [wait for loop in loops if loop.is_main for wait in loop.waits]
    if defeating := [wait for wait in waits if wait.problem == "defeats_prefetch"]:
        yield (
            f"{_named(defeating)} also waits for a load whose data is needed only much later, so "
            "that prefetch hides nothing. Wait for a higher count, or later."
        )
    if hasty := [wait for wait in waits if wait.problem == "waited_at_once"]:
        yield (
            f"{_named(hasty)} waits for a load from memory with next to no work since it was "
            "issued. Only other waves can hide that. Issue it an iteration ahead."
        )
    for constant in (loop.constant_addresses for loop in loops if loop.constant_addresses):
        place = f" at {os.path.basename(constant.location)}" if constant.location else ""
        yield (
            f"The main loop works out the same addresses in every iteration, with "
            f"{plural(constant.count, 'vector instruction')} such as '{constant.example}'{place}. "
            "Keep them in registers, or make the offsets constants."
        )
    if unaligned := [row for row in lds if "aligned" in (row.why_unknown or "")]:
        row = unaligned[0]
        yield f"{row.opcode}{_at(row)} is not aligned to its size. Pad by a multiple of that."
    for flag, words in _FLAGS.items():
        if flagged := [row for row in global_rows if flag in (row.flags or ())]:
            count = sum(row.count for row in flagged)
            accesses = f"{count} of the global accesses{_at(flagged[0])}"
            yield f"In the main loop, {accesses} {'is' if count == 1 else 'are'} {words}."
    if waterfalls := [loop for loop in loops if loop.is_waterfall]:
        yield (
            f"It has {plural(len(waterfalls), 'waterfall loop')}{_at(waterfalls[0])}: an operand "
            "must be the same in all lanes, and the compiler cannot tell that it is. If it is, "
            "pass it through __builtin_amdgcn_readfirstlane."
        )


def shortened(
    loops: Sequence[LoopRow], lds: Sequence[LdsRow], global_rows: Sequence[GlobalRow]
) -> tuple[list[LoopRow], list[LdsRow], list[GlobalRow], list[str]]:
    """The most telling rows, for a reader with little room, and notes on what is left out."""
    ranked = sorted(loops, key=lambda one: (not one.is_main, -sum(one.counts.values())))
    kept = [_with_few_waits(one) for one in loops if any(one is o for o in ranked[:_MOST_LOOPS])]
    plain = [row.model_copy(update={"collision": None}) for row in lds[:_MOST_ACCESSES]]
    left_out = {
        "smaller loop": len(loops) - len(kept),
        "LDS row": len(lds) - len(plain),
        "global row": max(len(global_rows) - _MOST_ACCESSES, 0),
    }
    parts = [plural(n, what) for what, n in left_out.items() if n]
    notes = [f"Not listed: {', '.join(parts)}. A saved .json or .html has all."] if parts else []
    return kept, plain, [*global_rows[:_MOST_ACCESSES]], notes


def _with_few_waits(loop: LoopRow) -> LoopRow:
    def interest(wait: WaitRow) -> tuple[bool, bool]:
        return not wait.problem, all(one.opcode.startswith("ds_") for one in wait.loads)

    kept = sorted(loop.waits, key=interest)[: _MOST_WAITS if loop.is_main else 0]
    left_out = len(loop.waits) - len(kept) or None
    waits = sorted(kept, key=lambda wait: wait.at)
    return loop.model_copy(update={"waits": waits, "waits_left_out": left_out, "strip": None})


def _named(waits: Sequence[WaitRow]) -> str:
    others = f", like {len(waits) - 1} more," if waits[1:] else ""
    return f"'{waits[0].instruction}'{_at(waits[0]) or f' at instruction {waits[0].at}'}{others}"


def _at(row: LoopRow | WaitRow | LdsRow | GlobalRow) -> str:
    return f" at {os.path.basename(row.location)}" if row.location else ""
