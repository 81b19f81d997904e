"""Recognises LDS that no source declares: LLVM's AMDGPUPromoteAlloca moves private arrays there.

It gives each thread that the launch bounds allow a copy. To number the threads, it reads the
workgroup's sizes from the dispatch packet.
"""

from __future__ import annotations

import re

from kernel_usage.isa.amd import Function
from kernel_usage.model.kernel import Kernel

_SPLITS_THE_SIZES = re.compile(
    r"s_load_(?:b64|dwordx2) s\[(\d+):\d+\], s\[\d+:\d+\], 0x4\n"
    r"(?:.*\n)*?s_lshr_b32 s\d+, s\1, 16\n"
)
_NEAR_THE_START = 200


def keeps_arrays_in_lds(kernel: Kernel, function: Function) -> bool:
    """With a barrier, some of its LDS is shared, and the code does not tell which."""
    threads, instructions = kernel.workgroup_size, function.instructions
    if not (threads and kernel.lds_size and kernel.takes_y) or kernel.lds_size % threads:
        return False
    start = "".join(f"{one.text}\n" for one in instructions[:_NEAR_THE_START])
    has_barrier = any(one.kind == "barriers" for one in instructions)
    return not has_barrier and bool(_SPLITS_THE_SIZES.search(start))
