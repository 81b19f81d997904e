"""Lists and cleans what is kept: runs, build trees and baselines."""

import contextlib
import time
from dataclasses import asdict
from typing import Annotated

from kernel_usage.analysis.overview import plural
from kernel_usage.building.options import Container
from kernel_usage.files import folder_bytes
from kernel_usage.machines.place import choose_place, machine_for
from kernel_usage.machines.worker_client import Worker
from kernel_usage.model.errors import UsageError
from kernel_usage.model.protocol import ListStorage
from kernel_usage.readers.listings import remove_listings
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.run import Run, runs_folder
from kernel_usage.runs.store import load_run, remove_runs, run_folders
from kernel_usage.tools.shared import arguments as arg
from kernel_usage.tools.shared.answers import Answer, Model, Paged
from kernel_usage.tools.shared.declaring import AtLeast, Group, tool
from kernel_usage.tools.shared.paging import page


class RunRow(Model):
    """A stored run."""

    run_id: str
    tool: str
    target: str | None
    status: str
    started: str
    kernels: int


class TreeRow(Model):
    """A build tree or a baseline, on this machine or in a container."""

    path: str
    about: str
    bytes: int
    days_unused: int
    container: str | None


class StorageAnswer(Paged, Answer):
    """Only the runs are paged."""

    runs: list[RunRow]
    trees: list[TreeRow]


@tool("List the kept runs and trees, or free their space", Group.RUNS, is_destructive=True)
def storage(
    caller: Caller,
    container: Container = None,
    clean: Annotated[bool, "Delete runs and build trees that are not in use"] = False,
    older_than_days: Annotated[float, "Clean only what is older than this", AtLeast(0)] = 0,
    limit: arg.Limit = None,
    offset: arg.Offset = 0,
) -> StorageAnswer:
    """Find an earlier run_id, or free disk space: lists the kept runs and build trees."""
    if clean:
        remove_runs(older_than_days)
        remove_listings(older_than_days)
    trees = _trees(container, ListStorage(remove_after_days=older_than_days if clean else None))
    runs = _readable_runs()
    shown = page(caller, runs, _run_row, limit, offset)
    size = folder_bytes(runs_folder()) + sum(tree.bytes for tree in trees)
    counted = f"{plural(len(runs), 'run')} and {plural(len(trees), 'tree')}"
    return StorageAnswer(
        summary=f"{counted} take {size >> 20:,} MiB.",
        warnings=[],
        runs=shown.rows,
        trees=trees,
        left_out=shown.left_out,
        more=shown.more(caller),
    )


def _trees(container: str | None, request: ListStorage) -> list[TreeRow]:
    """Those of this machine, and those of the named or the default container."""
    machines = (machine_for(None), choose_place(None, container, local=False).machine)
    trees = []
    for name, machine in {machine.container: machine for machine in machines}.items():
        with Worker(machine) as worker:
            trees += [TreeRow(**asdict(kept), container=name) for kept in worker.call(request)]
    return trees


def _readable_runs() -> list[Run]:
    runs = []
    for folder in run_folders():
        with contextlib.suppress(UsageError):
            runs.append(load_run(folder.name))
    return runs


def _run_row(run: Run) -> RunRow:
    return RunRow(
        run_id=run.id,
        tool=run.tool,
        target=run.target,
        status=run.status,
        started=time.strftime("%Y-%m-%d %H:%M", time.localtime(run.started)),
        kernels=run.progress.kernels,
    )
