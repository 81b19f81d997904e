"""A batch must give each unit exactly what the compiler gives it alone."""

import os
import re
import shutil
from pathlib import Path

import pytest

from batch_checks import alone, assert_as_alone, batch_sizes, build, instructions
from batch_traps import LAUNCH, TRAPS, UNITS, Trap, add_group, own_code
from support import (
    SAMPLE,
    analyze,
    append,
    call,
    cli,
    compiler_says,
    edit,
    figures,
    need,
    script,
    write,
)


@pytest.fixture(scope="module")
def trapped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traps")
    project = shutil.copytree(SAMPLE, folder / "project")
    sources = {name: add_group(project, name, trap) for name, trap in TRAPS.items()}
    built = build(project, env={**os.environ, "KERNEL_USAGE_HOME": str(folder / "home")})
    built.sources = sources
    return built


@pytest.mark.parametrize("name", TRAPS)
def test_no_unit_changes_another(name, trapped):
    assert_as_alone(trapped, trapped.sources[name])
    # It is the look at each unit that has to find these, and not the check by a witness.
    assert trapped.answer["complete"]
    assert "other code in a batch" not in str(trapped.answer["warnings"])
    refused = set(re.findall(rf"/({name}_\d+)\.cpp is not batched", trapped.log))
    batched = set(re.findall(rf"/({name}_\d+)", "".join(re.findall("a batch of.*", trapped.log))))
    is_witness_too = TRAPS[name].alone == UNITS
    assert len(batched - refused) == UNITS - TRAPS[name].alone + is_witness_too


@pytest.mark.parametrize(
    "name",
    [
        "leaked_macro",
        "macro_before_include",
        "pragma",
        "specialisation",
        "overload",
        "inlining",
        "lds_layout",
        "host_takes_an_address",
        "address_taken_for_host_and_device",
        "function_pointer",
        "counter",
    ],
)
@pytest.mark.thorough
def test_the_trap_is_real(name, trapped, tmp_path):
    """Included into one file, these units compile without an error, but to other code."""
    sources = trapped.sources[name]
    together = write(tmp_path / "all.cpp", "".join(f'#include "{path}"\n' for path in sources))
    remarks, assembly = alone(together)
    each = [alone(source) for source in sources]
    expected = compiler_says("".join(remarks for remarks, _ in each))
    their_instructions = set(instructions("".join(assembly for _, assembly in each)))
    assert (compiler_says(remarks), set(instructions(assembly))) != (expected, their_instructions)


@pytest.mark.thorough
def test_an_older_clang_and_the_cache_of_each_unit(project):
    sources = add_group(project, "plain", TRAPS["same_kernel"])
    built = build(project, compiler=need("clang++-19"))
    assert (batch_sizes(built.log), "is not batched" in built.log) == ([UNITS], False)
    assert_as_alone(built, sources, "clang++-19")
    from_the_log = call("report", source=built.answer["log"], arch="gfx942")
    assert figures(from_the_log["kernels"]) == figures(built.answer["kernels"])
    append(sources[3], own_code(LAUNCH, "plain", 50))
    units = build(project, compiler=need("clang++-19")).answer["units"]
    assert (units["compiled"], units["reused"]) == (1, UNITS - 1)


def test_units_of_different_shapes_are_not_worth_a_batch(project):
    add_group(project, "shapes", Trap(each=LAUNCH.replace("{n}", "{number}")))
    built = build(project)
    assert (batch_sizes(built.log), built.answer["total"]) == ([], UNITS)


def test_only_the_units_whose_ir_changed_are_generated_again(project):
    shared = """template <int N> __device__ int extra()
        { asm volatile("s_nop 1"); if constexpr(N == 4) return 111; return 0; }"""
    sources = add_group(project, "edited", Trap(shared=shared, extra="extra<N>()"))
    build(project)
    header = project / "traps/edited.hpp"
    edit(header, "111", "22222")
    edit(header, "#pragma once\n", "#pragma once\nstruct Unused;\n")
    edit(project / "include/mini_tile/launch.hpp", "#pragma once\n", "#pragma once\n\n")
    built = build(project)
    skipped = re.findall(r"edited_(\d+)\.cpp has the same IR", built.log)
    assert sorted(skipped) == ["01", "02", "03", "05"]  # 00 was the witness, and has no digest
    assert_as_alone(built, sources)


@pytest.mark.thorough
def test_the_switch_takes_nothing_from_a_batch(project):
    add_group(project, "plain", Trap())
    assert batch_sizes(build(project).log) == [UNITS]
    built = build(project, "--no-batches")
    assert (batch_sizes(built.log), "-include-pch" in built.log) == ([], False)
    # Only the witness was compiled plainly.
    assert built.answer["units"] == {"total": UNITS, "compiled": 5, "reused": 1, "failed": 0}
    assert build(project, "--no-batches").answer["units"]["compiled"] == 0


def test_a_precompiled_header_does_not_fold_what_its_host_code_sets(project):
    shared = "static __attribute__((constant)) int level; inline void* at() { return &level; }"
    trap = Trap(shared, extra="(level ? a.in[level] * a.in[2 * level] : 0)")
    sources = add_group(project, "set", trap._replace(each=LAUNCH.replace("{n}", "{number}")))
    built = build(project)
    assert (batch_sizes(built.log), "-emit-pch" in built.log) == ([], True)
    assert_as_alone(built, sources)


@pytest.mark.thorough
def test_units_whose_host_code_is_the_work_are_not_batched(project):
    shared = "constexpr long spin(long n) { long s = 0; while(n--) s += n % 7; return s; }"
    trap = Trap(shared, each="static_assert({name}::spin(400000 + {n}));\n" + LAUNCH)
    sources = add_group(project, "hosted", trap, units=8)
    built = build(project, "--extra-flags=-fconstexpr-steps=99999999")
    assert (batch_sizes(built.log), built.answer["total"]) == ([], len(sources))
    assert "to list such a unit takes about as long as to compile it" in built.log


def driver_with_front_end(folder, clang, for_a_batch):
    """A compiler whose driver names a script as its front end, which acts on a batch's text."""
    real = Path(clang).resolve()
    for tool in ("llvm-link", "llvm-dis"):
        (folder / tool).symlink_to(real.with_name(tool))
    acting = f'for last; do :; done; case "$last" in *batch.hipi) {for_a_batch};; esac'
    front_end = script(folder / "front-end", f'{acting}\nexec {real} "$@"')
    listing = f'{clang} "$@" 2>&1 | sed \'s|^ "[^"]*" "-cc1"| "{front_end}" "-cc1"|\'; exit'
    return script(folder / "clang++", f'case "$*" in *-###) {listing};; esac\nexec {clang} "$@"')


def test_a_witness_finds_what_no_rule_does_and_takes_back_earlier_batches(project, tmp_path, clang):
    """The front end goes wrong from the second batch on."""
    seen = tmp_path / "seen"
    spoiling = f'[ -e {seen} ] && sed -i "s/tile\\[8\\]/tile[9]/" "$last"; touch {seen}'
    sources = add_group(project, "late", Trap(), units=40)
    built = build(project, "--jobs=1", compiler=driver_with_front_end(tmp_path, clang, spoiling))
    assert "other code in a batch" in built.answer["warnings"][0]
    assert [len(built.by_unit[source.name]) for source in sources] == [1] * 40
    assert {kernel["lds_size"] for kernel in built.answer["kernels"]} == {4 * 8}
    assert built.answer["units"] == {"total": 40, "compiled": 40, "reused": 0, "failed": 0}
    assert batch_sizes(built.log) == [20, 20]
    plain_compiles = set(re.findall(r"running .*unit\.s \S+/(late_\d+)\.cpp", built.log))
    assert len(plain_compiles) == 40
    assert len(call("report", source=built.answer["log"], arch="gfx942")["kernels"]) == 40


def test_a_batch_that_fails_is_split_until_the_cause_stands_alone(project):
    trap = Trap(size="N == 13 ? -1 : 8")
    sources = add_group(project, "split", trap, units=18)
    built = build(project)
    assert (built.answer["total"], built.answer["units"]["failed"]) == (17, 1)
    assert built.answer["errors"][0].startswith("split_13.cpp: ")
    assert "batch.hipi" not in built.answer["errors"][0]
    assert batch_sizes(built.log)[:3] == [18, 8, 10]
    assert_as_alone(built, sources[:2])


@pytest.mark.parametrize("end", ["kill -9 $$", "sleep 600"], ids=["killed", "endless"])
@pytest.mark.thorough(but=["killed"])
def test_a_batch_that_is_killed_or_runs_too_long_is_split(end, project, tmp_path, clang):
    is_large = '[ "$(grep -c "^template const" "$last")" -gt 6 ]'
    driver = driver_with_front_end(tmp_path, clang, f"{is_large} && {end}")
    add_group(project, "large", Trap(), units=10)
    built = build(project, "--unit-timeout=3", compiler=driver)
    assert (built.answer["total"], built.answer["complete"]) == (10, True)
    assert batch_sizes(built.log) == [10, 4, 6]


@pytest.mark.thorough
def test_a_flag_trial_is_batched_and_kept(project, clang):
    add_group(project, "plain", Trap(shared="#ifndef SIZE\n#define SIZE 8\n#endif", size="SIZE"))
    place = ["--repo", project, "--local", "--arch=gfx942", "--jobs=2", "--compiler", clang]
    tried = cli("try-flags", "traps", *place, "--candidate=-DSIZE=16", "--verbose")
    assert batch_sizes(tried.stderr) == [UNITS, UNITS]
    again = cli("try-flags", "traps", *place, "--candidate=-DSIZE=16", "--verbose")
    assert (batch_sizes(again.stderr), "lds" in again.stdout.lower()) == ([], True)


def test_a_sample_spends_no_slot_on_a_unit_without_kernels(project):
    add_group(project, "few", Trap(each="#if {number} % 6 == 2\n" + LAUNCH + "#endif\n"), units=12)
    cold, warm = (analyze(project, "traps", sample=2) for _ in range(2))
    assert sorted(Path(kernel["unit"]).name for kernel in cold["kernels"]) == [
        "few_02.cpp",
        "few_08.cpp",
    ]
    assert (warm["kernels"], warm["units"]["compiled"]) == (cold["kernels"], 0)


def test_units_with_tiny_headers_are_not_batched(project, monkeypatch):
    monkeypatch.delenv("KERNEL_USAGE_SHORTEST_BATCHED_HEADERS")
    sources = add_group(project, "plain", Trap(each=LAUNCH))
    tiny = build(project)
    assert (batch_sizes(tiny.log), "-emit-pch" in tiny.log) == ([], False)
    assert_as_alone(tiny, sources)
    declarations = "".join(f"int declared_{number}();\n" for number in range(6000))
    append(project / "include/mini_tile/launch.hpp", declarations)
    assert batch_sizes(build(project).log) == [UNITS]
