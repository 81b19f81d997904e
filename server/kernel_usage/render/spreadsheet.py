"""An answer's main list as CSV."""

from collections.abc import Sequence

from kernel_usage.render.layout import Answer, rows_table, vendor_of
from kernel_usage.render.report_files import csv_columns, to_csv

# Scripts read these by column, so the columns are there whichever fields the rows happen to have.
FIXED_COLUMNS = {
    "changes": (
        *("label", "status", "figures", "worse", "renamed_from", "same_code", "mix"),
        *("attributes", "kernel", "note", "parameters", "arch"),
    ),
    "violations": ("label", "key", "limit", "value", "rule"),
    "candidates": ("candidate", "outcome", "no_effect", "detail", "verdict", "changes"),
}
_OTHER_LISTS = ("targets", "edits", "restored", "runs")


def to_spreadsheet(answer: Answer) -> str:
    """An answer without any list becomes one row of its own fields."""
    if "plan" in answer:
        columns: Sequence[str] = ("unit", "target", "cached", "seconds")
        return to_csv(columns, ([row[name] for name in columns] for row in answer["plan"]["units"]))
    answer = answer.get("comparison", answer)
    if "kernels" in answer or "kernel" in answer:
        kernels = answer["kernels"] if "kernels" in answer else [answer["kernel"]]
        columns = csv_columns(vendor_of(kernels[0]) if kernels else "amd", kernels)
        return to_csv(columns, ([kernel[name] for name in columns] for kernel in kernels))
    for key, fixed in FIXED_COLUMNS.items():
        if key in answer:
            # An empty first row puts its columns first, also in a table without rows.
            rows = [{name: row[name] for name in row if name != "line"} for row in answer[key]]
            table = rows_table([dict.fromkeys(fixed, ""), *rows])
            return to_csv(table.headings, table.rows[1:])
    table = rows_table(next((answer[key] for key in _OTHER_LISTS if answer.get(key)), [answer]))
    return to_csv(table.headings, table.rows)
