import os
import shutil
import time

import pytest

from classic import add_classic, row_marked
from kernel_usage.model.errors import UsageError
from support import analyze, by_label, call, cli, commit_all, compile_device, edit

SECOND = "kernel_gemm BlockSize=128 MPerBlock=64 NPerBlock=128 HasMainLoop=true"


def parameters(source, match):
    return call("inspect_kernel", source=source, match=match)["parameters"]


def test_a_classic_instance_has_names_and_a_row_and_keeps_them(project):
    folder = add_classic(project)
    answer = analyze(project, "classic")
    second = by_label(answer)[SECOND]
    assert second["lds_size"] == 64 * 128 // 16 * 4
    rows = {label: kernel["instance_rows"] for label, kernel in by_label(answer).items()}
    assert {label: row for label, row in rows.items() if label.endswith("Loop=true")} == {
        SECOND: [row_marked("second")],
        "kernel_gemm BlockSize=256 MPerBlock=128 NPerBlock=128 HasMainLoop=true": [
            row_marked("first")
        ],
        "kernel_gemm BlockSize=128 MPerBlock=128 NPerBlock=64 kPrefetch=true HasMainLoop=true": [
            row_marked("third")
        ],
        "kernel_gemm BlockSize=128 MPerBlock=128 NPerBlock=64 kPrefetch=false HasMainLoop=true": [
            row_marked("fourth")
        ],
    }

    shutil.rmtree(folder)
    run_id = answer["run_id"]
    assert parameters(run_id, "MPerBlock=64 HasMainLoop=false") == {
        "kernel_gemm.GridwiseGemm": "Gridwise",
        "GridwiseGemm.DataType": "float",
        "GridwiseGemm.BlockSize": "128",
        "GridwiseGemm.MPerBlock": "64",
        "GridwiseGemm.NPerBlock": "128",
        "GridwiseGemm.Cluster": "4x32x1",
        "GridwiseGemm.Spec": "None",
        "GridwiseGemm.kPrefetch": "true",
        "kernel_gemm.HasMainLoop": "false",
    }
    printed = cli("inspect-kernel", run_id, "--match", SECOND).stdout
    assert "Cluster=4x32x1" in printed
    assert f"instance row: {row_marked('second')}" in printed

    # No label shows Spec, and 12 is a piece of 128.
    assert len(call("report", source=run_id, match="Spec=Both")["kernels"]) == 4
    with pytest.raises(UsageError, match="No kernel matches"):
        call("report", source=run_id, match="MPerBlock=12")


def test_a_renamed_parameter_is_seen_although_no_symbol_changes(project):
    folder = add_classic(project)
    assert SECOND in by_label(analyze(project, "classic"))
    edit(folder / "gemm.hpp", "HasMainLoop", "HasLongLoop")
    assert SECOND.replace("Main", "Long") in by_label(analyze(project, "classic"))


def test_a_comparison_says_which_parameter_an_edit_changed(project):
    folder = add_classic(project)
    commit_all(project)
    edit(folder / "instances.hpp", "128,  64, 128,", "128,  32, 128,")
    changes = analyze(project, "classic", against="HEAD")["comparison"]["changes"]
    assert [change["parameters"] for change in changes] == [{"MPerBlock": ["64", "32"]}] * 2
    assert all(c["renamed_from"] == c["label"].replace("=32", "=64") for c in changes)


def test_a_new_parameter_does_not_unpair_the_kernels(project):
    folder = add_classic(project)
    commit_all(project)
    edit(folder / "gemm.hpp", "template <typename A, ", "template <int New, typename A, ")
    edit(folder / "gemm.hpp", "<typename DataType,\n", "<int Stages, typename DataType,\n")
    edit(folder / "gemm.hpp", "Gridwise<DataType", "Gridwise<2, DataType")
    comparison = analyze(project, "classic", against="HEAD")["comparison"]
    assert comparison["verdict"] == "ok"
    assert [c["parameters"] for c in comparison["changes"]] == [{"Stages": [None, "2"]}] * 8


def test_a_selected_unit_has_the_label_that_it_has_in_the_whole_target(project):
    answer = analyze(project, only=["d128_dropout"])
    assert list(by_label(answer)) == ["attention_d128_dropout"]
    found = parameters(answer["run_id"], None)
    assert (found["Shape.HeadDim"], found["Traits.Dropout"]) == ("128", "true")


def test_a_log_borrows_the_names_of_its_checkout_until_that_is_edited(project, tmp_path):
    folder, log = add_classic(project), tmp_path / "build.log"
    log.write_text(compile_device(folder / "unit.cpp", tmp_path / "unit.s"))
    assert SECOND in by_label(call("report", source=log))

    edit(
        folder / "gemm.hpp",
        "int MPerBlock,\n          int NPerBlock",
        "int NPerBlock, int MPerBlock",
    )
    os.utime(folder / "gemm.hpp", (time.time() + 5,) * 2)
    labels = by_label(call("report", source=log))
    assert not any("PerBlock" in label for label in labels)
    assert parameters(log, next(iter(labels)))["kernel_gemm[0].Gridwise[0]"] == "float"


def test_a_full_build_has_names_too(project, clang):
    add_classic(project)
    assert SECOND in by_label(analyze(project, "classic", mode="full", compiler=clang))
