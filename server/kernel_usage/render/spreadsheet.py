"""An answer's main list as CSV."""

from kernel_usage.render.layout import Answer, rows_table, vendor_of
from kernel_usage.render.report_files import KERNEL_HEADINGS, coverage, kernels_as_csv, to_csv

# Scripts read these by column, so the columns are there whichever fields the rows happen to have.
FIXED_COLUMNS = {
    "changes": (
        *("label", "status", "figures", "worse", "renamed_from", "same_code", "mix"),
        *("attributes", "kernel", "note", "parameters", "arch", "better"),
    ),
    "violations": ("label", "key", "limit", "value", "rule"),
    "candidates": ("candidate", "outcome", "no_effect", "detail", "verdict", "changes"),
}
_NOT_IN_A_CSV = ("line", "left_out", "more")
_PLAN_COLUMNS = ("unit", "target", "cached", "seconds")
ALL_HEADINGS = [*KERNEL_HEADINGS, *FIXED_COLUMNS.values(), _PLAN_COLUMNS]
_OTHER_LISTS = ("targets", "edits", "restored", "runs")


def to_spreadsheet(answer: Answer) -> str:
    """An answer without any list becomes one row of its own fields."""
    if "plan" in answer:
        units = answer["plan"]["units"]
        return to_csv(_PLAN_COLUMNS, ([row[name] for name in _PLAN_COLUMNS] for row in units))
    answer = answer.get("comparison", answer)
    if "kernels" in answer or "kernel" in answer:
        kernels = answer["kernels"] if "kernels" in answer else [answer["kernel"]]
        is_complete = answer.get("complete", False) and answer.get("total") == len(kernels)
        is_subset = answer.get("subset", False) or "shard" in answer
        part = coverage(is_complete, answer.get("sample", False), is_subset)
        return kernels_as_csv(kernels, vendor_of(kernels[0]) if kernels else "amd", part)
    for key, fixed in FIXED_COLUMNS.items():
        if key in answer:
            # An empty first row puts its columns first, also in a table without rows.
            rows = [{n: row[n] for n in row if n not in _NOT_IN_A_CSV} for row in answer[key]]
            table = rows_table([dict.fromkeys(fixed, ""), *rows])
            return to_csv(table.headings, table.rows[1:])
    table = rows_table(next((answer[key] for key in _OTHER_LISTS if answer.get(key)), [answer]))
    return to_csv(table.headings, table.rows)
