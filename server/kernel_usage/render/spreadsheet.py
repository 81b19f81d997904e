"""An answer's main list as CSV."""

from kernel_usage.render.layout import Answer, rows_table, vendor_of
from kernel_usage.render.report_files import CSV_COLUMNS, to_csv

_LISTS = ("changes", "violations", "targets", "candidates", "edits", "restored", "runs")


def to_spreadsheet(answer: Answer) -> str:
    answer = answer.get("comparison", answer)
    if "kernels" in answer or "kernel" in answer:
        kernels = answer["kernels"] if "kernels" in answer else [answer["kernel"]]
        columns = CSV_COLUMNS[vendor_of(kernels[0]) if kernels else "amd"]
        return to_csv(columns, ([kernel[name] for name in columns] for kernel in kernels))
    table = rows_table(next((answer[key] for key in _LISTS if answer.get(key)), [answer]))
    return to_csv(table.headings, table.rows)
