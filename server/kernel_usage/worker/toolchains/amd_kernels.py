"""Reads the kernels of one compile from its remarks and its assembly together."""

from __future__ import annotations

from kernel_usage.isa.hazards.clobbers import AsmSources
from kernel_usage.model.kernel import Kernel
from kernel_usage.parse.amd.assembly import parse_assembly
from kernel_usage.parse.logs.remark_blocks import REMARK_ORDER
from kernel_usage.parse.logs.remarks import parse_remarks


def kernels_of(
    remarks: str, assembly: str, arch: str, sources: AsmSources | None = None
) -> list[Kernel]:
    """The remarks' figures, and from the assembly what they lack or give only as symbols."""
    remarked = {kernel.kernel: kernel for kernel in parse_remarks([remarks]).kernels}
    kernels = parse_assembly(assembly, arch, sources)
    for kernel in kernels:
        kernel.arch = arch
        for name in ("source", *REMARK_ORDER):
            value = getattr(remarked.get(kernel.kernel), name, None)
            if value is not None:
                setattr(kernel, name, value)
    return kernels
