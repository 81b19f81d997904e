import re

import pytest

from kernel_usage.features.inspect.pressure import Curve
from kernel_usage.isa.operands import Registers
from kernel_usage.isa.registers.cells import AGPRS, VGPRS, mask_of
from kernel_usage.isa.registers.duplicates import without_duplicates
from kernel_usage.isa.registers.liveness import Liveness
from kernel_usage.isa.registers.origins import Origins
from kernel_usage.kernels.kernel_code import code_in
from kernel_usage.parse.amd.assembly import amd_function, parse_assembly
from support import compile_device, compiler_says
from tiles import INCLUDE, TILES


def mask_of_names(names):
    found = re.findall(r"([va])(?:gpr)?(\d+)", names)
    return mask_of(Registers(file, int(number), 1) for file, number in found) & (VGPRS | AGPRS)


def live_parts(names):
    """In `$vgpr6_vgpr7:0x0C`, two bits for each register say whether it is live."""
    parts = []
    for registers, lanes in re.findall(r"\$(\w+)(?::0x(\w+))?", names):
        live = int(lanes, 16) if lanes else -1
        parts += [name for place, name in enumerate(registers.split("_")) if live >> 2 * place & 3]
    return " ".join(parts)


def live_ins_by_llvm(dump, symbol):
    """The vector registers that LLVM's last machine code lists as live into each block."""
    function = dump.partition(f"# Machine code for function {symbol}:")[2].partition("# End")[0]
    blocks = re.findall(r"(?m)^bb\.(\d+).*\n(?:[ ;].*(?:cessors).*\n)*\s*liveins: (.*)", function)
    return {number: mask_of_names(live_parts(names)) for number, names in blocks}


@pytest.mark.parametrize("arch", ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"])
def test_it_agrees_with_the_compiler(arch, tmp_path):
    dump = ["-mllvm", "-print-after=branch-relaxation"]
    log = compile_device(TILES / "tiles.hip", tmp_path / "k.s", INCLUDE, *dump, arch=arch)
    text, said, blocks_compared = (tmp_path / "k.s").read_text(), compiler_says(log), 0
    assert said["crowded"]["vgpr_spill"]
    for kernel in parse_assembly(text):
        code, figures = code_in(text, kernel)[0], said[kernel.kernel]
        curve = Curve(code)
        assert max(curve.vgprs) <= figures["vgprs"]
        assert max(curve.agprs) <= figures.get("agprs", 0)
        assert max(curve.sgprs) <= figures["total_sgprs"]
        assert 4 * max(curve.spilled) <= figures["scratch_size"]
        if figures["vgpr_spill"]:
            assert curve.registers[curve.peak] >= 0.95 * figures["vgprs"]
            assert curve.spilled[curve.peak] > 0
        if kernel.kernel in ("roomy", "divergent"):
            theirs = live_ins_by_llvm(log, kernel.kernel)
            for label, (index,) in code.function.marks.labels.items():
                if label.startswith(".LBB"):
                    ours = code.liveness.live[index] & (VGPRS | AGPRS)
                    assert ours == theirs.get(label.partition("_")[2], 0), (kernel.kernel, label)
                    blocks_compared += 1
    assert blocks_compared >= 4


def analysed(text):
    """The function, its liveness, and the index of the instruction `s_nop 7` in it."""
    function = amd_function("k: ; @k\n" + text.replace(" / ", "\n"))
    here = [one.text for one in function.instructions].index("s_nop 7")
    return function, Liveness(function), here


USE = "ds_write_b32 v5, v5"
MASKED = "s_and_saveexec_b64 s[0:1], vcc / {} / s_or_b64 exec, exec, s[0:1]"


@pytest.mark.parametrize(
    ("between", "is_live"),
    [
        ("v_mov_b32_e32 v5, 2", False),
        ("v_fmac_f32_e32 v5, s0, s0", True),
        ("ds_read_u16_d16_hi v5, s0", True),
        ("ds_read_u16_d16_hi v5, s0 / ds_read_u16_d16 v5, s0", False),
        ("v_mov_b16_e32 v5.h, 0 / v_mov_b16_e32 v5.l, v5.h", False),
        ("v_writelane_b32 v5, s0, 0", True),
        ("; implicit-def: $vgpr4_vgpr5 / v_writelane_b32 v5, s0, 0", False),
        (MASKED.format("v_mov_b32_e32 v5, 2"), True),
        (MASKED.format(f"v_mov_b32_e32 v5, 2 / {USE}") + " / v_mov_b32_e32 v5, 3", False),
        ("v_cmpx_le_u32 exec, 1, s0 / ds_read_b32 v5, s0 / s_mov_b64 exec, s[0:1]", True),
        ("s_or_saveexec_b64 s[0:1], -1 / v_mov_b32_e32 v5, 2 / s_mov_b64 exec, s[0:1]", False),
        ("s_cbranch_scc1 .LBB0_1 / v_mov_b32_e32 v5, 2 / .LBB0_1:", True),
    ],
)
def test_what_ends_the_life_of_a_value(between, is_live):
    _, liveness, here = analysed(f"v_mov_b32_e32 v5, 1 / s_nop 7 / {between} / {USE} / s_endpgm")
    assert liveness.live[here] & VGPRS == (mask_of_names("v5") if is_live else 0)


def test_a_register_that_is_filled_in_pieces_is_not_live_before():
    _, liveness, here = analysed(f"s_nop 7 / v_writelane_b32 v5, s0, 0 / {USE} / s_endpgm")
    assert [mask & VGPRS for mask in liveness.live[here:-1]] == [0, 0, mask_of_names("v5")]


SPILL = "scratch_store_dword off, v5, off ; 4-byte Folded Spill"
RELOAD = "scratch_load_dword v5, off, off ; 4-byte Folded Reload"


@pytest.mark.parametrize(
    ("before", "values"),
    [
        (SPILL, 1),
        (f"{SPILL} / v_mov_b32_e32 v5, 2", 2),
        (f"{SPILL} / v_mov_b32_e32 v5, 2 / {USE} / {RELOAD}", 1),
        (f"{SPILL} / s_cbranch_scc1 .LBB0_1 / v_mov_b32_e32 v5, 2 / .LBB0_1:", 2),
    ],
)
def test_a_value_in_a_register_and_in_its_slot_counts_once(before, values):
    code = f"v_mov_b32_e32 v5, 1 / {before} / s_nop 7 / {USE} / {RELOAD} / {USE} / s_endpgm"
    _, liveness, here = analysed(code)
    assert without_duplicates(liveness)[here].bit_count() == values


LOAD = "ds_read_b32 v9, v0"
MATRIX = "v_mfma_f32_4x4x1_16b_f32 v[4:7], v0, v1, v[4:7]"
LOOP = ".LBB0_1: / {} / s_nop 7 / s_cbranch_scc1 .LBB0_1"


@pytest.mark.parametrize(
    ("code", "origin"),
    [
        (f"{LOAD} / v_accvgpr_write_b32 a0, v9 / v_accvgpr_read_b32 v5, a0 / s_nop 7", LOAD),
        (
            f"{LOAD} / scratch_store_dwordx2 off, v[8:9], off offset:4096 ; 8-byte Folded Spill"
            " / s_movk_i32 s2, 0x1004 / scratch_load_dword v5, off, s2 ; 4-byte Folded Reload"
            " / s_nop 7",
            LOAD,
        ),
        (f"{LOAD} / v_mov_b32_e32 v5, v9 / v_exp_f32_e32 v5, v5 / s_nop 7", "v_exp_f32_e32 v5, v5"),
        (f"{LOAD} / " + LOOP.format("v_mul_f32_e32 v5, v1, v9 / v_add_f32_e32 v9, v2, v5"), LOAD),
        ("v_mov_b32_e32 v5, 0 / " + LOOP.format(f"v_mul_f32_e32 v5, v1, v5 / {MATRIX}"), MATRIX),
    ],
    ids=["copies", "a spill", "a new value", "a loop", "an accumulator that starts at zero"],
)
def test_a_value_is_followed_to_its_origin(code, origin):
    function, liveness, here = analysed(f"{code} / {USE} / s_endpgm")
    origins = Origins(function.instructions, liveness, [True] * len(function.instructions))
    cell = mask_of_names("v5").bit_length() - 1
    assert function.instructions[origins.of(here, cell)].text == origin
