"""Logs come from real compilers. Where one is reshaped by hand, its test says synthetic."""

import gzip
import io
import random
import re
import subprocess

import pytest

from kernel_usage.kernels.overview import caveats
from kernel_usage.model.errors import UsageError
from kernel_usage.parse import text
from kernel_usage.parse.logs.remarks import parse_remarks
from support import DATA, FLAG, HIP, compile_device, compiler_says, figures, need, run

SOURCE = DATA / "kernels.hip"


def parse(data, arch=None):
    data = data.encode() if isinstance(data, str) else data
    return parse_remarks(text.text_pieces(io.BytesIO(data)), arch)


def blocks_of(log):
    lines = [line for line in log.splitlines(keepends=True) if FLAG in line]
    return [block for block in re.split(r"(?m)^(?=.*Function Name)", "".join(lines)) if block]


def assert_nothing_miscredited(evidence, truth):
    found = figures(evidence.kernels)
    for symbol, known in found.items():
        assert known.items() <= truth[symbol].items()
    assert found == truth or evidence.gaps


@pytest.mark.parametrize("compiler", ["clang++-19", "clang++-22"])
@pytest.mark.parametrize("arch", ["gfx942", "gfx1100"])
def test_clang_with_colours(compiler, arch, tmp_path):
    options = {"compiler": [need(compiler)], "arch": arch}
    plain = compile_device(SOURCE, tmp_path / "out.s", **options)
    coloured = compile_device(SOURCE, tmp_path / "out.s", "-fcolor-diagnostics", **options)
    evidence = parse(coloured, arch)
    assert "\x1b[" in coloured
    assert figures(evidence.kernels) == compiler_says(plain)
    assert [k.kernel for k in evidence.kernels if k.dynamic_stack] == ["recursive"]
    assert not caveats(evidence)


@pytest.mark.parametrize("flag", ["--save-temps", "--offload-new-driver"])
def test_other_driver_forms(flag, clang, tmp_path):
    command = [clang, *HIP, "--offload-arch=gfx942", FLAG, flag, "-c", SOURCE]
    done = run(*command, cwd=tmp_path)
    log = done.stdout + done.stderr
    assert figures(parse(log).kernels) == compiler_says(log)


def test_llc_and_optimisation_records(clang, tmp_path):
    records = tmp_path / "records.yaml"
    keep = ["-fsave-optimization-record", f"-foptimization-record-file={records}"]
    log = compile_device(SOURCE, tmp_path / "out.s", *keep, compiler=[clang])
    assert figures(parse(records.read_bytes()).kernels) == compiler_says(log)

    compile_device(SOURCE, tmp_path / "out.ll", "-emit-llvm", compiler=[clang])
    log = run(
        need("llc-22"), "-pass-remarks-analysis=kernel-resource-usage", tmp_path / "out.ll"
    ).stderr
    assert figures(parse(log).kernels) == compiler_says(log)


def prefixed(prefix):
    return lambda log: "".join(prefix(n) + line for n, line in enumerate(log.splitlines(True)))


SAVED_AS = {
    "crlf": lambda log: log.replace("\n", "\r\n"),
    "utf-16": lambda log: log.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without bom": lambda log: log.encode("utf-16-le"),
    "bom": lambda log: log.encode("utf-8-sig"),
    "invalid bytes": lambda log: b"caf\xe9 \xff\xfe\n" + log.encode() + b"\x80\n",
    "gzip": lambda log: gzip.compress(log.encode()),
    "gzip in two members": lambda log: b"".join(
        map(gzip.compress, (log[:900].encode(), log[900:].encode()))
    ),
    "github": prefixed(lambda n: f"2026-01-02T03:04:05.{n:07}Z "),
    "jenkins": prefixed(lambda n: f"[2026-01-02T03:04:{n % 60:02}.123Z] "),
    "clock": prefixed(lambda n: f"03:04:{n % 60:02}  "),
    "buildkit": prefixed(lambda n: f"#12 {n}.5 "),
    "msbuild": prefixed(lambda n: "3>  "),
    "compose": prefixed(lambda n: "builder-1  | "),
    "no final line end": lambda log: log.rstrip(),
}


@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.parametrize("piece_bytes", [1 << 20, 301])
def test_synthetic_saved_forms_equal_the_clean_log(form, piece_bytes, log, monkeypatch):
    clean = parse(log, "gfx942")
    monkeypatch.setattr(text, "PIECE_BYTES", piece_bytes)
    assert parse(SAVED_AS[form](log), "gfx942") == clean


@pytest.mark.parametrize(
    "path", [r"C:\My Code\k (1).hpp:3:1", "/my code/k.hpp:3:1", "a b/k.hpp:3:1"]
)
def test_synthetic_paths(path, log):
    evidence = parse(re.sub(r"(?m)^\S+: remark", lambda _: f"{path}: remark", log))
    assert {kernel.source for kernel in evidence.kernels} == {path}
    assert figures(evidence.kernels) == compiler_says(log)


def test_synthetic_paste_without_any_prefix(log):
    pasted = re.sub(r"(?m)^.*remark: +| \[-Rpass.*", "", "".join(blocks_of(log)))
    assert figures(parse(pasted).kernels) == compiler_says(log)


def test_symbolic_values_are_unknown(tmp_path):
    source = tmp_path / "indirect.hip"
    source.write_text('extern "C" __attribute__((global)) void k(void (*f)()) { f(); }')
    log = compile_device(source, tmp_path / "out.s")
    assert "occupancy(" in log
    evidence = parse(log.replace("Stack: True", "Stack: False"), "gfx942")
    (kernel,) = evidence.kernels
    assert (kernel.vgprs, kernel.total_sgprs, kernel.occupancy, kernel.dynamic_stack) == (None,) * 4
    assert "Unknown figures in 1 kernel" in caveats(evidence)[0]


def test_synthetic_device_function_of_clang_17_is_no_kernel(log):
    function = re.sub(r"Name: \S+", "Name: helper", blocks_of(log)[0])
    function = re.sub(r"SIMD\]: \d+", "SIMD]: 0", re.sub(r".*(LDS Size|Dynamic).*\n", "", function))
    evidence = parse(function + log)
    assert figures(evidence.kernels) == compiler_says(log)
    assert not evidence.gaps


def test_a_cut_at_any_byte_gives_no_wrong_figure(log):
    whole = "".join(blocks_of(log)[:2])
    truth, first_end = compiler_says(whole), len(blocks_of(log)[0])
    for length in range(first_end, len(whole)):
        evidence = parse(whole[:length])
        found = figures(evidence.kernels)
        assert all(known.items() <= truth[symbol].items() for symbol, known in found.items())
        assert next(iter(found.values())) == next(iter(truth.values()))
        if length > whole.rindex("Function Name: ") + 15:
            assert found == truth or evidence.gaps


@pytest.mark.parametrize("seed", range(300))
def test_mixed_lines_are_never_credited_to_the_wrong_kernel(seed, log):
    """Synthetic: parallel compiles that write whole lines or, for odd seeds, pieces of lines."""
    chance = random.Random(seed)
    blocks = blocks_of(log)
    chance.shuffle(blocks)
    pieces = r"/\S+: |remark: |.+?(?= \[-R)|.+|\n" if seed % 2 else r".*\n"
    writers = [re.findall(pieces, "".join(blocks[start::3])) for start in range(3)]
    mixed = ""
    while writers := [writer for writer in writers if writer]:
        writer, burst = chance.choice(writers), chance.choice([1, 2, 5, 12, 40, 100])
        mixed += "".join(writer[:burst])
        del writer[:burst]
    assert_nothing_miscredited(parse(mixed), compiler_says(log))


def test_a_name_glued_to_a_figure_still_begins_a_block(log):
    one, two, three = (block.splitlines(True) for block in blocks_of(log)[:3])
    glued = one[7].partition(" [-R")[0] + two[0].partition("remark: ")[2]
    mixed = [*one[:7], glued, *one[8:], three[0], *two[1:], *three[1:]]
    assert_nothing_miscredited(parse("".join(mixed)), compiler_says(log))


def test_a_block_that_was_cut_off_spoils_only_its_neighbours(log):
    block = blocks_of(log)[0]
    later = [re.sub(r"Name: \S+", f"Name: k{number}", block) for number in range(30)]
    evidence = parse("".join(block.splitlines(True)[:3] + later))
    assert figures(evidence.kernels[-20:]) == compiler_says("".join(later[-20:]))
    assert evidence.gaps


def test_mixed_lines_of_different_locations_are_all_recovered(log):
    one, other = (block.splitlines(True) for block in (blocks_of(log)[0], blocks_of(log)[-1]))
    assert one[0].split(": ")[0] != other[0].split(": ")[0]
    evidence = parse("".join(line for pair in zip(one, other, strict=True) for line in pair))
    assert figures(evidence.kernels) == compiler_says("".join(one + other))
    assert not evidence.gaps


def test_one_kernel_in_two_units_stays_two(log):
    step = "[{}/2] Building CXX object lib/CMakeFiles/t.dir/{}.cpp.o\n"
    evidence = parse(step.format(1, "a") + log + step.format(2, "b") + log, "gfx942")
    units = [kernel.unit for kernel in evidence.kernels]
    assert units == ["lib/a.cpp"] * 5 + ["lib/b.cpp"] * 5
    assert not caveats(evidence)


def test_two_architectures_are_neither_merged_nor_guessed(clang, tmp_path):
    archs = ["--offload-arch=gfx90a", "--offload-arch=gfx1100"]
    log = run(clang, *HIP, *archs, FLAG, "-c", SOURCE, "-o", tmp_path / "out.o").stderr
    evidence = parse(log, "gfx90a")
    assert len(evidence.kernels) == 10
    assert not evidence.archs
    assert "several architectures" in evidence.notes[0]


def test_architecture_comes_from_the_log_or_stays_unknown(log):
    command = "clang++ --offload-arch=gfx942 -c k.cpp\n"
    assert parse(command + log).archs == ["gfx942"]
    unknown = parse(log)
    assert any("architecture is unknown" in caveat for caveat in caveats(unknown))
    assert {k.effective_vgprs for k in unknown.kernels if k.agprs} == {None}
    with pytest.raises(UsageError, match="cannot be for gfx1100"):
        parse(log, "gfx1100")
    with pytest.raises(UsageError, match="for gfx942, not for gfx90a"):
        parse(command + log, "gfx90a")


@pytest.mark.parametrize(
    "ending",
    [
        "[3/9] Building CXX object a.o\n",
        "[ 60%] Building CXX object a.o\n",
        "a.cpp:1:1: error: no\n",
        "make: *** [all] Error 2\n",
    ],
)
def test_an_unfinished_build_is_partial(ending, log):
    assert parse(log + ending).gaps


FAILURES = [
    "FAILED: [code=1] lib/k.cpp.o",
    "ninja: build stopped: subcommand failed.",
    "gmake[2]: *** [lib/CMakeFiles/t.dir/build.make:76: k.o] Error 1",
    "/my code/k.cpp:3:10: fatal error: 'gone.hpp' file not found",
    r"C:\code\k.cu(12): error: identifier is undefined",
    "clang++-22: error: unable to execute command: Killed",
    "/opt/rocm/llvm/bin/ld.lld: error: undefined symbol: f",
    "some runner said: x86_64-linux-gnu-g++: fatal error: Killed signal",
    "error: <unknown>:0:0: local memory (70000) exceeds limit (65536) in function 'k'",
]
NO_FAILURES = [
    "Largest absolute error: 0.0004",
    "max error: 0.0004",
    "error: 1.5e-05, within the tolerance",
    "gemm_test: error: none",
    "HIP runtime error: no device",
    "Checks that FAILED: 0",
    "/a/k.cpp:3:1: warning: see /a/b.cpp:9:1: error: text [-W#warnings]",
    "   12 |     // k.cpp:1:1: error: so it was before",
    "   13 | error: return 1;",
    '    puts("make: *** done, ninja: build stopped, or ld: error: x");',
]


@pytest.mark.parametrize("form", ["crlf", "github", "jenkins", "buildkit", "msbuild", "compose"])
@pytest.mark.parametrize("line", FAILURES + NO_FAILURES)
def test_synthetic_a_failure_is_known_by_its_form(line, form, log):
    evidence = parse(SAVED_AS[form](f"{log}{line}\n"))
    assert ["The build failed" in gap for gap in evidence.gaps] == [True] * (line in FAILURES)


@pytest.mark.parametrize("compiler", ["clang++-19", "clang++-22"])
@pytest.mark.parametrize("flags", [[], ["-fno-diagnostics-show-line-numbers"], ["-Werror"]])
def test_a_warning_that_echoes_an_error_text_is_no_failure(compiler, flags, tmp_path):
    source = tmp_path / "k.hip"
    source.write_text('__attribute__((global)) void k() { auto text = "HIP runtime error: x"; }\n')
    device = ["--cuda-device-only", "-S", "--offload-arch=gfx942", FLAG, "-Wall", *flags]
    command = [need(compiler), *HIP, *device, source, "-o", tmp_path / "k.s"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "HIP runtime error: " in done.stderr
    assert bool(parse(done.stderr).gaps) == (done.returncode != 0) == ("-Werror" in flags)


@pytest.mark.parametrize("has_prefixes", [True, False])
def test_figures_pasted_without_their_name_are_read(has_prefixes, log):
    block = blocks_of(log)[1]
    paste = block.partition("\n")[2]
    evidence = parse(paste if has_prefixes else re.sub(r"(?m)^.*remark: +| \[-Rpass.*", "", paste))
    assert list(figures(evidence.kernels).values()) == list(compiler_says(block).values())
    assert (evidence.gaps, "listed as (unnamed)" in evidence.notes[0]) == ([], True)


def test_a_log_that_starts_inside_a_block_is_partial(log):
    first, *others = blocks_of(log)
    evidence = parse("".join(first.splitlines(True)[4:] + others))
    found = figures(evidence.kernels)
    (whole,) = compiler_says(first).values()
    assert found.pop("(unnamed)").items() < whole.items()
    assert found == compiler_says("".join(others))
    assert ["output-sync" in gap for gap in evidence.gaps] == [False]


def test_mixed_or_few_figures_without_names_make_no_kernel(log):
    one, other = (block.splitlines(True)[1:] for block in blocks_of(log)[:2])
    for lines in (one[:4] + other[:4] + one[4:] + other[4:], one[1:2]):
        evidence = parse("".join(lines))
        assert not evidence.kernels
        assert "no whole `Function Name` line" in evidence.gaps[0]


def test_a_source_that_several_targets_compile_is_a_unit_of_each(log):
    steps = [("gemm_64", "single"), ("tools", "fill"), ("gemm_128", "single")]
    step = "[{}/3] Building HIP object ops/CMakeFiles/{}.dir/{}.cpp.o\n" + blocks_of(log)[0]
    evidence = parse("".join(step.format(n, *one) for n, one in enumerate(steps, 1)), "gfx942")
    units = [kernel.unit for kernel in evidence.kernels]
    assert units == ["ops/single.cpp@gemm_64", "ops/fill.cpp", "ops/single.cpp@gemm_128"]
    assert not caveats(evidence)


@pytest.mark.parametrize("seed", range(100))
def test_lost_lines_never_give_a_wrong_figure(seed, log):
    """Synthetic: a stretch of lines is cut out, shorter than a block."""
    chance = random.Random(seed)
    lines = "".join(blocks_of(log)).splitlines(True)
    start = chance.randrange(len(lines))
    del lines[start : start + chance.randint(1, 8)]
    evidence, truth = parse("".join(lines)), compiler_says(log)
    for kernel in evidence.kernels:
        (known,) = figures([kernel]).values()
        owners = truth.values() if kernel.kernel == "(unnamed)" else [truth[kernel.kernel]]
        assert any(known.items() <= owner.items() for owner in owners)
    # Only the loss of a line that some compilers never print can go unnoticed.
    is_whole = len(evidence.kernels) == 5 and not any(k.unknown_figures() for k in evidence.kernels)
    assert is_whole or evidence.gaps


@pytest.mark.parametrize("seed", range(50))
def test_other_output_between_the_lines_changes_nothing(seed, log):
    """Synthetic: this takes blocks off the fast path, so both paths must agree."""
    chance = random.Random(seed)
    lines = "".join(blocks_of(log)).splitlines(True)
    clean = parse("".join(lines), "gfx942")
    for _ in range(chance.randint(1, 12)):
        lines.insert(chance.randint(0, len(lines)), f"{chance.choice(NO_FAILURES)}\n")
    assert parse("".join(lines), "gfx942") == clean


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (lambda: b"x" * (17 << 20), "line is longer"),
        (lambda: gzip.compress(b"\n" * (200 << 20)), "unpacks to over"),
        (lambda: gzip.compress(b"some text\n" * 99)[:-12], "cut off"),
    ],
)
def test_limits(data, message):
    with pytest.raises(UsageError, match=message):
        parse(data())
