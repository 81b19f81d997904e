"""The two files that lie beside a log: `<log>_report.md` and `<log>_report.csv`."""

from __future__ import annotations

import re
from typing import Any, Mapping, Sequence

from kernel_usage.answers.document import (
    Document,
    Heading,
    Listing,
    Paragraph,
    Table,
    to_csv,
    to_markdown,
)
from kernel_usage.answers.ownership import is_sealed, sealed
from kernel_usage.answers.provenance import provenance_lines, provenance_of
from kernel_usage.files import digest_of
from kernel_usage.kernels.overview import caveats, count_waves, headline, report_order, vgpr_buckets
from kernel_usage.model.kernel import (
    COVERAGE,
    FIGURES,
    HAZARD_FIGURES,
    LOOP_FIGURES,
    TIMES,
    Evidence,
)

CSV_COLUMNS = {
    "amd": ["source", "kernel", *FIGURES["amd"]],
    "nvidia": ["source", "kernel", "arch", *FIGURES["nvidia"]],
}


def report_paths(log: str) -> tuple[str, str]:
    """The paths of the Markdown and the CSV file for a log."""
    stem = re.sub(r"(\.(log|txt))?(\.gz)?$", "", log, count=1)
    return f"{stem}_report.md", f"{stem}_report.csv"


def report_texts(evidence: Evidence) -> tuple[str, str]:
    """The contents of the Markdown and the CSV file."""
    kernels = [vars(kernel) for kernel in report_order(evidence.kernels)]
    document: Document = [
        Heading(f"Kernel resource usage{': ' + evidence.target if evidence.target else ''}", 1),
        Paragraph(headline(evidence), "lead"),
        *(Paragraph(caveat, "warning") for caveat in caveats(evidence)),
    ]
    if kernels and evidence.vendor == "amd":
        document += occupancy_tables(count_waves(evidence.kernels), vgpr_buckets(evidence))
    if kernels:
        document += [Heading("Kernels, worst first"), kernel_table(kernels, evidence.vendor)]
    document.append(Listing("\n".join(provenance_lines(provenance_of(evidence)))))
    part = coverage(not evidence.gaps, evidence.is_sample, evidence.subset)
    sheet = to_csv(kernel_sheet(kernels, evidence.vendor, part))
    return sealed(f"{to_markdown(document)}\n{_mark_of(sheet.encode(errors='replace'))}"), sheet


def first_of_the_user(markdown: bytes, sheet: bytes) -> int | None:
    """Which of the files at `report_paths` is neither empty nor as we wrote it, if any.

    A CSV has no place for a checksum, so the Markdown file holds its.
    """
    if markdown and not is_sealed(markdown):
        return 0
    return 1 if sheet and _mark_of(sheet).encode() not in markdown else None


def _mark_of(sheet: bytes) -> str:
    """git may change its line ends."""
    checksum = digest_of(sheet.replace(b"\r\n", b"\n"))
    return f"<!-- csv {checksum} -->"


def coverage(is_complete: bool, is_sample: bool, is_subset: bool) -> str | None:
    """The word by which a CSV says that it lacks some of its target's kernels, if it does."""
    if not is_complete:
        return "incomplete"
    return "sample" if is_sample else "selection" if is_subset else None


def occupancy_tables(waves: Mapping[str, int], buckets: Sequence[tuple[str, int, int]]) -> Document:
    """How many kernels have each occupancy, and how many lie on each step of VGPRs."""
    parts: Document = [
        Heading("Occupancy"),
        Table(["Waves per SIMD", *waves], [["Kernels", *waves.values()]]),
    ]
    if buckets:
        parts.append(Table(["Effective VGPRs", "Allow waves", "Kernels"], buckets))
    return parts


def kernel_table(
    kernels: Sequence[Mapping[str, Any]], vendor: str, figures: Sequence[str] = ()
) -> Table:
    """A row for each kernel, with the chosen `figures` or all. `Units` counts a kernel's copies."""
    names = figures or list(FIGURES[vendor])
    is_profile = any(kernel.get("time_us") for kernel in kernels)
    if is_profile:
        names = [name for name in names if any(kernel[name] is not None for kernel in kernels)]
    headings = ["Kernel", *(FIGURES[vendor][name] for name in names)]
    rows = [[kernel["label"], *(kernel[name] for name in names)] for kernel in kernels]
    if any(kernel.get("hazards") for kernel in kernels):
        headings.insert(1, HAZARD_FIGURES["hazards"])
        for row, kernel in zip(rows, kernels):
            row.insert(1, kernel.get("hazards"))
    for name, harmless in (("bank_conflict", 1), ("loop_spills", 0)):
        if not figures and any((kernel.get(name) or 0) > harmless for kernel in kernels):
            headings.append(LOOP_FIGURES[name])
            for row, kernel in zip(rows, kernels):
                row.append(kernel.get(name))
    if is_profile:
        headings[1:1] = ["Time us", "Share", "Calls"]
        for row, kernel in zip(rows, kernels):
            time_us, calls, share = map(kernel.get, TIMES)
            row[1:1] = [time_us and round(time_us), share and f"{share:.1%}", calls]
    if any(kernel.get("copies") for kernel in kernels):
        headings.append("Units")
        for row, kernel in zip(rows, kernels):
            row.append(kernel.get("copies") or 1)
    return Table(headings, rows)


def kernel_sheet(kernels: Sequence[Mapping[str, Any]], vendor: str, part: str | None) -> Table:
    """The columns that scripts know. Several AMD GPUs, times and `part` add theirs at the end."""
    columns = CSV_COLUMNS[vendor]
    if len({kernel["arch"] for kernel in kernels}) > 1 and "arch" not in columns:
        columns = [*columns, "arch"]
    if any(kernel.get("time_us") is not None for kernel in kernels):
        columns = [*columns, *TIMES]
    heading, cell = ([COVERAGE], [part]) if part else ([], [])
    rows = [[*(kernel.get(name) for name in columns), *cell] for kernel in kernels]
    return Table([*columns, *heading], rows)
