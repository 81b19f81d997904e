"""A project that a worker has open: the checkout itself, or a revision of it."""

from dataclasses import dataclass

from kernel_usage.building.options import Setup
from kernel_usage.building.revisions import baseline_checkout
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
    is_baseline: bool  # a copy of our own, which may be edited freely


def open_project(worker: Worker, setup: Setup, arch: str, commit: str | None) -> RemoteProject:
    """Opens the working tree, or with `commit` that revision."""
    working_tree = setup.place.root
    root = baseline_checkout(worker, setup.checkout.root, commit) if commit else working_tree
    worker.call(
        protocol.OpenProject(
            kind=setup.checkout.kind,
            root=root,
            arch=arch,
            compiler=setup.compiler,
            options=setup.cmake_options,
            use_cache=setup.use_cache,
            working_tree=working_tree if commit else None,
            commands=[_in_place(command, setup) for command in setup.checkout.commands],
        )
    )
    is_baseline = commit is not None
    return RemoteProject(worker=worker, setup=setup, arch=arch, root=root, is_baseline=is_baseline)


def _in_place(command: ListedCommand, setup: Setup) -> ListedCommand:
    if setup.place.root == str(setup.checkout.root):
        return command
    source, folder, *words = map(setup.in_place, [command.source, command.folder, *command.words])
    return ListedCommand(source, folder, words)
