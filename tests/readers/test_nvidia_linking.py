"""Code with device functions that are not inlined: -rdc=true and -G."""

import re

import pytest

from cuda import nvidia
from support import DATA, call, need, run

SOURCE = DATA / "calls.cu"
SHARED_BYTES = 2 * 512 * 4  # the two arrays in the source


def nvcc(output, *flags, source=SOURCE):
    return nvidia("nvcc", "-Xptxas", "-v", *flags, source, "-o", output)


def caller(source, **arguments):
    (kernel,) = call("report", source=source, **arguments)["kernels"]
    assert kernel["kernel"] == "caller"
    return kernel["registers"], kernel["stack_frame"], kernel["shared_memory"]


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_nvlinks_figures_are_those_of_the_linked_cubin(arch, tmp_path):
    compiled = nvcc(tmp_path / "k.cubin", f"-arch={arch}", "-rdc=true", "-cubin")
    linked = nvidia(
        "nvlink", "-v", f"-arch={arch}", tmp_path / "k.cubin", "-o", tmp_path / "linked"
    )
    registers, stack = map(int, re.search(r"used (\d+) registers.* (\d+) stack", linked).groups())
    assert f"Used {registers} registers" not in compiled
    (tmp_path / "both").write_text(compiled + linked)
    (tmp_path / "link only").write_text(linked)
    expected = (registers, stack, SHARED_BYTES)
    assert caller(tmp_path / "both") == caller(tmp_path / "linked") == expected
    assert caller(tmp_path / "link only", arch=arch) == expected


@pytest.mark.thorough
def test_nvlink_for_several_architectures(tmp_path):
    codes = [f"-gencode=arch=compute_{n},code=sm_{n}" for n in (80, 90)]
    log = nvcc(tmp_path / "k.o", *codes, "-rdc=true", "-c")
    link = ["-dlink", "-Xnvlink", "-v", "--cudadevrt", "none"]
    log += nvidia("nvcc", *codes, *link, tmp_path / "k.o", "-o", tmp_path / "linked.o")
    (tmp_path / "log").write_text(log)
    for arch in ("sm_80", "sm_90"):
        final = caller(tmp_path / "linked.o", arch=arch)
        assert caller(tmp_path / "log", arch=arch) == final
        assert caller(tmp_path, arch=arch) == final  # the folder has the unlinked object too
    assert not any("not linked" in said for said in call("report", source=tmp_path)["warnings"])


@pytest.mark.parametrize("form", ["cubin", "object", "archive", "dump"])
@pytest.mark.thorough(beyond=1)
def test_before_the_link_the_figures_are_not_final(form, tmp_path):
    source = tmp_path / "k.o"
    log = nvcc(source, "-arch=sm_90", "-rdc=true", "-cubin" if form == "cubin" else "-c")
    if form == "archive":
        run(need("ar"), "rcs", source := tmp_path / "k.a", tmp_path / "k.o")
    elif form == "dump":
        source = tmp_path / "dump"
        source.write_text(nvidia("cuobjdump", "--dump-resource-usage", tmp_path / "k.o"))
    answer = call("report", source=source)
    (kernel,) = answer["kernels"]
    assert (kernel["spill_stores"], kernel["stack_frame"], kernel["dynamic_stack"]) == (None,) * 3
    assert f" {kernel['shared_memory']} bytes smem" in log
    assert "not linked" in answer["warnings"][0]


def test_a_debug_build_counts_the_callees_stack_and_not_the_callee(tmp_path):
    log = nvcc(tmp_path / "k.cubin", "-arch=sm_90", "-G", "-cubin")
    (tmp_path / "log").write_text(log)
    stack = int(re.search(r"(\d+) bytes cumulative stack size", log)[1])
    assert caller(tmp_path / "log") == caller(tmp_path / "k.cubin")
    assert caller(tmp_path / "log")[1:] == (stack, SHARED_BYTES)
    (tmp_path / "cuobjdump").write_text(nvidia("cuobjdump", "-sass", tmp_path / "k.cubin"))
    (tmp_path / "nvdisasm").write_text(nvidia("nvdisasm", tmp_path / "k.cubin"))
    listings = [call("report", source=tmp_path / tool) for tool in ("cuobjdump", "nvdisasm")]
    (one,), (other,) = (answer["kernels"] for answer in listings)
    assert one["code"]["mix"] == other["code"]["mix"]


def test_ptx_inside_an_object_and_as_cuobjdump_prints_it(tmp_path):
    (tmp_path / "log").write_text(nvcc(tmp_path / "k.cubin", "-arch=sm_90", "-cubin"))
    codes = [f"-gencode=arch=compute_{n},code=compute_{n}" for n in (80, 90)]
    nvcc(tmp_path / "k.o", *codes, "-c")
    (tmp_path / "dump").write_text(nvidia("cuobjdump", "-ptx", tmp_path / "k.o"))
    for source in ("k.o", "dump"):
        assert caller(tmp_path / source, arch="sm_90") == caller(tmp_path / "log")
        assert call("report", source=tmp_path / source)["arch"] == "sm_80, sm_90"


def test_spill_warnings_add_nothing_to_a_verbose_log(tmp_path):
    flags = ["-arch=sm_90", "-cubin", "-Xptxas", "-warn-spills"]
    log = nvcc(tmp_path / "k.cubin", *flags, source=DATA / "kernels.cu")
    assert "Registers are spilled" in log
    (tmp_path / "log").write_text(log)
    answer = call("report", source=tmp_path / "log")
    assert (answer["total"], answer["complete"]) == (3, True)
