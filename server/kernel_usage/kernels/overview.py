"""The counts of a report, and what must be said before them."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import Counter
from operator import attrgetter
from typing import Sequence

from kernel_usage.kernels.amd_occupancy import most_threads_if_too_few
from kernel_usage.kernels.stubs import is_empty
from kernel_usage.model.code import NO_CODE, OUR_FAULT
from kernel_usage.model.gpus import AMD_GPUS, NVIDIA_GPUS, amd_gpu, chip
from kernel_usage.model.kernel import Evidence, Kernel
from kernel_usage.model.words import plural

NO_KERNELS = (
    "No kernels were found. A log has them only if the units were really compiled (not up to date, "
    "not from ccache) with -Rpass-analysis=kernel-resource-usage, and standard error was captured. "
    "The flag must be on the libraries that hold the kernels too, and with -fgpu-rdc the figures "
    "exist only in the linked binary."
)
_NOT_SEARCHED = "an earlier version made this run or report, and kept no reason. Make it again"
CERTAIN_HAZARDS = "hazards that can give wrong results"
POSSIBLE_HAZARDS = "possible hazards"
TOO_WIDE = "too many registers for their workgroup size"
TROUBLES = {
    "amd": {
        "vgpr_spill": "VGPR spills",
        "sgpr_spill": "SGPR spills",
        "scratch_size": "scratch",
        "dynamic_stack": "a dynamic stack",
    },
    "nvidia": {
        "spill_stores": "register spills",
        "stack_frame": "a stack frame",
        "dynamic_stack": "a dynamic stack",
    },
}


def count_troubles(evidence: Evidence) -> dict[str, int | None]:
    """How many kernels have each trouble; None where no kernel's figure is known."""
    counts: dict[str, int | None] = {"kernels": len(evidence.kernels)}
    for figure in TROUBLES[evidence.vendor]:
        known = [value for value in map(attrgetter(figure), evidence.kernels) if value is not None]
        counts[figure.replace("_size", "")] = sum(map(bool, known)) if known else None
    if with_hazards := sum(1 for kernel in evidence.kernels if kernel.hazards):
        counts["hazards"] = with_hazards
    return counts


def count_waves(kernels: Sequence[Kernel]) -> dict[str, int]:
    """How many kernels have an occupancy of 1, 2, 3, and 4 or more."""
    waves = Counter(min(k.occupancy, 4) if k.occupancy else None for k in kernels)
    counts = {"1": waves[1], "2": waves[2], "3": waves[3], "4+": waves[4]}
    return {**counts, "unknown": waves[None]} if waves[None] else counts


def vgpr_buckets(evidence: Evidence) -> list[tuple[str, int, int]]:
    """(range of effective VGPRs, waves that it allows, kernels), given one known architecture."""
    gpu = amd_gpu(evidence.archs[0]) if len(evidence.archs) == 1 else None
    if gpu is None:
        return []
    tops, waves = zip(*gpu.cliffs())
    used = (k.effective_vgprs for k in evidence.kernels if k.effective_vgprs is not None)
    counts = Counter(min(bisect_left(tops, vgprs), len(tops) - 1) for vgprs in used)
    return [
        (f"{tops[step - 1] + 1 if step else 0}-{top}", waves[step], counts[step])
        for step, top in enumerate(tops)
    ]


def badness(kernel: Kernel) -> tuple[int, ...]:
    """Sorts the worst kernel first: by hazards, scratch, spills, and then occupancy."""
    return (
        -bool(kernel.certain_hazards) - bool(kernel.hazards),
        -(kernel.scratch_size or kernel.stack_frame or 0),
        -bool(kernel.dynamic_stack),
        -(kernel.vgpr_spill or kernel.spill_stores or 0),
        -(kernel.sgpr_spill or 0),
        kernel.occupancy or 0,
        -(kernel.effective_vgprs or kernel.registers or 0),
    )


def report_order(kernels: Sequence[Kernel]) -> list[Kernel]:
    """The hottest first where a profile tells that, and otherwise the worst."""
    return hottest_first(sorted(kernels, key=badness))


def hottest_first(kernels: Sequence[Kernel]) -> list[Kernel]:
    """Kernels without a time keep their order, at the end."""
    return sorted(kernels, key=lambda kernel: -(kernel.time_us or 0))


def share_of_time(kernels: Sequence[Kernel]) -> float | None:
    """Their part of a profile's time in kernels. None if none of them is from a profile."""
    shares = [kernel.time_share for kernel in kernels if kernel.time_share is not None]
    return min(round(sum(shares), 6), 1.0) if shares else None


def headline(evidence: Evidence) -> str:
    """A report's conclusion in one sentence."""
    kernels = evidence.kernels
    if not kernels and evidence.gaps:
        first_sentence = re.sub(r"(?<=\.) .*", "", evidence.gaps[0])
        return f"No kernels to report. {first_sentence}"
    if not kernels:
        return (
            f"Shard {evidence.shard} has no kernels."
            if evidence.shard
            else "No kernels were found."
        )
    subject = plural(len(kernels), "kernel")
    if evidence.archs:
        subject += f" on {', '.join(evidence.archs)}"
    sentence = f"{subject}: {_troubles_in_words(evidence)}{_occupancy_in_words(kernels)}."
    if share_of_time(kernels):
        hottest = hottest_first(kernels)[0]
        sentence += f" The hottest is {hottest.label}, with {hottest.time_share:.1%} of the time."
    sentence = f"Shard {evidence.shard}: {sentence}" if evidence.shard else sentence
    return f"Partial: {sentence}" if evidence.gaps else sentence


def hazards_in_words(kernels: Sequence[Kernel]) -> list[str]:
    """How many kernels have a certain hazard, and how many only possible ones, if any have."""
    affected = [kernel for kernel in kernels if kernel.hazards]
    certain = sum(1 for kernel in affected if kernel.certain_hazards)
    counts = {CERTAIN_HAZARDS: certain, POSSIBLE_HAZARDS: len(affected) - certain}
    return [f"{count:,} with {kind}" for kind, count in counts.items() if count]


def _troubles_in_words(evidence: Evidence) -> str:
    """The troubles that were found, or else those that are known to be absent."""
    _, *counts = count_troubles(evidence).values()
    troubles = dict(zip(TROUBLES[evidence.vendor].values(), counts))
    found = hazards_in_words(evidence.kernels)
    if too_wide := sum(1 for kernel in evidence.kernels if most_threads_if_too_few(kernel)):
        found.append(f"{too_wide:,} with {TOO_WIDE}")
    found += [f"{count:,} with {trouble}" for trouble, count in troubles.items() if count]
    unknown = sum(1 for kernel in evidence.kernels if kernel.unknown_figures())
    if unknown:
        found.append(f"{unknown:,} with unknown figures")
    if found:
        return ", ".join(found)
    absent = [trouble for trouble, count in troubles.items() if count == 0]
    return f"none has {', '.join(absent[:-1])} or {absent[-1]}"


def _occupancy_in_words(kernels: Sequence[Kernel]) -> str:
    """A stub for another wave size has the most waves, which would say nothing of the others."""
    working = [kernel for kernel in kernels if not is_empty(kernel)] or kernels
    waves = sorted({kernel.occupancy for kernel in working if kernel.occupancy})
    if not waves:
        return ""
    span = f"{waves[0]} to {waves[-1]}" if len(waves) > 1 else str(waves[0])
    stubs = len(kernels) - len(working)
    besides = f", not counting {stubs:,} with no vector code" if stubs else ""
    return f"; occupancy {span} waves per SIMD{besides}"


def caveats(evidence: Evidence) -> list[str]:
    """Everything that limits the trust in a report, the gravest first."""
    kernels = evidence.kernels
    said = [*evidence.gaps, *evidence.notes]
    if not kernels and not evidence.gaps and not evidence.notes:
        said.append(NO_KERNELS)
    unknown = [kernel for kernel in kernels if kernel.unknown_figures()]
    if unknown:
        said.append(
            f"Unknown figures in {plural(len(unknown), 'kernel')}, such as {unknown[0].label} "
            f"({', '.join(unknown[0].unknown_figures())}): the source has no number for them."
        )
    if unsearched := [k for k in kernels if k.code and k.hazards is None and k.vendor == "amd"]:
        reason = (unsearched[0].code or NO_CODE).get("hazards_unknown", _NOT_SEARCHED)
        said.append(
            f"Hazards are unknown in {plural(len(unsearched), 'kernel')}, such as "
            f"{unsearched[0].label}, because {reason}."
        )
    if open_to_races := [k for k in kernels if k.races_searched is False and k.hazards is not None]:
        reason = (open_to_races[0].code or NO_CODE).get("races_unknown", _NOT_SEARCHED)
        said.append(
            f"Races between waves are not ruled out in {plural(len(open_to_races), 'kernel')}, "
            f"such as {open_to_races[0].label}, because {reason}. `emulate` can tell."
        )
    said += _unknown_conflicts(kernels)
    if any(kernel.arch is None for kernel in kernels):
        said.append("The architecture is unknown, so what depends on it is left out. Give `arch`.")
    said += [
        f"{arch} is not in the GPU table: the compiler's figures stand, but effective VGPRs, "
        "limiters and cliffs cannot be derived."
        for arch in evidence.archs
        if chip(arch) not in AMD_GPUS and chip(arch) not in NVIDIA_GPUS
    ]
    for kind, how in (("derived", "derived, not the compiler's"), ("approximate", "approximate")):
        figures = Counter(figure for kernel in kernels for figure in getattr(kernel, kind))
        said += [f"{name} is {how}, in {plural(n, 'kernel')}." for name, n in figures.items()]
    return said


def _unknown_conflicts(kernels: list[Kernel]) -> list[str]:
    """Only where the user can help, or we are at fault. inspect_kernel gives every reason."""
    by_reason: dict[str, list[Kernel]] = {}
    for kernel in kernels:
        reason = (kernel.code or NO_CODE).get("why_ways_unknown", "")
        if "`workgroup`" in reason or reason.startswith(OUR_FAULT):
            by_reason.setdefault(reason.partition(":")[0], []).append(kernel)
    return [
        f"Bank conflicts are unknown in {plural(len(some), 'kernel')}, such as {some[0].label}, "
        f"because {(some[0].code or NO_CODE)['why_ways_unknown']}."
        for some in by_reason.values()
    ]
