"""Finds, loads and removes stored runs."""

import contextlib
import re
import shlex
import shutil
import time
from pathlib import Path
from typing import Any

from kernel_usage.files import read_json
from kernel_usage.model.errors import UsageError, check_format
from kernel_usage.runs.run import FORMAT, Run, runs_folder
from kernel_usage.state.owner import is_alive

MOST_RUNS = 200  # of builds and stored logs, and as many again of the other tools
STORING_KERNELS = ("analyze", "build", "parse_log", "emulate")
# A file, since there may be thousands of parts, too many to read each run.json.
_PART_OF = "part-of"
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
    """Saves a run for the first time, and removes the oldest if there are then too many.

    Trials and look-ups are counted apart, so that they never push out the build that they are to
    be compared with. A run's parts, such as its candidates, are not counted and go with it.
    """
    run.save()
    if run.part_of:
        (run.folder / _PART_OF).write_text(run.part_of)
        return
    folders = run_folders()
    parts = {folder for folder in folders if (folder / _PART_OF).exists()}
    whole = [folder for folder in folders if folder not in parts]
    if len(whole) <= MOST_RUNS:
        return
    builds = {folder for folder in whole if _saved(folder).get("tool") in STORING_KERNELS}
    for is_build in (True, False):
        for folder in [one for one in whole if (one in builds) == is_build][MOST_RUNS:]:
            _remove_unless_running(folder)
    for folder in parts:
        with contextlib.suppress(FileNotFoundError):
            if not (runs_folder() / (folder / _PART_OF).read_text()).exists():
                _remove_unless_running(folder)


def remove_runs(older_than_days: float) -> None:
    """Removes those that started so long ago, but none that is running."""
    for folder in run_folders():
        if time.time() - _saved(folder).get("started", 0) >= older_than_days * 86400:
            _remove_unless_running(folder)


def _read(run_id: str) -> Run:
    path = runs_folder() / run_id / "run.json"
    if not RUN_ID.fullmatch(run_id) or not path.exists():
        raise UsageError(f"There is no run {run_id!r}. storage lists the runs that are kept.")
    saved = read_json(path)
    if isinstance(saved, dict):
        check_format(saved.get("format"), FORMAT, f"Run {run_id}")
    try:
        return Run.model_validate(_from_format_1(saved) if saved["format"] == 1 else saved)
    except (AttributeError, LookupError, TypeError, ValueError):
        raise UsageError(f"{path} is damaged. Build again: compiled units are kept.") from None


def _saved(folder: Path) -> dict[str, Any]:
    """A run's record, unchecked, so that the run of a later release can be read too."""
    saved = read_json(folder / "run.json")
    return saved if isinstance(saved, dict) else {}


def _remove_unless_running(folder: Path) -> None:
    saved = _saved(folder)
    if not (saved.get("status") == "running" and is_alive(str(saved.get("owner")))):
        shutil.rmtree(folder, ignore_errors=True)


def _from_format_1(saved: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had a build's arguments in several fields, and some only as a command's words."""
    arguments, result = dict(saved.get("arguments") or {}), dict(saved.get("result") or {})
    setup, flags = arguments.get("setup"), arguments.get("extra_flags") or []
    spec = None
    if setup:
        choices = [shlex.split(choice) for choice in arguments.get("choices") or []]
        chosen = {words[0]: words[-1] for words in choices}
        spec = setup | {
            "target": saved.get("target") or "",
            "only": [words[1] for words in choices if words[0] == "--only"] or None,
            "sample": chosen.get("--sample"),
            "mode": chosen.get("--mode", "device"),
            "unit_timeout": arguments.get("unit_timeout"),
        }
        arguments["is_of_change"] = arguments.get("is_of_change") or "--changed" in chosen
    compiler = setup and setup.get("compiler")
    side = {"revision": arguments.get("commit"), "compiler": compiler, "flags": flags}
    moved = {"gpu_runs": result.pop("gpu_runs", None), "result": result}
    return saved | moved | {"arguments": arguments | {"spec": spec, "side": side}}
