"""The questions that a report can focus on, and the words that ask them."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from kernel_usage.analysis.amd_occupancy import gpu_of
from kernel_usage.analysis.overview import badness, plural
from kernel_usage.model.errors import UsageError
from kernel_usage.model.gpus import nvidia_gpu
from kernel_usage.model.kernel import Evidence, Kernel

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


def _is_below_maximum(kernel: Kernel) -> bool:
    gpu = gpu_of(kernel)
    return gpu is None or (kernel.occupancy or 0) < gpu.max_waves


def _is_short_of_registers(kernel: Kernel) -> bool:
    gpu = gpu_of(kernel)
    caps_waves = gpu is None or gpu.waves_by_vgprs(kernel.effective_vgprs or 0) < gpu.max_waves
    return caps_waves or bool(kernel.vgpr_spill)


def _caps_warps(kernel: Kernel) -> bool:
    gpu = nvidia_gpu(kernel.arch)
    caps_warps = gpu is None or (kernel.registers or 0) * 32 * gpu.max_warps > 65536
    return caps_warps or bool(kernel.spill_stores)


@dataclass(frozen=True)
class Focus:
    figure: str
    verb: str
    test: Callable[[Kernel], bool] | None = None  # by default, the figure is not 0
    verb_without_gpu: str | None = None

    def affected(self, kernels: list[Kernel]) -> list[Kernel]:
        """Worst first."""
        known = [kernel for kernel in kernels if getattr(kernel, self.figure) is not None]
        hit = filter(self.test or (lambda kernel: getattr(kernel, self.figure)), known)
        sign = 1 if self.figure == "occupancy" else -1
        return sorted(hit, key=lambda k: (sign * getattr(k, self.figure), badness(k)))

    def headline(self, evidence: Evidence, affected: list[Kernel]) -> str:
        kernels = evidence.kernels
        unknown = sum(getattr(kernel, self.figure) is None for kernel in kernels)
        has_gpu = all(gpu_of(kernel) or nvidia_gpu(kernel.arch) for kernel in kernels)
        verb = self.verb if has_gpu else self.verb_without_gpu or self.verb
        text = f"{len(affected):,} of {plural(len(kernels), 'kernel')} {verb}"
        if self.figure == "occupancy" and affected:
            low = sum((kernel.occupancy or 0) < 3 for kernel in affected)
            text += f"; {low:,} under 3 waves, and the lowest has {affected[0].occupancy}"
        if unknown:
            text += f"; for {unknown:,} it is unknown"
        elif not affected and not evidence.gaps:
            text += ": nothing is wrong here"
        return f"{'Partial: ' if evidence.gaps else ''}{text}."


_DYNAMIC_STACK = Focus("dynamic_stack", "have a dynamic stack")
_FOCUSES: dict[str, dict[FocusName, Focus]] = {
    "amd": {
        "vgpr_spill": Focus("vgpr_spill", "spill VGPRs"),
        "sgpr_spill": Focus("sgpr_spill", "spill SGPRs"),
        "scratch": Focus("scratch_size", "use scratch"),
        "occupancy": Focus(
            "occupancy", "run below maximum occupancy", _is_below_maximum, "have a known occupancy"
        ),
        "lds": Focus("lds_size", "use LDS"),
        "registers": Focus(
            "effective_vgprs",
            "use enough VGPRs to spill or lose waves",
            _is_short_of_registers,
            "have a known VGPR count",
        ),
        "dynamic_stack": _DYNAMIC_STACK,
    },
    "nvidia": {
        "vgpr_spill": Focus("spill_stores", "spill registers"),
        "scratch": Focus("stack_frame", "have a stack frame"),
        "lds": Focus("shared_memory", "use static shared memory"),
        **dict.fromkeys(
            ("registers", "occupancy"),
            Focus(
                "registers",
                "use enough registers to spill or lose warps",
                _caps_warps,
                "have a known register count",
            ),
        ),
        "dynamic_stack": _DYNAMIC_STACK,
    },
}


def focus_of_request(request: str) -> FocusName | None:
    """None asks for the full report: the request names no topic, or several."""
    text, named = request.lower(), []
    for name, phrase in _PHRASES.items():
        text, count = re.subn(rf"\b(?:{phrase})\b", " ", text)
        named += [name] if count else []
    return named[0] if len(named) == 1 and not re.search(r"\bspill", text) else None


def find_focus(name: FocusName, evidence: Evidence) -> Focus:
    focuses = _FOCUSES[evidence.vendor]
    if name not in focuses:
        raise UsageError(f"NVIDIA kernels have no {name}. Use one of {', '.join(focuses)}.")
    if name == "registers" and any(k.vgprs and not k.effective_vgprs for k in evidence.kernels):
        return replace(focuses[name], figure="vgprs")
    return focuses[name]
