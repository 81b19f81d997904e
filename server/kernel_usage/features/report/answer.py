"""The answer of `report`, and how it is shown."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from kernel_usage.answers.answer import (
    Annotation,
    Call,
    ExitStatus,
    Model,
    Omittable,
    Paged,
    Shareable,
)
from kernel_usage.answers.document import Document, Heading, Paragraph, Picture, Table
from kernel_usage.features.report.files import (
    coverage,
    kernel_sheet,
    kernel_table,
    occupancy_tables,
)
from kernel_usage.features.report.rows import Finding, KernelRow, findings_section, vendor_of
from kernel_usage.features.report.several_gpus import side_by_side
from kernel_usage.model.gpus import AmdGpu, amd_gpu
from kernel_usage.model.kernel import FIGURES, HEADINGS

_FOCUS_FIGURES = {
    "vgpr_spill": ["vgpr_spill", "scratch_size"],
    "sgpr_spill": ["sgpr_spill", "total_sgprs"],
    "scratch": ["scratch_size", "vgpr_spill"],
    "occupancy": [],
    "lds": ["lds_size"],
    "registers": ["total_sgprs", "vgpr_spill"],
    "dynamic_stack": ["dynamic_stack", "scratch_size"],
}


class VgprBucket(Model):
    """One step of the occupancy staircase."""

    effective_vgprs: str
    waves: int
    kernels: int


class SharedTraits(Model):
    """What the affected kernels have in common, as counts."""

    traits: list[str]
    about: str
    affected: int
    kernels: int
    others_affected: int
    others: int


class ShardRow(Model):
    """What it takes to tell whether saved reports are all the shards of one build."""

    number: int
    count: int
    arch: str | None
    division: str | None
    is_of_subset: bool
    edits: Omittable[str] = None


class GpuCounts(Model):
    """The counts of a report, for one of its GPUs."""

    arch: str
    counts: dict[str, int | None]


class Report(Paged, Shareable):
    """Saved as JSON, it is also a source."""

    format: Omittable[int] = None
    # False if kernels may be missing by accident, or if there are none.
    complete: Omittable[bool] = None
    subset: Omittable[bool] = None  # only some units were asked for
    sample: Omittable[bool] = None  # for a subset: whether chance has chosen it
    shard: Omittable[ShardRow] = None
    target: str | None = None
    arch: str | None = None
    focus: str | None = None
    compiler: Omittable[str] = None
    total: Omittable[int] = None  # kernels in the source, before `match` and `where`
    meeting: Omittable[int] = None  # how many kernels meet `where`
    undecided: Omittable[int] = None  # and for how many that depends on something unknown
    sort: Omittable[str] = None
    counts: Omittable[dict[str, int | None]] = None
    gpus: Omittable[list[GpuCounts]] = None  # if the source has several
    waves: Omittable[dict[str, int]] = None  # how many kernels have each occupancy
    vgpr_buckets: Omittable[list[VgprBucket]] = None
    findings: Omittable[list[Finding]] = None
    # What goes with spilling or the focus, from 20 kernels on.
    shared_traits: Omittable[list[SharedTraits]] = None
    kernels: Omittable[list[KernelRow]] = None

    def sections(self) -> Document:
        """On a page, the kernels are charts and a table that sorts and filters."""
        document = counts_section(self.counts, self.gpus) + findings_section(self.findings)
        if self.shared_traits:
            document.append(Heading("What they share (counts, not causes)"))
            document += [Paragraph(_shared_in_words(one)) for one in self.shared_traits]
        buckets = [(b.effective_vgprs, b.waves, b.kernels) for b in self.vgpr_buckets or ()]
        knows_waves = self.waves and sum(self.waves.values()) > self.waves.get("unknown", 0)
        tables = occupancy_tables(self.waves or {}, buckets) if knows_waves else []
        kernels = self.kernels or []
        document.append(Picture("features/report/page/charts.html", self._charts, tables))
        if not kernels:
            return document
        listed: Document = [Heading(self._heading()), self._kernel_table(kernels)]
        data = {"columns": FIGURES[vendor_of(kernels[0])], "kernels": kernels}
        explorer = Picture("features/report/page/explorer.html", lambda: data)
        return (
            [*document, *listed, explorer]
            if self.gpus
            else [*document, replace(explorer, instead=listed)]
        )

    def sheet(self) -> Table:
        """It says so if it lacks some of the target's kernels."""
        kernels = self.kernels or []
        is_complete = bool(self.complete) and self.total == len(kernels)
        part = coverage(is_complete, bool(self.sample), bool(self.subset or self.shard))
        return kernel_sheet(kernels, vendor_of(kernels[0]) if kernels else "amd", part)

    def annotations(self) -> list[Annotation]:
        return [finding.annotation() for finding in self.findings or ()]

    def title(self) -> str | None:
        return self.target

    def exit_status(self) -> ExitStatus:
        """Findings are an answer, and missing kernels are not."""
        return ExitStatus.INCOMPLETE if self.complete is False else ExitStatus.ANSWERED

    def next_step(self, source: Call | None) -> Call | None:
        """To inspect the kernel of the gravest finding, or the first. A profile needs a build."""
        first = (self.kernels or [{}])[0]
        if source and "time_us" in first and first.get("vgpr_spill", 0) is None:
            return Call("analyze", {"target": source.positional["source"]}, {})
        labels = [one.worst for one in self.findings or ()]
        labels += [row["label"] for row in (self.kernels or [])[:1]]
        return source.but("inspect_kernel", match=labels[0]) if source and labels else None

    def _heading(self) -> str:
        usual = "Kernels, worst first" if self.focus else "Kernels, by their private memory"
        if any("time_us" in kernel for kernel in self.kernels or ()):
            usual = "Kernels, by their time"
        return f"Kernels, by {self.sort}" if self.sort else usual

    def _kernel_table(self, kernels: list[KernelRow]) -> Table:
        focus, vendor, figures = self.focus, vendor_of(kernels[0]), []
        if focus and vendor == "amd":
            figures = [*_FOCUS_FIGURES[focus], "vgprs", "agprs", "effective_vgprs", "occupancy"]
        if self.gpus:
            return side_by_side(kernels, vendor, figures)
        columns: dict[str, Callable[[KernelRow], object]] = {}
        if vendor == "amd" and any(one.get("vgprs", 0) or "time_us" not in one for one in kernels):
            columns |= {"Of LDS": _share_of_lds} if focus == "lds" else {}
            columns["Limit"] = _limiter
            if focus in ("occupancy", "registers"):
                columns["Next wave"] = lambda kernel: kernel.get("next_wave", "")
        if any(kernel.get("attributes") for kernel in kernels):
            columns["Attributes"] = _attributes
        for name in dict.fromkeys(name for one in kernels for name in one.get("parameters", ())):
            if not all(f" {name}=" in kernel["label"] for kernel in kernels):
                columns[name] = partial(_parameter, name)
        table = kernel_table(kernels, vendor, figures)
        rows = [
            [*row, *(cell(kernel) for cell in columns.values())]
            for row, kernel in zip(table.rows, kernels, strict=True)
        ]
        return Table([*table.headings, *columns], rows)

    def _charts(self) -> dict[str, object]:
        kernels, arch = self.kernels or [], self.arch or ""
        counts = Counter(waves for kernel in kernels if (waves := kernel.get("occupancy")))
        gpu = amd_gpu(arch)
        most = max([*counts, gpu.max_waves if gpu else 0]) if counts else 0
        return {
            "histogram": [(waves, counts[waves]) for waves in range(1, most + 1)],
            "staircase": _staircase(kernels, gpu) if gpu and ", " not in arch else None,
        }


def counts_section(
    counts: dict[str, int | None] | None, gpus: list[GpuCounts] | None = None
) -> Document:
    """How many kernels have each trouble."""
    if not counts or not counts["kernels"] or not set([*counts.values()][1:]) - {None}:
        return []
    headings = [HEADINGS.get(name, name.capitalize()).removesuffix(" B") for name in counts]
    if gpus:
        rows = [[gpu.arch, *(gpu.counts.get(name, 0) for name in counts)] for gpu in gpus]
        return [Table(["GPU", *headings], rows)]
    return [Table(headings, [list(counts.values())])]


def _shared_in_words(one: SharedTraits) -> str:
    return (
        f"{' and '.join(one.traits)}: {one.affected:,} of {one.kernels:,} {one.about}; "
        f"the others: {one.others_affected:,} of {one.others:,}."
    )


def _parameter(name: str, kernel: KernelRow) -> str:
    return kernel.get("parameters", {}).get(name, "?")


def _limiter(kernel: KernelRow) -> str:
    return "?" if kernel["limiters"] is None else " ".join(kernel["limiters"]) or "-"


def _share_of_lds(kernel: KernelRow) -> str:
    used, capacity = kernel["lds_size"], kernel.get("lds_capacity")
    return (
        f"{used / capacity:.0%} of {capacity // 1024} KiB" if capacity and used is not None else "?"
    )


def _attributes(kernel: KernelRow) -> str:
    return " ".join(f"{n}={value}".rstrip("=") for n, value in kernel.get("attributes", {}).items())


def _staircase(kernels: list[KernelRow], gpu: AmdGpu) -> dict[str, object] | None:
    """The chart of effective VGPRs against occupancy."""
    points: dict[tuple[int, int], list[KernelRow]] = {}
    for kernel in kernels:
        if (waves := kernel.get("occupancy")) and kernel["effective_vgprs"] is not None:
            points.setdefault((kernel["effective_vgprs"], waves), []).append(kernel)
    if not points:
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
