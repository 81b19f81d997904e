"""Keeps a baseline from reading the working tree, which would hide the change that is compared."""

from __future__ import annotations

import os
import re
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Iterable, Sequence

from kernel_usage.worker.snapshot import Snapshot

_VARIABLES_WITH_SOURCE_PATHS = (
    "CCC_OVERRIDE_OPTIONS",
    "CPATH",
    "CPLUS_INCLUDE_PATH",
    "CXXFLAGS",
    "C_INCLUDE_PATH",
    "HIPCC_COMPILE_FLAGS_APPEND",
    "HIPFLAGS",
    "PYTHONPATH",
)


class BaselineFence:
    """Points the user's paths at the baseline, and detects the reads that still get past."""

    def __init__(self, working_tree: str, baseline: str, store: Path) -> None:
        self._working_tree, self._baseline, self._store = working_tree, baseline, store
        self._is_stray = lru_cache(maxsize=None)(self._lies_in_working_tree)

    def redirected(self, texts: Sequence[str]) -> list[str]:
        """Options or flags, with each path into the working tree turned into the baseline's."""
        root = re.compile(re.escape(self._working_tree) + r"(?![\w.+-])")
        return [root.sub(lambda _: self._baseline, text) for text in texts]

    def redirect_environment(self) -> None:
        """Does the same for the variables through which a compiler or a script finds files."""
        for name in _VARIABLES_WITH_SOURCE_PATHS:
            if name in os.environ:
                (os.environ[name],) = self.redirected([os.environ[name]])

    def first_stray(self, paths: Iterable[str]) -> str | None:
        """The first of these files or folders that is a part of the working tree."""
        return next(filter(self._is_stray, paths), None)

    def _lies_in_working_tree(self, path: str) -> bool:
        real = os.path.realpath(path)
        name = os.path.relpath(real, os.path.realpath(self._working_tree))
        if name.startswith("..") or real.startswith(str(self._store)):
            return False
        # A toolchain in a virtual environment may lie in the checkout without being a part of it.
        is_listed = os.path.join(self._working_tree, name) in self._working_files
        return is_listed or os.path.exists(os.path.join(self._baseline, name))

    @cached_property
    def _working_files(self) -> set[str]:
        return set(Snapshot(self._working_tree, self._store).stamps)
