"""Adds up the time of a profile's dispatches, kernel by kernel."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace

from kernel_usage.model.kernel import Kernel

NAMES_ONLY = (
    "This profile has names and times, but no registers. Give it to analyze, in the checkout, "
    "to find and compile its hottest kernels."
)


@dataclass
class Total:
    """Of the dispatches of one kernel. The time is None if the profile lacks that of any."""

    time_us: float | None = 0.0
    calls: int = 0

    def add(self, time_us: float | None, calls: int = 1) -> None:
        is_known = self.time_us is not None and time_us is not None and time_us >= 0
        self.time_us = (self.time_us or 0) + (time_us or 0) if is_known else None
        self.calls += calls


def with_times(totals: Iterable[tuple[Kernel, Total]]) -> list[Kernel]:
    """One kernel for all that differ in nothing but their times, with its share of the whole."""
    merged: dict[Hashable, tuple[Kernel, Total]] = {}
    for kernel, total in totals:
        untimed = replace(kernel, time_us=None, calls=None, time_share=None)
        merged.setdefault(repr(untimed), (untimed, Total()))[1].add(total.time_us, total.calls)
    times = [total.time_us for _, total in merged.values()]
    whole = None if None in times else sum(filter(None, times))
    for kernel, total in merged.values():
        if total.time_us is not None:
            kernel.time_us, kernel.calls = round(total.time_us, 3), total.calls
            kernel.time_share = round(total.time_us / whole, 6) if whole else None
    return [kernel for kernel, _ in merged.values()]
