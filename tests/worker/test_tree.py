import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from kernel_usage.model.errors import UsageError
from support import TARGET, analyze, call, contents, edit, need


def test_targets_with_their_unit_counts(project):
    answer = call("list_targets", repo=project, local=True, compiler="pypi", arch="gfx942")
    assert {target["name"]: target["units"] for target in answer["targets"]} == {
        "attention_instances": 6,
        "example_gemm_xdl": 2,
        TARGET: 8,
        "utility": 1,
    }


def test_an_unknown_target_gets_near_matches_or_the_reason(project):
    edit(
        project / "example/gemm/CMakeLists.txt",
        "endforeach()",
        "endforeach()\nadd_example_executable(other_wmma gemm_wmma.cpp)",
    )
    for name in ("tile_example_atention", "attention"):
        with pytest.raises(UsageError, match=f"Did you mean .*{TARGET}.*list_targets"):
            analyze(project, name)
    for name in ("other_wmma", "example_gemm_wmma"):
        with pytest.raises(UsageError, match="WMMA kernels need a gfx11 or gfx12"):
            analyze(project, name)
    assert analyze(project, "example_gemm_wmma", arch="gfx1100")["arch"] == "gfx1100"


def test_a_failed_googletest_download_is_recovered_from(project, tmp_path):
    need("git")
    with (project / "CMakeLists.txt").open("a") as file:
        file.write(
            "include(CTest)\nif(BUILD_TESTING)\ninclude(FetchContent)\n"
            f"FetchContent_Declare(GTest GIT_REPOSITORY {tmp_path}/absent/googletest.git)\n"
            "FetchContent_MakeAvailable(GTest)\nendif()\n"
        )
    for _ in range(2):
        answer = analyze(project, "utility")
        assert (answer["total"], "BUILD_TESTING=OFF" in answer["warnings"][0]) == (2, True)


def test_a_broken_tree_is_made_again(project, home):
    analyze(project, "utility")
    (ninja_file,) = home.glob("cache/trees/*/cmake/build.ninja")
    with ninja_file.open("a") as file:
        file.write("build twice twice: phony\n")
    answer = analyze(project)
    assert (answer["total"], "it was broken" in answer["warnings"][0]) == (8, True)


def test_failures_before_any_compile_name_their_cause(project):
    edit(project / "example/attention/generate.py", "path.write_text(text)", "1 / 0")
    with pytest.raises(UsageError, match=r"generator failed.*ZeroDivisionError"):
        analyze(project)
    edit(project / "CMakeLists.txt", "add_subdirectory(library)", "add_subdirectory(nowhere)")
    with pytest.raises(UsageError, match=r"could not configure.*nowhere"):
        analyze(project)


def test_two_builds_take_turns_and_two_checkouts_never_share(project, tmp_path):
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(analyze, [project, project]))
    assert sorted(answer["units"]["compiled"] for answer in answers) == [0, 8]
    other = shutil.copytree(project, tmp_path / "other")
    assert analyze(other)["units"]["compiled"] == 8


def test_paths_with_spaces_and_a_quote(project, tmp_path, monkeypatch):
    monkeypatch.setenv("KERNEL_USAGE_HOME", str(tmp_path / "my home"))
    moved = project.rename(tmp_path / "it's my project")
    analyze(moved)
    edit(moved / "include/mini_tile/attention.hpp", "keys[Rows *", "keys[2 * Rows *")
    answer = analyze(moved)
    assert (answer["total"], answer["units"]["compiled"]) == (8, 6)


@pytest.mark.parametrize(
    "text", ["a;touch {}", "$(touch {})", "`touch {}`", '") \nfile(TOUCH {})', "-{}|x"]
)
@pytest.mark.parametrize(
    "argument", ["target", "container", "arch", "compiler", "cmake_options", "against", "only"]
)
def test_input_never_runs(argument, text, project, tmp_path):
    before, text = contents(project), text.format(tmp_path / "ran")
    value = {"cmake_options": [f"CMAKE_CXX_FLAGS={text}"], "only": [text]}.get(argument, text)
    with pytest.raises(UsageError):
        analyze(project, **{"local": argument != "container", argument: value})
    assert not (tmp_path / "ran").exists()
    assert contents(project) == before


def test_a_checkout_path_that_cmake_would_misread_is_refused(project, tmp_path):
    with pytest.raises(UsageError, match="CMake would misread"):
        analyze(project.rename(tmp_path / "$(x)"))
