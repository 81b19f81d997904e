"""Several GPUs in one run, and one GPU against another."""

import csv
import io
import re

import pytest

from kernel_usage.model.errors import UsageError
from support import analyze, append, call, cli, commit_all, edit, write

BOTH = "gfx90a,gfx1100"
ONLY = ["attention_d128_dropout", "attention_d32"]
ATTENTION = "include/mini_tile/attention.hpp"


def figures(answer):
    names = ("vgprs", "total_sgprs", "scratch_size", "vgpr_spill", "occupancy")
    return {(k["kernel"], k["arch"]): [k[name] for name in names] for k in answer["kernels"]}


def test_one_run_has_the_figures_of_each_gpus_own_run(project):
    alone = {arch: analyze(project, arch=arch, only=ONLY) for arch in BOTH.split(",")}
    both = analyze(project, arch=BOTH, only=ONLY)
    assert figures(both) == figures(alone["gfx90a"]) | figures(alone["gfx1100"])
    assert both["complete"]
    assert both["units"]["reused"] == 2 * alone["gfx90a"]["units"]["total"]
    assert {gpu["arch"]: gpu["counts"] for gpu in both["gpus"]} == {
        arch: answer["counts"] for arch, answer in alone.items()
    }

    worst = [answer["kernels"][0] for answer in alone.values()]
    scratch = [kernel["scratch_size"] for kernel in worst]
    assert scratch[0] != scratch[1]
    assert f"{scratch[0]} on gfx90a" in both["summary"]
    row = next(k for k in both["kernels"] if k["label"] == f"{worst[0]['label']} [gfx90a]")
    assert row["other_gpus"]["gfx1100"]["scratch_size"] == scratch[1]
    # One row is enough for both GPUs' figures.
    table = cli("report", both["run_id"], "--limit", 1).stdout
    assert re.search(rf"gfx1100 .* {scratch[1]} .*\n(.*\n)? +gfx90a .* {scratch[0]} ", table)
    sheet = cli("report", both["run_id"], "--format", "csv").stdout
    assert {row["arch"] for row in csv.DictReader(io.StringIO(sheet))} == set(alone)
    assert figures(call("report", source=both["csv"])) == figures(both)

    traced = call("inspect_kernel", source=both["run_id"], match=row["label"], source_lines=True)
    assert "stayed the same" in traced["notes"][-1]

    across = call("compare", before=both["gpu_runs"]["gfx90a"], after=alone["gfx1100"]["run_id"])
    assert across["verdict"] == "inconclusive"
    assert across["counts"] == {"changed": len(alone["gfx90a"]["kernels"])}
    assert across["changes"][0]["figures"]["scratch_size"] == scratch
    assert not any("worse" in change for change in across["changes"])
    assert "no kernel in common" not in str(across)


def test_a_change_for_one_gpu_is_caught_on_that_one(project, tmp_path):
    commit_all(project)
    budget = {"budget": tmp_path / "budget.toml", "partial": True}
    call(
        "check_budget",
        source=analyze(project, arch=BOTH, only=ONLY)["run_id"],
        write=True,
        **budget,
    )
    edit(project / ATTENTION, "Dropout ? 2 : 1", "Dropout ? FACTOR : 1")
    factor = "#ifdef __gfx1100__\n#define FACTOR 3\n#else\n#define FACTOR 2\n#endif\n"
    write(project / ATTENTION, factor + (project / ATTENTION).read_text())
    answer = analyze(project, arch=BOTH, only=ONLY, against="HEAD")
    assert answer["verdict"] == "regression"
    assert {change["arch"] for change in answer["comparison"]["changes"]} == {"gfx1100"}
    violations = call("check_budget", source=answer["run_id"], **budget)["violations"]
    assert violations
    assert all(one["label"].endswith("[gfx1100]") for one in violations)


def test_a_target_that_only_some_gpus_have(project):
    answer = analyze(project, "example_gemm_wmma", arch=BOTH)
    assert answer["complete"]
    assert {kernel["arch"] for kernel in answer["kernels"]} == {"gfx1100"}
    assert any("no target example_gemm_wmma for gfx90a" in text for text in answer["warnings"])
    with pytest.raises(UsageError, match=r"no target nothing for gfx90a.*for gfx1100"):
        analyze(project, "nothing", arch=BOTH)


def test_list_targets_tells_of_other_gpus(project):
    write(project / "mx/CMakeLists.txt", "add_library(gemm_mx OBJECT ../library/reference.cpp)\n")
    append(
        project / "CMakeLists.txt",
        'if(GPU_TARGETS MATCHES "gfx950")\nadd_subdirectory(mx)\nendif()',
    )
    asked = {"repo": project, "match": "*gemm_*", "local": True, "compiler": "pypi"}
    answer = call("list_targets", arch="gfx90a", **asked)
    reasons = {row["name"]: row["reason"] for row in answer["for_other_gpus"]}
    assert reasons.keys() == {"example_gemm_wmma", "gemm_mx"}
    assert "gfx11" in reasons["example_gemm_wmma"]
    assert "gfx950" in reasons["gemm_mx"]
    assert "Only for other GPUs: 2 targets" in answer["summary"]

    answer = call("list_targets", arch=BOTH, **asked)
    archs = {row["name"]: row["archs"] for row in answer["targets"]}
    assert archs["example_gemm_wmma"] == ["gfx1100"]
    assert archs["example_gemm_xdl"] == BOTH.split(",")
    assert [row["name"] for row in answer["for_other_gpus"]] == ["gemm_mx"]


@pytest.mark.parametrize(
    ("arch", "complaint"),
    [
        ("gfx90a,", "not a GPU"),
        ("gfx90a,sm_90", "Builds are for AMD"),
        ("gfx90a:xnack+,gfx90a:xnack-", "one GPU twice"),
    ],
)
def test_a_bad_list_is_refused(project, arch, complaint):
    with pytest.raises(UsageError, match=complaint):
        analyze(project, arch=arch)
