"""Guesses which units an edit has changed, so that they can be compiled first."""

from __future__ import annotations

import re
from functools import lru_cache
from pathlib import Path
from typing import Sequence

from kernel_usage.model.kernel import Kernel

_DEFINED_CLASS = re.compile(r"\b(?:struct|class)\s+(\w+)\s*(?:final\s*)?[:{<]")
_MOST_FILES_CONSIDERED = 50  # after a change of branch, nearly all is changed anyway


def likelihood_of_change(
    source: str, kernels: Sequence[Kernel], changed_files: Sequence[str]
) -> int:
    """Higher is likelier. `kernels` are the unit's from before the edit.

    A CK kernel's symbol spells out its pipeline, policy and epilogue. So we count the edited files
    that are the unit's source, or define a class that one of its symbols names.
    """
    symbols = " ".join(kernel.kernel for kernel in kernels)
    return sum(
        path == source or any(name in symbols for name in _mangled_classes(path))
        for path in changed_files[:_MOST_FILES_CONSIDERED]
    )


@lru_cache(maxsize=1 << 10)
def _mangled_classes(path: str) -> frozenset[str]:
    try:
        text = Path(path).read_text(errors="replace")
    except OSError:
        return frozenset()
    return frozenset(f"{len(name)}{name}" for name in _DEFINED_CLASS.findall(text))
