"""Runs that outlast their command or server, and runs that are taken up by their id."""

import json
import os
import signal

import pytest
from mcp import Client, StdioServerParameters

from kernel_usage.faces.detached import perform
from kernel_usage.model.errors import UsageError
from kernel_usage.runs.run import Run, RunArguments
from kernel_usage.state.owner import this_owner
from support import (
    COMMAND,
    add_endless_unit,
    add_probe,
    analyze,
    call,
    cli,
    commit_all,
    edit,
    eventually,
    processes_naming,
)

PLACE = ["--local", "--compiler", "pypi", "--arch", "gfx90a"]


@pytest.fixture(autouse=True)
def no_run_is_left(home):
    yield
    for folder in home.glob("runs/run-*"):
        (folder / "cancel").touch()


def test_a_run_that_was_killed_is_taken_up_by_its_id_from_any_folder(project, tmp_path):
    add_endless_unit(project)
    endless = project / "library/zz_endless.cpp"
    options = ["--detach", "--jobs", "2", "--no-cache", "--save", "../r.json", "--format", "json"]
    started = cli("analyze", "utility", *PLACE, *options, cwd=project)
    run_id = json.loads(started.stdout)["run_id"]
    assert started.returncode == 0

    eventually(lambda: call("wait_run", run_id=run_id, wait_seconds=0)["progress"]["done"])
    assert cli("wait-run", run_id, "--wait-seconds", "0").returncode == 2
    with pytest.raises(UsageError, match="still running"):
        call("analyze", target=run_id)
    (process,) = processes_naming(run_id)
    os.kill(int(process), signal.SIGKILL)
    eventually(lambda: not processes_naming(endless))
    cut_off = call("wait_run", run_id=run_id)
    assert (cut_off["status"], cut_off["complete"]) == ("cancelled", False)
    assert f"give analyze {run_id} as its target" in " ".join(cut_off["warnings"])

    edit(endless, "static_assert(spin(1));", "")
    answer = call("analyze", target=run_id)
    assert (answer["complete"], answer["arch"]) == (True, "gfx90a")
    assert answer["units"] == {"total": 2, "compiled": 1, "reused": 1, "failed": 0}
    assert json.loads((tmp_path / "r.json").read_text())["total"] == len(answer["kernels"])


@pytest.mark.anyio
async def test_a_run_outlives_its_server_and_another_process_cancels_it(project):
    add_endless_unit(project)
    endless = project / "library/zz_endless.cpp"
    server = StdioServerParameters(command=COMMAND[0], args=[*COMMAND[1:], "serve"], env=os.environ)
    arguments = {"repo": str(project), "local": True, "compiler": "pypi", "only": ["zz_*"]}
    async with Client(server) as client:
        result = await client.call_tool("build", {"target": "utility", "detach": True, **arguments})
    run_id = result.structured_content["run_id"]
    eventually(lambda: processes_naming(endless))
    assert call("wait_run", run_id=run_id, wait_seconds=0)["status"] == "running"
    assert call("cancel_run", run_id=run_id)["status"] == "cancelled"
    eventually(lambda: not processes_naming(endless) and not processes_naming(run_id))


def test_a_detached_comparison_gives_its_verdict_and_is_found_again(project):
    unit = add_probe(project, "#define SIZE 4") / "probe.cpp"
    commit = commit_all(project)
    edit(unit, "SIZE 4", "SIZE 16000")
    asked = {"arch": "gfx90a", "against": "HEAD", "request": "is my tile too big?"}
    run_id = analyze(project, "probe", detach=True, **asked)["run_id"]
    assert cli("wait-run", run_id).returncode == 1

    (row,) = call("storage", match="mi250x TILE")["runs"]
    expected = {"run_id": run_id, "target": "probe", "arch": "gfx90a", "revision": commit[:12]}
    assert row.items() >= {**expected, "dirty": True, "request": asked["request"]}.items()
    assert call("storage", match="MI300")["runs"] == []

    commit_all(project)  # HEAD now has the edit, but the run meant the commit before it
    assert call("analyze", target=run_id)["verdict"] == "regression"
    assert call("build", target=run_id)["units"]["reused"] == 1


def test_bad_arguments_are_refused_before_anything_is_detached(project, home):
    with pytest.raises(UsageError, match="not a GPU"):
        analyze(project, arch="MI9", detach=True)
    assert not list(home.glob("runs/*"))
    with pytest.raises(UsageError, match="no run"):
        call("analyze", target="run-00000000")
    with pytest.raises(UsageError, match="would delete other runs"):
        call("storage", match="probe", clean=True)


def test_a_checkout_that_goes_before_the_process_starts_fails_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr("kernel_usage.faces.detached.log_to_server_file", lambda: None)
    arguments = RunArguments(call={"target": "t", "repo": str(tmp_path / "gone")})
    run = Run(tool="build", target="t", arguments=arguments, owner=this_owner())
    run.save()
    perform(run.id)
    with pytest.raises(UsageError, match="gone"):
        call("wait_run", run_id=run.id)


def test_a_run_that_kept_no_arguments_is_not_taken_up(built, tmp_path):
    (tmp_path / "a.log").write_text((built / "build.log").read_text())
    with pytest.raises(UsageError, match="has not kept its arguments"):
        call("analyze", target=call("parse_log", source=tmp_path / "a.log")["run_id"])
