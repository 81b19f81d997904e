"""A table of kernels for several GPUs, in which a kernel's rows stand together."""

from collections.abc import Mapping, Sequence
from typing import Any

from kernel_usage.analysis.gpu_twins import label_on_any_gpu
from kernel_usage.render.document import Table
from kernel_usage.render.report_files import kernel_table

Row = Mapping[str, Any]


def side_by_side(kernels: Sequence[Row], vendor: str, figures: Sequence[str] = ()) -> Table:
    """A listed kernel has the figures of its `other_gpus`, so it is shown for all of them."""
    by_label: dict[str, dict[str, Row]] = {}
    for kernel in kernels:
        others = {arch: {**kernel, **own} for arch, own in kernel["other_gpus"].items()}
        label = label_on_any_gpu(kernel["label"], kernel["arch"])
        by_label.setdefault(label, {**others, kernel["arch"] or "?": kernel})
    rows = [
        {**by_arch[arch], "arch": arch, "label": "" if place else label}
        for label, by_arch in by_label.items()
        for place, arch in enumerate(sorted(by_arch))
    ]
    table = kernel_table(rows, vendor, figures)
    return Table(
        [table.headings[0], "GPU", *table.headings[1:]],
        [[cells[0], row["arch"], *cells[1:]] for row, cells in zip(rows, table.rows, strict=True)],
    )
