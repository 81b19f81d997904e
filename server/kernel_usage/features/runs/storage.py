"""Lists and cleans what is kept: runs, build trees and baselines."""

import contextlib
import time
from dataclasses import asdict
from typing import Annotated

from kernel_usage.answers.answer import Answer, Model, Omittable, Paged, table_of, tables_of
from kernel_usage.answers.document import Document, Table
from kernel_usage.answers.paging import page
from kernel_usage.answers.provenance import SHORT_REVISION
from kernel_usage.features import arguments as arg
from kernel_usage.features.declaring import AtLeast, Group, tool
from kernel_usage.files import folder_bytes
from kernel_usage.machines.place import choose_place, machine_for
from kernel_usage.machines.worker_client import Worker
from kernel_usage.model.errors import UsageError
from kernel_usage.model.gpus import products_of
from kernel_usage.model.protocol import ListStorage
from kernel_usage.model.words import plural
from kernel_usage.readers.listings import remove_listings
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.run import Run, runs_folder
from kernel_usage.runs.store import load_run, remove_runs, run_folders


class RunRow(Model):
    """A stored run."""

    run_id: str
    tool: str
    target: str | None
    status: str
    started: str
    kernels: int
    arch: str | None
    gpu: Omittable[str] = None  # the products that have this architecture
    revision: str | None
    dirty: bool | None
    request: str | None  # the user's words
    options: Omittable[str] = None

    def cells(self) -> list[object]:
        """For a table that fits a terminal."""
        revision = (self.revision or "") + (" dirty" if self.dirty else "")
        request = self.request and f'"{self.request}"'
        what = " ".join(filter(None, [self.tool, self.target, self.options, request]))
        return [
            self.run_id,
            self.started,
            self.status,
            self.kernels,
            self.arch or "",
            revision,
            what,
        ]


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

    def sections(self) -> Document:
        """The runs, and then the trees."""
        headings = ["Run", "Started", "Status", "Kernels", "GPU", "Revision", "What"]
        runs = Table(headings, [run.cells() for run in self.runs])
        return [*([runs] if self.runs else []), *tables_of(self.trees)]

    def sheet(self) -> Table:
        return table_of(self.runs or [self])


@tool("List the kept runs and trees, or free their space", Group.RUNS, is_destructive=True)
def storage(
    caller: Caller,
    container: Annotated[str | None, "Docker container to use"] = None,
    match: Annotated[str | None, "Only runs with these words, such as MI250 fmha"] = None,
    clean: Annotated[bool, "Delete those not in use"] = False,
    older_than_days: Annotated[float, "Clean only what is older than this", AtLeast(0)] = 0,
    limit: arg.Limit = None,
    offset: arg.Offset = 0,
) -> StorageAnswer:
    """List kept runs and build trees, or free their space."""
    if clean and match:
        raise UsageError("`match` only narrows the list, and `clean` would delete other runs too.")
    if clean:
        remove_runs(older_than_days)
        remove_listings(older_than_days)
    trees = _trees(container, ListStorage(remove_after_days=older_than_days if clean else None))
    runs = _readable_runs()
    rows = [row for row in map(_run_row, runs) if _has_words(row, match or "")]
    shown = page(caller, rows, lambda row: row, limit, offset)
    size = folder_bytes(runs_folder()) + sum(tree.bytes for tree in trees)
    counted = f"{plural(len(runs), 'run')} and {plural(len(trees), 'tree')}"
    matching = f" Found {plural(len(rows), 'run')} for `match`." if match else ""
    return StorageAnswer(
        summary=f"{counted} take {size >> 20:,} MiB.{matching}",
        warnings=[],
        runs=shown.rows,
        trees=trees,
        left_out=shown.left_out,
        more=shown.more(caller),
    )


def _trees(container: str | None, request: ListStorage) -> list[TreeRow]:
    """The trees of this machine, and those of the named or the default container."""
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
    origin, against = run.origin(), (run.arguments.call or {}).get("against")
    options = [
        *(origin.options or []),
        *([f"--against {against[:SHORT_REVISION]}"] if against else []),
    ]
    options += [f"--shard {run.shard}"] if run.shard else []
    return RunRow(
        run_id=run.id,
        tool=run.tool,
        target=run.target,
        status=run.status,
        started=time.strftime("%Y-%m-%d %H:%M", time.localtime(run.started)),
        kernels=run.progress.kernels,
        arch=run.arch,
        gpu=products_of(run.arch or ""),
        revision=origin.revision and origin.revision[:SHORT_REVISION],
        dirty=origin.dirty,
        request=run.arguments.view.get("request"),
        options=" ".join(options) or None,
    )


def _has_words(row: RunRow, words: str) -> bool:
    """Each word is a piece of some text in the row, or a product's name, as MI300X is of MI300."""
    text = " ".join(value for value in row.as_data().values() if isinstance(value, str)).lower()
    products = tuple(row.gpu.lower().split(", ")) if row.gpu else ()
    return all(word in text or word.startswith(products) for word in words.lower().split())
