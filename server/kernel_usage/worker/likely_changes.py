"""Guesses which units an edit has changed, so that they can be compiled first."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Sequence

from kernel_usage.model.kernel import Kernel
from kernel_usage.worker.changes.differences import content_of

# Only what begins in the first column, since a nested class has a name like `Problem`.
_OUTER_CLASS = re.compile(
    rb"(?m)^(?:template ?<.*> )?(?:struct|class)\s+(\w+)\s*(?:final\s*)?[:{<]"
)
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
        path == source or any(f"{len(name)}{name}" in symbols for name in classes_in(path))
        for path in changed_files[:_MOST_FILES_CONSIDERED]
    )


@lru_cache(maxsize=1 << 10)
def classes_in(path: str) -> frozenset[str]:
    """The classes that the file defines. A unit that names one is likely to change with it."""
    return frozenset(name.decode() for name in _OUTER_CLASS.findall(content_of(path) or b""))
