"""One kernel in depth, or the lines of private memory that several kernels share."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

from kernel_usage.answers.answer import Call, Provenance
from kernel_usage.answers.paging import is_too_large, limited_warnings
from kernel_usage.answers.provenance import provenance_of
from kernel_usage.features import arguments as arg
from kernel_usage.features.declaring import AtLeast, Group, tool
from kernel_usage.features.inspect import line_tables, listings
from kernel_usage.features.inspect.answer import Inspection
from kernel_usage.features.inspect.assembly_diff import diff_of
from kernel_usage.features.inspect.earlier_build import (
    EarlierBuild,
    EarlierCode,
    earlier_build,
    earlier_code,
)
from kernel_usage.features.inspect.handing_over import HandOvers
from kernel_usage.features.inspect.holder_changes import (
    describe_holders,
    holder_changes,
    remember_holders,
)
from kernel_usage.features.inspect.listings import (
    Excerpt,
    code_at_hand,
    code_with_lines,
    size_by_the_assembler,
)
from kernel_usage.features.inspect.pressure import highest_curve, why_not_countable
from kernel_usage.features.inspect.pressure_rows import Holder
from kernel_usage.features.inspect.private_memory import uses_private_memory
from kernel_usage.features.inspect.tracing import (
    Trace,
    kernels_to_survey,
    trace_kernel,
    trace_several,
)
from kernel_usage.features.loops.schedule import kinds_in, schedule_text
from kernel_usage.features.report.code_notes import code_notes
from kernel_usage.features.report.rows import finding_rows, kernel_row
from kernel_usage.features.report.selection import select, select_one
from kernel_usage.features.run_answers import run_answer
from kernel_usage.features.saving import answer_and_save, checked_paths
from kernel_usage.features.sources import Loaded, load_source
from kernel_usage.isa.loops import CodeLoop, loops_of, main_loop_among
from kernel_usage.kernels.demangler import demangle, name_tree
from kernel_usage.kernels.kernel_code import FunctionCode
from kernel_usage.kernels.loop_bounds import bunching
from kernel_usage.kernels.overview import NO_KERNELS, caveats
from kernel_usage.model.code import code_change
from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import FIGURES, Kernel
from kernel_usage.model.words import plural
from kernel_usage.parameters.names import listed_parameters
from kernel_usage.parameters.remedies import remedies_for
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.jobs import Job, Work
from kernel_usage.runs.run import Run
from kernel_usage.runs.waiting import run_job

_NO_ASSEMBLY = "This source has no assembly, so no instruction mix. analyze has."


@tool(
    "Show one kernel's arguments, registers, spills, main loop and bank conflicts",
    Group.USUAL,
    positional=2,
)
def inspect_kernel(
    caller: Caller,
    source: arg.Source,
    match: Annotated[str | None, "The kernel's label, or a unique piece of it"] = None,
    excerpt: Annotated[Excerpt | None, "Add 80 instructions from there"] = None,
    offset: Annotated[int, "Instructions to skip in the excerpt", AtLeast(0)] = 0,
    source_lines: Annotated[bool, "Lines of registers, spills and scratch; recompiles"] = False,
    against: Annotated[str | None, "Revision or run id: which lines grew, or to diff"] = None,
    *,
    reading: arg.SourceOptions,
    save: Annotated[list[str] | None, "Files: .html draws it; .s, .ll, .hip hold it"] = None,
    where: Annotated[str | None, "Shrink the .ll while this holds"] = None,
    reduce_seconds: Annotated[int, "Limit for that", AtLeast(1)] = 300,
    wait_seconds: arg.WaitSeconds = arg.WAIT_SECONDS,
) -> Inspection:
    """Why is this kernel as it is? Its parameters, live registers, main loop and bank conflicts."""
    hand_overs, others = HandOvers.among(save or [], where, reduce_seconds)
    paths = checked_paths(others)
    loaded = load_source(caller, source, reading)
    kernels = loaded.evidence.kernels
    if not kernels:
        raise UsageError(" ".join(loaded.evidence.gaps) or NO_KERNELS)
    call = _Call(caller, source, loaded, reading, paths, hand_overs, wait_seconds)
    if source_lines and against is None and excerpt is None and not hand_overs.paths:
        exact = [kernel for kernel in kernels if match in (kernel.label, kernel.kernel)]
        matching = exact or (select(kernels, match) if match else kernels)
        if len(matching) > 1:
            return call.survey(matching)
    return call.inspect(select_one(kernels, match), excerpt, offset, source_lines, against)


class _Call:
    """One call of the tool, on a source that has been read."""

    def __init__(
        self,
        caller: Caller,
        source: str,
        loaded: Loaded,
        reading: arg.SourceOptions,
        paths: list[Path],
        hand_overs: HandOvers,
        wait: float,
    ) -> None:
        self._caller, self._loaded, self._reading, self._wait = caller, loaded, reading, wait
        self._where, self._paths, self._hand_overs = (source, loaded, reading), paths, hand_overs

    def inspect(
        self,
        kernel: Kernel,
        excerpt: Excerpt | None,
        offset: int,
        source_lines: bool,
        against: str | None,
    ) -> Inspection:
        origin = self._loaded.run
        self._hand_overs.check(kernel, origin)
        diff_against = None
        if excerpt == "diff" and against is None:
            raise UsageError("The `excerpt` diff needs `against`: a revision, run or file.")
        show_both = _add_schedules if excerpt == "schedule" else partial(_add_diff, offset=offset)
        if against is not None and excerpt in ("diff", "schedule"):
            diff_against = earlier_code(against, self._caller, self._loaded, kernel, self._reading)
            against = against if source_lines else None
        wants_lines = source_lines or against is not None
        must_compile = wants_lines and line_tables.can_recompile(origin, kernel)
        # The assembler runs meanwhile. It gets a copy, as disassembling changes the kernel.
        size = ThreadPoolExecutor(1).submit(size_by_the_assembler, copy(kernel), *self._where[1:])
        sources = obstacle = None
        if must_compile and not excerpt:
            functions: list[FunctionCode] = []
        elif wants_lines and not must_compile:
            functions, sources = code_with_lines(kernel, *self._where)
        else:
            functions, obstacle = self._code_of(kernel, is_needed=bool(excerpt))

        answer = self._without_a_trace(kernel, obstacle)

        def trace_for(reader: Caller) -> Trace:
            if not functions:
                return Trace()
            trace = trace_kernel(reader, kernel, functions, sources)
            answer.code_bytes = size.result() or answer.code_bytes
            return trace

        if isinstance(diff_against, tuple):
            show_both(answer, diff_against, (kernel, functions))
        elif excerpt == "schedule":
            _add_schedules(answer, None, (kernel, functions))
        elif excerpt and excerpt != "diff":
            answer.excerpt = self._excerpt(kernel, functions, excerpt, offset)
        earlier = None
        if against is not None:
            earlier = earlier_build(self._caller, against, self._loaded, kernel, self._reading)

        def work(job: Job) -> Inspection:
            code_files = self._hand_overs.write(job, kernel, origin)
            if callable(diff_against):
                show_both(answer, diff_against(job), (kernel, functions))
            if must_compile:
                whole = self._compile_and_trace(kernel, earlier, answer, job)
            else:
                whole = self._finish(
                    answer, trace_for, earlier.compile_holders(job) if earlier else None
                )
            whole.saved = [*code_files, *(whole.saved or ())] or None
            return whole

        has_other_side = callable(diff_against) or (earlier and earlier.holders is None)
        if must_compile or self._hand_overs.paths or has_other_side:
            return self._in_a_run(work)
        return self._finish(answer, trace_for, earlier.holders if earlier else None)

    def _code_of(self, kernel: Kernel, is_needed: bool) -> tuple[list[FunctionCode], str | None]:
        """Its functions, or else why they cannot be had."""
        try:
            return code_at_hand(kernel, *self._where)[0], None
        except UsageError as error:
            if is_needed:
                raise
            return [], str(error)

    def _without_a_trace(self, kernel: Kernel, obstacle: str | None) -> Inspection:
        answer, origin = _describe(kernel, self._caller.lists_everything), self._loaded.run
        answer.warnings = self._caveats([kernel])
        if kernel.vgpr_spill and origin and line_tables.can_recompile(origin, kernel):
            answer.advice = [_way_to_a_cure(self._caller, origin, kernel)]
        if obstacle and answer.notes is not None:
            answer.notes = [note for note in answer.notes if note != _NO_ASSEMBLY] + [obstacle]
        return answer

    def survey(self, kernels: list[Kernel]) -> Inspection:
        origin = self._loaded.run
        if kernels[0].vendor != "amd":
            raise UsageError("`source_lines` is for AMD kernels. Leave it out, and give a `match`.")
        affected = sum(map(uses_private_memory, kernels))
        summary = f"{affected:,} of {plural(len(kernels), 'kernel')} spill or have scratch."
        answer = Inspection(summary=summary, warnings=self._caveats(kernels))
        # The kernels of a library that the target only links cannot be compiled again.
        compilable = [kernel for kernel in kernels if line_tables.can_recompile(origin, kernel)]
        chosen = kernels_to_survey(compilable) or kernels_to_survey(kernels)
        answer.surveyed = [kernel.label for kernel in chosen]
        if not chosen:
            answer.summary += " So there are no lines to show, and nothing was compiled."
            answer.notes = ["For the lines that hold a kernel's registers, give its label."]
            return self._finish(answer, lambda reader: Trace())
        if len(chosen) < affected:
            answer.warnings.append(f"Only {len(chosen)} of those {affected:,} kernels were traced.")
        if line_tables.can_recompile(origin, chosen[0]):
            return self._in_a_run(partial(self._compile_and_survey, chosen, answer))
        found = [code_with_lines(kernel, *self._where) for kernel in chosen]
        surveyed = [(kernel, code) for kernel, (code, _) in zip(chosen, found, strict=True)]
        return self._finish(answer, lambda reader: trace_several(reader, surveyed, found[0][1]))

    def _caveats(self, kernels: list[Kernel]) -> list[str]:
        evidence = replace(self._loaded.evidence, kernels=kernels)
        return limited_warnings(self._caller, caveats(evidence))

    def _excerpt(
        self, kernel: Kernel, functions: list[FunctionCode], where: Excerpt, offset: int
    ) -> str:
        if not functions:
            container = self._loaded.run.container if self._loaded.run else None
            return listings.excerpt_of(listings.kept_instructions(kernel, container), where, offset)
        if where == "loop":
            return listings.loop_excerpt(_main_loop_in(functions), offset)
        if where == "peak" and not why_not_countable(functions):
            curve = highest_curve(functions)
            return listings.excerpt_of(curve.code.instructions, where, offset, curve.peak)
        return listings.excerpt_of(functions[0].instructions, where, offset)

    def _in_a_run(self, work: Work) -> Inspection:
        run = Run(tool="inspect_kernel", target=self._loaded.evidence.target)
        return run_answer(self._caller, run_job(self._caller, run, work, self._wait), Inspection)

    def _compile_and_trace(
        self, kernel: Kernel, earlier: EarlierBuild | None, answer: Inspection, job: Job
    ) -> Inspection:
        origin = self._loaded.run
        assert origin is not None
        before = earlier.compile_holders(job) if earlier else None
        with line_tables.recompiled(job, origin, [kernel]) as compiled:
            again = compiled.counterpart(kernel)
            functions, moved = compiled.code_of(again), line_tables.moved_figures(kernel, again)

            def trace_for(reader: Caller) -> Trace:
                trace = trace_kernel(reader, again, functions, compiled.sources)
                if moved:
                    trace.warnings.append(f"Compiled again with line tables, it moved: {moved}.")
                    return trace
                trace.notes.append("Compiled again with line tables, its figures stayed the same.")
                if trace.pressure:
                    remember_holders(origin, kernel, trace.holders)
                return trace

            return self._finish(answer, trace_for, before)

    def _compile_and_survey(
        self, kernels: list[Kernel], answer: Inspection, job: Job
    ) -> Inspection:
        origin = self._loaded.run
        assert origin is not None
        with line_tables.recompiled(job, origin, kernels) as compiled:
            counterparts = [compiled.counterpart(kernel) for kernel in kernels]
            surveyed = [(again, compiled.code_of(again)) for again in counterparts]
            answer.warnings += [
                f"Compiled with line tables, {kernel.label} moved: {moved}."
                for kernel, again in zip(kernels, counterparts, strict=True)
                if (moved := line_tables.moved_figures(kernel, again))
            ]
            trace_for = partial(trace_several, surveyed=surveyed, sources=compiled.sources)
            return self._finish(answer, trace_for)

    def _finish(
        self,
        answer: Inspection,
        trace_for: Callable[[Caller], Trace],
        before: list[Holder] | None = None,
    ) -> Inspection:
        """A file gets every row and the picture, of which an agent gets only a few."""

        def whole(reader: Caller) -> Inspection:
            trace = trace_for(reader)
            own = answer.model_copy(deep=True)
            if not reader.lists_everything:
                own.diff = own.schedules = None
            return _shortened(reader, _with_trace(own, trace, before))

        answer.provenance = Provenance(**provenance_of(self._loaded.evidence))
        return answer_and_save(self._caller, self._paths, whole)


def _describe(kernel: Kernel, in_full: bool) -> Inspection:
    figures = [(name, getattr(kernel, name)) for name in FIGURES[kernel.vendor]]
    figures += [("loop_spills", kernel.loop_spills)]
    if (kernel.bank_conflict or 0) > 1:
        figures += [("bank_conflict", kernel.bank_conflict)]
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
    if launch := code and code.get("launch"):
        notes = [
            f"It was launched as {'x'.join(map(str, kernel.workgroup))} with "
            f"{launch['dynamic_lds']:,} B of dynamic LDS, which gives {launch['occupancy']} waves. "
            "The ways of the LDS accesses that ran are those of that launch."
        ]
    if code is None:
        answer.notes = [*notes, _NO_ASSEMBLY]
        return answer
    answer.instructions, answer.matrix_shapes = code["mix"], code["matrix"]
    answer.spills, answer.spills_in_loops = code["spills"], code["spills_in_loops"]
    answer.code_bytes = code.get("bytes")
    answer.notes = notes + code_notes(code, kernel.vendor)
    return answer


def _add_diff(answer: Inspection, earlier: EarlierCode, later: EarlierCode, offset: int) -> None:
    (old, before), (new, after) = earlier, later
    if not after:
        raise UsageError("A diff needs the instructions of an AMD kernel. This source has none.")
    answer.diff, answer.code_change = diff_of(before, after), code_change(old.code, new.code)
    answer.excerpt = listings.diff_excerpt(answer.diff, answer.code_change, offset)
    if answer.code_change:
        answer.summary += f" Against the earlier build, its code is {answer.code_change}."


def _add_schedules(answer: Inspection, earlier: EarlierCode | None, later: EarlierCode) -> None:
    if not later[1]:
        raise UsageError(
            "A schedule needs the instructions of an AMD kernel. This source has none."
        )
    sides = {"before": earlier, "after": later} if earlier else {"loop": later}
    answer.schedules = {name: kinds_in(_main_loop_in(code)) for name, (_, code) in sides.items()}
    answer.excerpt = schedule_text(answer.schedules)
    if earlier and (text := bunching(earlier[0], later[0])):
        answer.summary += f" Against the earlier build, {text}."


def _main_loop_in(functions: list[FunctionCode]) -> CodeLoop | None:
    plain = [code.function for code in functions]
    return main_loop_among(loops_of(plain), plain)


def _way_to_a_cure(caller: Caller, origin: Run, kernel: Kernel) -> str:
    names = list(dict.fromkeys(next(iter(one)) for one in remedies_for(kernel, [])))
    options = {"match": kernel.label, "remedies": True}
    call = Call("try_edit", {"source": origin.id}, options).spelt_for(caller)
    if names:
        return (
            f"To try other values of {', '.join(names[:4])} without touching the checkout: {call}"
        )
    return f"To try launch bounds and less unrolling without touching the checkout: {call}"


def _with_trace(answer: Inspection, trace: Trace, before: list[Holder] | None = None) -> Inspection:
    """`before` are the holders of an earlier build, if it is to be compared with one."""
    conclusions = trace.conclusions
    if before is not None and trace.pressure:
        answer.holder_changes = changes = holder_changes(before, trace.holders)
        conclusions = [describe_holders(before, trace.holders, changes)]
    answer.summary = " ".join([answer.summary, *conclusions])
    answer.warnings += trace.warnings
    answer.notes = [*(answer.notes or []), *trace.notes]
    answer.pressure, answer.loops = trace.pressure, trace.loops
    answer.lds_accesses, answer.global_accesses = trace.lds_accesses, trace.global_accesses
    answer.spill_lines, answer.scratch_lines = trace.spill_lines, trace.scratch_lines
    answer.advice = [*(advice.text for advice in trace.advice), *(answer.advice or ())] or None
    for finding in answer.findings or []:
        if finding.examples and trace.hazards and finding.kind != "early_clobber":
            finding.examples = trace.hazards
        for advice in trace.advice:
            if finding.kind in advice.findings:
                finding.advice = advice.text
    return answer


def _shortened(caller: Caller, answer: Inspection) -> Inspection:
    """Leaves out what tells least, until the answer fits an agent. An excerpt comes on top."""
    left_out = []
    for name in ("name_tree", "global_accesses", "matrix_shapes", "scratch_lines", "lds_accesses"):
        if getattr(answer, name) and is_too_large(
            caller, answer.model_copy(update={"excerpt": None})
        ):
            setattr(answer, name, None)
            left_out.append(name)
    if left_out:
        note = f"For lack of room, not shown: {', '.join(left_out)}. A saved .json has all."
        answer.notes = [*(answer.notes or ()), note]
    return answer
