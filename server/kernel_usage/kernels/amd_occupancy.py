"""The occupancy model for AMD GPUs: what limits a kernel, and how far the next wave is.

It is LLVM's, but with LDS given out in granules. The hardware always did that, and LLVM counts so
only after clang 22.

Each resource allows some waves, and the least of those numbers counts. VGPRs allow the register
file divided by the effective VGPRs, rounded up to the granule. On gfx9, up to 80 SGPRs allow 10
waves, 88 allow 9, 100 allow 8, and more allow 7. LDS, wave slots and barriers each allow some
workgroups, whose waves are divided among the SIMDs. An upper bound from `amdgpu-waves-per-eu` is
inferred when nothing else explains the compiler's figure.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import lru_cache
from math import ceil
from typing import NamedTuple

from kernel_usage.model.gpus import AmdGpu, amd_gpu, round_up
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.words import plural

_SGPR_STEPS = {10: 80, 9: 88, 8: 100}  # waves: the most SGPRs that allow them, on gfx9
_MOST_SGPRS = 108
_USUAL_SIZE = 256


class Usage(NamedTuple):
    """None is unknown, and then limits nothing. `vgprs` is the effective count."""

    vgprs: int
    sgprs: int | None = None
    lds: int | None = None
    workgroup_size: int | None = None
    waves_per_eu: int | None = None
    has_agprs: bool = False  # then `vgprs` is more than the VGPRs alone, and advice must say so


@dataclass(frozen=True)
class Explanation:
    """Why the occupancy is what it is, what must go for one more wave, and what is to spare."""

    occupancy: int
    limiters: list[str] | None  # empty at the maximum; None where they cannot be told
    next_wave: str | None
    to_cut: dict[str, int] = field(default_factory=dict)
    headroom: dict[str, int] = field(default_factory=dict)


def limits(gpu: AmdGpu, usage: Usage) -> dict[str, int]:
    """The waves per SIMD that each resource would allow by itself."""
    found = {"vgprs": gpu.waves_by_vgprs(usage.vgprs)}
    if gpu.sgprs_limit_waves and usage.sgprs is not None:
        found["sgprs"] = next((w for w, most in _SGPR_STEPS.items() if usage.sgprs <= most), 7)
    if usage.workgroup_size:
        waves = _waves_in_workgroup(gpu, usage.workgroup_size)
        slots = gpu.simds * gpu.max_waves // waves
        groups = min(slots, gpu.barriers) if waves > 1 else slots
        found["workgroup_size"] = ceil(groups * waves / gpu.simds)
        if usage.lds:
            groups = gpu.lds_pool // round_up(usage.lds, gpu.lds_granule)
            found["lds"] = ceil(groups * waves / gpu.simds)
    if usage.waves_per_eu:
        found["waves_per_eu"] = usage.waves_per_eu
    return {name: max(1, min(waves, gpu.max_waves)) for name, waves in found.items()}


def occupancy_up_to_clang_22(gpu: AmdGpu, usage: Usage) -> int:
    """These compilers count LDS by the byte, and so may report more waves than will run."""
    return min(limits(replace(gpu, lds_granule=1), usage).values())


def limits_after_clang_22(gpu: AmdGpu, usage: Usage) -> dict[str, int]:
    """Later compilers count SGPRs in blocks of 16, with one more block for the trap handler."""
    found = limits(gpu, usage)
    if "sgprs" in found:
        found["sgprs"] = min(gpu.max_waves, 800 // (round_up(usage.sgprs or 0, 16) + 16))
    return found


def explain(gpu: AmdGpu, usage: Usage) -> Explanation:
    """The model's own answer for these resources."""
    found = limits(gpu, usage)
    waves = min(found.values())
    headroom = {
        name: max(0, most - getattr(usage, name)) for name, most in _most(gpu, usage, waves).items()
    }
    if waves == gpu.max_waves:
        return Explanation(waves, [], None, headroom=headroom)
    limiters = [name for name, allowed in found.items() if allowed == waves]
    if "waves_per_eu" in limiters:
        return Explanation(waves, limiters, "raise the waves-per-eu maximum", headroom=headroom)
    if "workgroup_size" in limiters:
        return Explanation(waves, limiters, "change the workgroup size", headroom=headroom)

    most = {name: top for name, top in _most(gpu, usage, waves + 1).items() if name in limiters}
    to_cut = {name: getattr(usage, name) - top for name, top in most.items()}
    after_cuts = usage._replace(
        vgprs=most.get("vgprs", usage.vgprs),
        sgprs=most.get("sgprs", usage.sgprs),
        lds=most.get("lds", usage.lds),
    )
    reached = min(limits(gpu, after_cuts).values())
    return Explanation(
        waves, limiters, _advice(gpu, usage, to_cut, waves, reached), to_cut, headroom
    )


def _advice(gpu: AmdGpu, usage: Usage, to_cut: dict[str, int], waves: int, reached: int) -> str:
    """A sentence such as "3 VGPRs fewer gives 4 waves"."""
    nouns = {"vgprs": "effective VGPR" if usage.has_agprs else "VGPR", "sgprs": "SGPR"}
    cuts = " and ".join(
        f"{count:,} B less LDS" if name == "lds" else f"{plural(count, nouns[name])} fewer"
        for name, count in to_cut.items()
    )
    if usage.workgroup_size is not None:
        return f"{cuts} gives {reached} waves"
    at_usual_size = limits(gpu, usage._replace(workgroup_size=_USUAL_SIZE))
    lds_would_hold_it = at_usual_size.get("lds", reached) <= waves
    doubt = f"; at {_USUAL_SIZE}, LDS holds it too" if lds_would_hold_it else ""
    return f"{cuts} gives up to {reached} waves (workgroup size unknown{doubt})"


def resident_workgroups(gpu: AmdGpu, waves: int, workgroup_size: int) -> int:
    """Hardware runs whole workgroups, so one more wave per SIMD may add none."""
    return waves * gpu.simds // _waves_in_workgroup(gpu, workgroup_size)


def gpu_of(kernel: Kernel) -> AmdGpu | None:
    """The limits of the kernel's GPU in the kernel's mode, if the GPU is known."""
    return amd_gpu(kernel.arch, kernel.wavefront_size, kernel.cu_mode)


def explain_kernel(kernel: Kernel) -> Explanation | None:
    """Explains the compiler's occupancy, and says so where the model gives another."""
    gpu, usage, reported = gpu_of(kernel), _usage(kernel), kernel.occupancy
    if gpu is None or usage is None or reported is None:
        return None
    model = explain(gpu, usage)
    if model.occupancy == reported:
        return model
    if reported > model.occupancy and is_lds_counted_short(kernel):
        assert usage.lds
        taken = f"LDS is given out as {round_up(usage.lds, gpu.lds_granule):,} B"
        why = f"{taken}, so only {plural(model.occupancy, 'wave')} will run; {model.next_wave}"
        return replace(model, occupancy=reported, next_wave=why)
    if reported > model.occupancy:
        size = f" at {usage.workgroup_size} threads" if usage.workgroup_size else ""
        why = f"the model gives {model.occupancy} waves{size}; the compiler counts its best case"
        return Explanation(reported, None, why)
    if usage.workgroup_size is None:
        suspects = ["LDS"] if usage.lds else []
        suspects += ["wave64"] if gpu.has_wave64_and_cu_modes else []
        held_by = ", ".join([*suspects, "workgroup size or waves-per-eu"])
        return Explanation(reported, None, f"held by {held_by}; a log cannot tell which")
    newer = [name for name, waves in limits_after_clang_22(gpu, usage).items() if waves == reported]
    if newer:
        return Explanation(reported, newer, f"use less: {' and '.join(newer)} count rounded up")
    return explain(gpu, usage._replace(waves_per_eu=reported))


def is_lds_counted_short(kernel: Kernel) -> bool:
    """Whether the compiler reports more waves than will run, as it did not round the LDS up."""
    gpu, usage = gpu_of(kernel), _usage(kernel)
    if not (gpu and usage and usage.lds and usage.lds % gpu.lds_granule and kernel.occupancy):
        return False
    return _model_occupancy(gpu, usage) < kernel.occupancy <= occupancy_up_to_clang_22(gpu, usage)


def occupancy_with(kernel: Kernel, threads: int, dynamic_lds: int = 0) -> int | None:
    """At a launch. The compiler's figure is that of the best size which the launch bounds allow."""
    gpu, usage = gpu_of(kernel), _usage(kernel)
    if gpu is None or usage is None or usage.lds is None:
        return None
    waves = _model_occupancy(
        gpu, usage._replace(workgroup_size=threads, lds=usage.lds + dynamic_lds)
    )
    return min(waves, kernel.occupancy or waves)


def derive_occupancy(kernel: Kernel) -> None:
    """Sets a missing occupancy from the model and marks it as derived. Binaries store none."""
    gpu, usage = gpu_of(kernel), _usage(kernel)
    if kernel.occupancy is None and gpu and usage and usage.workgroup_size:
        kernel.occupancy, kernel.derived = _model_occupancy(gpu, usage), ("occupancy",)


@lru_cache(maxsize=1 << 14)
def _model_occupancy(gpu: AmdGpu, usage: Usage) -> int:
    return min(limits(gpu, usage).values())


def _usage(kernel: Kernel) -> Usage | None:
    if kernel.effective_vgprs is None:
        return None
    return Usage(
        kernel.effective_vgprs,
        kernel.total_sgprs,
        kernel.lds_size,
        kernel.workgroup_size,
        has_agprs=bool(kernel.agprs),
    )


def _waves_in_workgroup(gpu: AmdGpu, size: int) -> int:
    return ceil(size / gpu.wave_size)


def _most(gpu: AmdGpu, usage: Usage, waves: int) -> dict[str, int]:
    """The most of each resource that still allows this many waves."""
    most = {"vgprs": gpu.vgprs_for_waves(waves)}
    if gpu.sgprs_limit_waves and usage.sgprs is not None:
        most["sgprs"] = _SGPR_STEPS.get(waves, _MOST_SGPRS)
    if usage.workgroup_size and usage.lds is not None:
        groups = (waves - 1) * gpu.simds // _waves_in_workgroup(gpu, usage.workgroup_size) + 1
        share = gpu.lds_pool // groups // gpu.lds_granule * gpu.lds_granule
        most["lds"] = min(share, gpu.lds_per_workgroup)
    return most


def most_threads_if_too_few(kernel: Kernel) -> int | None:
    """The largest workgroup that its registers allow, if it is declared for a larger one."""
    gpu, size, used = gpu_of(kernel), kernel.workgroup_size, kernel.effective_vgprs
    if not gpu or not size or not used:
        return None
    waves = gpu.waves_by_vgprs(max(used, kernel.allocated_vgprs or 0))
    return None if resident_workgroups(gpu, waves, size) else waves * gpu.simds * gpu.wave_size
