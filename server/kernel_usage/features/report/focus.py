"""The questions that a report can focus on, and the words that ask them."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Literal

from kernel_usage.features.occupancy.nvidia import WARP
from kernel_usage.features.report.findings import HAZARD_KINDS, Finding, find
from kernel_usage.kernels.amd_occupancy import gpu_of
from kernel_usage.kernels.overview import badness
from kernel_usage.model.errors import UsageError
from kernel_usage.model.gpus import nvidia_gpu
from kernel_usage.model.kernel import Evidence, Kernel
from kernel_usage.model.words import plural

FocusName = Literal[
    "vgpr_spill", "sgpr_spill", "scratch", "occupancy", "lds", "registers", "dynamic_stack"
]

# In order: each phrase is taken out of the request before the next is looked for.
_PHRASES: dict[FocusName, str] = {
    "sgpr_spill": r"(sgprs?|scalar( registers?)?)[ _-]spill\w*|spill\w* (of )?(sgprs?|scalar\w*)",
    "vgpr_spill": r"(vgprs?|vector|reg|registers?)[ _-]spill\w*|spill\w* (of )?(vgprs?|registers?)",
    "dynamic_stack": r"dynamic[ _-]stack|alloca|recursion",
    "scratch": r"scratch|private memory|local memory|stack frame",
    "occupancy": r"occupancy|waves?|wavefronts?",
    "lds": r"lds|shared mem\w*|smem|local data share",
    "registers": r"registers?|[vas]gprs?",
}
_ASKS_FOR_SOME = re.compile(
    r"(?i)[<>=] ?\w|\b(?:than|over|under|above|below|least|most|beyond|exceed\w*|up to|top) \d"
    r"|\b\d+ ?(?:ki?b|bytes|b|waves?|[vas]gprs?|registers?|or (?:more|less|fewer))\b"
    r"|\b\d+(?:x\d+)+\b|\b(?:sort\w*|order\w* by|rank\w*)\b"
)
_LONGEST_QUOTE = 80
_GRAVITY = {"note": 0, "warning": 1, "serious": 2}
_REGISTERS_OF_AN_SM = 65536


def _is_below_maximum(kernel: Kernel) -> bool:
    gpu = gpu_of(kernel)
    return gpu is None or (kernel.occupancy or 0) < gpu.max_waves


def _is_short_of_registers(kernel: Kernel) -> bool:
    gpu = gpu_of(kernel)
    caps_waves = gpu is None or gpu.waves_by_vgprs(kernel.effective_vgprs or 0) < gpu.max_waves
    return caps_waves or bool(kernel.vgpr_spill)


def _caps_warps(kernel: Kernel) -> bool:
    gpu = nvidia_gpu(kernel.arch)
    caps_warps = gpu is None or (kernel.registers or 0) * WARP * gpu.max_warps > _REGISTERS_OF_AN_SM
    return caps_warps or bool(kernel.spill_stores)


@dataclass(frozen=True)
class Focus:
    """One question about kernels, and the words for its answer."""

    figure: str
    verb: str  # completes "3 of 8 kernels ..."
    findings: tuple[str, ...]  # the kinds of finding that belong to the question
    related_figures: tuple[str, ...] = ()  # a change in these bears on it too
    test: Callable[[Kernel], bool] | None = None  # by default, the figure is not 0
    verb_without_gpu: str | None = None
    spills: str | None = None  # the figure of spills, if `verb` is about registers short of that

    def affected(self, kernels: list[Kernel]) -> list[Kernel]:
        """The kernels that the question is about, the worst first."""
        known = [kernel for kernel in kernels if getattr(kernel, self.figure) is not None]
        hit = filter(self.test or attrgetter(self.figure), known)
        sign = 1 if self.figure == "occupancy" else -1
        return sorted(hit, key=lambda k: (sign * getattr(k, self.figure), badness(k)))

    def headline(self, evidence: Evidence, affected: list[Kernel]) -> str:
        """The answer. It claims nothing about other figures, but names what is graver in them."""
        kernels = evidence.kernels
        has_gpu = all(gpu_of(kernel) or nvidia_gpu(kernel.arch) for kernel in kernels)
        verb = self.verb if has_gpu else self.verb_without_gpu or self.verb
        text = f"{len(affected):,} of {plural(len(kernels), 'kernel')} {verb}"
        if self.spills and has_gpu:
            text = self._on_registers(kernels, affected)
        if self.figure == "occupancy" and affected:
            low = sum((kernel.occupancy or 0) < 3 for kernel in affected)
            text += f"; {low:,} under 3 waves, and the lowest has {affected[0].occupancy}"
        if unknown := sum(getattr(kernel, self.figure) is None for kernel in kernels):
            text += f"; for {unknown:,} it is unknown"
        if graver := self._graver_findings(kernels):
            listed = ", ".join(f"{found.count:,} with {found.rule.title}" for found in graver)
            text += f". Outside this focus: {listed}"
        return f"{'Partial: ' if evidence.gaps else ''}{text}."

    def _on_registers(self, kernels: list[Kernel], affected: list[Kernel]) -> str:
        """To spill is a fault, and to have many registers mostly a choice: so they stay apart."""
        assert self.spills is not None
        counts = [getattr(kernel, self.spills) for kernel in kernels]
        spilling = sum(map(bool, counts))
        held = sum(not getattr(kernel, self.spills) for kernel in affected)
        among = f"of {plural(len(kernels), 'kernel')}"
        if spilling:
            return f"{spilling:,} {among} spill, and {held:,} more {self.verb}"
        return f"{held:,} {among} {self.verb}{'' if None in counts else '; none spills'}"

    def _graver_findings(self, kernels: list[Kernel]) -> list[Finding]:
        """Hazards, and the warnings and worse that outweigh every finding within the focus."""
        findings = list(find(kernels))
        own = [found for found in findings if found.rule.kind in self.findings]
        gravest = max((_GRAVITY[found.rule.severity] for found in own), default=_GRAVITY["note"])
        return [
            found
            for found in findings
            if _GRAVITY[found.rule.severity] > gravest or found.rule.kind in HAZARD_KINDS
        ]


_SPILLS = ("spill_full_file", "spill_at_cap", "spill", "spill_to_agprs")
_SCRATCH = (*_SPILLS, "private_arrays", "unexplained_scratch", "idle_scratch")
_DYNAMIC_STACK = Focus("dynamic_stack", "have a dynamic stack", ("dynamic_stack",))
_NVIDIA_REGISTERS = Focus(
    "registers",
    "have too many registers for maximum occupancy",
    _SPILLS,
    related_figures=("spill_stores", "spill_loads"),
    test=_caps_warps,
    verb_without_gpu="have a known register count",
    spills="spill_stores",
)
_FOCUSES: dict[str, dict[FocusName, Focus]] = {
    "amd": {
        "vgpr_spill": Focus("vgpr_spill", "spill VGPRs", _SPILLS),
        "sgpr_spill": Focus("sgpr_spill", "spill SGPRs", ("sgpr_spill",)),
        "scratch": Focus("scratch_size", "use scratch", _SCRATCH),
        "occupancy": Focus(
            "occupancy",
            "run below maximum occupancy",
            ("low_occupancy", "over_cliff"),
            test=_is_below_maximum,
            verb_without_gpu="have a known occupancy",
        ),
        "lds": Focus("lds_size", "use LDS", ("lds_near_capacity",)),
        "registers": Focus(
            "effective_vgprs",
            "have too many VGPRs for maximum occupancy",
            (*_SPILLS, "over_cliff"),
            related_figures=("vgprs", "agprs", "total_sgprs", "vgpr_spill"),
            test=_is_short_of_registers,
            verb_without_gpu="have a known VGPR count",
            spills="vgpr_spill",
        ),
        "dynamic_stack": _DYNAMIC_STACK,
    },
    "nvidia": {
        "vgpr_spill": Focus("spill_stores", "spill registers", _SPILLS, ("spill_loads",)),
        "scratch": Focus("stack_frame", "have a stack frame", _SCRATCH),
        "lds": Focus("shared_memory", "use static shared memory", ("shared_near_capacity",)),
        "registers": _NVIDIA_REGISTERS,
        "occupancy": _NVIDIA_REGISTERS,
        "dynamic_stack": _DYNAMIC_STACK,
    },
}


def focus_of_request(request: str) -> FocusName | None:
    """None asks for the full report: the request names no topic, or several."""
    topics = _topics(request)
    return topics[0] if len(topics) == 1 else None


def request_warnings(request: str) -> list[str]:
    """What a request asks for that its answer does not do. A request can only pick a focus."""
    quoted = repr(" ".join(request.split())[:_LONGEST_QUOTE])
    if _ASKS_FOR_SOME.search(request):
        return [
            f"The request {quoted} was not understood in full: no limit, order or parameter in "
            "it was applied. Give that as `where`, such as 'vgprs > 100', or as `sort`."
        ]
    return []


def _topics(request: str) -> list[FocusName | None]:
    """None stands for spills in general, which have no focus of their own."""
    text = request.lower()
    topics: list[FocusName | None] = []
    for name, phrase in _PHRASES.items():
        text, count = re.subn(rf"\b(?:{phrase})\b", " ", text)
        topics += [name] if count else []
    return [*topics, None] if re.search(r"\bspill", text) else topics


def find_focus(name: FocusName, evidence: Evidence) -> Focus:
    """The focus of this name for the source's vendor."""
    focus = focus_for(name, evidence.vendor)
    # Without a GPU, the effective count of a kernel with AGPRs is unknown, but its VGPRs are not.
    if name == "registers" and any(k.vgprs and not k.effective_vgprs for k in evidence.kernels):
        return replace(focus, figure="vgprs")
    return focus


def focus_for(name: FocusName, vendor: str) -> Focus:
    """Refuses a name that the vendor lacks."""
    focuses = _FOCUSES[vendor]
    if name not in focuses:
        raise UsageError(f"NVIDIA kernels have no {name}. Use one of {', '.join(focuses)}.")
    return focuses[name]
