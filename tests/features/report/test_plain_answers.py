"""Answers that are true must also not suggest something false."""

import pytest

from kernel_usage.features import load_tool
from kernel_usage.features.inspect.listings import kept_listing
from kernel_usage.model.errors import FailureKind, UsageError
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.store import load_run
from kernel_usage.worker.failures import cmake_failure
from kernel_usage.worker.processes import Outcome
from support import (
    DATA,
    TARGET,
    add_probe,
    analyze,
    append,
    by_label,
    call,
    commit_all,
    compile_device,
    edit,
    git,
    need,
    script,
    write,
)

ROWS = """#include "mini_tile/launch.hpp"
template <int MXdlPerWave> struct Shuffle {};
template <int MPerBlock, int MXdlPerWave, bool IsPadded, typename Epilogue> struct Gemm {};
template <typename GridwiseGemm, int Size, int Twice>
__global__ void a_kernel_with_a_name_too_long_to_be_its_label(mini_tile::Arguments a) {
    __shared__ float tile[Size];
    tile[mini_tile::lane()] = a.in[Twice];
    __builtin_amdgcn_s_barrier();
    a.out[0] = tile[a.count];
}
#define ROW(x, padded, size) template __global__ void \\
    a_kernel_with_a_name_too_long_to_be_its_label<Gemm<64, x, padded, Shuffle<2>>, size, x> \\
    (mini_tile::Arguments);
ROW(1, false, 16) ROW(1, true, 16) ROW(2, false, 16) ROW(2, true, 16)
"""


@pytest.fixture
def rows(project):
    return write(add_probe(project) / "probe.cpp", ROWS)


def test_match_means_the_parameter_that_the_label_shows(rows, project):
    run_id = analyze(project, "probe")["run_id"]
    for value in (1, 2):
        labels = by_label(call("report", source=run_id, match=f"MXdlPerWave={value}"))
        assert [f"MXdlPerWave={value}" in label for label in labels] == [True, True]


def test_kernels_with_the_same_labels_are_paired_after_an_edit_of_all(rows, project, tmp_path):
    """A listing has no parameter's name to pair by."""
    for side in ("before", "after"):
        (tmp_path / side).mkdir()
        compile_device(rows, tmp_path / side / "k.s", f"-I{project}/include")
        write(rows, ROWS.replace("size, x>", "size * 1000, x>"))
    comparison = call("compare", before=tmp_path / "before/k.s", after=tmp_path / "after/k.s")
    assert comparison["counts"] == {"regression": 4}
    assert [row["renamed_from"] for row in comparison["changes"]] == [
        row["label"] for row in comparison["changes"]
    ]


def test_a_label_is_the_same_in_every_run_of_a_target(project):
    whole = {kernel["kernel"]: kernel["label"] for kernel in analyze(project)["kernels"]}
    for choice in ({"only": ["d64"]}, {"only": ["d32_dropout", "reference"]}, {"sample": 3}):
        part = analyze(project, **choice)["kernels"]
        assert [kernel["label"] for kernel in part] == [whole[kernel["kernel"]] for kernel in part]


def test_a_long_label_can_be_typed(rows, project):
    flags = ", ".join(f"bool AFlagWithAVeryLongNameIndeed{n}" for n in range(8))
    instances = "".join(
        f"template __global__ void k<{', '.join(str(n < count).lower() for n in range(8))}>(int*);"
        for count in range(9)
    )
    name = "a_kernel_with_a_name_too_long_to_be_its_label"
    source = f"template <{flags}> __global__ void k(int* p) {{ *p = 1; }}\n{instances}"
    write(rows, f'#include "mini_tile/launch.hpp"\n{source.replace(" k", f" {name}")}')
    answer = analyze(project, "probe")
    label = max(by_label(answer), key=lambda label: "..." in label)
    assert ("..." in label, label.isascii()) == (True, True)
    assert list(by_label(call("report", source=answer["run_id"], match=label))) == [label]


def test_a_stub_does_not_widen_the_range_of_waves(project):
    append(add_probe(project, "#define SIZE 16000") / "probe.cpp", "__global__ void stub() {}")
    answer = analyze(project, "probe")
    waves = by_label(answer)["probe"]["occupancy"]
    assert by_label(answer)["stub"]["occupancy"] > waves
    assert answer["summary"].endswith(
        f"{waves} waves per SIMD, not counting 1 with no vector code."
    )


def test_many_registers_are_not_called_spills(project):
    summary = analyze(project, "example_gemm_xdl", only=["gemm"], focus="registers")["summary"]
    assert summary.startswith(
        "2 of 2 kernels have too many VGPRs for maximum occupancy; none spills"
    )


def test_a_cure_that_costs_a_wave_is_told_as_a_trade_and_advice_names_the_bound(project):
    commit_all(project)
    spilling = analyze(project)
    (advice,) = {one["advice"] for one in spilling["findings"] if one["kind"] == "spill_at_cap"}
    assert "(MinWaves)" in advice
    edit(project / "include/mini_tile/launch.hpp", "per_eu(MinWaves)", "per_eu(1)")
    answer = analyze(project, against="HEAD")
    first = answer["comparison"]["changes"][0]
    assert (answer["verdict"], first["worse"]) == ("regression", ["occupancy"])
    trade = answer["summary"].partition(" Regression: ")[0]
    for name in ("vgpr_spill", "occupancy"):
        assert "{} {} -> {}".format(name, *first["figures"][name]) in trade


def test_a_trial_counts_what_it_leaves_out_and_has_a_baseline(project):
    place = {"repo": str(project), "local": True, "compiler": "pypi", "arch": "gfx942"}
    arguments = {"target": TARGET, "candidates": ["-O1"], "only": ["attention_d"], **place}
    answer = load_tool("try_flags").call(Caller(), arguments).as_data()
    (row,) = answer["candidates"]
    assert (len(row["changes"]), row["left_out"]) == (4, 2)
    assert row["more"] == f"compare(before={answer['baseline_run_id']!r}, after={row['run_id']!r})"
    assert (
        len(call("compare", before=answer["baseline_run_id"], after=row["run_id"])["changes"]) == 6
    )
    with pytest.raises(UsageError, match=f"{answer['baseline_run_id']} has no candidate"):
        call("compare", before=answer["run_id"], after=row["run_id"])


def test_a_failed_configure_shows_the_cause_from_far_down(project, tmp_path, monkeypatch):
    monkeypatch.delenv("CMAKE_TOOLCHAIN_FILE")  # it is the trial compile that fails
    complaint = 'case "$*" in *CMakeFiles*) echo "error: licence expired"; exit 1;; esac'
    compiler = script(tmp_path / "clang++", f'{complaint}\nexec {need("clang++-22")} "$@"')
    with pytest.raises(UsageError, match=r"is not able to compile.*error: licence expired"):
        analyze(project, compiler=compiler)
    failing = 'execute_process(COMMAND sh -c "echo KeyError: fp9 >&2")\nmessage(FATAL_ERROR No)'
    append(project / "CMakeLists.txt", failing)
    with pytest.raises(UsageError, match="KeyError: fp9"):
        analyze(project)


def test_a_configure_that_fails_on_a_full_disk_says_so(tmp_path):
    blame = Outcome(1, "CMake Error: The C++ compiler is not able to compile a simple program.")
    assert cmake_failure(blame, [str(tmp_path)]).kind is FailureKind.CONFIGURE
    assert cmake_failure(blame, [str(tmp_path), "/proc"]).kind is FailureKind.DISK_FULL


def test_a_full_build_finds_the_hazards_that_a_device_build_does(project, clang):
    source = f'#define TILE 40\n#include "mini_tile/launch.hpp"\n#include "{DATA}/hazards.hip"'
    write(add_probe(project) / "probe.cpp", source)
    device, full = (analyze(project, "probe", compiler=clang, mode=m) for m in ("device", "full"))
    found = [{n: k["hazards"] for n, k in by_label(one).items()} for one in (device, full)]
    assert found[0] == found[1]
    assert any(found[1].values())


def test_debug_information_names_the_checkout_that_was_asked_about(project, tmp_path):
    commit_all(project)
    git(project, "worktree", "add", tmp_path / "second")
    for checkout in (project, tmp_path / "second"):
        run_id = analyze(checkout, "example_gemm_xdl", extra_flags=["-g"])["run_id"]
        listing = kept_listing(load_run(run_id).evidence().kernels[0], container=None)
        named = [one for one in (project, tmp_path / "second") if one.name in listing]
        assert named == [checkout]


def test_registers_that_are_indexed_at_run_time_give_no_count_that_is_too_low(tmp_path):
    source = """using Row = float __attribute__((ext_vector_type(32)));
    __attribute__((global)) void pick(Row* rows, float* out, int at) {
        Row row = rows[__builtin_amdgcn_workitem_id_x()];
        asm volatile("" : "+v"(row));
        *out = row[at];
    }"""
    compile_device(write(tmp_path / "k.hip", source), tmp_path / "k.s")
    answer = call("inspect_kernel", source=tmp_path / "k.s")
    assert "pressure" not in answer
    assert any("indexes registers" in note for note in answer["notes"])
