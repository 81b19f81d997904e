import random

import pytest

from kernel_usage.parse.flag_lines import add_lines, flagged_targets, remove_lines

PIECES = [b"add_executable(a a.cpp)", b"# caf\xe9", b"", b"  return()", b"\t", b"endif()"]


@pytest.mark.parametrize("seed", range(200))
def test_edits_come_out_in_any_order_and_leave_the_same_bytes(seed):
    chance = random.Random(seed)
    ends = chance.choice([[b"\n"], [b"\r\n"], [b"\n", b"\r\n"]])
    lines = [chance.choice(PIECES) + chance.choice(ends) for _ in range(chance.randint(1, 8))]
    original = (
        chance.choice([b"", b"\xef\xbb\xbf"]) + b"".join(lines) + chance.choice([b"", b"x()"])
    )
    edits = [f"edit-{number}" for number in range(chance.randint(1, 3))]
    text = original
    for edit in edits:
        text = add_lines(text, edit, [f"target_{edit}"], chance.randint(1, 4))
    assert remove_lines(text) == original
    chance.shuffle(edits)
    while edits:
        assert flagged_targets(text).keys() == {f"target_{edit}" for edit in edits}
        text = remove_lines(text, edits.pop())
    assert text == original


def test_a_line_of_the_users_that_looks_like_ours_stays():
    own = b"target_compile_options(a PRIVATE -Rpass-analysis=kernel-resource-usage)\n"
    assert remove_lines(add_lines(own, "edit-1", ["a"], 1)) == own


def test_half_an_if_block_is_not_removed():
    edited = add_lines(b"x()\n", "edit-1", ["a"], 1).replace(b"endif() #", b"endif() # mine")
    restored = remove_lines(edited)
    assert b"if(TARGET a)" in restored
    assert b"target_compile_options" not in restored
