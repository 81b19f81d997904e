import pytest

from kernel_usage.model.errors import UsageError
from support import TARGET, analyze, append, commit_all, contents, edit, figures, write


def test_both_modes_agree_and_a_repeat_reports_every_kernel(project, clang):
    before = contents(project)
    times = {path: path.stat().st_mtime_ns for path in project.rglob("CMakeLists.txt")}
    device = analyze(project, compiler=clang)
    full, again = (analyze(project, compiler=clang, mode="full") for _ in range(2))
    assert figures(full["kernels"]) == figures(again["kernels"]) == figures(device["kernels"])
    assert (full["units"]["compiled"], again["units"]["compiled"]) == (8, 0)
    assert contents(project) == before
    assert times == {path: path.stat().st_mtime_ns for path in times}
    assert analyze(project, compiler=clang)["units"]["compiled"] == 0


def test_a_failed_unit_leaves_a_partial_report(project, clang):
    analyze(project, compiler=clang, mode="full")
    edit(project / "library/reference.cpp", "return values[0]", "return valeus[0]")
    answer = analyze(project, compiler=clang, mode="full")
    assert (answer["status"], answer["total"]) == ("failed", 6)
    assert "undeclared identifier 'valeus'" in answer["errors"][0]


def test_only_and_a_target_made_before_an_early_return(project, clang):
    with (project / "example/attention/CMakeLists.txt").open("a") as file:
        file.write("if(TRUE)\n  return()\nendif()\n")
    assert analyze(project, TARGET, compiler=clang, mode="full", only=["d32"])["total"] == 2


@pytest.mark.thorough
def test_going_back_to_a_target_does_not_configure(project, clang):
    for target in ("attention_instances", "utility", "attention_instances"):
        answer = analyze(project, target, compiler=clang, mode="full", sample=1)
    assert "configure" not in answer["seconds"]


def test_a_project_with_its_own_architecture_is_not_mislabelled(project, clang):
    edit(project / "cmake/gpu_targets.cmake", "arch=${GPU_TARGETS}", "arch=gfx90a")
    answer = analyze(project, "utility", compiler=clang, mode="full", arch="gfx1100")
    assert (answer["arch"], "for gfx90a only" in answer["warnings"][0]) == ("gfx90a", True)


def test_against_a_revision(project, clang):
    commit_all(project)
    answer = analyze(project, "utility", compiler=clang, mode="full", against="HEAD")
    assert answer["comparison"]["counts"] == {"same": 2}


def test_the_pypi_compiler_cannot_link(project):
    with pytest.raises(UsageError, match="only the device side"):
        analyze(project, mode="full")


def test_a_tree_that_ninja_cannot_load_is_made_again(project, clang, home):
    analyze(project, "utility", compiler=clang, mode="full")
    (ninja_file,) = home.rglob("build.ninja")
    append(ninja_file, "build twice twice: phony")
    answer = analyze(project, "utility", compiler=clang, mode="full")
    assert (answer["total"], "it was broken" in answer["warnings"][0]) == (2, True)


@pytest.mark.thorough
def test_objects_survive_configuring_unless_they_would_be_stale(project, clang, tmp_path):
    flags = write(tmp_path / "flags.rsp", "-DUNUSED=1")
    append(project / "library/CMakeLists.txt", f"target_compile_options(utility PRIVATE @{flags})")
    first = analyze(project, compiler=clang, mode="full")
    append(project / "CMakeLists.txt", "# a comment")
    again = analyze(project, compiler=clang, mode="full")
    assert ("configure" in again["seconds"], again["units"]["compiled"]) == (True, 0)
    assert figures(again["kernels"]) == figures(first["kernels"])
    flags.write_text("-DUNUSED=2")
    assert analyze(project, compiler=clang, mode="full")["units"]["compiled"] == 1
