"""The answer of `inspect_kernel`, and how it is shown."""

import os
from collections import defaultdict
from collections.abc import Mapping
from functools import partial

from kernel_usage.answers.answer import Annotation, Call, Omittable, RunAnswer, Shareable
from kernel_usage.answers.document import (
    Document,
    Heading,
    Listing,
    Paragraph,
    Picture,
    Table,
    inline,
)
from kernel_usage.features.inspect.assembly_diff import DiffLine
from kernel_usage.features.inspect.holder_changes import HolderChange
from kernel_usage.features.inspect.line_rows import SpillLine
from kernel_usage.features.inspect.pressure_chart import PressureChart
from kernel_usage.features.inspect.pressure_rows import Holder, Pressure
from kernel_usage.features.loops.rows import (
    GlobalRow,
    LdsRow,
    LoopRow,
    accesses_section,
    loops_section,
)
from kernel_usage.features.report.code_notes import spill_accesses
from kernel_usage.features.report.files import coverage, kernel_sheet, kernel_table
from kernel_usage.features.report.rows import Finding, KernelRow, findings_section, vendor_of
from kernel_usage.model.code import CodeChange
from kernel_usage.runs.store import RUN_ID

_WIDTH = 96
_KINDS = {
    "vgpr": "VGPR",
    "sgpr": "SGPR",
    "agpr": "to AGPR",
    "variable": "variable",
    "undetermined": "spill or variable",
}
_KERNEL_FACTS = (
    "unit",
    "copies",
    "source",
    "arch",
    "limiters",
    "next_wave",
    "headroom",
    "attributes",
)


class Inspection(Shareable, RunAnswer):
    """It has a `run_id` only if it had to compile. For several kernels it has no `kernel`."""

    kernel: Omittable[KernelRow] = None
    name_tree: Omittable[str] = None  # its name, with one template argument on each line
    parameters: Omittable[dict[str, str]] = None
    findings: Omittable[list[Finding]] = None
    notes: Omittable[list[str]] = None
    # By kind, with those of its callees, as written and not as run.
    instructions: Omittable[dict[str, int]] = None
    matrix_shapes: Omittable[dict[str, int]] = None
    code_bytes: int | None = None
    # Stores and loads go to scratch, agpr_moves to AGPRs, and lane_moves are mostly SGPR spills.
    spills: Omittable[dict[str, int]] = None
    spills_in_loops: Omittable[dict[str, int]] = None
    pressure: Omittable[Pressure] = None
    # With `against`; lines are paired by their text.
    holder_changes: Omittable[list[HolderChange]] = None
    spill_lines: Omittable[list[SpillLine]] = None  # with `source_lines`
    scratch_lines: Omittable[list[SpillLine]] = None  # its other accesses to private memory
    loops: Omittable[list[LoopRow]] = None
    lds_accesses: Omittable[list[LdsRow]] = None
    global_accesses: Omittable[list[GlobalRow]] = None
    advice: Omittable[list[str]] = None
    surveyed: Omittable[list[str]] = None  # the kernels that were traced, if `match` left several
    excerpt: Omittable[str] = None
    code_change: Omittable[CodeChange] = None
    diff: Omittable[list[DiffLine]] = None  # all of it, for a page
    schedules: Omittable[dict[str, list[str]]] = None  # likewise: each instruction's kind

    def sections(self) -> Document:
        """On a page, the picture of its registers comes first."""
        document: Document = []
        if (pressure := self.pressure) and pressure.profile:
            chart = {"chart": PressureChart(pressure)}
            document.append(Picture("features/inspect/page/pressure.html", lambda: chart))
        document += self._about(self.kernel) if self.kernel else []
        document += _parameter_section(self.parameters or {})
        document += _pressure(pressure) if pressure else []
        document += holder_changes_section(self.holder_changes)
        document += _accesses("Spill accesses by line", self.spill_lines)
        document += _accesses("Other scratch by line", self.scratch_lines)
        document += loops_section(self.loops)
        document += accesses_section(self.lds_accesses, self.global_accesses)
        document += findings_section(self.findings, is_of_one_kernel=True)
        given = {finding.advice for finding in self.findings or ()}
        if advice := [text for text in self.advice or () if text not in given]:
            document += [Heading("Advice"), *map(Paragraph, advice)]
        if self.excerpt:
            text = Listing(self.excerpt)
            picture = Picture("features/inspect/page/diff.html", {"lines": self.diff}.copy, [text])
            document += [Heading("Assembly"), picture if self.diff else text]
        if self.schedules:
            strips = {"schedules": self.schedules}
            document.append(Picture("features/loops/page/schedule.html", strips.copy))
        return document

    def facts(self, in_detail: bool) -> list[str]:
        """Which kernels were traced."""
        return self.named_values("surveyed")

    def sheet(self) -> Table:
        """Its row says that it is only a part of its target."""
        if self.kernel is None:
            return super().sheet()
        return kernel_sheet([self.kernel], vendor_of(self.kernel), coverage(False, False, False))

    def annotations(self) -> list[Annotation]:
        return [finding.annotation() for finding in self.findings or ()]

    def title(self) -> str | None:
        """The kernel's label."""
        return self.kernel["label"] if self.kernel else None

    def next_step(self, source: Call | None) -> Call | None:
        """From the figures to the source lines, and from those to the instructions."""
        if source and self.surveyed:
            return source.but("inspect_kernel", match=self.surveyed[0], source_lines=True)
        if not source or not self.kernel or self.spills is None or self.excerpt:
            return None
        again = partial(source.but, "inspect_kernel", match=self.kernel["label"])
        is_run = RUN_ID.fullmatch(source.positional["source"])
        if self.pressure and is_run and self.spill_lines is None:
            return again(source_lines=True)
        if spill_accesses(self.spills):
            return again(excerpt="spills")
        return again(excerpt="loop" if any(one.is_main for one in self.loops or ()) else "start")

    def _about(self, kernel: KernelRow) -> Document:
        known = {name: value for name in _KERNEL_FACTS if (value := kernel.get(name))}
        facts = [f"{name.replace('_', ' ')}: {inline(value)}" for name, value in known.items()]
        facts += [f"instance row: {row}" for row in kernel.get("instance_rows", ())]
        document: Document = [kernel_table([kernel], vendor_of(kernel)), Listing("\n".join(facts))]
        document += [Heading("Name"), Listing(self.name_tree or ""), Heading("Instructions")]
        if mix := self.instructions:
            document.append(Table(list(mix), [list(mix.values())]))
        if self.code_bytes:
            document.append(Paragraph(f"Code size: {self.code_bytes:,} B."))
        if self.matrix_shapes:
            document.append(Table(["Matrix instruction", "Count"], [*self.matrix_shapes.items()]))
        if self.spills and self.spills_in_loops:
            rows = [[kind, n, self.spills_in_loops[kind]] for kind, n in self.spills.items()]
            document.append(Table(["Spill accesses", "All", "In loops"], rows))
        return [*document, *map(Paragraph, self.notes or ())]


def holder_changes_section(changes: list[HolderChange] | None) -> Document:
    rows = [
        [f"{one.after - one.before:+}", one.before, one.after, _line_with_text(one)]
        for one in changes or ()
    ]
    table = Table(["Change", "Before", "After", "Made at"], rows)
    return [Heading("Values at the peak that changed"), table] if rows else []


def _pressure(pressure: Pressure) -> Document:
    sparkline = Listing(f"{pressure.sparkline}  peak {pressure.peak}")
    document: Document = [
        Heading("Live registers"),
        Picture(None, instead=[sparkline]) if pressure.profile else sparkline,
        Paragraph(_about_the_peak(pressure)),
    ]
    holders = pressure.holders or []
    counts = ["registers", *(n for n in ("spilled", "idle") if any(getattr(h, n) for h in holders))]
    rows = [[*(getattr(h, n) for n in counts), _made_by(h), _line_with_text(h)] for h in holders]
    headings = [*map(str.capitalize, counts), "Made by", "Made at"]
    return [*document, Table(headings, rows)] if rows else document


def _about_the_peak(pressure: Pressure) -> str:
    text = f"At the peak, {pressure.peak} vector registers are live"
    if pressure.spilled:
        text += f" and {pressure.spilled} more values are spilled"
    text += f". That is at instruction {pressure.instruction:,} of {pressure.instructions:,}"
    if pressure.function:
        text += f" of {pressure.function}"
    text += ", in a loop" if pressure.in_loop else ", outside loops"
    if pressure.location:
        text += f", at {os.path.basename(pressure.location)}"
    most = [f"{n} {file[:-1].upper()}s" for file, n in pressure.most.items() if n]
    text += f". The most of each kind: {', '.join(most) or 'none'}."
    if pressure.next_wave_limit:
        text += f" One more wave allows {pressure.next_wave_limit}."
    return text


def _made_by(holder: Holder) -> str:
    kinds = holder.made_by or {}
    return ", ".join(f"{n} {kind}" if len(kinds) > 1 else kind for kind, n in kinds.items())


def _line_with_text(row: Holder | HolderChange) -> str:
    line = os.path.basename(row.location)
    return f"{line}  {row.text}" if row.text else line


def _accesses(title: str, lines: list[SpillLine] | None) -> Document:
    """A listing, so that a terminal breaks no path and can open it."""
    text = []
    for one in lines or ():
        accesses = f"{one.accesses} access{'' if one.accesses == 1 else 'es'}"
        facts = [f"{accesses} ({_KINDS[one.kind or 'vgpr']})", f"{one.in_loops} in loops"]
        if one.kernels:
            facts.append(f"in {one.kernels} of the kernels")
        text += [f"{', '.join(facts)}: {one.line}", *(f"    {more}" for more in _details(one))]
    return [Heading(title), Listing("\n".join(text))] if text else []


def _details(row: SpillLine) -> list[str]:
    details = [row.text] if row.text else []
    if row.other_lines:
        details.append(f"and {row.other_lines} more lines")
    if row.function:
        details.append(f"in the function {row.function}")
    if row.innermost_text:
        return [*details, f"innermost: {row.innermost}", f"    {row.innermost_text}"]
    related = [
        f"{words}: {os.path.basename(line)}"
        for words, line in (("innermost", row.innermost), ("values from", row.value_from))
        if line and line != row.line
    ]
    return [*details, "; ".join(related)] if related else details


def _parameter_section(parameters: Mapping[str, str]) -> Document:
    """Each template's parameters together. Positions alone say no more than the name does."""
    if all(name.endswith("]") for name in parameters):
        return []
    settings = defaultdict(list)
    for path, value in parameters.items():
        owner, _, name = path.rpartition(".")
        settings[owner].append(f"{name}={value}")
    lines = []
    for owner, own in settings.items():
        lines += [owner, " "] if owner else [" "]
        for setting in own:
            if lines[-1].strip() and len(lines[-1]) + len(setting) >= _WIDTH:
                lines.append(" ")
            lines[-1] += f" {setting}"
    return [Heading("Parameters"), Listing("\n".join(lines))]
