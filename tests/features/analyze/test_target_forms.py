"""`target` as a glob, a source of the project, a file on its own and a compilation database."""

import json
import shutil

import pytest

from kernel_usage.model.errors import UsageError
from support import (
    DATA,
    SAMPLE,
    analyze,
    by_label,
    call,
    cli,
    commit_all,
    compiler_says,
    contents,
    edit,
    figures,
    kernel_source,
    need,
    run,
    write,
)

HERE = {"local": True, "compiler": "pypi", "arch": "gfx942"}
WITHOUT_ROCM = "-x hip -nogpuinc -nogpulib -O3 -std=c++17 --offload-arch=gfx942"


def units_of(answer):
    return {kernel["unit"] for kernel in answer["kernels"]}


def size_in(answer, label="probe"):
    assert answer["complete"], answer["warnings"]
    return by_label(answer)[label]["lds_size"] // 4


def test_a_glob_and_a_source_pick_the_projects_own_units(project, monkeypatch):
    both = analyze(project, "device_s*_instance")
    assert {unit.rpartition("/")[2] for unit in units_of(both)} == {
        "device_scale_instance.cpp",
        "device_shift_instance.cpp",
    }
    whole = analyze(project, "example_gemm_xdl")
    monkeypatch.chdir(project / "example/gemm")
    one = call("analyze", target="gemm_xdl.cpp", **HERE)
    assert (one["target"], one["units"]["total"]) == ("example/gemm/gemm_xdl.cpp", 1)
    assert one["units"]["reused"] == 1  # so its command is the target's
    own = [kernel for kernel in whole["kernels"] if kernel["unit"] == one["target"]]
    assert figures(one["kernels"]) == figures(own)

    for target, reason in {
        "gemm_wmma.cpp": "No target compiles .* WMMA kernels need",
        "tile_engine/benchmark.cpp": "give -D BUILD_CK_TILE_ENGINE=ON",
        "include/mini_tile/gemm.hpp": "is a header.*`changed`",
        "example/gemm": "is a folder",
        "example/none.cpp": "does not exist",
        "example/gemm/CMakeLists.txt": "neither a source",
        "nothing_like_*": "No target with GPU code matches",
    }.items():
        with pytest.raises(UsageError, match=reason):
            call("analyze", target=target, **HERE)


def test_a_hip_file_in_a_checkout_that_no_target_has_takes_a_neighbours_flags(project):
    write(project / "scratch.hip", kernel_source("probe", "12"))
    answer = analyze(project, "scratch.hip")
    assert size_in(answer) == 12
    assert any("has the flags of library/reference.cpp" in text for text in answer["warnings"])


def test_a_file_on_its_own_has_the_compilers_figures(tmp_path, log):
    source = shutil.copy(DATA / "kernels.hip", tmp_path / "my $(kernels).hip")
    place = ["--local", "--compiler", "pypi", "--arch", "gfx942", "--format", "json"]
    flag = f"--extra-flags=-I{SAMPLE}/include"
    done = cli("analyze", source.name, flag, *place, cwd=tmp_path)
    answer = json.loads(done.stdout)
    assert figures(answer["kernels"]) == compiler_says(log)
    assert any("compiled with -O3" in warning for warning in answer["warnings"])
    spilling = next(kernel for kernel in answer["kernels"] if kernel["vgpr_spill"])
    lines = call(
        "inspect_kernel", source=answer["run_id"], match=spilling["label"], source_lines=True
    )
    assert lines["spill_lines"]


def test_a_file_on_its_own_is_cached_compared_and_searched(tmp_path, monkeypatch):
    folder = tmp_path / "own"
    header = write(folder / "include/size.hpp", "#ifndef SIZE\n#define SIZE 8\n#endif\n")
    text = kernel_source("probe", "SIZE").replace("#include", '#include "size.hpp"\n#include')
    source = write(folder / "probe.hip", text)
    shutil.copytree(SAMPLE / "include", folder / "other")
    commit_all(folder)
    monkeypatch.chdir(folder)
    given = {"target": source, "extra_flags": ["-Iother"], **HERE}
    assert size_in(call("analyze", **given)) == 8
    assert call("analyze", **given)["units"]["reused"] == 1
    edit(header, "SIZE 8", "SIZE 16")
    (change,) = call("analyze", against="HEAD", **given)["comparison"]["changes"]
    assert change["figures"]["lds_size"] == [32, 64]
    tried = call("try_flags", vary=["SIZE=4,32"], **given)
    assert [candidate["lds_size"] for candidate in tried["candidates"]] == [16, 128]
    with pytest.raises(UsageError, match="needs a CMake project"):
        call("analyze", target=source, mode="full", **HERE)


@pytest.fixture
def ninja_project(tmp_path, clang):
    """Built by Ninja without CMake, as a PyTorch extension is; Ninja writes the database."""
    folder = tmp_path / "extension"
    shutil.copytree(SAMPLE / "include", folder / "include")
    write(folder / "include/size.hpp", "#define BASE 8\n")
    write(folder / "src/probe.hip", '#include "size.hpp"\n' + kernel_source("probe", "BASE * N"))
    write(folder / "src/other.cpp", kernel_source("other", "N"))
    write(folder / "src/host.cpp", "#error not for the GPU\n")
    write(folder / ".gitignore", "build\n")
    write(
        folder / "build/build.ninja",
        f"rule hip\n  command = ccache {clang} {WITHOUT_ROCM} -I ../include -DN=$n"
        " -MD -MF $out.d -c $in -o $out && touch stamp\n"
        "rule host\n  command = c++ -c $in -o $out\nrule link\n  command = c++ $in -o $out\n"
        "build probe.o: hip ../src/probe.hip\n  n = 2\n"
        "build a.o: hip ../src/other.cpp\n  n = 3\nbuild b.o: hip ../src/other.cpp\n  n = 5\n"
        "build host.o: host ../src/host.cpp\nbuild program: link probe.o host.o\n",
    )
    listed = run(need("ninja"), "-C", folder / "build", "-t", "compdb").stdout
    write(folder / "build/compile_commands.json", listed[listed.index("[") :])
    commit_all(folder)
    return folder


def test_a_database_gives_each_source_its_own_flags_and_compiler(ninja_project, clang):
    before, database = contents(ninja_project), ninja_project / "build/compile_commands.json"
    place = {"local": True, "arch": "gfx942"}
    answer = call("analyze", target=database, **place)
    assert {kernel["unit"]: kernel["lds_size"] // 4 for kernel in answer["kernels"]} == {
        "src/probe.hip": 16,
        "src/other.cpp@entry1": 3,
        "src/other.cpp@entry2": 5,
    }
    assert clang in answer["compiler"]
    assert contents(ninja_project) == before

    one = call("analyze", target=ninja_project / "src/probe.hip", **place)
    assert (size_in(one), one["units"]["reused"], one["units"]["total"]) == (16, 1, 1)
    listed = call("list_targets", repo=database, **place)
    assert [target["name"] for target in listed["targets"]] == ["src/other.cpp", "src/probe.hip"]
    other = call("analyze", target=database, only=["probe"], **HERE)
    assert any(f"The database names {clang}" in warning for warning in other["warnings"])

    edit(ninja_project / "include/size.hpp", "8", "64")
    (change,) = call("analyze", target=database, against="HEAD", **place)["comparison"]["changes"]
    assert change["figures"]["lds_size"] == [64, 512]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("{", "no compilation database.*bear -- make"),
        ('{"a": 1}', "it is not a list"),
        ('[{"file": 3, "command": "hipcc"}]', "entry 1 needs"),
        ('[{"file": "a.hip", "command": "hipcc \'"}]', "No closing quotation"),
        ('[{"file": "a.cpp", "arguments": ["g++", "-c", "a.cpp"]}]', "is of HIP code"),
    ],
)
def test_a_bad_database_is_refused_with_the_reason(tmp_path, text, complaint):
    with pytest.raises(UsageError, match=complaint):
        call("analyze", target=write(tmp_path / "a/compile_commands.json", text), **HERE)


def test_a_database_of_this_machine_serves_hipcc_in_a_container(tmp_path, start_container):
    folder = tmp_path / "made"
    write(folder / "include/size.hpp", "#define SIZE 24\n")
    write(
        folder / "probe.cpp",
        '#include <hip/hip_runtime.h>\n#include "size.hpp"\n'
        'extern "C" __global__ void probe(float* out) {\n'
        "  __shared__ float tile[SIZE];\n  tile[threadIdx.x] = out[0];\n  __syncthreads();\n"
        "  out[1] = tile[blockIdx.x];\n}\n",
    )
    words = ["hipcc", f"-I{folder}/include", "-c", "-o", "probe.o", "probe.cpp"]
    entry = {"directory": str(folder), "file": "probe.cpp", "arguments": words}
    database = write(folder / "compile_commands.json", json.dumps([entry]))
    container = start_container("-v", f"{folder}:/elsewhere:ro")
    answer = call("analyze", target=database, container=container, arch="gfx90a")
    assert size_in(answer) == 24
    assert "hipcc" in answer["compiler"]
