"""Runs the manual's recipe as it is copied. Only Slurm is a stand-in, which starts the job here."""

import contextlib
import json
import os
import re
import socket
import ssl
import subprocess
import sys

import psutil
import pytest

from support import ROOT, cli, eventually, need, run, script, write

MANUAL = (ROOT / "references/cluster.md").read_text().partition("### Setting up TLS")[2]


@pytest.fixture
def recipe(tmp_path):
    """Its process, and the environment of the user who runs it."""
    need("openssl")
    job = f'cp "$1" {tmp_path}/job; (bash {tmp_path}/job > {tmp_path}/job.log 2>&1 &)'
    script(tmp_path / "bin/sbatch", f"{job}; echo Submitted batch job 1")
    script(tmp_path / "bin/scancel", "")
    user = {**os.environ, "HOME": str(tmp_path), "PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    shell, python = re.findall(r"```\w+\n(.*?)```", MANUAL, re.DOTALL)
    run("bash", "-ec", shell, env=user)
    small = python.replace("jobs=16", "jobs=1").replace("cores=64", "cores=2")
    command = [sys.executable, write(tmp_path / "recipe.py", small)]
    with subprocess.Popen(command, cwd=tmp_path, env=user, start_new_session=True) as process:
        yield process, user
        os.killpg(process.pid, 9)


def listening(session):
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, ProcessLookupError):
            if os.getsid(process.pid) == session:
                yield from (c.laddr for c in process.net_connections() if c.status == "LISTEN")


def test_only_the_certificate_gets_in(recipe, project, tmp_path):
    process, user = recipe
    file = tmp_path / "scheduler.json"
    eventually(lambda: file.exists() and file.read_text())
    place = ["--repo", project, "--local", "--arch=gfx942", "--compiler", need("clang++-22")]
    done = cli("analyze", "utility", *place, "--cluster", file, "--format=json", env=user)
    answer = json.loads(done.stdout)
    assert (answer["complete"], "cluster at tls://" in answer["place"]) == (True, True)

    stranger = ssl.create_default_context()
    stranger.check_hostname, stranger.verify_mode = False, ssl.CERT_NONE
    reachable = [address for address in listening(process.pid) if address.ip != "127.0.0.1"]
    assert len(reachable) >= 2  # the scheduler and the worker
    for address in reachable:
        with (
            socket.create_connection(address, timeout=30) as plain,
            stranger.wrap_socket(plain) as secured,
            pytest.raises(ssl.SSLError, match="certificate required"),
        ):
            secured.recv(1)
