"""The occupancy that some resources would give."""

from typing import Annotated

from kernel_usage.answers.answer import Answer, Omittable
from kernel_usage.features.declaring import AtLeast, Group, tool
from kernel_usage.features.occupancy import nvidia
from kernel_usage.kernels import amd_occupancy as amd
from kernel_usage.model.errors import UsageError
from kernel_usage.model.gpus import AMD_GPUS, NVIDIA_GPUS, AmdGpu, NvidiaGpu, check_arch, chip
from kernel_usage.model.words import plural
from kernel_usage.runs.caller import Caller

_USUAL_SIZE = 256
_MOST_THREADS = 1024
_MOST_OF_ONE_KIND = 256  # where a GPU has AGPRs, of those and of VGPRs


class OccupancyAnswer(Answer):
    """`occupancy` is waves per SIMD on AMD, and the share of the warps on NVIDIA."""

    arch: str
    occupancy: int | float
    limiters: list[str]
    limits: dict[str, int]
    next_wave: str | None
    effective_vgprs: Omittable[int] = None
    to_cut: Omittable[dict[str, int]] = None
    headroom: Omittable[dict[str, int]] = None
    blocks_per_sm: Omittable[int] = None
    warps_per_sm: Omittable[int] = None
    percent: Omittable[float] = None
    best_block_size: Omittable[int] = None

    def facts(self, in_detail: bool) -> list[str]:
        """What the summary does not tell."""
        return self.named_values(
            "limits", "next_wave", "effective_vgprs", "headroom", "best_block_size"
        )


@tool("The occupancy that some registers and LDS would give", Group.WHAT_IF, is_read_only=True)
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
    registers: Annotated[int | None, "Same as `vgprs`", AtLeast(0)] = None,
    shared_memory: Annotated[int | None, "Same as `lds`", AtLeast(0)] = None,
    block_size: Annotated[int | None, "Same as `workgroup_size`", AtLeast(1)] = None,
) -> OccupancyAnswer:
    """Without a build: the occupancy that these resources give, and what limits it."""
    arch = check_arch(arch)
    count = _either(vgprs=vgprs, registers=registers)
    shared = (_either(lds=lds, shared_memory=shared_memory) or 0) + dynamic_lds
    size = _either(workgroup_size=workgroup_size, block_size=block_size)
    if count is None:
        raise UsageError("Give `vgprs` (on NVIDIA, `registers`): occupancy depends on it.")
    _at_most(size or 1, _MOST_THREADS, "threads in a workgroup", arch)
    if chip(arch) in NVIDIA_GPUS:
        if agprs or sgprs or waves_per_eu or wave64 or cu_mode:
            raise UsageError(f"{arch} has no AGPRs, SGPRs or wave settings. Leave them out.")
        answer = _on_nvidia(arch, NVIDIA_GPUS[chip(arch)], count, shared, size or _USUAL_SIZE)
    elif chip(arch) in AMD_GPUS:
        gpu = AMD_GPUS[chip(arch)].in_mode(64 if wave64 else None, cu_mode)
        has_agprs = gpu.agprs != "none"
        most_vgprs = _MOST_OF_ONE_KIND if has_agprs else gpu.vgprs_per_wave
        _at_most(count, most_vgprs, "VGPRs (AGPRs go in `agprs`)", arch)
        _at_most(agprs, _MOST_OF_ONE_KIND if has_agprs else 0, "AGPRs", arch)
        _at_most(shared, gpu.lds_per_workgroup, "B of LDS in a workgroup", arch)
        effective = gpu.effective_vgprs(count, agprs)
        threads = size or _USUAL_SIZE
        usage = amd.Usage(effective, sgprs, shared, threads, waves_per_eu, has_agprs=bool(agprs))
        answer = _on_amd(arch, gpu, usage)
    else:
        known = ", ".join(NVIDIA_GPUS if arch.startswith("sm_") else AMD_GPUS)
        raise UsageError(f"{arch} is not in the GPU table, which has {known}.")
    if size is None:
        assumed = f"{_USUAL_SIZE} threads were assumed. Give `workgroup_size` for others."
        answer.warnings.insert(0, assumed)
    return answer


def _on_amd(arch: str, gpu: AmdGpu, usage: amd.Usage) -> OccupancyAnswer:
    result = amd.explain(gpu, usage)
    waves, size, warnings = result.occupancy, usage.workgroup_size or 1, []
    later = min(amd.limits_after_clang_22(gpu, usage).values())
    if later < waves:
        warnings.append(f"Compilers after clang 22 round SGPRs up, and report {later}.")
    if (earlier := amd.occupancy_up_to_clang_22(gpu, usage)) > waves:
        warnings.append(
            f"LDS is given out in steps of {gpu.lds_granule:,} B. Clang 22 and earlier do not "
            f"count that, and report {earlier}."
        )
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
