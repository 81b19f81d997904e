"""Relates the records that one kernel has for several GPUs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from kernel_usage.answers.document import Table
from kernel_usage.features.report.files import kernel_table
from kernel_usage.model.kernel import FIGURES, LOOP_FIGURES, Kernel

_MEMORY_FIGURES = ("scratch_size", "vgpr_spill", "stack_frame", "spill_stores")


def label_on_any_gpu(label: str, arch: str | None) -> str:
    """Labels of one report are equal but for the GPU just where they name the same kernel."""
    return label.replace(f" [{arch}]", "", 1)


class Twins:
    """Knows all the kernels of a labelled source, whichever of them a report lists."""

    def __init__(self, kernels: Sequence[Kernel]) -> None:
        self._groups: dict[str, list[Kernel]] = defaultdict(list)
        for kernel in kernels:
            self._groups[label_on_any_gpu(kernel.label, kernel.arch)].append(kernel)

    def differences(self, kernel: Kernel) -> dict[str, dict[str, Any]]:
        """For each other GPU that has the kernel, the figures that are not the same there."""
        twins = self._groups[label_on_any_gpu(kernel.label, kernel.arch)]
        return {
            twin.arch: {
                name: getattr(twin, name)
                for name in ("hazards", *FIGURES[kernel.vendor], *LOOP_FIGURES)
                if getattr(twin, name) != getattr(kernel, name)
            }
            for twin in twins
            if twin.arch and twin.arch != kernel.arch
        }

    def once_each(self, kernels: Sequence[Kernel]) -> list[Kernel]:
        """The first of each kernel's twins. Its row has the others' figures in `other_gpus`."""
        firsts: dict[str, Kernel] = {}
        for kernel in kernels:
            firsts.setdefault(label_on_any_gpu(kernel.label, kernel.arch), kernel)
        return [*firsts.values()]

    def widest_gap(self, kernels: Sequence[Kernel]) -> str | None:
        """A sentence on those of `kernels` whose private memory depends on the GPU, if any."""
        names = dict.fromkeys(label_on_any_gpu(one.label, one.arch) for one in kernels)
        uneven = [name for name in names if any(_gaps(self._groups[name]))]
        if not uneven:
            return None
        widest = max(uneven, key=lambda name: _gaps(self._groups[name]))
        twins = sorted(self._groups[widest], key=lambda twin: twin.arch or "")
        figure = next(name for name, gap in zip(_MEMORY_FIGURES, _gaps(twins), strict=True) if gap)
        values = ", ".join(f"{getattr(twin, figure)} on {twin.arch}" for twin in twins)
        return (
            f"Spills or scratch differ between the GPUs in {len(uneven):,} of {len(names):,}, "
            f"most in {widest}: {figure} {values}."
        )


def _gaps(twins: Sequence[Kernel]) -> tuple[int, ...]:
    """For each figure of private memory, how far its known values lie apart."""
    columns = ([getattr(twin, name) for twin in twins] for name in _MEMORY_FIGURES)
    known = ([value for value in column if value is not None] for column in columns)
    return tuple(max(values, default=0) - min(values, default=0) for values in known)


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
