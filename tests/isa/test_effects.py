"""What the instruction set manuals say of each form. LLVM's assembler checks the spellings."""

import pytest

from kernel_usage.isa.effects import HIGH_HALF, LOW_HALF, SOME_BITS, effects_of
from kernel_usage.isa.instructions import Instruction
from support import need, run

# An instruction, the VGPRs and AGPRs that it reads, those that it writes, and the part written.
FORMS = {
    "gfx942": [
        ("v_add_f32_e32 v1, v2, v3", "v2 v3", "v1", None),
        ("v_fmac_f32_e32 v1, v2, v3", "v1 v2 v3", "v1", None),
        ("v_mad_u64_u32 v[0:1], s[0:1], v2, v3, v[4:5]", "v2 v3 v4 v5", "v0 v1", None),
        ("v_pk_mul_f32 v[0:1], v[2:3], v[4:5] op_sel_hi:[1,0]", "v2 v3 v4", "v0 v1", None),
        ("v_pk_add_f32 v[0:1], v[2:3], v[4:5] op_sel:[1,0]", "v3 v4 v5", "v0 v1", None),
        ("v_swap_b32 v1, v2", "v1 v2", "v1 v2", None),
        ("v_cmp_eq_u32_e32 vcc, v1, v2", "v1 v2", "", None),
        ("v_mfma_f32_4x4x1_16b_f32 a[0:3], v0, v1, 0", "v0 v1", "a0 a1 a2 a3", None),
        ("v_writelane_b32 v1, s0, 3", "", "v1", SOME_BITS),
        ("v_cvt_pk_fp8_f32 v1, v2, v3", "v2 v3", "v1", LOW_HALF),
        ("v_cvt_pk_fp8_f32 v1, v2, v3 op_sel:[0,0,1]", "v2 v3", "v1", HIGH_HALF),
        ("v_fma_mixlo_f16 v1, v2, v3, v4 op_sel:[0,0,1]", "v2 v3 v4", "v1", LOW_HALF),
        ("v_pk_add_f16 v1, v2, v3 op_sel:[0,1]", "v2 v3", "v1", None),
        ("v_mov_b32_sdwa v1, v2 dst_sel:WORD_1 dst_unused:UNUSED_PAD", "v2", "v1", None),
        ("v_mov_b32_sdwa v1, v2 dst_sel:BYTE_1 dst_unused:UNUSED_PRESERVE", "v2", "v1", SOME_BITS),
        ("v_mov_b32_dpp v1, v2 row_shr:1 row_mask:0xf bank_mask:0xf", "v2", "v1", SOME_BITS),
        ("v_mov_b32_dpp v1, v2 row_mirror row_mask:0xf bank_mask:0xf", "v2", "v1", None),
        ("ds_read_u16_d16_hi v1, v2", "v2", "v1", HIGH_HALF),
        ("ds_write_b16_d16_hi v1, v2", "v1 v2", "", None),
        ("ds_add_u32 v1, v2", "v1 v2", "", None),
        ("ds_add_rtn_u32 v1, v2, v3", "v2 v3", "v1", None),
        ("buffer_load_dword v1, v2, s[0:3], 0 offen", "v2", "v1", None),
        ("buffer_load_dword v1, s[0:3], 0 offen lds", "v1", "", None),
        ("global_load_lds_dword v[2:3], off", "v2 v3", "", None),
        ("scratch_store_dword off, v1, off offset:4", "v1", "", None),
        ("global_atomic_add v[2:3], v4, off", "v2 v3 v4", "", None),
        ("global_atomic_add v1, v[2:3], v4, off sc0", "v2 v3 v4", "v1", None),
        ("buffer_atomic_cmpswap v[0:1], v2, s[0:3], 0 offen sc0", "v0 v1 v2", "v0", None),
    ],
    "gfx1201": [
        ("v_dual_fmac_f32 v0, v1, v2 :: v_dual_mov_b32 v3, v4", "v0 v1 v2 v4", "v0 v3", None),
        ("v_cmpx_eq_u32_e32 v0, v1", "v0 v1", "", None),
        ("global_atomic_add_u32 v1, v2, v4, s[0:1] th:TH_ATOMIC_RETURN", "v2 v4", "v1", None),
        ("ds_load_b32 v1, v2", "v2", "v1", None),
    ],
}


def names(runs):
    vectors = [run for run in runs if run.file in ("v", "a")]
    return " ".join(f"{run.file}{run.first + n}" for run in vectors for n in range(run.size))


@pytest.mark.parametrize("arch", FORMS)
def test_what_each_form_reads_and_writes(arch):
    assembler = [need("llvm-mc-22"), "-triple=amdgcn-amd-amdhsa", f"-mcpu={arch}"]
    run(*assembler, input="\n".join(form[0] for form in FORMS[arch]))
    for text, *expected in FORMS[arch]:
        reads, writes, partial = effects_of(Instruction(text, "vector"))
        assert [names(reads), names(writes), partial[0][1] if partial else None] == expected, text
