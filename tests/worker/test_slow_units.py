"""A compile that never ends is named, stopped, and costs the other units nothing."""

import re

import pytest

from kernel_usage.features import load_tool
from kernel_usage.runs.caller import Caller
from support import add_endless_unit, analyze, append, eventually, processes_naming, wrapper

WAY_ROUND = "-mllvm -amdgpu-early-inline-all=false"


def ask(tool, **arguments):
    return load_tool(tool).call(Caller(), arguments).as_data()


@pytest.mark.thorough
def test_a_unit_far_slower_than_its_peers_is_named_while_it_runs(project):
    add_endless_unit(project)
    place = {"repo": str(project), "local": True, "compiler": "pypi", "arch": "gfx942"}
    run_id = ask("analyze", target="utility", jobs=2, wait_seconds=0, **place)["run_id"]
    try:
        (warning,) = eventually(
            lambda: ask("wait_run", run_id=run_id, wait_seconds=0.5)["warnings"]
        )
    finally:
        cancelled = ask("cancel_run", run_id=run_id)
    assert warning.startswith("zz_endless.cpp has been compiling for over")
    assert "the other units take about" in warning
    assert cancelled["total"] == 2


def test_the_time_limit_stops_one_unit_and_keeps_the_others(project, tmp_path, clang):
    add_endless_unit(project)
    forking = wrapper(tmp_path / "clang++", f'{clang} "$@"; exit $?')
    answer = analyze(project, "utility", compiler=forking, unit_timeout=5)
    assert (answer["status"], answer["total"], answer["units"]["failed"]) == ("failed", 2, 1)
    assert answer["errors"][0].startswith("zz_endless.cpp: it was stopped after")
    assert "early-inline" not in answer["errors"][0]
    assert not processes_naming(project / "library/zz_endless.cpp")


@pytest.mark.thorough
def test_the_known_hang_names_its_way_round_and_is_not_waited_for_twice(project, tmp_path):
    """The script hangs where clang 21 does: under the flag, unless a later one turns it off."""
    for name in ("fmha_fwd_d32", "fmha_fwd_d64"):
        (project / f"library/{name}.cpp").write_text("")
    flag = '"SHELL:-mllvm -amdgpu-early-inline-all=true"'
    append(project / "library/CMakeLists.txt", f"target_compile_options(utility PRIVATE {flag})")
    hang = 'case "$*" in *inline-all=false*) ;; *device-only*/fmha_*) sleep 600;; esac'
    place = {"compiler": wrapper(tmp_path / "clang++", hang), "jobs": 1}
    answer = analyze(project, "utility", unit_timeout=4, **place)
    stopped, skipped = answer["errors"]
    assert ("was stopped" in stopped, "was not tried" in skipped) == (True, True)
    assert "Upstream clang 22 does not finish" in stopped
    assert (WAY_ROUND in stopped, answer["total"]) == (True, 2)
    assert analyze(project, "utility", extra_flags=[WAY_ROUND], **place)["complete"]


def test_a_long_compile_shows_its_stage_its_processor_time_and_its_memory(project):
    add_endless_unit(project)
    place = {"repo": str(project), "local": True, "compiler": "pypi", "arch": "gfx942"}
    messages = []
    caller = Caller(on_progress=lambda message, done, total: messages.append(message))
    run_id = ask("analyze", target="utility", wait_seconds=0, **place)["run_id"]
    signs = r"zz_endless.cpp: parsing and optimising, [1-9]\d* s of processor time, [\d,]+ MiB"

    def has_shown_them():
        load_tool("wait_run").call(caller, {"run_id": run_id, "wait_seconds": 1})
        return re.search(signs, " ".join(messages))

    try:
        eventually(has_shown_them)
    finally:
        ask("cancel_run", run_id=run_id)
