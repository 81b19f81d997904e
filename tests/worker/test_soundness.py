"""Whatever changes, a warm answer is the one that the compiler would give now.

The probe kernel's LDS is the sum of one term for each way in which an input can reach a compile.
So the expected figure follows from the edits alone, and a stale term shows.
"""

import random

import pytest

from support import add_probe, analyze, append, by_label, probed_size, script, wrapper, write

TERMS = [
    *("RESPONSE", "CONFIG", "WRAPPED", "LAUNCHED", "VARIABLE", "HIDDEN", "OUTSIDE"),
    *("SHADOWED", "IN_BUILD_TREE", "ASKED_FOR"),
]
PROLOGUE = """#include "generated.hpp"
#include <shadowed.hpp>
#include <in_build_tree.hpp>
#if __has_include(<asked_for.hpp>)
#include <asked_for.hpp>
#else
#define ASKED_FOR 0
#endif"""
CMAKE = """
add_custom_command(OUTPUT generated.hpp VERBATIM
  COMMAND ${{CMAKE_CURRENT_LIST_DIR}}/generate.sh
  DEPENDS .hidden {outside}/input)
target_sources(probe PRIVATE generated.hpp)
target_include_directories(probe PRIVATE ${{CMAKE_CURRENT_BINARY_DIR}}
  {outside}/first {outside}/last)
target_compile_options(probe PRIVATE @{outside}/flags.rsp --config={outside}/flags.cfg)
target_compile_definitions(probe PRIVATE VARIABLE=$ENV{{PROBE_TERM}})
set_target_properties(probe PROPERTIES CXX_COMPILER_LAUNCHER {outside}/launcher)
"""


class Inputs:
    def __init__(self, project, outside, home, monkeypatch):
        self.project, self.outside, self.home, self.monkeypatch = (
            project,
            outside,
            home,
            monkeypatch,
        )
        self.folder = add_probe(project, PROLOGUE, lds_floats=" + ".join(["1", *TERMS]))
        append(self.folder / "CMakeLists.txt", CMAKE.format(outside=outside))
        sources = f"{self.folder}/.hidden {outside}/input"
        script(self.folder / "generate.sh", f"cat {sources} > generated.hpp")
        self.compiler = wrapper(outside / "clang++", f'set -- "$@" $({outside}/more_flags)')
        (outside / "first").mkdir()
        for name in ("SHADOWED", "IN_BUILD_TREE"):
            write(outside / f"last/{name.lower()}.hpp", f"#define {name} 0\n")
        self.values = dict.fromkeys(TERMS, 0)
        for term in TERMS[:7]:
            self.set(term, 0)

    def set(self, term, value):
        self.values[term], flag, line = value, f"-D{term}={value}", f"#define {term} {value}\n"
        if term == "VARIABLE":
            self.monkeypatch.setenv("PROBE_TERM", str(value))
            self.values["IN_BUILD_TREE"] = 0  # CMake starts again in an empty folder
        elif term in ("RESPONSE", "CONFIG"):
            write(self.outside / {"RESPONSE": "flags.rsp", "CONFIG": "flags.cfg"}[term], flag)
        elif term == "WRAPPED":
            script(self.outside / "more_flags", f"echo {flag}")
        elif term == "LAUNCHED":
            script(self.outside / "launcher", f'exec "$@" {flag}')
        elif term in ("HIDDEN", "OUTSIDE"):
            write(self.folder / ".hidden" if term == "HIDDEN" else self.outside / "input", line)
        elif term == "IN_BUILD_TREE":
            (generated,) = self.home.rglob("generated.hpp")
            write(generated.with_name("in_build_tree.hpp"), line)
        elif value:
            write(self.outside / f"first/{term.lower()}.hpp", line)
        else:
            (self.outside / f"first/{term.lower()}.hpp").unlink(missing_ok=True)

    def check(self):
        assert probed_size(self.project, compiler=self.compiler) == 1 + sum(self.values.values())


@pytest.fixture
def inputs(project, tmp_path, home, monkeypatch):
    made = Inputs(project, tmp_path / "outside", home, monkeypatch)
    made.check()
    return made


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.thorough(beyond=1)
def test_random_edits_of_every_kind(seed, inputs):
    chance = random.Random(seed)
    changes = [(term, chance.randint(1, 9)) for term in chance.sample(TERMS, len(TERMS))]
    undos = [(term, 0) for term in chance.sample(TERMS, 4)]
    for term, value in changes + undos:
        inputs.set(term, value)
        inputs.check()
    warm = analyze(inputs.project, "probe", compiler=inputs.compiler)
    assert warm["units"]["compiled"] == 0
    inputs.set("IN_BUILD_TREE", 0)
    warm = analyze(inputs.project, "probe", compiler=inputs.compiler)
    cold = analyze(inputs.project, "probe", compiler=inputs.compiler, no_cache=True)
    assert (cold["units"]["compiled"], "configure" in cold["seconds"]) == (1, True)
    assert by_label(cold) == by_label(warm)


@pytest.mark.parametrize("damage", ["cut", "one byte", "gone"])
@pytest.mark.parametrize(
    "files",
    ["configurations/*/[dt][ea]*", "configurations/*/[fgi]*", "units/*/*/*", "headers/*/*"],
    ids=["index", "state", "units", "headers"],
)
@pytest.mark.thorough(but=["index-cut", "state-one byte", "units-one byte", "headers-gone"])
def test_a_damaged_cache_is_made_again(damage, files, project, home):
    before = analyze(project, "example_gemm_xdl")["kernels"]
    paths = list(home.glob(f"cache/*/*/{files}"))
    assert paths
    for path in paths:
        data = path.read_bytes()
        path.write_bytes(data[:-9] if damage == "cut" else data.replace(b"1", b"2"))
        if damage == "gone":
            path.unlink()
    assert analyze(project, "example_gemm_xdl")["kernels"] == before
    assert analyze(project, "example_gemm_xdl")["units"]["compiled"] == 0
