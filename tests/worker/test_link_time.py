"""Where the real build generates code at a link, the figures are those of that link."""

import re

import pytest

from batch_checks import batch_sizes, build
from batch_traps import UNITS, Trap, add_group
from kernel_usage.model.errors import UsageError
from support import (
    add_probe,
    analyze,
    append,
    by_label,
    call,
    commit_all,
    edit,
    figures,
    need,
    run,
    wrapper,
    write,
)

# It reaches only the link, and makes the code so different that no figure agrees by chance.
AT_THE_LINK = "-Xoffload-linker --lto-CGO0"
RDC_LINK = "--hip-link -fgpu-rdc -nogpulib -no-hip-rt --offload-arch=gfx942"
METADATA = {"scratch_size": "private_segment_fixed_size", "effective_vgprs": "vgpr_count"}


def in_the_binary(path, tmp_path):
    """What LLVM's own tools find in a file of the real build."""
    copy = tmp_path / "unpacked" / path.name
    copy.parent.mkdir()
    copy.write_bytes(path.read_bytes())
    run(need("llvm-objdump-22"), "--offloading", copy)
    (code_object,) = copy.parent.glob("*gfx942")
    notes = run(need("llvm-readelf-22"), "--notes", code_object).stdout
    entries = [dict(re.findall(r"\.(\w+): +(\S+)", entry)) for entry in notes.split("\n  - ")[1:]]
    kernels = (entry for entry in entries if "symbol" in entry)
    return {e["name"]: {ours: int(e[theirs]) for ours, theirs in METADATA.items()} for e in kernels}


def reported(answer):
    assert answer["status"] == "succeeded", answer["errors"]
    return {k["kernel"]: {name: k[name] for name in METADATA} for k in answer["kernels"]}


@pytest.mark.parametrize("flags", ["-foffload-lto", "-foffload-lto=thin", "--offload-new-driver"])
@pytest.mark.thorough(beyond=1)
def test_link_time_optimisation_of_each_unit(flags, project, clang, home, tmp_path):
    plain = analyze(project, "utility", compiler=clang)
    options = f'target_compile_options(utility PRIVATE "SHELL:{flags} {AT_THE_LINK}")'
    append(project / "library/CMakeLists.txt", options)
    device = analyze(project, "utility", compiler=clang)
    analyze(project, "utility", compiler=clang, mode="full")
    (built,) = home.rglob("reference.cpp.o")
    assert reported(device) == in_the_binary(built, tmp_path) != reported(plain)
    assert by_label(device)["histogram"]["source"].startswith(f"{project}/library/reference.cpp:")
    inspected = call("inspect_kernel", source=device["run_id"], match="histogram", excerpt="start")
    assert "s_load_dword" in inspected["excerpt"]


def test_a_compiler_that_links_by_default_but_not_for_the_device_alone(project, clang, tmp_path):
    """As clang does from version 23. The units share a precompiled header too."""
    by_default = (
        f'case "$*" in *device-only*) ;; *"-x hip"*) set -- "$@" -foffload-lto {AT_THE_LINK};; esac'
    )
    compiler = wrapper(tmp_path / "clang++", by_default)
    device, full = (analyze(project, compiler=compiler, mode=mode) for mode in ("device", "full"))
    assert figures(device["kernels"]) == figures(full["kernels"])
    assert figures(device["kernels"]) != figures(analyze(project, compiler=clang)["kernels"])


@pytest.fixture
def relocatable(project):
    """Makes `program`, whose kernel calls a function of another unit that has a private array."""
    folder = add_probe(project, "#define SIZE 8")
    declaration = (
        '#include "mini_tile/launch.hpp"\n__device__ float look_up(const float* in, int i)'
    )
    caller = (
        'extern "C" __global__ void caller(float* x) { x[0] = look_up(x, x[1]); }\nint main() {}'
    )
    write(folder / "caller.cpp", f"{declaration};\n{caller}")
    table = "{ volatile float table[100]; table[i] = in[0]; return table[i / 2]; }"
    write(folder / "callee.cpp", f"{declaration} {table}")
    append(
        folder / "CMakeLists.txt",
        "add_executable(program caller.cpp callee.cpp)\ncompile_for_gpu(program caller.cpp)\n"
        "target_link_libraries(program PRIVATE probe)",
    )
    rdc = f"add_compile_options(-fgpu-rdc)\nadd_link_options({RDC_LINK})\ninclude_directories"
    edit(project / "CMakeLists.txt", "include_directories", rdc)
    return folder


def test_relocatable_code_is_linked_without_the_host_side(
    relocatable, project, clang, home, tmp_path
):
    device = analyze(project, "program", compiler=clang)
    full = analyze(project, "program", compiler=clang, mode="full")
    (built,) = (path for path in home.rglob("program") if path.is_file())
    assert reported(device) == reported(full) == in_the_binary(built, tmp_path)
    assert reported(device)["caller"]["scratch_size"] >= 400
    assert by_label(device)["caller"]["unit"] == "probe/caller.cpp"

    append(relocatable / "callee.cpp", "\n#ifndef __HIP_DEVICE_COMPILE__\n#error host\n#endif")
    edit(relocatable / "callee.cpp", "[100]", "[200]")
    edited, again = (analyze(project, "program", compiler=clang) for _ in range(2))
    assert (edited["units"]["compiled"], again["units"]["compiled"]) == (1, 0)
    assert reported(edited) == reported(again)
    assert reported(edited)["caller"]["scratch_size"] >= 800


def test_a_change_of_a_callee_reaches_the_kernel_of_another_unit(relocatable, project, clang):
    commit_all(project)
    edit(relocatable / "callee.cpp", "[100]", "[200]")
    answer = analyze(project, "program", compiler=clang, changed=True)
    (change,) = answer["comparison"]["changes"]
    assert (answer["verdict"], change["label"]) == ("regression", "caller")


def test_a_part_of_a_relocatable_program_is_refused(relocatable, project, clang):
    for target, only in (("program", ["caller"]), ("probe", [])):
        with pytest.raises(UsageError, match="generated by the link"):
            analyze(project, target, compiler=clang, only=only)
    edit(relocatable / "callee.cpp", "look_up", "renamed")
    answer = analyze(project, "program", compiler=clang)
    assert (answer["complete"], "undefined" in answer["errors"][0]) == (False, True)
    append(relocatable / "callee.cpp", "broken")
    assert analyze(project, "program", compiler=clang)["kernels"] == []


@pytest.mark.parametrize("driver", ["--no-offload-new-driver", "--offload-new-driver"])
@pytest.mark.thorough(beyond=1)
def test_a_batch_goes_through_the_link_too(driver, project):
    add_group(project, "plain", Trap())
    flags = f"--extra-flags=-foffload-lto {driver} {AT_THE_LINK}"
    batched, plain = build(project, flags), build(project, flags, "--no-batches")
    assert batch_sizes(batched.log) == [UNITS]
    assert not batch_sizes(plain.log)

    def found(built):
        kernels = built.answer["kernels"]
        return {k["kernel"]: (k["code"]["digest"], k["source"].split(":")[:2]) for k in kernels}

    assert found(batched) == found(plain)
