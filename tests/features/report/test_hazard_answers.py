import json
import shutil

import pytest

from support import DATA, add_probe, analyze, call, cli, commit_all, compile_device, edit


@pytest.fixture(scope="module")
def listings(tmp_path_factory):
    """The kernel `tile`, with a tile that fits into the registers and with one that does not."""
    folder = tmp_path_factory.mktemp("hazards")
    compile_device(DATA / "hazards.hip", folder / "sound.s")
    log = compile_device(DATA / "hazards.hip", folder / "racing.s", "-DTILE=40")
    (folder / "racing.log").write_text(log)
    return folder


def test_a_hazard_is_the_first_finding_and_shows_its_load_and_use(listings):
    answer = call("report", source=listings / "racing.s")
    first = answer["findings"][0]
    assert (first["kind"], first["severity"]) == ("hazard", "serious")
    assert "1 with hazards" in answer["summary"]
    example = first["examples"][0]
    assert example["load"] in first["evidence"]
    assert example["use"] in first["evidence"]

    shown = call(
        "inspect_kernel", source=listings / "racing.s", excerpt="start", offset=example["use_at"]
    )
    assert example["use"] in shown["excerpt"].splitlines()[0]
    printed = cli("report", listings / "racing.s").stdout
    assert f"{example['use_at']}  {example['use']}" in printed
    assert "Hazards" in printed


def test_no_focus_hides_a_hazard(listings):
    for focus in ("vgpr_spill", "lds"):
        assert "hazards" in call("report", source=listings / "racing.s", focus=focus)["summary"]


def test_without_instructions_hazards_are_unknown(listings):
    assert call("report", source=listings / "racing.log")["kernels"][0]["hazards"] is None
    assert call("report", source=listings / "sound.s")["kernels"][0]["hazards"] == 0


def test_a_new_hazard_is_a_regression_even_with_the_same_figures(listings, tmp_path):
    sound = listings / "sound.s"
    racing = shutil.copy(sound, tmp_path / "k.s")
    edit(racing, ";;#ASMSTART\n\ts_waitcnt vmcnt(0)", "v_mov_b32 v2, v3\n;;#ASMSTART\n\ts_nop 0")
    answer = call("compare", before=sound, after=racing)
    assert answer["verdict"] == "regression"
    assert answer["changes"][0]["worse"] == ["hazards", "certain_hazards"]
    assert "Hazards 0 →" in cli("compare", sound, racing).stdout
    assert call("compare", before=racing, after=sound)["counts"] == {"improved": 1}
    assert "Both sides have hazards" in call("compare", before=racing, after=racing)["warnings"][0]


def test_a_log_cannot_tell_whether_a_hazard_is_new(listings):
    log, listing = listings / "racing.log", listings / "racing.s"
    assert call("compare", before=log, after=listing, arch="gfx942")["verdict"] == "inconclusive"


def test_a_budget_can_forbid_hazards(listings, tmp_path):
    budget = tmp_path / "budget.toml"
    budget.write_text("[[rule]]\nmax_hazards = 0\n")
    verdicts = [
        call("check_budget", source=listings / name, budget=budget)["verdict"]
        for name in ("sound.s", "racing.s", "racing.log")
    ]
    assert verdicts == ["ok", "regression", "inconclusive"]


def test_a_saved_report_keeps_its_hazards(listings, tmp_path):
    answer = call("report", source=listings / "racing.s")
    (tmp_path / "saved.json").write_text(json.dumps(answer))
    assert call("report", source=tmp_path / "saved.json")["findings"] == answer["findings"]


def test_an_edit_that_brings_a_hazard_is_found_in_a_build(project):
    unit = shutil.copy(DATA / "hazards.hip", add_probe(project) / "probe.cpp")
    commit_all(project)
    edit(unit, "#define TILE 8", "#define TILE 40")
    (change,) = analyze(project, "probe", against="HEAD")["comparison"]["changes"]
    assert change["figures"]["hazards"][0] == 0
    assert "hazards" in change["worse"]
