"""Lists and cleans what is kept: runs, build trees and baselines."""

import contextlib
import time
from typing import Annotated

from typing_extensions import TypedDict

from kernel_usage.analysis.overview import plural
from kernel_usage.files import folder_bytes
from kernel_usage.machines.place import choose_place, machine_for
from kernel_usage.machines.worker_client import Worker
from kernel_usage.model.errors import UsageError
from kernel_usage.readers.listings import remove_listings
from kernel_usage.runs.store import Run, load_run, remove_runs, run_folders, runs_folder
from kernel_usage.tools import arguments as arg
from kernel_usage.tools.answers import Answer, Paged
from kernel_usage.tools.paging import page


class RunRow(TypedDict):
    run_id: str
    tool: str
    target: str | None
    status: str
    started: str
    kernels: int


class TreeRow(TypedDict):
    path: str
    about: str
    bytes: int
    days_unused: int
    container: str | None


class StorageAnswer(Answer, Paged):
    runs: list[RunRow]
    trees: list[TreeRow]


def storage(
    caller: arg.Caller,
    container: arg.Container = None,
    clean: Annotated[bool, "Delete runs and build trees that are not in use"] = False,
    older_than_days: Annotated[float, "Clean only these", arg.AtLeast(0)] = 0,
    limit: arg.Limit = None,
    offset: arg.Offset = 0,
) -> StorageAnswer:
    """Find an earlier run_id, or free disk space: lists the kept runs and build trees."""
    if clean:
        remove_runs(older_than_days)
        remove_listings(older_than_days)
    machines = (machine_for(None), choose_place(None, container, local=False).machine)
    trees: list[TreeRow] = []
    for name, machine in {machine.container: machine for machine in machines}.items():
        with Worker(machine) as worker:
            kept = worker.call("storage", remove_after_days=older_than_days if clean else None)
        trees += [tree | {"container": name} for tree in kept]
    runs = []
    for folder in run_folders():
        with contextlib.suppress(UsageError):
            runs.append(load_run(folder.name))
    rows, paged = page(caller, runs, _run_row, limit, offset)
    size = folder_bytes(runs_folder()) + sum(tree["bytes"] for tree in trees)
    summary = (
        f"{plural(len(runs), 'run')} and {plural(len(trees), 'tree')} take {size >> 20:,} MiB."
    )
    return StorageAnswer(summary=summary, warnings=[], runs=rows, trees=trees, **paged)


def _run_row(run: Run) -> RunRow:
    return RunRow(
        run_id=run.id,
        tool=run.tool,
        target=run.target,
        status=run.status,
        started=time.strftime("%Y-%m-%d %H:%M", time.localtime(run.started)),
        kernels=run.progress["kernels"],
    )
