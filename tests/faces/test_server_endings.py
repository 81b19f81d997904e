"""However a server ends, its edits go and its compilers die. These speak raw JSON-RPC to it."""

import contextlib
import json
import os
import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import (
    COMMAND,
    TARGET,
    add_endless_unit,
    analyze,
    call,
    contents,
    eventually,
    processes_naming,
)


class Server:
    def __init__(self, process):
        self.process = process
        about = {"protocolVersion": "2025-06-18", "capabilities": {}}
        self.send("initialize", {**about, "clientInfo": {"name": "test", "version": "1"}}, id=0)
        self.process.stdout.readline()
        self.send("notifications/initialized", {})

    def send(self, method, params, **more):
        message = {"jsonrpc": "2.0", "method": method, "params": params, **more}
        self.process.stdin.write(json.dumps(message).encode() + b"\n")

    def start(self, tool, **arguments):
        self.send("tools/call", {"name": tool, "arguments": arguments}, id=tool)

    def answer(self):
        return json.loads(self.process.stdout.readline())["result"]["structuredContent"]

    def end(self, how):
        if how == "stdin closed":
            self.process.stdin.close()
        else:
            os.killpg(self.process.pid, getattr(signal, how))
        self.process.wait(30)


@contextlib.contextmanager
def serving():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*COMMAND, "serve"], start_new_session=True, **pipes) as process:
        try:
            yield Server(process)
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("how", "mode", "where"),
    [
        ("stdin closed", "device", "local"),
        ("SIGINT", "device", "local"),
        ("SIGTERM", "full", "local"),
        ("SIGKILL", "full", "local"),
        ("SIGKILL", "full", "container"),
    ],
)
@pytest.mark.thorough(
    but=["stdin closed-device-local", "SIGINT-device-local", "SIGKILL-full-local"]
)
def test_edits_and_compilers_end_with_the_server(how, mode, where, project, request):
    add_endless_unit(project)
    before, endless = contents(project), project / "library/zz_endless.cpp"
    place = {"repo": str(project), "target": "utility"}
    if where == "container":
        place["container"] = request.getfixturevalue("start_container")(f"-v={project}:{project}")
    else:
        place |= {"local": True, "compiler": request.getfixturevalue("clang")}
    with serving() as server:
        server.start("inject_flag", **place)
        assert server.answer()["edit_id"]
        server.start("build", mode=mode, **place)
        eventually(lambda: processes_naming(endless))
        assert contents(project) != before
        server.end(how)
    eventually(lambda: not processes_naming(endless) and is_restored(project, before), 20)
    assert call("storage")["runs"][0]["status"] == "cancelled"


def is_restored(project, before):
    with contextlib.suppress(FileNotFoundError):  # a draft may vanish while it is read
        return contents(project) == before


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.thorough(but=["0"])
def test_a_kill_at_a_random_moment_of_a_full_build(seed, project, clang, home):
    before = contents(project)
    with serving() as server:
        server.start(
            "build", repo=str(project), target=TARGET, mode="full", local=True, compiler=clang
        )
        eventually(lambda: list(home.glob("owners/*")))
        time.sleep(random.Random(seed).uniform(0.5, 3.5))
        server.end("SIGKILL")
    eventually(lambda: not processes_naming(project) and is_restored(project, before), 20)
    eventually(lambda: not list(home.glob("edits/edit-*.json")))
    again = call("build", repo=project, target=TARGET, mode="full", local=True, compiler=clang)
    assert (again["status"], again["counts"]["kernels"]) == ("succeeded", 8)
    assert contents(project) == before


def test_compilers_and_their_files_end_with_a_worker_that_is_killed_alone(project, home):
    add_endless_unit(project)
    endless = project / "library/zz_endless.cpp"
    with ThreadPoolExecutor() as pool:
        building = pool.submit(analyze, project, "utility")
        compiler = eventually(lambda: processes_naming(endless))[0]
        assert list(home.glob("cache/scratch/*/*"))
        os.kill(os.getsid(int(compiler)), signal.SIGKILL)  # the worker leads the session
        answer = building.result()
    assert "The build process ended" in answer["errors"][0]
    assert (processes_naming(endless), list(home.glob("cache/scratch/*"))) == ([], [])
