"""A folder accounts for every file that may hold kernels."""

import gzip
import json
import os
import shutil
import tarfile

import pytest

from cuda import nvidia
from kernel_usage.model.errors import UsageError
from support import DATA, HIP, call, need, run

MISREAD = DATA / "misread"


@pytest.fixture
def folder(tmp_path):
    """A folder with one sound kernel."""
    (tmp_path / "build").mkdir()
    shutil.copy(MISREAD / "comments.s", tmp_path / "build")
    return tmp_path / "build"


def assemble(text, output):
    target = ["-triple=amdgcn-amd-amdhsa", "-mcpu=gfx942"]
    run(need("llvm-mc-22"), *target, "-filetype=obj", "-o", output, input=text)


def tar_of_a_code_object(path, mode):
    with tarfile.open(path, mode) as archive:
        archive.add(MISREAD / "elf-arch.co", "k.co")


UNREADABLE = {
    "no_metadata.co": lambda path: assemble("k:\ns_endpgm\n", path),
    "empty.o": lambda path: path.write_bytes(b""),
    "pointer.hsaco": lambda path: path.write_text("version 1\noid sha256:00\nsize 9\n"),
    "body.s": lambda path: path.write_text(".globl k\nk:\n  s_endpgm\n"),
    "k.co.gz": lambda path: path.write_bytes(gzip.compress((MISREAD / "elf-arch.co").read_bytes())),
    "kernels.tar": lambda path: tar_of_a_code_object(path, "w"),
    "kernels.tgz": lambda path: tar_of_a_code_object(path, "w:gz"),
    "damaged.bc": lambda path: path.write_bytes(b"BC\xc0\xde" + bytes(9)),
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_what_cannot_be_read_is_named(name, folder):
    UNREADABLE[name](folder / name)
    answer = call("report", source=folder)
    assert (answer["total"], answer["complete"]) == (1, False)
    assert answer["warnings"][0].startswith(f"{name}: ")


@pytest.mark.parametrize(
    "name", ["kernel", "kernel.amdgpu", "kernel.S", "kernel.s.gz", "kernel.bin"]
)
def test_code_is_found_under_any_name(name, folder):
    data = (MISREAD / ("elf-arch.co" if name.endswith(".bin") else "descriptor.s")).read_bytes()
    (folder / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    answer = call("report", source=folder)
    assert (answer["total"], answer["complete"]) == (2, True)


def test_files_that_cannot_hold_kernels_are_passed_over(folder):
    (folder / "host.s").write_text("main:\n  ret\n")
    (folder / "Makefile").write_text("all:\n")
    (folder / "libc.so").write_text("GROUP ( libc.so.6 )\n")
    (folder / "weights.bin").write_bytes(bytes(17 << 20))
    (folder / "job.out").write_text("done\n")
    answer = call("report", source=folder)
    assert (answer["total"], answer["complete"]) == (1, True)


def test_a_hidden_folder_is_mentioned(folder):
    shutil.copytree(MISREAD / "triton-lds", folder / ".triton")
    assert "not searched: .triton" in call("report", source=folder)["warnings"][0]


def test_an_unlinked_object_makes_it_incomplete(folder, clang):
    flags = ["--offload-arch=gfx942", "-fgpu-rdc", "-c"]
    run(clang, *HIP, *flags, DATA / "loops.hip", "-o", folder / "rdc.o")
    answer = call("report", source=folder)
    assert answer["complete"] is False
    assert "rdc.o" in answer["warnings"][0]


@pytest.mark.parametrize(("place", "total"), [(".", 1), ("other", 2)])
def test_an_older_object_is_outdated_only_beside_its_assembly(place, total, folder):
    (folder / place).mkdir(exist_ok=True)
    larger = (folder / "comments.s").read_text().replace("fixed_size 0", "fixed_size 512")
    assemble(larger, folder / place / "old.co")
    os.utime(folder / place / "old.co", (0, 0))
    answer = call("report", source=folder)
    assert answer["total"] == total
    assert any("old.co" in warning for warning in answer["warnings"]) == (total == 1)


def test_a_disassembly_does_not_hide_the_figures_of_its_code_object(tmp_path):
    shutil.copy(MISREAD / "elf-arch.co", tmp_path)
    (tmp_path / "k.s").write_text(
        run(need("llvm-objdump-22"), "-d", tmp_path / "elf-arch.co").stdout
    )
    (kernel,) = call("report", source=tmp_path)["kernels"]
    assert kernel["effective_vgprs"] == 120


def test_a_triton_cache_with_two_builds_of_one_kernel(tmp_path):
    for name, shared, warps in (("A", 40960, 4), ("B", 0, 2)):
        entry = shutil.copytree(MISREAD / "triton-lds/KA7Q2", tmp_path / "cache" / name)
        assemble((entry / "lark_softmax.amdgcn").read_text(), entry / "lark_softmax.hsaco")
        (entry / "lark_softmax.json").write_text(json.dumps({"shared": shared, "num_warps": warps}))
    for compiler in (None, need("clang++-22")):
        kernels = call("report", source=tmp_path / "cache", compiler=compiler)["kernels"]
        found = [(k["lds_size"], k["workgroup_size"], k["occupancy"]) for k in kernels]
        assert found == [(40960, 256, 1), (0, 128, 8)]
    assert (
        call("report", source=tmp_path / "cache/A/lark_softmax.hsaco")["kernels"][0]["occupancy"]
        == 1
    )
    with pytest.raises(UsageError, match="cache folder"):
        call("report", source=entry / "lark_softmax.json")
    (entry / "lark_softmax.json").write_text('{"shared": 4')
    assert call("report", source=tmp_path / "cache")["complete"] is False


def test_a_triton_cache_for_nvidia(tmp_path):
    (tmp_path / "k.ptx").write_text(
        (MISREAD / "cuobjdump-ptx.ptx").read_text().partition("64bit")[2]
    )
    nvidia("ptxas", "-arch=sm_80", tmp_path / "k.ptx", "-o", tmp_path / "k.cubin")
    (tmp_path / "k.json").write_text(json.dumps({"shared": 32768, "num_warps": 8}))
    (kernel,) = call("report", source=tmp_path)["kernels"]
    assert (kernel["shared_memory"], kernel["workgroup_size"]) == (32768, 256)
