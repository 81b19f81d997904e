import re

import pytest

from kernel_usage.isa.hazards import paths as hazard_paths
from kernel_usage.parse.amd.assembly import function_texts, parse_assembly
from support import DATA, compile_device, need, run

ARCHS = ["gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1201"]
LOAD = "global_load_dword v1, v[2:3], off"
OTHER_LOAD = "global_load_dword v9, v[2:3], off"
STORE = "global_store_dword v[2:3], v8, off"
LDS_LOAD = "ds_read_b32 v1, v2"
INTO_LDS = "s_mov_b64 s[0:1], src_shared_base"
USE = "v_add_f32 v4, v1, v1"
WAIT = "s_waitcnt vmcnt(0)"
NONE, POSSIBLE, CERTAIN, UNKNOWN = (0, 0), (1, 0), (1, 1), (None, None)


def compiled(tmp_path, arch, *flags, source="hazards.hip", compiler="clang++-22"):
    compile_device(DATA / source, tmp_path / "k.s", *flags, compiler=[need(compiler)], arch=arch)
    return (tmp_path / "k.s").read_text()


def without_comments(text):
    return re.sub(r"[ \t]*;.*", "", text)


def by_symbol(text):
    return {kernel.kernel: kernel for kernel in parse_assembly(text)}


def written(*lines, arch="gfx942"):
    """A kernel of these lines. It has no comments, so each of its loads is followed."""
    target = f'.amdgcn_target "amdgcn-amd-amdhsa--{arch}"' if arch else ""
    text = "\n".join([target, "k:", *lines, "s_endpgm", ".amdhsa_kernel k", ".end_amdhsa_kernel"])
    return by_symbol(text)["k"]


def counts(kernel):
    return kernel.hazards, kernel.certain_hazards


@pytest.mark.parametrize("arch", ARCHS)
def test_each_kind_of_mistake_is_found_on_each_generation(arch, tmp_path):
    kernels = by_symbol(compiled(tmp_path, arch, "-DALL_KERNELS"))
    assert {name: counts(kernel) for name, kernel in kernels.items()} == {
        "tile": (0, 0),
        "never_waits": (4, 4),
        "waits_for_the_wrong_counter": (4, 4),
        "waits_for_lds": (0, 0),
        "waits_in_one_branch": (4, 0),
        "waits_in_both_branches": (0, 0),
        "calls": (4, 4),
    }
    assert "copy_too_early" in kernels["calls"].code["hazards"][0]["callee"]


@pytest.mark.parametrize("compiler", ["clang++-19", "clang++-22"])
def test_the_registers_that_the_compiler_spills_before_the_wait_are_counted(compiler, tmp_path):
    text = compiled(tmp_path, "gfx942", "-DTILE=40", compiler=compiler)
    before_the_wait = text.partition(";;#ASMSTART\n\ts_waitcnt")[0]
    ranges = re.findall(r"scratch_store_dwordx4 off, v\[(\d+):(\d+)\].*Spill", before_the_wait)
    spilled = {number for first, last in ranges for number in range(int(first), int(last) + 1)}
    kernel = by_symbol(text)["tile"]
    assert spilled
    assert counts(kernel) == (len(spilled), len(spilled))
    first = kernel.code["hazards"][0]
    assert (first["action"], first["certain"]) == ("spilled", True)
    assert first["load"].startswith(f"global_load_dwordx4 {first['registers']}")
    assert first["use"].startswith(f"scratch_store_dwordx4 off, {first['registers']}")


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("source", ["kernels.hip", "loops.hip"])
def test_the_compilers_own_loads_raise_no_alarm(source, arch, tmp_path):
    kernels = parse_assembly(without_comments(compiled(tmp_path, arch, source=source)))
    assert {kernel.hazards for kernel in kernels} == {0}


@pytest.mark.parametrize("arch", ARCHS)
def test_the_compilers_counts_are_just_enough(arch, tmp_path):
    text = without_comments(compiled(tmp_path, arch, "-DORDINARY_LOADS"))
    body = function_texts(text)["ordinary"]
    waits = list(re.finditer(r"(?:vmcnt\(|lgkmcnt\(|s_wait_(?:load|ds)cnt 0x)(\w+)", body))
    assert len(waits) >= 12
    assert by_symbol(text)["ordinary"].hazards == 0
    for wait in waits:
        count = int(wait[1], 16 if "0x" in wait[0] else 10) + 1
        spelt = f"{count:x}" if "0x" in wait[0] else str(count)
        loosened = text.replace(body, body[: wait.start(1)] + spelt + body[wait.end(1) :])
        assert by_symbol(loosened)["ordinary"].hazards, wait[0]


@pytest.mark.parametrize("arch", ["gfx942", "gfx1030", "gfx1100"])
def test_a_wait_given_as_a_number_means_what_the_assembler_says(arch):
    waits = [f"s_waitcnt {name}({n})" for name in ("vmcnt", "lgkmcnt") for n in (0, 1, 2, 14)]
    waits += ["s_waitcnt vmcnt(17)", "s_waitcnt vmcnt(18)", "s_waitcnt expcnt(0)"]
    assembler = [need("llvm-mc-22"), "-triple=amdgcn", f"-mcpu={arch}", "-show-encoding"]
    listing = run(*assembler, input="\n".join(waits)).stdout
    encodings = re.findall(r"encoding: \[0x(..),0x(..),", listing)
    for wait, (low, high) in zip(waits, encodings, strict=True):
        for before in (
            [LOAD, OTHER_LOAD],
            [LOAD, *[OTHER_LOAD] * 17],
            [LDS_LOAD, "ds_write_b32 v2, v8"],
        ):
            named = written(*before, wait, USE, arch=arch)
            numbered = written(*before, f"s_waitcnt 0x{high}{low}", USE, arch=arch)
            assert counts(named) == counts(numbered) != UNKNOWN


@pytest.mark.parametrize(
    ("arch", "lines", "expected"),
    [
        ("gfx942", [LOAD, "v_mov_b32 v1, 0"], CERTAIN),
        ("gfx942", [LOAD, "v_mov_b32 v2, 0"], NONE),
        ("gfx942", ["global_load_dword a1, v[2:3], off", USE], NONE),
        ("gfx942", ["global_load_dword acc1, v[2:3], off", "v_accvgpr_read_b32 v0, a1"], CERTAIN),
        ("gfx942", [LOAD, STORE, "s_waitcnt vmcnt(1)", USE], NONE),
        ("gfx1030", [LOAD, STORE, "s_waitcnt vmcnt(1)", USE], CERTAIN),
        ("gfx1030", [LOAD, "s_waitcnt_vmcnt null, 0x0", USE], NONE),
        ("gfx1030", [LOAD, "s_waitcnt_vscnt null, 0x0", USE], CERTAIN),
        ("gfx1201", [LOAD, "s_wait_loadcnt_dscnt 0x1", USE], NONE),
        ("gfx1201", [LOAD, "s_wait_loadcnt_dscnt 0x100", USE], CERTAIN),
        ("gfx1201", [LDS_LOAD, "s_wait_storecnt_dscnt 0x100", USE], NONE),
        ("gfx12-generic", [LDS_LOAD, "s_wait_kmcnt 0x0", USE], CERTAIN),
        # A load into LDS fills no register, but is counted.
        ("gfx942", ["buffer_load_dword v1, s[0:3], 0 offen lds", USE], NONE),
        ("gfx942", [LOAD, "global_load_lds_dword v[2:3], off", "s_waitcnt vmcnt(1)", USE], NONE),
        ("gfx942", ["global_atomic_add v1, v[2:3], v8, off sc0", USE], CERTAIN),
        ("gfx942", ["buffer_atomic_add v1, v2, s[0:3], 0 offen", USE], NONE),
        # Scalar loads share the counter of LDS, but finish in any order.
        ("gfx942", [LDS_LOAD, "s_load_dword s8, s[0:1], 0", "s_waitcnt lgkmcnt(1)", USE], CERTAIN),
        ("gfx942", ["s_load_dword s8, s[0:1], 0", "v_mov_b32 v0, s8"], CERTAIN),
        ("gfx942", ["s_memtime s[8:9]", "v_mov_b32 v0, s8"], CERTAIN),
        ("gfx942", ["s_atomic_add s8, s[0:1], 0 glc", "v_mov_b32 v0, s8"], CERTAIN),
        ("gfx942", ["s_atomic_add s8, s[0:1], 0", "v_mov_b32 v0, s8"], NONE),
        ("gfx942", [LOAD, "s_waitcnt (0)", USE], NONE),
        ("gfx942", [LOAD, "flat_load_dword v9, v[2:3]", "s_waitcnt vmcnt(1)", USE], POSSIBLE),
        ("gfx942", [INTO_LDS, "flat_load_dword v1, v[2:3]", WAIT, USE], POSSIBLE),
        ("gfx942", ["flat_load_dword v1, v[2:3]", WAIT, USE], NONE),
        ("gfx942", ["flat_load_dword v1, v[2:3]", USE], CERTAIN),
        ("gfx942", [LOAD, *[STORE] * 62, USE], CERTAIN),
        ("gfx942", [LOAD, *[STORE] * 63, USE], NONE),  # the counter holds no more
        # Two loads into one register land in order only if they take the same way.
        ("gfx942", [LOAD, LOAD, WAIT, USE], NONE),
        ("gfx1201", [LOAD, LOAD], POSSIBLE),
        ("gfx942", [LOAD, LDS_LOAD], CERTAIN),
        ("gfx942", [LOAD, "global_load_dword v1, v1, s[0:1]"], CERTAIN),
        ("gfx942", ["ds_read_u16_d16 v1, v2", "global_load_short_d16_hi v1, v[2:3], off"], NONE),
        # From gfx11 on, a load into one half writes the whole register.
        ("gfx1100", ["ds_load_u16_d16 v1, v2", "global_load_d16_hi_b16 v1, v[2:3], off"], CERTAIN),
        ("gfx1100", ["ds_load_u16_d16 v1, v2", "v_mov_b16 v4.l, v1.h"], CERTAIN),
        ("gfx1100", ["ds_load_u16_d16 v1, v2", "v_mov_b16 v4.l, v1.l"], CERTAIN),
        ("gfx942", [LOAD, "s_xor_b64 exec, exec, s[0:1]", "v_mov_b32 v1, 0"], POSSIBLE),
        ("gfx942", [LOAD, "s_swappc_b64 s[30:31], s[0:1]", USE], NONE),
        ("gfx942", [LOAD, "s_setpc_b64 s[30:31]"], POSSIBLE),
        # People spell as they like.
        ("gfx942", ["GLOBAL_LOAD_DWORD v[ 3-2 : 1 ], v[2:3], off", USE], CERTAIN),
        ("gfx942", [LOAD, OTHER_LOAD, "S_WAITCNT lgkmcnt(0) & vmcnt( 2*1-1 )", USE], NONE),
        # What cannot be read is no all-clear, and no alarm.
        ("gfx942", [LOAD, "s_waitcnt vmcnt(PENDING)", USE], UNKNOWN),
        ("gfx942", [LOAD, "my_wait_macro", USE], UNKNOWN),
        ("gfx942", ["global_load_dword v[result], v[2:3], off", USE], UNKNOWN),
        ("gfx942", [LOAD, ".rept 2", STORE, ".endr", "s_waitcnt vmcnt(2)", USE], UNKNOWN),
        (None, [LOAD, USE], UNKNOWN),
    ],
)
def test_the_rules_of_the_counters(arch, lines, expected):
    assert counts(written(*lines, arch=arch)) == expected


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100", "gfx1201"])
@pytest.mark.parametrize("load", [LOAD, LDS_LOAD])
def test_the_wait_that_is_named_as_missing_is_just_enough(load, arch):
    before = [load, OTHER_LOAD, STORE, "ds_write_b32 v2, v8"]
    wait = written(*before, USE, arch=arch).code["hazards"][0]["missing_wait"]
    looser = re.sub(r"\d+", lambda count: str(int(count[0]) + 1), wait)
    assert counts(written(*before, wait, USE, arch=arch)) == NONE
    assert counts(written(*before, looser, USE, arch=arch)) == CERTAIN


TEST, BRANCH = "s_cmp_eq_u32 s4, 0", "s_cbranch_scc1"


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        pytest.param([f"{BRANCH} a", LOAD, "a:", USE], CERTAIN, id="no path from the load escapes"),
        pytest.param([LOAD, f"{BRANCH} a", USE, "a:"], CERTAIN, id="no path to the use escapes"),
        pytest.param(["a:", USE, LOAD, f"{BRANCH} a"], POSSIBLE, id="round a loop"),
        pytest.param(["a:", WAIT, USE, LOAD, f"{BRANCH} a"], NONE, id="a pipelined loop"),
        pytest.param(["a:", LOAD, f"{BRANCH} a", USE], CERTAIN, id="after a loop"),
        pytest.param(
            [LOAD, f"{BRANCH} a", STORE, "a:", "s_waitcnt vmcnt(1)", USE],
            POSSIBLE,
            id="a count that is right on one path",
        ),
        pytest.param(
            [TEST, f"{BRANCH} a", LOAD, "a:", TEST, f"{BRANCH} b", WAIT, "b:", USE],
            NONE,
            id="one condition for the load and the wait",
        ),
        pytest.param(
            [
                TEST,
                f"{BRANCH} a",
                LOAD,
                "a:",
                "s_mov_b32 s4, s5",
                TEST,
                f"{BRANCH} b",
                WAIT,
                "b:",
                USE,
            ],
            POSSIBLE,
            id="the condition changes",
        ),
        pytest.param(
            [
                LOAD,
                "s_and_b64 s[0:1], exec, vcc",
                "s_mov_b64 exec, s[0:1]",
                "s_cbranch_execz a",
                WAIT,
                "a:",
                USE,
            ],
            POSSIBLE,
            id="a wait that no lane may reach",
        ),
    ],
)
def test_what_is_certain_and_what_depends_on_the_path(lines, expected):
    assert counts(written(*lines)) == expected


def test_a_search_that_runs_out_of_steps_is_no_all_clear(monkeypatch):
    lines = [LOAD, *(f"{BRANCH} a{n}\n{STORE}\na{n}:" for n in range(60)), WAIT, USE]
    assert counts(written(*lines)) == NONE
    monkeypatch.setattr(hazard_paths, "_LEAST_STEPS", 0)
    monkeypatch.setattr(hazard_paths, "_STEPS_FOR_EACH_INSTRUCTION", 1)
    assert counts(written(*lines)) == UNKNOWN
