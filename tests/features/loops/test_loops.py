"""The nest, the main loop's counts, waits and spills, and coalescing, against the source."""

import re

import pytest

from kernel_usage.isa.matrix_cycles import matrix_cycles
from loop_kernels import inspected, line_with, listing_of, main_loop
from support import PYPI_CLANG, by_label, call, need, run

KERNELS = """
KERNEL(persistent, 256) {
    LOOP(tile, stride) {
        f16 sum = 0;
        LOOP(i, n) { MFMA(in[t + i * 256], 1, sum); MFMA(2, 3, sum); }
        MFMA(4, 5, sum); MFMA(6, 7, sum); MFMA(8, 9, sum);
        ((f16*)out)[t + tile * 256] = sum;
    }
}
#define LOAD(v, i) asm volatile("global_load_dword %0, %1, off" : "=v"(v) : "v"(in + t + (i) * 256))
#define WORK(a) __builtin_amdgcn_sched_barrier(0); MFMA(a, 1, sum); MFMA(a, 2, sum); \\
    MFMA(a, 3, sum); __builtin_amdgcn_sched_barrier(0)
KERNEL(prefetched, 256) {
    f16 sum = 0; float now = 0, next = 0;
    LOOP(i, n) {
        asm volatile("s_waitcnt vmcnt(0)\\n v_mov_b32 %0, %1" : "=v"(now) : "v"(next));
        LOAD(next, i); WORK(now);
    }
    ((f16*)out)[t] = sum;
}
KERNEL(defeated, 256) {
    f16 sum = 0; float now = 0, next;
    LOOP(i, n) {
        LOAD(next, i); asm volatile("s_waitcnt vmcnt(0)"); WORK(now);
        asm volatile("v_mov_b32 %0, %1" : "=v"(now) : "v"(next));
    }
    ((f16*)out)[t] = sum;
}
KERNEL(waterfall, 64) {
    float sum = 0;
    LOOP(i, n) {
        auto buffer = __builtin_amdgcn_make_buffer_rsrc((void*)(in + table[t + i]), 0, 64, 0);
        sum += __builtin_amdgcn_raw_buffer_load_b32(buffer, 0, 0, 0); // each lane's own
        if(sum > 3) // they part
            out[t + i] = sum;
    }
}
#define HOLD(count) float held[count]; \\
    _Pragma("unroll") for(int k = 0; k < count; ++k) held[k] = ((volatile float*)in)[t + k * 1024]
#define EACH(count) _Pragma("unroll") for(int k = 0; k < count; ++k)
KERNEL(spills_outside, 1024) {
    LOOP(tile, stride) {
        HOLD(150); f16 sum = 0;
        LOOP(i, n) { MFMA(1, 2, sum); }
        EACH(150) ((volatile float*)out)[t + k * 1024] = held[k] * sum[k % 16];
    }
}
KERNEL(spills_inside, 1024) {
    HOLD(150);
    LOOP(i, n) { float x = in[i]; EACH(150) held[k] = held[k] * x + held[(k + 1) % 150]; }
    EACH(150) out[t + k * 1024] = held[k];
}
KERNEL(carried, 1024) {
    HOLD(150);
    LOOP(block, stride) {
        f16 sum = 0;
        LOOP(i, n) { f16 a = ((f16*)in)[t + i]; EACH(16) MFMA(a[k], 2, sum); }
        EACH(150) held[k] = held[k] * sum[k % 16] + 1;
    }
    EACH(150) out[t + k * 1024] = held[k];
}
"""
ROWS = {
    "row": ("in[t + i * 64]", 256),
    "wide": ("((f4*)in)[t + i * 64].x + ((f4*)in)[t + i * 64].w", 1024),
    "gaps": ("in[t * 2 + i]", 4),
    "same": ("in[(t >> 6) + i]", 4),
    "backwards": ("in[63 - t % 64 + i * 64]", 256),
    "swizzled": ("in[(t ^ 1) + i * 64]", 256),
    "tiled": ("in[(t / 8) * stride + t % 8 + i * 8]", 32),
    "columns": ("in[t * stride + i]", None),
    "gathered": ("in[((volatile int*)table)[0] * t + i]", None),
}


@pytest.fixture(scope="module")
def listing(tmp_path_factory):
    copies = (
        f"KERNEL(g_{name}, 128) {{ f1 s = 0; LOOP(i, n) {{ s = s * s + {load}; }} out[t] = s; }}\n"
        for name, (load, _) in ROWS.items()
    )
    folder = tmp_path_factory.mktemp("loops")
    return listing_of(folder, KERNELS + "".join(copies), "-gline-tables-only")


def innermost_loop(listing, kernel):
    """Its lines, by LLVM's own comments. It must be one block."""
    body = listing.read_text().split(f"\n{kernel}:")[1].split(".Lfunc_end")[0]
    start = body.index("This Inner Loop Header")
    lines = body[start : body.index("\n", body.index("s_cbranch", start))].splitlines()[1:]
    return [line.strip() for line in lines if re.match(r"\s+[a-z]", line)]


def test_the_main_loop_is_the_inner_one_though_the_outer_has_more_matrix_work(listing):
    answer = inspected(listing, "persistent", excerpt="loop")
    nest = [(one["depth"], one["is_main"], one["counts"]["matrix"]) for one in answer["loops"]]
    assert nest == [(1, False, 3), (2, True, 2)]
    main, lines = main_loop(answer), innermost_loop(listing, "persistent")
    assert sum(main["counts"].values()) == len(lines)
    assert main["counts"]["nops"] == sum(line.startswith("s_nop") for line in lines)
    assert (main["matrix_cycles"], main["lds_cycles"], main["bound_by"]) == (2 * 64, 0, "matrix")
    assert main["widths"] == {"global_loads": {"4": 1}}
    assert re.findall(r"(?m)^ *\d+  (\w+)", answer["excerpt"]) == [one.split()[0] for one in lines]


def test_labels_are_no_instructions(listing):
    answer = inspected(listing, "persistent", excerpt="start")
    body = listing.read_text().split("\npersistent:")[1].split(".section")[0]
    count = len(re.findall(r"(?m)^\s+[a-z]", body))
    assert answer["pressure"]["instructions"] == count
    assert answer["excerpt"].endswith(f"of {count} instructions)")


@pytest.mark.parametrize(
    ("kernel", "ago", "between", "problem"),
    [
        ("prefetched", 1, 3, None),
        ("defeated", 0, 0, "defeats_prefetch"),
        ("persistent", 0, 0, "waited_at_once"),
    ],
)
def test_a_wait_names_its_load_and_the_work_between(listing, kernel, ago, between, problem):
    (wait,) = (one for one in main_loop(inspected(listing, kernel))["waits"] if one["loads"])
    load = {
        "opcode": "global_load_dword",
        "count": 1,
        "iterations_ago": ago,
        "matrix_between": between,
    }
    assert (wait["loads"], wait.get("problem")) == ([load], problem)


def test_waterfall_loops_and_divergent_branches_have_their_lines(listing):
    answer = inspected(listing, "waterfall", source_lines=True)
    outer, inner = answer["loops"]
    assert [(one["is_main"], one["is_waterfall"]) for one in (outer, inner)] == [
        (True, False),
        (False, True),
    ]
    assert inner["location"].endswith(line_with(listing, "each lane's own"))
    (line,) = outer["divergent_lines"]
    assert line.endswith(line_with(listing, "they part"))


def test_spills_count_against_the_main_loop_only_where_they_lie_in_it(listing):
    kernels = by_label(call("report", source=str(listing)))
    inside = sum("Folded" in line for line in innermost_loop(listing, "spills_inside"))
    assert kernels["spills_inside"]["loop_spills"] == inside > 0
    assert kernels["spills_outside"]["loop_spills"] == 0 < kernels["spills_outside"]["vgpr_spill"]
    answer = inspected(listing, "spills_outside", source_lines=True)
    assert answer["spills_in_loops"]["loads"] > 0
    assert any(re.match("None of .* in the main loop", note) for note in answer["notes"])
    assert "No spill is in the main loop" in answer["advice"][0]


def test_what_an_outer_loop_carries_is_not_to_be_made_later(listing):
    answer = inspected(listing, "carried", source_lines=True)
    assert max(holder["idle"] for holder in answer["pressure"]["holders"]) < 4
    assert "make them after" not in " ".join(answer["advice"])


def test_bytes_in_a_row(listing):
    loads = {
        name: [
            row
            for row in inspected(listing, f"g_{name}")["global_accesses"]
            if row["in_main_loop"] and row["opcode"].startswith("global")
        ]
        for name in ROWS
    }
    found = {name: rows[-1]["contiguous_bytes"] for name, rows in loads.items()}
    assert found == {name: row for name, (_, row) in ROWS.items()}
    assert loads["gaps"][0]["flags"] == ["narrow", "scattered"]
    assert "flags" not in loads["wide"][0]
    rows = inspected(listing, "g_gathered")["global_accesses"]
    assert any("flat" in row.get("flags", ()) for row in rows)


@pytest.mark.parametrize("arch", ["gfx942", "gfx950"])
def test_matrix_cycles_are_those_of_llvms_schedule(arch):
    """Its passes take four cycles each. It has one cost for all the formats of f8f6f4."""
    shapes = {
        "mfma_f32_4x4x4_16b_f16": (4, 2, 2), "mfma_f32_16x16x16_f16": (4, 2, 2),
        "mfma_f32_32x32x8_bf16": (16, 2, 2), "mfma_f32_32x32x2_f32": (16, 1, 1),
        "mfma_f32_16x16x4_f32": (4, 1, 1), "mfma_f32_16x16x4_4b_f16": (16, 2, 2),
        "mfma_f32_32x32x16_fp8_bf8": (16, 2, 2), "mfma_i32_16x16x32_i8": (4, 2, 2),
        "mfma_f64_16x16x4_f64": (8, 2, 2), "mfma_f64_4x4x4_4b_f64": (2, 2, 2),
        "smfmac_f32_32x32x16_f16": (16, 2, 4),
    }  # fmt: skip
    if arch == "gfx950":
        shapes |= {"mfma_f32_16x16x32_f16": (4, 4, 4), "mfma_f32_32x32x16_bf16": (16, 4, 4)}
    lines = [
        f"v_{name} a[0:{d - 1}], v[0:{a - 1}], v[8:{7 + b}], {'v20' if name[0] == 's' else 0}"
        for name, (d, a, b) in shapes.items()
    ]
    table = run(need("llvm-mca-22"), "-mtriple=amdgcn", f"-mcpu={arch}", input="\n".join(lines))
    passes = re.findall(r"(?m)^ 1 +\d+ +(\d+)\.00 .* v_", table.stdout)
    assert [matrix_cycles(line, arch) for line in lines] == [4 * int(n) for n in passes]


def test_an_8_bit_operand_halves_the_rate_of_f8f6f4():
    text = "v_mfma_f32_16x16x128_f8f6f4 a[0:3], v[0:7], v[8:15], 0"
    endings = ("", " cbsz:4", " cbsz:1 blgp:2", " cbsz:4 blgp:2")
    assert [matrix_cycles(text + ending, "gfx950") for ending in endings] == [32, 32, 32, 16]


def test_a_binary_gives_what_its_listing_gives(listing, tmp_path):
    code_object = tmp_path / "loops.o"
    run(*PYPI_CLANG, "--target=amdgcn-amd-amdhsa", "-mcpu=gfx942", "-c", listing, "-o", code_object)
    need("llvm-objdump-22")
    ours, theirs = (inspected(source, "persistent") for source in (code_object, listing))
    assert main_loop(ours)["counts"] == main_loop(theirs)["counts"]
    assert ours["global_accesses"] == theirs["global_accesses"]
