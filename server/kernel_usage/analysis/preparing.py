"""Makes the kernels of any source ready to be reported or compared."""

from functools import partial

from kernel_usage.analysis.amd_occupancy import derive_occupancy
from kernel_usage.analysis.copies import merge_copies
from kernel_usage.analysis.labels import assign_labels
from kernel_usage.analysis.names import demangle
from kernel_usage.analysis.parameter_labels import label_by_parameters
from kernel_usage.model.kernel import Evidence


def labelled(evidence: Evidence) -> Evidence:
    """Derives missing occupancies, lists identical copies once, and gives each kernel a label.

    It changes and returns `evidence`. A second call changes nothing more.
    """
    for kernel in evidence.kernels:
        if kernel.occupancy is None:
            derive_occupancy(kernel)
    evidence.kernels = merge_copies(evidence.kernels)
    declarations = evidence.declarations
    if declarations is None:
        assign_labels(evidence.kernels, demangle)
        return evidence
    for kernel in evidence.kernels:
        kernel.declarations = declarations
    by_parameters = partial(label_by_parameters, declarations=declarations)
    assign_labels(evidence.kernels, demangle, by_parameters, declarations.unit_labels)
    return evidence
