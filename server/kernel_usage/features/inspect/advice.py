"""What to try on one kernel, put together from its own live registers and source lines."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kernel_usage.features.inspect.pressure import Curve, Holding
from kernel_usage.features.inspect.private_memory import Site, cause_of_variables
from kernel_usage.features.report.code_notes import spill_accesses
from kernel_usage.kernels.amd_occupancy import explain_kernel, gpu_of
from kernel_usage.kernels.kernel_code import NO_LINE
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.words import plural
from kernel_usage.parameters.names import wave_bound_of

_HOLDERS_NAMED = 3
_WORTH_NAMING = 0.2  # of the largest holder's size
_IDLE_WORTH_NAMING = 4

Quote = Callable[[str], str]  # a line as a sentence names it, with its text where that is known


@dataclass(frozen=True)
class Advice:
    """Some sentences, and the kinds of finding whose general advice they replace."""

    text: str
    findings: tuple[str, ...]


def advise(
    kernel: Kernel, curve: Curve, holdings: Sequence[Holding], sites: Sequence[Site], quote: Quote
) -> list[Advice]:
    """The most pressing first."""
    quote = _with_text_once(quote)
    advice = []
    if kernel.vgpr_spill:
        sentences = [
            _shortage(kernel, curve, sites),
            *_on_holders(holdings, quote),
            _on_spilled(holdings, quote),
            _on_fewer_waves(kernel, curve),
        ]
        kinds = ("spill", "spill_at_cap", "spill_full_file", "spill_to_agprs")
        advice.append(Advice(" ".join(filter(None, sentences)), kinds))
    if text := on_variables(sites, quote):
        advice.append(Advice(text, ("private_arrays", "unexplained_scratch")))
    if text := _on_sgpr_spills(sites, quote):
        advice.append(Advice(text, ("sgpr_spill",)))
    if not kernel.vgpr_spill and (text := _on_next_wave(kernel, curve, holdings, quote)):
        advice.append(Advice(text, ("over_cliff",)))
    return advice


def on_variables(sites: Sequence[Site], quote: Quote) -> str | None:
    """Names the lines that cause most of the private memory that is no spill."""
    cause = cause_of_variables(sites)
    if not cause:
        return None
    last = cause[-1]
    places = [quote(site.innermost) for site in cause]
    how = (
        f"written at {places[0]} and read at {places[1]}" if places[1:] else f"used at {places[0]}"
    )
    total = sum(site.accesses for site in sites if site.kind == "variable")
    sentences = [
        f"A variable in scratch is {how}: {sum(site.accesses for site in cause):,} of the "
        f"{total:,} accesses that are no spills."
    ]
    if last.other_lines:
        sentences.append(f"{last.other_lines + 1} lines have that inlined, so one edit serves all.")
    if last.is_indexed:
        sentences.append(
            "The address is computed at run time. Index it with constants, or use LDS."
        )
    elif last.uses_a_pointer:
        sentences.append(
            "It is reached through a generic pointer. Look for `volatile`, or for a pointer that "
            "may be either this variable's or another's."
        )
    elif any(site.callee for site in sites):
        sentences.append(
            "The address is fixed. If a call that was not inlined gets it, inline that."
        )
    else:
        sentences.append(
            "The address is fixed, so no index is at fault. Look there for a cast between types or "
            "a union, and build the value from its parts."
        )
    return " ".join(sentences)


def next_wave_limit(kernel: Kernel) -> int | None:
    """The most registers that allow one more wave; None if fewer registers would add none."""
    gpu, explained = gpu_of(kernel), explain_kernel(kernel)
    if gpu is None or explained is None or "vgprs" not in explained.to_cut:
        return None
    if gpu.agprs == "separate" and kernel.agprs:  # the limit is on each file, and not on their sum
        return None
    return gpu.vgprs_for_waves(explained.occupancy + 1)


def _with_text_once(quote: Quote) -> Quote:
    named: set[str] = set()

    def quote_once(location: str) -> str:
        text = os.path.basename(location) if location in named else quote(location)
        named.add(location)
        return text

    return quote_once


def _shortage(kernel: Kernel, curve: Curve, sites: Sequence[Site]) -> str:
    registers, spilled = curve.registers[curve.peak], curve.spilled[curve.peak]
    text = f"At the peak, {registers} values are in registers"
    text += f" and {spilled} more in scratch." if spilled else "."
    to_scratch = [site for site in sites if site.kind == "vgpr"]
    if not to_scratch and kernel.scratch_size == 0:
        return f"{text} Its spills stay in AGPRs, and cost only moves."
    if to_scratch and not any(site.in_loops for site in to_scratch):
        return f"{text} No spill is in a loop, so time it before you change anything."
    in_main_loop = kernel.code.get("spills_in_main_loop") if kernel.code else None
    if to_scratch and in_main_loop is not None and not spill_accesses(in_main_loop):
        return f"{text} No spill is in the main loop, so time it before you change anything."
    return text


def _on_holders(holdings: Sequence[Holding], quote: Quote) -> list[str]:
    known = [one for one in holdings if one.location != NO_LINE]
    if not known:
        return []
    by_size = sorted(known, key=lambda one: -one.values)[:_HOLDERS_NAMED]
    largest = [one for one in by_size if one.values >= by_size[0].values * _WORTH_NAMING]
    named = "; ".join(f"{one.values} from {quote(one.location)}" for one in largest)
    sentences = [f"Shrink the largest first: {named}."]
    idlest = max(known, key=lambda one: one.idle)
    if idlest.idle >= _IDLE_WORTH_NAMING:
        sentences.append(
            f"The loop never uses {idlest.idle} values from {quote(idlest.location)}: make them "
            "after it."
        )
    return sentences


def _on_spilled(holdings: Sequence[Holding], quote: Quote) -> str | None:
    known = (one for one in holdings if one.spilled and one.location != NO_LINE)
    most = max(known, key=lambda one: one.spilled, default=None)
    if most is None:
        return None
    return f"Of those in scratch, {most.spilled} are from {quote(most.location)}."


def _on_fewer_waves(kernel: Kernel, curve: Curve) -> str | None:
    gpu, values = gpu_of(kernel), curve.values(curve.peak)
    if gpu is None or not kernel.occupancy or not curve.spilled[curve.peak]:
        return None
    if values > gpu.vgprs_per_wave:
        return f"No launch bound can help, as a wave has {gpu.vgprs_per_wave} registers at most."
    waves = gpu.waves_by_vgprs(values)
    if waves >= kernel.occupancy:
        return None
    # All the waves of a workgroup are on one CU at the same time.
    largest_workgroup = waves * gpu.simds * gpu.wave_size
    how = wave_bound_of(kernel)
    if (kernel.workgroup_size or 0) > largest_workgroup:
        how = f"a workgroup of at most {largest_workgroup} threads"
    return (
        f"Or ask for {plural(waves, 'wave')} in place of {kernel.occupancy} ({how}), which "
        f"allows {gpu.vgprs_for_waves(waves)} registers for these {values}, and time both."
    )


def _on_sgpr_spills(sites: Sequence[Site], quote: Quote) -> str | None:
    spills = [site for site in sites if site.kind == "sgpr"]
    if not spills:
        return None
    total, in_loops = sum(s.accesses for s in spills), sum(s.in_loops for s in spills)
    if not in_loops:
        return f"None of the {total:,} lane moves of SGPR spills is in a loop, so they cost little."
    worst = max(spills, key=lambda site: site.in_loops)
    return (
        f"{in_loops:,} of the {total:,} lane moves of SGPR spills are in loops, {worst.in_loops:,} "
        f"of them at {quote(worst.line)}. Keep fewer uniform values, such as strides and "
        "conditions, live there."
    )


def _on_next_wave(
    kernel: Kernel, curve: Curve, holdings: Sequence[Holding], quote: Quote
) -> str | None:
    limit, peak = next_wave_limit(kernel), curve.registers[curve.peak]
    explained = explain_kernel(kernel)
    if limit is None or explained is None or explained.limiters != ["vgprs"]:
        return None  # fewer registers alone would gain nothing
    if peak <= limit:
        return (
            f"Only {peak} of its {kernel.effective_vgprs} registers are ever live at once, and one "
            f"more wave allows {limit}. Try a launch bound of one more wave, and keep it if "
            "nothing spills and it runs faster."
        )
    needed = f"One more wave allows {limit} registers, and {peak} are live at the peak."
    return " ".join([needed, *_on_holders(holdings, quote)])
