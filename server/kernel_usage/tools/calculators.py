"""The what-if tools, which need no source: occupancy and lds_budget."""

from typing import Annotated, NotRequired

from kernel_usage.analysis import amd_occupancy as amd
from kernel_usage.analysis import nvidia_occupancy as nvidia
from kernel_usage.analysis.lds_budget import fit_tile
from kernel_usage.analysis.overview import plural
from kernel_usage.model.errors import UsageError
from kernel_usage.model.gpus import AMD_GPUS, NVIDIA_GPUS, AmdGpu, NvidiaGpu, check_arch, chip
from kernel_usage.tools.answers import Answer
from kernel_usage.tools.arguments import AtLeast, Caller


class OccupancyAnswer(Answer):
    arch: str
    occupancy: int | float
    limiters: list[str]
    limits: dict[str, int]
    next_wave: str | None
    effective_vgprs: NotRequired[int]
    to_cut: NotRequired[dict[str, int]]
    headroom: NotRequired[dict[str, int]]
    blocks_per_sm: NotRequired[int]
    warps_per_sm: NotRequired[int]
    percent: NotRequired[float]
    best_block_size: NotRequired[int]


class LdsAnswer(Answer):
    fits: bool
    footprint: int
    budget: int
    capacity: int
    reason: str
    largest_k: int
    fits_on: list[str]


def occupancy(
    caller: Caller,
    arch: Annotated[str, "GPU, such as gfx942 or sm_90"],
    vgprs: Annotated[int | None, "VGPRs, or registers per thread", AtLeast(0)] = None,
    agprs: Annotated[int, "AGPRs", AtLeast(0)] = 0,
    sgprs: Annotated[int | None, "Total SGPRs", AtLeast(0)] = None,
    lds: Annotated[int | None, "Static LDS or shared bytes", AtLeast(0)] = None,
    dynamic_lds: Annotated[int, "Bytes added at launch", AtLeast(0)] = 0,
    workgroup_size: Annotated[int | None, "Threads; default 256", AtLeast(1)] = None,
    waves_per_eu: Annotated[int | None, "Upper bound, if any", AtLeast(1)] = None,
    wave64: Annotated[bool, "RDNA in wave64"] = False,
    cu_mode: Annotated[bool, "RDNA in CU mode"] = False,
    registers: Annotated[int | None, "Same as vgprs", AtLeast(0)] = None,
    shared_memory: Annotated[int | None, "Same as lds", AtLeast(0)] = None,
    block_size: Annotated[int | None, "Same as workgroup_size", AtLeast(1)] = None,
) -> OccupancyAnswer:
    """What-if, without a build: the occupancy that these resources give, what limits it, and what
    must go for one more wave (on NVIDIA, one more block)."""
    arch = check_arch(arch)
    count = _either(vgprs=vgprs, registers=registers)
    shared = (_either(lds=lds, shared_memory=shared_memory) or 0) + dynamic_lds
    size = _either(workgroup_size=workgroup_size, block_size=block_size)
    if count is None:
        raise UsageError("Give `vgprs` (on NVIDIA, `registers`): occupancy depends on it.")
    _at_most(size or 1, 1024, "threads in a workgroup", arch)
    if chip(arch) in NVIDIA_GPUS:
        if agprs or sgprs or waves_per_eu or wave64 or cu_mode:
            raise UsageError(f"{arch} has no AGPRs, SGPRs or wave settings. Leave them out.")
        answer = _on_nvidia(arch, NVIDIA_GPUS[chip(arch)], count, shared, size or 256)
    elif chip(arch) in AMD_GPUS:
        gpu = AMD_GPUS[chip(arch)].in_mode(64 if wave64 else None, cu_mode)
        _at_most(
            count,
            gpu.vgprs_per_wave if gpu.agprs == "none" else 256,
            "VGPRs (AGPRs go in `agprs`)",
            arch,
        )
        _at_most(agprs, 0 if gpu.agprs == "none" else 256, "AGPRs", arch)
        _at_most(shared, gpu.lds_per_workgroup, "B of LDS in a workgroup", arch)
        effective = gpu.effective_vgprs(count, agprs)
        answer = _on_amd(arch, gpu, amd.Usage(effective, sgprs, shared, size or 256, waves_per_eu))
    else:
        known = ", ".join(NVIDIA_GPUS if arch.startswith("sm_") else AMD_GPUS)
        raise UsageError(f"{arch} is not in the GPU table, which has {known}.")
    if size is None:
        answer["warnings"].insert(0, "256 threads were assumed. Give `workgroup_size` for others.")
    return answer


def lds_budget(
    caller: Caller,
    arch: Annotated[str, "GPU, such as gfx942"],
    tile: Annotated[str, "MxNxK"],
    dtype_a: Annotated[str, "Such as fp16, bf16, fp8"] = "fp16",
    dtype_b: Annotated[str | None, "Default: dtype_a"] = None,
    pipeline: Annotated[str, "Such as mem, compv3, compv4"] = "compv3",
    double_buffer: Annotated[bool, "Optional double buffering"] = False,
) -> LdsAnswer:
    """What-if, without a build: does a GEMM tile fit in LDS, by the rules of CK's dispatcher?"""
    arch = check_arch(arch)
    if arch.startswith("sm_"):
        raise UsageError("CK's dispatcher is for AMD GPUs. Give an `arch` such as gfx942.")
    fit = fit_tile(arch, tile, dtype_a, dtype_b or dtype_a, pipeline, double_buffer)
    fits = fit.footprint <= fit.budget
    unknown = f"{arch} is not in the GPU table, so it gets the smallest capacity."
    return LdsAnswer(
        summary=f"{tile} {dtype_a} {'fits' if fits else 'does not fit'} on {arch}: "
        f"{fit.footprint:,} of {fit.budget:,} B, without padding.",
        warnings=[] if chip(arch) in AMD_GPUS else [unknown],
        fits=fits,
        footprint=fit.footprint,
        budget=fit.budget,
        capacity=fit.capacity,
        reason=fit.why,
        largest_k=fit.largest_k,
        fits_on=fit.fits_on,
    )


def _on_amd(arch: str, gpu: AmdGpu, usage: amd.Usage) -> OccupancyAnswer:
    result = amd.explain(gpu, usage)
    waves, size, warnings = result.occupancy, usage.workgroup_size or 1, []
    later = min(amd.limits_after_clang_22(gpu, usage).values())
    if later < waves:
        warnings.append(f"Compilers after clang 22 round LDS and SGPRs up, and report {later}.")
    groups = amd.resident_workgroups(gpu, waves, size)
    if not groups:
        warnings.append(f"A workgroup of {size} threads does not fit: it cannot be launched.")
    elif result.to_cut and amd.resident_workgroups(gpu, waves + 1, size) == groups:
        warnings.append(f"Workgroups of {size} run whole, so one more wave alone adds none.")
    summary = f"{waves} of {gpu.max_waves} waves per SIMD on {arch}"
    if result.limiters:
        summary += f", limited by {' and '.join(result.limiters)}: {result.next_wave}"
    return OccupancyAnswer(
        summary=f"{summary}.",
        warnings=warnings,
        arch=arch,
        occupancy=waves,
        limiters=result.limiters or [],
        limits=amd.limits(gpu, usage),
        next_wave=result.next_wave,
        effective_vgprs=usage.vgprs,
        to_cut=result.to_cut,
        headroom=result.headroom,
    )


def _on_nvidia(
    arch: str, gpu: NvidiaGpu, registers: int, shared: int, size: int
) -> OccupancyAnswer:
    _at_most(registers, nvidia.MOST_REGISTERS, "registers per thread", arch)
    limits = nvidia.block_limits(gpu, registers, shared, size)
    blocks = min(limits.values())
    warps = blocks * nvidia.warps_in_block(size)
    percent = round(100 * warps / gpu.max_warps, 1)
    limiters = [name for name, allowed in limits.items() if allowed == blocks]
    return OccupancyAnswer(
        summary=f"{plural(blocks, 'block')} and {warps} of {gpu.max_warps} warps per SM "
        f"({percent:g}%) on {arch}, limited by {' and '.join(limiters)}.",
        warnings=[] if blocks else ["A block does not fit: it cannot be launched."],
        arch=arch,
        occupancy=round(warps / gpu.max_warps, 4),
        limiters=limiters,
        limits=limits,
        next_wave=nvidia.way_to_next_block(gpu, registers, shared, size),
        blocks_per_sm=blocks,
        warps_per_sm=warps,
        percent=percent,
        best_block_size=nvidia.best_block_size(gpu, registers, shared),
    )


def _either(**synonyms: int | None) -> int | None:
    values = set(synonyms.values()) - {None}
    if len(values) > 1:
        raise UsageError(f"`{'` and `'.join(synonyms)}` mean the same. Give one of them.")
    return values.pop() if values else None


def _at_most(value: int, most: int, what: str, arch: str) -> None:
    if value > most:
        raise UsageError(f"{arch} allows at most {most:,} {what}, not {value:,}.")
