"""The benchmarks that use the package's inner parts still run, at a tiny size. None is timed."""

import sys

import pytest

from support import ROOT, run


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["hazards", "--loads=300"], "search them for hazards"),
        (["run", "--units=20"], "The figures of all 20 kernels agree"),
    ],
)
def test_it_runs_and_its_own_checks_hold(arguments, said):
    assert said in run(sys.executable, ROOT / "scripts/benchmark", *arguments).stdout
