import itertools
import json
import random

import pytest

from kernel_usage.features.budget import audit as checking
from kernel_usage.features.budget.audit import audit, coverage_doubts
from kernel_usage.features.budget.file import budget_text, parse_budget
from kernel_usage.features.budget.pattern_index import PatternIndex
from kernel_usage.features.budget.writing import first_budget
from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Evidence, Kernel
from kernel_usage.model.patterns import matches

RULE = "[[rule]]\nmax_scratch = 0\n"


def exceptions(selector, values):
    entry = '[[exception]]\nreason = "known"\nmax_scratch = 8\n{} = {}\n'
    return "".join(entry.format(selector, json.dumps(value)) for value in values)


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("count", [5, 400])
def test_the_index_misses_no_pattern_that_matches(seed, count):
    chance = random.Random(seed)

    def word(letters, longest):
        return "".join(chance.choices(letters, k=chance.randint(1, longest)))

    patterns = {word(chance.choice(["ab_[", "ab_[*?"]), 7) for _ in range(count)}
    index = PatternIndex(patterns)
    for text in (word("ab_[", 30) for _ in range(30)):
        candidates = index.candidates(text)
        assert {pattern for pattern in patterns if matches(pattern, text)} <= candidates
        assert all(pattern in text for pattern in candidates if not {"*", "?"} & set(pattern))


@pytest.mark.parametrize(
    ("selector", "pattern"),
    [("symbol", "_Z1kILi{}EEvv"), ("name", "k<{}>"), ("unit", "fwd_{}.cpp"), ("unit", "fwd*_{}.*")],
)
def test_each_kernel_is_tried_against_only_its_own_exception(selector, pattern, monkeypatch):
    kernels = [Kernel(f"_Z1kILi{n}EEvv", unit=f"fwd_{n}.cpp", scratch_size=8) for n in range(2000)]
    budget = parse_budget(RULE + exceptions(selector, map(pattern.format, range(1, 2000))), "b")
    tries, covers = itertools.count(), checking._covers
    monkeypatch.setattr(checking, "_covers", lambda *given: (next(tries), covers(*given))[1])
    result = audit(budget, kernels)
    assert ([breach.kernel for breach in result.breaches], result.excepted) == (kernels[:1], 1999)
    assert next(tries) <= 2 * len(kernels)


def test_the_last_exception_that_covers_a_kernel_wins():
    loose = exceptions("symbol", ["k"])
    tight = exceptions("unit", ["a.cpp"]).replace("= 8", "= 4")
    kernels = [Kernel("k", unit="a.cpp", scratch_size=8)]
    assert audit(parse_budget(RULE + loose + tight, "b"), kernels).breaches
    assert not audit(parse_budget(RULE + tight + loose, "b"), kernels).breaches


def test_a_first_budget_outlasts_the_hash_in_a_static_kernels_symbol():
    budget = parse_budget(first_budget([Kernel("k.intern.1f", scratch_size=8)]), "b")
    assert not audit(budget, [Kernel("k.intern.2e", scratch_size=8)]).breaches
    assert audit(budget, [Kernel("k.intern.2e", scratch_size=12)]).breaches


def test_a_part_of_the_units_is_no_pass_unless_it_is_meant():
    part = Evidence([Kernel("k", unit="a.cpp", scratch_size=0)], subset=True)
    assert "`partial`" in coverage_doubts(part)[0]
    assert coverage_doubts(part, partial=True) == coverage_doubts(Evidence(part.kernels)) == []
    assert coverage_doubts(Evidence(part.kernels, ["It failed."]), partial=True) == ["It failed."]

    budget = parse_budget(f'{RULE}{RULE}unit = "b.cpp"', "b")
    assert audit(budget, part.kernels).doubts
    meant = audit(budget, part.kernels, partial=True)
    assert (meant.doubts, meant.notes) == ([], ["rule 2 (unit b.cpp) matches no kernel."])
    assert audit(parse_budget(f'{RULE}unit = "b.cpp"', "b"), part.kernels, partial=True).doubts


def test_an_endless_file_is_refused_while_it_is_read():
    with pytest.raises(UsageError, match="over the limit of 64 MiB"):
        budget_text(itertools.repeat("# comment\n" * 100_000), "b")
