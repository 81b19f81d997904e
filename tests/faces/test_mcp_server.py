import itertools
import json
import os
import re
import shutil
import sys
from pathlib import Path

import anyio
import pytest
from mcp import Client, StdioServerParameters

from kernel_usage.faces.mcp_schemas import tool_list
from kernel_usage.faces.mcp_server import make_server
from kernel_usage.features import TOOL_NAMES
from support import (
    FLAG,
    IMAGE,
    TARGET,
    add_endless_unit,
    append,
    commit_all,
    compiler_says,
    contents,
    eventually,
    figures,
    processes_naming,
    run,
)
from synthetic import write_log

pytestmark = pytest.mark.anyio


def over_stdio(**options):
    server = StdioServerParameters(
        command=sys.executable, args=["-m", "kernel_usage", "serve"], env=dict(os.environ), cwd="/"
    )
    return Client(server, **options)


async def ask(client, tool, on_progress=None, **arguments):
    result = await client.call_tool(tool, arguments, progress_callback=on_progress)
    assert not result.is_error, result.content[0].text
    answer = result.structured_content
    assert json.loads(result.content[0].text) == answer
    if answer.get("status") == "running" and "wait_seconds" not in arguments:
        return await ask(client, "wait_run", run_id=answer["run_id"])
    return answer


async def refusal(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error
    return result.content[0].text


def manual_recipe(prefix, source, build, compiler):
    """Plain CMake with the flag on everything, as people do it by hand."""
    settings = {"CMAKE_BUILD_TYPE": "Release", "GPU_TARGETS": "gfx942"}
    for language in ("CXX", "HIP"):
        settings |= {f"CMAKE_{language}_COMPILER": compiler, f"CMAKE_{language}_FLAGS": FLAG}
    options = [f"-D{name}={value}" for name, value in settings.items()]
    run(*prefix, "cmake", "-GNinja", "-S", source, "-B", build, *options)
    return compiler_says(run(*prefix, "cmake", "--build", build, "--target", TARGET).stdout)


@pytest.mark.parametrize("where", ["local", "container"])
@pytest.mark.thorough(beyond=1)
async def test_the_eight_tools_in_order_and_analyze(where, project, request, tmp_path, monkeypatch):
    before, progress = contents(project), []
    monkeypatch.setenv("CLAUDE_PROJECT_DIR", str(project / "example"))

    async def on_progress(done, total, message):
        progress.append((done, message))

    name = request.getfixturevalue("container_name" if where == "container" else "clang")
    place = {"container": name} if where == "container" else {"local": True, "compiler": name}
    async with over_stdio(mode="legacy" if where == "local" else "auto") as client:
        await client.list_tools()  # from here on, the client checks answers against their schemas
        assert (await ask(client, "verify_repo"))["root"] == str(project)
        if where == "container":
            assert (await ask(client, "resolve_container", image=IMAGE))["status"] == "ready"
            shell = ["docker", "exec", name]
            expected = manual_recipe(shell, "/workspace", "/tmp/recipe", "/usr/bin/clang++-17")
        else:
            shell, expected = [], manual_recipe([], project, tmp_path / "recipe", name)
        assert (await ask(client, "detect_arch", arch="gfx942", **place))["arch"] == "gfx942"
        place["arch"] = "gfx942"
        await ask(client, "inject_flag", target=TARGET, **place)
        assert contents(project) != before
        built = await ask(client, "build", on_progress, target=TARGET, mode="full", **place)
        parsed = await ask(client, "parse_log", source=built["run_id"])
        await ask(client, "revert_flag")
        assert contents(project) == before
        report = await ask(client, "report", source=parsed["run_id"], names=True)
        analysis = await ask(client, "analyze", target=TARGET, names=True, **place)
        one = await ask(client, "inspect_kernel", source=analysis["run_id"], match="histogram")
        compared = await ask(client, "compare", before=built["run_id"], after=analysis["run_id"])
        stored = await ask(client, "storage")

    (histogram,) = [said for symbol, said in expected.items() if "histogram" in symbol]
    assert one["kernel"]["scratch_size"] == histogram["scratch_size"] > 0
    assert compared["counts"] == {"same": 8}
    assert [run["tool"] for run in stored["runs"]][:3] == ["analyze", "build", "inject_flag"]
    assert figures(report["kernels"]) == figures(analysis["kernels"]) == expected
    assert parsed["counts"]["kernels"] == len(expected) == 8
    assert len(run(*shell, "cat", parsed["csv"]).stdout.splitlines()) == 9
    assert where == "local" or built["log"] == f"/tmp/ck_build_{TARGET}_gfx942.log"
    assert any(
        re.match(r"compiling \d/8, \d kernels, \d spill", message) for _, message in progress
    )
    assert all(earlier[0] < later[0] for earlier, later in itertools.pairwise(progress))
    assert contents(project) == before


async def test_the_other_tools(project, built, tmp_path, home):
    commit_all(project)
    place = {"repo": str(project), "local": True, "compiler": "pypi", "arch": "gfx942"}
    small = {"target": "device_scale_instance", **place}
    budget = {"source": str(built / "kernels.s"), "budget": str(tmp_path / "budget.toml")}
    async with over_stdio() as client:
        await client.list_tools()
        targets = await ask(client, "list_targets", match="attention", wait_seconds=0, **place)
        targets = await ask(client, "wait_run", run_id=targets["run_id"])
        gate = await ask(client, "check_budget", write=True, **budget)
        tried = await ask(client, "try_flags", candidates="-O0", **small)
        edited = await ask(client, "try_edit", source=tried["baseline_run_id"])
        timed = await ask(client, "compare_compile_time", trials=1, **small)
        ran = await ask(client, "emulate", target=TARGET, args="d32", **place)
        waves = await ask(client, "occupancy", arch="gfx942", vgprs=129, workgroup_size=256)
        tile = await ask(client, "lds_budget", arch="gfx942", tile="256x256x128")
    assert [target["units"] for target in targets["targets"]] == [6, 8]
    assert (gate["verdict"], gate["violations"]) == ("ok", [])
    assert [row["outcome"] for row in tried["candidates"]] == ["changed"]
    assert [row["outcome"] for row in edited["candidates"]] == ["identical"]
    assert (len(timed["after_seconds"]), timed["p_value"]) == (1, None)
    assert (ran["verdict"], len(ran["launches"])) == ("passed", 1)
    assert (waves["occupancy"], waves["to_cut"]) == (3, {"vgprs": 1})
    assert (tile["fits"], tile["footprint"]) == (False, 2 * 256 * 128 * 2)
    logged = (home / "server.log").read_text()
    assert "call of try_flags" in logged
    assert "device_scale_instance.cpp is not reused" in logged


def test_these_tests_call_every_tool():
    called = re.findall(r'await ask\(\s*client,\s*"(\w+)"', Path(__file__).read_text())
    assert set(called) == set(TOOL_NAMES)


async def test_a_cancelled_call_stops_unless_its_run_id_was_given_out(project, tmp_path):
    gate = tmp_path / "gate"
    wait = f'execute_process(COMMAND sh -c "until [ -e {gate} ]; do sleep 0.1; done")'
    append(project / "CMakeLists.txt", wait)
    before = contents(project)
    place = {"repo": str(project), "local": True, "compiler": "pypi", "target": "utility"}

    async def give_up_while_cmake_runs(tool, **arguments):
        async with anyio.create_task_group() as calls:
            calls.start_soon(client.call_tool, tool, arguments)
            await anyio.to_thread.run_sync(eventually, lambda: processes_naming(gate))
            await anyio.sleep(0.3)
            calls.cancel_scope.cancel()

    async with over_stdio() as client:
        await give_up_while_cmake_runs("inject_flag", **place)
        await anyio.to_thread.run_sync(eventually, lambda: not processes_naming(gate))
        (abandoned,) = (await ask(client, "storage"))["runs"]
        assert (await ask(client, "wait_run", run_id=abandoned["run_id"]))["status"] == "cancelled"
        run_id = (await ask(client, "analyze", wait_seconds=0, **place))["run_id"]
        await give_up_while_cmake_runs("wait_run", run_id=run_id)
        gate.touch()
        assert (await ask(client, "wait_run", run_id=run_id))["status"] == "succeeded"
        assert contents(project) == before


async def test_a_file_name_that_is_not_utf8_gets_an_answer(built, tmp_path):
    (tmp_path / "dump").mkdir()
    shutil.copy(built / "kernels.s", os.fsencode(tmp_path) + b"/dump/caf\xe9.s")
    async with over_stdio() as client:
        with anyio.fail_after(60):
            answer = await ask(client, "report", source=str(tmp_path / "dump"))
    assert {kernel["unit"] for kernel in answer["kernels"]} == {"caf?.s"}


async def test_running_then_report_then_cancel_then_resume(project):
    add_endless_unit(project)
    place = {"repo": str(project), "local": True, "compiler": "pypi", "target": TARGET}
    async with over_stdio() as client:
        answer = await ask(client, "analyze", wait_seconds=0, jobs=2, **place)
        run_id = answer["run_id"]
        while answer["progress"]["done"] < 8:
            answer = await ask(client, "wait_run", run_id=run_id, wait_seconds=0.2)
        so_far = await ask(client, "report", source=run_id)
        assert (so_far["total"], so_far["complete"]) == (8, False)
        assert processes_naming(project / "library/zz_endless.cpp")
        cancelled = await ask(client, "cancel_run", run_id=run_id)
        assert (cancelled["status"], cancelled["total"]) == ("cancelled", 8)
        assert not processes_naming(project / "library/zz_endless.cpp")
        (project / "library/zz_endless.cpp").write_text("")
        resumed = await ask(client, "analyze", **place)
    assert (resumed["status"], resumed["units"]["compiled"]) == ("succeeded", 1)


@pytest.mark.thorough
async def test_two_servers_do_not_undo_each_other(project):
    before = contents(project)
    place = {"repo": str(project), "local": True, "compiler": "pypi", "target": TARGET}
    async with over_stdio() as one, over_stdio() as other:
        first, second = [await ask(server, "inject_flag", **place) for server in (one, other)]
        answer = await ask(one, "revert_flag", repo=str(project))
        text = (project / "library/CMakeLists.txt").read_text()
        assert (first["edit_id"] in text, second["edit_id"] in text) == (False, True)
        assert second["edit_id"] in answer["warnings"][0]
        await ask(other, "revert_flag", repo=str(project))
    assert contents(project) == before


async def test_bad_arguments_are_refused_with_the_remedy():
    async with Client(make_server()) as client:
        assert "Did you mean focus" in await refusal(client, "report", source="x", fokus="lds")
        assert "'vgpr_spill'" in await refusal(client, "report", source="x", focus="spills")
        assert "such as gfx942" in await refusal(client, "report", source="x", arch="gfx942;x")
        assert "needs `source`" in await refusal(client, "report")
        assert "0 or more" in await refusal(client, "report", source="x", limit=-1)
        assert "no run" in await refusal(client, "wait_run", run_id="../../etc")
        assert "cannot read a pipe" in await refusal(client, "report", source="-")
        assert "Did you mean analyze" in await refusal(client, "analyse")


@pytest.mark.parametrize(("focus", "rows"), [(None, 15), ("occupancy", 14)])
@pytest.mark.thorough(beyond=1)
async def test_5000_kernels_fit_and_page(focus, rows, tmp_path):
    source = str(write_log(tmp_path / "build.log", 5000))
    async with Client(make_server()) as client:
        await client.list_tools()
        first = await ask(client, "report", source=source, arch="gfx942", focus=focus)
        second = await ask(client, "report", source=source, arch="gfx942", focus=focus, offset=rows)
    assert len(json.dumps(first, separators=(",", ":"))) < 10_500  # about 2.5 characters a token
    assert (len(first["kernels"]), first["more"].endswith(f"offset={rows})")) == (rows, True)
    labels = [kernel["label"] for kernel in first["kernels"] + second["kernels"]]
    assert len(set(labels)) == len(labels) >= 2 * rows
    assert not {"name", "kernel"} & first["kernels"][0].keys()


def test_the_tool_list_is_small_and_plain():
    tools, explained = tool_list(), set()
    offered = [
        {"name": tool.name, "description": tool.description, "inputSchema": tool.input_schema}
        for tool in tools
    ]
    assert len(json.dumps(offered, separators=(",", ":"))) < 20_000  # about 4 characters a token
    for tool in tools:
        assert not re.search(r"\$ref|anyOf", json.dumps([tool.input_schema, tool.output_schema]))
        properties = tool.input_schema["properties"]
        explained.update(name for name, one in properties.items() if one.get("description"))
        assert explained >= properties.keys()
        assert {"summary", "warnings"} <= set(tool.output_schema["required"])
