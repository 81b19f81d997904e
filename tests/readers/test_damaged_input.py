"""Whatever a file holds, reading it gives kernels or a message, and never a traceback."""

import random
import re
import struct

import msgpack
import pytest

from kernel_usage.model.errors import UsageError
from kernel_usage.readers import cuda_tools
from support import DATA, call

MISREAD = DATA / "misread"
TEXTS = [path for path in sorted(MISREAD.iterdir()) if path.is_file() and path.suffix != ".co"]
ODD_VALUES = ["0", "-1", "", "9" * 15, "9" * 5000, "0x", "1e9", "1.5", "\u00b2", "007", "name"]


@pytest.fixture(autouse=True)
def without_nvidias_tools(monkeypatch):
    monkeypatch.setattr(cuda_tools, "_search_path", lambda: "")


def kernels_in(source, arch):
    try:
        return call("report", source=source, arch=arch)["kernels"]
    except UsageError:
        return None


def damage(text, chance):
    lines = text.split("\n")
    for _ in range(chance.randint(1, 3)):
        index = chance.randrange(len(lines))
        numbers = list(re.finditer(r"\d+", lines[index]))
        if numbers and chance.random() < 0.7:
            start, end = chance.choice(numbers).span()
            lines[index] = lines[index][:start] + chance.choice(ODD_VALUES) + lines[index][end:]
        else:
            lines[index] = chance.choice(["", lines[index][: chance.randrange(40)], *lines])
    return "\n".join(lines)


@pytest.mark.parametrize("path", TEXTS, ids=lambda path: path.name)
def test_text_with_odd_numbers_and_lines(path, tmp_path):
    chance = random.Random(path.name)
    whole = kernels_in(path, None)
    outcomes = []
    for _ in range(30):
        text = damage(path.read_text(), chance)
        (tmp_path / "file").write_text(text, encoding="utf-8")
        outcomes.append(kernels := kernels_in(tmp_path / "file", chance.choice([None, "gfx942"])))
        for kernel in kernels or ():
            assert all(0 <= value < 1 << 63 for value in kernel.values() if type(value) is int)
    # Past a heading and one row, most damage is to lines that no figure depends on.
    fewest = len(outcomes) // 5 if len(path.read_text().splitlines()) > 2 else 1
    assert not whole or sum(map(bool, outcomes)) >= fewest


@pytest.mark.parametrize(
    ("start", "repeated"),
    [
        (".version 8.4\n.target sm_80\n.entry k()\n{\n", "a\n"),
        (".version 8.4\n.target sm_80\n.entry k()\n{\n", ".reg "),
        ("code for sm_80\nFunction : k\n", "/*0000*/ A"),
        ("0000000000000000 <k>:\n\ts_endpgm // 000000000000: BF810000\n", "s_branch"),
    ],
)
@pytest.mark.thorough
def test_a_statement_that_never_ends_is_passed_once(start, repeated, tmp_path):
    """Searching it again from each repetition would take hours."""
    (tmp_path / "file").write_text(start + repeated * 1_000_000)
    assert call("report", source=tmp_path / "file")["total"] == 1


def test_a_bundle_that_holds_itself(tmp_path):
    name = b"hipv4-amdgcn-amd-amdhsa--gfx942"
    size = 24 + 8 + 24 + len(name)
    header = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<4Q", 1, 0, size, len(name))
    (tmp_path / "bundle").write_bytes(header + name)
    with pytest.raises(UsageError, match="damaged"):
        call("report", source=tmp_path / "bundle")


@pytest.mark.parametrize("value", [[1], -1, 1.5, {"a": 1}])
@pytest.mark.parametrize("key", [".name", ".symbol", ".vgpr_count"])
def test_metadata_with_a_value_of_the_wrong_type(key, value, tmp_path):
    data = (MISREAD / "elf-arch.co").read_bytes()
    start = data.index(b"AMDGPU\0\0") + 8
    note = msgpack.packb({"amdhsa.kernels": [{".name": "k", key: value}]})
    (tmp_path / "k.co").write_bytes(data[:start] + note + data[start + len(note) :])
    with pytest.raises(UsageError, match="kernel metadata"):
        call("report", source=tmp_path / "k.co")
