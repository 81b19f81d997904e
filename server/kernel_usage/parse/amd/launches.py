"""Works out again what depends on a kernel's launch, once the user has said how it is launched."""

from __future__ import annotations

from collections import defaultdict
from typing import Callable, Sequence

from kernel_usage.isa.hazards.search import HazardSearch
from kernel_usage.isa.lanes.launch import Launch
from kernel_usage.isa.loop_figures import add_loop_figures
from kernel_usage.model.code import EARLY_CLOBBER, NO_CODE, hazard_kinds
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.workgroups import can_be_launched, parse_workgroup
from kernel_usage.parse.amd.assembly import function_texts, with_callees

_DOES_NOT_FIT = "its launch bounds do not allow the `workgroup` that was given"
_NO_LISTING = "its assembly, which `workgroup` needs, is not at hand"


def apply_workgroup(
    kernels: Sequence[Kernel], workgroup: str | None, read_listing: Callable[[str], str | None]
) -> None:
    """`read_listing` gives the text of a kernel's `code["file"]`, or None if that is gone."""
    if workgroup is None:
        return
    shape = parse_workgroup(workgroup)
    by_listing = defaultdict(list)
    for kernel in (kernel for kernel in kernels if kernel.vendor == "amd"):
        before = Launch.of(kernel)
        if not can_be_launched(kernel, shape):
            _explain(kernel, _DOES_NOT_FIT)
            continue
        kernel.workgroup = shape
        is_news = not before.is_stated or list(before.shape) != shape
        if is_news and kernel.code and kernel.code["mix"].get("lds"):
            by_listing[kernel.code.get("file", "")].append(kernel)
    for path, some in by_listing.items():
        functions = function_texts((read_listing(path) if path else None) or "")
        for kernel in some:
            if kernel.kernel in functions:
                work_out_again(kernel, functions)
            elif kernel.code:
                kernel.bank_conflict, kernel.code["why_ways_unknown"] = None, _NO_LISTING
                kernel.code["unknown_ways"] = kernel.code["mix"]["lds"]


def work_out_again(kernel: Kernel, functions: dict[str, str]) -> None:
    """Works out the figures that depend on the launch, from its listing's `function_texts`."""
    reached = with_callees(kernel.kernel, functions, kernel.vgpr_spill)
    add_loop_figures(kernel, list(reached.values()))
    # Only the compile had the sources that settle an early clobber.
    if EARLY_CLOBBER not in hazard_kinds(kernel.code) and kernel.hazards is not None:
        search = HazardSearch(kernel, sources=None)
        search.add_functions(list(reached.items()))
        search.record()


def _explain(kernel: Kernel, reason: str) -> None:
    code = kernel.code or NO_CODE
    if "`workgroup`" in code.get("why_ways_unknown", ""):
        code["why_ways_unknown"] = reason
    if "`workgroup`" in code.get("races_unknown", ""):
        code["races_unknown"] = reason
