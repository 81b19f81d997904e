"""Carries a full build's objects over into the empty folder in which CMake has run again.

Ninja then compiles only what has a new command or a newer input, as in a folder kept by hand.
"""

from __future__ import annotations

import filecmp
import os
import shutil
from pathlib import Path

_MARK = ".built-in-full"
_NINJAS_RECORDS = (".ninja_log", ".ninja_deps")
_OF_A_UNIT = (".o", ".o.remarks", ".o.invocation")


class KeptObjects:
    """`shelf` holds at most one earlier build folder, of any of the tree's configurations."""

    def __init__(self, build_folder: Path, shelf: Path) -> None:
        self._build_folder, self._shelf = build_folder, shelf

    def mark_as_built(self) -> None:
        """Says that the build folder has objects worth keeping."""
        (self._build_folder / _MARK).write_bytes(os.fsencode(self._build_folder))

    def set_aside(self) -> None:
        """Call this before the build folder is removed."""
        if (self._build_folder / _MARK).exists():
            shutil.rmtree(self._shelf, ignore_errors=True)
            self._build_folder.rename(self._shelf)

    @property
    def are_waiting(self) -> bool:
        """Whether the shelf has the objects of this build folder."""
        mark = self._shelf / _MARK
        return mark.exists() and mark.read_bytes() == os.fsencode(self._build_folder)

    def take_back(self) -> None:
        """Call this once the sources are generated: unchanged ones get their old times."""
        (self._shelf / _MARK).unlink()  # so that an interrupted move is not taken up again
        for folder, _, names in os.walk(self._shelf):
            for name in names:
                old = Path(folder, name)
                self._restore(old, self._build_folder / old.relative_to(self._shelf))
        shutil.rmtree(self._shelf, ignore_errors=True)

    def _restore(self, old: Path, new: Path) -> None:
        is_of_a_unit = old.name.endswith(_OF_A_UNIT) and ".dir/" in str(new)
        if is_of_a_unit or old.name in _NINJAS_RECORDS:
            new.parent.mkdir(parents=True, exist_ok=True)
            old.replace(new)
        elif new.is_file() and not new.is_symlink() and filecmp.cmp(old, new, shallow=False):
            status = old.stat()
            os.utime(new, ns=(status.st_atime_ns, status.st_mtime_ns))
