"""The work of `emulate`. Its run keeps the launched kernels, with what only the launch has told."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from kernel_usage.building.engine import declarations_of_build
from kernel_usage.building.open_side import open_side
from kernel_usage.building.setup import Setup
from kernel_usage.features.emulate.answer import Emulation
from kernel_usage.features.emulate.judging import fault_rows, launch_rows, verdict_of
from kernel_usage.features.emulate.program_units import ProgramUnits
from kernel_usage.features.emulate.running import Outcome, Program
from kernel_usage.features.emulate.runtime_calls import Launch
from kernel_usage.features.sources import labelled
from kernel_usage.kernels.amd_occupancy import occupancy_with
from kernel_usage.kernels.stubs import is_empty
from kernel_usage.model.kernel import Evidence, Kernel
from kernel_usage.model.symbols import stable_symbol
from kernel_usage.model.words import plural
from kernel_usage.parse.amd.assembly import function_texts
from kernel_usage.parse.amd.launches import work_out_again
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.jobs import Job

Row = TypeVar("Row")
_MOST_ROWS = {"launches": 10, "faults": 4, "not_run": 5}
_LONGEST_OUTPUT = 2000
_TIMES = "Any times or rates that the program prints are meaningless here."


def run_and_report(
    caller: Caller, job: Job, setup: Setup, words: Sequence[str], seconds: int
) -> Emulation:
    with open_side(job, setup, setup.side) as opened:
        program = Program(job, opened, ProgramUnits(opened, words))
        outcome = program.run(words, seconds)
        launched, idle = _kernels_of(program, outcome)
        declarations = declarations_of_build(opened, launched)
        named = labelled(Evidence([*map(replace, [*launched, *idle])], declarations=declarations))
        labels = {stable_symbol(kernel.kernel): kernel.label for kernel in named.kernels}

        def label(kernel: Kernel) -> str:
            return labels[stable_symbol(kernel.kernel)]

        faults = fault_rows(job, program, outcome.faults, label)
    job.run.subset, job.run.is_sample = True, False
    job.run.add_kernels(launched)
    job.run.save_declarations(declarations)
    verdict, reason = verdict_of(outcome, faults)
    left_out: dict[str, int] = {}

    def first(name: str, rows: list[Row]) -> list[Row]:
        most = len(rows) if caller.lists_everything else _MOST_ROWS[name]
        left_out.update({name: len(rows) - most} if rows[most:] else {})
        return rows[:most]

    return Emulation(
        summary=" ".join([f"{verdict.capitalize()}. {reason}", *_about_the_rest(program, idle)]),
        warnings=[_TIMES] if outcome.launches and outcome.output else [],
        verdict=verdict,
        exit_code=outcome.exit_code,
        output=outcome.output[-_LONGEST_OUTPUT:],
        launches=first("launches", launch_rows(outcome.launches, label)),
        faults=first("faults", faults),
        not_run=first("not_run", [*dict.fromkeys(map(label, idle))]) or None,
        left_out=left_out or None,
    )


def _kernels_of(program: Program, outcome: Outcome) -> tuple[list[Kernel], list[Kernel]]:
    """The kernels that were launched, and the others, without empty stubs."""
    launches: dict[tuple[str | None, str], list[Launch]] = {}
    for launch in outcome.launches:
        launches.setdefault((launch.kernel.unit, launch.kernel.kernel), []).append(launch)
    launched = [
        _as_launched(some, program.compiled[unit or ""].assembly)
        for (unit, _), some in launches.items()
    ]
    known = {
        stable_symbol(k.kernel): k for variant in program.compiled.values() for k in variant.kernels
    }
    ran = {stable_symbol(kernel.kernel) for kernel in launched}
    idle = (
        known.get(stable_symbol(symbol))
        or Kernel(symbol, unit=unit, arch=program.opened.order.arch)
        for unit, symbol in outcome.idle_kernels
        if stable_symbol(symbol) not in ran
    )
    return launched, [kernel for kernel in idle if not (kernel.code and is_empty(kernel))]


def _as_launched(launches: list[Launch], assembly: str) -> Kernel:
    """The kernel with the sizes of its first launch, and the worst conflicts of any launch."""
    kernel, dispatch = launches[0].kernel, launches[0].dispatch
    assert kernel.code is not None
    ways: dict[str, int] = {}
    for place, count in (pair for launch in launches for pair in launch.tally.ways.items()):
        if count and place.function == kernel.kernel:
            ways[str(place.number)] = max(count, ways.get(str(place.number), 1))
    kernel = replace(kernel, workgroup=[*dispatch.workgroup], code=kernel.code.copy())
    assert kernel.code is not None
    kernel.code["launch"] = {
        "dynamic_lds": dispatch.dynamic_lds,
        "occupancy": occupancy_with(kernel, math.prod(dispatch.workgroup), dispatch.dynamic_lds)
        or 0,
    }
    kernel.code["measured_ways"] = ways
    work_out_again(kernel, function_texts(assembly))
    return kernel


def _about_the_rest(program: Program, idle: list[Kernel]) -> list[str]:
    said = [f"{plural(len(idle), 'other kernel')} did not run."] if idle else []
    if unused := program.units.total - len(program.units.chosen):
        total = program.units.total
        said.append(f"{unused:,} of its {total:,} units were not needed, nor their kernels run.")
    return said
