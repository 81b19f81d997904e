"""Makes the kernels of any source ready to be reported or compared."""

from kernel_usage.analysis.amd_occupancy import derive_occupancy
from kernel_usage.analysis.copies import merge_copies
from kernel_usage.analysis.labels import assign_labels
from kernel_usage.analysis.names import demangle
from kernel_usage.model.kernel import Evidence


def labelled(evidence: Evidence) -> Evidence:
    """Derives missing occupancies, lists identical copies once, and gives each kernel a label.

    It changes and returns `evidence`. A second call changes nothing more.
    """
    for kernel in evidence.kernels:
        if kernel.occupancy is None:
            derive_occupancy(kernel)
    evidence.kernels = merge_copies(evidence.kernels)
    assign_labels(evidence.kernels, demangle)
    return evidence
