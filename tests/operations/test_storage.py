import json
import os
import shutil

from kernel_usage.operations import runs
from support import DATA, analyze, call, contents

FORMATS = DATA / "formats"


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


def test_format_1_of_runs_reports_and_budgets_opens_whole(home):
    """These files were written by the first release. They must never be regenerated."""
    shutil.copytree(FORMATS / "run-1", home / "runs/run-00000001")
    saved = json.loads((FORMATS / "report-1.json").read_text())["kernels"]
    for source in ("run-00000001", FORMATS / "report-1.json"):
        kernels = call("report", source=source)["kernels"]
        assert all(then.items() <= now.items() for then, now in zip(saved, kernels, strict=True))
    assert call("wait_run", run_id="run-00000001")["units"]["total"] == 8
    answer = call("check_budget", source="run-00000001", budget=FORMATS / "budget-1.toml")
    assert answer["verdict"] == "ok"


def test_format_1_of_the_journal_still_reverts(project, home):
    before, file = contents(project), project / "library/CMakeLists.txt"
    (home / "edits").mkdir(parents=True)
    entry = (FORMATS / "edit-1.json").read_text().replace("/workspace", str(project))
    (home / "edits/edit-00000001.json").write_text(entry)
    file.write_text(file.read_text() + (FORMATS / "edit-1.cmake").read_text())
    call("revert_flag", repo=project)
    assert contents(project) == before
