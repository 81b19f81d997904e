import csv
import gzip
import json
import re
import signal
import subprocess

import pytest

from kernel_usage.tools import TOOL_NAMES
from support import COMMAND, TARGET, add_endless_unit, cli, eventually, processes_naming
from synthetic import write_log


def test_every_tool_is_a_subcommand():
    listed = cli("--help").stdout
    assert all(f" {name.replace('_', '-')} " in listed for name in [*TOOL_NAMES, "serve"])


def test_result_on_stdout_and_progress_on_stderr(project):
    place = ["--repo", project, "--local", "--compiler", "pypi", "-j", 1]
    done = cli(
        "analyze",
        "example_gemm_xdl",
        *place,
        "-D",
        "CMAKE_CXX_FLAGS=-DGEMM_TILE_M=64",
        "--format",
        "json",
    )
    assert done.returncode == 0
    assert any("<64, 128, 16>" in kernel["name"] for kernel in json.loads(done.stdout)["kernels"])
    assert "configuring" in done.stderr


@pytest.mark.parametrize("focus", [[], ["--focus", "occupancy"], ["--focus", "lds"]])
def test_tables_fit_100_columns_and_cut_nothing(focus, tmp_path):
    log = write_log(tmp_path / "log", 600)
    table = cli("report", log, "--arch", "gfx942", *focus).stdout
    assert max(map(len, table.splitlines())) <= 100
    assert "…" not in table
    assert "--offset 15" in table
    assert len(cli("report", log, "--format", "csv").stdout.splitlines()) == 601


def test_exit_status(built, log, tmp_path):
    (tmp_path / "worse").write_text(log.replace("SGPRs Spill: 0", "SGPRs Spill: 1"))
    (tmp_path / "cut").write_text(log[:-400])
    good = built / "build.log"
    assert cli("compare", good, good).returncode == 0
    assert cli("compare", good, tmp_path / "worse").returncode == 1
    assert cli("lds-budget", "gfx942", "--tile", "512x512x64").returncode == 1
    partial = cli("report", tmp_path / "cut")
    assert (partial.returncode, partial.stdout[:8]) == (2, "Partial:")
    absent = cli("report", tmp_path / "absent")
    assert (absent.returncode, absent.stdout, "Check the path" in absent.stderr) == (2, "", True)


def test_messages_name_the_flags(tmp_path):
    assert "set --any-project" in cli("verify-repo", tmp_path).stderr


def test_standard_input(log):
    command = [*COMMAND, "report", "-", "--format", "json"]
    done = subprocess.run(
        command, input=gzip.compress(log.encode()), capture_output=True, check=True
    )
    assert json.loads(done.stdout)["total"] == 5


@pytest.mark.parametrize("form", ["table", "markdown", "csv", "json", "html"])
def test_every_format_of_the_other_answers(form, built):
    for expected, *arguments in [
        ("3 VGPRs fewer", "occupancy", "gfx942", "--vgprs", 131),
        ("GemmKernel", "inspect-kernel", built / "kernels.s", "--match", "Gemm"),
        ("5 unchanged", "compare", built / "kernels.s", built / "build.log"),
    ]:
        done = cli(*arguments, "--format", form)
        # The CSV of a comparison has only its changes, so its verdict goes to standard error.
        is_beside = form == "csv" and arguments[0] == "compare"
        assert expected in (done.stderr if is_beside else done.stdout)


def test_names_stay_text(log, tmp_path):
    name = "=HYPERLINK(1)|<b>*x*\x07"
    (tmp_path / "log").write_text(log.replace("Name: recursive", f"Name: {name}"))
    (tmp_path / "csv").write_text(cli("report", tmp_path / "log", "--format", "csv").stdout)
    assert f"'{name}" in [row[1] for row in csv.reader((tmp_path / "csv").read_text().splitlines())]
    again = json.loads(cli("report", tmp_path / "csv", "--format", "json").stdout)
    assert name in [kernel["kernel"] for kernel in again["kernels"]]
    assert "\x07" not in cli("report", tmp_path / "log").stdout
    markdown = cli("report", tmp_path / "log", "--format", "markdown").stdout
    assert r"\|\<b\>\*x\*" in markdown
    assert not re.search(r"(?<!\\)<b", markdown)


def test_ctrl_c_and_a_cancel_from_another_process(project):
    add_endless_unit(project)
    endless = project / "library/zz_endless.cpp"
    command = [*COMMAND, "analyze", TARGET, "--repo", project, "--local", "--compiler", "pypi"]
    for status in (130, 2):
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
            eventually(lambda: processes_naming(endless))
            if status == 130:
                process.send_signal(signal.SIGINT)
            else:
                run_id = json.loads(cli("storage", "--format", "json").stdout)["runs"][0]["run_id"]
                assert cli("cancel-run", run_id).returncode == 0
            assert b"Traceback" not in process.communicate()[0]
        assert (process.returncode, processes_naming(endless)) == (status, [])
