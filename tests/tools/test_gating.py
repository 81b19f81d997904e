import re

import pytest

from kernel_usage.model.errors import UsageError
from support import DATA, ROOT, call, compile_device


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
        ("format = 2", "Upgrade"),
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
    manual = (ROOT / "references/comparing.md").read_text()
    assert check(re.search(r"```toml\n(.*?)```", manual, re.DOTALL)[1])["verdict"] == "regression"
