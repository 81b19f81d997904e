"""A warm header and a kept front end must give what a plain compile gives."""

import json

import pytest

from classic import INSTANCES, add_classic
from support import analyze, call, cli, edit, write

ROW = "MPerBlock=64 HasMainLoop=true"


@pytest.fixture
def many_headers(project):
    """A unit with few is too quick for a shortcut."""
    folder = add_classic(project)
    for number in range(100):
        write(folder / f"part{number}.hpp", f"struct Part{number};\n")
    parts = "".join(f'#include "part{number}.hpp"\n' for number in range(100))
    edit(folder / "unit.cpp", '#include "instances.hpp"', parts + INSTANCES)
    edit(folder / "unit.cpp", "void add(", "void add_instances(")
    return folder


def codes_and_shortcuts(*words):
    done = cli(*words, "--format=json")
    runs = [row["run_id"] for row in json.loads(done.stdout)["candidates"]]
    kernels = [call("report", source=run)["kernels"] for run in runs]
    return [
        [(one["kernel"], one["code"]["digest"]) for one in some] for some in kernels
    ], json.loads(done.stdout).get("shortcuts", [])


def test_candidates_share_a_warm_header(project, many_headers, clang):
    run_id = analyze(project, "classic", compiler=clang)["run_id"]
    trial = ["try-edit", run_id, "--match", ROW, "--vary=MPerBlock=32,16"]
    warm, shortcuts = codes_and_shortcuts(*trial)
    assert "Taken: a precompiled header." in shortcuts
    assert warm == codes_and_shortcuts(*trial, "--no-batches")[0]

    edit(many_headers / "gemm.hpp", "kFloats = ", "kFloats = 2 * ")
    by_hand = ["try-edit", run_id, "--match", ROW]
    assert (
        codes_and_shortcuts(*by_hand)[0]
        == codes_and_shortcuts(*by_hand, "--no-batches")[0]
        != warm[:1]
    )


def test_llvm_options_share_a_front_end(project, many_headers, clang):
    place = ["--repo", project, "--local", "--compiler", clang, "--arch=gfx942"]
    trial = ["try-flags", "classic", *place, "--candidate=-mllvm -unroll-threshold=1"]
    kept, shortcuts = codes_and_shortcuts(*trial)
    assert shortcuts == ["Taken: one front end for all -mllvm options."]
    assert kept == codes_and_shortcuts(*trial, "--no-batches")[0]
