"""A kernel from its metadata and its descriptor, as binaries and assembly files both carry them."""

from __future__ import annotations

import re
from typing import Any, Mapping

from kernel_usage.model.errors import UsageError
from kernel_usage.model.gpus import AMD_ARCH, AmdGpu, amd_gpu, round_up
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.kernel_checks import is_shape
from kernel_usage.parse.amd.descriptors import Descriptor, register_block

_COUNT_KEYS = (
    ".sgpr_count",
    ".vgpr_count",
    ".agpr_count",
    ".private_segment_fixed_size",
    ".sgpr_spill_count",
    ".vgpr_spill_count",
    ".group_segment_fixed_size",
    ".max_flat_workgroup_size",
    ".wavefront_size",
)
_SGPR_BLOCK = 8


def arch_of_target(target: str) -> str | None:
    """The architecture in a target's name: gfx90a:xnack- for amdgcn-amd-amdhsa--gfx90a:xnack-."""
    arch = re.search(rf"{AMD_ARCH}(?::\w+[+-])*", target)
    if arch is None and (version := re.search(r"\bamdgpu(\d\d?)(?:\.([0-9a-f]{1,2}))?-", target)):
        # After clang 23 the triple names it: amdgpu9.42 is gfx942, and amdgpu9.4 gfx9-4-generic.
        major, rest = version[1], version[2] or ""
        return (
            f"gfx{major}{rest}"
            if len(rest) == 2
            else f"gfx{major}-{rest}-generic".replace("--", "-")
        )
    return arch.group() if arch else None


def kernel_from_metadata(entry: Mapping[str, Any], arch: str | None, dynamic_lds: bool) -> Kernel:
    """The kernel that one entry of `amdhsa.kernels` describes."""
    counts = [
        count if type(count) is int and count >= 0 else _unknown(count)
        for count in map(entry.get, _COUNT_KEYS)
    ]
    sgprs, total, agprs, scratch, sgpr_spill, vgpr_spill, lds, workgroup, wavefront = counts
    dynamic_stack = entry.get(".uses_dynamic_stack")
    workgroup_mode = entry.get(".workgroup_processor_mode")
    shape = entry.get(".reqd_workgroup_size", ())
    kernel = Kernel(
        str(entry[".name"]),
        arch=arch,
        total_sgprs=sgprs,
        vgprs=total,
        agprs=agprs,
        effective_vgprs=total,
        scratch_size=scratch,
        dynamic_stack=bool(dynamic_stack) if dynamic_stack in (True, False) else None,
        sgpr_spill=sgpr_spill,
        vgpr_spill=vgpr_spill,
        lds_size=lds,
        workgroup_size=workgroup,
        workgroup_shape=shape if is_shape(shape) else (),
        wavefront_size=wavefront,
        cu_mode=not workgroup_mode if workgroup_mode in (True, False) else None,
        dynamic_lds=dynamic_lds or None,
    )
    if agprs and total:
        _derive_vgprs(kernel, total, agprs)
    return kernel


def _unknown(value: Any) -> int | None:
    """A count may be missing, or be a symbol that only the assembler could resolve."""
    if value is not None and not isinstance(value, str):
        raise UsageError("Its kernel metadata has a count that is no number. Build it again.")
    return None


def _derive_vgprs(kernel: Kernel, total: int, agprs: int) -> None:
    """The metadata has only the total, from which the VGPRs' own count follows in part."""
    gpu = amd_gpu(kernel.arch)
    if gpu is None or agprs > total:
        kernel.vgprs = None
    elif gpu.agprs == "unified":
        kernel.vgprs, kernel.approximate = total - agprs, ("vgprs",)
    elif total == agprs:
        kernel.approximate = ("vgprs",)


def apply_descriptor(kernel: Kernel, descriptor: Descriptor) -> None:
    """Corrects and completes the metadata's figures with those that the hardware is given."""
    if descriptor.lds_size is not None:
        kernel.lds_size = descriptor.lds_size
    if descriptor.scratch_size is not None:
        kernel.scratch_size = descriptor.scratch_size
    kernel.wavefront_size = descriptor.wavefront_size or kernel.wavefront_size
    kernel.takes_y = descriptor.takes_y
    if kernel.cu_mode is None:
        kernel.cu_mode = descriptor.cu_mode
    if kernel.dynamic_stack is None:
        kernel.dynamic_stack = descriptor.dynamic_stack

    gpu = amd_gpu(kernel.arch, kernel.wavefront_size)
    # Generators such as Tensile leave out the spill counts or the AGPRs, which LLVM never does.
    has_agprs = gpu is not None and gpu.agprs != "none"
    is_from_llvm = kernel.vgpr_spill is not None and (kernel.agprs is not None or not has_agprs)
    if descriptor.vgprs is not None:
        _apply_vgprs(kernel, descriptor, descriptor.vgprs, gpu, is_from_llvm)
    elif not is_from_llvm and kernel.effective_vgprs is not None:
        _mark_approximate(kernel, "vgprs", "effective_vgprs")  # the metadata could not be checked
    if descriptor.sgprs is not None and not is_from_llvm:
        _apply_sgprs(kernel, descriptor.sgprs, descriptor.is_rounded)


def _apply_vgprs(
    kernel: Kernel, descriptor: Descriptor, allocated: int, gpu: AmdGpu | None, is_from_llvm: bool
) -> None:
    declared = kernel.effective_vgprs
    block = register_block(gpu) if gpu else 1
    if declared is None:
        _take_vgprs(kernel, allocated, descriptor.first_agpr)
        if descriptor.is_rounded:
            _mark_approximate(kernel, "vgprs", "effective_vgprs")
    elif round_up(declared or 1, block) == round_up(allocated or 1, block):
        if kernel.agprs is None and descriptor.first_agpr:
            _take_vgprs(kernel, declared, descriptor.first_agpr)
    else:
        kernel.allocated_vgprs = allocated
        if not (is_from_llvm and allocated > declared and _is_padding(allocated, gpu)):
            _take_vgprs(kernel, allocated, descriptor.first_agpr)
            if descriptor.is_rounded:
                _mark_approximate(kernel, "vgprs")


def _is_padding(allocated: int, gpu: AmdGpu | None) -> bool:
    """To keep a kernel below a number of waves, LLVM allocates just too many VGPRs for it."""
    if gpu is None:
        return True
    return gpu.waves_by_vgprs(allocated - register_block(gpu)) > gpu.waves_by_vgprs(allocated)


def _take_vgprs(kernel: Kernel, total: int, first_agpr: int | None) -> None:
    kernel.effective_vgprs = kernel.vgprs = total
    kernel.approximate = ()
    if first_agpr is None:
        return
    kernel.vgprs, kernel.agprs = min(total, first_agpr), max(total - first_agpr, 0)
    if kernel.agprs:
        _mark_approximate(kernel, "vgprs", "agprs")  # the boundary is a multiple of 4


def _apply_sgprs(kernel: Kernel, allocated: int, is_rounded: bool) -> None:
    """Neither form is exact: a binary rounds up, and the directive leaves out VCC and the like."""
    least = allocated - _SGPR_BLOCK + 1 if is_rounded else allocated
    if kernel.total_sgprs is None or kernel.total_sgprs < least:
        kernel.total_sgprs = allocated
        _mark_approximate(kernel, "total_sgprs")


def _mark_approximate(kernel: Kernel, *figures: str) -> None:
    kernel.approximate = tuple(dict.fromkeys([*kernel.approximate, *figures]))
