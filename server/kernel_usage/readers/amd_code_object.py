"""Reads one AMD code object: the GPU in its header, its metadata and its kernel descriptors.

A descriptor wins over metadata that disagrees with it. Occupancy is not stored, so it is derived
for the largest workgroup that the kernel allows, with the VGPRs that the compiler adds to enforce a
waves-per-eu maximum.
"""

from typing import Any

import msgpack

from kernel_usage.model.errors import UsageError
from kernel_usage.model.gpus import amd_gpu
from kernel_usage.model.kernel import Kernel
from kernel_usage.parse.amd.code_object import (
    apply_descriptor,
    arch_of_target,
    kernel_from_metadata,
)
from kernel_usage.parse.amd.descriptors import (
    DESCRIPTOR_BYTES,
    V2_DESCRIPTOR_BYTES,
    Descriptor,
    unpack_descriptor,
    unpack_v2_descriptor,
)
from kernel_usage.readers.elf import Elf

_METADATA_NOTE = 32
_OBJECT_SYMBOL, _V2_KERNEL_SYMBOL = 1, 10
_DYNAMIC_LDS = b"hidden_dynamic_lds_size"

# The low byte of the ELF header's flags, from 0x20 on (EF_AMDGPU_MACH in LLVM). "-" is unused.
_FIRST_MACHINE = 0x20
_MACHINES = """
    600 601 700 701 702 703 704 - 801 802 803 810 900 902 904 906
    908 909 90c 1010 1011 1012 1030 1031 1032 1033 602 705 805 1035 1034 90a
    940 1100 1013 1150 1103 1036 1101 1102 1200 1250 1151 941 942 - 1201 950
    - 9-generic 10-1-generic 10-3-generic 11-generic 1152 - -
    1153 12-generic 1251 - - - - 9-4-generic
"""
_CHIPS = {
    number: f"gfx{name}"
    for number, name in enumerate(_MACHINES.split(), _FIRST_MACHINE)
    if name != "-"
}
# From code object v4 on, two bits for each feature say whether it is off, on, or may be either.
_FIRST_ABI_WITH_FEATURES = 2
_FEATURE_SHIFTS = {"sramecc": 10, "xnack": 8}
_FEATURE_SIGNS = {2: "-", 3: "+"}


def arch_in_header(file: Elf) -> str | None:
    """The architecture that the ELF header names, such as gfx90a:xnack-."""
    arch = _CHIPS.get(file.flags & 0xFF)
    if arch and file.abi_version >= _FIRST_ABI_WITH_FEATURES:
        for feature, shift in _FEATURE_SHIFTS.items():
            if sign := _FEATURE_SIGNS.get(file.flags >> shift & 3):
                arch += f":{feature}{sign}"
    return arch


def code_object_kernels(file: Elf, arch: str | None) -> list[Kernel] | None:
    """Its kernels, or None if it has neither metadata nor descriptors and so may hide some."""
    gpu = amd_gpu(arch)
    descriptors = file.symbol_starts(_OBJECT_SYMBOL, DESCRIPTOR_BYTES, suffix=b".kd")
    kernels, has_metadata = [], False
    for note in file.notes(b"AMDGPU", _METADATA_NOTE):
        metadata = _unpack_metadata(note)
        if "amdhsa.kernels" not in metadata:  # graphics drivers use the same note for other keys
            continue
        has_metadata = True
        arch = arch_of_target(metadata.get("amdhsa.target", "")) or arch
        gpu = amd_gpu(arch)
        for fields, has_dynamic_lds in metadata["amdhsa.kernels"]:
            kernel = kernel_from_metadata(fields, arch, has_dynamic_lds)
            if descriptor := descriptors.pop(fields[".symbol"], None):
                apply_descriptor(kernel, unpack_descriptor(descriptor, gpu))
            kernels.append(kernel)

    for symbol, data in descriptors.items():
        kernels.append(_undescribed(symbol.removesuffix(".kd"), arch, unpack_descriptor(data, gpu)))
    if not has_metadata:
        for symbol, data in file.symbol_starts(_V2_KERNEL_SYMBOL, V2_DESCRIPTOR_BYTES).items():
            kernels.append(_undescribed(symbol, arch, unpack_v2_descriptor(data)))
    return kernels if kernels or has_metadata else None


def _undescribed(symbol: str, arch: str | None, descriptor: Descriptor) -> Kernel:
    """A kernel that the metadata does not list."""
    kernel = Kernel(symbol, arch=arch)
    apply_descriptor(kernel, descriptor)
    return kernel


def _unpack_metadata(note: bytes) -> dict[str, Any]:
    """The target and the kernels in the note's MessagePack, as far as it has them."""
    unpacker = msgpack.Unpacker(max_buffer_size=len(note))
    unpacker.feed(note)
    metadata: dict[str, Any] = {}
    try:
        for _ in range(unpacker.read_map_header()):
            key = unpacker.unpack()
            if key == "amdhsa.kernels":
                count = unpacker.read_array_header()
                metadata[key] = [_unpack_kernel(unpacker, note) for _ in range(count)]
            elif key == "amdhsa.target":
                metadata[key] = _text(unpacker.unpack())
            else:
                unpacker.skip()
    except (ValueError, TypeError, msgpack.OutOfData):
        raise UsageError("Its kernel metadata is damaged. Build or copy it again.") from None
    return metadata


def _unpack_kernel(unpacker: msgpack.Unpacker, note: bytes) -> tuple[dict[str, Any], bool]:
    """A kernel's fields, and whether it has dynamic LDS.

    Its arguments are skipped, because unpacking them would take longer than all the rest.
    """
    fields, has_dynamic_lds = {}, False
    unpack = unpacker.unpack
    for _ in range(unpacker.read_map_header()):
        key = unpack()
        if key == ".args":
            start = unpacker.tell()
            unpacker.skip()
            has_dynamic_lds = note.find(_DYNAMIC_LDS, start, unpacker.tell()) >= 0
        else:
            fields[key] = unpack()
    name = _text(fields.get(".name"))
    fields[".symbol"] = _text(fields.get(".symbol") or f"{name}.kd")
    return fields, has_dynamic_lds


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError("a name is no string")
    return value
