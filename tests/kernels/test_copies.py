"""Identical copies of one kernel in several units. The logs come from the real compiler."""

import copy
import csv
import io
import random
import re
from functools import cache

import pytest

from kernel_usage.features.budget.audit import audit
from kernel_usage.features.budget.file import parse_budget
from kernel_usage.features.compare.verdict import compare
from kernel_usage.features.report.files import report_texts
from kernel_usage.features.report.selection import select
from kernel_usage.features.report.traits import shared_traits
from kernel_usage.features.sources import labelled
from kernel_usage.kernels.copies import merge_copies
from kernel_usage.model.kernel import Evidence, Kernel
from kernel_usage.parse.logs.remarks import parse_remarks
from support import DATA, call, compile_device

UNITS = {"fwd_d32": ("-DHEAD=32",), "fwd_d64": ("-DHEAD=64",), "fwd_d96": ("-DHEAD=96",), "api": ()}
WORSE_HELPER = "-DHELPER_LDS=60000"


@pytest.fixture(scope="module")
def log_of(tmp_path_factory):
    """Gives Ninja's log of a build of these units, each with its flags."""
    output = tmp_path_factory.mktemp("copies") / "unit.s"

    @cache
    def remarks(flags):
        return compile_device(DATA / "copies.hip", output, *flags)

    def build(units):
        step = "[{}/{}] Building HIP object gen/CMakeFiles/t.dir/{}.cpp.o\n"
        return "clang++ --offload-arch=gfx942\n" + "".join(
            step.format(number, len(units), unit) + remarks(flags)
            for number, (unit, flags) in enumerate(units.items(), 1)
        )

    return build


def read(log):
    return labelled(parse_remarks([log]))


def statuses(comparison):
    return sorted((change.status, change.kernel.label) for change in comparison.changes)


def test_copies_are_one_kernel_and_spoil_no_label(log_of):
    evidence = read(log_of(UNITS))
    assert {k.label: k.copies for k in evidence.kernels} == {
        "flush_cache": 4,
        "d32": None,
        "d64": None,
        "d96": None,
    }
    once = copy.deepcopy(evidence)
    assert labelled(evidence) == once
    assert re.search(r"\| Units \|\n(.*\n)*\| flush_cache \|.* 4 \|\n", report_texts(evidence)[0])


def test_copies_with_a_hash_of_their_unit_are_merged_too(log_of):
    numbers = iter(range(10, 99))
    log = re.sub(
        r"flush_cacheEv\S*", lambda _: f"flush_cacheEv.intern.{next(numbers)}f", log_of(UNITS)
    )
    assert [k.label for k in read(log).kernels if k.copies == 4] == ["flush_cache"]


def test_a_helper_with_a_long_name_spoils_no_label():
    def kernel(function, unit):
        return Kernel(f"void {function}<{'Policy, ' * 20}int>()", unit=f"fwd_{unit}.cpp", vgprs=1)

    kernels = [kernel("reference", unit) for unit in ("api", "a", "b")]
    kernels += [kernel(f"run_{unit}", unit) for unit in "ab"]
    assert [k.label for k in labelled(Evidence(kernels)).kernels] == ["reference", "a", "b"]


def test_other_instructions_or_another_gpu_make_another_kernel():
    def kernel(unit, arch="gfx942", digest="1"):
        return Kernel("k", unit=unit, arch=arch, code={"digest": digest})

    kernels = [kernel("a"), kernel("b", digest="2"), kernel("c", arch="gfx90a"), kernel("d")]
    assert [list(k.copy_units) for k in merge_copies(kernels)] == [["a", "d"], [], []]


@pytest.mark.parametrize("seed", range(30))
def test_merging_loses_no_record_and_never_joins_two_of_one_unit(seed):
    chance = random.Random(seed)
    kernels = [
        Kernel(chance.choice("kl"), unit=chance.choice([None, *"abcd"]), vgprs=chance.randint(1, 2))
        for _ in range(30)
    ]
    untouched = copy.deepcopy(kernels)
    merged = merge_copies(kernels)
    assert kernels == untouched
    spread = [(k.kernel, k.vgprs, unit or "") for k in merged for unit in k.copy_units or [k.unit]]
    assert sorted(spread) == sorted((k.kernel, k.vgprs, k.unit or "") for k in kernels)
    assert all(len(set(k.copy_units)) == k.copies for k in merged if k.copies)
    assert len(merged) < len(kernels)
    assert merge_copies(merged) == merged


def test_a_helper_does_not_dilute_the_traits():
    units = [f"fwd_{head}_v{number}.cpp" for head in ("d64", "d256") for number in range(15)]
    kernels = [Kernel("flush_cache", unit=unit) for unit in reversed(units)]
    kernels += [Kernel(f"k{number}", unit=unit) for number, unit in enumerate(units)]
    (pattern,) = shared_traits(merge_copies(kernels), kernels[-15:])
    assert (pattern.traits, pattern.affected, pattern.kernels) == (["d256"], 15, 15)


def test_it_is_found_by_any_of_its_units(log_of):
    kernels = read(log_of(UNITS)).kernels
    assert sorted(k.label for k in select(kernels, "fwd_d96")) == ["d96", "flush_cache"]
    budget = parse_budget('[[rule]]\nunit = "api.cpp"\nmin_occupancy = 9', "budget")
    assert [breach.kernel.label for breach in audit(budget, kernels).breaches] == ["flush_cache"]


def test_an_exception_for_one_unit_does_not_excuse_the_copies_in_others(log_of):
    def breaches(unit):
        text = '[[rule]]\nname = "flush"\nmin_occupancy = 9\n[[exception]]\nreason = "known"\n'
        budget = parse_budget(f'{text}unit = "{unit}"\nmin_occupancy = 1', "budget")
        return len(audit(budget, read(log_of(UNITS)).kernels).breaches)

    assert (breaches("fwd_d32"), breaches("*.cpp")) == (1, 0)


@pytest.mark.parametrize("unit", UNITS)
def test_one_copy_that_gets_worse_is_a_regression(unit, log_of):
    worse = read(log_of({**UNITS, unit: (*UNITS[unit], WORSE_HELPER)}))
    result = compare(read(log_of(UNITS)), worse)
    assert result.verdict == "regression"
    assert [change.status for change in result.changes] == ["regression", *["same"] * 4]
    assert result.changes[0].kernel.unit == f"gen/{unit}.cpp"
    assert compare(worse, read(log_of(UNITS))).changes[0].status == "improved"


def test_a_copy_that_joins_the_worse_ones_is_a_regression(log_of):
    one = {**UNITS, "api": (WORSE_HELPER,), "more": (WORSE_HELPER,)}
    two = {**one, "fwd_d64": ("-DHEAD=64", WORSE_HELPER)}
    assert compare(read(log_of(one)), read(log_of(two))).verdict == "regression"


def test_copies_come_and_go_with_their_units_in_silence(log_of):
    fewer = {unit: flags for unit, flags in UNITS.items() if unit != "fwd_d32"}
    whole, part = read(log_of(UNITS)), read(log_of(fewer))
    same = [("same", label) for label in ("d64", "d96", "flush_cache")]
    assert statuses(compare(part, whole)) == [("added", "d32"), *same]
    assert statuses(compare(whole, part)) == [("removed", "d32"), *same]


@pytest.mark.parametrize("lists_each_copy", [True, False])
def test_against_a_csv_which_has_no_units(lists_each_copy, log_of, tmp_path):
    evidence = parse_remarks([log_of(UNITS)]) if lists_each_copy else read(log_of(UNITS))
    text = report_texts(evidence)[1]
    assert len(list(csv.DictReader(io.StringIO(text)))) == (7 if lists_each_copy else 4)
    (tmp_path / "before.csv").write_text(text)

    def counts(units):
        (tmp_path / "after.log").write_text(log_of(units))
        return call("compare", before=tmp_path / "before.csv", after=tmp_path / "after.log")[
            "counts"
        ]

    assert counts(UNITS) == counts({**UNITS, "more": ()}) == {"same": 4}
    assert counts({**UNITS, "api": (WORSE_HELPER,)}) == {"regression": 1, "same": 4}


def test_a_unit_left_with_only_the_helper_has_lost_its_kernels(log_of):
    result = compare(read(log_of(UNITS)), read(log_of({**UNITS, "fwd_d64": ()})))
    assert result.notes[0].startswith("The unit gen/fwd_d64.cpp lost all its kernels")
    assert not compare(read(log_of(UNITS)), read(log_of(UNITS))).notes
