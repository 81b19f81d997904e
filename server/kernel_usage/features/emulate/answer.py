"""The answer of `emulate`, and how it is shown."""

import os
from typing import Literal

from kernel_usage.answers.answer import (
    Annotation,
    ExitStatus,
    Model,
    Omittable,
    RunAnswer,
    table_of,
)
from kernel_usage.answers.document import Document, Heading, Listing, Paragraph, Table

CheckVerdict = Literal["passed", "failed", "inconclusive"]

_AS_A_NOUN = {
    "uninitialised": "uninitialised value",
    "out_of_bounds": "out_of_bounds access",
    "barrier": "barrier that not all waves reach",
}


class LaunchRow(Model):
    """Launches of one kernel with the same sizes. The counts and cycles are those of one."""

    label: str
    times: int
    grid: list[int]
    workgroup: list[int]
    dynamic_lds: int
    occupancy: int | None
    counts: dict[str, int]  # of the instructions that its waves issued, by kind
    lds_cycles: int | None
    lds_conflict_cycles: int | None  # those of them that bank conflicts add
    bank_conflict: int | None  # the most ways of any access


class FaultInstruction(Model):
    """`at` counts the instructions of the kernel, or of the `function` that it calls."""

    at: int
    text: str
    line: str | None
    function: Omittable[str] = None


class FaultRow(Model):
    """Its instructions are in the order in which they ran."""

    kind: str
    kernel: str
    detail: str
    instructions: list[FaultInstruction]
    lines: list[str | None]
    like_it: Omittable[int] = None  # further pairs of instructions on the same lines

    def in_words(self) -> str:
        lines = " and ".join(dict.fromkeys(os.path.basename(one) for one in self.lines if one))
        what = _AS_A_NOUN.get(self.kind, self.kind)
        return f"{what} in {self.kernel}{f', at {lines}' if lines else ''}"


class Emulation(RunAnswer):
    """`exit_code` is null if the program was stopped, and negative for a signal."""

    verdict: Omittable[CheckVerdict] = None
    exit_code: int | None = None
    output: Omittable[str] = None
    launches: Omittable[list[LaunchRow]] = None
    faults: Omittable[list[FaultRow]] = None
    not_run: Omittable[list[str]] = None  # kernels of the compiled units that were not launched
    left_out: Omittable[dict[str, int]] = None  # of each of those lists

    def exit_status(self) -> ExitStatus:
        statuses = {"passed": ExitStatus.ANSWERED, "failed": ExitStatus.BAD_NEWS}
        return statuses.get(self.verdict or "", ExitStatus.INCOMPLETE)

    def sections(self) -> Document:
        document = faults_section(self.faults or [])
        if self.launches:
            headings = [
                "Kernel",
                "Times",
                "Grid",
                "Workgroup",
                "Dyn. LDS B",
                "Waves",
                "Instructions",
                "LDS cycles",
                "Conflict cycles",
            ]
            document += [Heading("Launches"), Table(headings, [*map(_cells_of, self.launches)])]
        if self.not_run:
            more = (self.left_out or {}).get("not_run")
            document.append(
                Paragraph(
                    f"Not run: {'; '.join(self.not_run)}{f'; and {more} more' if more else ''}."
                )
            )
        if self.output:
            document += [Heading("The end of its output"), Listing(self.output.rstrip("\n"))]
        return document

    def sheet(self) -> Table:
        return table_of(self.launches or [])

    def annotations(self) -> list[Annotation]:
        return [Annotation("error", one.detail, one.in_words()) for one in self.faults or ()]


def faults_section(faults: list[FaultRow]) -> Document:
    """Each with its instructions and their lines."""
    document: Document = [Heading("Faults")] if faults else []
    for fault in faults:
        more = f" {fault.like_it} more pairs of instructions are like it." if fault.like_it else ""
        document.append(
            Paragraph(f"{fault.kind} in {fault.kernel}: {fault.detail}{more}", "serious")
        )
        rows = (
            f"{one.at:7}  {one.text}\n         {one.line or 'no line'}"
            for one in fault.instructions
        )
        document.append(Listing("\n".join(rows)))
    return document


def _cells_of(row: LaunchRow) -> list[object]:
    grid, workgroup = ("x".join(map(str, sizes)) for sizes in (row.grid, row.workgroup))
    cycles = row.lds_cycles, row.lds_conflict_cycles
    return [
        row.label,
        row.times,
        grid,
        workgroup,
        row.dynamic_lds,
        row.occupancy,
        sum(row.counts.values()),
        *cycles,
    ]
