"""What bounds a main loop, and its schedule. The expected figures follow from the source."""

import pytest

from loop_kernels import inspected, listing_of, main_loop
from support import call

KERNELS = """
#define IN_ORDER __builtin_amdgcn_sched_barrier(0)
#define LOAD(v, k) asm volatile("global_load_dword %0, %1, off" : "=v"(v) : "v"(in + t + k))
#define WORK IN_ORDER; MFMA(1, 2, sum); IN_ORDER
#define WAIT asm volatile("s_waitcnt vmcnt(0)")
#define EACH(count) _Pragma("unroll") for(int k = 0; k < count; ++k)
#define BODY(name, lds, steps) KERNEL(name, 256) { SHARED float tile[lds]; f16 sum = 0; float x; \\
    tile[t] = in[t]; BARRIER; LOOP(i, n) { steps; } ((f16*)out)[t] = sum + tile[n]; }
BODY(alone, 16384, LOAD(x, 0); WAIT; WORK; WORK)
BODY(among_many, 256, LOAD(x, 0); WAIT; WORK; WORK)
BODY(busy, 256, WORK; EACH(40) asm volatile("v_exp_f32 %0, %0" : "+v"(x)))
#if BUNCHED
BODY(scheduled, 16384, WAIT; EACH(8) LOAD(x, k); EACH(8) { WORK; })
#else
BODY(scheduled, 16384, WAIT; EACH(8) { LOAD(x, k); WORK; })
#endif
KERNEL(recomputes, 256) {
    float sum = 0;
    LOOP(i, n) {
        int place;
        asm volatile("v_lshlrev_b32 %0, 2, %1" : "=v"(place) : "v"(t));
        asm volatile("ds_read_b32 %0, %1\\n s_waitcnt lgkmcnt(0)" : "+v"(sum) : "v"(place));
    }
    out[t] = sum;
}
"""


@pytest.fixture(scope="module")
def listings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bounds")
    return [listing_of(folder, KERNELS, f"-DBUNCHED={n}", name=f"side{n}") for n in (0, 1)]


def test_a_lone_wave_that_waits_is_bound_by_memory_and_many_by_the_matrix_unit(listings):
    alone, many = (main_loop(inspected(listings[0], name)) for name in ("alone", "among_many"))
    assert (alone["flops"], alone["memory_bytes"]) == (2 * (2 * 32 * 32 * 2), 4 * 64)
    assert (alone["bound_by"], many["bound_by"]) == ("memory", "matrix")
    assert alone["matrix_busy"] < 0.5 < many["matrix_busy"] == 1


def test_vector_instructions_count(listings):
    loop = main_loop(inspected(listings[0], "busy"))
    assert (loop["vector_cycles"], loop["bound_by"]) == (40 * 16, "vector")
    assert loop["matrix_busy"] == 64 / (40 * 16)


def test_bunched_loads_show_in_a_comparison_and_in_the_schedule(listings, tmp_path):
    spread, bunched = map(str, listings)
    (change,) = call("compare", before=spread, after=bunched)["changes"]
    assert "now bunched: 8 loads in a row, from 1" in change["note"]
    page = tmp_path / "schedule.html"
    answer = inspected(bunched, "scheduled", excerpt="schedule", against=spread, save=[str(page)])
    assert answer["excerpt"].splitlines()[:2] == ["before  . (L M)x8", "after   . L8 M8"]
    assert page.read_text().count('class="tick matrix"') == 3 * 8


def test_an_address_that_is_the_same_in_every_iteration_is_named(listings):
    answer = inspected(listings[0], "recomputes")
    assert main_loop(answer)["constant_addresses"]["example"].startswith("v_lshlrev_b32")
    assert "constant_addresses" not in main_loop(inspected(listings[0], "scheduled"))
