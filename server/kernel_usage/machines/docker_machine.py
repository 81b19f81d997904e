"""A running container as a machine."""

import contextlib
import os
import socket
from collections.abc import Iterator
from typing import Any

import docker
import requests
from docker.context.config import get_current_context_name
from docker.errors import APIError, DockerException
from docker.utils.socket import SocketError, frames_iter

from kernel_usage.machines.machine import Pipe
from kernel_usage.model.errors import UsageError

_KEPT = "Finished units are kept: run it again."


class DockerUnreachable(UsageError):
    """No engine answers. Unless the user named a container, the build then runs on this machine."""


@contextlib.contextmanager
def docker_api() -> Iterator[docker.APIClient]:
    """The engine, with its failures turned into messages."""
    try:
        with contextlib.closing(_connect()) as client:
            yield client.api
    except APIError as error:
        raise UsageError(f"Docker refused: {error.explanation}") from None
    except (DockerException, requests.RequestException) as error:
        denied = "Permission" in str(error)
        remedy = "Start it (for Podman: systemctl --user start podman.socket), set DOCKER_HOST"
        if denied:
            remedy = "Join the docker group"
        raise DockerUnreachable(
            f"The Docker daemon cannot be reached. {remedy}, or use `local`."
        ) from None


def _connect() -> docker.DockerClient:
    is_chosen = os.environ.get("DOCKER_HOST") or os.environ.get("DOCKER_CONTEXT")
    if is_chosen or get_current_context_name() != "default":
        return docker.from_env()
    found = next(filter(os.path.exists, engine_sockets()), None)
    return docker.DockerClient(f"unix://{found}") if found else docker.from_env()


def engine_sockets() -> list[str]:
    """Where Docker and Podman listen, in the order in which they are tried.

    MCP clients may strip DOCKER_HOST and XDG_RUNTIME_DIR, which point at a rootless engine.
    """
    runtime = os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}"
    podmans_own = os.environ.get("CONTAINER_HOST", "")
    return [
        *([podmans_own.removeprefix("unix://")] if podmans_own.startswith("unix://") else []),
        "/var/run/docker.sock",
        f"{runtime}/docker.sock",
        f"{runtime}/podman/podman.sock",
        "/run/podman/podman.sock",
    ]


class DockerMachine:
    """A running container of Docker or Podman, as a `Machine`."""

    store = None

    def __init__(self, container: str) -> None:
        self.container = container

    def start_python(self, program: str) -> Pipe:
        """Uses the container's own python3."""
        return _ExecPipe(self.container, ["python3", "-B", "-c", program])


class _ExecPipe:
    def __init__(self, container: str, command: list[str]) -> None:
        self._container = container
        with docker_api() as api:
            self._exec = api.exec_create(container, command, stdin=True, workdir="/")["Id"]
            self._stream: Any = api.exec_start(self._exec, socket=True)
        self._socket: Any = getattr(self._stream, "_sock", self._stream)
        self._socket.settimeout(None)

    def send(self, data: bytes) -> None:
        self._socket.sendall(data)

    def receive(self) -> Iterator[bytes]:
        with contextlib.suppress(OSError, SocketError):
            for _, chunk in frames_iter(self._stream, tty=False):  # type: ignore[no-untyped-call]
                yield chunk

    def hang_up(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def why_it_ended(self) -> str:
        """A stream that was cut ends like any other, so the engine has to be asked."""
        try:
            with docker_api() as api:
                status = api.exec_inspect(self._exec)["ExitCode"]
                if status in (126, 127):
                    return f"Container {self._container} has no python3, which CK needs too."
                with contextlib.suppress(requests.RequestException):
                    api.wait(self._container, timeout=2)  # a stop takes a moment to show
                state = api.inspect_container(self._container)["State"]
        except DockerUnreachable:
            return f"The connection to the Docker daemon was lost. {_KEPT}"
        except UsageError:
            state = {"Running": False}
        if not state["Running"]:
            return f"Container {self._container} was stopped during the build. {_KEPT}"
        cause = "was killed, probably for memory" if status == 137 else f"ended (status {status})"
        return f"The build process in container {self._container} {cause}. {_KEPT}"

    def close(self) -> None:
        getattr(self._stream, "_response", self._stream).close()
        self._stream.close()
        self._socket.close()
