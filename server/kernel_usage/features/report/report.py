"""`report`: the full report on some kernels, or one that is focused on a question."""

import os
from dataclasses import asdict, replace
from functools import partial

from kernel_usage.answers.answer import Call, Provenance
from kernel_usage.answers.paging import limited_warnings, page
from kernel_usage.answers.provenance import provenance_of
from kernel_usage.features import arguments as arg
from kernel_usage.features.declaring import Group, tool
from kernel_usage.features.report.answer import (
    GpuCounts,
    Report,
    ShardRow,
    SharedTraits,
    VgprBucket,
)
from kernel_usage.features.report.focus import FocusName, find_focus
from kernel_usage.features.report.rows import KernelRow, finding_rows, kernel_row
from kernel_usage.features.report.several_gpus import Twins
from kernel_usage.features.report.traits import shared_traits
from kernel_usage.features.report.view import Narrowing, View
from kernel_usage.features.saving import answer_and_save, checked_paths
from kernel_usage.features.sources import load_source
from kernel_usage.kernels import overview
from kernel_usage.kernels.amd_occupancy import gpu_of
from kernel_usage.kernels.stubs import without_stubs
from kernel_usage.model.kernel import Evidence, Kernel
from kernel_usage.model.words import plural
from kernel_usage.readers.saved_report import REPORT_FORMAT
from kernel_usage.runs.caller import Caller

_FOCUSES_WITH_HEADROOM = ("occupancy", "registers", "lds")


def make_report(caller: Caller, evidence: Evidence, view: View, source: Call) -> Report:
    """`source` is the call of `report` that reads the same kernels, to which the view is added."""
    total = len(evidence.kernels)
    twins = Twins(evidence.kernels) if len(archs := evidence.archs) > 1 else None
    narrowing = Narrowing(evidence.kernels, view)
    focus, is_complete = narrowing.focus, evidence.is_complete
    evidence = _narrowed(evidence, narrowing)
    is_emptied = total > 0 and not evidence.kernels  # that is an answer, and no fault of the source
    caveats = [*evidence.gaps, *evidence.notes] if is_emptied else overview.caveats(evidence)
    report = Report(
        summary=overview.headline(evidence),
        warnings=limited_warnings(caller, caveats),
        format=REPORT_FORMAT,
        complete=is_complete,
        subset=evidence.subset,
        sample=evidence.is_sample if evidence.subset else None,
        target=evidence.target,
        arch=", ".join(evidence.archs) or None,
        focus=focus,
        compiler=evidence.compiler,
        total=total,
        sort=view.sort or None,
        meeting=None if narrowing.outcome is None else len(evidence.kernels),
        undecided=narrowing.undecided,
        provenance=Provenance(**provenance_of(evidence)),
    )
    if evidence.shard:
        report.shard = ShardRow.model_validate(evidence.shard, from_attributes=True)
    if focus and evidence.kernels:
        listed = _add_focus(report, evidence, focus)
    else:
        listed = _add_overview(report, evidence)
    if narrowing.outcome:
        report.summary = _after_outcome(narrowing.outcome, report.summary, evidence)
    if twins:
        report.gpus = [_gpu_counts(evidence, arch) for arch in archs]
        report.summary = " ".join(filter(None, [report.summary, twins.widest_gap(listed)]))
    listed = narrowing.in_order(listed)
    if not caller.lists_everything:  # a file must have all, to serve as a source
        listed = _without_stubs(report, listed)
        listed = twins.once_each(listed) if twins else listed
        for finding in report.findings or () if not caller.is_command else ():
            finding.examples = finding.examples and finding.examples[:1]
    in_full = view.names or caller.lists_everything
    to_row = partial(_listed_row, narrowing=narrowing, twins=twins, in_full=in_full)
    shown = page(
        caller, listed, to_row, view.limit, view.offset, has_long_rows=view.names, beside=report
    )
    report.kernels, report.left_out = shown.rows, shown.left_out
    same_view = asdict(replace(view, focus=focus, request=None))
    report.more = shown.more(caller, replace(source, options={**source.options, **same_view}))
    return report


def _without_stubs(report: Report, kernels: list[Kernel]) -> list[Kernel]:
    working = without_stubs(kernels)
    if count := len(kernels) - len(working):
        report.summary += (
            f" {plural(count, 'empty stub')} {'is' if count == 1 else 'are'} not listed."
        )
    return working


def _narrowed(evidence: Evidence, narrowing: Narrowing) -> Evidence:
    matching, total = narrowing.matching, len(evidence.kernels)
    notes = [f"Only {matching:,} of {total:,} kernels match."] if matching < total else []
    notes = [*narrowing.warnings, *evidence.notes, *notes]
    return replace(evidence, kernels=narrowing.kernels, notes=notes)


def _gpu_counts(evidence: Evidence, arch: str) -> GpuCounts:
    own = replace(evidence, kernels=[kernel for kernel in evidence.kernels if kernel.arch == arch])
    return GpuCounts(arch=arch, counts=overview.count_troubles(own))


def _after_outcome(outcome: str, headline: str, evidence: Evidence) -> str:
    """The condition's outcome is the answer. The headline then speaks of those that meet it."""
    start = "Partial: " if evidence.gaps else ""
    rest = f" {headline.removeprefix(start)}" if evidence.kernels else ""
    return start + outcome + rest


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
    return overview.report_order(kernels)


def _add_focus(report: Report, evidence: Evidence, name: FocusName) -> list[Kernel]:
    """Returns the affected kernels, the hottest or else the worst first."""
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
    if share := overview.share_of_time(affected):
        report.summary += f" They take {share:.1%} of the time."
    return overview.hottest_first(affected)


def _traits(kernels: list[Kernel], affected: list[Kernel], about: str) -> list[SharedTraits] | None:
    patterns = shared_traits(kernels, affected)
    return [SharedTraits(**asdict(pattern), about=about) for pattern in patterns] or None


def _listed_row(
    kernel: Kernel, narrowing: Narrowing, twins: Twins | None, in_full: bool
) -> KernelRow:
    row, focus = kernel_row(kernel, in_full), narrowing.focus
    if parameters := narrowing.parameters(kernel):
        row["parameters"] = parameters
    if twins:
        row["other_gpus"] = twins.differences(kernel)
    if not in_full:
        # Folders repeat in every row, and cost an agent a tenth of the answer.
        row["unit"] = kernel.unit and os.path.basename(kernel.unit)
        row["source"] = kernel.source and os.path.basename(kernel.source)
        if "instance_rows" in row:
            row["instance_rows"] = list(map(os.path.basename, row["instance_rows"]))
        if focus not in _FOCUSES_WITH_HEADROOM:
            row.pop("headroom", None)
    if focus == "lds" and (gpu := gpu_of(kernel)):
        row["lds_capacity"] = gpu.lds_per_workgroup
    return row


@tool("Report on a run, log, binary or listing", Group.USUAL, reads_several=True)
def report(
    caller: Caller,
    source: arg.Source,
    view: View,
    reading: arg.SourceOptions,
    save: arg.Save = None,
) -> Report:
    """Without building: page or filter a run, or read an AMD or NVIDIA log, binary or listing."""
    paths = checked_paths(save)
    evidence = load_source(caller, source, reading).evidence
    call = Call("report", {"source": source}, asdict(reading))
    return answer_and_save(caller, paths, lambda reader: make_report(reader, evidence, view, call))
