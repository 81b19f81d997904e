"""Kernel descriptors, which tell the hardware what to allocate for a kernel.

A compiler writes the descriptor and the metadata from the same figures. In hand-written and
generated assembly they often differ, and then the descriptor is the one that counts.
"""

from __future__ import annotations

import re
import struct
from functools import lru_cache
from typing import NamedTuple

from kernel_usage.model.gpus import AmdGpu
from kernel_usage.parse.amd.expressions import Symbols

DESCRIPTOR_BYTES = 64
V2_DESCRIPTOR_BYTES = 256
_LAYOUT = struct.Struct("<II36xIIIH6x")
_V2_LAYOUT = struct.Struct("<60xII16xHH168x")

_BLOCK_START = re.compile(r'\.amdhsa_kernel[ \t]+"?([^\s";]+)')
_DIRECTIVE = re.compile(
    r"\.amdhsa_(next_free_[vs]gpr|accum_offset|(?:group|private)_segment_fixed_size"
    r"|wavefront_size32|workgroup_processor_mode|uses_dynamic_stack|system_vgpr_workitem_id)"
    r"[ \t]+([^\n;]+)"
)
_ANY_DIRECTIVE = re.compile(r"\.amdhsa_(\w+)[ \t]+([^\n;]+)")
_V2_BLOCK_START = re.compile(r'\.amdgpu_hsa_kernel[ \t]+"?([^\s";]+)')
_V2_FIELD = re.compile(r"\b(\w+_(?:count|byte_size))[ \t]*=([^\n;]+)")


class Descriptor(NamedTuple):
    """What a descriptor allocates. None is what it leaves out, or writes in an unknown way."""

    vgprs: int | None = None  # with the AGPRs, on GPUs where they share the VGPR file
    first_agpr: int | None = None  # where in that file the AGPRs start
    sgprs: int | None = None
    lds_size: int | None = None
    scratch_size: int | None = None
    wavefront_size: int | None = None
    cu_mode: bool | None = None
    dynamic_stack: bool | None = None
    is_rounded: bool = False  # a binary counts registers in blocks
    takes_y: bool | None = None  # it asks for the work-item's y, and perhaps z


def register_block(gpu: AmdGpu) -> int:
    """The step in which a descriptor counts VGPRs. The hardware may allocate in larger ones."""
    if gpu.vgprs_per_wave > 512:
        return 16
    return 8 if gpu.agprs == "unified" or gpu.wave_size == 32 else 4


def unpack_descriptor(data: bytes, gpu: AmdGpu | None) -> Descriptor:
    """Reads the bytes at a `NAME.kd` symbol. Registers stay unknown for an unknown GPU.

    The bit fields are those of "Kernel Descriptor" in LLVM's AMDGPUUsage document.
    """
    return _decode(_LAYOUT.unpack(data), gpu)


@lru_cache(maxsize=1 << 12)  # most kernels of a library share their figures with another
def _decode(fields: tuple[int, ...], gpu: AmdGpu | None) -> Descriptor:
    lds_size, scratch_size, resources_3, resources_1, resources_2, properties = fields
    if gpu is None:
        return Descriptor(lds_size=lds_size, scratch_size=scratch_size)
    wavefront_size = 32 if properties & 1 << 10 else 64
    cu_mode = None
    if gpu.has_wave64_and_cu_modes:
        cu_mode = not resources_1 & 1 << 29
        block = 8 if wavefront_size == 32 else 4
    else:
        wavefront_size, block = gpu.wave_size, register_block(gpu)
    return Descriptor(
        ((resources_1 & 0x3F) + 1) * block,
        ((resources_3 & 0x3F) + 1) * 4 if gpu.agprs == "unified" else None,
        ((resources_1 >> 6 & 0xF) + 1) * 8 if gpu.sgprs_limit_waves else None,
        lds_size,
        scratch_size,
        wavefront_size,
        cu_mode,
        True if properties & 1 << 11 else None,  # before code object v5, the bit is always clear
        is_rounded=True,
        takes_y=bool(resources_2 >> 11 & 3),
    )


def unpack_v2_descriptor(data: bytes) -> Descriptor:
    """Reads the `amd_kernel_code_t` that starts each kernel in code object v2."""
    scratch_size, lds_size, sgprs, vgprs = _V2_LAYOUT.unpack(data)
    return Descriptor(vgprs=vgprs, sgprs=sgprs, lds_size=lds_size, scratch_size=scratch_size)


def descriptors_in_assembly(text: str) -> dict[str, Descriptor]:
    """The descriptors that the assembly's directives define, by kernel symbol."""
    symbols = Symbols(text)
    descriptors = {}
    for name, block in _blocks(text, _BLOCK_START, ".end_amdhsa_kernel").items():
        values = {key: symbols.evaluate(value) for key, value in _DIRECTIVE.findall(block)}
        is_wave32 = values.get("wavefront_size32")
        workgroup_mode = values.get("workgroup_processor_mode")
        dynamic_stack = values.get("uses_dynamic_stack")
        descriptors[name] = Descriptor(
            vgprs=values.get("next_free_vgpr"),
            first_agpr=values.get("accum_offset"),
            sgprs=values.get("next_free_sgpr"),
            lds_size=values.get("group_segment_fixed_size", 0),  # the assembler's default
            scratch_size=values.get("private_segment_fixed_size", 0),
            wavefront_size=None if is_wave32 is None else 32 if is_wave32 else 64,
            cu_mode=None if workgroup_mode is None else not workgroup_mode,
            dynamic_stack=None if dynamic_stack is None else bool(dynamic_stack),
            takes_y=values.get("system_vgpr_workitem_id", 0) != 0,
        )
    for name, block in _blocks(text, _V2_BLOCK_START, ".end_amd_kernel_code_t").items():
        values = {key: symbols.evaluate(value) for key, value in _V2_FIELD.findall(block)}
        descriptors[name] = Descriptor(
            vgprs=values.get("workitem_vgpr_count"),
            sgprs=values.get("wavefront_sgpr_count"),
            lds_size=values.get("workgroup_group_segment_byte_size", 0),
            scratch_size=values.get("workitem_private_segment_byte_size", 0),
        )
    return descriptors


def directives_in_assembly(text: str) -> dict[str, dict[str, int | None]]:
    """All the settings of each kernel's descriptor, without `.amdhsa_` before their names."""
    symbols = Symbols(text)
    return {
        name: {key: symbols.evaluate(value) for key, value in _ANY_DIRECTIVE.findall(block)}
        for name, block in _blocks(text, _BLOCK_START, ".end_amdhsa_kernel").items()
    }


def _blocks(text: str, start: re.Pattern[str], end: str) -> dict[str, str]:
    """The text of each whole block, by the name in its first directive."""
    blocks = {}
    starts = list(start.finditer(text))
    limits = [*(following.start() for following in starts[1:]), len(text)]
    for found, limit in zip(starts, limits):
        stop = text.find(end, found.end(), limit)
        lead = text[text.rfind("\n", 0, found.start()) + 1 : found.start()]
        is_macro_argument = "\\" in found[1]
        if stop >= 0 and not lead.strip() and not is_macro_argument:
            blocks[found[1]] = text[found.end() : stop]
    return blocks
