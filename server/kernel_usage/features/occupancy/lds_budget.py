"""`lds_budget`: whether a GEMM tile fits in LDS, by the rules of CK's dispatcher."""

import re
from dataclasses import dataclass
from fractions import Fraction
from math import ceil
from typing import Annotated

from kernel_usage.answers.answer import Answer, ExitStatus
from kernel_usage.features.declaring import Group, tool
from kernel_usage.model.errors import UsageError
from kernel_usage.model.gpus import AMD_CHIPS, AMD_GPUS, amd_gpu, check_arch, chip
from kernel_usage.runs.caller import Caller

_BITS = {"fp64": 64, "fp32": 32, "int32": 32, "fp16": 16, "bf16": 16, "fp8": 8, "bf8": 8}
_BITS |= {"int8": 8, "int4": 4, "pk_fp4": 4}
_BUFFERS = dict.fromkeys(("mem", "compv1", "compv2", "compv3", "compv5", "wavelet"), 1)
_BUFFERS |= dict.fromkeys(("compv4", "compv6", "comp_async", "preshufflev1", "preshufflev2"), 2)


@dataclass(frozen=True)
class Fit:
    """A tile's bytes of LDS against what its pipeline may use of the GPU's capacity."""

    footprint: int
    budget: int
    capacity: int
    largest_k: int
    why: str
    fits_on: list[str]


def fit_tile(
    arch: str, tile: str, dtype_a: str, dtype_b: str, pipeline: str, double_buffer: bool
) -> Fit:
    """Measures an `MxNxK` tile. A GPU that is not in the table gets the smallest capacity."""
    sizes = re.fullmatch(r"([1-9]\d{0,5})x([1-9]\d{0,5})x([1-9]\d{0,5})", tile.strip().lower())
    if not sizes:
        raise UsageError(f"{tile!r} is not a tile. Give MxNxK, such as 256x256x64.")
    m, n, k = map(int, sizes.groups())
    bits_a, bits_b = (_look_up(dtype, _BITS, "type") for dtype in (dtype_a, dtype_b))
    own_buffers = _look_up(pipeline, _BUFFERS, "pipeline")
    buffers = max(own_buffers, 2 if double_buffer else 1)

    bytes_per_k = Fraction(m * bits_a + n * max(bits_a, bits_b), 8)
    footprint = ceil(bytes_per_k * k)
    capacities = {name: gpu.lds_per_workgroup for name, gpu in AMD_CHIPS.items()}
    gpu = amd_gpu(arch)
    capacity = gpu.lds_per_workgroup if gpu else min(capacities.values())
    why = f"{pipeline} may use all {capacity:,} B"
    if buffers == 2:
        cause = f"{pipeline} keeps two buffers" if own_buffers == 2 else "double buffering is on"
        why = f"{cause}, so it gets half of {capacity:,} B"
    budget = capacity // buffers
    fits_on = [name for name, size in capacities.items() if footprint <= size // buffers]
    return Fit(footprint, budget, capacity, budget // bytes_per_k, why, fits_on)


def _look_up(name: str, table: dict[str, int], what: str) -> int:
    if name.lower() not in table:
        raise UsageError(f"Unknown {what} {name!r}. The known ones are {', '.join(table)}.")
    return table[name.lower()]


class LdsAnswer(Answer):
    """Sizes are in bytes."""

    fits: bool
    footprint: int
    budget: int
    capacity: int
    reason: str
    largest_k: int
    fits_on: list[str]

    def facts(self, in_detail: bool) -> list[str]:
        """What the summary does not tell."""
        return self.named_values("reason", "largest_k", "fits_on")

    def exit_status(self) -> ExitStatus:
        """A script can ask whether it fits."""
        return ExitStatus.ANSWERED if self.fits else ExitStatus.BAD_NEWS


@tool("Whether a GEMM tile fits in LDS", Group.WHAT_IF, is_read_only=True)
def lds_budget(
    caller: Caller,
    arch: Annotated[str, "GPU, such as gfx942"],
    tile: Annotated[str, "MxNxK"],
    dtype_a: Annotated[str, "Such as fp16, bf16, fp8"] = "fp16",
    dtype_b: Annotated[str | None, "Default: dtype_a"] = None,
    pipeline: Annotated[str, "Such as mem, compv3, compv4"] = "compv3",
    double_buffer: Annotated[bool, "Optional double buffering"] = False,
) -> LdsAnswer:
    """Without a build: does a GEMM tile fit in LDS, by CK's rules?"""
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
