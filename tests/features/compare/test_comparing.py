import re

import pytest

from support import (
    COMMAND,
    DATA,
    TARGET,
    analyze,
    call,
    cli,
    commit_all,
    compile_device,
    contents,
    edit,
    git,
    need,
    wrapper,
)

HEADER = "include/mini_tile/attention.hpp"


@pytest.fixture
def compare_logs(tmp_path):
    def compare(before, after):
        for name, text in (("before", before), ("after", after)):
            (tmp_path / name).write_text(text)
        return call("compare", before=tmp_path / "before", after=tmp_path / "after")

    return compare


def first_changed(log, heading, value):
    return re.sub(rf"(?<=  {re.escape(heading)}: )\w+", value, log, count=1)


@pytest.mark.parametrize(
    ("heading", "value", "verdict", "status"),
    [
        ("Occupancy [waves/SIMD]", "1", "regression", "regression"),
        ("VGPRs Spill", "1", "regression", "regression"),
        ("SGPRs Spill", "1", "regression", "regression"),
        ("ScratchSize [bytes/lane]", "4", "regression", "regression"),
        ("Dynamic Stack", "True", "regression", "regression"),
        ("VGPRs", "71", "ok", "changed"),
        ("Occupancy [waves/SIMD]", "8", "ok", "improved"),
        ("VGPRs Spill", "k.spills", "inconclusive", "same"),
    ],
)
def test_synthetic_change_of_one_figure(heading, value, verdict, status, log, compare_logs):
    answer = compare_logs(log, first_changed(log, heading, value))
    assert (answer["verdict"], next(iter(answer["counts"]))) == (verdict, status)


def test_what_cannot_be_trusted_is_never_ok(log, compare_logs):
    on = "clang --offload-arch={}\n".format
    unrelated = re.sub(
        r"(?m)^\S*kernels.hip|In file.*", "", re.sub(r"Name: \S+", "Name: other", log)
    )
    for before, after in [
        (on("gfx942") + log, on("gfx90a") + log),
        (log, log + "FAILED: other.o\n"),
        (log, ""),
        (log, unrelated),
    ]:
        assert compare_logs(before, after)["verdict"] == "inconclusive"


def test_unstable_suffixes_and_new_kernels(log, compare_logs):
    def named(number):
        omp = f"Name: __omp_offloading_fd0{number}_{number}ab_main_l9"
        return log.replace("Name: recursive", omp).replace("_array ", f"_array.intern.{number}e4f ")

    assert compare_logs(named(1), named(2))["counts"] == {"same": 5}
    blocks = re.split(r"(?m)^(?=.*Function Name)", log)
    without_spiller = "".join(b for b in blocks if not re.search("VGPRs Spill: [1-9]", b))
    assert compare_logs(without_spiller, log)["verdict"] == "regression"
    assert compare_logs(log, without_spiller)["counts"] == {"removed": 1, "same": 4}


def test_a_renamed_kernel_is_paired_and_its_mix_shown(built, tmp_path):
    compile_device(DATA / "kernels.hip", tmp_path / "k.s", "-DHEAD=96")
    answer = call("compare", before=built / "kernels.s", after=tmp_path / "k.s")
    (change,) = answer["changes"]
    assert ("renamed_from" in change, change["worse"]) == (True, ["occupancy"])
    assert change["mix"]["vector"] > 0
    assert "4 of 5 kernels identical" in answer["summary"]


def test_another_compiler_is_pointed_out(project):
    runs = [analyze(project, "utility", compiler=need(f"clang++-{n}"))["run_id"] for n in (19, 22)]
    assert "The compilers differ" in " ".join(
        call("compare", before=runs[0], after=runs[1])["warnings"]
    )


def test_two_tiles_changed_at_once_are_not_passed_as_ok(project):
    before = analyze(project, "example_gemm_xdl")["run_id"]
    edit(project / "example/gemm/gemm_xdl.cpp", "GEMM_TILE_M, 128, 16", "256, 256, 16")
    edit(project / "example/gemm/gemm_xdl.cpp", "256, 256, 32", "256, 256, 8")
    answer = call("compare", before=before, after=analyze(project, "example_gemm_xdl")["run_id"])
    assert (answer["verdict"], answer["counts"]["added"]) == ("inconclusive", 2)


def test_a_change_in_a_called_function_is_a_change(built, tmp_path):
    source = tmp_path / "kernels.hip"
    source.write_text((DATA / "kernels.hip").read_text().replace("n - 2", "n - 3"))
    compile_device(source, tmp_path / "k.s")
    (change,) = call("compare", before=built / "kernels.s", after=tmp_path / "k.s")["changes"]
    assert (change["label"], change["same_code"]) == ("recursive", False)


def test_against_a_revision_in_a_monorepo(project, tmp_path):
    (tmp_path / "mono/projects").mkdir(parents=True)
    project = project.rename(tmp_path / "mono/projects/composablekernel")
    commit_all(tmp_path / "mono")
    edit(project / HEADER, "float sum = 0;", "// A harmless change.\n        float sum{};")
    before = contents(tmp_path / "mono")
    harmless = analyze(project, against="HEAD")
    assert (harmless["verdict"], harmless["comparison"]["code"]["identical"]) == ("ok", 8)
    assert contents(tmp_path / "mono") == before

    edit(project / HEADER, "Dropout ? 2 : 1", "Dropout ? 3 : 1")
    worse = analyze(project, against="HEAD")
    assert (worse["verdict"], worse["comparison"]["counts"]["regression"]) == ("regression", 3)
    assert call("wait_run", run_id=worse["baseline_run_id"])["units"]["compiled"] == 0


@pytest.mark.thorough
def test_git_bisect_finds_the_commit_and_skips_a_broken_one(project):
    good = commit_all(project)
    edit(project / HEADER, "float sum = 0;", "float sum = ;")
    commit_all(project)
    broken = cli(
        "analyze",
        TARGET,
        "--repo",
        project,
        "--local",
        "--compiler=pypi",
        "--only=d32_",
        "--against",
        good,
        "--bisect",
    )
    assert broken.returncode == 125
    edit(project / HEADER, "float sum = ;", "float sum = 0.f;")
    commit_all(project)
    edit(project / HEADER, "Dropout ? 2 : 1", "Dropout ? 4 : 1")
    culprit = commit_all(project)
    git(project, "commit", "-qm", "later", "--allow-empty")
    git(project, "bisect", "start", "HEAD", good)
    check = ["analyze", TARGET, "--local", "--compiler=pypi", "--only=d32_", "--against", good]
    git(project, "bisect", "run", *COMMAND, *check, "--bisect")
    assert git(project, "rev-parse", "refs/bisect/bad") == culprit


def test_compile_time_counts_functions_and_one_trial_is_never_significant(project):
    commit_all(project)
    templates = (
        "template <int N> __device__ int f() { if constexpr(N) return f<N - 1>(); else return 0; }"
    )
    edit(
        project / "library/reference.cpp",
        "__global__ void reference_sum(Arguments a) {",
        f"{templates}\n__global__ void reference_sum(Arguments a) {{ f<99>();",
    )
    answer = analyze(project, "utility", tool="compare_compile_time", trials=1)
    assert (answer["significant"], answer["p_value"]) == (False, None)
    before, after = answer["functions"]["instantiated_functions"]
    assert after - before == 100


@pytest.mark.thorough
def test_a_compile_that_is_slower_in_every_trial_is_significant(project, tmp_path):
    """A script around the compiler adds far more time than the machine's noise can."""
    commit_all(project)
    delay = f'case "$*" in *device-only*{project}/*) sleep 1.5;; esac'
    slower = {"compiler": wrapper(tmp_path / "clang++", delay), "trials": 6}
    answer = analyze(project, "device_scale_instance", tool="compare_compile_time", **slower)
    assert (answer["p_value"], answer["significant"]) == (2 / 2**6, True)
    assert min(answer["after_seconds"]) >= 1.5
    assert answer["median_change_percent"] > 0
