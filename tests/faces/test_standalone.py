import csv
import re
import shutil
import subprocess
from pathlib import Path

from support import ROOT, call, compiler_says, oldest_python, write

SCRIPT = ROOT / "scripts/parse_resource_usage.py"
COLUMNS = (
    "source,kernel,vgprs,agprs,effective_vgprs,total_sgprs,scratch_size,occupancy,sgpr_spill,"
    "vgpr_spill,lds_size,dynamic_stack"
)


def script(*arguments):
    command = [oldest_python(), "-S", "-", *map(str, arguments)]
    options = {"capture_output": True, "text": True, "check": False}
    return subprocess.run(command, input=SCRIPT.read_text(), **options)


def test_it_writes_the_same_files_as_parse_log(log, tmp_path):
    # Away from its checkout, whose declarations only parse_log would use to name parameters.
    ours = write(tmp_path / "a.log", log.replace(str(ROOT), "/elsewhere"))
    theirs = shutil.copy2(ours, tmp_path / "b.log")
    done = script(ours, "--target", "t", "--arch", "gfx942")
    answer = call("parse_log", source=theirs, target="t", arch="gfx942")
    assert done.returncode == 0
    assert "kernels: 5\nvgpr_spill: 1\n" in done.stdout
    assert (tmp_path / "a_report.md").read_text() == Path(answer["markdown"]).read_text()
    text = (tmp_path / "a_report.csv").read_text()
    assert text == Path(answer["csv"]).read_text()
    assert text.splitlines()[0] == COLUMNS
    for row in csv.DictReader(text.splitlines()):
        assert all(row[n] == str(v) for n, v in compiler_says(log)[row["kernel"]].items())


def test_without_kernels_it_says_why_and_exits_2(tmp_path):
    (tmp_path / "empty.log").write_text("ninja: no work to do.\n")
    done = script(tmp_path / "empty.log")
    assert done.returncode == 2
    assert "really compiled" in done.stderr
    absent = script(tmp_path / "absent.log")
    assert (absent.returncode, "Check the path" in absent.stderr) == (2, True)


def test_it_lists_copies_once_and_survives_a_symbol_that_ends_the_demangler(log, tmp_path):
    step = "[{0}/3] Building CXX object CMakeFiles/t.dir/u{0}.cpp.o\n"
    deep = log.replace("Name: recursive", f"Name: _Z1kI{'1AI' * 24_000}i{'E' * 24_000}Evv")
    units = [step.format(number) + text for number, text in enumerate([log, log, deep], 1)]
    (tmp_path / "a.log").write_text("".join(units))
    done = script(tmp_path / "a.log", "--arch", "gfx942")
    assert (done.returncode, "kernels: 6\n" in done.stdout) == (0, True)
    assert re.search(r"(?m)^\| recursive \|.* 2 \|$", (tmp_path / "a_report.md").read_text())
