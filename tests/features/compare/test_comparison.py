"""Verdicts on kernels that were renamed, moved or lost, and what a focus shows of them."""

from dataclasses import replace

import pytest

from kernel_usage.features.compare.answer import changes_in_focus
from kernel_usage.features.compare.verdict import compare
from kernel_usage.features.sources import labelled
from kernel_usage.model.kernel import Evidence
from kernel_usage.parse.logs.remarks import parse_remarks


@pytest.fixture
def kernel(log):
    """Makes variants of a real kernel that has no trouble."""
    plain = next(k for k in parse_remarks([log], "gfx942").kernels if not k.scratch_size)
    return lambda name, unit, **figures: replace(plain, kernel=name, unit=unit, **figures)


def compared(before, after, **after_fields):
    return compare(labelled(Evidence(before)), labelled(Evidence(after, **after_fields)))


@pytest.mark.parametrize(("waves", "verdict"), [(3, "inconclusive"), (5, "ok"), (6, "ok")])
def test_a_kernel_renamed_together_with_its_file(waves, verdict, kernel):
    kept = kernel("kept", "kept.cpp")
    before = [kept, kernel("blur", "blur.cpp", occupancy=5)]
    assert (
        compared(before, [kept, kernel("smooth", "smooth.cpp", occupancy=waves)]).verdict == verdict
    )


def test_a_unit_that_lost_all_its_kernels_is_named(kernel):
    kept, one, other = kernel("kept", "a.cpp"), kernel("one", "b.cpp"), kernel("other", "b.cpp")
    before = [kept, one, other]
    assert compared(before, [kept]).notes == [
        "The unit b.cpp lost all its kernels. Check that this is meant."
    ]
    moved = [replace(k, unit="c.cpp") for k in (one, other)]
    for after in ([kept, one], [kept, *moved], [kept, kernel("new", "build/b.cpp")]):
        assert compared(before, after).notes == []
    assert compared(before, [kept], subset=True).notes == []


def test_a_unit_that_held_only_a_copy_is_named_too(kernel):
    copies = [kernel("k", f"{unit}.cpp") for unit in "abc"]
    assert "b.cpp lost all" in compared(copies, copies[::2]).notes[0]
    assert compared(copies, [replace(k, unit=f"new_{k.unit}") for k in copies]).notes == []


def test_a_change_without_a_figure_says_what_changed(kernel):
    def with_code(name, digest, **figures):
        return [kernel(name, "a.cpp", code={"digest": digest, "mix": {}}, **figures)]

    afters = [with_code("k", "2"), with_code("renamed", "1"), with_code("k", "2", vgprs=3)]
    assert [compared(with_code("k", "1"), after).changes[0].note for after in afters] == [
        "same figures; only the instructions changed",
        "same figures; only the name changed",
        None,
    ]


def test_a_focus_picks_the_rows_but_hides_no_regression(kernel):
    before = [kernel(name, "a.cpp") for name in ("shared", "spiller", "same")]
    after = [replace(before[0], lds_size=12), replace(before[1], sgpr_spill=4), before[2]]
    after.append(kernel("new", "a.cpp", lds_size=64))
    changes = compared(before, after).changes

    def listed(focus):
        return [row.kernel.label for row in changes_in_focus(changes, focus, keeps_others=False)]

    assert listed("lds") == ["spiller", "shared", "new"]
    assert listed("sgpr_spill") == ["spiller"]
