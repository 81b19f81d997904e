import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from kernel_usage.model.errors import UsageError
from support import (
    TARGET,
    add_probe,
    analyze,
    append,
    call,
    contents,
    edit,
    probed_size,
    script,
    write,
)


def test_targets_with_their_unit_counts(project):
    answer = call("list_targets", repo=project, local=True, compiler="pypi", arch="gfx942")
    assert {target["name"]: target["units"] for target in answer["targets"]} == {
        "attention_instances": 6,
        "device_operations": 2,
        "device_scale_instance": 1,
        "device_shift_instance": 1,
        "example_gemm_xdl": 2,
        "test_scale": 3,
        TARGET: 8,
        "utility": 1,
    }


def test_failures_before_any_compile_name_their_cause(project):
    edit(project / "example/attention/generate.py", "path.write_text(text)", "1 / 0")
    with pytest.raises(UsageError, match=r"generator failed.*ZeroDivisionError"):
        analyze(project)
    edit(project / "CMakeLists.txt", "add_subdirectory(library)", "add_subdirectory(nowhere)")
    with pytest.raises(UsageError, match=r"could not configure.*nowhere"):
        analyze(project)


def test_two_builds_take_turns_and_a_second_checkout_has_its_own_tree(project, tmp_path):
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(analyze, [project, project]))
    assert sorted(answer["units"]["compiled"] for answer in answers) == [0, 8]
    other = shutil.copytree(project, tmp_path / "other")
    edit(other / "include/mini_tile/attention.hpp", "keys[Rows *", "keys[2 * Rows *")
    answer = analyze(other)
    assert ("configure" in answer["seconds"], answer["units"]["compiled"]) == (True, 7)
    assert analyze(project)["kernels"] == answers[0]["kernels"]


def test_paths_with_spaces_and_a_quote(project, tmp_path, monkeypatch):
    monkeypatch.setenv("KERNEL_USAGE_HOME", str(tmp_path / "my home"))
    moved = project.rename(tmp_path / "it's my project")
    analyze(moved)
    edit(moved / "include/mini_tile/attention.hpp", "keys[Rows *", "keys[2 * Rows *")
    answer = analyze(moved)
    assert (answer["total"], answer["units"]["compiled"]) == (8, 7)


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


@pytest.mark.parametrize(
    "option",
    [
        "FMHA_BWD_INSTANCE_FILTER=*d64*@*dot*",
        "CK_PROFILER_OP_FILTER=^gemm_mx$",
        "CK_PROFILER_OP_FILTER=^gemm$|^(conv|pool)_fwd$",
    ],
)
def test_cks_filters_reach_cmake_as_they_are(option, project, tmp_path):
    name, value = option.split("=")
    append(project / "CMakeLists.txt", f'file(WRITE {tmp_path}/seen "${{{name}}}")')
    analyze(project, "device_scale_instance", cmake_options=[option])
    assert (tmp_path / "seen").read_text() == value


@pytest.mark.parametrize("value", ["a|b", "$HOME", "${x}", "$(x)", "(a)", "a$ b"])
def test_a_filter_that_a_shell_would_act_on_is_refused(value, project):
    with pytest.raises(UsageError, match="could run as shell or CMake code"):
        analyze(project, cmake_options=[f"FMHA_BWD_INSTANCE_FILTER={value}"])


def test_a_filter_pasted_into_a_generators_command_is_not_expanded(project):
    folder = add_probe(project, '#include "size.hpp"')
    script(folder / "generate.sh", 'echo "#define SIZE ${#1}" > size.hpp')
    append(
        folder / "CMakeLists.txt",
        "add_custom_command(OUTPUT size.hpp\n"
        "  COMMAND ${CMAKE_CURRENT_LIST_DIR}/generate.sh ${FILTER})\n"
        "target_sources(probe PRIVATE size.hpp)\n"
        "target_include_directories(probe PRIVATE ${CMAKE_CURRENT_BINARY_DIR})",
    )
    assert probed_size(project, cmake_options=["FILTER=*iz*"]) == len("*iz*")
    append(folder / "probe.cpp", "// Now the generator runs again, beside its own size.hpp.")
    assert probed_size(project, cmake_options=["FILTER=*iz*"]) == len("*iz*")


def test_the_users_own_project_include_still_runs(project, tmp_path):
    add_probe(project)
    own = write(tmp_path / "own.cmake", "add_compile_definitions(SIZE=24)")
    assert probed_size(project, cmake_options=[f"CMAKE_PROJECT_INCLUDE={own}"]) == 24
