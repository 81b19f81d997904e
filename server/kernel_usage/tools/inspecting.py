"""One kernel in depth."""

import contextlib
from collections import Counter
from functools import partial
from typing import Annotated, Literal, cast

from kernel_usage.analysis.code_notes import code_notes
from kernel_usage.analysis.names import demangle, name_tree
from kernel_usage.analysis.overview import NO_KERNELS, caveats
from kernel_usage.analysis.selection import select_one
from kernel_usage.building.revisions import baseline_checkout
from kernel_usage.building.session import check_setup
from kernel_usage.isa.instructions import Instruction
from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import FIGURES, Kernel
from kernel_usage.parse.assembly import (
    amd_instructions,
    function_texts,
    parse_assembly,
    source_files,
)
from kernel_usage.readers.cuda_listings import cuda_instructions
from kernel_usage.runs.jobs import Job, run_answer, run_job
from kernel_usage.runs.store import Run
from kernel_usage.tools import arguments as arg
from kernel_usage.tools.answers import Inspection, SpillLine
from kernel_usage.tools.paging import few
from kernel_usage.tools.reporting import finding_rows, kernel_row
from kernel_usage.tools.sources import listing_text, load_source

_EXCERPT_LINES = 80
_MOST_SPILL_LINES = 12
Excerpt = Literal["start", "loop", "spills"]


def inspect_kernel(
    caller: arg.Caller,
    source: arg.Source,
    match: Annotated[str | None, "The kernel's label, or a unique piece of it"] = None,
    excerpt: Annotated[Excerpt | None, "Add 80 instructions from there"] = None,
    offset: Annotated[int, "Instructions to skip in the excerpt", arg.AtLeast(0)] = 0,
    source_lines: Annotated[bool, "Find the spills' source lines; recompiles the unit"] = False,
    arch: arg.Arch = None,
    container: arg.SourceContainer = None,
    compiler: arg.IrCompiler = None,
    wait_seconds: arg.WaitSeconds = arg.WAIT_SECONDS,
) -> Inspection:
    """Why is this one kernel as it is? Gives its template arguments, limiter, instruction mix,
    and whether its spills lie in loops."""
    loaded = load_source(caller, source, arch, container, compiler)
    evidence, origin = loaded.evidence, loaded.run
    if not evidence.kernels:
        raise UsageError(" ".join(evidence.gaps) or NO_KERNELS)
    kernel = select_one(evidence.kernels, match)
    evidence.kernels = [kernel]
    answer = _describe(kernel, caller.lists_everything)
    answer["warnings"] = few(caller, caveats(evidence))

    can_recompile = origin and kernel.unit and "setup" in origin.arguments
    if excerpt or (source_lines and not can_recompile):
        instructions = _instructions(kernel, origin.container if origin else None)
        if excerpt:
            answer["excerpt"] = _excerpt(instructions, excerpt, offset)
        if source_lines and not can_recompile:
            if not any(instruction.line for instruction in instructions):
                raise UsageError(
                    "`source_lines` needs the run_id of a build, or assembly with line tables."
                )
            answer["spill_lines"] = _spill_lines(instructions)
    if not (source_lines and origin and can_recompile):
        return answer

    def work(job: Job) -> None:
        _add_source_lines(job, origin, kernel, answer)
        job.run.result = dict(answer)

    run = run_job(caller, Run("inspect_kernel", origin.target), work, wait_seconds)
    return cast(Inspection, run_answer(caller, run))


def _describe(kernel: Kernel, in_full: bool) -> Inspection:
    figures = ", ".join(
        f"{name} {value}" for name in FIGURES[kernel.vendor] if (value := getattr(kernel, name))
    )
    answer = Inspection(
        summary=f"{kernel.label}: {figures or 'no figures are known'}.",
        warnings=[],
        kernel=kernel_row(kernel, in_full),
        name_tree=name_tree(demangle(kernel.kernel)),
        findings=finding_rows([kernel]),
        notes=["It also takes LDS at launch, which occupancy leaves out."]
        * bool(kernel.dynamic_lds),
    )
    code = kernel.code
    if code is None:
        answer["notes"].append("This source has no assembly, so no instruction mix. analyze has.")
        return answer
    answer["instructions"], answer["matrix_shapes"] = code["mix"], code["matrix"]
    answer["spills"], answer["spills_in_loops"] = code["spills"], code["spills_in_loops"]
    answer["code_bytes"] = code.get("bytes")
    answer["notes"] += code_notes(code, kernel.vendor)
    return answer


def _instructions(kernel: Kernel, container: str | None) -> list[Instruction]:
    if not kernel.code or "file" not in kernel.code:
        raise UsageError("This source has no assembly. Use analyze, or give an assembly file.")
    found: list[Instruction] = []
    with contextlib.suppress(UsageError, FileNotFoundError):
        text = listing_text(kernel.code["file"], container)
        if kernel.vendor == "nvidia":
            found = cuda_instructions(text, kernel)
        elif any(
            k.code and k.code["digest"] == kernel.code["digest"] for k in parse_assembly(text)
        ):
            found = _amd_instructions(text, kernel)
    if not found:
        raise UsageError("Its assembly is no longer kept. Run analyze or report again.")
    return found


def _amd_instructions(text: str, kernel: Kernel) -> list[Instruction]:
    return list(amd_instructions(function_texts(text).get(kernel.kernel, ""), source_files(text)))


def _excerpt(instructions: list[Instruction], where: Excerpt, offset: int) -> str:
    def interest(index: int) -> tuple[int, ...]:
        one = instructions[index]
        if where == "spills":
            return one.spill in ("stores", "loads"), bool(one.spill), one.loop_depth
        return (one.loop_depth,) if where == "loop" else ()

    first = max(range(len(instructions)), key=interest)
    start = max(0, first - 5 * (where == "spills")) + offset
    lines = [
        f"{index:5}  {one.text}"
        + (f"  ; {one.spill} (spill)" if one.spill else "")
        + (f"  ; loop depth {one.loop_depth}" if one.kind == "label" and one.loop_depth else "")
        for index, one in enumerate(instructions[start : start + _EXCERPT_LINES], start)
    ]
    return "\n".join([*lines, f"({len(lines)} of {len(instructions):,} lines)"])


def _spill_lines(instructions: list[Instruction]) -> list[SpillLine]:
    spills = [one for one in instructions if one.spill in ("stores", "loads")]
    accesses = Counter(one.line or "unknown" for one in spills)
    looped = Counter(one.line or "unknown" for one in spills if one.loop_depth)
    worst = sorted(accesses, key=lambda line: (-looped[line], -accesses[line]))[:_MOST_SPILL_LINES]
    return [SpillLine(line=line, accesses=accesses[line], in_loops=looped[line]) for line in worst]


def _add_source_lines(job: Job, origin: Run, kernel: Kernel, answer: Inspection) -> None:
    setup, find_root = check_setup(**origin.arguments["setup"], arch=origin.arch), None
    if commit := origin.arguments.get("commit"):
        find_root = partial(baseline_checkout, root=setup.checkout.root, commit=commit)
    with job.session(setup, find_root) as session:
        session.choose(origin.target or "")
        job.hear({"phase": "compiling with line tables"})
        flags = ["-gline-tables-only"]
        (compiled,) = session.compile_variants([flags], unit=kernel.unit, with_assembly=True)
    again = next((k for k in compiled.kernels if k.kernel == kernel.kernel), None)
    if again is None:
        cause = compiled.error or "the checkout has changed. Run analyze again."
        raise UsageError(f"Compiling {kernel.unit} again did not give this kernel: {cause}")
    answer["spill_lines"] = _spill_lines(_amd_instructions(compiled.assembly or "", again))
    moved = [
        f"{name} {getattr(kernel, name)} to {getattr(again, name)}"
        for name in FIGURES["amd"]
        if getattr(kernel, name) not in (None, getattr(again, name))
    ]
    if moved:
        answer["warnings"].append(f"Compiled again with line tables, it moved: {', '.join(moved)}.")
    else:
        answer["notes"].append("Compiled again with line tables, its figures stayed the same.")
