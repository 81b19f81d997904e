"""The report on some kernels: the full one, or one that is focused on a question."""

import os
from dataclasses import asdict, replace
from functools import partial

from kernel_usage.analysis import overview
from kernel_usage.analysis.amd_occupancy import gpu_of
from kernel_usage.analysis.focus import FocusName, find_focus, focus_of_request
from kernel_usage.analysis.selection import select
from kernel_usage.analysis.traits import shared_traits
from kernel_usage.model.kernel import Evidence, Kernel
from kernel_usage.readers.saved_report import REPORT_FORMAT
from kernel_usage.runs.caller import Caller
from kernel_usage.tools.shared.answers import Answer, Model, Omittable, Paged
from kernel_usage.tools.shared.arguments import View
from kernel_usage.tools.shared.kernel_rows import Finding, KernelRow, finding_rows, kernel_row
from kernel_usage.tools.shared.paging import Call, limited_warnings, page

_FOCUSES_WITH_HEADROOM = ("occupancy", "registers", "lds")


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


class Report(Paged, Answer):
    """Saved as JSON, it is also a source."""

    format: Omittable[int] = None
    complete: Omittable[bool] = None
    subset: Omittable[bool] = None
    target: str | None = None
    arch: str | None = None
    focus: str | None = None
    compiler: Omittable[str] = None
    total: Omittable[int] = None
    counts: Omittable[dict[str, int | None]] = None
    waves: Omittable[dict[str, int]] = None
    vgpr_buckets: Omittable[list[VgprBucket]] = None
    findings: Omittable[list[Finding]] = None
    shared_traits: Omittable[list[SharedTraits]] = None
    kernels: Omittable[list[KernelRow]] = None


def make_report(caller: Caller, evidence: Evidence, view: View, source: Call) -> Report:
    """`source` is the call of `report` that reads the same kernels, to which the view is added."""
    total = len(evidence.kernels)
    if view.match:
        evidence = _matching(evidence, view.match)
    focus = view.focus or focus_of_request(view.request or "")
    report = Report(
        summary=overview.headline(evidence),
        warnings=limited_warnings(caller, overview.caveats(evidence)),
        format=REPORT_FORMAT,
        complete=bool(evidence.kernels) and not evidence.gaps,
        subset=evidence.subset,
        target=evidence.target,
        arch=", ".join(evidence.archs) or None,
        focus=focus,
        compiler=evidence.compiler,
        total=total,
    )
    if focus and evidence.kernels:
        listed = _add_focus(report, evidence, focus)
    else:
        listed = _add_overview(report, evidence)
    to_row = partial(_listed_row, focus=focus, in_full=view.names or caller.lists_everything)
    shown = page(caller, listed, to_row, view.limit, view.offset, has_long_rows=view.names)
    report.kernels, report.left_out = shown.rows, shown.left_out
    same_view = asdict(replace(view, focus=focus, request=None))
    report.more = shown.more(caller, replace(source, options={**source.options, **same_view}))
    return report


def _matching(evidence: Evidence, pattern: str) -> Evidence:
    kernels, total = select(evidence.kernels, pattern), len(evidence.kernels)
    notes = [f"Only {len(kernels):,} of {total:,} kernels match."] if len(kernels) < total else []
    return replace(evidence, kernels=kernels, notes=[*evidence.notes, *notes])


def _add_overview(report: Report, evidence: Evidence) -> list[Kernel]:
    """Returns all the kernels, in the order in which to list them."""
    kernels = evidence.kernels
    report.counts = overview.count_troubles(evidence)
    if kernels and evidence.vendor == "amd":
        report.waves = overview.count_waves(kernels)
        report.vgpr_buckets = [
            VgprBucket(effective_vgprs=span, waves=waves, kernels=count)
            for span, waves, count in overview.vgpr_buckets(evidence)
        ]
    report.findings = finding_rows(kernels)
    spilling = [kernel for kernel in kernels if kernel.vgpr_spill or kernel.spill_stores]
    report.shared_traits = _traits(kernels, spilling, "spill")
    return sorted(kernels, key=overview.badness)


def _add_focus(report: Report, evidence: Evidence, name: FocusName) -> list[Kernel]:
    """Returns the affected kernels, the worst first."""
    focus = find_focus(name, evidence)
    affected = focus.affected(evidence.kernels)
    report.summary = focus.headline(evidence, affected)
    if focus.figure == "occupancy" and affected:
        # Nearly all may be below the maximum; what the lowest share says more.
        waves = affected[0].occupancy
        lowest = [kernel for kernel in affected if kernel.occupancy == waves]
        report.shared_traits = _traits(evidence.kernels, lowest, f"have occupancy {waves}")
    else:
        report.shared_traits = _traits(evidence.kernels, affected, "are affected")
    return affected


def _traits(kernels: list[Kernel], affected: list[Kernel], about: str) -> list[SharedTraits] | None:
    patterns = shared_traits(kernels, affected)
    return [SharedTraits(**asdict(pattern), about=about) for pattern in patterns] or None


def _listed_row(kernel: Kernel, focus: FocusName | None, in_full: bool) -> KernelRow:
    row = kernel_row(kernel, in_full)
    if not in_full:
        # Folders repeat in every row, and cost an agent a tenth of the answer.
        row["unit"] = kernel.unit and os.path.basename(kernel.unit)
        row["source"] = kernel.source and os.path.basename(kernel.source)
        if focus not in _FOCUSES_WITH_HEADROOM:
            row.pop("headroom", None)
    if focus == "lds" and (gpu := gpu_of(kernel)):
        row["lds_capacity"] = gpu.lds_per_workgroup
    return row
