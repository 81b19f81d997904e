"""What an answer says of its GPU, its targets and its rows is so."""

import re

import pytest

from kernel_usage.model.errors import UsageError
from support import add_probe, analyze, append, call, cli, commit_all, edit, need, write


def test_a_request_picks_its_gpu(project):
    add_probe(project, "#define SIZE 4")
    assert analyze(project, "probe", arch=None, request="spills on MI250")["arch"] == "gfx90a"
    with pytest.raises(UsageError, match="about gfx90a, but `arch` is gfx942"):
        analyze(project, "probe", request="spills on MI250")


def test_a_word_in_a_request_hides_no_row_of_a_comparison(project):
    source = add_probe(project, "#define SIZE 4") / "probe.cpp"
    commit_all(project)
    edit(source, "a.out[0] = tile[a.count];", "a.out[0] = tile[a.count] * a.in[a.count];")
    answer = analyze(project, "probe", against="HEAD", request="Did the LDS change?")
    assert (len(answer["comparison"]["changes"]), answer["comparison"]["left_out"]) == (1, 0)


def test_a_table_for_two_gpus_has_every_figure(project):
    add_probe(project, "#define SIZE 4")
    place = ["--repo", project, "--local", "--compiler=pypi"]
    assert "?" not in cli("analyze", "probe", *place, "--arch=gfx942,gfx90a").stdout


def test_a_failed_build_still_knows_its_gpu(project):
    add_probe(project, "#error broken")
    assert analyze(project, "probe")["provenance"]["arch"] == "gfx942"


def test_a_long_name_cuts_no_run_id(project):
    add_probe(project, "#define SIZE 4")
    name = "a" * 120 + ".patch"
    text = "--- a/probe/probe.cpp\n+++ b/probe/probe.cpp\n"
    text += "@@ -1 +1 @@\n-#define SIZE 4\n+#define SIZE {}\n"
    patches = [f"--patch={write(project.parent / f'{n}{name}', text.format(n))}" for n in (5, 6)]
    shown = cli("try-edit", analyze(project, "probe")["run_id"], *patches).stdout
    rows = [line for line in shown.splitlines() if line.startswith("patch ") and "run-" in line]
    assert [len(row.rpartition("run-")[2].strip()) for row in rows] == [8, 8]


def test_a_pattern_names_the_targets_that_are_for_other_gpus(project):
    answer = analyze(project, "*", dry_run=True)
    assert re.search(r"only for other GPUs: \w+_wmma", str(answer["warnings"]))


def test_a_project_in_c_gets_the_compiler_beside_clang(project, clang):
    add_probe(project)
    append(
        project / "probe/CMakeLists.txt",
        "enable_language(C)\n"
        'string(REGEX MATCH "^[0-9]+" major ${CMAKE_C_COMPILER_VERSION})\n'
        "target_compile_definitions(probe PRIVATE SIZE=${major})",
    )
    need("clang-22")
    assert analyze(project, "probe", compiler=clang)["kernels"][0]["lds_size"] == 4 * 22


def test_any_unit_gets_the_hint_on_early_inlining(project):
    add_probe(project, "#define SIZE 4")
    flags = ["-mllvm -amdgpu-early-inline-all=true"]
    planned = analyze(project, "probe", extra_flags=flags, dry_run=True)
    assert "-amdgpu-early-inline-all=false" in str(planned["warnings"])


def test_the_worst_is_no_kernel_that_only_checks_results(tmp_path):
    body = "(float* out, int i) { volatile float own[SIZE]; own[i] = 1; *out = own[i + 1]; }"
    kernels = {"naive_gemm_kernel": "512", "gemm_kernel": "64"}
    lines = [f"__global__ void {name}{body.replace('SIZE', n)}" for name, n in kernels.items()]
    source = write(tmp_path / "k.hip", "namespace ck {\n" + "\n".join(lines) + "}")
    finding = call("analyze", target=source, arch="gfx942", local=True)["findings"][0]
    assert (finding["kernels"], finding["worst"]) == (2, "gemm_kernel")
