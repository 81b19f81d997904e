"""Finds, starts or creates the build container, and locates the checkout in it.

A new container's mount has the option `z`, for SELinux. On a host with an AMD GPU it also gets
`/dev/kfd`, `/dev/dri`, their groups and `seccomp=unconfined`. The only container that is ever
removed is one that we have just created and that fails to start.
"""

import contextlib
import getpass
import grp
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath
from typing import Any

import docker
import requests
from docker.errors import APIError, NotFound
from docker.utils import parse_repository_tag

from kernel_usage.files import digest_of, read_json, write_json
from kernel_usage.machines.docker_machine import DockerMachine, docker_api
from kernel_usage.model.errors import UsageError, did_you_mean
from kernel_usage.state.folders import state_folder

WORKSPACE = "/workspace"
_GPU_DEVICES = ("/dev/kfd", "/dev/dri")
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*")
_IMAGE = re.compile(r"[A-Za-z0-9][A-Za-z0-9_./:@-]*")

OnPull = Callable[[int, int | None], None]  # gets the MiB that have come, and the total


class Container:
    """A container that exists, running or not."""

    def __init__(self, details: dict[str, Any]) -> None:
        self._details = details
        self.name: str = details["Name"].lstrip("/")
        self.machine = DockerMachine(self.name)

    def ensure_running(self) -> bool:
        """Starts or unpauses it. True if that was needed."""
        state = self._details["State"]
        if state["Running"] and not state["Paused"]:
            return False
        with docker_api() as api:
            (api.unpause if state["Paused"] else api.start)(self.name)
            self._details = dict(api.inspect_container(self.name))
        if not self._details["State"]["Running"]:
            raise UsageError(
                f"Container {self.name} stops as soon as it starts. Give another `container`."
            )
        return True

    def mounted_path(self, path: Path) -> str | None:
        """Where a path of this machine is in the container, if a bind mount holds it."""
        return _translate(path.resolve(), self._binds())

    def host_path(self, path: str) -> Path | None:
        """The reverse of `mounted_path`."""
        outside = _translate(PurePosixPath(path), [(to, of) for of, to in self._binds()])
        return Path(outside) if outside else None

    def checkout_path(self, root: Path) -> str | None:
        """Where the user said that the checkout is, or else where it is mounted."""
        told = read_json(self._memo(root))
        return str(told["path"]) if told else self.mounted_path(root)

    def remember_checkout_path(self, root: Path, path: str) -> None:
        """Keeps the path for this very container: a new one of the same name starts afresh."""
        write_json(self._memo(root), {"format": 1, "path": path})

    def _memo(self, root: Path) -> Path:
        return state_folder() / "containers" / digest_of([self._details["Id"], str(root)])

    def _binds(self) -> list[tuple[str, str]]:
        return [
            # Docker Desktop shows the host's folders under /host_mnt.
            (os.path.realpath(mount["Source"].removeprefix("/host_mnt")), mount["Destination"])
            for mount in self._details["Mounts"]
            if mount["Type"] == "bind"
        ]


def _translate(path: PurePosixPath | Path, pairs: Iterable[tuple[str, str]]) -> str | None:
    fitting = [(of, to) for of, to in pairs if path.is_relative_to(of)]
    if not fitting:
        return None
    of, to = max(fitting, key=lambda pair: len(pair[0]))
    return str(PurePosixPath(to) / path.relative_to(of))


def default_container_name() -> str:
    """CK_CONTAINER_NAME, as in CK's own scripts, or else one for this user."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = str(os.getuid())
    user = re.sub(r"[^A-Za-z0-9_.-]", "_", user)
    return os.environ.get("CK_CONTAINER_NAME") or f"ck_resource_{user}"


def find_container(name: str) -> Container | None:
    """None if there is none of this name or id."""
    if not _NAME.fullmatch(name):
        raise UsageError(f"{name!r} is not a container name: use letters, digits, _, . and -.")
    with docker_api() as api:
        try:
            details = dict(api.inspect_container(name))
        except NotFound:
            return None
    # Docker also takes any start of an id, which a short name such as "cd" may be by chance.
    return Container(details) if details["Name"] == f"/{name}" or len(name) >= 12 else None


def running_container(name: str) -> Container:
    """The container, started if need be. It is an error if there is none."""
    container = find_container(name)
    if container is None:
        with docker_api() as api:
            names = [entry["Names"][0].lstrip("/") for entry in api.containers(all=True)]
        raise UsageError(
            f"There is no container {name}.{did_you_mean(name, names)} "
            "resolve_container creates one from an `image`."
        )
    container.ensure_running()
    return container


def gpu_settings(devices: Iterable[str] = _GPU_DEVICES) -> dict[str, Any]:
    """Docker refuses to start with a device or a group that is missing, so each is checked."""
    present = [device for device in devices if os.path.exists(device)]
    if not any(device.endswith("kfd") for device in present):
        return {}
    # By number, since the image may not know the names; /dev/kfd often belongs to `render`.
    groups = {os.stat(device).st_gid for device in present}
    groups.update(group.gr_gid for group in grp.getgrall() if group.gr_name == "video")
    return {
        "devices": present,
        "group_add": sorted(map(str, groups - {0})),
        "security_opt": ["seccomp=unconfined"],
    }


def create_container(name: str, image: str, root: Path, on_pull: OnPull) -> Container:
    """Pulls the image if it is missing. A container that does not stay running is removed again."""
    if not _IMAGE.fullmatch(image):
        raise UsageError(f"{image!r} is not an image name. Give one such as repository:tag.")
    with docker_api() as api:
        try:
            api.inspect_image(image)  # type: ignore[no-untyped-call]
        except NotFound:
            _pull(api, image, on_pull)
        created = api.create_container(
            image,
            name=name,
            entrypoint=["sleep", "infinity"],
            working_dir=WORKSPACE,
            host_config=api.create_host_config(
                init=True, **_mount_settings(root), **gpu_settings()
            ),
        )["Id"]
        try:
            api.start(created)
            with contextlib.suppress(requests.RequestException):  # a time-out: it keeps running
                api.wait(created, timeout=1)
                said = api.logs(created).decode(errors="replace").strip()[-300:]
                raise UsageError(f"A container of {image} stops at once ({said}). Give another.")
        except (APIError, UsageError):
            api.remove_container(created, force=True)
            raise
        return Container(dict(api.inspect_container(created)))


def _mount_settings(root: Path) -> dict[str, Any]:
    """Under SELinux a container can read the checkout only with the label that `z` gives it."""
    # Only the short form of a mount can ask for a label, and that form cannot hold a colon.
    if ":" in str(root):
        return {"mounts": [docker.types.Mount(WORKSPACE, str(root), type="bind")]}
    return {"binds": [f"{root}:{WORKSPACE}:z"]}


def _pull(api: docker.APIClient, image: str, on_pull: OnPull) -> None:
    repository, tag = parse_repository_tag(image)
    layers: dict[str, tuple[int, int]] = {}
    on_pull(0, None)
    try:
        for event in api.pull(repository, tag=tag or "latest", stream=True, decode=True):
            if "error" in event:
                raise APIError(event["error"], explanation=event["error"])
            detail = event.get("progressDetail") or {}
            if event.get("status") == "Downloading" and detail.get("total"):
                layers[event["id"]] = detail["current"], detail["total"]
                done, total = map(sum, zip(*layers.values(), strict=True))
                on_pull(done >> 20, total >> 20)
    except APIError as error:
        raise UsageError(
            f"Image {image} is not here and could not be pulled: {error.explanation}. "
            "Check its name, the network and `docker login`."
        ) from None
