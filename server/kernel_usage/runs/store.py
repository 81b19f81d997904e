"""The store of runs: a folder each, with `run.json` and one line a kernel in `kernels.jsonl`."""

import contextlib
import json
import re
import secrets
import shutil
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernel_usage.files import read_json, write_json
from kernel_usage.model.errors import UsageError, check_format
from kernel_usage.model.kernel import Evidence, Kernel
from kernel_usage.state.folders import state_folder
from kernel_usage.state.owner import is_alive
from kernel_usage.tools.answers import Progress, RunStatus

FORMAT = 1
MOST_RUNS = 200
RUN_ID = re.compile(r"run-[0-9a-f]{8}")


def _no_progress() -> Progress:
    return Progress(phase="starting", done=0, total=None, kernels=0, spills=0, seconds_left=None)


@dataclass
class Run:
    tool: str
    target: str | None
    arguments: dict[str, Any] = field(default_factory=dict)  # for the answer, and to build again
    id: str = field(default_factory=lambda: f"run-{secrets.token_hex(4)}")
    started: float = field(default_factory=time.time)
    owner: str | None = None
    status: RunStatus = "running"
    progress: Progress = field(default_factory=_no_progress)
    place: str | None = None
    container: str | None = None
    compiler: str | None = None
    arch: str | None = None
    log: str | None = None
    subset: bool = False
    reused: int = 0
    failed: int = 0
    seconds: dict[str, float] = field(default_factory=dict)
    unit_seconds: dict[str, float] = field(default_factory=dict)
    gaps: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    refusal: str | None = None  # why it stopped before it had anything to show
    result: dict[str, Any] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        return runs_folder() / self.id

    def save(self) -> None:
        write_json(self.folder / "run.json", {"format": FORMAT, **vars(self)})

    def add_kernels(self, records: list[dict[str, Any]]) -> None:
        with (self.folder / "kernels.jsonl").open("a", encoding="utf-8") as file:
            file.write("".join(json.dumps(record) + "\n" for record in records))
        self.progress["kernels"] += len(records)
        self.progress["spills"] += sum(bool(record.get("vgpr_spill")) for record in records)

    def evidence(self) -> Evidence:
        """What it has so far. A last line without its end is still being written."""
        path = self.folder / "kernels.jsonl"
        lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
        try:
            kernels = [Kernel(**json.loads(line)) for line in lines]
        except (ValueError, TypeError):
            raise UsageError(f"{path} is damaged. Build again: compiled units are kept.") from None
        kernels.sort(key=lambda kernel: kernel.unit or "")
        gaps = [*filter(None, [self._unfinished()]), *self.gaps]
        if len(kernels) < self.progress["kernels"]:
            gaps.append(f"{path} has lost kernels. Build again: compiled units are kept.")
        return Evidence(kernels, gaps, list(self.notes), self.target, self.subset, self.compiler)

    def _unfinished(self) -> str | None:
        if self.status == "succeeded":
            return None
        how = {"running": "is still running", "failed": "failed", "cancelled": "was cancelled"}
        done, total = self.progress["done"] - self.failed, self.progress["total"]
        extent = f": this covers {done:,} of {total:,} units" if total else ""
        cause = self.refusal or next(iter(self.errors), None)
        return f"The build {how[self.status]}{extent}.{f' First error: {cause}' if cause else ''}"


def runs_folder() -> Path:
    return state_folder() / "runs"


def load_run(run_id: str) -> Run:
    saved = read_json(runs_folder() / run_id / "run.json") if RUN_ID.fullmatch(run_id) else None
    if saved is None:
        raise UsageError(f"There is no run {run_id!r}. storage lists the runs that are kept.")
    check_format(saved.pop("format"), FORMAT, f"Run {run_id}")
    run = Run(**saved)
    if run.status == "running" and not (run.owner and is_alive(run.owner)):
        # Its owner may have finished it between our two looks.
        if (read_json(run.folder / "run.json") or {}).get("status", "running") != "running":
            return load_run(run_id)
        run.status = "cancelled"
        run.notes.append("The process that ran it ended. Run it again: finished units are kept.")
    return run


def run_folders() -> list[Path]:
    """The newest first."""
    ages = {}
    for folder in runs_folder().glob("run-*"):
        with contextlib.suppress(FileNotFoundError):
            ages[folder] = folder.stat().st_mtime
    return sorted(ages, key=ages.__getitem__, reverse=True)


def remove_runs(older_than_days: float | None = None) -> None:
    for rank, folder in enumerate(run_folders()):
        if rank < MOST_RUNS and older_than_days is None:
            continue
        saved = read_json(folder / "run.json") or {}
        is_old = time.time() - saved.get("started", 0) >= (older_than_days or 0) * 86400
        is_running = saved.get("status") == "running" and is_alive(saved["owner"])
        if (rank >= MOST_RUNS or is_old) and not is_running:
            shutil.rmtree(folder, ignore_errors=True)
