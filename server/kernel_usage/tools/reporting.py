"""The report on a source: the full one, or one focused on a question."""

import os
from dataclasses import asdict, dataclass
from typing import Any, cast

from kernel_usage.analysis import overview
from kernel_usage.analysis.amd_occupancy import explain_kernel, gpu_of
from kernel_usage.analysis.findings import find
from kernel_usage.analysis.focus import FocusName, find_focus, focus_of_request
from kernel_usage.analysis.names import demangle
from kernel_usage.analysis.selection import select
from kernel_usage.analysis.traits import shared_traits
from kernel_usage.model.kernel import FIGURES, Evidence, Kernel
from kernel_usage.readers.saved_report import REPORT_FORMAT
from kernel_usage.tools import arguments as arg
from kernel_usage.tools.answers import Finding, KernelRow, Report, SharedTraits, VgprBucket
from kernel_usage.tools.paging import few, next_call, page
from kernel_usage.tools.sources import load_source


@dataclass(frozen=True)
class View:
    focus: FocusName | None = None
    request: str | None = None
    match: str | None = None
    limit: int | None = None
    offset: int = 0
    names: bool = False


def report(
    caller: arg.Caller,
    source: arg.Source,
    arch: arg.Arch = None,
    focus: arg.Focus = None,
    request: arg.RequestWords = None,
    match: arg.Match = None,
    limit: arg.Limit = None,
    offset: arg.Offset = 0,
    names: arg.Names = False,
    container: arg.SourceContainer = None,
    compiler: arg.IrCompiler = None,
) -> Report:
    """Report on kernels without building: to page, filter or refocus a run (even a running one),
    or to read an existing AMD or NVIDIA log, binary or listing."""
    evidence = load_source(caller, source, arch, container, compiler).evidence
    return make_report(caller, evidence, View(focus, request, match, limit, offset, names), source)


def make_report(caller: arg.Caller, evidence: Evidence, view: View, source: str) -> Report:
    total = len(evidence.kernels)
    if view.match:
        evidence.kernels = select(evidence.kernels, view.match)
    if len(evidence.kernels) < total:
        evidence.notes.append(f"Only {len(evidence.kernels):,} of {total:,} kernels match.")
    kernels = evidence.kernels
    focus_name = view.focus or focus_of_request(view.request or "")
    answer = Report(
        summary=overview.headline(evidence),
        warnings=few(caller, overview.caveats(evidence)),
        format=REPORT_FORMAT,
        complete=bool(kernels) and not evidence.gaps,
        subset=evidence.subset,
        target=evidence.target,
        arch=", ".join(evidence.archs) or None,
        focus=focus_name,
        total=total,
    )
    if evidence.compiler:
        answer["compiler"] = evidence.compiler
    if focus_name and kernels:
        focus = find_focus(focus_name, evidence)
        listed = affected = focus.affected(kernels)
        answer["summary"], about = focus.headline(evidence, affected), "are affected"
        if focus.figure == "occupancy" and listed:
            # Nearly all may be below the maximum; what the lowest share says more.
            affected = [kernel for kernel in listed if kernel.occupancy == listed[0].occupancy]
            about = f"have occupancy {listed[0].occupancy}"
    else:
        listed, about = sorted(kernels, key=overview.badness), "spill"
        affected = [kernel for kernel in kernels if kernel.vgpr_spill or kernel.spill_stores]
        _add_overview(answer, evidence)
    if patterns := shared_traits(kernels, affected):
        answer["shared_traits"] = [
            cast(SharedTraits, {**asdict(p), "about": about}) for p in patterns
        ]

    in_full = view.names or caller.lists_everything

    def to_row(kernel: Kernel) -> KernelRow:
        row = kernel_row(kernel, in_full)
        if not in_full:  # folders repeat in every row, and cost an agent a tenth of the answer
            row["unit"] = kernel.unit and os.path.basename(kernel.unit)
            row["source"] = kernel.source and os.path.basename(kernel.source)
        if not in_full and focus_name not in ("occupancy", "registers", "lds"):
            row.pop("headroom", None)
        if focus_name == "lds" and (gpu := gpu_of(kernel)):
            row["lds_capacity"] = gpu.lds_per_workgroup
        return row

    rows, paged = page(caller, listed, to_row, view.limit, view.offset, has_long_rows=view.names)
    answer["kernels"], answer["left_out"] = rows, paged["left_out"]
    if "more" in paged:
        chosen = {"focus": focus_name, "match": view.match}
        answer["more"] = next_call(caller, "report", {"source": source}, chosen, paged)
    return answer


def kernel_row(kernel: Kernel, in_full: bool) -> KernelRow:
    fields = vars(kernel)
    always = ("label", *FIGURES[kernel.vendor], "unit", "source", "arch")
    row: dict[str, Any] = {name: fields[name] for name in always}
    if kernel.vendor == "amd":
        explained = explain_kernel(kernel)
        row["limiters"] = explained and explained.limiters
        if explained and explained.next_wave:
            row["next_wave"] = explained.next_wave
        if explained and explained.headroom:
            row["headroom"] = explained.headroom
    row.update((name, list(fields[name])) for name in ("derived", "approximate") if fields[name])
    if kernel.dynamic_lds:
        row["dynamic_lds"] = True
    if kernel.attributes is not None:
        hints = {n: v for n, v in kernel.attributes.items() if v or n == "amdgpu-no-agpr"}
        row["attributes"] = kernel.attributes if in_full else hints
    if in_full:
        row.update(kernel=kernel.kernel, name=demangle(kernel.kernel))
        known = ("workgroup_size", "wavefront_size", "cu_mode")
        row.update((name, fields[name]) for name in known if fields[name] is not None)
        if kernel.code:
            row["code"] = {name: value for name, value in kernel.code.items() if name != "file"}
    return cast(KernelRow, row)


def finding_rows(kernels: list[Kernel]) -> list[Finding]:
    return [
        Finding(
            kind=found.rule.kind,
            severity=found.rule.severity,
            title=found.rule.title,
            kernels=found.count,
            worst=found.worst.label,
            evidence=found.rule.evidence(found.worst) or "",
            advice=found.rule.advice,
        )
        for found in find(kernels)
    ]


def _add_overview(answer: Report, evidence: Evidence) -> None:
    answer["counts"] = overview.count_troubles(evidence)
    if evidence.kernels and evidence.vendor == "amd":
        answer["waves"] = overview.count_waves(evidence.kernels)
        answer["vgpr_buckets"] = [
            VgprBucket(effective_vgprs=span, waves=waves, kernels=count)
            for span, waves, count in overview.vgpr_buckets(evidence)
        ]
    answer["findings"] = finding_rows(evidence.kernels)
