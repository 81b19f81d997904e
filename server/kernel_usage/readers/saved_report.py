"""Our own JSON and CSV, also after a spreadsheet has saved the CSV."""

import csv
import dataclasses
import io
import json
import re
from typing import Any

from kernel_usage.model.errors import UsageError, check_format
from kernel_usage.model.kernel import FIGURES, Evidence, Kernel
from kernel_usage.parse.text import MAX_LINE_CHARACTERS
from kernel_usage.readers.request import NoKernelsError
from kernel_usage.render.report_files import FORMULA

REPORT_FORMAT = 1

_FIELDS = {field.name for field in dataclasses.fields(Kernel)} - {"label"}
_ALL_FIGURES = {name for figures in FIGURES.values() for name in figures}
_TRUTHS = dict.fromkeys(("true", "1", "yes", "wahr", "vrai", "verdadero", "vero", "waar"), True)
_TRUTHS |= dict.fromkeys(("false", "0", "no", "falsch", "faux", "falso", "onwaar"), False)
_WHOLE = re.compile(r"(\d+)(?:[.,]0{1,2})?")
_GROUPED = re.compile(r"([1-9]\d{0,2}([,.' \xa0\u202f])\d{3}(?:\2\d{3})*)(?:[.,]0{1,2})?")


def read_json_report(text: str) -> Evidence:
    try:
        report = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"It is not valid JSON ({error}). Save the report again.") from None
    if not isinstance(report, dict) or not isinstance(report.get("kernels"), list):
        raise NoKernelsError(
            "It is JSON, but no saved report. Save one with `report --format json`."
        )
    check_format(report.get("format"), REPORT_FORMAT, "It")
    kernels = [
        _kernel_from_json(entry, number) for number, entry in enumerate(report["kernels"], 1)
    ]
    evidence = Evidence(kernels, target=report.get("target"), subset=report.get("subset") is True)
    evidence.compiler = str(report.get("compiler") or "") or None
    if report.get("complete") is not True:
        evidence.gaps.append("The saved report was itself incomplete.")
    if report.get("total") != len(kernels):
        evidence.gaps.append(
            f"The saved report lists {len(kernels)} of {report.get('total')} kernels: "
            "it was made with a limit, a focus or a match."
        )
    if evidence.subset:
        evidence.notes.append("The saved report covers only a sample or selection of units.")
    return evidence


def _kernel_from_json(entry: Any, number: int) -> Kernel:
    if not isinstance(entry, dict) or not isinstance(entry.get("kernel"), str):
        raise UsageError(f"Kernel {number} has no symbol. Save the report with `names`.")
    fields = {name: value for name, value in entry.items() if name in _FIELDS and value is not None}
    for name, value in fields.items():
        wanted: tuple[type, ...] = (int,)
        if name in ("kernel", "source", "unit", "arch", "vendor"):
            wanted = (str,)
        elif name in ("code", "attributes", "derived", "approximate"):
            wanted = (dict, list)
        if not isinstance(value, wanted):
            raise UsageError(f"Kernel {number} has {value!r} for {name}. Save the report again.")
    return Kernel(**{**fields, "vendor": "nvidia" if "registers" in entry else "amd"})


def find_csv_header(text: str) -> tuple[int, str] | None:
    """Where the row of headings starts, and its delimiter."""
    for line in re.compile(r"(?im)^.{0,400}(spill|scratch).{0,400}$").finditer(text, 0, 4096):
        for delimiter in ",;\t|":
            headings = set(map(_heading, line.group().split(delimiter)))
            if len(headings & _ALL_FIGURES) >= 3:
                return line.start(), delimiter
    return None


def read_csv_report(text: str, start: int, delimiter: str) -> Evidence:
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    rows = csv.reader(io.StringIO(text[start:]), delimiter=delimiter, skipinitialspace=True)
    first_row = next(rows)
    headings = [_heading(cell) for cell in first_row]
    if twice := {name for name in headings if name in _FIELDS and headings.count(name) > 1}:
        raise UsageError(f"It has two columns named {twice.pop()}. Remove one.")
    if "kernel" not in headings:
        raise UsageError("It has no column named kernel. Save the report again.")
    needed = max(index for index, name in enumerate(headings) if name) + 1
    vendor = "nvidia" if "registers" in headings else "amd"
    kernels = []
    for row in rows:
        if not "".join(row).strip() or row == first_row:
            continue
        line = rows.line_num + text.count("\n", 0, start)
        cells = {name: cell.strip() for name, cell in zip(headings, row, strict=False)}
        # Spreadsheets drop empty cells at a row's end, and the last figure is often unknown.
        if len(row) < needed - 1 or "".join(row[needed:]).strip() or not cells.get("kernel"):
            raise UsageError(f"Line {line} is not a whole row of one kernel. Mend or remove it.")
        figures = {n: _figure(n, cells[n], line) for n in FIGURES[vendor] if cells.get(n)}
        texts = {n: _text(cells[n]) for n in ("kernel", "source", "arch") if cells.get(n)}
        kernels.append(Kernel(vendor=vendor, **texts, **figures))
    return Evidence(kernels, notes=["A CSV cannot say if it has all kernels; a JSON report can."])


def _heading(cell: str) -> str:
    return cell.strip(' "\xa0').lower().replace(" ", "_")


def _text(cell: str) -> Any:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def _figure(name: str, cell: str, line: int) -> Any:
    if name == "dynamic_stack" and cell.lower() in _TRUTHS:
        return _TRUTHS[cell.lower()]
    # Only sizes in bytes reach the thousands, so elsewhere 8.000 is not taken for 8,000.
    is_large = name not in ("occupancy", "vgprs", "agprs", "total_sgprs", "registers", "barriers")
    number = _WHOLE.fullmatch(cell) or (_GROUPED.fullmatch(cell) if is_large else None)
    if name == "dynamic_stack" or not number:
        wanted = "True or False" if name == "dynamic_stack" else "a whole number"
        raise UsageError(f"Line {line} has {cell!r} for {name}. It must be {wanted}, or empty.")
    return int(re.sub(r"\D", "", number[1]))
