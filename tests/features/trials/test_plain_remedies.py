"""Remedies for kernels that have no parameter to set. Each patch is applied, and compiled."""

import shutil

import pytest

from kernel_usage.model.errors import UsageError
from support import DATA, call, edit, run, write


def analyzed(source, arch="gfx942", **more):
    return call("analyze", target=str(source), arch=arch, local=True, compiler="pypi", **more)


def copy_of(name, folder):
    (folder / "own").mkdir()
    return folder / "own" / shutil.copy(DATA / "faults" / name, folder / "own").rpartition("/")[2]


@pytest.mark.parametrize(
    ("name", "arguments", "written", "figure", "cured"),
    [
        ("no-bounds.hip", {}, "__global__ __launch_bounds__(64) void", "vgpr_spill", 0),
        ("unrolled.hip", {"arch": "gfx1201"}, "unroll 1\n    for (int k", "vgpr_spill", 0),
        ("transpose-2d.hip", {"workgroup": "32x32"}, "tile[32][32 + 1];", "bank_conflict", 1),
    ],
    ids=["bounds", "unrolling", "padding"],
)
def test_the_best_remedy_cures_it(name, arguments, written, figure, cured, tmp_path):
    source = copy_of(name, tmp_path)
    built = analyzed(source, **arguments)
    assert built["kernels"][0][figure] > cured
    rows = call("try_edit", source=built["run_id"], remedies=True)["candidates"]
    assert all(row["scratch_size"] == 0 for row in rows)
    run("git", "apply", cwd=source.parent, input=rows[0]["patch"])
    assert written in source.read_text()
    assert analyzed(source, **arguments)["kernels"][0][figure] == rows[0][figure] == cured


def test_bounds_that_stand_before_the_keyword_are_loosened(tmp_path):
    source = copy_of("no-bounds.hip", tmp_path)
    edit(source, "__global__ void", "__launch_bounds__(64, 4)\n__global__ void")
    built = analyzed(source)
    assert built["kernels"][0]["vgpr_spill"]
    best = call("try_edit", source=built["run_id"], remedies=True)["candidates"][0]
    assert ("+__launch_bounds__(64, 1)\n" in best["patch"], best["vgpr_spill"]) == (True, 0)


def test_a_bound_that_a_launch_may_exceed_is_never_ok(tmp_path):
    source = copy_of("no-bounds.hip", tmp_path)
    edit(source, "float* out) { smooth<<<300, 64>>>", "float* out, int n) { smooth<<<300, n>>>")
    rows = call("try_edit", source=analyzed(source)["run_id"], remedies=True)["candidates"]
    assert rows
    assert all(row["verdict"] != "ok" and "right only if" in row["detail"] for row in rows)


def test_an_array_that_is_also_read_as_one_row_is_not_padded(tmp_path):
    source = copy_of("transpose-2d.hip", tmp_path)
    edit(source, "  __syncthreads();", "  __syncthreads();\n  out[0] = (&tile[0][0])[n];")
    with pytest.raises(UsageError, match="No remedy"):
        call("try_edit", source=analyzed(source, workgroup="32x32")["run_id"], remedies=True)


@pytest.mark.parametrize(
    "launch",
    [
        "dim3 block(64); if (!in) block = dim3(1024); smooth<<<300, block>>>",
        "{ const int n = 64; } int n = in ? 64 : 1024; smooth<<<300, n>>>",
        "void* other = (void*)smooth; smooth<<<300, 64>>>",
    ],
    ids=["assigned", "namesake", "address"],
)
@pytest.mark.thorough(beyond=1)
def test_a_size_that_the_text_does_not_settle_is_not_relied_on(launch, tmp_path):
    source = copy_of("no-bounds.hip", tmp_path)
    edit(source, "smooth<<<300, 64>>>", launch)
    rows = call("try_edit", source=analyzed(source)["run_id"], remedies=True)["candidates"]
    assert rows
    assert all("right only if" in row["detail"] for row in rows if "bounds" in row["candidate"])
    assert any("bounds" in row["candidate"] for row in rows)


def test_a_kernel_with_nothing_to_cure_gets_no_remedy(tmp_path):
    source = write(tmp_path / "fine.hip", "__global__ void fine(int* out) { *out = 1; }")
    with pytest.raises(UsageError, match="No remedy is called for"):
        call("try_edit", source=analyzed(source)["run_id"], remedies=True)
