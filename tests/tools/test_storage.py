import os
import shutil

from kernel_usage.runs import store as runs
from support import analyze, call


def test_list_and_clean(project, home):
    run_id = analyze(project, "utility")["run_id"]
    kept = call("storage", clean=True, older_than_days=1)
    assert ([run["run_id"] for run in kept["runs"]], len(kept["trees"])) == ([run_id], 1)
    cleaned = call("storage", clean=True)
    assert (cleaned["runs"], cleaned["trees"]) == ([], [])


def test_runs_and_trees_do_not_grow_without_bound(built, project, home, monkeypatch):
    monkeypatch.setattr(runs, "MOST_RUNS", 2)
    made = [
        call("parse_log", source=shutil.copy(built / "build.log", home.parent)) for _ in range(4)
    ]
    kept = [run["run_id"] for run in call("storage")["runs"]]
    assert (kept[0], len(kept)) == (made[-1]["run_id"], 3)
    old = home / "cache/trees/old"
    old.mkdir(parents=True)
    os.utime(old, (0, 0))
    analyze(project, "utility")
    assert not old.exists()
