"""The lane machine on single idioms. Each expected value follows from the ISA's document."""

import itertools
import operator
import random
import tracemalloc

import pytest

from kernel_usage.isa.lanes.masks import Masks, both, either, only_first
from loop_kernels import inspected, listing_of
from support import by_label, call, write

STRIDE = "v_lshlrev_b32 v1, 7, v0"  # all lanes ask one bank
READ = "ds_read_b32 v9, v1"
END = "s_waitcnt lgkmcnt(0)", "s_endpgm"


def listing(tmp_path, lines, arch="gfx942", threads=64):
    text = f"""
    .amdgcn_target "amdgcn-amd-amdhsa--{arch}"
    .type k,@function
k:  ; @k
{chr(10).join([*lines, *END])}
    .amdhsa_kernel k
        .amdhsa_next_free_vgpr 48
        .amdhsa_next_free_sgpr 16
    .end_amdhsa_kernel
    .amdgpu_metadata
amdhsa.kernels:
  - .name: k
    .symbol: k.kd
    .group_segment_fixed_size: 16384
    .max_flat_workgroup_size: {threads}
    .vgpr_count: 48
    .vgpr_spill_count: 0
    .end_amdgpu_metadata
"""
    return str(write(tmp_path / "k.s", text))


def guarded(*condition):
    return [STRIDE, *condition, "s_and_saveexec_b64 s[4:5], vcc", READ]


CASES = {
    "a column": ([STRIDE, READ], 32),
    "an accumulator differs between lanes": ([STRIDE, "v_fmac_f32 v1, s2, s3", READ], None),
    "so does a carry": (["v_mov_b32 v2, 0", "v_addc_co_u32 v1, vcc, 0, v2, s[2:3]", READ], None),
    "an unknown opcode": (["v_mov_b32 v2, 0", "v_prng_per_lane_b32 v1, v2", READ], None),
    "an unknown modifier": (["v_mov_b32 v2, 0", "v_add_u32 v1, v2, v2 twist:1", READ], None),
    "a float that all lanes share": (["v_cvt_i32_f32 v1, s2", "v_lshlrev_b32 v1, 2, v1", READ], 1),
    "a literal has no upper bits": (
        ["v_lshrrev_b32 v2, 5, v0", "v_mad_u32_u24 v2, v2, 5, 2", "v_lshlrev_b32 v1, v2, v0",
         "s_mov_b64 vcc, 0xffffffff", "s_and_saveexec_b64 s[4:5], vcc", READ],
        1,
    ),
    "an inline constant has": (guarded("s_mov_b64 vcc, -1"), 32),
    "a known guard": (guarded("v_cmp_gt_u32 vcc, 4, v0"), 4),
    "a range check lets all lanes pass": (guarded("v_cmp_gt_u32 vcc, s2, v0"), 32),
    "one lane of an unknown number": (guarded("v_cmp_eq_u32 vcc, s2, v0"), None),
    "all lanes but that one": (guarded("v_cmp_ne_u32 vcc, s2, v0"), 32),
    "a narrow window": (guarded("v_add_u32 v2, s2, v0", "v_cmp_gt_u32 vcc, 4, v2"), None),
    "many nested checks lose no lane": (
        guarded(*(f"v_cmp_gt_u32 vcc, s{n}, v0\ns_and_b64 exec, exec, vcc" for n in range(6, 46))),
        32,
    ),
    "half of exec is written": ([STRIDE, "v_cmp_gt_u32 vcc, 4, v0", "s_mov_b64 exec, vcc",
                                 "s_mov_b32 exec_hi, -1", READ], 32),
    "a mask is spilled to lanes": (
        guarded("v_cmp_gt_u32 vcc, 4, v0", "v_writelane_b32 v40, vcc_lo, 0",
                "v_writelane_b32 v40, vcc_hi, 1", "v_cmp_gt_u32 vcc, 8, v0",
                "v_readlane_b32 vcc_lo, v40, 0", "v_readlane_b32 vcc_hi, v40, 1"),
        4,
    ),
    "the register of a spilled SGPR is loaded": (
        ["v_writelane_b32 v40, 7, 0", "global_load_dword v40, v[2:3], off", "s_waitcnt vmcnt(0)",
         "v_readlane_b32 s2, v40, 0", "v_lshlrev_b32 v1, s2, v0", READ],
        None,
    ),
    "an address is spilled to scratch": (
        [STRIDE, "scratch_store_dword off, v1, off offset:8 ; 4-byte Folded Spill",
         "v_mov_b32 v1, 0",
         "scratch_load_dword v1, off, off offset:8 ; 4-byte Folded Reload", READ],
        32,
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_the_ways_of_an_idiom(name, tmp_path):
    lines, ways = CASES[name]
    answer = call("report", source=listing(tmp_path, lines))
    assert answer["kernels"][0]["bank_conflict"] == ways
    assert "fault" not in str(answer["warnings"])


def test_lanes_beyond_the_workgroup_are_switched_off(tmp_path):
    source = listing(tmp_path, [STRIDE, READ], threads=20)
    assert call("report", source=source)["kernels"][0]["bank_conflict"] == 20


@pytest.mark.parametrize(
    ("arch", "lines", "row"),
    [
        ("gfx942", ["v_lshlrev_b32 v1, 2, v0", "global_atomic_pk_add_f16 v1, v2, s[0:1]"], 256),
        ("gfx1250", ["global_load_b32 v1, v0, s[2:3] scale_offset"], 128),
        ("gfx942", ["v_lshlrev_b32 v1, 2, v0", "global_load_dword v2, v1, s[0:1] twist"], None),
        (
            "gfx942",
            ["v_mov_b32 v2, 0", "v_add_u32 v3, s2, v0", "v_ashrrev_i64 v[2:3], 30, v[2:3]",
             "global_load_dword v4, v[2:3], off"],
            256,
        ),
    ],
)  # fmt: skip
def test_the_bytes_in_a_row(arch, lines, row, tmp_path):
    answer = call("inspect_kernel", source=listing(tmp_path, lines, arch))
    assert answer["global_accesses"][0]["contiguous_bytes"] == row


@pytest.mark.parametrize("seed", range(20))
def test_masks_agree_with_truth_tables(seed):
    chance, masks, count = random.Random(seed), Masks(0xFF), 4
    cases = list(itertools.product((0, 0xFF), repeat=count))
    made = [(masks.condition(n, is_rare=n == 0), [c[n] for c in cases]) for n in range(count)]
    made += [(masks.of_lanes(lanes), [lanes] * len(cases)) for lanes in (0x0F, 0x35, 0xFF)]
    for _ in range(40):
        logic = chance.choice([both, either, only_first, operator.xor])
        (one, first), (other, second) = chance.choices(made, k=2)
        made.append((masks.combine(logic, one, other), [*map(logic, first, second)]))
    for (one, first), (other, second) in itertools.product(made, made):
        assert (one is other) == (first == second)
    for mask, table in made:
        for lane in range(8):
            holds = [case for case, lanes in zip(cases, table, strict=True) if lanes >> lane & 1]
            assert mask.possible >> lane & 1 == bool(holds)
            assert mask.usual >> lane & 1 == any(not case[0] for case in holds)


@pytest.mark.parametrize(
    ("broken", "lost"),
    [
        ("kernel_usage.isa.lanes.machine.Machine.run", {"bank_conflict"}),
        ("kernel_usage.isa.hazards.paths.Paths.follow", {"hazards"}),
        ("kernel_usage.isa.loop_figures.loops_of", {"bank_conflict", "loop_spills"}),
    ],
)
def test_a_model_fails_alone(broken, lost, tmp_path, monkeypatch):
    lines = [STRIDE, ";;#ASMSTART", READ, ";;#ASMEND"]
    source, figures = (
        listing(tmp_path, lines),
        {"bank_conflict": 32, "hazards": 0, "loop_spills": 0},
    )
    monkeypatch.setattr(broken, lambda *_: 1 / 0)
    for tool in ("report", "inspect_kernel"):
        answer = call(tool, source=source)
        kernel = answer.get("kernel") or answer["kernels"][0]
        assert {name: kernel[name] for name in figures} == figures | dict.fromkeys(lost)
        assert "a fault in our model (ZeroDivisionError" in " ".join(answer["warnings"])


def test_memory_grows_with_a_loops_branches_and_not_with_their_square(tmp_path):
    def peak(count):
        ifs = (
            f"s_cbranch_scc1 .LBB0_{n}\nv_add_f32 v2, v2, v2\n.LBB0_{n}:" for n in range(1, count)
        )
        source = listing(tmp_path, [STRIDE, ".LBB0_0:", *ifs, READ, "s_cbranch_vccz .LBB0_0"])
        tracemalloc.start()
        assert call("inspect_kernel", source=source)["kernel"]["bank_conflict"] == 32
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(2)
    assert peak(800) < 5 * peak(200)


TRANSPOSE = """
#define y int(__builtin_amdgcn_workitem_id_y())
extern "C" __attribute__((global)) void flip(float* data) {
  SHARED float tile[32][32];
  tile[y][t] = data[y * 32 + t];
  BARRIER;
  data[y * 32 + t] = tile[t][y];
}
"""


def test_the_workgroups_shape_decides_where_a_kernel_uses_y(tmp_path):
    source = str(listing_of(tmp_path, TRANSPOSE))
    without = call("report", source=source)
    assert without["kernels"][0]["bank_conflict"] is None
    assert "Give `workgroup`" in without["warnings"][0]
    # With 8 threads in x, a group of 32 lanes reads 8 rows of each of 4 columns.
    for shape, ways in {"32x32": 32, "8x32": 8}.items():
        assert (
            by_label(call("report", source=source, workgroup=shape))["flip"]["bank_conflict"]
            == ways
        )
        assert (
            max(row["ways"] for row in inspected(source, "flip", workgroup=shape)["lds_accesses"])
            == ways
        )


def test_where_published_models_disagree_the_reason_says_so(tmp_path):
    lines = ["v_and_b32 v1, 1, v0", "v_lshlrev_b32 v1, 7, v1", READ]
    (row,) = call("inspect_kernel", source=listing(tmp_path, lines, "gfx950"))["lds_accesses"]
    assert "disagree" in row["why_unknown"]


def test_no_padding_goes_inside_what_one_direct_load_writes(tmp_path):
    read = ["v_and_b32 v1, 15, v0", "v_lshlrev_b32 v1, 8, v1", "ds_read_b128 v[4:7], v1"]
    load = ["s_mov_b32 m0, 0", "global_load_lds_dwordx4 v2, s[4:5]", "s_waitcnt vmcnt(0)"]
    for lines, row_bytes in ((read, 256), ([*load, *read], 64 * 16)):
        (row,) = call("inspect_kernel", source=listing(tmp_path, lines, "gfx950"))["lds_accesses"]
        assert (row["ways"] > 1, row["padding"]["row_bytes"]) == (True, row_bytes)


def test_bare_instructions_are_a_kernel_without_figures(tmp_path):
    lines = ["global_load_dword v2, v0, s[4:5]", "v_add_f32 v3, v2, v3", "s_endpgm"]
    source = write(tmp_path / "pasted.s", "\n".join(lines))
    kernel = call("inspect_kernel", source=str(source), arch="gfx942")["kernel"]
    assert (kernel["hazards"], kernel["vgprs"]) == (1, None)


def test_a_kernel_that_only_calls_what_never_returns_is_a_stub(tmp_path):
    text = """
    static __attribute__((device, noinline, noreturn)) void refuse(float* out, int line) {
      *out = line; __builtin_trap();
    }
    template <int N> __attribute__((global)) void pick(float* out) {
      if (N > 1) refuse(out, N); else out[t] = 1;
    }
    template __attribute__((global)) void pick<1>(float*);
    template __attribute__((global)) void pick<2>(float*);
    """
    kernels = call("report", source=str(listing_of(tmp_path, text)))["kernels"]
    assert [one["label"] for one in kernels if one["code"].get("only_traps")] == ["pick<2>"]
