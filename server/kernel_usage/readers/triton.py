"""Adds what only a Triton cache's NAME.json knows: the LDS and the warps given at launch.

Triton takes all its LDS (shared memory) at launch, so the compiler's figures leave it out.
"""

from pathlib import Path
from typing import Any

from kernel_usage.files import read_json
from kernel_usage.kernels.amd_occupancy import derive_occupancy
from kernel_usage.model.kernel import Evidence, Kernel

_STAGE_SUFFIXES = (".amdgcn", ".hsaco", ".llir", ".ptx", ".cubin", ".sass")
_NVIDIA_WARP = 32


def is_triton_metadata(value: Any) -> bool:
    """Whether this JSON value is what Triton stores beside a compiled kernel."""
    return isinstance(value, dict) and _is_count(value.get("shared")) and "num_warps" in value


def metadata_beside(path: Path) -> Path | None:
    """Where Triton would keep this file's metadata, if Triton writes such files at all."""
    return path.with_suffix(".json") if path.suffix in _STAGE_SUFFIXES else None


def add_launch_figures(path: Path, evidence: Evidence) -> None:
    """Completes the kernels that were read from `path`, if Triton's metadata lies beside it."""
    metadata_path = metadata_beside(path)
    if metadata_path is None or not metadata_path.is_file() or not evidence.kernels:
        return
    try:
        metadata = read_json(metadata_path)
    except (OSError, RecursionError):
        metadata = None
    if metadata is None:
        evidence.gaps.append(f"{metadata_path.name} cannot be read, so launch-time LDS is missing.")
    if not is_triton_metadata(metadata):
        return
    for kernel in evidence.kernels:
        # Old versions add a suffix to the symbol, but a file always holds just one kernel.
        if len(evidence.kernels) == 1 or kernel.kernel == metadata.get("name"):
            _add_to_kernel(kernel, metadata)
            if kernel.dynamic_lds_bytes:
                memory = "LDS" if kernel.vendor == "amd" else "shared memory"
                evidence.notes.append(
                    f"The {memory} includes what Triton adds at launch, as its cache states."
                )


def _add_to_kernel(kernel: Kernel, metadata: dict[str, Any]) -> None:
    warps = metadata["num_warps"]
    warp_size = kernel.wavefront_size if kernel.vendor == "amd" else _NVIDIA_WARP
    if warp_size and warps and _is_count(warps):
        kernel.workgroup_size = warps * warp_size
    kernel.dynamic_lds_bytes, kernel.dynamic_lds = metadata["shared"], None
    if kernel.shared_memory is not None:
        kernel.shared_memory += metadata["shared"]
    if kernel.lds_size is not None and metadata["shared"]:
        kernel.lds_size += metadata["shared"]
        # The occupancy so far, which knew nothing of this LDS, is only an upper bound.
        bound, was_derived, kernel.occupancy = kernel.occupancy, kernel.derived, None
        derive_occupancy(kernel)
        if bound and kernel.occupancy and bound <= kernel.occupancy:
            kernel.occupancy, kernel.derived = bound, was_derived


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 1 << 32
