"""What a run of a program comes to: its verdict, its faults with their lines, and its launches."""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from difflib import SequenceMatcher
from functools import cache

from kernel_usage.building.kernel_compiler import KernelCompiler
from kernel_usage.emulator.faults import Fault, Place
from kernel_usage.features.emulate.answer import CheckVerdict, FaultInstruction, FaultRow, LaunchRow
from kernel_usage.features.emulate.running import Outcome, Program
from kernel_usage.features.emulate.runtime_calls import Launch
from kernel_usage.features.inspect.line_tables import with_line_tables
from kernel_usage.isa.iteration import KINDS, kind_of
from kernel_usage.isa.likeness import without_numbers
from kernel_usage.kernels.amd_occupancy import occupancy_with
from kernel_usage.kernels.demangler import demangle
from kernel_usage.kernels.kernel_code import FunctionCode, code_in
from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.words import plural
from kernel_usage.runs.jobs import Job

Label = Callable[[Kernel], str]
_LONGEST_TEXT = 120
# Some of CK's examples end with 0 whatever its check_err has found.
_CK_FOUND_ERRORS = re.compile(r"number of errors: [1-9]\d*, .*% wrong values")


def verdict_of(outcome: Outcome, faults: Sequence[FaultRow]) -> tuple[CheckVerdict, str]:
    """With the reason, as sentences. A fault stands even if the run could not be ended."""
    ending = f"The program {outcome.ending}"
    if faults:
        others = f", and {plural(len(faults) - 1, 'other fault')}" if faults[1:] else ""
        rest = outcome.failure or outcome.obstacle or f"{ending}."
        return "failed", f"There is {_a(faults[0].in_words())}{others}. {rest}"
    if outcome.failure:
        return "failed", outcome.failure
    if outcome.obstacle:
        return "inconclusive", outcome.obstacle
    if not outcome.launches:
        return "inconclusive", f"{ending}, and launched no kernel. See its output."
    launches = plural(len(outcome.launches), "launch")
    kernels = plural(len({launch.kernel.kernel for launch in outcome.launches}), "kernel")
    if outcome.exit_code:
        return "failed", f"{ending} after {launches} of {kernels}. See its output."
    if _CK_FOUND_ERRORS.search(outcome.output):
        return "failed", f"{ending}, but has found wrong values. See its output."
    return "passed", f"{ending} after {launches} of {kernels}, and no fault was seen."


def _a(words: str) -> str:
    return f"{'an' if words.startswith(('lds', 'o', 'u')) else 'a'} {words}"


def launch_rows(launches: Sequence[Launch], label: Label) -> list[LaunchRow]:
    """One row for all launches that are alike, in the order in which they first ran."""
    groups: dict[tuple[object, ...], list[Launch]] = {}
    for launch in launches:
        groups.setdefault(
            (launch.kernel.unit, launch.kernel.kernel, *launch.dispatch[1:4]), []
        ).append(launch)
    return [_launch_row(group[0], len(group), label) for group in groups.values()]


def _launch_row(launch: Launch, times: int, label: Label) -> LaunchRow:
    dispatch, tally, counts = launch.dispatch, launch.tally, Counter[str]()
    for stretch, waves in tally.issued.items():
        for instruction in stretch.instructions:
            counts[kind_of(instruction)] += waves
    most_ways = max(filter(None, tally.ways.values()), default=None)
    return LaunchRow(
        label=label(launch.kernel),
        times=times,
        grid=[*dispatch.grid],
        workgroup=[*dispatch.workgroup],
        dynamic_lds=dispatch.dynamic_lds,
        occupancy=occupancy_with(
            launch.kernel, math.prod(dispatch.workgroup), dispatch.dynamic_lds
        ),
        counts={kind: counts[kind] for kind in KINDS},
        lds_cycles=tally.lds_cycles,
        lds_conflict_cycles=tally.lds_conflict_cycles,
        bank_conflict=None if most_ways == 1 and None in tally.ways.values() else most_ways,
    )


def fault_rows(
    job: Job, program: Program, faults: Sequence[tuple[Launch, Fault]], label: Label
) -> list[FaultRow]:
    """Faults on the same lines make one row. The lines take a compile of each faulty unit."""
    kernels = {(launch.kernel.unit, launch.kernel.kernel): launch.kernel for launch, _ in faults}
    lines = cache(lambda key: _lines_of(job, program, kernels[key]))
    rows: dict[tuple[object, ...], FaultRow] = {}
    for launch, fault in faults:
        own_lines = lines((launch.kernel.unit, launch.kernel.kernel))
        instructions = [_instruction(place, launch.kernel, own_lines) for place in fault.places]
        row = FaultRow(
            kind=fault.kind,
            kernel=label(launch.kernel),
            detail=fault.detail,
            instructions=instructions,
            lines=[one.line for one in instructions],
        )
        first = rows.setdefault((row.kind, row.kernel, *row.lines), row)
        if first is not row:
            first.like_it = (first.like_it or 0) + 1
    return [*rows.values()]


def _instruction(
    place: Place, kernel: Kernel, lines: Mapping[tuple[str, int], str | None]
) -> FaultInstruction:
    callee = None if place.function == kernel.kernel else demangle(place.function)[:_LONGEST_TEXT]
    line = lines.get((place.function, place.number))
    return FaultInstruction(
        at=place.number, text=place.text[:_LONGEST_TEXT], line=line, function=callee
    )


def _lines_of(job: Job, program: Program, kernel: Kernel) -> dict[tuple[str, int], str | None]:
    """By function and instruction. Line tables can move a few, so the two codes are aligned."""
    opened = program.opened.with_units([kernel.unit])
    compiled = with_line_tables(job, KernelCompiler(job, opened, program.side))
    try:
        with_lines = compiled.code_of(compiled.counterpart(kernel))
    except UsageError:
        return {}
    lines = {}
    plain = code_in(program.compiled[kernel.unit or ""].assembly, kernel)
    for code, again in zip(plain, with_lines, strict=False):
        places = [at for at, one in enumerate(again.instructions) if one.kind != "label"]
        for number, other, count in _alike_runs(code, again):
            for step in range(count):
                lines[code.symbol, number + step] = again.line_near(places[other + step])
    return lines


def _alike_runs(one: FunctionCode, other: FunctionCode) -> Sequence[tuple[int, int, int]]:
    first, second = (
        [without_numbers(i.text) for i in code.instructions if i.kind != "label"]
        for code in (one, other)
    )
    if first == second:
        return [(0, 0, len(first))]
    return SequenceMatcher(None, first, second).get_matching_blocks()
