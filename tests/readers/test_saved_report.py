import csv
import io
import json

import pytest

from kernel_usage.model.errors import UsageError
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
}


@pytest.mark.parametrize("form", SPREADSHEETS)
def test_csv_reads_back(form, saved, log, tmp_path):
    (tmp_path / "saved").write_text(SPREADSHEETS[form](saved["csv"]))
    kernels = call("report", source=tmp_path / "saved")["kernels"]
    assert figures(kernels) == compiler_says(log)
    assert [kernel["kernel"] for kernel in kernels if kernel["dynamic_stack"]] == ["recursive"]


def test_json_reads_back_whole(saved, tmp_path):
    (tmp_path / "saved").write_text(saved["json"])
    assert call("report", source=tmp_path / "saved") == json.loads(saved["json"])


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
