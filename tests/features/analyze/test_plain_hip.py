"""Kernels as people write them outside CK: no launch bounds, two dimensions, a `main`."""

import pytest

from kernel_usage.model.errors import UsageError
from support import call, write


@pytest.fixture
def analyzed(tmp_path):
    def analyze(text, arch="gfx942", **arguments):
        source = write(tmp_path / "k.hip", f"#include <hip/hip_runtime.h>\n{text}")
        return call("analyze", target=source, arch=arch, local=True, **arguments)

    return analyze


def finding(answer, kind):
    return next(one for one in answer["findings"] if one["kind"] == kind)


FLIP = """
__global__ void __launch_bounds__(256) flip(float* data) {
  __shared__ float tile[32][32];
  tile[threadIdx.y][threadIdx.x] = data[threadIdx.y * 32 + threadIdx.x];
  __syncthreads();
  data[threadIdx.y * 32 + threadIdx.x] = tile[threadIdx.x][threadIdx.y];
}
int main() { printf("%d\\n", abs(-1)); }
"""


def test_a_run_remembers_its_workgroup_and_so_do_its_trials(analyzed):
    answer = analyzed(FLIP, workgroup="32x8")
    assert (answer["kernels"][0]["bank_conflict"], answer["kernels"][0]["workgroup"]) == (
        32,
        [32, 8, 1],
    )
    assert call("inspect_kernel", source=answer["run_id"])["lds_accesses"][0]["ways"] == 32
    padded = [{"file": "k.hip", "old": "tile[32][32]", "new": "tile[32][33]"}]
    for source, more in ((answer, {}), (analyzed(FLIP), {"workgroup": "32x8"})):
        (row,) = call("try_edit", source=source["run_id"], replace=padded, **more)["candidates"]
        assert row["changes"][0]["figures"]["bank_conflict"] == [32, 1]


def test_a_workgroup_that_cannot_be(analyzed):
    assert "launch bounds do not allow" in str(analyzed(FLIP, workgroup="32x32")["warnings"])
    for shape in ("32*8", "0", "64x64", "1x2x3x4"):
        with pytest.raises(UsageError, match="such as 256, 32x8"):
            analyzed(FLIP, workgroup=shape)


def test_spills_without_launch_bounds_are_not_blamed_on_them(analyzed):
    text = """__global__ void BOUNDS smooth(float* data, int rounds) {
      float kept[140];
      _Pragma("unroll") for (int i = 0; i < 140; i++) kept[i] = data[i * 64 + threadIdx.x];
      while (rounds--)
        _Pragma("unroll") for (int i = 0; i < 140; i++) kept[i] *= kept[(i + 1) % 140];
      _Pragma("unroll") for (int i = 0; i < 140; i++) data[i * 64 + threadIdx.x] = kept[i];
    }"""
    for bounds, words in {
        "": "With no launch bounds",
        "__launch_bounds__(64, 8)": "bounds cap",
    }.items():
        assert words in finding(analyzed(text.replace("BOUNDS", bounds)), "spill_at_cap")["advice"]


def test_a_private_array_that_the_compiler_moved_into_lds(analyzed):
    text = """struct Entry { float cost; int node; short depth; };
    __global__ void walk(const int* next, int* out) {
      Entry pending[4] = {};
      int count = 1, total = 0;
      while (count) {
        Entry top = pending[--count];
        total += top.depth + top.cost;
        if (next[top.node] > 0) pending[count++] = {top.cost + 1, next[top.node], 1};
        if (next[top.node + 1] > 0) pending[count++] = {top.cost + 2, next[top.node + 1], 2};
      }
      out[threadIdx.x] = total;
    }"""
    answer = analyzed(text, "gfx1100", workgroup="64")
    assert "48 B for each of 1,024 threads" in finding(answer, "arrays_in_lds")["evidence"]
    assert "64 threads give 1" in finding(answer, "launch_occupancy")["evidence"]
    assert "arrays_in_lds" not in str(analyzed(FLIP, "gfx1100")["findings"])


def test_a_lone_lane_is_not_scattered(analyzed):
    text = """__global__ __launch_bounds__(64) void first(const float* in, float* out, int rows) {
      for (int row = 0; row < rows; row++) {
        float value = __shfl_xor(in[row * 6400 + threadIdx.x * 100], 1);
        if (threadIdx.x == 0) out[row] = value;
      }
    }"""
    rows = call("inspect_kernel", source=analyzed(text)["run_id"])["global_accesses"]
    flagged = {row["opcode"] for row in rows if "scattered" in row.get("flags", ())}
    assert flagged == {"global_load_dword"}


def test_neighbouring_lanes_need_no_model_of_their_gpu(analyzed):
    text = """__global__ __launch_bounds__(128) void rotate(float4* data) {
      __shared__ float4 stage[1024];
      stage[threadIdx.x * STEP] = data[threadIdx.x];
      __syncthreads();
      data[threadIdx.x] = stage[(threadIdx.x + 32) % 128];
    }"""
    for step, ways in {"1": 1, "8": None}.items():
        answer = analyzed(text.replace("STEP", step), "gfx1151")
        assert answer["kernels"][0]["bank_conflict"] == ways
