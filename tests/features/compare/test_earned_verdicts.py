"""`ok` means that all which a change reaches was compiled on both sides, and is no worse."""

import json
import os
import shutil

import pytest

from kernel_usage.model.errors import UsageError
from support import (
    DATA,
    SAMPLE,
    TARGET,
    add_probe,
    analyze,
    append,
    call,
    commit_all,
    compile_device,
    contents,
    edit,
    git,
    kernel_source,
    probed_size,
    script,
    write,
)

SMALL, LARGE = "#define SIZE 16\n", "#define SIZE 16000\n"  # the LDS of 8 waves, and of 1
FROM_FILES = ("-c", "protocol.file.allow=always")


def verdicts(project, **arguments):
    """For the one target, and for all that the change reaches."""
    return [
        analyze(project, target, against="HEAD", changed=changed, **arguments)["verdict"]
        for target, changed in (("probe", False), (None, True))
    ]


def probe_with_library(project, tmp_path, folder):
    """A small size is installed, so a baseline without the library would find that one."""
    probe = add_probe(project, "#include <size.hpp>")
    write(tmp_path / "installed/size.hpp", "#define SIZE 16384\n")
    includes = f"{folder} {tmp_path}/installed"
    append(probe / "CMakeLists.txt", f"target_include_directories(probe PRIVATE {includes})")


def repository(folder, files):
    for name, text in files.items():
        write(folder / name, text)
    commit_all(folder)
    return folder


def test_a_baseline_has_its_submodules_and_theirs(project, tmp_path):
    inner = repository(tmp_path / "inner", {"size.hpp": SMALL})
    outer = repository(tmp_path / "outer", {"README": ""})
    git(outer, *FROM_FILES, "submodule", "add", inner, "inner")
    commit_all(outer)
    probe_with_library(project, tmp_path, "../third/inner")
    commit_all(project)
    git(project, *FROM_FILES, "submodule", "add", outer, "third")
    git(project, *FROM_FILES, "submodule", "add", inner, "unused")
    git(project, *FROM_FILES, "submodule", "update", "--init", "--recursive")
    commit_all(project)
    git(project, "submodule", "deinit", "-f", "unused")
    shutil.rmtree(project / ".git/modules/unused")
    assert verdicts(project) == ["ok", "ok"]

    write(project / "third/inner/size.hpp", LARGE)
    before = contents(project)
    assert verdicts(project) == ["regression", "regression"]
    assert contents(project) == before
    commit_all(project / "third/inner")
    assert verdicts(project) == ["regression", "regression"]


def test_a_submodule_that_lacks_the_revisions_commit_is_named(project, tmp_path):
    library = repository(project / "third", {"size.hpp": SMALL})
    probe_with_library(project, tmp_path, "../third")
    commit_all(project)
    shutil.rmtree(library / ".git")
    repository(library, {"size.hpp": LARGE})
    answer = analyze(project, "probe", against="HEAD")
    assert answer["verdict"] == "inconclusive"
    assert "of the submodule third, which is not here" in str(answer["warnings"])


def test_a_baseline_has_the_files_that_are_not_exported(project, tmp_path):
    write(project / "third/size.hpp", SMALL)
    write(project / ".gitattributes", "third/** export-ignore\n")
    probe_with_library(project, tmp_path, "../third")
    commit_all(project)
    write(project / "third/size.hpp", LARGE)
    assert verdicts(project) == ["regression", "regression"]


def test_a_baseline_has_the_folders_beside_its_project(tmp_path):
    project = shutil.copytree(SAMPLE, tmp_path / "top/kernels")
    probe_with_library(project, tmp_path, "../../common")
    repository(tmp_path / "top", {"common/size.hpp": SMALL})
    write(tmp_path / "top/common/size.hpp", LARGE)
    assert verdicts(project) == ["regression", "regression"]


@pytest.mark.parametrize("folder", ["../ignored", "../../beside"])
def test_a_library_that_git_does_not_keep_leaves_no_verdict(folder, project, tmp_path):
    write(project / ".gitignore", "ignored\n")
    write(project / "probe" / folder / "size.hpp", SMALL)
    probe_with_library(project, tmp_path, folder)
    commit_all(project)
    answer = analyze(project, "probe", against="HEAD")
    assert answer["verdict"] == "inconclusive"
    assert "which git does not keep" in answer["warnings"][0]


def test_changed_sees_a_new_hidden_file_and_each_edit_of_it(project):
    folder = add_probe(project, '#include "generated.hpp"')
    script(folder / "make.sh", f'cat "$(dirname "$0")/.size" || echo "{SMALL.strip()}"')
    append(
        folder / "CMakeLists.txt",
        "add_custom_command(OUTPUT generated.hpp\n"
        "  COMMAND ${CMAKE_CURRENT_LIST_DIR}/make.sh > generated.hpp)\n"
        "target_sources(probe PRIVATE generated.hpp)\n"
        "target_include_directories(probe PRIVATE ${CMAKE_CURRENT_BINARY_DIR})",
    )
    commit_all(project)
    for size, verdict in ((LARGE, "regression"), (SMALL, "ok"), (LARGE, "regression")):
        write(folder / ".size", size)
        answer = analyze(project, "probe", changed=True)
        assert (answer["verdict"], answer["changed"]["files"]) == (verdict, ["probe/.size"])
    assert answer["changed"]["targets"] == ["probe"]
    assert "in 1 target: probe." in answer["summary"]


def test_changed_sees_what_a_launcher_reads(project):
    folder = add_probe(project)
    script(folder / "launch.sh", 'exec "$@" $(cat "$(dirname "$0")/flags")')
    write(folder / "flags", "-DSIZE=16")
    launcher = "CXX_COMPILER_LAUNCHER ${CMAKE_CURRENT_LIST_DIR}/launch.sh"
    append(folder / "CMakeLists.txt", f"set_target_properties(probe PROPERTIES {launcher})")
    commit_all(project)
    write(folder / "flags", "-DSIZE=16000")
    assert analyze(project, "probe", changed=True)["verdict"] == "regression"


def test_changed_follows_a_system_header_into_the_project(project, clang):
    """The C library's stdint.h includes <bits/wchar.h>, and the project's folders come first."""
    folder = add_probe(project, "#include <stdint.h>")
    write(folder / "own/bits/wchar.h", SMALL)
    append(folder / "CMakeLists.txt", "target_include_directories(probe PRIVATE own)")
    commit_all(project)
    write(folder / "own/bits/wchar.h", LARGE)
    assert analyze(project, "probe", changed=True, compiler=clang)["verdict"] == "regression"


def test_changed_follows_a_hook_of_an_installed_header(project, tmp_path):
    write(tmp_path / "installed/library.hpp", "#include USER_CONFIG")
    folder = add_probe(project, "#include <library.hpp>")
    write(folder / "own/config.hpp", SMALL)
    flags = f"-isystem {tmp_path}/installed -DUSER_CONFIG=<config.hpp>"
    append(folder / "CMakeLists.txt", "target_include_directories(probe PRIVATE own)")
    append(folder / "CMakeLists.txt", f"target_compile_options(probe PRIVATE {flags})")
    commit_all(project)
    write(folder / "own/config.hpp", LARGE)
    assert analyze(project, "probe", changed=True)["verdict"] == "regression"


@pytest.mark.parametrize(
    ("edited", "default", "verdict"),
    [
        ("tile_engine/benchmark.cpp", "OFF", "inconclusive"),
        ("include/mini_tile/gemm.hpp", "OFF", "inconclusive"),
        ("include/mini_tile/gemm.hpp", "ON", "inconclusive"),
        ("include/mini_tile/attention.hpp", "ON", "ok"),
    ],
)
@pytest.mark.thorough(beyond=2)
def test_changed_is_no_pass_for_a_folder_that_it_left_out(edited, default, verdict, project):
    edit(project / "CMakeLists.txt", 'kernel" OFF', f'kernel" {default}')
    commit_all(project)
    append(project / edited, "")
    answer = analyze(project, None, changed=True)
    assert answer["verdict"] == verdict
    assert ("may reach the targets in tile_engine" in str(answer["warnings"])) == (verdict != "ok")


def test_changed_is_no_pass_for_tests_that_could_not_be_configured(project):
    failing = 'message(FATAL_ERROR "Download step for googletest failed")\n'
    write(project / "test/CMakeLists.txt", failing + (project / "test/CMakeLists.txt").read_text())
    commit_all(project)
    append(project / "test/test_scale.cpp", "// edited")
    answer = analyze(project, None, changed=True)
    assert answer["verdict"] == "inconclusive"
    assert "test/test_scale.cpp may reach the targets in test" in answer["warnings"][0]


@pytest.mark.parametrize("changed", [False, True])
@pytest.mark.parametrize("what", ["source", "makefile", "flag", "generated header"])
@pytest.mark.thorough(beyond=3)
def test_a_database_gives_a_pass_only_for_an_edit_of_sources(what, changed, tmp_path, clang):
    folder = tmp_path / "made"
    shutil.copytree(SAMPLE / "include", folder / "include")
    source = write(folder / "k.hip", f'#include "config.hpp"\n{kernel_source("k", "SIZE * MORE")}')
    command = f"{clang} -O3 -nogpuinc -nogpulib -I../include -I. -DMORE=1 -c {source}"
    entries = [{"directory": f"{folder}/build", "file": str(source), "command": command}]
    database = write(folder / "build/compile_commands.json", json.dumps(entries))
    files = {"build/config.hpp": SMALL, "build/CMakeCache.txt": "", "Makefile": ""}
    repository(folder, {**files, ".gitignore": "build\n"})
    place = {"target": database, "local": True, "arch": "gfx942"}
    call("analyze", **place)
    append(source, "// harmless")
    if what == "makefile":
        write(folder / "Makefile", "MORE = 1000")
    elif what == "flag":
        edit(database, "MORE=1", "MORE=1000")
    elif what == "generated header":
        write(folder / "build/config.hpp", LARGE)
    answer = call("analyze", **place, against="HEAD", changed=changed)
    assert answer["verdict"] == ("ok" if what == "source" else "inconclusive")


def test_a_sample_is_no_pass_in_any_form_but_a_selection_is(project, tmp_path):
    commit_all(project)
    assert analyze(project, against="HEAD", sample=2)["verdict"] == "inconclusive"
    assert analyze(project, against="HEAD", only=["d64"], sample=9)["verdict"] == "ok"
    saved = [tmp_path / "sample.json", tmp_path / "sample.csv"]
    built = analyze(project, sample=2, save=list(map(str, saved)))
    for source in (built["run_id"], built["log"], *saved):
        answer = call("compare", before=source, after=source, arch="gfx942")
        assert answer["verdict"] == "inconclusive", source


def test_the_csv_of_a_failed_build_passes_no_budget(project, tmp_path):
    budget, saved = tmp_path / "budget.toml", tmp_path / "kernels.csv"
    write(budget, "[[rule]]\nmin_occupancy = 1\n")
    for verdict in ("ok", "inconclusive"):
        built = analyze(project, save=[str(saved)])
        for source in (saved, built["csv"]):
            assert call("check_budget", source=source, budget=budget)["verdict"] == verdict
        append(project / "library/reference.cpp", "#error broken")


def test_a_csv_that_has_lost_rows_passes_no_budget(project, tmp_path):
    budget, saved = tmp_path / "budget.toml", tmp_path / "kernels.csv"
    built = analyze(project, save=[str(saved)])
    check = {"source": saved, "budget": budget, "arch": "gfx942"}
    call("check_budget", **check, write=True)
    assert call("check_budget", **check)["verdict"] == "ok"
    saved.write_text("".join(saved.read_text().splitlines(keepends=True)[: built["total"]]))
    assert call("check_budget", **check)["verdict"] == "inconclusive"


@pytest.mark.parametrize(("arch", "verdict"), [("gfx924", "inconclusive"), ("gfx950", "ok")])
def test_a_rule_for_a_gpu_that_does_not_exist(arch, verdict, built, tmp_path):
    rules = f'[[rule]]\nmin_occupancy = 1\n[[rule]]\narch = "{arch}"\nmax_scratch = 0\n'
    budget = write(tmp_path / "budget.toml", rules)
    answer = call("check_budget", source=built / "kernels.s", budget=budget)
    assert answer["verdict"] == verdict
    assert ("gfx942" in str(answer["warnings"])) == (verdict != "ok")


@pytest.mark.parametrize(
    "table",
    [
        "static constexpr float table[] = {1, 2, LAST};",
        "__attribute__((constant)) float table[] = {1, 2, LAST};",
        "static constexpr float row[] = {1, 2, LAST};\n"
        "__attribute__((constant)) const float* table = row;",
    ],
)
@pytest.mark.thorough(beyond=1)
def test_another_constant_table_is_other_code(table, project):
    source = (
        '#include "mini_tile/launch.hpp"\n#ifndef LAST\n#define LAST 3\n#endif\n'
        f"{table}\n__global__ void probe(float* p, int i) {{ p[0] = table[i]; }}\n"
        "__global__ void named(char* p, int i) { p[0] = __FILE__[i]; }\n"
    )
    write(add_probe(project) / "probe.cpp", source)
    commit_all(project)
    (tried,) = analyze(project, "probe", tool="try_flags", candidates=["-DLAST=4"])["candidates"]
    assert (tried["outcome"], tried["no_effect"]) == ("changed", False)
    edit(project / "probe/probe.cpp", "LAST 3", "LAST 4")
    comparison = analyze(project, "probe", against="HEAD")["comparison"]
    assert comparison["code"] == {"identical": 1, "compared": 2}
    assert comparison["changes"][0]["note"] == "same figures; only the constant data changed"


@pytest.mark.parametrize("is_in_git", [True, False])
@pytest.mark.thorough(beyond=1)
def test_shards_of_differently_edited_checkouts_are_not_joined(is_in_git, project):
    if is_in_git:
        commit_all(project)
    header = project / "include/mini_tile/attention.hpp"
    append(header, "// the same edit")
    files = [str(project / f"shard-{number}.json") for number in (1, 2)]
    for number, file in enumerate(files, 1):
        analyze(project, TARGET, shard=f"{number}/2", save=[file])
    assert call("report", source=",".join(files))["complete"]
    append(header, "// another")
    analyze(project, TARGET, shard="2/2", save=[files[1]])
    with pytest.raises(UsageError, match="differ in their uncommitted edits"):
        call("report", source=",".join(files))


def test_a_bare_log_that_lacks_kernels_may_have_been_cut(built, tmp_path):
    whole = (built / "build.log").read_text()
    last_kernel = whole.rindex("\n", 0, whole.rindex("Function Name"))
    cut = write(tmp_path / "cut.log", whole[: last_kernel + 1])
    answer = call("compare", before=built / "build.log", after=cut, arch="gfx942")
    assert (answer["verdict"], answer["counts"]["removed"]) == ("inconclusive", 1)
    write(cut, f"[1/1] Building HIP object kernels.o\n{cut.read_text()}")
    assert call("compare", before=built / "build.log", after=cut)["verdict"] == "ok"


def test_code_that_can_no_longer_be_searched_for_hazards_is_not_ok(tmp_path):
    compile_device(DATA / "hazards.hip", tmp_path / "before.s")
    text = (tmp_path / "before.s").read_text()
    after = write(tmp_path / "after.s", text.replace("vmcnt(0)", "vmcnt(COUNT)"))
    assert call("compare", before=tmp_path / "before.s", after=after)["verdict"] == "inconclusive"


def test_a_full_build_sees_a_file_that_is_put_back_with_an_old_time(project, clang):
    header = write(add_probe(project, '#include "size.hpp"') / "size.hpp", "#define SIZE 4")
    assert probed_size(project, compiler=clang, mode="full") == 4
    os.utime(write(header, "#define SIZE 8"), (1, 1))
    assert probed_size(project, compiler=clang, mode="full") == 8


def test_any_folder_behind_an_option_is_named_if_the_edit_reaches_it(project):
    header = write(add_probe(project, '#include "size.hpp"') / "size.hpp", "#define SIZE 8\n")
    edit(
        project / "CMakeLists.txt",
        "add_subdirectory(probe)",
        'option(WITH_PROBE "" OFF)\nif(WITH_PROBE)\n  add_subdirectory(probe)\nendif()',
    )
    commit_all(project)
    edit(header, "8", "16000")
    answer = analyze(project, None, changed=True)
    assert answer["verdict"] == "inconclusive"
    assert "-D WITH_PROBE=ON" in answer["warnings"][0]
