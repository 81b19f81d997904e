"""A budget with an exception for every fifth kernel, at two sizes, to show linear growth."""

import json
import re
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import PRODUCT, measure, show
from synthetic import write_log

# How each kind of exception names one kernel, given its unit's file and its symbol.
SELECTORS = {
    "symbol": lambda file, symbol: symbol,
    "unit": lambda file, symbol: file,
    "name": lambda file, symbol: symbol[symbol.index("8sequence") :],
}


def add_arguments(parser):
    parser.add_argument("--kernels", type=int, default=100_000)


def run(arguments):
    with tempfile.TemporaryDirectory() as folder:
        counts = (arguments.kernels // 10, arguments.kernels)
        logs = [write_log(Path(folder, f"{count}.log"), count) for count in counts]
        for selector in SELECTORS:
            small, large = (_check(log, selector) for log in logs)
            growth = f"{large.seconds / small.seconds:.1f} times as long"
            show(f"by {selector}, {counts[0]:,} kernels", small.seconds, small.peak_bytes)
            show(f"by {selector}, {counts[1]:,} kernels", large.seconds, large.peak_bytes, growth)


def _check(log, selector):
    """Times the check, and makes sure that each exception found its kernel and no other."""
    text = log.read_text()
    files = re.findall(r"Building CXX object .*/(.*)\.o\n", text)
    excepted = list(zip(files, re.findall(r"Function Name: (\S+)", text), strict=True))[::5]
    entry = '[[exception]]\nreason = "known"\nmax_scratch = 9999\n{} = {}\n'
    entries = [entry.format(selector, json.dumps(SELECTORS[selector](*one))) for one in excepted]
    budget = log.with_suffix(".toml")
    budget.write_text("".join(["[[rule]]\nmax_scratch = 0\n", *entries]))

    command = [*PRODUCT, "check-budget", log, "--arch", "gfx942", "--budget", budget]
    checked = measure(command, statuses=(1,))
    if f"{len(excepted):,} with an exception" not in checked.output:
        sys.exit(f"Not {len(excepted):,} kernels have an exception:\n{checked.output[:2000]}")
    return checked
