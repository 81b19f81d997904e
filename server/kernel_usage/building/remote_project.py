"""A project that a worker has open: the checkout itself, or a revision of it."""

from dataclasses import dataclass

from kernel_usage.building.baselines import baseline_of
from kernel_usage.building.options import Setup
from kernel_usage.machines.worker_client import Worker
from kernel_usage.model import protocol
from kernel_usage.model.compiling import ListedCommand


@dataclass(frozen=True, kw_only=True)
class RemoteProject:
    """Requests about the project go to `worker`."""

    worker: Worker
    setup: Setup
    arch: str
    root: str  # the folder with its sources, as the worker sees it
    mirror: protocol.Mirror | None  # if it is a baseline: a copy of our own, which may be edited


def open_project(worker: Worker, setup: Setup, arch: str, commit: str | None) -> RemoteProject:
    """Opens the working tree, or with `commit` that revision."""
    root, mirror = setup.place.root, None
    if commit:
        root, mirror = baseline_of(worker, setup.checkout.root, setup.place.root, commit)
    worker.call(
        protocol.OpenProject(
            kind=setup.checkout.kind,
            root=root,
            arch=arch,
            compiler=setup.compiler,
            options=setup.cmake_options,
            use_cache=setup.use_cache,
            mirror=mirror,
            commands=[_in_place(command, setup) for command in setup.checkout.commands],
        )
    )
    return RemoteProject(worker=worker, setup=setup, arch=arch, root=root, mirror=mirror)


def _in_place(command: ListedCommand, setup: Setup) -> ListedCommand:
    if setup.place.root == str(setup.checkout.root):
        return command
    source, folder, *words = map(setup.in_place, [command.source, command.folder, *command.words])
    return ListedCommand(source, folder, words)
