"""Assembly as people and generators write it, and the code objects that LLVM assembles from it."""

import random
import re

import pytest

from kernel_usage.model.errors import UsageError
from kernel_usage.model.gpus import AMD_GPUS
from kernel_usage.parse.amd.assembly import parse_assembly
from kernel_usage.parse.amd.expressions import Symbols
from support import DATA, HIP, call, compile_device, compiler_says, figures, need, run

MISREAD = DATA / "misread"
HAND_WRITTEN = """\
.amdgcn_target "amdgcn-amd-amdhsa--{arch}"
.set accumulators, {vgprs} - 8 // all but the addresses
total = accumulators + 2 * 4
.text
.globl k
.p2align 8
.type k,@function
.rodata
.p2align 6
.amdhsa_kernel k
  .amdhsa_next_free_vgpr total // vgprs
  .amdhsa_next_free_sgpr 20
  .amdhsa_group_segment_fixed_size {lds:#x} /* bytes */
  {more}
.end_amdhsa_kernel
.amdgpu_metadata
---
amdhsa.version: [ 1, 1 ]
amdhsa.kernels:
{indent}- .name: k
{indent}  .symbol: 'k.kd'
{indent}  .args:
{indent}    - {{ .name: out, .size: 8, .offset: 0, .value_kind: by_value }}
{indent}    - .name: count
{indent}      .size: 4
{indent}      .offset: 8
{indent}      .value_kind: by_value
{indent}  .vgpr_count: 4
{indent}  .sgpr_count: 20
{indent}  .group_segment_fixed_size: 0
{indent}  .private_segment_fixed_size: 0
{indent}  .kernarg_segment_size: 16
{indent}  .kernarg_segment_align: 8
{indent}  .max_flat_workgroup_size: 256
{indent}  .wavefront_size: {wave}
...
.end_amdgpu_metadata
.text
k:
  v_mov_b32 v0, 0 /* a comment
  of two lines */
  s_endpgm
"""


def assemble(source, arch, *flags, triple="amdgcn-amd-amdhsa"):
    output = source.with_suffix(".co")
    target = [f"-triple={triple}", f"-mcpu={arch}"]
    run(need("llvm-mc-22"), *target, *flags, "-filetype=obj", source, "-o", output)
    return output


def only_kernel(source, **arguments):
    (kernel,) = call("report", source=source, **arguments)["kernels"]
    return kernel


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("arch", "wave"),
    [
        ("gfx906", 64),
        ("gfx908", 64),
        ("gfx942", 64),
        ("gfx1100", 32),
        ("gfx1100", 64),
        ("gfx1250", 32),
    ],
)
def test_the_descriptor_overrules_the_metadata_in_text_and_binary(arch, wave, seed, tmp_path):
    chance = random.Random(f"{arch} {wave} {seed}")
    vgprs, lds = 16 * chance.randint(2, 16), chance.randint(1, 60000)
    more = {
        "gfx942": ".amdhsa_accum_offset 12",
        "gfx1100": f".amdhsa_wavefront_size32 {int(wave == 32)}",
    }
    text = HAND_WRITTEN.format(
        arch=arch, wave=wave, vgprs=vgprs, lds=lds, more=more.get(arch, ""), indent=" " * 2 * seed
    )
    (tmp_path / "k.s").write_text(text)
    binary = assemble(tmp_path / "k.s", arch, f"-mattr=+wavefrontsize{wave}")
    for source in (tmp_path / "k.s", binary, tmp_path):
        answer = call("report", source=source)
        (kernel,) = answer["kernels"]
        assert (kernel["arch"], kernel["effective_vgprs"], kernel["lds_size"]) == (arch, vgprs, lds)
        assert (kernel["kernel"], kernel["wavefront_size"]) == ("k", wave)
        assert "descriptors" in answer["warnings"][0]
    assert only_kernel(tmp_path / "k.s")["code"]["mix"] == {"vector": 1, "branches": 1}


def test_a_descriptor_edited_after_compiling_overrules_the_comments(tmp_path):
    text = next(MISREAD.glob("triton-lds/*/*.amdgcn")).read_text()
    (tmp_path / "k.s").write_text(re.sub(r"next_free_vgpr \d+", "next_free_vgpr 200", text))
    kernel = only_kernel(tmp_path / "k.s")
    assert (kernel["effective_vgprs"], kernel["occupancy"]) == (200, 2)


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100"])
def test_padding_for_a_waves_per_eu_maximum_gives_the_compilers_occupancy(arch, clang, tmp_path):
    (tmp_path / "k.hip").write_text(
        'extern "C" __attribute__((global, amdgpu_waves_per_eu(1, 3), '
        "amdgpu_flat_work_group_size(64, 64))) void k(int* out) { *out = 1; }"
    )
    said = compiler_says(
        compile_device(tmp_path / "k.hip", tmp_path / "k.s", compiler=[clang], arch=arch)
    )
    device = ["--cuda-device-only", f"--offload-arch={arch}", "-c"]
    run(clang, *HIP, *device, tmp_path / "k.hip", "-o", tmp_path / "k.co")
    assert figures([only_kernel(tmp_path / "k.co")]) == said


def test_the_elf_header_names_every_gpu_that_llvm_knows(tmp_path):
    listed = run(need("llc-22"), "-mtriple=amdgcn", "-mcpu=help").stderr
    chips = set(re.findall(r"(gfx[\w-]+) +- Select the \1 processor", listed))
    assert {"gfx942", "gfx11-generic"} <= chips
    data = (MISREAD / "elf-arch.co").read_bytes()
    (tmp_path / "empty.s").write_text("")
    for chip in sorted(chips & set(AMD_GPUS) | {"gfx803", "gfx11-generic", "gfx9-4-generic"}):
        flags = assemble(tmp_path / "empty.s", chip).read_bytes()[48:52]
        (tmp_path / "k.co").write_bytes(data[:48] + flags + data[52:])
        assert only_kernel(tmp_path / "k.co")["arch"] == chip


def test_the_elf_header_names_the_features_too(tmp_path):
    arch = "gfx942:sramecc+:xnack-"
    (tmp_path / "k.s").write_text((MISREAD / "comments.s").read_text().replace("gfx942", arch))
    binary = assemble(tmp_path / "k.s", "gfx942", "-mattr=+sramecc,-xnack")
    assert only_kernel(binary)["arch"] == arch


def test_without_metadata_the_descriptors_give_the_figures(tmp_path):
    text = (MISREAD / "descriptor.s").read_text().partition(".amdgpu_metadata")[0]
    (tmp_path / "k.s").write_text(text)
    for source in (tmp_path / "k.s", assemble(tmp_path / "k.s", "gfx942")):
        kernel = only_kernel(source)
        assert (kernel["effective_vgprs"], kernel["lds_size"]) == (200, 2048)
        assert kernel["vgpr_spill"] is None
    assert call("report", source=tmp_path / "k.s")["complete"] is False


def test_a_code_object_of_version_2(tmp_path):
    (tmp_path / "k.s").write_text((MISREAD / "v2-asm.s").read_text().partition("\n")[2])
    kernel = only_kernel(assemble(tmp_path / "k.s", "gfx906", triple="amdgcn-mesa-mesa3d"))
    assert (kernel["kernel"], kernel["vgprs"], kernel["lds_size"]) == ("kite_old", 66, 2560)


def test_the_descriptor_may_come_after_megabytes_of_code(tmp_path):
    text = (MISREAD / "late-marker.s").read_text()
    (tmp_path / "k.s").write_text(text.replace("  s_endpgm", "// filler\n" * 300_000 + "s_endpgm"))
    assert only_kernel(tmp_path / "k.s", arch="gfx90a")["effective_vgprs"] == 168


def test_instructions_alone_are_refused_with_the_cause(tmp_path):
    (tmp_path / "k.s").write_text((MISREAD / "late-marker.s").read_text().partition(".rodata")[0])
    with pytest.raises(UsageError, match="no descriptor or metadata"):
        call("report", source=tmp_path / "k.s")


def test_the_notes_that_readelf_prints_for_two_gpus(clang, tmp_path):
    for arch in ("gfx942", "gfx1100"):
        device = ["--cuda-device-only", "--no-gpu-bundle-output", f"--offload-arch={arch}", "-c"]
        run(clang, *HIP, *device, DATA / "loops.hip", "-o", tmp_path / arch)
    notes = run(need("llvm-readelf-22"), "--notes", tmp_path / "gfx942", tmp_path / "gfx1100")
    (tmp_path / "notes").write_text(notes.stdout)
    for arch in ("gfx942", "gfx1100"):
        found = call("report", source=tmp_path / "notes", arch=arch)["kernels"]
        assert figures(found) == figures(call("report", source=tmp_path / arch)["kernels"])


@pytest.mark.parametrize("seed", range(10))
def test_comments_and_spacing_change_nothing(seed, built):
    chance, text = random.Random(seed), (built / "kernels.s").read_text()
    code, marker, metadata = text.partition("\t.amdgpu_metadata")
    additions = [
        "",
        "",
        "  ",
        " // v_nop",
        " /* v_nop; */",
        "\n\n",
        "\n/* a:\ns_endpgm */",
        "\n; /*",
    ]
    lines = [
        line.replace(" ", " " * chance.randint(1, 3)) + chance.choice(additions)
        if re.fullmatch(r"\t[a-z][^;]*", line)
        else line
        for line in code.split("\n")
    ]
    assert parse_assembly("\n".join(lines) + marker + metadata) == parse_assembly(text)


@pytest.mark.parametrize("seed", range(25))
def test_a_file_cut_anywhere_is_refused_or_incomplete(seed, built, log, tmp_path):
    text = (built / "kernels.s").read_text()
    end = random.Random(seed).randrange(text.index("s_endpgm") + 8, text.rindex("\n..."))
    (tmp_path / "k.s").write_text(text[:end])
    try:
        answer = call("report", source=tmp_path / "k.s")
    except UsageError as error:
        answer = {"complete": False, "kernels": [], "warnings": [str(error)]}
    assert answer["complete"] is False
    assert "cut off" in answer["warnings"][0]
    for kernel in answer["kernels"]:
        assert kernel["scratch_size"] == compiler_says(log)[kernel["kernel"]]["scratch_size"]


def random_expression(chance, depth):
    if depth == 0:
        return chance.choice(
            ["base", "twice", str(chance.randint(1, 99)), hex(chance.randint(1, 99))]
        )
    left, right = random_expression(chance, depth - 1), random_expression(chance, depth - 1)
    return chance.choice(
        [f"{left} + {right}", f"({left}) * {right}", f"({left})/4", f"({left}+99-base)"]
    )


def test_expressions_have_the_assemblers_value():
    chance, definitions = random.Random(1), ".set base, 7\ntwice = base * 2\n"
    expressions = [random_expression(chance, chance.randint(0, 2)) for _ in range(200)]
    source = definitions + "".join(f".quad {expression}\n" for expression in expressions)
    printed = run(need("llvm-mc-22"), "-triple=amdgcn-amd-amdhsa", input=source).stdout
    values = [int(value, 0) for value in re.findall(r"\.quad\s+(\w+)", printed)]
    assert list(map(Symbols(definitions).evaluate, expressions)) == values


@pytest.mark.parametrize("expression", ["missing", "counter", "loop", "1/0", "max(1, 2)", "1 << 2"])
def test_what_only_an_assembler_can_evaluate_is_unknown(expression):
    symbols = Symbols(".set counter, 1\n.set counter, 2\n.set loop, loop + 1\n")
    assert symbols.evaluate(expression) is None
