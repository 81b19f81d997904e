"""An answer as one HTML file that works offline."""

from collections import Counter
from typing import Any

import jinja2

from kernel_usage.model.gpus import amd_gpu
from kernel_usage.model.kernel import FIGURES
from kernel_usage.render.document import Document, Heading, Paragraph, Part, cell_text, is_numeric
from kernel_usage.render.layout import Answer, layout, vendor_of
from kernel_usage.render.ownership import sealed
from kernel_usage.render.pressure_chart import PressureChart
from kernel_usage.render.source_lines import LIVE_REGISTERS

_TITLE = "Kernel resource usage"


def to_html(answer: Answer) -> str:
    """The page, with a report's kernels as charts and as a table that sorts and filters."""
    kernels = answer.get("kernels", [])
    # These become the explorer and the charts. Several GPUs keep their table side by side too.
    drawn = ("waves",) if "gpus" in answer else ("kernels", "waves")
    document = layout({key: value for key, value in answer.items() if key not in drawn})
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "page"), autoescape=True, trim_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    page = environment.get_template("page.html").render(
        title=answer.get("target") or answer.get("kernel", {}).get("label") or _TITLE,
        document=_with_pressure_chart(document, answer.get("pressure", {})),
        kernels=kernels,
        columns=FIGURES[vendor_of(kernels[0])] if kernels else {},
        histogram=_histogram(answer),
        staircase=_staircase(answer),
        cell_text=cell_text,
        is_numeric=is_numeric,
    )
    return sealed(page)


def _with_pressure_chart(document: Document, pressure: Answer) -> list[Part | PressureChart]:
    """The picture comes right after the summary and the warnings, in place of its one line."""
    if "profile" not in pressure:
        return [*document]
    parts: list[Part | PressureChart] = [*document]
    del parts[parts.index(Heading(LIVE_REGISTERS)) + 1]
    first = next(index for index, part in enumerate(parts) if not isinstance(part, Paragraph))
    return [*parts[:first], PressureChart(pressure), *parts[first:]]


def _histogram(answer: Answer) -> list[tuple[int, int]]:
    """(waves, kernels) for each occupancy up to the GPU's maximum."""
    counts = Counter(k["occupancy"] for k in answer.get("kernels", []) if k.get("occupancy"))
    gpu = amd_gpu(answer.get("arch"))
    most = max([*counts, gpu.max_waves if gpu else 0]) if counts else 0
    return [(waves, counts[waves]) for waves in range(1, most + 1)]


def _staircase(answer: Answer) -> dict[str, Any] | None:
    """The chart of effective VGPRs against occupancy, which needs one known GPU."""
    arch = answer.get("arch") or ""
    gpu = None if ", " in arch else amd_gpu(arch)
    points: dict[tuple[int, int], list[Answer]] = {}
    for kernel in answer.get("kernels", []):
        if kernel.get("occupancy") and kernel["effective_vgprs"] is not None:
            points.setdefault((kernel["effective_vgprs"], kernel["occupancy"]), []).append(kernel)
    if gpu is None or not points:
        return None
    return {
        "steps": gpu.cliffs(),
        "most_vgprs": gpu.vgprs_per_wave,
        "most_waves": gpu.max_waves,
        "points": [
            (*point, len(there), any(kernel["vgpr_spill"] for kernel in there))
            for point, there in points.items()
        ],
    }
