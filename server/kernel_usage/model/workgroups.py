"""The shape of a launch's workgroups, as a user gives it. HIP has no attribute that states it."""

from __future__ import annotations

import math
import re

from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Kernel

LARGEST_WORKGROUP = 1024
_SHAPE = re.compile(r"[1-9]\d{0,3}([x,][1-9]\d{0,3}){0,2}")


def parse_workgroup(text: str) -> list[int]:
    """Its x, y and z: [32, 8, 1] for `32x8`."""
    plain = text.lower().replace(" ", "")
    sizes = [*map(int, re.split("[x,]", plain))] if _SHAPE.fullmatch(plain) else []
    if not sizes or math.prod(sizes) > LARGEST_WORKGROUP:
        raise UsageError(
            f"`workgroup` is {text!r}. Give the threads in x, y and z, such as 256, 32x8 or 8x8x4, "
            f"and at most {LARGEST_WORKGROUP:,} in all."
        )
    return [*sizes, 1, 1][:3]


def can_be_launched(kernel: Kernel, shape: list[int]) -> bool:
    """Whether its launch bounds allow that shape."""
    if kernel.workgroup_shape:
        return list(kernel.workgroup_shape) == shape
    return math.prod(shape) <= (kernel.workgroup_size or LARGEST_WORKGROUP)
