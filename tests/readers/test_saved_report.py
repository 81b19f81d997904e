import csv
import io
import json

import pytest

from kernel_usage.model.errors import UsageError
from kernel_usage.readers.by_content import read_file
from kernel_usage.readers.request import ReadOptions
from support import call, cli, compiler_says, figures


@pytest.fixture(scope="module")
def saved(built):
    return {f: cli("report", built / "kernels.s", "--format", f).stdout for f in ("csv", "json")}


def resaved(text, delimiter=",", cell=lambda text: text, reorder=list):
    output = io.StringIO()
    rows = ([cell(value) for value in reorder(row)] for row in csv.reader(text.splitlines()))
    csv.writer(output, delimiter=delimiter).writerows(rows)
    return output.getvalue()


def grouped(mark):
    return lambda text: f"{int(text):,}".replace(",", mark) if text.isdigit() else text


SPREADSHEETS = {
    "as written": lambda text: text,
    "semicolons and a bom": lambda text: "\ufeff" + resaved(text, ";"),
    "tabs": lambda text: resaved(text, "\t"),
    "TRUE": lambda text: text.replace("True", "TRUE").replace("False", "FALSE"),
    "reordered": lambda text: resaved(text, reorder=reversed),
    "empty rows": lambda text: text.replace("\n", "\n,,,,,,,,,,,\n\n"),
    "a title": lambda text: "Our kernel figures,,\n\n" + text,
    "thousands": lambda text: resaved(text, cell=grouped(",")),
    "german": lambda text: resaved(text, ";", grouped(".")).replace("True", "WAHR"),
    "scientific": lambda text: resaved(text, cell=lambda c: f"{int(c):.5E}" if c.isdigit() else c),
    "an empty column": lambda text: resaved(text, reorder=lambda row: [*row[:3], "", *row[3:]]),
    "empty columns around": lambda text: resaved(text, reorder=lambda row: ["", *row, "", ""]),
    "a code fence": lambda text: f"The figures:\n```csv\n{text}```\nRegards\n",
}


@pytest.mark.parametrize("form", SPREADSHEETS)
def test_csv_reads_back(form, saved, log, tmp_path):
    (tmp_path / "saved").write_text(SPREADSHEETS[form](saved["csv"]))
    kernels = call("report", source=tmp_path / "saved")["kernels"]
    assert figures(kernels) == compiler_says(log)
    assert [kernel["kernel"] for kernel in kernels if kernel["dynamic_stack"]] == ["recursive"]


@pytest.mark.parametrize("column", ["kernel", "vgpr_spill", "dynamic_stack"])
def test_a_column_without_values_is_unknown(column, saved, tmp_path):
    headings, *rows = csv.reader(saved["csv"].splitlines())
    for row in rows:
        row[headings.index(column)] = ""
    (tmp_path / "saved").write_text("\n".join(map(",".join, [headings, *rows])))
    answer = call("report", source=tmp_path / "saved")
    values = {kernel[column] for kernel in answer["kernels"]}
    assert values == ({f"line_{n}" for n in range(2, 7)} if column == "kernel" else {None})
    assert answer["complete"] == (column != "kernel")


def test_a_number_that_lost_digits_is_approximate(tmp_path):
    (tmp_path / "saved").write_text("kernel,vgprs,scratch_size,lds_size\nk,1.28E+02,0,6.55E+04\n")
    (kernel,) = call("report", source=tmp_path / "saved")["kernels"]
    assert (kernel["vgprs"], kernel["lds_size"]) == (128, 65500)
    assert kernel["approximate"] == ["lds_size"]


@pytest.mark.parametrize("form", ["{}", "```json\n{}\n```\n", "Here it is:\n\n~~~\n{}\n~~~\nBye"])
def test_json_reads_back_whole(form, saved, tmp_path):
    (tmp_path / "saved").write_text(form.format(saved["json"]))
    assert call("report", source=tmp_path / "saved") == json.loads(saved["json"])


def test_json_keeps_the_copies_of_a_kernel(saved, tmp_path):
    report = json.loads(saved["json"])
    report["kernels"][0] |= {"copies": 3, "copy_units": ["a.cpp", "b.cpp"]}
    (tmp_path / "saved").write_text(json.dumps(report))
    kernel = read_file(tmp_path / "saved", ReadOptions()).kernels[0]
    assert (kernel.copies, kernel.copy_units) == (3, ["a.cpp", "b.cpp"])


def test_a_limited_report_does_not_pass_for_a_whole_one(built, tmp_path):
    limited = cli("report", built / "kernels.s", "--format", "json", "--limit", 2).stdout
    (tmp_path / "saved").write_text(limited)
    assert call("report", source=tmp_path / "saved")["complete"] is False


@pytest.mark.parametrize(
    ("form", "change", "message"),
    [
        (
            "csv",
            lambda text: text.replace(",1040,", ",lots,"),
            "Line 2 has 'lots' for scratch_size",
        ),
        ("csv", lambda text: text[:-30], "Line 6 is not a whole row"),
        ("json", lambda text: text[:-30], "not valid JSON"),
        ("json", lambda text: text.replace('"format": 1', '"format": 2'), "Upgrade"),
        ("json", lambda text: text.replace('"vgpr_spill": 0', '"vgpr_spill": "0"'), "vgpr_spill"),
    ],
)
def test_damage_is_named(form, change, message, saved, tmp_path):
    (tmp_path / "saved").write_text(change(saved[form]))
    with pytest.raises(UsageError, match=message):
        call("report", source=tmp_path / "saved")
