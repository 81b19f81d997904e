"""Works out all that a kernel's instructions and source lines tell, ready to go into an answer."""

import os
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from kernel_usage.features.inspect.advice import Advice, advise, on_variables
from kernel_usage.features.inspect.line_rows import SpillLine, line_rows
from kernel_usage.features.inspect.pressure import (
    Holding,
    doubts_about,
    highest_curve,
    why_not_countable,
)
from kernel_usage.features.inspect.pressure_rows import Holder, Pressure, holder_of, pressure_of
from kernel_usage.features.inspect.private_memory import (
    SCRATCH_KINDS,
    SPILL_KINDS,
    Site,
    accesses_of,
    cause_of_variables,
    sites_of,
    uses_private_memory,
)
from kernel_usage.features.inspect.source_text import LineTexts
from kernel_usage.features.loops.rows import GlobalRow, LdsRow, LoopRow
from kernel_usage.features.loops.sentences import (
    advice_on_conflicts,
    advice_on_loops,
    main_loop_in_words,
    shortened,
)
from kernel_usage.features.loops.survey import LoopSurvey
from kernel_usage.features.report.rows import HazardRow, hazard_rows
from kernel_usage.isa.failing import failing_alone
from kernel_usage.isa.registers.private_pointers import makes_private_pointer
from kernel_usage.kernels.kernel_code import NO_LINE, FunctionCode
from kernel_usage.kernels.overview import badness
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.words import plural
from kernel_usage.runs.caller import Caller

_KERNELS_SURVEYED = 4
_SPILLS = {"vgpr": "VGPR spills", "sgpr": "SGPR spills", "agpr": "spills to AGPRs"}


@dataclass
class Trace:
    """What was found. `conclusions` are sentences for the summary."""

    pressure: Pressure | None = None
    holders: list[Holder] = field(default_factory=list)  # all, though `pressure` may list fewer
    spill_lines: list[SpillLine] | None = None
    scratch_lines: list[SpillLine] | None = None
    loops: list[LoopRow] | None = None
    lds_accesses: list[LdsRow] | None = None
    global_accesses: list[GlobalRow] | None = None
    hazards: list[HazardRow] = field(default_factory=list)
    advice: list[Advice] = field(default_factory=list)
    conclusions: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def trace_kernel(
    caller: Caller, kernel: Kernel, functions: list[FunctionCode], sources: LineTexts | None
) -> Trace:
    """With `sources`, it gives source lines too, which the functions must then have."""
    trace = Trace()
    sites: list[Site] = []
    if sources:
        sites = sites_of(accesses_of(kernel, functions), SPILL_KINDS + SCRATCH_KINDS)
        _add_lines(caller, trace, sites, sources)
        trace.hazards = hazards_with_lines(kernel, functions)
        if not sites:
            trace.notes.append("No instruction of it spills or names scratch.")
        if functions[1:] and any(makes_private_pointer(code.instructions) for code in functions):
            trace.notes.append(
                "It makes a pointer to private memory. What a function does with such an argument "
                "has no lines here, because it looks like an access to global memory."
            )
    if obstacle := why_not_countable(functions):
        trace.notes.append(obstacle)
    else:
        with failing_alone(partial(_note_failure, trace, "Its live registers")):
            _add_pressure(caller, trace, kernel, functions, sites, sources)
    if not any(code.function.obstacle for code in functions):
        with failing_alone(partial(_note_failure, trace, "Its loops and accesses")):
            _add_loops(caller, trace, LoopSurvey(kernel, functions, with_lines=bool(sources)))
    return trace


def _note_failure(trace: Trace, what: str, reason: str) -> None:
    trace.warnings.append(f"{what} are not known, because {reason}.")


def _add_pressure(
    caller: Caller,
    trace: Trace,
    kernel: Kernel,
    functions: list[FunctionCode],
    sites: list[Site],
    sources: LineTexts | None,
) -> None:
    curve = highest_curve(functions)
    holdings = curve.holdings() if sources else None
    trace.pressure = pressure_of(caller, kernel, curve, holdings, sources or LineTexts())
    trace.notes += doubts_about(functions)
    if sources and holdings is not None:
        trace.holders = [holder_of(holding, sources) for holding in holdings]
        trace.advice = advise(kernel, curve, holdings, sites, sources.quote)
        trace.conclusions += _largest_holder(holdings)


def _add_loops(caller: Caller, trace: Trace, survey: LoopSurvey) -> None:
    loops, lds, global_rows = survey.loops, survey.lds_accesses, survey.global_accesses
    if text := advice_on_conflicts(lds, has_main_loop=survey.main is not None):
        trace.advice.append(Advice(text, ("bank_conflict",)))
    trace.advice += [Advice(text, ()) for text in advice_on_loops(loops, lds, global_rows)]
    trace.conclusions += filter(None, [main_loop_in_words(loops)])
    if not caller.lists_everything:
        loops, lds, global_rows, notes = shortened(loops, lds, global_rows)
        trace.notes += notes
    trace.loops, trace.lds_accesses, trace.global_accesses = loops, lds, global_rows


def kernels_to_survey(kernels: list[Kernel]) -> list[Kernel]:
    """A few of those with private memory, from the worst to the mildest, for one GPU."""
    affected = sorted(filter(uses_private_memory, kernels), key=badness)
    affected = [kernel for kernel in affected if kernel.arch == affected[0].arch]
    if len(affected) <= _KERNELS_SURVEYED:
        return affected
    last = _KERNELS_SURVEYED - 1
    return [affected[(len(affected) - 1) * step // last] for step in range(_KERNELS_SURVEYED)]


def trace_several(
    caller: Caller, surveyed: Sequence[tuple[Kernel, list[FunctionCode]]], sources: LineTexts
) -> Trace:
    """The lines of their private memory, in which a cause that they share is one row."""
    accesses = [one for kernel, functions in surveyed for one in accesses_of(kernel, functions)]
    sites = sites_of(accesses, SPILL_KINDS + SCRATCH_KINDS)
    trace = Trace()
    _add_lines(caller, trace, sites, sources, kernels=len(surveyed))
    if text := on_variables(sites, sources.quote):
        trace.advice.append(Advice(text, ()))
    if not sites:
        trace.conclusions.append("No instruction of them spills or uses scratch.")
    return trace


def _add_lines(
    caller: Caller, trace: Trace, sites: list[Site], sources: LineTexts, kernels: int | None = None
) -> None:
    spills = [site for site in sites if site.kind in SPILL_KINDS]
    others = [site for site in sites if site.kind in SCRATCH_KINDS]
    trace.spill_lines = line_rows(caller, spills, sources, counts_kernels=bool(kernels))
    trace.scratch_lines = line_rows(caller, others, sources, counts_kernels=bool(kernels))
    if left_out := len(sites) - len(trace.spill_lines) - len(trace.scratch_lines):
        trace.notes.append(f"Not listed: {plural(left_out, 'more line')} with fewer accesses.")
    # Memory is what costs, so spills into registers are named only if there is nothing else.
    cause = cause_of_variables(others)
    if spills and spills[0].line != NO_LINE and (spills[0].kind == "vgpr" or not cause):
        where = _place([spills[0].line], spills[0], kernels)
        trace.conclusions.append(f"The costliest {_SPILLS[spills[0].kind]} are at {where}.")
    if cause:
        where = _place([site.innermost for site in cause], cause[-1], kernels)
        trace.conclusions.append(f"Scratch that is no spill comes from {where}.")


def _place(lines: list[str], site: Site, kernels: int | None) -> str:
    text = " and ".join(map(os.path.basename, lines))
    return f"{text}, in {site.kernels} of the {kernels} traced" if kernels else text


def _largest_holder(holdings: list[Holding]) -> list[str]:
    known = [one for one in holdings if one.location != NO_LINE and one.registers]
    if not known:
        return []
    peak, line = sum(one.registers for one in holdings), os.path.basename(known[0].location)
    return [f"{line} holds {known[0].registers} of the {peak} registers at the peak."]


def hazards_with_lines(kernel: Kernel, functions: list[FunctionCode]) -> list[HazardRow]:
    """`functions` are from the compile that gave `kernel`, so their instructions' numbers agree."""
    by_symbol = {code.symbol: code for code in functions}
    rows = hazard_rows(kernel, "hazard")
    for row in rows:
        if code := by_symbol.get(row.callee or kernel.kernel):
            places = (bisect_right(code.numbers, at) - 1 for at in (row.load_at, row.use_at))
            row.load_line, row.use_line = map(code.line_near, places)
    return rows
