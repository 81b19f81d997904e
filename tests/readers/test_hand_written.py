"""Kernels that people or generators wrote by hand, and what today's compilers write."""

import re

import pytest

from kernel_usage.model.errors import UsageError
from support import DATA, HIP, call, compile_device, need, run, write

FAULTS = DATA / "faults"


def inspected(source, **arguments):
    return call("inspect_kernel", source=source, **arguments)


def kinds_found(answer):
    return {finding["kind"] for finding in answer["findings"]}


def assembled_bytes(listing):
    arch = re.search(r"amdhsa--(gfx\w+)", listing.read_text())[1]
    target = ["-triple=amdgcn-amd-amdhsa", f"-mcpu={arch}", "-show-encoding"]
    encodings = re.findall(r"encoding: \[(.*)\]", run(need("llvm-mc-22"), *target, listing).stdout)
    return sum(len(one.split(",")) for one in encodings)


def test_words_are_decoded():
    answer = inspected(FAULTS / "words.s")
    assert sum(answer["instructions"].values()) == 10
    assert answer["findings"][0]["examples"][0]["registers"] == "v4"


def test_the_size_of_edited_code_is_the_assemblers():
    assert inspected(FAULTS / "edited.s")["code_bytes"] == assembled_bytes(FAULTS / "edited.s")


def test_macros_are_expanded_by_the_assembler(tmp_path):
    text = (FAULTS / "words.s").read_text()
    first, last = text.index(".long"), text.index("\n", text.rindex(".long"))
    body = (
        ".set tile, 4\n.macro FETCH to\n global_load_dword v[\\to], v[0:1], off\n.endm\n"
        "FETCH tile\n.rept 2\n v_add_f32 v1, v[tile], v1\n.endr\n s_endpgm"
    )
    answer = inspected(write(tmp_path / "k.s", text[:first] + body + text[last:]))
    assert (answer["instructions"]["vector"], answer["kernel"]["hazards"]) == (2, 1)


@pytest.mark.parametrize("name", ["far-jump.dis", "peers.s"])
def test_long_branches_and_polling_loops_have_no_hazard(name):
    assert (
        inspected(FAULTS / name, arch="gfx942" if ".dis" in name else None)["kernel"]["hazards"]
        == 0
    )


def test_lds_that_comes_at_launch_is_named():
    answer = inspected(FAULTS / "extern-shared.s")
    assert answer["kernel"]["dynamic_lds"]
    assert "dynamic_lds" in kinds_found(answer)


def test_a_kernel_that_cannot_be_launched_says_so():
    answer = call("report", source=FAULTS / "too-wide.s")
    assert "too many registers" in answer["summary"]
    assert "cannot_launch" in kinds_found(answer)


@pytest.mark.parametrize(
    ("name", "arch", "hazards"),
    [
        ("msb-hazard-gfx1250.s", "gfx1250", 0),
        ("d16-gfx1100.s", "gfx1100", 1),
        ("objdump-with-target.txt", "gfx942", 1),
    ],
)
def test_hazards_on_todays_gpus(name, arch, hazards):
    answer = call("report", source=FAULTS / name)
    assert (answer["arch"], answer["kernels"][0]["hazards"]) == (arch, hazards)


def test_a_triple_names_the_gpu():
    assert call("report", source=FAULTS / "subarch-triple.ll")["arch"] == "gfx942"
    with pytest.raises(UsageError, match="gfx942"):
        call("report", source=FAULTS / "subarch-triple.ll", arch="gfx1100")


def test_scalar_instructions_that_return_late_are_loads(tmp_path):
    source = FAULTS / "scalar-returns-gfx942.hip"
    compile_device(source, tmp_path / "k.s", compiler=[need("clang++-22")])
    kernels = call("report", source=tmp_path / "k.s")["kernels"]
    assert [bool(kernel["hazards"]) for kernel in kernels] == [True] * 3


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("lds-direct-gfx90a.hip", []),
        ("msb-gfx1250.hip", []),
        ("cluster-load-gfx1250.hip", []),
        ("long-branch-gfx1250.hip", ["-mllvm", "-amdgpu-s-branch-bits=4"]),
    ],
)
@pytest.mark.thorough(beyond=2)
def test_a_binary_reads_like_its_assembly(name, flags, clang, tmp_path):
    arch, source = re.search(r"gfx\w+", name)[0], FAULTS / name
    compile_device(source, tmp_path / "k.s", *flags, compiler=[clang], arch=arch)
    device = ["--cuda-device-only", "-c", f"--offload-arch={arch}"]
    run(clang, *HIP, *device, *flags, source, "-o", tmp_path / "k.o")
    listing, binary = inspected(tmp_path / "k.s"), inspected(tmp_path / "k.o")
    assert binary["kernel"]["hazards"] == listing["kernel"]["hazards"] == 0
    vector = re.findall(r"^\tv_", (tmp_path / "k.s").read_text(), flags=re.MULTILINE)
    assert {one["instructions"].get("vector", 0) for one in (binary, listing)} == {len(vector)}
    for part in ("peak", "in_loop"):
        assert binary["pressure"][part] == listing["pressure"][part]
    assert 0 < listing["pressure"]["peak"] <= listing["kernel"]["vgprs"]
