"""A stale figure is the worst fault: each kind of change must show in the next answer."""

import os
import shutil

import pytest

from kernel_usage.model.errors import UsageError
from support import (
    PYPI_CLANG,
    add_probe,
    analyze,
    append,
    by_label,
    call,
    cli,
    compile_device,
    compiler_says,
    contents,
    edit,
    figures,
    kernel_source,
    need,
    probed_size,
    wrapper,
    write,
)

HEADER = "include/mini_tile/attention.hpp"
NEW_KERNEL = '#include "mini_tile/launch.hpp"\nextern "C" __global__ void {}() {{}}\n'


def lds(answer, label="attention_d32"):
    return by_label(answer)[label]["lds_size"]


def test_shared_headers_and_the_cache_leave_code_and_figures_as_they_are(project, home, tmp_path):
    before = contents(project)
    cold, warm = analyze(project), analyze(project)
    assert warm["kernels"] == cold["kernels"]
    assert (warm["units"]["compiled"], warm["units"]["reused"]) == (0, 8)
    assert "configure" not in warm["seconds"]
    sources = [*home.rglob("attention_d*.cpp"), project / "library/reference.cpp"]
    (tmp_path / "plain").mkdir()
    log = "".join(
        compile_device(s, tmp_path / f"plain/{s.stem}.s", compiler=PYPI_CLANG) for s in sources
    )
    assert figures(cold["kernels"]) == compiler_says(log)
    same = call("compare", before=cold["run_id"], after=tmp_path / "plain")
    assert same["code"] == {"identical": 8, "compared": 8}
    assert "configure" not in analyze(project, "attention_instances")["seconds"]
    assert contents(project) == before


@pytest.mark.parametrize("compiler", ["pypi", "clang++-19", "clang++-22"])
@pytest.mark.thorough(beyond=1)
def test_a_header_counts_by_content_even_with_its_old_time(compiler, project):
    compiler = compiler if compiler == "pypi" else need(compiler)
    first, header = analyze(project, compiler=compiler), project / HEADER
    status = header.stat()
    edit(header, "keys[Rows * HeadDim]", "keys[Rows * Rows *2]")
    os.utime(header, ns=(status.st_atime_ns, status.st_mtime_ns))
    second = analyze(project, compiler=compiler)
    assert (lds(first), lds(second), second["units"]["compiled"]) == (4096, 8192, 7)
    edit(header, "keys[Rows * Rows *2]", "keys[Rows * HeadDim]")
    undone = analyze(project, compiler=compiler)
    assert (undone["kernels"], undone["units"]["compiled"]) == (first["kernels"], 0)


def test_a_source_a_generator_a_cmake_file_an_option_and_a_new_file(project):
    assert lds(analyze(project)) == 4096

    edit(project / "library/reference.cpp", "void histogram", "void renamed")
    answer = analyze(project)
    assert ("renamed" in by_label(answer), answer["units"]["compiled"]) == (True, 1)
    assert "configure" not in answer["seconds"]

    edit(project / "example/attention/generate.py", "sequence<32,", "sequence<16,")
    edit(project / "example/attention/generate.py", "(32, 64, 128)", "(32, 48)")
    answer = analyze(project)
    assert (lds(answer), lds(answer, "attention_d48"), answer["total"]) == (2048, 3072, 6)
    assert "generate.py changed" in answer["warnings"][0]

    (project / "library/added.cpp").write_text(NEW_KERNEL.format("NAME"))
    assert "NAME" in by_label(analyze(project))

    edit(
        project / "CMakeLists.txt",
        "include_directories",
        "add_definitions(-DNAME=a)\ninclude_directories",
    )
    assert "a" in by_label(analyze(project))
    assert "b" in by_label(analyze(project, cmake_options=["CMAKE_CXX_FLAGS=-Da=b"]))


def test_a_generator_that_reads_a_header_runs_again(project):
    (project / "rows.hpp").write_text("32")
    generator = project / "example/attention/generate.py"
    edit(
        generator,
        "write_text(text)",
        f"write_text(text.replace('<32', '<' + Path('{project}/rows.hpp').read_text()))",
    )
    assert lds(analyze(project)) == 4096
    (project / "rows.hpp").write_text("16")
    assert lds(analyze(project)) == 2048


def test_a_new_header_that_shadows_an_old_one(project):
    analyze(project, "example_gemm_xdl")
    shadow = project / "example/gemm/mini_tile"
    shadow.mkdir()
    shutil.copy(project / "include/mini_tile/gemm.hpp", shadow)
    edit(shadow / "gemm.hpp", "(M + N) * K]", "(M + N) * K - 64]")
    assert max(k["lds_size"] for k in analyze(project, "example_gemm_xdl")["kernels"]) == 65280


def test_a_file_that_is_only_asked_for_or_that_cmake_reads(project):
    asked = '#if __has_include("tuning.hpp")\n#define histogram tuned\n#endif\nnamespace mini'
    edit(project / "library/reference.cpp", "namespace mini_tile {", f"{asked}_tile {{")
    read = "file(STRINGS name.hpp name)\nadd_definitions(-Dreference_sum=${name})\nadd_library"
    edit(project / "library/CMakeLists.txt", "add_library", read)
    (project / "library/name.hpp").write_text("first")
    assert by_label(analyze(project, "utility")).keys() == {"first", "histogram"}
    (project / "library/tuning.hpp").touch()
    assert by_label(analyze(project, "utility")).keys() == {"first", "tuned"}
    (project / "library/name.hpp").write_text("second")
    assert by_label(analyze(project, "utility")).keys() == {"second", "tuned"}


def test_a_report_saved_in_the_checkout_configures_nothing(project):
    append(project / "CMakeLists.txt", "file(GLOB everything *)")
    run_id = analyze(project, "utility")["run_id"]
    for form in ("json", "csv"):
        (project / f"saved.{form}").write_text(cli("report", run_id, "--format", form).stdout)
    assert "configure" not in analyze(project, "utility")["seconds"]


def test_another_compiler_at_the_same_path(project, tmp_path):
    compiler = wrapper(tmp_path / "clang++")
    analyze(project, "utility", compiler=compiler)
    edit(compiler, '"$@"', '"$@" -Dhistogram=other')
    assert "other" in by_label(analyze(project, "utility", compiler=compiler))


@pytest.mark.parametrize("name", ["project/library/reference.cpp", "outside.hpp"])
def test_a_file_edited_during_its_compile_is_not_trusted(name, project, tmp_path):
    (tmp_path / "outside.hpp").touch()
    edit(
        project / "include/mini_tile/launch.hpp", "once", f'once\n#include "{tmp_path}/outside.hpp"'
    )
    source = tmp_path / name
    script = f'case "$*" in *device-only*) mkdir {tmp_path}/once 2>&- && echo >>{source};; esac'
    compiler = wrapper(tmp_path / "clang++", script)
    answer = analyze(project, "utility", compiler=compiler)
    assert (answer["complete"], answer["warnings"][0]) == (
        False,
        f"{source} changed during the build. Run it again.",
    )
    assert analyze(project, "utility", compiler=compiler)["units"]["compiled"] == 1


def test_a_failed_unit_gives_a_partial_report_and_no_old_figures(project):
    analyze(project)
    edit(project / "library/reference.cpp", "return values[0]", "return valeus[0]")
    answer = analyze(project)
    assert (answer["status"], answer["complete"], answer["total"]) == ("failed", False, 6)
    assert answer["summary"].startswith("Partial")
    assert "undeclared identifier 'valeus'" in answer["errors"][0]
    assert call("report", source=answer["log"])["complete"] is False


def test_a_unit_killed_for_memory_is_tried_again_alone(project, tmp_path):
    kill = 'case "$*" in *cuda-device-only*{}) mkdir {} 2>/dev/null && kill -9 $$;; esac'
    once = wrapper(tmp_path / "once", kill.format("d64.cpp", tmp_path / "killed"))
    answer = analyze(project, compiler=once, no_batches=True)
    assert (answer["total"], answer["status"]) == (8, "succeeded")
    assert "tried again alone" in answer["warnings"][0]
    always = wrapper(tmp_path / "always", kill.format("d64.cpp", f"-p {tmp_path}"))
    answer = analyze(project, compiler=always, no_batches=True)
    assert (answer["total"], "lack of memory" in answer["errors"][0]) == (7, True)


@pytest.mark.thorough
def test_the_slowest_unit_starts_first(project, tmp_path):
    order = tmp_path / "order"
    script = f'case "$*" in *cuda-device-only*.cpp) for a; do :; done; echo "$a" >>{order};; esac\n'
    compiler = wrapper(tmp_path / "clang++", script + 'case "$*" in *only*d64.cpp) sleep 3;; esac')
    analyze(project, compiler=compiler, no_batches=True)
    order.unlink()
    edit(project / HEADER, "#pragma once", "#pragma once\n")
    analyze(project, compiler=compiler, jobs=1, no_batches=True)
    assert order.read_text().splitlines()[0].endswith("attention_d64.cpp")


def test_only_and_sample_say_that_they_are_not_the_whole(project):
    answer = analyze(project, only=["*dropout*", "reference"])
    assert (answer["total"], answer["subset"]) == (5, True)
    assert "4 of 8 units" in answer["warnings"][0]
    sampled = analyze(project, sample=3)
    assert (sampled["units"]["total"], "3 of 8 units" in sampled["warnings"][0]) == (3, True)
    with pytest.raises(UsageError, match="matches none of the 8 units"):
        analyze(project, only=["nothing"])
    with pytest.raises(
        UsageError, match=r"like attention_d128_dropout\.cpp, attention_d32_dropout"
    ):
        analyze(project, only=["*d256_dropout*"])


def test_the_shared_header_is_used_and_one_without_a_guard_counts_once(project, tmp_path):
    twice = "#ifdef SIZE\n#undef SIZE\n#define SIZE 128\n#else\n#define SIZE 64\n#endif\n"
    write(project / "include/unguarded.hpp", twice)
    for number in range(4):
        source = f'#include "unguarded.hpp"\n{kernel_source(f"sized_{number}", "SIZE")}'
        write(project / f"library/sized_{number}.cpp", source)
    compiler = wrapper(tmp_path / "clang++", f'echo "$*" >> {tmp_path}/commands')
    answer = analyze(project, "utility", compiler=compiler, only=["sized"], jobs=4)
    assert [kernel["lds_size"] for kernel in answer["kernels"]] == [4 * 64] * 4
    commands = (tmp_path / "commands").read_text().splitlines()
    compiles = [line for line in commands if "sized_" in line and "-###" not in line]
    assert ["-include-pch" in line for line in compiles] == [True] * 4
    assert {kernel["source"].rpartition("/")[2][7:] for kernel in answer["kernels"]} == {".cpp:3:1"}


def test_extra_flags_come_last_and_are_checked(project):
    append(add_probe(project) / "CMakeLists.txt", "target_compile_options(probe PRIVATE -DSIZE=8)")
    assert probed_size(project) == 8
    assert probed_size(project, extra_flags=["-USIZE -DSIZE=16"]) == 16
    with pytest.raises(UsageError, match="not a code generation flag"):
        probed_size(project, extra_flags=["-fplugin=x.so"])
    with pytest.raises(UsageError, match="need `mode` device"):
        probed_size(project, extra_flags=["-O1"], mode="full")
