"""A build.ninja as AITER's JIT and PyTorch's extensions leave it, with CK as a submodule."""

import shutil

import pytest

from support import SAMPLE, call, commit_all, contents, edit, git, kernel_source, write

NINJA = """ninja_required_version = 1.3
nvcc = {clang}
cuda_cflags = -I{root}/third/ck/include -O3 -nogpuinc -nogpulib $
    --offload-arch=gfx942 -x hip
rule cuda_compile
  command = $nvcc $cuda_cflags -c $in -o $out
rule compile
  command = c++ -c $in -o $out
rule link
  command = c++ $in -shared -o $out
build a.cuda.o: cuda_compile {root}/csrc/a.cu
build b.cuda.o: cuda_compile {root}/csrc/b.cu
build bind.o: compile {root}/csrc/bind.cpp
build module.so: link a.cuda.o b.cuda.o bind.o
default module.so
"""
PLACE = {"local": True, "arch": "gfx942"}


@pytest.fixture
def ninja(tmp_path, clang):
    root, ck = tmp_path / "aiter", tmp_path / "ck"
    shutil.copytree(SAMPLE / "include", ck / "include")
    write(ck / "include/size.hpp", "#define SIZE 64\n")
    write(ck / "CMakeLists.txt", "project(ck)\n")
    commit_all(ck)
    for name in "ab":
        write(root / f"csrc/{name}.cu", f'#include "size.hpp"\n{kernel_source(name, "SIZE")}')
    write(root / "csrc/bind.cpp", "")
    write(root / ".gitignore", "build\n")
    git(root, "init", "-q")
    git(root, "-c", "protocol.file.allow=always", "submodule", "add", "-q", ck, "third/ck")
    commit_all(root)
    return write(root / "jit/build/build.ninja", NINJA.format(clang=clang, root=root))


def test_the_gpu_is_the_one_that_it_names(ninja):
    edit(ninja, "gfx942", "gfx950")
    answer = call("analyze", target=ninja, local=True)
    assert answer["arch"] == "gfx950"
    assert not [warning for warning in answer["warnings"] if "gfx" in warning]


def test_its_compiles_are_tried_and_traced_and_nothing_is_written(ninja):
    before = contents(ninja.parent)
    answer = call("analyze", target=ninja, **PLACE)
    assert {kernel["label"]: kernel["lds_size"] for kernel in answer["kernels"]} == {
        "a": 256,
        "b": 256,
    }
    asked = {"source": answer["run_id"], "match": "a"}
    replace = [{"file": "third/ck/include/size.hpp", "old": "64", "new": "128"}]
    assert call("try_edit", **asked, replace=replace)["candidates"][0]["lds_size"] == 512
    assert "csrc/a.cu" in str(call("inspect_kernel", **asked, source_lines=True)["pressure"])
    assert contents(ninja.parent) == before


def test_its_outputs_are_its_targets(ninja):
    listed = call("list_targets", match=ninja, **PLACE)["targets"]
    assert {row["name"]: row["units"] for row in listed} == {
        "a.cuda.o": 1,
        "b.cuda.o": 1,
        "module.so": 2,
    }
    assert call("analyze", target="b.cuda.o", repo=ninja, **PLACE)["total"] == 1


def test_an_update_of_the_submodule_is_one_call(ninja):
    ck = ninja.parents[2] / "third/ck"
    edit(ck / "CMakeLists.txt", "ck", "newer")
    edit(ck / "include/size.hpp", "64", "65")
    commit_all(ck)
    assert call("analyze", target=ninja, against="HEAD", **PLACE)["verdict"] == "ok"
    edit(ck / "include/size.hpp", "65", "16000")
    assert call("analyze", target=ninja, against="HEAD", **PLACE)["verdict"] == "regression"
