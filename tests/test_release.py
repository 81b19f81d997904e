"""What release d42f4c9 offered and stored still works.

The files in data/release-d42f4c9 and data/formats were written by that release. They must never be
regenerated.
"""

import json
import shutil

import pytest

from kernel_usage.faces.cli.commands import command_for
from kernel_usage.faces.mcp_schemas import tool_list
from kernel_usage.features import load_tool
from support import DATA, call, contents

RELEASE = DATA / "release-d42f4c9"
FORMATS = DATA / "formats"
# The manual lets wording and labels change.
WORDING = {
    "headroom",  # it once left out the LDS granule
    *("summary", "warnings", "label", "renamed_from", "next_wave", "more"),
    *("title", "advice", "evidence", "worst"),
}


def released(name, key):
    entries = [json.loads(line) for line in (RELEASE / name).read_text().splitlines()]
    return [pytest.param(entry, id=entry[key]) for entry in entries]


def types_of(schema):
    return {schema["type"]} if isinstance(schema["type"], str) else set(schema["type"])


def assert_accepts_the_same_input(then, now):
    assert types_of(then) <= types_of(now)
    assert set(then.get("enum", ())) <= set(now.get("enum", then.get("enum", ())))
    assert then.get("default") == now.get("default")
    assert set(now.get("required", ())) <= set(then.get("required", ()))
    for name, argument in then.get("properties", {}).items():
        assert_accepts_the_same_input(argument, now["properties"][name])


def assert_promises_the_same_output(then, now):
    if "type" in then:
        assert types_of(now) == types_of(then)
    assert set(then.get("enum", ())) <= set(now.get("enum", ()))
    assert set(then.get("required", ())) <= set(now.get("required", ()))
    for name, field in then.get("properties", {}).items():
        assert_promises_the_same_output(field, now["properties"][name])
    for nested in ("items", "additionalProperties"):
        if isinstance(then.get(nested), dict):
            assert_promises_the_same_output(then[nested], now[nested])


def assert_holds_all_of(then, now):
    if isinstance(then, dict):
        for name in then:
            assert name in now
            if name not in WORDING:
                assert_holds_all_of(then[name], now[name])
    elif isinstance(then, list):
        for item_then, item_now in zip(then, now, strict=True):
            assert_holds_all_of(item_then, item_now)
    else:
        assert (now, type(now)) == (then, type(then))


@pytest.mark.parametrize("then", released("tools.jsonl", "name"))
def test_a_tool_keeps_its_arguments_and_fields(then):
    (now,) = [tool for tool in tool_list() if tool.name == then["name"]]
    assert_accepts_the_same_input(then["inputSchema"], now.input_schema)
    assert_promises_the_same_output(then["outputSchema"], now.output_schema)


@pytest.mark.parametrize("then", released("commands.jsonl", "command"))
def test_a_command_keeps_its_flags(then):
    command = command_for(load_tool(then["command"].replace("-", "_")))
    spellings = {flag for parameter in command.params for flag in parameter.opts}
    assert set(then["flags"]) - {"--help", "-h"} <= spellings


@pytest.mark.parametrize("then", released("answers.jsonl", "run_id"))
def test_a_stored_run_of_each_tool_gives_the_answer_that_it_gave(then, home):
    shutil.copytree(RELEASE / "runs", home / "runs")
    assert_holds_all_of(then, call("wait_run", run_id=then["run_id"]))


def test_format_1_of_runs_reports_and_budgets_opens_whole(home):
    shutil.copytree(FORMATS / "run-1", home / "runs/run-00000001")
    saved = json.loads((FORMATS / "report-1.json").read_text())["kernels"]
    for source in ("run-00000001", FORMATS / "report-1.json"):
        assert_holds_all_of(saved, call("report", source=source)["kernels"])
    assert call("wait_run", run_id="run-00000001")["units"]["total"] == 8
    answer = call("check_budget", source="run-00000001", budget=FORMATS / "budget-1.toml")
    assert answer["verdict"] == "ok"


def test_format_1_of_the_journal_still_reverts(project, home):
    before, file = contents(project), project / "library/CMakeLists.txt"
    (home / "edits").mkdir(parents=True)
    entry = (FORMATS / "edit-1.json").read_text().replace("/workspace", str(project))
    (home / "edits/edit-00000001.json").write_text(entry)
    file.write_text(file.read_text() + (FORMATS / "edit-1.cmake").read_text())
    call("revert_flag", repo=project)
    assert contents(project) == before


def test_format_2_of_runs_opens_whole(home):
    shutil.copytree(FORMATS / "run-2", home / "runs/run-00000002")
    stored = [*map(json.loads, (FORMATS / "run-2/kernels.jsonl").read_text().splitlines())]
    found = call("report", source="run-00000002")["kernels"]
    for name in ("kernel", "vgpr_spill", "bank_conflict", "loop_spills"):
        assert {one[name] for one in found} == {one.get(name) for one in stored}
    assert call("wait_run", run_id="run-00000002")["units"]["total"] == 8
