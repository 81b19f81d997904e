"""A candidate is judged by all that its patch does, on kernels with the shape of classic CK's."""

import re

import pytest

from generated_trials import compile_plainly, make_project
from kernel_usage.model.errors import UsageError
from support import analyze, call, cli, edit, write

# As in CK, the row's NPerWave is ignored, and each kernel is there for both sizes of a wave.
GEMM = """#define GPU __attribute__((device))
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, unsigned long, void*);
using Sum = float __attribute__((ext_vector_type(16)));
template <int MPerBlock, int NPerBlock, int MXdlPerWave, int NXdlPerWave> struct Grid {
  static constexpr int waves = MPerBlock / 32 / MXdlPerWave * (NPerBlock / 32 / NXdlPerWave);
  GPU __attribute__((always_inline)) static void run(Sum* out, float* in, int n) {
    const int x = __builtin_amdgcn_workitem_id_x();
    Sum sums[MXdlPerWave * NXdlPerWave] = {};
    for (int k = 0; k < n; k++)
#pragma unroll
      for (int i = 0; i < MXdlPerWave * NXdlPerWave; i++)
        sums[i] = __builtin_amdgcn_mfma_f32_32x32x2f32(in[k + x], in[i], sums[i], 0, 0, 0);
#pragma unroll
    for (int i = 0; i < MXdlPerWave * NXdlPerWave; i++) out[i * 256 + x] = sums[i];
  }
};
template <class Gemm, bool HasLoop>
__attribute__((global, amdgpu_flat_work_group_size(1, 256), amdgpu_waves_per_eu(2)))
void gemm(Sum* out, float* in, int n) {
  if constexpr (Gemm::waves == 4) Gemm::run(out, in, HasLoop ? n : 1);
}
template <int MPerBlock, int NPerBlock, int MXdlPerWave, int NXdlPerWave> struct Device {
  template <int Waves> static void add_for(void** to) {
    constexpr int across = Waves / (MPerBlock / 32 / MXdlPerWave);
    if constexpr (across > 0) {
      using G = Grid<MPerBlock, NPerBlock, MXdlPerWave, NPerBlock / 32 / across>;
      to[Waves] = (void*)gemm<G, true>, to[Waves + 1] = (void*)gemm<G, false>;
    }
  }
  static void add(void** to) { add_for<4>(to), add_for<8>(to); }
};
template <class... Devices> struct List { static void add(void** to) { (Devices::add(to), ...); } };
"""
ROWS = """#include "gemm.hpp"
using Instances = List<
  Device<256, 256, 4, 4>,
  Device<128, 128, 2, 2>,
  Device<64, 128, 1, 2>>;
void add_instances(void** to) { Instances::add(to); }
"""
LARGEST = "MPerBlock=256 HasLoop=true"
TOP_K = """template <int K, int Unroll>
__attribute__((global, amdgpu_flat_work_group_size(1, 1024))) void top(float* in, int n) {
  float best[K] = {};
  for (int i = 0; i < n; i++) {
    float next = in[i * 1024 + __builtin_amdgcn_workitem_id_x()];
#pragma unroll
    for (float& kept : best) {
      float low = next < kept ? next : kept;
      kept += next - low, next = low;
    }
  }
#pragma unroll
  for (int k = 0; k < K; k++) in[k * 1024 + __builtin_amdgcn_workitem_id_x()] = best[k];
}
template __attribute__((global)) void top<160, 2>(float*, int);
"""


def build(source, clang, **options):
    return call("analyze", target=source, local=True, compiler=clang, arch="gfx942", **options)


@pytest.fixture
def rows(tmp_path):
    write(tmp_path / "gemm/gemm.hpp", GEMM)
    return write(tmp_path / "gemm/rows.hip", ROWS)


@pytest.mark.parametrize("no_batches", [False, True])
def test_an_empty_stub_is_never_taken_for_the_kernel(no_batches, rows, clang):
    settings = ["MXdlPerWave=1", "NXdlPerWave=2", "MPerBlock=128"]
    asked = {"match": LARGEST, "set": settings, "where": "vgpr_spill == 0"}
    answer = call("try_edit", source=build(rows, clang)["run_id"], **asked, no_batches=no_batches)
    valid, empty, ignored = answer["candidates"]
    assert [row["meets"] for row in answer["candidates"]] == [True, False, False]
    assert "has become an empty kernel" in empty["error"]
    assert "NXdlPerWave is 4" in ignored["error"]
    assert valid["changes"][0]["parameters"] == {
        "MPerBlock": ["256", "128"],
        "NXdlPerWave": ["4", "2"],
    }


def test_a_kernel_that_loses_its_matrix_instructions_has_failed(rows, clang):
    replace = [{"file": "gemm.hpp", "old": "sums[i] = __builtin", "new": "sums[i] += in[k]; // "}]
    answer = call("try_edit", source=build(rows, clang)["run_id"], match=LARGEST, replace=replace)
    assert "has lost all its matrix instructions" in answer["candidates"][0]["error"]


def test_flags_that_empty_a_kernel_have_failed_and_a_comparison_is_no_pass(rows, clang):
    edit(rows.with_name("gemm.hpp"), "Gemm::waves == 4", "Gemm::waves == 4 && !OFF")
    place = {"target": rows, "local": True, "compiler": clang, "arch": "gfx942"}
    tried = call("try_flags", **place, extra_flags=["-DOFF=0"], candidates=["-UOFF -DOFF=1"])
    assert "has become an empty kernel" in tried["candidates"][0]["error"]
    compared = call("analyze", **place, extra_flags=["-DOFF=1"], against_flags=["-DOFF=0"])
    assert compared["verdict"] == "inconclusive"
    assert "improved" not in compared["comparison"]["counts"]


def test_tables_leave_stubs_out_and_files_keep_them(rows, clang):
    built = build(rows, clang)
    assert sum(kernel["vgprs"] == 0 for kernel in built["kernels"]) == 6
    shown = cli("report", built["run_id"], "--format=markdown").stdout
    assert "6 empty stubs are not listed" in " ".join(shown.split())
    assert len(re.findall(r"(?m)^\| gemm|^\| rows", shown)) == 6


def test_an_edited_row_is_paired_with_itself_in_a_comparison(rows, clang):
    before = build(rows, clang)["run_id"]
    edit(rows, "<128, 128, 2, 2>", "<128, 256, 2, 4>")
    edit(rows, "<64, 128, 1, 2>", "<64, 256, 1, 4>")
    changes = call("compare", before=before, after=build(rows, clang)["run_id"])["changes"]
    assert not {"added", "removed"} & {change["status"] for change in changes}
    assert not any("MPerBlock" in change.get("parameters", ()) for change in changes)


def test_match_finds_a_kernel_that_another_row_makes_from_computed_values(rows, clang):
    half = "to[0] = (void*)gemm<Grid<MPerBlock / 2, 64, 1, 1>, true>; add_for<4>(to), "
    edit(rows.with_name("gemm.hpp"), "add_for<4>(to), ", half)
    matching = build(rows, clang, match="MPerBlock=64")["kernels"]
    whole = call("report", source=build(rows, clang)["run_id"], match="MPerBlock=64")["kernels"]
    assert {one["kernel"] for one in matching} == {one["kernel"] for one in whole}


def test_match_keeps_the_lds_that_only_other_rows_read(tmp_path, clang):
    project = make_project(tmp_path / "project", ["shared_lds"], seed=0)
    answer = analyze(project.root, "rows", compiler=clang, any_project=True, match="Id=0")
    plain = compile_plainly(project, project.root, clang)["rows"][0]
    assert answer["kernels"][0]["lds_size"] == plain["lds_size"] > 4096 * 4
    assert "other rows may use" in str(answer["warnings"])


def test_a_remedy_never_changes_the_problem(tmp_path, clang):
    built = build(write(tmp_path / "top.hip", TOP_K), clang)
    assert built["kernels"][0]["vgpr_spill"]
    answer = call("try_edit", source=built["run_id"], remedies=True)
    assert all("K" not in row.get("values", ()) for row in answer["candidates"])


def test_a_remedy_that_breaks_another_row_is_not_offered(rows, clang):
    source = build(rows, clang)["run_id"]
    cures = call("try_edit", source=source, match=LARGEST, remedies=True)["candidates"]
    assert cures[0]["meets"]
    assert all("unchecked" not in row and row["others"]["compiled"] > 4 for row in cures)

    unique = "static_assert(!(__is_same(Devices, Device<128, 256, 2, 4>) || ...) || N < 3);"
    list_head = "template <class... Devices> struct List { "
    edit(
        rows.with_name("gemm.hpp"),
        list_head,
        f"{list_head}enum {{ N = sizeof...(Devices) }}; {unique}",
    )
    answer = call("try_edit", source=build(rows, clang)["run_id"], match=LARGEST, remedies=True)
    breaking = {"MPerBlock": "128", "MXdlPerWave": "2"}
    assert breaking in [row["values"] for row in cures]
    assert breaking not in [row["values"] for row in answer["candidates"] if row["meets"]]


def test_remedies_take_one_patch():
    with pytest.raises(UsageError, match="second `patch`"):
        call("try_edit", source="run-00000000", patch=["a\n", "b\n"], remedies=True)
