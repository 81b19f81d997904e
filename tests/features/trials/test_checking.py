"""Candidates are run on the emulator, after the kernel without the edit."""

import pytest

from kernel_usage.model.errors import UsageError
from support import TARGET, analyze, append, call, contents, edit, write

HEADER = "include/mini_tile/attention.hpp"
SECOND_BARRIER = "block_sync_lds(); // before the next keys take their place"

# In the shape of CK's first example: its arguments, and a kernel for each kind of tail.
GEMM = r"""#include "mini_tile/launch.hpp"
extern "C" int atoi(const char*);
using namespace mini_tile;
template <int MPerBlock, int NPerBlock, int KPerBlock, bool HasMainLoop, int TailNum>
__global__ __attribute__((amdgpu_flat_work_group_size(1, 256))) void sum_rows(Arguments a) {
    float sum = 0;
    for(int step = 0; step < a.count / KPerBlock; ++step)
#pragma unroll
        for(int k = 0; k < KPerBlock / 8 * 8; ++k)
            sum += a.in[step * KPerBlock + k];
    a.out[lane()] = sum;
}
template <int MPerBlock, int NPerBlock, int KPerBlock>
struct DeviceGemm {
    static bool run(int m, Arguments a) {
        const int steps = a.count / KPerBlock;
        if(m % MPerBlock || a.count % KPerBlock) return false;
        if(steps < 3) launch(sum_rows<MPerBlock, NPerBlock, KPerBlock, false, 0>, a);
        else if(steps % 4 == 1) launch(sum_rows<MPerBlock, NPerBlock, KPerBlock, true, 1>, a);
        else launch(sum_rows<MPerBlock, NPerBlock, KPerBlock, true, 0>, a);
        return true;
    }
};
using Instance = DeviceGemm<128, 64, 16>;
int main(int argc, char** argv) {
    static float host[4096];
    void *in, *out;
    for(float& one : host) one = 1;
    hipMalloc(&in, sizeof host), hipMalloc(&out, 1024);
    hipMemcpy(in, host, sizeof host, hipMemcpyHostToDevice);
    const int k = atoi(argv[6]);
    if(!Instance::run(atoi(argv[4]), {(float*)in, (float*)out, k})) return 0;
    hipMemcpy(host, out, 1024, hipMemcpyDeviceToHost);
    return atoi(argv[1]) && host[0] != k;
}
"""


def tried(run, **arguments):
    return call("try_edit", source=run["run_id"], **arguments)


def replacing(old, new):
    return [{"file": HEADER, "old": old, "new": new}]


def test_remedies_are_checked_by_default_and_other_candidates_say_that_they_were_not(project):
    run, before = analyze(project, only=["d128_dropout"]), contents(project)
    (cure,) = tried(run, remedies=True)["candidates"]
    assert (cure["check"], cure["meets"], cure["vgpr_spill"]) == ("passed", True, 0)
    assert f"`{TARGET} d128_dropout`" in cure["check_detail"]
    answer = tried(run, set=["MinWaves=1"])
    (same,) = answer["candidates"]
    assert (same["check"], "not checked" in answer["summary"]) == (None, True)
    assert "`check` 'auto'" in same["check_detail"]
    assert contents(project) == before


def test_a_candidate_with_good_figures_and_wrong_values_does_not_meet(project):
    run = analyze(project, only=["d64.cpp"])
    wrong = replacing("keys[255 - lane()]", "keys[lane()]")
    answer = tried(run, replace=wrong, where="vgpr_spill == 0", check=f"{TARGET} d64")
    (row,) = answer["candidates"]
    assert (row["vgpr_spill"], row["check"], row["meets"]) == (0, "failed", False)
    assert "of 256 values are wrong" in row["check_detail"]
    assert "fails its check" in answer["summary"]
    (other,) = tried(run, replace=wrong, check=f"{TARGET} d32")["candidates"]
    assert other["check"] != "passed"


def test_a_lost_barrier_is_a_regression_and_its_return_a_checked_cure(project):
    run = analyze(project, only=["d32.cpp"])
    (lost,) = tried(run, replace=replacing(SECOND_BARRIER, ""))["candidates"]
    assert (lost["verdict"], lost["check"]) == ("regression", None)
    assert "certain_hazards" in lost["changes"][0]["worse"]

    edit(project / HEADER, SECOND_BARRIER, "// none")
    run = analyze(project, only=["d32.cpp"])
    (cure,) = tried(run, replace=replacing("// none", SECOND_BARRIER), check="auto")["candidates"]
    assert cure["check"] == "passed"
    assert "Without the edit it fails. There is an lds_race" in cure["check_detail"]
    (idle,) = tried(run, replace=replacing("// none", "sum_nothing:;"), check="auto")["candidates"]
    assert (idle["check"], idle["faults"][0]["kind"]) == ("failed", "lds_race")


def test_a_program_that_fails_in_any_case_says_nothing_of_a_candidate(project):
    edit(project / "example/attention/attention.cpp", "return wrong > 0;", "return 1;")
    (row,) = tried(analyze(project, only=["d32.cpp"]), set=["MinWaves=1"], check="auto")[
        "candidates"
    ]
    assert (row["check"], "without the edit too" in row["check_detail"]) == ("inconclusive", True)


def test_sizes_are_found_that_reach_the_very_kernel_of_each_tile(project):
    write(project / "example/01_gemm/gemm_rows.cpp", GEMM)
    write(
        project / "example/01_gemm/CMakeLists.txt",
        "add_example_executable(example_gemm_rows gemm_rows.cpp)",
    )
    append(project / "CMakeLists.txt", "add_subdirectory(example/01_gemm)")
    run = analyze(project, "example_gemm_rows", only=["gemm_rows"])
    right, wrong = tried(run, match="TailNum=1", vary=["KPerBlock=24,12"], check="auto")[
        "candidates"
    ]
    assert (right["check"], wrong["check"]) == ("passed", "failed")
    assert f"example_gemm_rows 1 1 0 256 56 {9 * 24} " in right["check_detail"]


def test_auto_is_refused_where_no_program_is_known(project):
    run = analyze(project, "example_gemm_xdl", only=["gemm_xdl"])
    with pytest.raises(UsageError, match="No program is known"):
        tried(run, check="auto")


def test_an_edit_by_hand_is_not_its_own_control(project):
    run = analyze(project, only=["d64.cpp"])
    edit(project / HEADER, "keys[255 - lane()]", "keys[lane()]")
    (row,) = tried(run, check="auto", where="vgpr_spill == 0")["candidates"]
    assert (row["check"], row["meets"]) == ("failed", False)


def test_a_race_in_the_control_excuses_no_wrong_values(project):
    edit(project / HEADER, SECOND_BARRIER, "// none")
    edits = replacing("// none", SECOND_BARRIER) + replacing("keys[255 - lane()]", "keys[lane()]")
    edit(project / "example/attention/attention.cpp", "return wrong > 0;", "return wrong > 200;")
    (row,) = tried(analyze(project, only=["d64.cpp"]), replace=edits, check="auto")["candidates"]
    assert row["check"] == "failed", row["check_detail"]
