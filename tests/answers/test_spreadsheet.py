import csv

from kernel_usage.answers.formats import formatted
from kernel_usage.faces.mcp_schemas import tool_list
from support import DATA, answer_of, compile_device


def as_csv(tool, **arguments):
    return formatted(answer_of(tool, **arguments), "csv")


def test_a_comparison_has_the_same_columns_whatever_changed(built, log, tmp_path):
    compile_device(DATA / "kernels.hip", tmp_path / "renamed.s", "-DHEAD=96")
    (tmp_path / "changed.log").write_text(log.replace("SGPRs Spill: 0", "SGPRs Spill: 7", 1))
    laters = [built / "kernels.s", tmp_path / "renamed.s", tmp_path / "changed.log"]
    texts = [as_csv("compare", before=laters[0], after=after) for after in laters]
    (heading,) = {text.splitlines()[0] for text in texts}

    (tool,) = [tool for tool in tool_list() if tool.name == "compare"]
    fields = tool.output_schema["properties"]["changes"]["items"]["properties"]
    assert set(fields) <= set(heading.split(","))
    tables = [csv.DictReader(text.splitlines()) for text in texts]
    assert [[(row["worse"], bool(row["renamed_from"])) for row in rows] for rows in tables] == [
        [],
        [("occupancy", True)],
        [("sgpr_spill", False)],
    ]


def test_a_budget_has_the_same_columns_whether_it_passes_or_not(built, tmp_path):
    def lines(limit):
        (tmp_path / "budget.toml").write_text(f"[[rule]]\nmax_scratch = {limit}")
        text = as_csv("check_budget", source=built / "kernels.s", budget=tmp_path / "budget.toml")
        return text.splitlines()

    assert lines(1 << 20) == lines(0)[:1] != lines(0)
