import tomllib
from dataclasses import replace

import pytest

from kernel_usage.features.budget.audit import audit
from kernel_usage.features.budget.file import parse_budget
from kernel_usage.features.budget.update import update_budget
from kernel_usage.features.budget.writing import first_budget
from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Kernel


def kernel(symbol, occupancy=8, unit="a.cpp", arch="gfx942", vgpr_spill=0):
    return Kernel(
        symbol, unit=unit, arch=arch, occupancy=occupancy, vgpr_spill=vgpr_spill, label=symbol
    )


def gemm(tile, *arguments, **fields):
    return kernel(f"_Z4gemmILi{tile}EEvv", *arguments, **fields)


def check(text, kernels, partial=False):
    return audit(parse_budget(text, "b"), kernels, partial)


def broken(text, kernels):
    return [(breach.kernel.kernel, breach.key) for breach in check(text, kernels).breaches]


SLOW = kernel("slow", 1)


def test_a_kernel_is_held_to_its_own_occupancy_unless_an_exception_says_otherwise():
    text = first_budget([kernel("fast"), SLOW])
    assert broken(text, [kernel("fast", 2), SLOW]) == [("fast", "min_occupancy")]
    text += '[[exception]]\nname = "fast"\nreason = "timed"\nmin_occupancy = 2\n'
    assert broken(text, [kernel("fast", 2), SLOW]) == []


def test_namesakes_and_gpus_are_each_held_to_their_own():
    today = [
        kernel("k", 8, "a.cpp", vgpr_spill=1),
        kernel("k", 2, "aa.cpp", vgpr_spill=9),
        kernel("k", 4, "a.cpp", arch="gfx950"),
        SLOW,
    ]
    text = first_budget(today)
    assert broken(text, today) == []
    for number, one in enumerate(today[:3]):
        worse = replace(one, occupancy=one.occupancy - 1, vgpr_spill=one.vgpr_spill + 1)
        result = check(text, [*today[:number], worse, *today[number + 1 :]])
        assert all(breach.kernel is worse for breach in result.breaches)
        assert {breach.key for breach in result.breaches} == {"min_occupancy", "max_vgpr_spill"}


def test_a_long_symbol_is_hashed_and_still_found():
    long = "k" * 5000
    text = first_budget([kernel(long, vgpr_spill=3), SLOW]).replace(long, "label")
    assert len(text) < 1500
    assert broken(text, [kernel(long, 7, vgpr_spill=3), SLOW]) == [(long, "min_occupancy")]


def test_a_new_tile_size_does_not_escape_the_kernels_entry_or_lose_its_exception():
    text = first_budget([gemm(32, vgpr_spill=5), SLOW])
    assert broken(text, [gemm(64, 2, vgpr_spill=5), SLOW]) == [(gemm(64).kernel, "min_occupancy")]
    renamed = [gemm(64, vgpr_spill=5), SLOW]
    update = update_budget(text, "b", renamed, is_subset=False)
    result = check(update.text, renamed)
    assert (update.counts["renamed"], result.breaches, result.notes) == (1, [], [])


def test_a_worse_kernel_that_may_be_a_renamed_one_is_no_pass_even_after_an_update():
    text = first_budget([gemm(16), gemm(32), SLOW])
    assert not check(text, [gemm(48), gemm(64), SLOW]).doubts
    worse = [gemm(48), gemm(64, 2), SLOW]
    assert "renamed" in check(text, worse).doubts[0]
    assert check(update_budget(text, "b", worse, is_subset=False).text, worse).doubts


COMMENTED = '''\
# Ask before you raise these.
format = 1

[[rule]]  # for all
max_vgpr_spill = 4   # a few are fine
  "min_occupancy"=1

# The exception stands between the rules.
[[exception]]
name = "spiller"
reason = """Timed. It had
max_vgpr_spill = 99
[[rule]]
once."""
max_vgpr_spill = 0x40 # was 99

[[rule]]
arch = "gfx950"
min_occupancy = 1
'''


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_an_update_changes_only_values_and_adds_only_at_the_end(line_end):
    today = [kernel("fast"), kernel("few", 4, vgpr_spill=2), kernel("spiller", 3, vgpr_spill=30)]
    update = update_budget(COMMENTED.replace("\n", line_end), "b", today, is_subset=False)
    expected = (
        COMMENTED.replace("format = 1", "format = 2")
        .replace("= 4 ", "= 2 ")
        .replace('"=1', '"=3')
        .replace("0x40", "30")
    )
    assert update.text.startswith(expected.replace("\n", line_end))
    assert update.counts == {"tightened": 3, "added": 3, "renamed": 0, "removed": 0}
    assert update_budget(update.text, "b", today, is_subset=False).text == update.text
    worse = [kernel("fast", 7, vgpr_spill=1), *today[1:]]
    assert broken(COMMENTED, worse) == []
    assert broken(update.text, worse) == [("fast", "min_occupancy"), ("fast", "max_vgpr_spill")]


def test_an_update_never_loosens():
    text = first_budget([kernel("better", 4), kernel("worse", 4), SLOW])
    today = [kernel("better", 6), kernel("worse", 2), kernel("new", vgpr_spill=1), SLOW]
    entries = tomllib.loads(update_budget(text, "b", today, is_subset=False).text)["kernel"]
    limits = {entry["symbol"]: entry["min_occupancy"] for entry in entries}
    assert limits == {"better": 6, "worse": 4, "slow": 1}


def test_a_gone_kernels_entry_is_removed_but_not_its_comments():
    text = first_budget([kernel("gone"), SLOW]).replace('"gone"\n', '"gone" # ours\n', 1)
    assert "lacks 1 kernel" in check(text, [SLOW]).notes[0]
    updated = update_budget(text, "b", [SLOW], is_subset=False).text
    assert ("gone" in updated, "# ours" in updated) == (False, True)


def test_a_part_of_the_units_speaks_only_for_its_own_kernels():
    everything = [kernel("k", 4, "b.cpp"), SLOW]
    part = [kernel("k", 6, "b.cpp")]
    assert not check(first_budget(everything), part, partial=True).notes
    update = update_budget(first_budget(everything), "b", part, is_subset=True)
    assert update.counts == {"tightened": 1, "added": 0, "renamed": 0, "removed": 0}
    assert broken(update.text, everything) == [("k", "min_occupancy")]


def test_inline_tables_are_checked_but_not_updated():
    text = "rule = [{min_occupancy = 2}]"
    assert broken(text, [SLOW]) == [("slow", "min_occupancy")]
    with pytest.raises(UsageError, match="one key on each line"):
        update_budget(text, "b", [SLOW], is_subset=False)
