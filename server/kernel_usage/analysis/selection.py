"""Picks kernels by a pattern."""

from kernel_usage.analysis.copies import units_of
from kernel_usage.analysis.names import demangle
from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.patterns import matches, matches_unit


def matches_name(pattern: str, kernel: Kernel) -> bool:
    """Whether the pattern fits the kernel's symbol or its demangled name."""
    return matches(pattern, kernel.kernel) or matches(pattern, demangle(kernel.kernel))


def select(kernels: list[Kernel], pattern: str) -> list[Kernel]:
    """The kernels that match by label, symbol, name or any unit that holds them."""
    found = [
        kernel
        for kernel in kernels
        if matches(pattern, kernel.label)
        or any(matches_unit(pattern, unit) for unit in units_of(kernel))
        or matches_name(pattern, kernel)
    ]
    if kernels and not found:
        raise UsageError(f"No kernel matches {pattern!r}. Labels are like: {_examples(kernels)}.")
    return found


def select_one(kernels: list[Kernel], pattern: str | None) -> Kernel:
    """The only kernel that matches. A whole label or symbol wins over a piece of another."""
    exact = [kernel for kernel in kernels if pattern in (kernel.label, kernel.kernel)]
    found = exact or (select(kernels, pattern) if pattern else kernels)
    if len(found) > 1:
        raise UsageError(f"{len(found):,} kernels match. Give one label: {_examples(found)}.")
    return found[0]


def _examples(kernels: list[Kernel]) -> str:
    rest = [f"and {len(kernels) - 8:,} more"] if len(kernels) > 8 else []
    return "; ".join([*(kernel.label for kernel in kernels[:8]), *rest])
