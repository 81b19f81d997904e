import os
import shutil

import pytest

from kernel_usage.model.errors import UsageError
from kernel_usage.runs import store as runs
from support import analyze, call, write


def test_list_and_clean(project, home):
    run_id = analyze(project, "utility")["run_id"]
    kept = call("storage", clean=True, older_than_days=1)
    assert ([run["run_id"] for run in kept["runs"]], len(kept["trees"])) == ([run_id], 2)
    assert kept["trees"][1]["about"].startswith("units compiled by")
    cleaned = call("storage", clean=True)
    assert (cleaned["runs"], cleaned["trees"]) == ([], [])


def test_runs_and_trees_do_not_grow_without_bound(built, project, home, monkeypatch):
    monkeypatch.setattr(runs, "MOST_RUNS", 2)
    made = [
        call("parse_log", source=shutil.copy(built / "build.log", home.parent)) for _ in range(4)
    ]
    kept = [run["run_id"] for run in call("storage")["runs"]]
    assert kept == [made[3]["run_id"], made[2]["run_id"]]
    old = home / "cache/trees/old"
    old.mkdir(parents=True)
    os.utime(old, (0, 0))
    analyze(project, "utility")
    assert not old.exists()


@pytest.mark.parametrize("text", ['{"format": 1, "tool"', '{"format": 1, "tool": 3}', "[]"])
def test_a_damaged_run_is_named_and_stops_nothing_else(text, home):
    write(home / "runs/run-00000001/run.json", text)
    with pytest.raises(UsageError, match="is damaged"):
        call("report", source="run-00000001")
    assert call("storage", clean=True)["runs"] == []
    assert not (home / "runs/run-00000001").exists()
