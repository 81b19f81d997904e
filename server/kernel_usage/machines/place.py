"""Chooses the machine and the architecture for a build."""

import os
from dataclasses import dataclass
from pathlib import Path

from kernel_usage.machines.machine import LocalMachine, Machine
from kernel_usage.machines.worker_client import Worker
from kernel_usage.model.errors import UsageError
from kernel_usage.model.gpus import check_arch
from kernel_usage.model.protocol import ListGpus
from kernel_usage.model.spec import ASSUMED_ARCH


@dataclass(frozen=True)
class Place:
    """The machine that a build runs on, and where the checkout is on it."""

    machine: Machine
    root: str  # the checkout, as that machine sees it
    description: str
    warning: str | None = None


@dataclass(frozen=True)
class FoundArch:
    """The GPU to build for, and how we came to it."""

    arch: str
    source: str
    warning: str | None = None


def machine_for(container: str | None) -> Machine:
    """The named container, started if need be; without a name, this machine."""
    if container is None:
        return LocalMachine()
    from kernel_usage.machines.containers import running_container  # Docker is slow to import

    return running_container(container).machine


def choose_place(root: Path | None, container: str | None, local: bool) -> Place:
    """The named container, else the default one if it has the checkout, else this machine."""
    if local and container:
        raise UsageError("`local` and `container` contradict each other. Give one of them.")
    if local:
        return Place(LocalMachine(), str(root), "this machine")

    from kernel_usage.machines import containers
    from kernel_usage.machines.docker_machine import DockerUnreachable

    name = container or containers.default_container_name()
    try:
        found = containers.running_container(name) if container else containers.find_container(name)
    except DockerUnreachable:
        if container:
            raise
        return Place(LocalMachine(), str(root), "this machine (Docker cannot be reached)")
    if found is None:
        return Place(LocalMachine(), str(root), f"this machine (there is no container {name})")
    inside = found.checkout_path(root) if root else "/"
    if inside is None and container:
        raise UsageError(
            f"No bind mount of container {name} holds {root}. Call resolve_container with "
            "`container_path`, or with another `container` and an `image`."
        )
    if inside is None:
        return Place(LocalMachine(), str(root), f"this machine ({name} lacks this checkout)")
    found.ensure_running()
    warning = None
    if root and inside != found.mounted_path(root):
        warning = f"{inside} in {name} is no bind mount of {root}: it may hold other sources."
    return Place(found.machine, inside, f"container {name}", warning)


def given_arch(arch: str | None) -> FoundArch | None:
    """The argument, or else CK_GPU_TARGET; None if the machine has to be asked."""
    if arch is not None:
        return FoundArch(check_arch(arch), "argument")
    if variable := os.environ.get("CK_GPU_TARGET"):
        try:
            return FoundArch(check_arch(variable), "CK_GPU_TARGET")
        except UsageError as error:
            raise UsageError(f"CK_GPU_TARGET: {error}") from None
    return None


def probed_arch(worker: Worker) -> FoundArch:
    """The largest GPU of the worker's machine, or else the one that most CK users have."""
    gpus = worker.call(ListGpus())
    if not gpus:
        warning = f"No GPU was found, so {ASSUMED_ARCH} was assumed. Give `arch` for another."
        return FoundArch(ASSUMED_ARCH, "assumed", warning)
    several = f"rocminfo lists {', '.join(gpus)}; the largest was taken. Give `arch` for another."
    return FoundArch(gpus[0], "rocminfo", several if len(gpus) > 1 else None)
