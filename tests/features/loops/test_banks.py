"""Bank conflicts, against the addresses that the source itself gives and against measurements."""

import random
from collections import Counter

import pytest

from loop_kernels import inspected, line_with, listing_of, main_loop, reading
from support import by_label, call, cli, write


def rows(size):
    return [range(start, start + size) for start in range(0, 64, size)]


def both_halves(*groups):
    return [
        [lane + half for part in group for lane in part] for half in (0, 32) for group in groups
    ]


r = range
CROSSED = both_halves(
    [r(4), r(20, 24)], [r(4, 8), r(16, 20)], [r(8, 12), r(28, 32)], [r(12, 16), r(24, 28)]
)
WIDE = both_halves([r(4), r(12, 16), r(20, 28)], [r(4, 12), r(16, 20), r(28, 32)])
# The banks, and the groups of lanes, as they were measured: by GPU and by words a lane.
MEASURED = {
    "gfx942": {1: (32, rows(32)), 2: (32, rows(16)), 4: (32, CROSSED)},
    "gfx950": {2: (64, rows(32)), 4: (64, WIDE)},
    "gfx1100": {1: (32, rows(32)), 2: (32, rows(16)), 4: (32, CROSSED)},
    "gfx1201": {1: (32, rows(32)), 2: (32, rows(16)), 4: (32, rows(8))},
}


def ways_of(index, arch, words, threads=256, rounds=64):
    """From the expression, which reads the same in Python."""
    (banks, groups), code, most = MEASURED[arch][words], compile(index, "index", "eval"), 1
    for i in range(rounds if "i" in index else 1):
        elements = [eval(code, {"t": t, "i": i}) for t in range(threads)]
        for wave in range(0, threads, 64):
            for group in groups:
                asked = {elements[wave + n] * words + w for n in group for w in range(words)}
                most = max(most, *Counter(word % banks for word in asked).values())
    return most


def random_index(chance):
    def field():
        bits = f"((t >> {chance.randrange(6)}) & {chance.choice([1, 3, 7, 15, 31])})"
        return chance.choice([bits, bits, f"(t % {chance.choice([3, 5, 12, 16])})"])

    def term():
        part = chance.choice([field(), field(), f"({field()} ^ {field()})"])
        return f"{part} * {chance.choice([1, 2, 4, 8, 9, 16, 17, 32, 33, 36])}"

    advance = chance.choice(
        ["i", "i * 4", "(i & 1) * 512", f"(({field()} ^ i) & 7)", "((t + i) & 15)"]
    )
    return " + ".join([*(term() for _ in range(chance.randint(1, 2))), advance])


@pytest.mark.parametrize("arch", MEASURED)
@pytest.mark.thorough(beyond=2)
def test_random_index_expressions_give_the_ways_of_their_own_addresses(arch, tmp_path):
    chance = random.Random(arch)
    cases = {f"k{n}": (random_index(chance), chance.choice([*MEASURED[arch]])) for n in range(40)}
    text = "".join(reading(name, index, f"f{words}") for name, (index, words) in cases.items())
    kernels = by_label(call("report", source=str(listing_of(tmp_path, text, arch=arch))))
    found = {case: kernels[name]["bank_conflict"] for name, case in cases.items()}
    assert found == {(index, words): ways_of(index, arch, words) for index, words in found}
    assert len(set(found.values())) > 3


# ROCm/gfx950-gluon-tutorials, experiments/lds_throughput_validation: for each padding after
# 1,024 B, the ways, and the cycles of a ds_read_b128 with one wave and with four.
ON_AN_MI350 = {16: (2, 8, 32), 32: (2, 8, 32), 64: (2, 8, 32), 128: (4, 16, 64), 256: (8, 32, 128)}


def test_the_published_measurements_of_padding_on_gfx950(tmp_path):
    text = "".join(
        reading(
            f"p{padding}_{waves}",
            f"(t & 15) * {64 + padding // 16} + (t & 48) / 8 + t / 64 * 8 + i * 32",
            "f4",
            64 * waves,
        )
        for padding in ON_AN_MI350
        for waves in (1, 4)
    )
    listing = listing_of(tmp_path, text, arch="gfx950")
    for padding, measured in ON_AN_MI350.items():
        one, four = (inspected(listing, f"p{padding}_{waves}") for waves in (1, 4))
        cycles = [main_loop(answer)["lds_cycles"] for answer in (one, four)]
        assert (four["kernel"]["bank_conflict"], *cycles) == measured


SPECIAL = {
    "column": "(t & 31) * 32 + i",
    "broadcast": "i",
    "last_wave": "(t < 192 ? t : t * 4) + i",
    "wrapped": "(t * 16 + i) & 4095",
    "shifted": "t * 2 + stride + i",
    "gathered": "table[t] + i",
    "strided": "t * stride + i",
    "masked": "(t & stride) * 32 + i",
    "planar": "t * 32 + __builtin_amdgcn_workitem_id_y() + i",
}
OTHERS = """
KERNEL(paired, 64) { SHARED float tile[8192]; tile[t] = in[t]; BARRIER;
    out[t] = tile[t * 8] * tile[t * 8 + 3]; }
KERNEL(few_lanes, 64) { SHARED float tile[8192]; tile[t] = in[t]; BARRIER;
    if(t < 4) out[t] = tile[t * 32]; }
KERNEL(atomic, 64) { SHARED int tile[64];
    out[t] = __atomic_fetch_add(tile + t, n, __ATOMIC_RELAXED); }
KERNEL(unaligned, 64) { f4 v;
    asm volatile("ds_read_b128 %0, %1\\n s_waitcnt lgkmcnt(0)" : "=v"(v) : "v"(t * 1028));
    ((f4*)out)[t] = v; }
KERNEL(no_lds, 64) { out[t] = in[t]; }
KERNEL(only_outside, 64) { SHARED float tile[8192]; tile[t * 32] = in[t]; BARRIER; float sum = 0;
    LOOP(i, n) { sum = sum * sum + tile[t + i]; } out[t] = sum; }
"""


@pytest.fixture(scope="module")
def listing(tmp_path_factory):
    text = "".join(reading(name, index) for name, index in SPECIAL.items()) + OTHERS
    return listing_of(tmp_path_factory.mktemp("banks"), text, "-gline-tables-only")


def test_what_is_not_known_is_null_and_never_1(listing):
    kernels = by_label(call("report", source=str(listing)))
    assert {name: kernel["bank_conflict"] for name, kernel in kernels.items()} == {
        "column": 32,
        "broadcast": 1,
        "last_wave": 4,
        "wrapped": 16,
        "shifted": 2,
        "paired": 8,
        "few_lanes": 4,
        "only_outside": 1,
        **dict.fromkeys(
            ["gathered", "strided", "masked", "planar", "atomic", "unaligned", "no_lds"]
        ),
    }
    assert "not aligned" in inspected(listing, "unaligned")["lds_accesses"][0]["why_unknown"]


def test_a_conflict_has_its_line_and_a_padding_that_cures_it(listing):
    answer = inspected(listing, "column", source_lines=True)
    row = answer["lds_accesses"][0]
    assert (row["opcode"], row["ways"], row["in_main_loop"]) == ("ds_read_b32", 32, True)
    assert row["location"].endswith(line_with(listing, "in column."))
    assert (row["padding"]["elements"], row["padding"]["row_elements"]) == (1, 32)
    assert ways_of("(t & 31) * 33 + i", "gfx942", 1) == 1
    (finding,) = (one for one in answer["findings"] if one["kind"] == "bank_conflict")
    assert "4 B after every 128 B" in finding["advice"]


TWO_WAYS = """KERNEL(two_ways, 64) {
    SHARED f4 tile[64 * (8 + PAD)];
    f4 sum = 0;
    LOOP(i, n) {
        tile[AT(t / 8, t % 8)] = sum + in[i];
        BARRIER;
        sum += tile[AT(t, 0)] * tile[AT(t, 3)];
        BARRIER;
    }
    ((f4*)out)[t] = sum;
}
#undef AT"""


def test_each_layout_that_is_offered_cures_all_accesses_when_it_is_built(tmp_path):
    def built(padding=0, rows=1):
        place = f"#define AT(r, c) ((r) * (8 + PAD) + ((c) ^ (r) % {rows}))\n"
        listing = listing_of(tmp_path, place + TWO_WAYS, f"-DPAD={padding}")
        return inspected(listing, "two_ways")

    plain = built()
    padding, swizzle = (plain["lds_accesses"][0][name] for name in ("padding", "swizzle"))
    assert (padding["row_elements"], swizzle["row_elements"], swizzle["piece_elements"]) == (
        32,
        32,
        4,
    )
    padded = built(padding=padding["elements"] // 4)["kernel"]
    assert padded["lds_size"] == plain["kernel"]["lds_size"] + padding["lds_added"]
    assert (plain["kernel"]["bank_conflict"], padded["bank_conflict"]) == (8, 1)
    assert padded["occupancy"] == padding["occupancy"]
    assert built(rows=swizzle["rows"])["kernel"]["bank_conflict"] == 1


def test_a_stated_shape_of_the_workgroup_places_y(tmp_path, clang):
    kernel = """kernel __attribute__((reqd_work_group_size(16, 16, 1))) void turn(global float* p) {
        local float tile[16][16];
        int x = __builtin_amdgcn_workitem_id_x(), y = __builtin_amdgcn_workitem_id_y();
        tile[y][x] = p[y * 16 + x];
        __builtin_amdgcn_s_barrier();
        p[y * 16 + x] = tile[x][y];
    }"""
    source = write(tmp_path / "turn.cl", kernel)
    answer = call("analyze", target=str(source), local=True, compiler=clang, arch="gfx942")
    expected = ways_of("t % 16 * 16 + t // 16", "gfx942", 1)
    assert answer["kernels"][0]["bank_conflict"] == expected == 8


def test_transposed_reads_and_disputed_ones_on_gfx950(tmp_path):
    text = """KERNEL(transposed, 64) { f2 v;
        asm volatile("ds_read_b64_tr_b16 %0, %1\\n s_waitcnt lgkmcnt(0)" : "=v"(v) : "v"(t * 32));
        ((f2*)out)[t] = v; }"""
    text += reading("agreed", "t + i") + reading("disputed", "(t & 1) * 32 + i")
    kernels = by_label(call("report", source=str(listing_of(tmp_path, text, arch="gfx950"))))
    found = [kernels[name]["bank_conflict"] for name in ("transposed", "agreed", "disputed")]
    assert found == [ways_of("t * 4", "gfx950", 2), 1, None]


def test_the_figures_serve_where_sort_budgets_and_verdicts(listing, tmp_path):
    chosen = call("report", source=str(listing), where="bank_conflict > 8", sort="-bank_conflict")
    assert [kernel["label"] for kernel in chosen["kernels"]] == ["column", "wrapped"]

    padded, bare = (
        listing_of(
            tmp_path,
            reading("k", f"t * {row} + i") + "KERNEL(plain, 64) { out[t] = 1; }",
            name=f"r{row}",
        )
        for row in (33, 32)
    )
    comparison = call("compare", before=str(padded), after=str(bare))
    assert comparison["verdict"] == "regression"
    assert comparison["changes"][0]["figures"]["bank_conflict"] == [1, 32]
    cured = call("compare", before=str(bare), after=str(padded))
    assert (cured["verdict"], cured["changes"][0]["status"]) == ("ok", "improved")

    budget = write(
        tmp_path / "budget.toml",
        "format = 2\n[[rule]]\nmax_bank_conflict = 1\nmax_loop_spills = 0\n",
    )
    unknown = listing_of(tmp_path, reading("k", "table[t] + i"), name="unknown")
    statuses = [
        cli("check-budget", one, "--budget", budget).returncode for one in (padded, bare, unknown)
    ]
    assert statuses == [0, 1, 2]


def test_a_saved_report_keeps_them(listing, tmp_path):
    call("report", source=str(listing), save=[str(tmp_path / "saved.json")])
    assert (
        by_label(call("report", source=str(tmp_path / "saved.json")))["column"]["bank_conflict"]
        == 32
    )
