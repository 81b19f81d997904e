"""Races between waves and early matrix results, as a report finds them with no program."""

import json
import re

import pytest

from support import DATA, by_label, call, compile_device, edit, write

PROLOGUE = """
#define KERNEL extern "C" __attribute__((global, amdgpu_flat_work_group_size(256, 256))) void
#define LDS __attribute__((shared)) float row[256]; const int t = __builtin_amdgcn_workitem_id_x()
#define BARRIER asm volatile("s_barrier" ::: "memory")
#define WAIT asm volatile("s_waitcnt lgkmcnt(0)" ::: "memory")
#define WRITE asm volatile("ds_write_b32 %0, %1" :: "v"(unsigned(long(&row[t]))), "v"(t) : "memory")
using Halves = _Float16 __attribute__((ext_vector_type(4)));
using Floats = float __attribute__((ext_vector_type(4)));
"""
BODIES = {
    "sound": "WRITE; WAIT; BARRIER; out[t] = row[255 - t];",
    "no_barrier": "WRITE; WAIT; out[t] = row[255 - t];",
    "no_wait": "WRITE; BARRIER; out[t] = row[255 - t];",
    "by_data": "WRITE; WAIT; BARRIER; out[t] = row[int(out[t])];",
}
PRODUCT = """
KERNEL product(const Halves* in, Floats* out) {
  const Halves a = in[__builtin_amdgcn_workitem_id_x()];
  *out = __builtin_amdgcn_mfma_f32_16x16x16f16(a, a, Floats{}, 0, 0, 0) * 3.0f;
}
"""


def listing_of(folder, name, arch="gfx942", **bodies):
    kernels = (f"KERNEL {n}(float* out) {{ LDS; {body} }}\n" for n, body in bodies.items())
    source = write(folder / f"{name}.hip", PROLOGUE + ("".join(kernels) or PRODUCT))
    compile_device(source, folder / f"{name}.s", arch=arch)
    return folder / f"{name}.s"


@pytest.fixture(scope="module")
def listing(tmp_path_factory):
    return listing_of(tmp_path_factory.mktemp("races"), "all", **BODIES)


def examples_in(source, **arguments):
    findings = call("report", source=source, **arguments)["findings"]
    return [example for finding in findings for example in finding.get("examples", ())]


@pytest.mark.parametrize(
    ("name", "missing"),
    [("no_barrier", "s_barrier"), ("no_wait", "s_waitcnt lgkmcnt(0), before the barrier")],
)
def test_a_race_names_its_accesses_and_what_is_missing(listing, name, missing):
    (race,) = examples_in(listing, match=name)
    assert (race["kind"], race["certain"], race["missing_wait"]) == ("lds_race", True, missing)
    assert (race["load"][:8], race["use"][:7]) == ("ds_write", "ds_read")


def test_a_late_read_is_certain_only_in_a_wave_that_stores_something(tmp_path):
    body = 'WRITE; WAIT; BARRIER; float x = row[0]; asm volatile("" : "+v"(x)); WRITE; '
    bodies = {"by_all": f"{body}out[t] = x;", "by_the_first": f"{body}if(t < 2) out[t] = x;"}
    kernels = by_label(
        call("report", source=listing_of(tmp_path, "late", **bodies), workgroup="256")
    )
    assert [(kernels[n]["hazards"], kernels[n]["certain_hazards"]) for n in bodies] == [
        (1, 1),
        (1, 0),
    ]


def test_an_unknown_address_is_no_all_clear_and_fails_no_budget(listing, tmp_path):
    kernels = by_label(call("report", source=listing))
    searched = [(kernels[n]["hazards"], kernels[n]["races_searched"]) for n in ("sound", "by_data")]
    assert searched == [(0, True), (0, False)]
    assert "not ruled out" in str(call("report", source=listing, match="by_data")["warnings"])
    alone = listing_of(tmp_path, "alone", by_data=BODIES["by_data"])
    budget = write(tmp_path / "budget.toml", "[[rule]]\nname = '*'\nmax_hazards = 0\n")
    assert call("check_budget", source=alone, budget=budget)["verdict"] == "ok"


def test_taking_a_barrier_out_is_a_regression_unless_the_baseline_was_not_searched(tmp_path):
    before, after = (listing_of(tmp_path, n, k=BODIES[n]) for n in ("sound", "no_barrier"))
    assert call("compare", before=before, after=after)["verdict"] == "regression"
    as_released = call("report", source=before)
    del as_released["kernels"][0]["races_searched"]
    saved = write(tmp_path / "before.json", json.dumps(as_released))
    assert call("compare", before=saved, after=after)["verdict"] == "inconclusive"


def test_a_read_in_flight_at_a_barrier_races_on_later_gpus():
    races = examples_in(DATA / "faults/read-at-barrier.s")
    assert {(race["kind"], race["load"][:7]) for race in races} == {("lds_race", "ds_load")}


@pytest.mark.parametrize("arch", ["gfx90a", "gfx942", "gfx950"])
def test_a_matrix_result_needs_just_the_wait_states_that_the_compiler_gives(arch, tmp_path):
    listing = listing_of(tmp_path, "product", arch)
    matrix, pause = re.findall(r"\tv_mfma.*\n|\ts_nop \d+\n", listing.read_text())[-2:]
    edit(listing, matrix, f"\t;;#ASMSTART\n{matrix}\t;;#ASMEND\n")
    assert examples_in(listing) == []
    edit(listing, pause, f"\ts_nop {int(pause.split()[1]) - 1}\n")
    assert {(one["kind"], one["certain"]) for one in examples_in(listing)} == {
        ("wait_states", True)
    }
