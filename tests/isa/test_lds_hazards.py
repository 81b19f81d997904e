"""Reads of LDS while a load straight into LDS is in flight."""

import re

import pytest

from support import by_label, call, compile_device, need, write

PROLOGUE = """
#define KERNEL extern "C" __attribute__((global, amdgpu_flat_work_group_size(64, 64))) void
#define LANE __builtin_amdgcn_workitem_id_x()
#define DEVICE __attribute__((device, always_inline)) inline
using Shared = __attribute__((address_space(3))) float;
DEVICE void fetch(const float* from, float* to) {
    asm volatile("s_mov_b32 m0, %1\\n s_nop 0\\n global_load_lds_dword %0, off"
                 :: "v"(from + LANE), "s"((unsigned)(long)(Shared*)to) : "memory");
}
#define WAIT(n) asm volatile("s_waitcnt vmcnt(" #n ")" ::: "memory")
#define TILES __attribute__((shared)) float tile[2][64]; tile[1][LANE] = 0
"""
DOUBLE_BUFFER = """
    fetch(in, tile[0]);
    float sum = 0;
    _Pragma("nounroll") for (int k = 0; k < n; ++k) {
        fetch(in + 64 * k, tile[~k & 1]);
        WAIT(%d);
        sum += tile[k & 1][63 - LANE];
    }
    WAIT(0);
    out[LANE] = sum;
"""
CASES = {
    "never_waits": ("fetch(in, tile[0]); out[LANE] = tile[0][63 - LANE];", 1),
    "waits": ("fetch(in, tile[0]); WAIT(0); out[LANE] = tile[0][63 - LANE];", 0),
    "reads_the_other_buffer": ("fetch(in, tile[0]); out[LANE] = tile[1][63 - LANE];", 0),
    "waits_for_the_first_of_two": (
        "fetch(in, tile[0]); fetch(in, tile[1]); WAIT(1); out[LANE] = tile[0][63 - LANE];",
        0,
    ),
    "reads_the_second_of_two": (
        "fetch(in, tile[0]); fetch(in, tile[1]); WAIT(1); out[LANE] = tile[1][63 - LANE];",
        1,
    ),
    "double_buffer": (DOUBLE_BUFFER % 1, 0),
    "double_buffer_one_short": (DOUBLE_BUFFER % 2, 1),
    "reads_where_the_data_says": (
        "fetch(in, tile[0]); fetch(in, tile[1]); WAIT(1); out[LANE] = tile[0][n];",
        None,
    ),
}


@pytest.fixture(scope="module", params=["gfx942", "gfx950"])
def listing(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lds")
    kernels = [
        f"KERNEL {name}(const float* in, float* out, int n) {{ TILES; {body} }}"
        for name, (body, _) in CASES.items()
    ]
    source = write(folder / "k.hip", "\n".join([PROLOGUE, *kernels]))
    compile_device(source, folder / "k.s", compiler=[need("clang++-22")], arch=request.param)
    return folder / "k.s"


def test_only_a_read_of_what_is_on_its_way_is_a_hazard(listing):
    kernels = by_label(call("report", source=listing))
    assert {name: row["hazards"] for name, row in kernels.items()} == {
        name: expected for name, (_, expected) in CASES.items()
    }
    assert kernels["never_waits"]["certain_hazards"] == 1


def test_the_answer_names_the_load_the_read_and_the_wait(listing):
    finding = call("report", source=listing, match="reads_the_second_of_two")["findings"][0]
    (example,) = finding["examples"]
    assert re.match(r"global_load_lds_dword .*", example["load"])
    assert example["use"].startswith("ds_read_b32")
    assert example["missing_wait"] == "s_waitcnt vmcnt(0)"


def test_an_address_that_is_not_known_passes_no_budget(listing, tmp_path):
    budget = write(tmp_path / "budget.toml", "[[rule]]\nname = '*data*'\nmax_hazards = 0\n")
    answer = call("check_budget", source=listing, budget=budget)
    assert answer["verdict"] == "inconclusive"
    warnings = call("report", source=listing, match="where_the_data_says")["warnings"]
    assert any("addresses are not known" in warning for warning in warnings)
