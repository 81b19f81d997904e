import os
import random
import shutil

import pytest

from kernel_usage.model.errors import UsageError
from support import DATA, FLAG, HIP, SAMPLE, call, compiler_says, figures, need, run

SOURCE = DATA / "kernels.hip"
LINK = ["-shared", "-Wl,--unresolved-symbols=ignore-all"]


def build(compiler, output, *flags, source=SOURCE, archs=("gfx942",)):
    arch_flags = [f"--offload-arch={arch}" for arch in archs]
    return run(compiler, *HIP, "-fPIC", FLAG, *arch_flags, *flags, source, "-o", output).stderr


def assert_equals_remarks(answer, log):
    expected = compiler_says(log)
    assert figures(answer["kernels"]).keys() == expected.keys()
    for kernel in answer["kernels"]:
        said, found = expected[kernel["kernel"]], figures([kernel])[kernel["kernel"]]
        assert kernel["derived"] == ["occupancy"]
        if "approximate" in kernel:
            assert found.pop("vgprs") >= said.pop("vgprs")
        if kernel["arch"] == "gfx908" and kernel["workgroup_size"] == 1024:
            # The compiler counts the best size up to that; the model counts that size.
            assert found.pop("occupancy") <= said.pop("occupancy")
        assert found == said


@pytest.mark.parametrize("compiler", ["clang++-19", "clang++-22"])
@pytest.mark.parametrize(
    "flags",
    [
        ["-c"],
        ["-c", "--offload-compress"],
        ["--cuda-device-only", "-c"],
        ["--cuda-device-only", "--no-gpu-bundle-output", "-c"],
    ],
    ids=["object", "compressed", "bundle", "code object"],
)
def test_figures_equal_the_remarks(compiler, flags, tmp_path):
    log = build(need(compiler), tmp_path / "artefact", *flags)
    assert_equals_remarks(call("report", source=tmp_path / "artefact"), log)


@pytest.mark.parametrize("arch", ["gfx908", "gfx1100"])
def test_arch_picks_one_of_several(arch, clang, tmp_path):
    build(clang, tmp_path / "both.o", "-c", archs=["gfx908", "gfx1100"])
    log = build(clang, tmp_path / "one.o", "-c", archs=[arch])
    assert_equals_remarks(call("report", source=tmp_path / "both.o", arch=arch), log)
    assert call("report", source=tmp_path / "both.o")["total"] == 10
    with pytest.raises(UsageError, match="only for gfx1100, gfx908"):
        call("report", source=tmp_path / "both.o", arch="gfx950")


def test_library_archive_and_build_folder(clang, tmp_path):
    folder = tmp_path / "build"
    folder.mkdir()
    objects = [folder / "a_unit_with_a_long_name.cpp.o", folder / "b.cpp.o"]
    log = build(clang, objects[0], "-c", "--offload-compress")
    log += build(clang, objects[1], "-c", source=SAMPLE / "library/reference.cpp")
    run(clang, *LINK, *objects, "-o", folder / "libk.so.1")
    run(need("ar"), "rcs", folder / "libk.a", *objects)
    shutil.copy(need("ar"), folder / "host_program")
    for source in (folder / "libk.so.1", folder / "libk.a", folder):
        answer = call("report", source=source)
        assert_equals_remarks(answer, log)
        assert (answer["total"], answer["complete"]) == (7, True)
    assert {kernel["unit"] for kernel in answer["kernels"]} == {path.stem for path in objects}

    objects[1].write_bytes(objects[1].read_bytes()[:3000])
    assert "b.cpp.o: It is truncated" in call("report", source=folder)["warnings"][0]


def test_old_assembly_does_not_hide_a_newer_object(built, clang, tmp_path):
    os.utime(shutil.copy(built / "kernels.s", tmp_path), (0, 0))
    (tmp_path / "k.hip").write_text(SOURCE.read_text().replace("bins[256]", "bins[300]"))
    log = build(clang, tmp_path / "k.o", "-c", source=tmp_path / "k.hip")
    worst = call("report", source=tmp_path)["kernels"][0]
    assert worst["scratch_size"] == compiler_says(log)["private_array"]["scratch_size"]


def test_assembly_file_and_folder(built, log, tmp_path):
    shutil.copy(built / "kernels.s", tmp_path)
    for source in (built / "kernels.s", tmp_path):
        assert figures(call("report", source=source)["kernels"]) == compiler_says(log)
    (tmp_path / "kernels.s").write_text((built / "kernels.s").read_text()[:-900])
    with pytest.raises(UsageError, match="cut off"):
        call("report", source=tmp_path / "kernels.s")


def test_files_without_figures_say_why(clang, tmp_path):
    build(clang, tmp_path / "rdc.o", "-c", "-fgpu-rdc")
    with pytest.raises(UsageError, match="only after the link"):
        call("report", source=tmp_path / "rdc.o")
    with pytest.raises(UsageError, match="holds no GPU kernels"):
        call("report", source=need("ar"))


@pytest.mark.parametrize("flags", [[], ["--offload-compress"]])
def test_damage_never_ends_in_a_traceback(flags, clang, tmp_path):
    build(clang, tmp_path / "k.o", "-c", *flags)
    data, chance = (tmp_path / "k.o").read_bytes(), random.Random(1)
    for _ in range(30):
        (tmp_path / "cut.o").write_bytes(data[: chance.randrange(8, len(data) - 1)])
        with pytest.raises(UsageError, match="truncated"):
            call("report", source=tmp_path / "cut.o")
    refused = 0
    for _ in range(200):
        damaged = bytearray(data)
        for place in chance.choices([*range(4, 9000), *range(-1500, 0)], k=8):
            damaged[place % len(data)] = chance.randrange(256)
        (tmp_path / "damaged.o").write_bytes(damaged)
        try:
            call("report", source=tmp_path / "damaged.o")
        except UsageError:
            refused += 1
    assert refused


def test_dynamic_lds_is_told_for_each_kernel(clang, tmp_path):
    (tmp_path / "k.hip").write_text(
        "extern __attribute__((shared)) int pool[];\n"
        'extern "C" __attribute__((global)) void dynamic(int* out) { *out = pool[*out]; }\n'
        'extern "C" __attribute__((global)) void plain(int* out) { *out = 1; }\n'
    )
    build(clang, tmp_path / "k.co", "--cuda-device-only", "-c", "-O0", source=tmp_path / "k.hip")
    kernels = call("report", source=tmp_path / "k.co")["kernels"]
    assert [kernel["kernel"] for kernel in kernels if kernel.get("dynamic_lds")] == ["dynamic"]
