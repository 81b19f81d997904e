"""Finds, loads and removes stored runs."""

import contextlib
import re
import shutil
import time
from pathlib import Path

from pydantic import ValidationError

from kernel_usage.files import read_json
from kernel_usage.model.errors import UsageError, check_format
from kernel_usage.runs.run import FORMAT, Run, runs_folder
from kernel_usage.state.owner import is_alive

MOST_RUNS = 200
RUN_ID = re.compile(r"run-[0-9a-f]{8}")


def load_run(run_id: str) -> Run:
    """A run that says it is running, but whose process has ended, loads as cancelled."""
    run = _read(run_id)
    if run.status == "running" and not (run.owner and is_alive(run.owner)):
        run = _read(run_id)  # its owner may have finished it between our two looks
        if run.status == "running":
            run.mark_cancelled(is_cut_off=True)
    return run


def run_folders() -> list[Path]:
    """The folders of all the runs, the newest first."""
    times = {}
    for folder in runs_folder().glob("run-*"):
        with contextlib.suppress(FileNotFoundError):
            times[folder] = folder.stat().st_mtime
    return sorted(times, key=times.__getitem__, reverse=True)


def store_new_run(run: Run) -> None:
    """Saves a run for the first time, and removes the oldest if there are then too many."""
    run.save()
    for folder in run_folders()[MOST_RUNS:]:
        _remove_unless_running(folder)


def remove_runs(older_than_days: float) -> None:
    """Removes those that started so long ago, but none that is running."""
    for folder in run_folders():
        saved = read_json(folder / "run.json")
        started = saved.get("started", 0) if isinstance(saved, dict) else 0
        if time.time() - started >= older_than_days * 86400:
            _remove_unless_running(folder)


def _read(run_id: str) -> Run:
    path = runs_folder() / run_id / "run.json"
    if not RUN_ID.fullmatch(run_id) or not path.exists():
        raise UsageError(f"There is no run {run_id!r}. storage lists the runs that are kept.")
    saved = read_json(path)
    if isinstance(saved, dict):
        check_format(saved.get("format"), FORMAT, f"Run {run_id}")
    try:
        return Run.model_validate(saved)
    except ValidationError:
        raise UsageError(f"{path} is damaged. Build again: compiled units are kept.") from None


def _remove_unless_running(folder: Path) -> None:
    """Reads no more than it must, so that it also spares the running run of a later release."""
    saved = read_json(folder / "run.json")
    is_marked_running = isinstance(saved, dict) and saved.get("status") == "running"
    if not (is_marked_running and is_alive(str(saved.get("owner")))):
        shutil.rmtree(folder, ignore_errors=True)
