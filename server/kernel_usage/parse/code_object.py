"""A kernel from its entry in AMDGPU metadata, as binaries and assembly files both carry it."""

from __future__ import annotations

import re
from typing import Any, Mapping

from kernel_usage.model.gpus import AMD_ARCH, amd_gpu
from kernel_usage.model.kernel import Kernel


def arch_of_target(target: str) -> str | None:
    """gfx90a:xnack- for amdgcn-amd-amdhsa--gfx90a:xnack-."""
    arch = re.search(rf"{AMD_ARCH}(?::\w+[+-])*", target)
    return arch.group() if arch else None


def kernel_from_metadata(entry: Mapping[str, Any], arch: str | None, dynamic_lds: bool) -> Kernel:
    total, agprs = entry.get(".vgpr_count"), entry.get(".agpr_count")
    stack, workgroup_mode = entry.get(".uses_dynamic_stack"), entry.get(".workgroup_processor_mode")
    kernel = Kernel(
        str(entry[".name"]),
        arch=arch,
        total_sgprs=entry.get(".sgpr_count"),
        vgprs=total,
        agprs=agprs,
        effective_vgprs=total,
        scratch_size=entry.get(".private_segment_fixed_size"),
        dynamic_stack=None if stack is None else bool(stack),
        sgpr_spill=entry.get(".sgpr_spill_count"),
        vgpr_spill=entry.get(".vgpr_spill_count"),
        lds_size=entry.get(".group_segment_fixed_size"),
        workgroup_size=entry.get(".max_flat_workgroup_size"),
        wavefront_size=entry.get(".wavefront_size"),
        cu_mode=None if workgroup_mode is None else not workgroup_mode,
        dynamic_lds=dynamic_lds or None,
    )
    if agprs and total:
        # The metadata has only the total, from which the VGPRs' own count follows in part.
        gpu = amd_gpu(arch)
        if gpu is None:
            kernel.vgprs = None
        elif gpu.agprs == "unified":
            kernel.vgprs, kernel.approximate = total - agprs, ("vgprs",)
        elif total == agprs:
            kernel.approximate = ("vgprs",)
    return kernel
