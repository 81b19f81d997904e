"""One kernel in depth."""

from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from kernel_usage.analysis.code_notes import code_notes
from kernel_usage.analysis.names import demangle, name_tree
from kernel_usage.analysis.overview import NO_KERNELS, caveats
from kernel_usage.analysis.parameters import listed_parameters
from kernel_usage.analysis.selection import select_one
from kernel_usage.building.options import BuildOptions, check_setup
from kernel_usage.model.compiling import CompileSettings
from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import FIGURES, Kernel
from kernel_usage.model.protocol import Activity, ChooseUnits, CompileVariants, Variant
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.jobs import Job
from kernel_usage.runs.run import Run
from kernel_usage.runs.waiting import run_job
from kernel_usage.tools.shared import arguments as arg
from kernel_usage.tools.shared import listings
from kernel_usage.tools.shared.answers import Omittable, RunAnswer
from kernel_usage.tools.shared.declaring import AtLeast, Group, tool
from kernel_usage.tools.shared.kernel_rows import Finding, KernelRow, finding_rows, kernel_row
from kernel_usage.tools.shared.listings import Excerpt, SpillLine
from kernel_usage.tools.shared.paging import limited_warnings
from kernel_usage.tools.shared.run_answers import run_answer
from kernel_usage.tools.shared.sources import load_source


class Inspection(RunAnswer):
    """It has a `run_id` only if it had to compile, for `source_lines`."""

    kernel: Omittable[KernelRow] = None
    name_tree: Omittable[str] = None
    parameters: Omittable[dict[str, str]] = None
    findings: Omittable[list[Finding]] = None
    notes: Omittable[list[str]] = None
    instructions: Omittable[dict[str, int]] = None
    matrix_shapes: Omittable[dict[str, int]] = None
    code_bytes: int | None = None
    spills: Omittable[dict[str, int]] = None
    spills_in_loops: Omittable[dict[str, int]] = None
    spill_lines: Omittable[list[SpillLine]] = None
    excerpt: Omittable[str] = None


@tool("Show one kernel's arguments, instructions and spills", Group.USUAL, rank=4)
def inspect_kernel(
    caller: Caller,
    source: arg.Source,
    match: Annotated[str | None, "The kernel's label, or a unique piece of it"] = None,
    excerpt: Annotated[Excerpt | None, "Add 80 instructions from there"] = None,
    offset: Annotated[int, "Instructions to skip in the excerpt", AtLeast(0)] = 0,
    source_lines: Annotated[bool, "Find the spills' source lines; recompiles the unit"] = False,
    *,
    reading: arg.SourceOptions,
    wait_seconds: arg.WaitSeconds = arg.WAIT_SECONDS,
) -> Inspection:
    """Why is this one kernel as it is? Gives its template arguments, limiter, instruction mix,
    and whether its spills lie in loops."""
    loaded = load_source(caller, source, reading)
    if not loaded.evidence.kernels:
        raise UsageError(" ".join(loaded.evidence.gaps) or NO_KERNELS)
    kernel, origin = select_one(loaded.evidence.kernels, match), loaded.run
    answer = _describe(kernel, caller.lists_everything)
    answer.warnings = limited_warnings(caller, caveats(replace(loaded.evidence, kernels=[kernel])))
    container = origin.container if origin else None
    if excerpt:
        instructions = listings.kept_instructions(kernel, container)
        answer.excerpt = listings.excerpt_of(instructions, excerpt, offset)
    if not source_lines:
        return answer
    if origin and origin.arguments.setup and kernel.unit:
        work = partial(_add_source_lines, origin=origin, kernel=kernel, answer=answer)
        run = run_job(caller, Run(tool="inspect_kernel", target=origin.target), work, wait_seconds)
        return run_answer(caller, run, Inspection)
    instructions = listings.kept_instructions(kernel, container)
    if not any(instruction.line for instruction in instructions):
        raise UsageError(
            "`source_lines` needs the run_id of a build, or assembly with line tables."
        )
    answer.spill_lines = listings.spill_lines_of(instructions)
    return answer


def _describe(kernel: Kernel, in_full: bool) -> Inspection:
    figures = [(name, getattr(kernel, name)) for name in FIGURES[kernel.vendor]]
    nonzero = ", ".join(f"{name} {value}" for name, value in figures if value)
    answer = Inspection(
        summary=f"{kernel.label}: {nonzero or 'no figures are known'}.",
        warnings=[],
        kernel=kernel_row(kernel, in_full),
        name_tree=name_tree(demangle(kernel.kernel)),
        parameters=listed_parameters(kernel, in_full) or None,
        findings=finding_rows([kernel]),
    )
    notes = (
        ["It also takes LDS at launch, which occupancy leaves out."] if kernel.dynamic_lds else []
    )
    code = kernel.code
    if code is None:
        answer.notes = [*notes, "This source has no assembly, so no instruction mix. analyze has."]
        return answer
    answer.instructions, answer.matrix_shapes = code["mix"], code["matrix"]
    answer.spills, answer.spills_in_loops = code["spills"], code["spills_in_loops"]
    answer.code_bytes = code.get("bytes")
    answer.notes = notes + code_notes(code, kernel.vendor)
    return answer


def _add_source_lines(job: Job, origin: Run, kernel: Kernel, answer: Inspection) -> dict[str, Any]:
    compiled = _compile_with_line_tables(job, origin, kernel)
    again = next((one for one in compiled.kernels if one.kernel == kernel.kernel), None)
    if again is None:
        cause = "the checkout has changed. Run analyze again."
        if compiled.failure:
            cause = compiled.failure.message
        raise UsageError(f"Compiling {kernel.unit} again did not give this kernel: {cause}")
    answer.spill_lines = listings.spill_lines_of(listings.instructions_in(compiled.assembly, again))
    moved = [
        f"{name} {getattr(kernel, name)} to {getattr(again, name)}"
        for name in FIGURES["amd"]
        if getattr(kernel, name) not in (None, getattr(again, name))
    ]
    if moved:
        answer.warnings.append(f"Compiled again with line tables, it moved: {', '.join(moved)}.")
    else:
        same = "Compiled again with line tables, its figures stayed the same."
        answer.notes = [*(answer.notes or []), same]
    return answer.as_data()


def _compile_with_line_tables(job: Job, origin: Run, kernel: Kernel) -> Variant:
    given = origin.arguments
    setup = check_setup(BuildOptions(**{**(given.setup or {}), "arch": origin.arch}))
    settings = CompileSettings(None, given.extra_flags, given.unit_timeout)
    with job.project(setup, given.commit) as project:
        project.worker.call(ChooseUnits(origin.target or ""))
        job.on_event(Activity("compiling with line tables"))
        flag_lists = [["-gline-tables-only"]]
        request = CompileVariants(flag_lists, settings, unit=kernel.unit, with_assembly=True)
        return project.worker.call(request)[0]
