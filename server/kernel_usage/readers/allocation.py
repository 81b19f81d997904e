"""Accounts for kernels whose descriptor allocates other VGPRs than their metadata states."""

from kernel_usage.kernels.amd_occupancy import derive_occupancy, gpu_of
from kernel_usage.model.kernel import Evidence, Kernel


def account_for_descriptors(evidence: Evidence) -> None:
    """Says where the descriptor overruled the metadata, and counts padding in the occupancy."""
    differing = [kernel for kernel in evidence.kernels if kernel.allocated_vgprs is not None]
    for kernel in differing:
        _limit_occupancy(kernel)
    if any(kernel.allocated_vgprs == kernel.effective_vgprs for kernel in differing):
        evidence.notes.append(
            "Kernel descriptors allocate other VGPRs than the metadata states. The descriptors' "
            "figures are shown, because the hardware uses those."
        )


def _limit_occupancy(kernel: Kernel) -> None:
    """LLVM pads the allocation to hold a kernel to its waves-per-eu maximum."""
    gpu = gpu_of(kernel)
    if kernel.occupancy is not None or gpu is None or kernel.allocated_vgprs is None:
        return
    derive_occupancy(kernel)
    if kernel.occupancy is not None:
        kernel.occupancy = min(kernel.occupancy, gpu.waves_by_vgprs(kernel.allocated_vgprs))
