"""What an expert would point out, worst first, each with its evidence and what to try."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from kernel_usage.analysis.amd_occupancy import explain_kernel, gpu_of, resident_workgroups
from kernel_usage.analysis.nvidia_occupancy import MOST_REGISTERS
from kernel_usage.analysis.overview import badness
from kernel_usage.model.gpus import nvidia_gpu
from kernel_usage.model.kernel import Kernel

Severity = Literal["serious", "warning", "note"]

_NEAR_CAPACITY = 0.9


@dataclass(frozen=True)
class Rule:
    kind: str
    severity: Severity
    title: str
    evidence: Callable[[Kernel], str | None]  # None where the rule does not apply
    advice: str
    order: Callable[[Kernel], Any] = badness


@dataclass(frozen=True)
class Finding:
    rule: Rule
    count: int
    worst: Kernel


def find(kernels: list[Kernel]) -> Iterator[Finding]:
    for rule in _RULES[kernels[0].vendor] if kernels else ():
        hit = list(filter(rule.evidence, kernels))
        if hit:
            yield Finding(rule, len(hit), min(hit, key=rule.order))


def _spill_cause(kernel: Kernel) -> str:
    gpu, used = gpu_of(kernel), kernel.effective_vgprs
    if kernel.scratch_size == 0 and kernel.agprs:
        return "agprs"
    if gpu is None or used is None:
        return "unknown"
    is_full = used >= gpu.vgprs_per_wave or (gpu.agprs == "unified" and used > gpu.vgpr_file // 2)
    return "full" if is_full else "cap"


def _spills(cause: str) -> Callable[[Kernel], str | None]:
    def evidence(kernel: Kernel) -> str | None:
        if not kernel.vgpr_spill or _spill_cause(kernel) != cause:
            return None
        text = f"{kernel.vgpr_spill} spills, {kernel.scratch_size} B scratch"
        gpu = gpu_of(kernel)
        if gpu and cause != "unknown":
            text += f", {kernel.effective_vgprs} of {gpu.vgprs_per_wave} registers"
        if kernel.code and cause != "agprs":
            looped = kernel.code["spills_in_loops"]
            text += f", {looped.get('stores', 0) + looped.get('loads', 0)} spill accesses in loops"
        return text

    return evidence


def _private_arrays(kernel: Kernel) -> str | None:
    if not kernel.scratch_size or kernel.vgpr_spill != 0 or kernel.dynamic_stack:
        return None
    if kernel.code and not kernel.code["mix"].get("scratch"):
        return None
    accesses = f" in {kernel.code['mix']['scratch']} instructions" if kernel.code else ""
    return f"{kernel.scratch_size} B scratch{accesses}, no VGPR spills"


def _idle_scratch(kernel: Kernel) -> str | None:
    is_plain = kernel.scratch_size and kernel.vgpr_spill == 0 and not kernel.dynamic_stack
    return f"{kernel.scratch_size} B scratch" if is_plain and not _private_arrays(kernel) else None


def _share_of(used: int | None, capacity: int) -> str | None:
    is_near = used and used >= _NEAR_CAPACITY * capacity
    return f"{used:,} of {capacity:,} B" if is_near else None


def _lds_near_capacity(kernel: Kernel) -> str | None:
    gpu = gpu_of(kernel) if kernel.lds_size else None
    return _share_of(kernel.lds_size, gpu.lds_per_workgroup) if gpu else None


def _just_over_cliff(kernel: Kernel) -> str | None:
    gpu, waves = gpu_of(kernel), kernel.occupancy
    # From half the maximum up, one more wave hides little more latency.
    if not gpu or not waves or waves > gpu.max_waves // 2 or kernel.vgpr_spill:
        return None
    if (kernel.effective_vgprs or 0) - gpu.vgprs_for_waves(waves + 1) not in range(1, 9):
        return None
    explained = explain_kernel(kernel)
    if explained is None or explained.limiters != ["vgprs"]:
        return None
    size = kernel.workgroup_size
    if size and resident_workgroups(gpu, waves + 1, size) == resident_workgroups(gpu, waves, size):
        return None
    return f"{kernel.effective_vgprs} effective VGPRs; {explained.next_wave}"


def _low_occupancy(kernel: Kernel) -> str | None:
    if not kernel.occupancy or kernel.occupancy >= 3:
        return None
    matrix = f", {kernel.code['mix'].get('matrix', 0)} matrix instructions" if kernel.code else ""
    return f"occupancy {kernel.occupancy}{matrix}"


def _nvidia_spills(is_full: bool) -> Callable[[Kernel], str | None]:
    return lambda k: (
        f"{k.spill_stores} B stored, {k.spill_loads} B loaded, {k.registers} registers"
        if k.spill_stores and is_full == ((k.registers or 0) >= MOST_REGISTERS - 1)
        else None
    )


def _shared_near_capacity(kernel: Kernel) -> str | None:
    gpu = nvidia_gpu(kernel.arch)
    return _share_of(kernel.shared_memory, gpu.shared_per_block) if gpu else None


_DYNAMIC_STACK = Rule(
    "dynamic_stack",
    "serious",
    "a dynamic stack",
    lambda kernel: "stack size unknown at compile time" if kernel.dynamic_stack else None,
    "It can overflow at run time. Remove the recursion, indirect call or alloca.",
)
_AT_CAP = "spills at a register cap"
_FULL = "spills from a full register file"
_SHRINK = "No bound can give more: shrink the tile per thread, the unrolling or the prefetch depth."
_PRIVATE = "An array or struct lives in memory. Index it with constants, and inline calls."

_RULES = {
    "amd": (
        _DYNAMIC_STACK,
        Rule("spill_full_file", "serious", _FULL, _spills("full"), _SHRINK),
        Rule(
            "spill_at_cap",
            "serious",
            _AT_CAP,
            _spills("cap"),
            "Launch bounds cap its registers. Ask for fewer waves (kBlockPerCu) or a smaller "
            "workgroup, and time both.",
        ),
        Rule("spill", "serious", "VGPR spills", _spills("unknown"), "Give `arch` to learn why."),
        Rule("private_arrays", "warning", "scratch but no spills", _private_arrays, _PRIVATE),
        Rule(
            "lds_near_capacity",
            "warning",
            "LDS near capacity",
            _lds_near_capacity,
            "Padding or a larger tile will not fit. lds_budget gives the largest K.",
            lambda kernel: -(kernel.lds_size or 0),
        ),
        Rule(
            "sgpr_spill",
            "warning",
            "SGPR spills",
            lambda kernel: f"{kernel.sgpr_spill} spills" if kernel.sgpr_spill else None,
            "They go to VGPR lanes, which is cheap outside loops. Keep fewer arguments live.",
            lambda kernel: -(kernel.sgpr_spill or 0),
        ),
        Rule(
            "spill_to_agprs",
            "note",
            "spills that stay in AGPRs",
            _spills("agprs"),
            "They cost register moves and no memory. Act only if they lie in the main loop.",
        ),
        Rule(
            "over_cliff",
            "note",
            "VGPRs just over an occupancy cliff",
            _just_over_cliff,
            "Try a launch bound of one more wave; keep it if nothing spills and it runs faster.",
            lambda kernel: kernel.occupancy,
        ),
        Rule(
            "low_occupancy",
            "note",
            "fewer than 3 waves",
            _low_occupancy,
            "That can be right if it is matrix-heavy. Act only if a profile shows exposed latency.",
            lambda kernel: (bool(kernel.code and kernel.code["matrix"]), kernel.occupancy),
        ),
        Rule(
            "idle_scratch",
            "note",
            "scratch that no instruction uses",
            _idle_scratch,
            "It is reserved at launch, but causes no memory traffic.",
        ),
    ),
    "nvidia": (
        _DYNAMIC_STACK,
        Rule("spill_full_file", "serious", _FULL, _nvidia_spills(is_full=True), _SHRINK),
        Rule(
            "spill_at_cap",
            "serious",
            _AT_CAP,
            _nvidia_spills(is_full=False),
            "Relax __launch_bounds__ or -maxrregcount, and time both.",
        ),
        Rule(
            "private_arrays",
            "warning",
            "a stack frame but no spills",
            lambda k: f"{k.stack_frame} B" if k.stack_frame and k.spill_stores == 0 else None,
            _PRIVATE,
        ),
        Rule(
            "shared_near_capacity",
            "warning",
            "shared memory near capacity",
            _shared_near_capacity,
            "A larger tile will not fit.",
        ),
    ),
}
