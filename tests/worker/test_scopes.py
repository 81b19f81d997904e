"""Only the folders that a question needs are configured, and the answer is the whole project's."""

import json
import shlex
import sys
from pathlib import Path

import pytest

from kernel_usage.features import load_tool
from kernel_usage.model.errors import UsageError
from kernel_usage.runs.caller import Caller
from support import (
    TARGET,
    add_probe,
    analyze,
    append,
    by_label,
    call,
    edit,
    kernel_source,
    need,
    probed_size,
    run,
    wrapper,
    write,
)

INSTANCES = "library/src/tensor_operation_instance/gpu"
TOOLS = Path(sys.executable).parent


@pytest.fixture
def entered(project, tmp_path):
    """Tells which folders CMake has entered since it was last asked."""
    record = tmp_path / "entered"
    for file in project.rglob("CMakeLists.txt"):
        append(file, f'file(APPEND {record} "{file.parent.name} ")')

    # It is left as CMake wrote it, or CMake would have to run again.
    with write(record, "").open() as reader:
        yield lambda: set(reader.read().split()) - {project.name}


def listed(project, match=None, **arguments):
    place = {"repo": project, "local": True, "compiler": "pypi", "arch": "gfx942"}
    answer = call("list_targets", match=match, **place, **arguments)
    return {target["name"]: target["units"] for target in answer["targets"]}, answer


def add_folder(project, name, cmake):
    write(project / name / "CMakeLists.txt", f"{cmake}\n")
    append(project / "CMakeLists.txt", f"add_subdirectory({name})")


@pytest.mark.parametrize(
    ("target", "folders"),
    [
        (TARGET, {"attention", "library"}),
        ("example_gemm_xdl", {"gemm", "library"}),
        ("device_scale_instance", {"library", "gpu", "scale"}),
        ("device_operations", {"library", "gpu", "scale", "shift"}),
        ("test_scale", {"test", "library", "gpu", "scale"}),
        ("benchmark_gemm_fp8_64x64x16", {"tile_engine"}),
    ],
)
@pytest.mark.thorough(beyond=1)
def test_the_commands_are_those_of_the_whole_project(target, folders, project, entered, tmp_path):
    compiler = wrapper(tmp_path / "clang++", f'echo "$*" >> {tmp_path}/commands')
    option = "BUILD_CK_TILE_ENGINE=ON"
    answer = analyze(project, target, compiler=compiler, cmake_options=[option], no_batches=True)
    assert entered() == folders

    settings = [option, f"CMAKE_CXX_COMPILER={compiler}", "CMAKE_BUILD_TYPE=Release"]
    settings += ["GPU_TARGETS=gfx942", f"CMAKE_MAKE_PROGRAM={TOOLS}/ninja"]
    settings += ["CMAKE_EXPORT_COMPILE_COMMANDS=ON"]
    whole = tmp_path / "whole"
    run(TOOLS / "cmake", "-GNinja", "-S", project, "-B", whole, *(f"-D{s}" for s in settings))
    objects = run(TOOLS / "ninja", "-C", whole, "-t", "inputs", target).stdout.split()
    entries = json.loads((whole / "compile_commands.json").read_text())
    expected = [e for e in entries if str(Path(e["output"]).relative_to(whole)) in objects]
    assert answer["units"]["total"] == len(expected)
    ours = (tmp_path / "commands").read_text().splitlines()
    for entry in expected:
        (command,) = [line for line in ours if line.endswith(f"/{Path(entry['file']).name}")]
        flags = [word for word in shlex.split(entry["command"])[1:-4] if str(whole) not in word]
        assert [word for word in command.split() if word in flags][: len(flags) - 1] == [
            flag for flag in flags if not flag.startswith("--offload-arch")
        ]


def test_a_project_that_is_not_ck_is_configured_whole(project, entered):
    (project / ".ck-project-root").unlink()
    analyze(project, "utility", any_project=True)
    assert entered() == {"library", "attention", "gemm", "gpu", "scale", "shift", "test"}


@pytest.mark.parametrize(
    "link",
    [
        "string(TOLOWER DEVICE_SHIFT_INSTANCE library)\ntarget_link_libraries(probe ${library})",
        "string(TOLOWER EXTRA library)\ntarget_link_libraries(probe $<$<BOOL:1>:${library}>)",
        "string(TOLOWER EXTRA::ALIAS library)\ntarget_link_libraries(probe ${library})",
        "string(TOLOWER BUNDLE library)\ntarget_link_libraries(probe ${library})",
    ],
    ids=["stand-in", "generator expression", "alias", "interface library"],
)
@pytest.mark.thorough(beyond=1)
def test_a_link_that_no_file_spells_out_keeps_its_kernels(link, project):
    write(project / "extra/shift.cpp", kernel_source("shift"))
    library = "add_library(extra STATIC shift.cpp)\ncompile_for_gpu(extra shift.cpp)"
    add_folder(project, "extra", f"{library}\nadd_library(extra::alias ALIAS extra)")
    hidden = "string(TOLOWER EXTRA inner)\ntarget_link_libraries(bundle INTERFACE ${inner})"
    add_folder(project, "bundle", f"add_library(bundle INTERFACE)\n{hidden}")
    append(add_probe(project, lds_floats="8") / "CMakeLists.txt", link)
    assert by_label(analyze(project, "probe")).keys() == {"probe", "shift"}


@pytest.mark.parametrize(
    ("before", "own", "after"),
    [
        ("", "", "target_compile_definitions(probe PRIVATE SIZE=32)"),
        ('set(N 32 CACHE STRING "")', "target_compile_definitions(probe PRIVATE SIZE=${N})", ""),
        ("set(N 32 PARENT_SCOPE)", "target_compile_definitions(probe PRIVATE SIZE=${N})", ""),
        (
            "function(size t)\ntarget_compile_definitions(${t} PRIVATE SIZE=32)\nendfunction()",
            "size(probe)",
            "",
        ),
        (
            "add_custom_target(marker)",
            "if(TARGET marker)\ntarget_compile_definitions(probe PRIVATE SIZE=32)\nendif()",
            "",
        ),
        (
            "file(WRITE ${CMAKE_BINARY_DIR}/size.cmake add_compile_definitions\\(SIZE=32\\))",
            "include(${CMAKE_BINARY_DIR}/size.cmake)",
            "",
        ),
    ],
    ids=["changes it", "cache", "parent scope", "function", "if(TARGET)", "fails without"],
)
@pytest.mark.thorough(beyond=2)
def test_what_another_folder_does_to_the_target_counts(before, own, after, project):
    add_folder(project, "earlier", before)
    folder = add_probe(project, "#if SIZE + 0 == 0\n#undef SIZE\n#define SIZE 1\n#endif")
    append(folder / "CMakeLists.txt", own)
    add_folder(project, "later", after)
    assert probed_size(project) == 32


def test_a_target_whose_name_no_file_holds_is_found(project, entered):
    folder = add_probe(project, lds_floats="8")
    made_up = "string(TOLOWER HIDDEN name)\nadd_library(${name} OBJECT probe.cpp)"
    append(folder / "CMakeLists.txt", f"{made_up}\ncompile_for_gpu(${{name}} probe.cpp)")
    assert analyze(project, "hidden")["total"] == 1
    assert entered() == set()
    assert listed(project, "hidd")[0] == {"hidden": 1}


def test_a_custom_target_gathers_from_every_folder(project):
    edit(
        project / "CMakeLists.txt",
        "include_directories",
        "add_custom_target(both)\ninclude_directories",
    )
    for operation in ("scale", "shift"):
        gather = f"add_dependencies(both device_{operation}_instance)"
        append(project / INSTANCES / operation / "CMakeLists.txt", gather)
    assert by_label(analyze(project, "both")).keys() == {"scale", "shift"}


def test_a_narrow_pattern_lists_what_the_whole_does_from_few_folders(project, entered, home):
    narrow, answer = listed(project, "scale")
    assert entered() == {"test", "library", "gpu", "scale"}
    assert "'*' lists all" in answer["warnings"][0]
    whole, answer = listed(project, "*")
    assert narrow == {name: units for name, units in whole.items() if "scale" in name}
    assert "gemm" in entered()
    (warning,) = answer["warnings"]
    assert "tile_engine are not listed" in warning
    assert "-D BUILD_CK_TILE_ENGINE=ON" in warning
    analyze(project, "example_gemm_xdl")
    assert entered() == set()


def test_the_index_has_as_many_files_for_many_targets_as_for_few(project, home):
    def our_files():
        (folder,) = home.glob("cache/trees/*/configurations/*")
        files = (path for path in folder.rglob("*") if path.is_file())
        return {path.name for path in files if ".cmake/api" in str(path) or path.parent == folder}

    listed(project)
    few = our_files()
    loop = "foreach(n RANGE 200)\nadd_example_executable(many_${n} gemm_xdl.cpp)\nendforeach()"
    append(project / "example/gemm/CMakeLists.txt", loop)
    assert len(listed(project)[0]) > 200
    assert len(our_files()) == len(few) < 12


def test_progress_names_the_folder_that_cmake_is_in(project):
    append(project / "example/gemm/CMakeLists.txt", "execute_process(COMMAND sleep 1)")
    told = []
    caller = Caller(on_progress=lambda message, done, total: told.append(message))
    load_tool("list_targets").call(
        caller, {"repo": str(project), "local": True, "compiler": "pypi"}
    )
    assert "configuring (example/gemm)" in told


@pytest.mark.thorough
def test_a_new_file_configures_only_if_cmake_could_see_it(project):
    append(
        project / "example/gemm/CMakeLists.txt",
        "string(TOLOWER A y)\nif(EXISTS ${PROJECT_SOURCE_DIR}/x/${y}.on)\nendif()",
    )
    write(project / "include/mini_tile/old.hpp", "")
    listed(project)
    for unseen in ("include/mini_tile/new.hpp", "example/gemm/new.cpp", "notes/todo.txt"):
        write(project / unseen, "")
    (project / "include/mini_tile/old.hpp").unlink()
    assert "seconds" not in listed(project)[1]
    for seen in ("library/new.cpp", "x/a.on", "example/attention/data.txt", "a/CMakeLists.txt"):
        write(project / seen, "")
        assert f"{seen} is new" in listed(project)[1]["warnings"][0]
    (project / "library/new.cpp").unlink()
    assert "library/new.cpp is gone" in listed(project)[1]["warnings"][0]
    write(project / INSTANCES / "empty/notes.txt", "")
    with pytest.raises(UsageError, match="empty"):
        listed(project)


def fetch_googletest(tmp_path):
    need("git")
    return (
        "include(FetchContent)\n"
        f"FetchContent_Declare(GTest GIT_REPOSITORY {tmp_path}/absent/googletest.git)\n"
        "FetchContent_MakeAvailable(GTest)"
    )


def test_without_googletest_only_the_tests_are_left_out(project, tmp_path):
    append(project / "test/CMakeLists.txt", fetch_googletest(tmp_path))
    folder = add_probe(project, "#ifndef SIZE\n#define SIZE 1\n#endif")
    append(folder / "CMakeLists.txt", "if(BUILD_TESTING)\nadd_compile_definitions(SIZE=8)\nendif()")
    targets, answer = listed(project)
    assert ("test_scale" in targets, "probe" in targets) == (False, True)
    assert "the targets in test are left out" in answer["warnings"][0]
    assert probed_size(project) == 8
    with pytest.raises(UsageError, match="needs GoogleTest, whose download failed"):
        analyze(project, "test_scale")
    with pytest.raises(UsageError, match=r"could not configure.*gtest"):
        analyze(project, "test_scale", cmake_options=["BUILD_TESTING=ON"])


def test_googletest_in_the_root_folder_turns_the_tests_off(project, tmp_path):
    append(project / "CMakeLists.txt", f"if(BUILD_TESTING)\n{fetch_googletest(tmp_path)}\nendif()")
    for _ in range(2):
        answer = analyze(project, "utility")
        assert (answer["total"], "BUILD_TESTING=OFF" in answer["warnings"][0]) == (2, True)
