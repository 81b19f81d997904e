"""Whether a GEMM tile would fit in LDS."""

from typing import Annotated

from kernel_usage.analysis.lds_budget import fit_tile
from kernel_usage.model.errors import UsageError
from kernel_usage.model.gpus import AMD_GPUS, check_arch, chip
from kernel_usage.runs.caller import Caller
from kernel_usage.tools.shared.answers import Answer
from kernel_usage.tools.shared.declaring import Group, tool


class LdsAnswer(Answer):
    """Sizes are in bytes."""

    fits: bool
    footprint: int
    budget: int
    capacity: int
    reason: str
    largest_k: int
    fits_on: list[str]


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
    """What-if, without a build: does a GEMM tile fit in LDS, by the rules of CK's dispatcher?"""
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
