import json
import os
import re
import sys

import pytest
from mcp import Client, StdioServerParameters

from kernel_usage.mcp_schemas import tool_list
from kernel_usage.mcp_server import make_server
from support import (
    FLAG,
    IMAGE,
    TARGET,
    add_endless_unit,
    compiler_says,
    contents,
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
        await ask(client, "inspect_kernel", source=analysis["run_id"], match="histogram")
        await ask(client, "compare", before=built["run_id"], after=analysis["run_id"])
        await ask(client, "storage")

    assert figures(report["kernels"]) == figures(analysis["kernels"]) == expected
    assert parsed["counts"]["kernels"] == len(expected) == 8
    assert len(run(*shell, "cat", parsed["csv"]).stdout.splitlines()) == 9
    assert where == "local" or built["log"] == f"/tmp/ck_build_{TARGET}_gfx942.log"
    assert any(
        re.match(r"compiling \d/8, \d kernels, \d spill", message) for _, message in progress
    )
    assert [done for done, _ in progress] == sorted({done for done, _ in progress})
    assert contents(project) == before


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


@pytest.mark.parametrize("focus", [None, "occupancy"])
async def test_5000_kernels_fit_and_page(focus, tmp_path):
    source = str(write_log(tmp_path / "build.log", 5000))
    async with Client(make_server()) as client:
        await client.list_tools()
        first = await ask(client, "report", source=source, arch="gfx942", focus=focus)
        second = await ask(client, "report", source=source, arch="gfx942", focus=focus, offset=15)
    assert len(json.dumps(first, separators=(",", ":"))) < 9_700  # about 2.5 characters a token
    assert (len(first["kernels"]), first["more"].endswith("offset=15)")) == (15, True)
    assert len({kernel["label"] for kernel in first["kernels"] + second["kernels"]}) == 30
    assert not {"name", "kernel"} & first["kernels"][0].keys()


def test_the_tool_list_is_small_and_plain():
    tools = tool_list()
    offered = [[tool.name, tool.description, tool.input_schema] for tool in tools]
    assert len(json.dumps(offered, separators=(",", ":"))) < 21_000  # about 4 characters a token
    for tool in tools:
        assert not re.search(r"\$ref|anyOf", json.dumps([tool.input_schema, tool.output_schema]))
        assert all(one["description"] for one in tool.input_schema["properties"].values())
        assert {"summary", "warnings"} <= set(tool.output_schema["required"])
