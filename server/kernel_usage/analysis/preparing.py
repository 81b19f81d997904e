"""Makes the kernels of any source ready to be reported or compared."""

from kernel_usage.analysis.amd_occupancy import derive_occupancy
from kernel_usage.analysis.labels import assign_labels
from kernel_usage.analysis.names import demangle
from kernel_usage.model.kernel import Evidence


def labelled(evidence: Evidence) -> Evidence:
    for kernel in evidence.kernels:
        if kernel.occupancy is None:
            derive_occupancy(kernel)
    assign_labels(evidence.kernels, demangle)
    return evidence
