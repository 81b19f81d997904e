import json
import sys

import pytest

from kernel_usage.model.errors import UsageError
from kernel_usage.readers.registry import READERS
from support import DATA, call, run


@pytest.mark.parametrize("reader", READERS, ids=lambda reader: reader.function)
def test_each_row_names_a_function_and_can_be_reached(reader):
    signs = [*reader.signs, *reader.start_signs]
    assert callable(reader.load())
    assert signs or reader.magics
    assert signs == [sign.lower() for sign in signs]


def test_reading_a_log_imports_no_reader_of_binaries_or_tables(built):
    program = (
        "import sys, pathlib\n"
        "from kernel_usage.readers.by_content import ReadOptions, read_file\n"
        "print(len(read_file(pathlib.Path(sys.argv[1]), ReadOptions()).kernels), *sys.modules)"
    )
    count, *modules = run(sys.executable, "-c", program, built / "build.log").stdout.split()
    assert count == "5"
    assert not {"msgpack", "kernel_usage.readers.rocprof"} & set(modules)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Dear all,\nthe kernel is slow.\n", "not a kind of file that we know.*rocprof.*PTX"),
        ("name,time\nk,3\n", "not a kind of file that we know"),
        ((DATA / "kernels.hip").read_text(), "source code.*`analyze`"),
        (
            json.dumps([{"directory": "/", "file": "k.cpp"}], indent=1),
            "compilation database.*`analyze`",
        ),
        (json.dumps([{"directory": "/", "file": "k.cpp"}]), "compilation database"),
    ],
)
def test_other_text_is_told_what_it_is(text, message, tmp_path):
    (tmp_path / "file").write_text(text)
    with pytest.raises(UsageError, match=message) as refusal:
        call("report", source=tmp_path / "file")
    assert "ccache" not in str(refusal.value)


@pytest.mark.parametrize(
    "text", ["ninja: no work to do.\n", "[1/1] Linking CXX executable k\n", ""]
)
def test_a_build_log_without_kernels_still_gets_advice_on_the_build(text, tmp_path):
    (tmp_path / "log").write_text(text)
    assert "ccache" in call("report", source=tmp_path / "log")["warnings"][0]


def test_remarks_are_found_after_megabytes_of_other_output(log, tmp_path):
    (tmp_path / "log").write_text(
        '{"job": 7}\n' + "Looking for .target and scratch\n" * 80_000 + log
    )
    assert call("report", source=tmp_path / "log")["total"] == 5
