"""Keeps a baseline true to its revision: it must neither read the working tree nor lack files."""

from __future__ import annotations

import os
import re
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Iterable, Sequence

from kernel_usage.model.protocol import Mirror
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


class BaselineIsolation:
    """Points the user's paths at the baseline, and detects the reads that still get past."""

    def __init__(self, mirror: Mirror, store: Path) -> None:
        self.mirror, self._store = mirror, store
        self._is_stray = lru_cache(maxsize=None)(self._lies_in_working_tree)

    def redirected(self, texts: Sequence[str]) -> list[str]:
        """Options or flags, with each path into the working tree turned into the baseline's."""
        root = re.compile(re.escape(self.mirror.working_tree) + r"(?![\w.+-])")
        return [root.sub(lambda _: self.mirror.baseline, text) for text in texts]

    def own_program(self, path: str) -> str:
        """The revision's own version of a script around the compiler, if it has one."""
        (own,) = self.redirected([path])
        return own if os.path.exists(own) else path

    def redirect_environment(self) -> None:
        """Does the same for the variables through which a compiler or a script finds files."""
        for name, value in os.environ.items():
            (own,) = self.redirected([value])
            if own != value and (name in _VARIABLES_WITH_SOURCE_PATHS or os.path.isfile(own)):
                os.environ[name] = own

    def first_stray(self, paths: Iterable[str]) -> str | None:
        """The first of these files or folders that is a part of the working tree."""
        return next(filter(self._is_stray, paths), None)

    def first_lacking(self, folders: Iterable[str], looked_for: Iterable[str]) -> str | None:
        """What the working tree has and the revision needs, but git has not given us.

        The build would go on without it, perhaps with the headers that ROCm has installed.
        """
        for folder in folders:
            theirs = self._in_working_tree(folder)
            if theirs and _has_files(theirs) and not _has_files(folder):
                return theirs
        for path in looked_for:
            theirs = self._in_working_tree(path)
            is_missed = theirs and os.path.exists(theirs) and not os.path.exists(path)
            if theirs and is_missed and self._is_beyond_the_revision(theirs):
                return theirs
        return None

    def _in_working_tree(self, path: str) -> str | None:
        """Also for a path that leads out of the baseline by `..`, as far as the store."""
        path = os.path.normpath(path)
        if not path.startswith(f"{self._store}/baselines/"):
            return None
        relative = os.path.relpath(path, self.mirror.baseline)
        return os.path.normpath(os.path.join(self.mirror.working_tree, relative))

    def _is_beyond_the_revision(self, path: str) -> bool:
        """Else it is a file that the change has added."""
        if os.path.basename(path).startswith(".") or "/.git/" in path:  # git looks for itself
            return False
        top = Path(self.mirror.working_tree)
        between = [one for one in (Path(path), *Path(path).parents) if top in one.parents]
        repositories = (one for one in between if (one / ".git").exists())
        lacking = (not _has_files(self.redirected([str(one)])[0]) for one in repositories)
        return not between or any(lacking)

    def _lies_in_working_tree(self, path: str) -> bool:
        real = os.path.realpath(path)
        name = os.path.relpath(real, os.path.realpath(self.mirror.working_tree))
        if name.startswith("..") or real.startswith(str(self._store)):
            return False
        # A toolchain in a virtual environment may lie in the checkout without being a part of it.
        is_listed = os.path.join(self.mirror.working_tree, name) in self._working_files
        return is_listed or os.path.exists(os.path.join(self.mirror.baseline, name))

    @cached_property
    def _working_files(self) -> set[str]:
        return set(Snapshot(self.mirror.working_tree, self._store).stamps)


def _has_files(folder: str) -> bool:
    return any(files for _, _, files in os.walk(folder))
