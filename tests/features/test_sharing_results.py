"""A compiled unit serves wherever its inputs are the same, and an edit is judged early."""

import shutil

from kernel_usage.features import load_tool
from kernel_usage.runs.caller import Caller
from support import (
    analyze,
    append,
    commit_all,
    edit,
    eventually,
    figures,
    kernel_source,
    wrapper,
    write,
)


def counting(tmp_path, before=""):
    """A compiler, and a function that gives what it has compiled since the last call."""
    record = write(tmp_path / "compiled", "")
    note = (
        f'case "$*" in *unit.s*.cpp) for last; do :; done; echo "${{last##*/}}" >>{record};; esac'
    )

    def compiled():
        names = record.read_text().split()
        record.write_text("")
        return names

    return wrapper(tmp_path / "clang++", f"{note}\n{before}"), compiled


def test_a_baseline_a_second_checkout_and_another_target(project, tmp_path):
    compiler, compiled = counting(tmp_path)
    place = {"compiler": compiler, "no_batches": True}
    commit_all(project)
    append(project / "library/reference.cpp", "// edited")
    first = analyze(project, against="HEAD", **place)
    assert (first["verdict"], len(compiled())) == ("ok", 8 + 1)

    append(project / "library/reference.cpp", "// edited again")
    assert analyze(project, against="HEAD", **place)["verdict"] == "ok"
    assert compiled() == ["reference.cpp"]

    second = shutil.copytree(project, tmp_path / "second")
    here, there = analyze(project, **place), analyze(second, **place)
    analyze(second, "attention_instances", **place)
    assert (compiled(), figures(there["kernels"])) == ([], figures(here["kernels"]))
    assert all(kernel["source"].startswith(str(second)) for kernel in there["kernels"])


def test_the_likely_unit_comes_first_and_its_regression_is_told_at_once(project, tmp_path):
    tuning = write(project / "include/tuning.hpp", "struct Tuned { enum { size = 64 }; };\n")
    start = '#include "tuning.hpp"\n'
    for name in ("a", "b", "c"):
        write(project / f"library/tuned_{name}.cpp", start + kernel_source(f"plain_{name}"))
    template = kernel_source("tuned", "T::size").replace('extern "C"', "template <typename T>")
    instance = "template __global__ void tuned<Tuned>(mini_tile::Arguments);\n"
    write(project / "library/tuned_z.cpp", start + template + instance)
    stall = tmp_path / "stall"
    compiler, compiled = counting(
        tmp_path, f'case "$*" in *unit.s*tuned_[abc].cpp) [ -e {stall} ] && sleep 600;; esac'
    )
    place = {"compiler": str(compiler), "only": ["tuned"], "jobs": 1, "no_batches": True}
    commit_all(project)
    analyze(project, "utility", **place)
    compiled()

    edit(tuning, "64", "16000")
    stall.touch()
    place |= {"repo": str(project), "local": True, "arch": "gfx942", "wait_seconds": 0}
    run_id = ask("analyze", target="utility", against="HEAD", **place)["run_id"]
    try:
        warning = eventually(
            lambda: regression_in(ask("wait_run", run_id=run_id, wait_seconds=0.3))
        )
    finally:
        ask("cancel_run", run_id=run_id)
    assert warning.startswith("A regression is certain: occupancy 8 -> ")
    assert warning.endswith("in tuned_z.cpp.")
    assert compiled()[0] == "tuned_z.cpp"


def ask(tool, **arguments):
    return load_tool(tool).call(Caller(), arguments).as_data()


def regression_in(answer):
    assert answer["status"] == "running"
    return next((text for text in answer["warnings"] if "regression" in text), None)
