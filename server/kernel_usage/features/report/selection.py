"""Picks kernels by a pattern."""

import re
from fnmatch import fnmatchcase

from kernel_usage.kernels.copies import units_of
from kernel_usage.kernels.demangler import demangle
from kernel_usage.kernels.printed_names import PrintedName
from kernel_usage.kernels.stubs import without_stubs
from kernel_usage.kernels.unit_labels import unit_parts
from kernel_usage.model.declarations import Declarations
from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.patterns import matches, matches_unit
from kernel_usage.parameters.names import against_settings, parameters_of, values_named
from kernel_usage.parse.cpp.type_strings import settings_by

_SETTING = re.compile(r"([A-Za-z_][\w.\[\]]*)=(\S+)")


def matches_name(pattern: str, kernel: Kernel) -> bool:
    """Whether the pattern fits the kernel's symbol or its demangled name."""
    return matches(pattern, kernel.kernel) or matches(pattern, demangle(kernel.kernel))


def select(kernels: list[Kernel], pattern: str) -> list[Kernel]:
    """The kernels that match by label, symbol, name or any unit that holds them.

    `MPerBlock=64 NPerBlock=128` picks by parameters instead, whether or not the label shows them.
    """
    found = _with_settings(kernels, pattern)
    if found is None:
        found = _matching(kernels, pattern) or _as_printed(kernels, PrintedName(pattern))
        found = found or _labelled_elsewhere(kernels, pattern)
    if kernels and not found:
        raise UsageError(f"No kernel matches {pattern!r}. Labels are like: {_examples(kernels)}.")
    return found


def settings_in(pattern: str) -> list[tuple[str, str]]:
    """Each name with its value; nothing unless the pattern is `name=value` throughout."""
    found = [_SETTING.fullmatch(word) for word in pattern.split()]
    return [(one[1], one[2]) for one in found if one] if all(found) else []


def _with_settings(kernels: list[Kernel], pattern: str) -> list[Kernel] | None:
    """None if the pattern has no settings, or no kernel has such a parameter."""
    settings = settings_in(pattern)
    for name, wanted in settings:
        values = [_value_meant(kernel, name) for kernel in kernels]
        if kernels and not any(values):
            return None
        kernels = [
            kernel
            for kernel, own in zip(kernels, values, strict=True)
            if own and fnmatchcase(own, wanted)
        ]
    return kernels if settings else None


def _value_meant(kernel: Kernel, name: str) -> str | None:
    """Of several parameters with the name: the one that the label shows, or else the outermost."""
    found = values_named(parameters_of(kernel), name)
    shown = re.search(rf"(?:^|[ .]){re.escape(name)}=(\S+)", kernel.label)
    if shown and shown[1] in found.values():
        return shown[1]
    return found[min(found, key=lambda path: path.count("."))] if found else None


def _matching(kernels: list[Kernel], pattern: str) -> list[Kernel]:
    return [
        kernel
        for kernel in kernels
        if matches(pattern, kernel.label)
        or any(matches_unit(pattern, unit) for unit in units_of(kernel))
        or matches_name(pattern, kernel)
    ]


def _as_printed(kernels: list[Kernel], name: PrintedName) -> list[Kernel]:
    """The kernels that fit a name as a profiler or ckProfiler prints it."""
    if not name.is_type_string:
        return [kernel for kernel in kernels if name.text and name.fits(kernel.kernel)]
    forms = (kernels[0].declarations or Declarations()).type_strings if kernels else []
    settings = settings_by(forms, name.text) or {}
    return [
        kernel
        for kernel in kernels
        if any(values_named(parameters_of(kernel), one) for one in settings)
        and not against_settings(kernel, settings)
    ]


def _labelled_elsewhere(kernels: list[Kernel], label: str) -> list[Kernel]:
    """Among other kernels, a label starts with other parts of the unit's name, or with a title."""
    start, _, settings = label.partition(" ")
    return [
        kernel
        for kernel in _with_settings(kernels, settings) or ()
        if set(start.split("_")) <= set(unit_parts(kernel.unit or ""))
        or matches_name(start, kernel)
    ]


def select_one(kernels: list[Kernel], pattern: str | None) -> Kernel:
    """The only kernel that matches. A whole label or symbol wins over a piece of another."""
    exact = [kernel for kernel in kernels if pattern in (kernel.label, kernel.kernel)]
    found = exact or without_stubs(select(kernels, pattern) if pattern else kernels)
    if len(found) > 1:
        raise UsageError(f"{len(found):,} kernels match. Give one label: {_examples(found)}.")
    return found[0]


def _examples(kernels: list[Kernel]) -> str:
    rest = [f"and {len(kernels) - 8:,} more"] if len(kernels) > 8 else []
    return "; ".join([*(kernel.label for kernel in kernels[:8]), *rest])
