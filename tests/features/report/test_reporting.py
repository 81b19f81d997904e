import shutil
from pathlib import Path

import pytest

from kernel_usage.model.errors import UsageError
from support import call, compiler_says, contents, figures


def report(built, **arguments):
    return call("report", source=built / "build.log", **{"arch": "gfx942", **arguments})


def test_the_full_report_counts_what_the_compiler_said(built, log):
    answer, said = report(built), compiler_says(log).values()
    assert answer["counts"] == {
        "kernels": len(said),
        "vgpr_spill": sum(k["vgpr_spill"] > 0 for k in said),
        "sgpr_spill": sum(k["sgpr_spill"] > 0 for k in said),
        "scratch": sum(k["scratch_size"] > 0 for k in said),
        "dynamic_stack": log.count("Dynamic Stack: True"),
    }
    assert answer["waves"]["4+"] == sum(k["occupancy"] >= 4 for k in said)
    assert sum(bucket["kernels"] for bucket in answer["vgpr_buckets"]) == len(said)
    assert {"effective_vgprs": "129-168", "waves": 3, "kernels": 0} in answer["vgpr_buckets"]
    scratch = [kernel["scratch_size"] for kernel in answer["kernels"]]
    assert scratch == sorted((k["scratch_size"] for k in said), reverse=True)


@pytest.mark.parametrize(
    ("words", "focus"),
    [
        ("check occupancy for tile_example_lds_fwd", "occupancy"),
        ("how many waves?", "occupancy"),
        ("any register spill?", "vgpr_spill"),
        ("SGPR spills", "sgpr_spill"),
        ("shared memory", "lds"),
        ("register pressure", "registers"),
        ("is there an alloca", "dynamic_stack"),
        ("scratch use", "scratch"),
        ("spill check", None),
        ("occupancy and spills", None),
        ("how does it look", None),
    ],
)
def test_words_pick_the_focus(words, focus, built):
    assert report(built, request=words)["focus"] == focus


def test_a_focus_lists_only_the_affected_and_no_other_section(built):
    answer = report(built, focus="vgpr_spill")
    assert answer["summary"] == "1 of 5 kernels spill VGPRs."
    assert [kernel["vgpr_spill"] > 0 for kernel in answer["kernels"]] == [True]
    assert not {"counts", "waves", "findings"} & answer.keys()
    summary = report(built, focus="sgpr_spill")["summary"]
    assert summary.startswith("0 of 5 kernels spill SGPRs. Outside this focus:")
    assert report(built, focus="lds")["kernels"][0]["lds_capacity"] == 65536


def test_unknown_is_never_an_all_clear(log, tmp_path):
    (tmp_path / "build.log").write_text(
        "".join(x for x in log.splitlines(True) if "Dynamic" not in x)
    )
    assert "for 5 it is unknown" in report(tmp_path, focus="dynamic_stack")["summary"]
    assert report(tmp_path)["counts"]["dynamic_stack"] is None
    (tmp_path / "build.log").write_text("ninja: no work to do.\n")
    answer = report(tmp_path, focus="vgpr_spill")
    assert (answer["summary"], answer["complete"]) == ("No kernels were found.", False)


def test_an_unknown_gpu_keeps_the_compilers_figures(built, log):
    answer = report(built, arch="gfx1399")
    assert figures(answer["kernels"]) == compiler_says(log)
    assert (answer["vgpr_buckets"], "not in the GPU table" in answer["warnings"][0]) == ([], True)


def test_match(built):
    assert [k["label"] for k in report(built, match="*_array")["kernels"]] == ["private_array"]
    with pytest.raises(UsageError, match="No kernel matches"):
        report(built, match="nothing")


def test_parse_log_writes_nothing_into_a_checkout(built, project, home):
    log = shutil.copy(built / "build.log", project / "library")
    before = contents(project)
    answer = call("parse_log", source=log, arch="gfx942")
    assert Path(answer["markdown"]).is_relative_to(home)
    assert contents(project) == before
    assert call("report", source=answer["run_id"])["kernels"] == report(built)["kernels"]


def test_parse_log_replaces_its_own_reports_and_no_other_file(built, tmp_path, home):
    log = shutil.copy(built / "build.log", tmp_path)
    for _ in range(2):
        assert call("parse_log", source=log)["csv"] == str(tmp_path / "build_report.csv")
    (tmp_path / "build_report.md").write_text("My notes")
    answer = call("parse_log", source=log, arch="gfx942")
    assert (tmp_path / "build_report.md").read_text() == "My notes"
    assert Path(answer["markdown"]).is_relative_to(home)
    assert "none of ours" in answer["warnings"][-1]
