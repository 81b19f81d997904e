"""Symbols without the parts that change from one build, or one unit, to the next."""

from __future__ import annotations

import re

# Clang adds a hash of the unit to a static kernel; OpenMP and nvcc put in one of the file.
_UNIT_HASH = r"(?:\.|__)(?:intern|static|anon)(?:\.|__)[0-9a-f]+|\.llvm\.\d+"
_UNIT_SUFFIX = re.compile(rf"(?:{_UNIT_HASH})$")
_DESCRIPTOR_SUFFIX = re.compile(r"(?: \[clone \.kd\]| \(\.kd\)|\.kd)$")
UNSTABLE = re.compile(
    rf"{_UNIT_HASH}"
    r"|(?<=__omp_offloading)_[0-9a-f]+_[0-9a-f]+|(?<=_GLOBAL__N_)_[0-9a-f]{8}(?=_)"
)


def stable_symbol(symbol: str) -> str:
    """A key that is the same in every build of the kernel. It may no longer demangle."""
    return UNSTABLE.sub("", symbol) if _may_have_a_hash(symbol) else symbol


def without_unit_suffix(symbol: str) -> str:
    """The symbol without a hash at its end, which would otherwise show in the demangled name."""
    return _UNIT_SUFFIX.sub("", symbol) if _may_have_a_hash(symbol) else symbol


def without_descriptor_suffix(name: str) -> str:
    """Profilers name a kernel by its descriptor, `kernel.kd`, and may demangle that."""
    return _DESCRIPTOR_SUFFIX.sub("", name)


def _may_have_a_hash(symbol: str) -> bool:
    """The patterns are slow on CK's long symbols, and nearly all of those have neither mark."""
    return "." in symbol or "__" in symbol
