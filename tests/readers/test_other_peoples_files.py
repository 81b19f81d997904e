"""Small files in the shapes that other tools and hand-written kernels have.

`expected.json` beside them gives the right answer for each, and how it is easily misread.
"""

import json

import pytest

from cuda import toolkit
from kernel_usage.model.errors import UsageError
from support import DATA, call

FOLDER = DATA / "misread"
CASES = json.loads((FOLDER / "expected.json").read_text())


def cases_with(key):
    return [name for name, case in CASES.items() if key in case]


def ask(tool, name):
    if name.endswith(".ptx"):
        toolkit()
    return call(tool, source=FOLDER / name, arch=CASES[name]["arch"])


@pytest.mark.parametrize("name", CASES)
def test_the_figures(name):
    answer, expected = ask("report", name), CASES[name]["kernels"]
    found = {"*" if "*" in expected else row["kernel"]: row for row in answer["kernels"]}
    assert len(answer["kernels"]) == len(expected)
    assert {
        symbol: {figure: found[symbol][figure] for figure in figures}
        for symbol, figures in expected.items()
    } == expected
    # Warnings of spills say nothing about the kernels that have none.
    assert answer["complete"] == (name != "spill-warning.log")
    said = json.dumps(answer)
    assert all(words in said for words in CASES[name].get("report_must_say", ()))
    assert not any(words in said for words in CASES[name].get("report_must_not_say", ()))


@pytest.mark.parametrize("name", cases_with("inspect_must_not_say"))
def test_the_instructions(name):
    answer, case = ask("inspect_kernel", name), CASES[name]
    assert not any(words in json.dumps(answer) for words in case["inspect_must_not_say"])
    if "instructions" in case:
        assert sum(answer["instructions"].values()) == case["instructions"]
    else:
        assert sum(answer["spills_in_loops"].values()) == case["spill_accesses_in_loops"]
        assert answer["spills"].keys() == {"stores", "loads"}


@pytest.mark.parametrize("name", cases_with("must_refuse_arch"))
def test_a_wrong_arch_is_refused(name):
    with pytest.raises(UsageError, match="no code for gfx950, only for gfx942"):
        call("report", source=FOLDER / name, arch=CASES[name]["must_refuse_arch"])


@pytest.mark.parametrize("name", cases_with("dynamic_lds_bytes"))
def test_lds_that_is_added_at_launch_counts(name):
    answer = ask("report", name)
    assert answer["kernels"][0]["lds_size"] == CASES[name]["dynamic_lds_bytes"]
    assert any("at launch" in warning for warning in answer["warnings"])
