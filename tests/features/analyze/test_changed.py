"""`dry_run` and `changed`: which units a run would compile, and which an edit reaches."""

import json
import shutil

import pytest

import kernel_usage
from kernel_usage.model.errors import UsageError
from support import (
    SAMPLE,
    TARGET,
    add_probe,
    analyze,
    append,
    call,
    cli,
    commit_all,
    contents,
    edit,
    git,
    kernel_source,
    write,
)

HERE = {"local": True, "compiler": "pypi", "arch": "gfx942"}
ATTENTION = {f"attention_d{d}{end}.cpp" for d in (32, 64, 128) for end in ("", "_dropout")}
# Each reaches size.hpp in its own way, or seems to.
WAYS = {
    "direct": '#include "size.hpp"',
    "nested": '#include "middle.hpp"',
    "computed": '#define HEADER "size.hpp"\n#include HEADER',
    "enabled": '#ifdef __HIP_DEVICE_COMPILE__\n#include "size.hpp"\n#endif',
    "disabled": '#if 0\n#include "size.hpp"\n#endif\n#define SIZE 1',
    "commented": '// #include "size.hpp"\n#define SIZE 1',
    "forced": "",
    "optional": '#if __has_include("extra.hpp")\n#define SIZE 2\n#else\n#define SIZE 1\n#endif',
    "shadowed": "#include <shadow.hpp>",
}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """One checkout and one store for all, so that it is configured only once."""
    folder = tmp_path_factory.mktemp("changed")
    project = shutil.copytree(SAMPLE, folder / "project")
    ways = project / "ways"
    for name, prologue in WAYS.items():
        write(ways / f"{name}.cpp", f"{prologue}\n{kernel_source(name, 'SIZE')}")
    write(ways / "size.hpp", "#define SIZE 8\n")
    write(ways / "middle.hpp", '#ifndef MIDDLE\n#define MIDDLE\n#include "size.hpp"\n#endif\n')
    write(ways / "first/shadow.hpp", "#define SIZE 3\n")
    write(ways / "second/shadow.hpp", "#define SIZE 4\n")
    write(
        ways / "CMakeLists.txt",
        f"foreach(way {' '.join(WAYS)})\n  add_library(way_${{way}} OBJECT ${{way}}.cpp)\n"
        "  compile_for_gpu(way_${way} ${way}.cpp)\nendforeach()\n"
        "target_include_directories(way_shadowed PRIVATE first second)\n"
        "target_compile_options(way_forced PRIVATE -include ${CMAKE_CURRENT_LIST_DIR}/size.hpp)\n",
    )
    append(project / "CMakeLists.txt", "add_subdirectory(ways)")
    commit_all(project)
    return project


@pytest.fixture
def checkout(repository, monkeypatch):
    monkeypatch.setenv("KERNEL_USAGE_HOME", str(repository.parent / "home"))
    yield repository
    git(repository, "checkout", "-q", ".")
    git(repository, "clean", "-qfd")


def planned(answer):
    return {row["unit"].rpartition("/")[2] for row in answer["plan"]["units"]}


def reached(project, target=None, **arguments):
    return planned(analyze(project, target, changed=True, dry_run=True, **arguments))


def test_a_dry_run_names_the_units_and_knows_what_is_cached(checkout):
    cold = analyze(checkout, dry_run=True)
    plan = cold["plan"]
    assert planned(cold) == ATTENTION | {"attention.cpp", "reference.cpp"}
    assert plan["targets"][0] == {"name": "attention_instances", "units": 6, "cached": 0}
    assert (plan["cached"], plan["to_compile"], plan["guessed_units"]) == (0, 8, 8)
    assert "by a guess" in cold["summary"]

    part = analyze(checkout, dry_run=True, only=["d32"])
    built = call("analyze", target=part["run_id"])  # which carries the plan out
    assert (built["units"]["compiled"], built["units"]["total"]) == (2, 2)
    warm = analyze(checkout, tool="build", dry_run=True, only=["attention_d"], jobs=1)["plan"]
    assert {row["unit"] for row in warm["units"] if row["cached"]} == {
        kernel["unit"] for kernel in built["kernels"]
    }
    took = sum(one["seconds"] for one in built["slowest_units"])
    assert (warm["guessed_units"], warm["estimated_seconds"]) == (
        0,
        pytest.approx(2 * took, abs=1.1),
    )

    place = ["--repo", checkout, "--local", "--compiler", "pypi", "--arch", "gfx942"]
    done = cli("analyze", TARGET, "--dry-run", "--against", "HEAD", "--limit", "2", *place)
    assert done.returncode == 0
    assert "8 units of 3 targets, 2 cached and 6 to compile, and " in done.stdout
    assert "6 not listed" in done.stdout


def test_a_header_reaches_the_units_that_read_it_and_no_others(checkout):
    edit(checkout / "ways/size.hpp", "8", "16")
    before = contents(checkout)
    answer = analyze(checkout, None, changed=True)
    readers = {"direct", "nested", "computed", "enabled", "forced"}
    changes = answer["comparison"]["changes"]
    assert {one["label"]: one["figures"]["lds_size"] for one in changes} == {
        name: [32, 64] for name in readers
    }
    assert answer["units"]["total"] == answer["changed"]["units_reached"] == 5
    assert "The change of ways/size.hpp reaches 5 of" in answer["summary"]
    assert contents(checkout) == before

    assert reached(checkout, "way_*ed", only=["nest", "disabled"]) == {"nested.cpp"}
    # What the preprocessor said earlier must not outlast a directive.
    write(checkout / "ways/disabled.cpp", (checkout / "ways/commented.cpp").read_text())
    assert "disabled.cpp" in reached(checkout)


def test_files_that_come_and_go_reach_those_that_look_for_them(checkout):
    write(checkout / "ways/extra.hpp", "")
    (checkout / "ways/first/shadow.hpp").unlink()
    assert reached(checkout) == {"optional.cpp", "shadowed.cpp"}


def test_a_generator_and_a_cmake_file_reach_what_they_change(checkout):
    generator = checkout / "example/attention/generate.py"
    edit(generator, "waves=MIN_WAVES", "waves=8 if head_dim == 128 else MIN_WAVES")
    append(checkout / "ways/CMakeLists.txt", "target_compile_options(way_direct PRIVATE -DUNUSED)")
    answer = analyze(checkout, None, changed=True)
    compiled = {one["unit"] for one in answer["slowest_units"]}
    assert compiled == {"attention_d128.cpp", "attention_d128_dropout.cpp", "direct.cpp"}
    assert answer["verdict"] == "regression"
    worst = next(one for one in answer["comparison"]["changes"] if "vgpr_spill" in one["figures"])
    assert "d128" in worst["label"]  # though that is no difference among the reached units
    seen = call("inspect_kernel", source=answer["run_id"], match=worst["label"], source_lines=True)
    assert "attention.hpp" in seen["pressure"]["holders"][0]["location"]


def test_units_that_are_added_or_removed_get_a_verdict(checkout):
    add_probe(checkout, lds_floats="4")
    # The revision lacks the target. The root's CMake file also bears on what is switched off.
    for target, verdict in ((None, "inconclusive"), ("probe", "ok")):
        added = analyze(checkout, target, changed=True)
        assert (added["verdict"], added["comparison"]["counts"]) == (verdict, {"added": 1})
        assert ("tile_engine" in str(added["warnings"])) == (target is None)
    git(checkout, "checkout", "-q", ".")
    edit(checkout / "ways/CMakeLists.txt", "direct ", "")
    removed = analyze(checkout, None, changed=True)
    assert (removed["verdict"], removed["comparison"]["counts"]) == ("ok", {"removed": 1})


def test_a_change_that_reaches_nothing_is_ok(checkout):
    place = ["--repo", checkout, "--local", "--compiler", "pypi", "--arch", "gfx942"]
    done = cli("analyze", "--changed", *place)
    assert (done.returncode, "No file differs" in " ".join(done.stdout.split())) == (0, True)
    write(checkout / "include/unused.hpp", "#error\n")
    report = kernel_usage.analyze(changed=True, repo=checkout, **HERE)
    assert (report.comparison.verdict, report.kernels) == ("ok", [])


def test_a_sample_takes_a_likely_change_and_other_targets(checkout):
    append(checkout / "include/mini_tile/launch.hpp", "struct Sizes {};")
    append(checkout / "ways/size.hpp", "// a comment")
    edit(checkout / "ways/nested.cpp", "a.in[0]", "a.in[1]")
    plan = analyze(checkout, None, changed=True, dry_run=True, sample=2)["plan"]
    assert "ways/nested.cpp" in [row["unit"] for row in plan["units"]]
    assert plan["target_count"] == 2
    both = analyze(checkout, "way_*", changed=True, sample=2, arch="gfx90a,gfx942")
    assert both["comparison"]["code"]["compared"] == 4
    assert any("2 of 9 units" in warning for warning in both["warnings"])


def test_a_database_is_followed_too_and_its_build_folder_is_no_change(tmp_path, clang):
    folder = tmp_path / "made"
    shutil.copytree(SAMPLE / "include", folder / "include")
    write(folder / "include/size.hpp", "#define SIZE 8\n")
    write(folder / "build/config.hpp", "#define SIZE 2\n")
    write(folder / ".gitignore", "build\n")
    entries = []
    for name, header in {"edited": "size.hpp", "other": "config.hpp"}.items():
        source = write(
            folder / f"{name}.hip", f'#include "{header}"\n{kernel_source(name, "SIZE")}'
        )
        command = f"{clang} -O3 -nogpuinc -nogpulib -I../include -I. -c {source}"
        entries.append({"directory": f"{folder}/build", "file": str(source), "command": command})
    database = write(folder / "build/compile_commands.json", json.dumps(entries))
    commit_all(folder)
    edit(folder / "include/size.hpp", "8", "16")
    answer = call("analyze", target=database, changed=True, local=True, arch="gfx942")
    assert answer["units"]["total"] == 1
    assert answer["comparison"]["changes"][0]["figures"]["lds_size"] == [32, 64]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({}, "Give a `target`, or set `changed`"),
        ({"changed": True, "mode": "full"}, "need `mode` device"),
        ({"changed": True, "against": "nowhere"}, "no revision 'nowhere'"),
    ],
)
def test_what_cannot_work_is_refused(checkout, arguments, complaint):
    with pytest.raises(UsageError, match=complaint):
        analyze(checkout, None, **arguments)
