"""Reads our own CSV report, also after a spreadsheet has saved it.

Other delimiters, `TRUE`, thousands separators, reordered columns, a title, and empty rows and
columns are all fine. A number that has lost digits, such as `6.55E+04`, is approximate.
"""

import re

from kernel_usage.model.errors import UsageError
from kernel_usage.model.gpus import check_arch
from kernel_usage.model.kernel import COVERAGE, FIGURES, FORMULA, Evidence, Kernel
from kernel_usage.parse.logs.remarks import arch_in_log_name
from kernel_usage.readers.input_file import InputFile
from kernel_usage.readers.request import ReadOptions
from kernel_usage.readers.tables import Row, find_table, not_a_whole_row

_ALL_FIGURES = {name for figures in FIGURES.values() for name in figures}
_TEXT_COLUMNS = ("kernel", "source", "arch")
_SMALL_FIGURES = ("occupancy", "vgprs", "agprs", "total_sgprs", "registers", "barriers")
# Spreadsheets write these in the user's language.
_TRUE = ("true", "1", "yes", "wahr", "vrai", "verdadero", "vero", "waar")
_FALSE = ("false", "0", "no", "falsch", "faux", "falso", "onwaar")


def read_csv_report(file: InputFile, options: ReadOptions) -> Evidence | None:
    """The kernels of a table that has at least three of our figures as headings."""
    table = find_table(file, lambda headings: len(headings & _ALL_FIGURES) >= 3)
    if table is None:
        return None
    if "kernel" not in table.headings:
        raise UsageError("It has no column named kernel. Save the report again.")
    vendor = "nvidia" if "registers" in table.headings else "amd"
    columns = [*_TEXT_COLUMNS, *FIGURES[vendor], COVERAGE]
    rows = list(table.rows(columns, optional_last=["dynamic_stack", "source"]))
    has_names = any(row.text("kernel") for row in rows)
    kernels = [_kernel_of(row, vendor, has_names) for row in rows]
    evidence = Evidence(kernels, is_unvouched=True)  # a spreadsheet may have dropped rows
    parts = {row.text(COVERAGE).lower() for row in rows} - {""}
    evidence.subset, evidence.is_sample = bool(parts & {"sample", "selection"}), "sample" in parts
    if parts - {"sample", "selection"}:
        evidence.gaps.append("The CSV is of an incomplete build, or of only some of its kernels.")
    elif parts:
        evidence.notes.append(f"The CSV covers only a {min(parts)} of units.")
    if kernels and not has_names:
        evidence.gaps.append("Its kernel column is empty, so kernels are named by their lines.")
    return ReadOptions(options.arch or arch_in_log_name(file.path.name)).narrow(evidence)


def _kernel_of(row: Row, vendor: str, has_names: bool) -> Kernel:
    if has_names and not row.text("kernel"):  # such as a row of totals
        raise not_a_whole_row(row.line)
    kernel = Kernel(_unescaped(row.text("kernel")) or f"line_{row.line}", vendor=vendor)
    kernel.source = _unescaped(row.text("source")) or None
    kernel.arch = check_arch(row.text("arch")) if row.text("arch") else None
    for name in FIGURES[vendor]:
        if name == "dynamic_stack":
            kernel.dynamic_stack = _truth(row, name)
        else:
            setattr(kernel, name, row.number(name, may_be_large=name not in _SMALL_FIGURES))
    kernel.calls = row.number("calls", may_be_large=True)
    kernel.time_us, kernel.time_share = _amount(row, "time_us"), _amount(row, "time_share")
    kernel.approximate = tuple(name for name in FIGURES[vendor] if row.is_rounded(name))
    return kernel


def _unescaped(cell: str) -> str:
    """Without the apostrophe that we wrote to keep a spreadsheet from running it as a formula."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def _amount(row: Row, heading: str) -> float | None:
    cell = row.text(heading).replace(",", ".")
    if cell and not re.fullmatch(r"\d{1,18}(\.\d*)?([eE][-+]?\d\d?)?", cell):
        raise row.bad_cell(heading, "a number")
    return float(cell) if cell else None


def _truth(row: Row, heading: str) -> bool | None:
    word = row.text(heading).lower()
    if word and word not in _TRUE + _FALSE:
        raise row.bad_cell(heading, "True or False")
    return word in _TRUE if word else None
