import os
import re
import shlex
import subprocess

import pytest

from kernel_usage.answers.formats import formatted
from kernel_usage.features.compare.answer import ComparisonAnswer
from kernel_usage.model.errors import UsageError
from support import (
    COMMAND,
    DATA,
    ROOT,
    add_probe,
    analyze,
    append,
    by_label,
    call,
    compile_device,
    edit,
    kernel_source,
    script,
)
from synthetic import write_log


@pytest.fixture
def check(built, tmp_path):
    def with_budget(text):
        (tmp_path / "budget.toml").write_text(text)
        return call("check_budget", source=built / "kernels.s", budget=tmp_path / "budget.toml")

    return with_budget


def test_a_first_budget_passes_today_and_catches_tomorrow(built, tmp_path):
    budget = tmp_path / "budget.toml"
    assert (
        call("check_budget", source=built / "kernels.s", budget=budget, write=True)["verdict"]
        == "ok"
    )
    with pytest.raises(UsageError, match="exists"):
        call("check_budget", source=built / "kernels.s", budget=budget, write=True)
    compile_device(DATA / "kernels.hip", tmp_path / "k.s", "-DHEAD=500")
    answer = call("check_budget", source=tmp_path / "k.s", budget=budget)
    assert answer["verdict"] == "regression"
    assert "max_vgpr_spill" in [violation["key"] for violation in answer["violations"]]


def test_an_exception_replaces_only_its_own_limits(check):
    rule = "[[rule]]\nmax_scratch = 0\ndynamic_stack = false\n"
    answer = check(f'{rule}[[exception]]\nname = "*"\nreason = "known"\nmax_scratch = 2000\n')
    assert [(v["label"], v["key"]) for v in answer["violations"]] == [
        ("recursive", "dynamic_stack")
    ]


def test_a_rule_that_matches_nothing_is_no_pass(check):
    passing = "[[rule]]\nmin_occupancy = 1\n"
    answer = check(f'{passing}[[rule]]\nname = "typo"\nmax_lds = 0\n')
    assert (answer["verdict"], answer["warnings"]) == (
        "inconclusive",
        ["rule 2 (name typo) matches no kernel."],
    )
    assert check(f'{passing}[[rule]]\narch = "gfx950"\nmax_lds = 0\n')["verdict"] == "ok"
    assert check('[[rule]]\narch = "gfx950"\nmax_lds = 0\n')["verdict"] == "inconclusive"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[rule]]\nmax_scrach = 0", "Did you mean max_scratch"),
        ("[[rule]]\nmax_lds = '1'", "whole number"),
        ("[rule]\nmax_lds = 1", r"\[\[rule\]\]"),
        ("[[rule]]\nmax_lds = 1\n[[exception]]\nmax_lds = 2", "no reason"),
        ("format = 3", "Upgrade"),
        ("format = 1\n[[kernel]]\nsymbol = 'k'\nmax_lds = 1", "Write format = 2"),
        ("[[kernel]]\nmax_lds = 1", "no symbol"),
        ("max_lds =", "not valid TOML"),
        ("format = true", "whole number"),
        pytest.param("a = " + "[" * 50_000, "nested too deeply", id="deep array"),
        pytest.param("a = " + "{b = " * 50_000, "nested too deeply", id="deep table"),
        pytest.param("a" + ".a" * 200_000 + " = 1", "nested too deeply", id="deep key"),
        pytest.param("[a" + ' . "a"' * 200_000 + "]", "nested too deeply", id="deep heading"),
        pytest.param("[[rule]]\nmax_lds = " + "9" * 9000, "not valid TOML", id="long number"),
        pytest.param("[[rule]]\nmax_lds = 0x" + "f" * 9000, "whole number", id="long hex number"),
        pytest.param("a = [" + "1," * 1_100_000 + "]", "over the limit", id="long array"),
    ],
)
def test_mistakes_are_named(text, message, check):
    with pytest.raises(UsageError, match=message):
        check(text)


def test_the_manuals_example_is_valid(check):
    manual = (ROOT / "references/budgets.md").read_text()
    assert check(re.search(r"```toml\n(.*?)```", manual, re.DOTALL)[1])["verdict"] == "regression"


def test_a_budget_holds_each_kernel_of_a_build_and_update_keeps_a_gain(project, tmp_path):
    unit, budget = add_probe(project, "#define SIZE 16000") / "probe.cpp", tmp_path / "budget.toml"
    append(unit, kernel_source("large", "16384").partition("\n")[2])

    def checked(**arguments):
        built = analyze(project, "probe")
        answer = call("check_budget", source=built["run_id"], budget=budget, **arguments)
        return answer, by_label(built)["probe"]["occupancy"]

    _, few_waves = checked(write=True)
    append(budget, "# Ours")
    edit(unit, "16000", "16")
    answer, many_waves = checked(update=True)
    assert (answer["verdict"], answer["updated"]["tightened"]) == ("ok", 2)
    assert "# Ours" in budget.read_text()

    edit(unit, "SIZE 16", "SIZE 16000")
    answer, _ = checked(update=True)
    lost = next(one for one in answer["violations"] if one["key"] == "min_occupancy")
    assert (lost["label"], lost["limit"], lost["value"]) == ("probe", many_waves, few_waves)
    assert budget.read_text().splitlines()[lost["line"] - 1] == f"min_occupancy = {many_waves}"


def test_an_exception_that_matches_nothing_is_reported(check):
    exception = '[[exception]]\nname = "typo"\nreason = "known"\nmax_lds = 1\n'
    answer = check(f"[[rule]]\nmin_occupancy = 1\n{exception}")
    assert answer["warnings"] == ["exception 1 (name typo) matches no kernel."]
    assert "No kernel matches 1 exception" in answer["summary"]


def test_a_budget_of_format_2_still_opens():
    formats = DATA / "formats"
    answer = call(
        "check_budget", source=formats / "report-1.json", budget=formats / "budget-2.toml"
    )
    assert (answer["verdict"], answer["warnings"]) == ("ok", [])


def test_the_manuals_workflow_annotates_the_budget_and_writes_a_summary(project, tmp_path):
    manual = (ROOT / "references/budgets.md").read_text()
    steps = re.findall(r"run: (?:>-\s+)?((?:kernel-usage|cat) .*(?:\n +--.*)?)", manual)
    compiling, checking, summing_up = (" ".join(step.split()) for step in steps)
    script(tmp_path / "bin/kernel-usage", f'exec {shlex.join(COMMAND)} "$@"')
    environment = {
        **os.environ,
        "PATH": f"{tmp_path}/bin:{os.environ['PATH']}",
        "TARGET": "probe",
        "RUNNER_TEMP": str(tmp_path),
        "GITHUB_STEP_SUMMARY": str(tmp_path / "step"),
    }

    def step(command):
        options = {"cwd": project, "env": environment, "capture_output": True, "text": True}
        return subprocess.run(["sh", "-c", command], check=False, **options)

    add_probe(project, "#define SIZE 16")
    (project / "kernel-budget.toml").write_text("[[rule]]\nname = 'probe'\nmax_lds = 0\n")
    assert step(f"{compiling} --compiler pypi").returncode == 0
    checked = step(checking)
    assert checked.returncode == 1
    assert "::error title=max_lds,file=kernel-budget.toml,line=3::probe has 64" in checked.stdout
    step(summing_up)
    assert "| probe | max_lds | 0 | 64 |" in (tmp_path / "step").read_text()


def test_a_name_cannot_start_a_workflow_command():
    change = {"label": "a,b::c\n::stop-commands::x 5%", "status": "regression", "figures": {}}
    answer = ComparisonAnswer(
        summary="s", warnings=["one\n::two"], verdict="regression", counts={}, changes=[change]
    )
    assert formatted(answer, "github").splitlines()[1:] == [
        "::error title=a%2Cb%3A%3Ac%0A%3A%3Astop-commands%3A%3Ax 5%25 got worse::",
        "::warning title=Kernel resource usage::one%0A::two",
    ]


def test_a_summary_fits_into_a_comment_on_github(tmp_path):
    log, summary = write_log(tmp_path / "build.log", 3000), tmp_path / "summary.md"
    (tmp_path / "budget.toml").write_text("[[rule]]\nmax_vgprs = 1\n")
    call("check_budget", source=log, budget=tmp_path / "budget.toml", save=[str(summary)])
    text = summary.read_text()
    assert 50_000 < len(text) <= 65_536
    assert "more rows do not fit" in text
