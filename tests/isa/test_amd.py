import re

import pytest

from kernel_usage.features.report.code_notes import code_notes
from kernel_usage.isa.operands import parse_operations
from kernel_usage.parse.amd.assembly import amd_function, function_texts, parse_assembly
from support import DATA, call, compile_device, compiler_says, need


def registers(instruction):
    return [
        [tuple(run) for operand in operation.operands for run in operand.registers]
        for operation in parse_operations(instruction)
    ]


@pytest.mark.parametrize(
    ("instruction", "expected"),
    [
        ("v_mfma_f32_4x4x1_f32 a[0:3], v1, v2, 0", [[("a", 0, 4), ("v", 1, 1), ("v", 2, 1)]]),
        ("v_fma_f32 v0, -|v1|, abs(s2), 0x1a2", [[("v", 0, 1), ("v", 1, 1), ("s", 2, 1)]]),
        ("v_mov_b16 v3.h, v[4].l", [[("v", 3, 1), ("v", 4, 1)]]),
        ("s_and_b64 exec, vcc, ttmp[2:3]", [[("exec", 0, 2), ("vcc", 0, 2), ("ttmp", 2, 2)]]),
        ("s_mov_b32 m0, vcc_hi", [[("m0", 0, 1), ("vcc", 1, 1)]]),
        (
            "image_load v0, [v5, v2], s[0:7] a16",
            [[("v", 0, 1), ("v", 5, 1), ("v", 2, 1), ("s", 0, 8)]],
        ),
        (
            "v_dual_mov_b32 v0, 0 :: v_dual_mov_b32 v1, s3",
            [[("v", 0, 1)], [("v", 1, 1), ("s", 3, 1)]],
        ),
        ("s_add_u32 s0, s0, v2@rel32@lo+4", [[("s", 0, 1), ("s", 0, 1)]]),
        ("s_waitcnt vmcnt(0) lgkmcnt(1)", [[]]),
    ],
)
def test_registers_of_operands(instruction, expected):
    assert registers(instruction) == expected


def test_modifiers_with_commas_stay_whole():
    (operation,) = parse_operations("v_pk_add_f16 v0, v1, v2 op_sel:[0,1] hwreg(1, 0, 4)")
    assert operation.mnemonic == "v_pk_add_f16"
    assert [one.text for one in operation.operands][2:] == ["v2", "op_sel:[0,1]", "hwreg(1, 0, 4)"]


@pytest.mark.parametrize("arch", ["gfx90a", "gfx942", "gfx1100", "gfx1201"])
def test_the_highest_register_named_is_the_compilers_count(arch, tmp_path):
    said = compiler_says(compile_device(DATA / "kernels.hip", tmp_path / "k.s", arch=arch))
    del said["recursive"]  # its count includes its callee's
    functions = function_texts((tmp_path / "k.s").read_text())
    for symbol, figures in said.items():
        instructions = amd_function(functions[symbol]).instructions
        runs = [run for one in instructions for half in registers(one.text) for run in half]
        for file, figure in (("v", "vgprs"), ("a", "agprs")):
            ends = [first + size for name, first, size in runs if name == file]
            assert max(ends, default=0) == figures.get(figure, 0)


@pytest.mark.parametrize("arch", ["gfx90a", "gfx942", "gfx1100", "gfx1201"])
def test_without_comments_the_spills_are_the_same(arch, tmp_path):
    compile_device(
        DATA / "kernels.hip",
        tmp_path / "k.s",
        "-DHEAD=300",
        arch=arch,
        compiler=[need("clang++-22")],
    )
    text = (tmp_path / "k.s").read_text()
    bare = {kernel.kernel: kernel for kernel in parse_assembly(re.sub(r"[ \t]*;.*", "", text))}
    told = 0
    for kernel in parse_assembly(text):
        code, bare_code = kernel.code, bare[kernel.kernel].code
        assert bare_code["digest"] == code["digest"]
        for counts in ("spills", "spills_in_loops"):
            accesses = {kind: n for kind, n in code[counts].items() if kind in ("stores", "loads")}
            if "undetermined" in bare_code[counts]:
                assert bare_code[counts]["undetermined"] >= sum(accesses.values())
            else:
                assert accesses.items() <= bare_code[counts].items()
                assert bool(accesses) == ("stores" in bare_code[counts])
                told += bool(accesses)
    assert told


@pytest.mark.parametrize("arch", ["gfx1100", "gfx1201"])
@pytest.mark.parametrize("compiler", ["clang++-19", "clang++-22"])
@pytest.mark.thorough(beyond=2)
def test_spills_in_a_clause_have_no_comment_and_still_count(compiler, arch, tmp_path):
    compile_device(DATA / "kernels.hip", tmp_path / "k.s", arch=arch, compiler=[need(compiler)])
    text = (tmp_path / "k.s").read_text()
    (body,) = [body for name, body in function_texts(text).items() if "Gemm" in name]
    answer = call("inspect_kernel", source=tmp_path / "k.s", match="Gemm")
    assert answer["spills"]["stores"] == body.count("scratch_store") > body.count("Folded Spill")
    assert not any("private variables" in note for note in answer["notes"])


def test_spills_beside_a_private_array_are_unknown_without_comments(tmp_path):
    text = (DATA / "misread/bare-spills.amdgcn").read_text()
    with_array = text.replace("\ts_endpgm", "\tscratch_store_dword v1, v2, off\n\ts_endpgm")
    (tmp_path / "k.s").write_text(with_array)
    answer = call("inspect_kernel", source=tmp_path / "k.s")
    assert answer["spills"] == {"undetermined": 9}
    assert "spills are unknown" in answer["findings"][0]["evidence"]
    assert not any("are no spills" in note for note in answer["notes"])


def test_inline_assembly_is_marked(tmp_path):
    (tmp_path / "k.hip").write_text(
        'extern "C" __attribute__((global)) void k() { asm volatile("s_nop 7 // wait"); }'
    )
    compile_device(tmp_path / "k.hip", tmp_path / "k.s")
    instructions = amd_function(function_texts((tmp_path / "k.s").read_text())["k"]).instructions
    marked = [(one.text, bool(one.statement)) for one in instructions]
    assert marked == [("s_nop 7", True), ("s_endpgm", False)]


def test_macros_are_not_taken_for_a_lack_of_matrix_instructions():
    text = (DATA / "misread/comments.s").read_text().replace("v_mov_b32 v0, 0", "MAC_32x32 0")
    notes = " ".join(code_notes(parse_assembly(text)[0].code, "amd"))
    assert "macros" in notes
    assert "no matrix" not in notes
