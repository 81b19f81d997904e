"""What changed in a kernel's instructions, for edits whose kind is known."""

import re

import pytest

from loop_kernels import inspected, listing_of
from support import call, commit_all, edit, write

KERNEL = """KERNEL(k, 64) {
    float sum = in[t] * 3;
    LOOP(i, n) { sum = sum * in[i * 64 + t] - (table[i * 64 + t] ^ 0x9999); }
    out[t] = sum + 7;
}"""


@pytest.fixture(scope="module")
def before(tmp_path_factory):
    return listing_of(tmp_path_factory.mktemp("diff"), KERNEL)


def renumbered(text):
    code, rest = text.split("s_endpgm", 1)
    code = re.sub(r"\bv\[(\d+):(\d+)\]", lambda m: f"v[{int(m[1]) + 8}:{int(m[2]) + 8}]", code)
    return re.sub(r"\bv(\d+)", lambda m: f"v{int(m[1]) + 8}", code) + "s_endpgm" + rest


def with_loads_swapped(text):
    return re.sub(r"(\tglobal_load.*\n)(\tglobal_load.*\n)", r"\2\1", text)


def with_operands_swapped(text):
    return re.sub(r"(v_fma_f32 v\d+, v\d+, )(v\d+), -(v\d+)", r"\1\3, -\2", text)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (renumbered, "renumbered"),
        (lambda text: renumbered(with_loads_swapped(text)), "reordered"),
        (with_operands_swapped, "different"),
        (lambda text: text.replace("vmcnt(0)", "vmcnt(1)"), "different"),
    ],
)
def test_compare_tells_the_kind_of_change(before, tmp_path, change, expected):
    after = write(tmp_path / "after.s", change(before.read_text()))
    (row,) = call("compare", before=str(before), after=str(after))["changes"]
    assert (row["code_change"], row["same_code"]) == (expected, False)


def test_the_diff_leaves_out_register_numbers_and_starts_with_the_main_loop(before, tmp_path):
    same = write(tmp_path / "same.s", renumbered(before.read_text()))
    assert (
        "only in the numbers"
        in inspected(same, "k", excerpt="diff", against=str(before))["excerpt"]
    )

    other = listing_of(tmp_path, KERNEL.replace("* 3", "* 5").replace("0x9999", "0x7777"))
    write(other, renumbered(other.read_text()))
    lines = inspected(other, "k", excerpt="diff", against=str(before))["excerpt"].splitlines()
    assert [line.split(",")[0] for line in lines if line[0] == "@"] == [
        "@@ main loop",
        "@@ before the main loop",
    ]
    changed = [line[0] + re.search(r"0x\w{4}", line)[0] for line in lines if line[0] in "+-"]
    assert changed == ["-0x9999", "+0x7777", "-0x4040", "+0x40a0"]  # the last are 3.0 and 5.0


def test_a_diff_against_a_revision_or_a_run(before, tmp_path):
    source = write(tmp_path / "tree/k.hip", before.with_suffix(".hip").read_text())
    commit_all(source.parent)
    place = {"target": str(source), "local": True, "compiler": "pypi", "arch": "gfx942"}
    first = call("analyze", **place)["run_id"]
    edit(source, "0x9999", "0x7777")
    second = call("analyze", **place)["run_id"]
    for against in ("HEAD", first):
        answer = inspected(second, "k", excerpt="diff", against=against)
        assert answer["code_change"] == "different"
        assert re.search(r"(?m)^- .*0x9999.*\n\+ .*0x7777", answer["excerpt"])
