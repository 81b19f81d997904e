"""A real Dask scheduler and workers, each in a container, on a network of their own.

The image has the compiler, and only Dask is mounted: they see nothing of a project.
"""

import contextlib
import json
import os
import secrets
import socket
import socketserver
import subprocess
import sys
import threading

from support import IMAGE, eventually, run

DASK = "/opt/dask"
PORT = 8786


def install_dask(folder):
    """The same Dask as ours, for the image's own Python. Returns its folder."""
    asked = "import sys; print('%d.%d' % sys.version_info[:2])"
    python = run(
        "docker", "run", "--rm", "--network=none", IMAGE, "python3", "-c", asked
    ).stdout.strip()
    shown = json.loads(run(sys.executable, "-m", "pip", "list", "--format=json").stdout)
    ours = ("distributed", "msgpack", "tornado", "cloudpickle", "toolz")
    wanted = [f"{one['name']}=={one['version']}" for one in shown if one["name"] in ours]
    options = ["--quiet", "--no-compile", "--only-binary=:all:", "--python-version", python]
    run(sys.executable, "-m", "pip", "install", *options, "--target", folder / "dask", *wanted)
    # One import leaves the bytecode for all containers.
    options = [f"--user={os.getuid()}", f"-v={folder}/dask:{DASK}", f"--workdir={DASK}"]
    importing = ["python3", "-c", "from distributed.cli import dask_scheduler, dask_worker"]
    run("docker", "run", "--rm", "--network=none", *options, IMAGE, *importing)
    return folder / "dask"


class Cluster:
    """`settings` are Dask's, as environment variables; `files` are copied to /opt in each."""

    def __init__(self, dask_folder, scheme="tcp", settings=None, files=None):
        self._dask, self._scheme, self._files = dask_folder, scheme, files
        self._settings = {"PYTHONPATH": DASK, **(settings or {})}
        self.network = f"kernel-usage-test-{secrets.token_hex(4)}"
        self._containers = []

    def __enter__(self):
        run("docker", "network", "create", "--internal", self.network)
        with contextlib.ExitStack() as undo:
            undo.push(self)
            self.scheduler = self._create("scheduler")
            self.start_scheduler()
            undo.pop_all()
        return self

    def __exit__(self, *exception):
        subprocess.run(
            ["docker", "rm", "--force", *self._containers], capture_output=True, check=False
        )
        run("docker", "network", "rm", self.network)

    def start_scheduler(self):
        self._start(
            self.scheduler, "dask_scheduler", f"--protocol={self._scheme}", "--no-dashboard"
        )
        template = "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}"
        host = run("docker", "inspect", "--format", template, self.scheduler).stdout.strip()
        self.address = f"{self._scheme}://{host}:{PORT}"
        eventually(lambda: "Scheduler at" in self.shell(self.scheduler, "cat /tmp/dask.log"))

    def add_worker(self, name, prepare="true"):
        """Returns its container. `prepare` is a shell command that runs there first."""
        container = self._create(name)
        self.shell(container, prepare)
        self.start_worker(container, name)
        return container

    def start_worker(self, container, name):
        options = ("--no-nanny", "--nthreads=1")
        self._start(
            container, "dask_worker", self.address, f"--name={name}", "--no-dashboard", *options
        )
        eventually(lambda: "Registered to" in self.shell(container, "cat /tmp/dask.log"))

    def revive(self, container, name):
        if "dask_worker" not in self.processes(container):
            self.start_worker(container, name)

    def shell(self, container, command):
        done = subprocess.run(
            ["docker", "exec", container, "sh", "-c", command],
            capture_output=True,
            text=True,
            check=False,
        )
        return done.stdout

    def processes(self, container):
        return run("docker", "top", container).stdout

    def _create(self, name):
        container = f"{self.network}-{name}"
        options = [
            "--detach",
            "--init",
            "--memory=8g",
            f"--volume={self._dask}:{DASK}:ro",
            "--name",
            container,
            "--network",
            self.network,
        ]
        options += [f"--env={name}={value}" for name, value in self._settings.items()]
        options += ["--env=KERNEL_USAGE_SHORTEST_BATCHED_HEADERS"]
        self._containers.append(container)
        run("docker", "run", *options, IMAGE, "sleep", "infinity")
        if self._files:
            run("docker", "cp", self._files, f"{container}:/opt")
        return container

    def _start(self, container, program, *options):
        self.shell(container, "rm -f /tmp/dask.log")
        script = f'exec python3 -m distributed.cli.{program} "$@" >/tmp/dask.log 2>&1'
        run("docker", "exec", "--detach", container, "sh", "-c", script, "sh", *options)


@contextlib.contextmanager
def tunnel_to(host, port):
    """A loopback address that leads to the scheduler, as `ssh -L` would give."""

    def pass_on(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    class Forwarder(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection((host, port)) as far:
                back = threading.Thread(target=pass_on, args=(far, self.request), daemon=True)
                back.start()
                pass_on(self.request, far)
                back.join()

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Forwarder) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"tcp://127.0.0.1:{server.server_address[1]}"
        server.shutdown()
