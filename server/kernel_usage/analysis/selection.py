"""Picks kernels by a pattern."""

from kernel_usage.analysis.names import demangle
from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.patterns import matches, matches_unit


def matches_name(pattern: str, kernel: Kernel) -> bool:
    return matches(pattern, kernel.kernel) or matches(pattern, demangle(kernel.kernel))


def select(kernels: list[Kernel], pattern: str) -> list[Kernel]:
    """By label, unit, symbol or name."""
    found = [
        kernel
        for kernel in kernels
        if matches(pattern, kernel.label)
        or matches_unit(pattern, kernel.unit)
        or matches_name(pattern, kernel)
    ]
    if kernels and not found:
        raise UsageError(f"No kernel matches {pattern!r}. Labels are like: {_examples(kernels)}.")
    return found


def select_one(kernels: list[Kernel], pattern: str | None) -> Kernel:
    exact = [kernel for kernel in kernels if pattern in (kernel.label, kernel.kernel)]
    found = exact or (select(kernels, pattern) if pattern else kernels)
    if len(found) > 1:
        raise UsageError(f"{len(found):,} kernels match. Give one label: {_examples(found)}.")
    return found[0]


def _examples(kernels: list[Kernel]) -> str:
    rest = [f"and {len(kernels) - 8:,} more"] if len(kernels) > 8 else []
    return "; ".join([*(kernel.label for kernel in kernels[:8]), *rest])
