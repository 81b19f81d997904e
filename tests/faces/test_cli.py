import csv
import gzip
import json
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from kernel_usage.features import TOOL_NAMES
from support import (
    COMMAND,
    TARGET,
    add_endless_unit,
    append,
    call,
    cli,
    eventually,
    processes_naming,
    run,
)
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
@pytest.mark.thorough(beyond=1)
def test_tables_fit_100_columns_and_cut_nothing(focus, tmp_path):
    log = write_log(tmp_path / "log", 600)
    table = cli("report", log, "--arch", "gfx942", *focus).stdout
    # A command stays on one line, so that it can be copied.
    assert max(len(line) for line in table.splitlines() if "kernel-usage " not in line) <= 100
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
@pytest.mark.thorough(beyond=2)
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


def test_the_help_is_grouped_with_the_usual_commands_first():
    listed = cli("--help").stdout
    assert re.search(r"Start here:\n +analyze .*\n +list-targets .*\n +report ", listed)
    assert listed.index("Start here") < listed.index("Step by step") < listed.index("inject-flag")
    options = cli("analyze", "--help").stdout
    assert re.search(r"--local +Use no container", options)
    assert "Did you mean analyze" in cli("analyse").stderr


def test_a_shell_completes_commands_options_choices_and_run_ids(built):
    run_id = call("parse_log", source=built / "kernels.s")["run_id"]

    def completed(*words):
        program = (
            'eval "$(kernel-usage completion bash)"\n'
            f"COMP_WORDS=(kernel-usage {shlex.join(words)})\n"
            f"COMP_CWORD={len(words)}\n"
            '_kernel_usage_completion kernel-usage; echo "${COMPREPLY[@]}"'
        )
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        return run("bash", "-c", program, env={**os.environ, "PATH": path}).stdout.split()

    assert completed("ins") == ["inspect-kernel"]
    assert completed("analyze", "t", "--against-c") == ["--against-compiler"]
    assert completed("report", "x", "--focus", "oc") == ["occupancy"]
    assert completed("report", "run-") == [run_id]


def test_a_first_argument_is_a_flag_too(project, container_name):
    assert str(project) in cli("verify-repo", "--repo", project).stdout
    for spelling in ([container_name], ["--container", container_name]):
        assert f"no container {container_name}" in cli("storage", *spelling).stderr
    assert "not both" in cli("verify-repo", project, "--repo", project).stderr


def test_a_run_is_named_at_its_start_and_its_end_with_a_next_command_that_works(project):
    done = cli("analyze", TARGET, "--repo", project, "--local", "--compiler", "pypi")
    (run_id,) = re.findall(r"\AStarted (run-\w+)\.", done.stderr)
    *_, last_but_one, last = done.stdout.splitlines()
    assert (last_but_one, "build.log" in done.stdout) == (f"Run: {run_id}", False)
    program, *arguments = shlex.split(last.removeprefix("Next: "))
    following = cli(*arguments)
    assert (program, following.returncode) == ("kernel-usage", 0)
    assert following.stdout.startswith("reference_sum: ")


def test_the_command_for_more_gives_the_very_next_rows(tmp_path):
    first = ["report", write_log(tmp_path / "log", 40), "--arch", "gfx942", "--format", "json"]
    everything = json.loads(cli(*first).stdout)["kernels"]
    more = json.loads(cli(*first, "--limit", 5).stdout)["more"]
    assert (
        json.loads(cli(*shlex.split(more)[1:], "--format=json").stdout)["kernels"]
        == everything[5:10]
    )


def test_verbose_logs_the_commands_and_why_nothing_was_reused(project):
    command = ["analyze", "utility", "--repo", project, "--local", "--compiler", "pypi"]
    assert "running " not in cli(*command).stderr
    append(project / "include/mini_tile/launch.hpp", "// changed")
    append(project / "library/CMakeLists.txt", "# changed")
    logged = cli(*command, "--verbose").stderr
    assert "configuring, because library/CMakeLists.txt changed" in logged
    assert re.search(r"reference\.cpp is not reused: \S+/launch\.hpp\b.* changed", logged)
    assert re.search(r"running \S+clang\+\+ .*--cuda-device-only.*reference\.cpp", logged)
