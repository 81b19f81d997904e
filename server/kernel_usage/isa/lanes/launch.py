"""What is known of the workgroups in which a kernel runs."""

from __future__ import annotations

import math
import re
from typing import Mapping, NamedTuple, Sequence

from kernel_usage.isa.lanes.values import Value, from_lanes
from kernel_usage.model.gpus import amd_gpu
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.workgroups import LARGEST_WORKGROUP

_PACKS_WORK_ITEMS = re.compile(r"gfx(90a|9[45-]|1[1-9])")


class Launch(NamedTuple):
    """A function that is no kernel has no `size`."""

    size: int | None
    wave_size: int
    lds_bytes: int | None  # None if some is added at launch
    arch: str | None = None
    shape: Sequence[int] = ()  # x, y and z, if the kernel or the user states them
    takes_y: bool | None = None
    is_of_ck: bool = False
    measured_ways: Mapping[str, int] | None = None  # see `Code`
    is_stated: bool = False  # `size` is the real one, and not only a bound

    @classmethod
    def of(cls, kernel: Kernel, is_kernel: bool = True) -> Launch:
        """For the kernel itself, or for a function that it calls."""
        gpu = amd_gpu(kernel.arch)
        wave_size = 32 if (kernel.wavefront_size or (gpu and gpu.wave_size)) == 32 else 64
        size = min(kernel.workgroup_size or LARGEST_WORKGROUP, LARGEST_WORKGROUP)
        lds_bytes = None if kernel.dynamic_lds else kernel.lds_size
        shape = kernel.workgroup_shape if math.prod(kernel.workgroup_shape) == size else ()
        if kernel.workgroup:
            shape, size = kernel.workgroup, math.prod(kernel.workgroup)
        is_stated = bool(shape) and is_kernel
        is_of_ck = kernel.kernel.startswith(("_ZN2ck", "_ZN7ck_tile"))
        if kernel.takes_y is False:
            shape = shape or (size, 1, 1)
        own_size = size if is_kernel else None
        ways = kernel.code.get("measured_ways") if kernel.code and is_kernel else None
        return cls(
            own_size,
            wave_size,
            lds_bytes,
            kernel.arch,
            shape,
            kernel.takes_y,
            is_of_ck,
            ways,
            is_stated,
        )

    @property
    def waves(self) -> int:
        """The waves of one workgroup."""
        return -(-(self.size or 1) // self.wave_size)

    def work_items(self) -> dict[str, Value]:
        """The registers that tell each lane its place in the stated `shape`."""
        width, height, _ = self.shape
        lanes = range(self.waves * self.wave_size)
        places = [(n % width, n // width % height, n // width // height) for n in lanes]
        if self.takes_y is False:
            return {"v0": from_lanes(tuple([x for x, _, _ in places]))}
        if _PACKS_WORK_ITEMS.match(self.arch or ""):
            return {"v0": from_lanes(tuple([x | y << 10 | z << 20 for x, y, z in places]))}
        return {f"v{n}": from_lanes(axis) for n, axis in enumerate(zip(*places))}
