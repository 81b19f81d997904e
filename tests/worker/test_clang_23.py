"""Real clang 23, which links each unit's device code. scripts/test-clang-23 runs these."""

import re
import shutil

import pytest

from batch_checks import batch_sizes
from batch_traps import UNITS, Trap, add_group
from classic import add_classic
from loop_kernels import PROLOGUE, reading
from support import DATA, TARGET, by_label, call, cli, run, write

pytestmark = pytest.mark.clang_23
FIELDS = {"effective_vgprs": "vgpr_count", "scratch_size": "private_segment_fixed_size"}


@pytest.fixture
def place(project, container_name):
    mount = ["--name", container_name, "--network=none", "--init", f"-v={project}:{project}"]
    run("docker", "run", "-d", *mount, "kernel-usage-test:clang-23", "sleep", "infinity")
    return {
        "repo": project,
        "container": container_name,
        "compiler": "clang++-23",
        "arch": "gfx942",
    }


def linked(place, build):
    """The figures in the objects that the shell command makes in /tmp/real, by LLVM's own tools."""
    unpack = "for o in $(find . -name '*.o'); do llvm-objcopy-23 --dump-section=.hip_fatbin=fat $o"
    unpack += " && clang-offload-bundler-23 --type=o --unbundle --input=fat --output=code"
    unpack += " --targets=hip-amdgcn-amd-amdhsa--gfx942 && llvm-readelf-23 --notes code; done; true"
    script = f"mkdir /tmp/real && cd /tmp/real && {build} >/dev/null && {unpack}"
    notes = run("docker", "exec", place["container"], "sh", "-c", script).stdout
    entries = [dict(re.findall(r"\.(\w+): +(\S+)", entry)) for entry in notes.split("\n  - ")[1:]]
    kernels = [entry for entry in entries if "symbol" in entry]
    return {e["name"]: {ours: int(e[theirs]) for ours, theirs in FIELDS.items()} for e in kernels}


def reported(answer):
    assert answer["complete"], answer["warnings"]
    return {one["kernel"]: {name: one[name] for name in FIELDS} for one in answer["kernels"]}


def test_the_sample_has_the_figures_of_its_linked_code(project, place):
    settings = "-DCMAKE_CXX_COMPILER=clang++-23 -DCMAKE_HIP_COMPILER=clang++-23"
    settings += " -DGPU_TARGETS=gfx942 -DCMAKE_BUILD_TYPE=Release"
    build = f"cmake -GNinja {project} {settings} >/dev/null && ninja {TARGET}"
    assert reported(call("analyze", target=TARGET, **place)) == linked(place, build)


def test_a_lone_file_has_them_too_and_its_loops_and_lines(project, place):
    text = "#include <hip/hip_runtime.h>\n" + PROLOGUE + reading("column", "t * 32 + i")
    source = write(project.parent / "project/lone.hip", text)
    answer = call("analyze", target=str(source), **place)
    assert reported(answer) == linked(place, f"clang++-23 -O3 --offload-arch=gfx942 -c {source}")
    inspected = call("inspect_kernel", source=answer["run_id"], source_lines=True)
    row = inspected["lds_accesses"][0]
    assert (row["ways"], row["in_main_loop"]) == (32, True)
    assert "in column." in text.splitlines()[int(row["location"].rpartition(":")[2]) - 1]


def test_a_hazard_is_found(project, place):
    source = shutil.copy(DATA / "hazards.hip", project)
    answers = [
        call("analyze", target=source, extra_flags=more, **place) for more in ([], ["-DTILE=40"])
    ]
    assert [bool(by_label(answer)["tile"]["hazards"]) for answer in answers] == [False, True]


def test_a_batch_gives_the_code_of_plain_compiles(project, place):
    add_group(project, "plain", Trap())
    words = ["analyze", "traps", "--verbose", *(f"--{name}={one}" for name, one in place.items())]
    batched = cli(*words)
    assert sum(batch_sizes(batched.stderr)) >= UNITS - 1
    runs = [
        re.search(r"run-\w+", done.stderr)[0] for done in (batched, cli(*words, "--no-batches"))
    ]
    assert call("compare", before=runs[0], after=runs[1])["code"]["identical"] == UNITS


def test_one_row_gives_what_its_patch_gives(project, place):
    add_classic(project)
    run_id = call("analyze", target="classic", **place)["run_id"]
    trial = call(
        "try_edit", source=run_id, match="MPerBlock=64 HasMainLoop=true", set=["MPerBlock=32"]
    )
    (row,) = trial["candidates"]
    assert not any("whole unit" in warning for warning in trial["warnings"])
    run("git", "apply", cwd=project, input=row["patch"])
    whole = call("analyze", target="classic", **place)["kernels"]
    (tried,) = call("report", source=row["run_id"])["kernels"]
    assert tried["code"]["digest"] in [one["code"]["digest"] for one in whole]
