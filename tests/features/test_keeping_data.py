"""Nothing that a user wrote, or still needs, is replaced or removed."""

import json
import resource
import subprocess
import sys

import pytest

from kernel_usage.model.errors import UsageError
from kernel_usage.runs.run import Run
from kernel_usage.runs.store import MOST_RUNS, store_new_run
from support import ROOT, analyze, call, cli, write

NOTES = {
    ".md": lambda text: text.replace("\n\n", "\n\nAsk about the second kernel.\n\n", 1),
    ".html": lambda text: text.replace("</body>", "<p>Ask about this.</p></body>"),
    ".json": lambda text: json.dumps({**json.loads(text), "notes": "Ask about this."}),
    ".csv": lambda text: "".join(f"{line},ask\n" for line in text.splitlines()),
}
LOOKALIKES = {
    ".md": "# Kernel resource usage\n\nMy notes.\n",
    ".json": '{"summary": "My results", "warnings": []}',
    ".csv": "source,kernel,time_ms\na.cpp,gemm,0.3\n",
}


@pytest.mark.parametrize("suffix", NOTES)
def test_save_replaces_only_a_report_as_we_wrote_it(suffix, built, tmp_path):
    path = tmp_path / f"report{suffix}"
    saving = {"source": built / "kernels.s", "save": [str(path)]}
    call("report", **saving)
    call("compare", before=built / "kernels.s", after=built / "kernels.s", save=[str(path)])
    call("report", **saving)
    for text in filter(None, [NOTES[suffix](path.read_text()), LOOKALIKES.get(suffix)]):
        path.write_text(text)
        with pytest.raises(UsageError, match="is no report or patch as we wrote it"):
            call("report", **saving)
        assert path.read_text() == text


@pytest.mark.parametrize("suffix", [".md", ".csv"])
def test_a_users_file_beside_a_log_stays(suffix, log, tmp_path):
    source = write(tmp_path / "build.log", log)
    own = write(tmp_path / f"build_report{suffix}", LOOKALIKES[suffix])
    assert "run-" in call("parse_log", source=source)["markdown"]
    script = [sys.executable, ROOT / "scripts/parse_resource_usage.py", source]
    assert subprocess.run(script, capture_output=True, check=False).returncode == 2
    assert own.read_text() == LOOKALIKES[suffix]


def test_a_budget_is_whole_or_absent_when_the_disk_fills(built, tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))

    folder = tmp_path / "budgets"
    writing = ["check-budget", built / "kernels.s", "--budget", folder / "b.toml", "--write"]
    done = cli(*writing, preexec_fn=limit_files)
    assert (done.returncode, list(folder.iterdir())) == (2, [])


@pytest.mark.parametrize("part", [{"target": "utility"}, {"target": "library/reference.cpp"}])
@pytest.mark.thorough(beyond=1)
def test_an_update_from_a_smaller_target_changes_nothing(part, project, tmp_path):
    budget = tmp_path / "budget.toml"
    call("check_budget", source=analyze(project)["run_id"], budget=budget, write=True)
    whole, source = budget.read_text(), analyze(project, **part)["run_id"]
    with pytest.raises(UsageError, match=r"not updated.*may be only a part"):
        call("check_budget", source=source, budget=budget, update=True)
    assert call("check_budget", source=source, budget=budget, update=True, partial=True)
    assert budget.read_text() == whole


def test_an_inconclusive_update_changes_nothing(built, tmp_path):
    text = '[[rule]]\nmax_lds = 999999\n[[rule]]\nname = "typo"\nmax_scratch = 0\n'
    budget = write(tmp_path / "budget.toml", text)
    with pytest.raises(UsageError, match=r"not updated.*matches no kernel"):
        call("check_budget", source=built / "kernels.s", budget=budget, update=True)
    assert budget.read_text() == text


@pytest.mark.thorough
def test_trials_and_look_ups_never_push_out_a_build(project):
    def add_runs(tool, **fields):
        for _ in range(MOST_RUNS):
            store_new_run(Run(tool=tool, target=None, status="succeeded", **fields))

    baseline = analyze(project, "example_gemm_xdl")["run_id"]
    tried = analyze(project, "example_gemm_xdl", tool="try_flags", candidates=["-DGEMM_TILE_M=64"])
    candidate = tried["candidates"][0]["run_id"]
    add_runs("build", part_of=tried["run_id"])
    assert call("compare", before=baseline, after=candidate)["counts"]["same"] == 3
    add_runs("list_targets")
    assert call("report", source=baseline)["complete"]
    with pytest.raises(UsageError, match="There is no run"):
        call("report", source=candidate)
    add_runs("analyze")
    with pytest.raises(UsageError, match="There is no run"):
        call("report", source=baseline)


@pytest.mark.parametrize("suffix", [".csv", ".json"])
def test_save_keeps_a_file_in_which_a_cell_was_edited(suffix, built, tmp_path):
    path = tmp_path / f"report{suffix}"
    saving = {"source": built / "kernels.s", "save": [str(path)]}
    call("report", **saving)
    edited = path.read_text().replace("8", "7", 1)
    path.write_text(edited)
    with pytest.raises(UsageError, match="is no report or patch as we wrote it"):
        call("report", **saving)
    assert path.read_text() == edited


def test_an_edited_csv_beside_a_log_stays(log, tmp_path):
    source, sheet = write(tmp_path / "build.log", log), tmp_path / "build_report.csv"
    assert call("parse_log", source=source)["csv"] == call("parse_log", source=source)["csv"]
    edited = sheet.read_text().replace(",8,", ",7,", 1)
    sheet.write_text(edited)
    assert call("parse_log", source=source)["csv"] != str(sheet)
    assert sheet.read_text() == edited


def test_reports_for_sending_hold_no_folder_and_no_secret(project, tmp_path, home):
    paths = [tmp_path / f"report{suffix}" for suffix in NOTES]
    options = {"cmake_options": ["ARTIFACT_TOKEN=hunter2hunter2", "NUM_TOKENS=4096"]}
    flags = ["-DAPI_KEY=abc123xyz", f"-I{project}/include"]
    answer = analyze(project, **options, extra_flags=flags, save=paths)
    texts = [path.read_text() for path in paths]
    texts += [
        cli("report", answer["run_id"], f"--format={one}").stdout for one in ("html", "markdown")
    ]
    for private in (str(tmp_path), "hunter2", "abc123"):
        assert not [text for text in texts if private in text], private
    saved = json.loads(paths[2].read_text())
    assert "-D NUM_TOKENS=4096" in saved["provenance"]["options"]
    assert any(
        one["source"].startswith("include/mini_tile/launch.hpp:") for one in saved["kernels"]
    )
    assert "hunter2" not in str(answer)
