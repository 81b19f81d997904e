"""What the shortcuts share: each makes a large file once, and keeps it for later trials."""

from __future__ import annotations

import os
import shutil
import threading
from pathlib import Path
from typing import Callable

from kernel_usage.files import digest_of, read_checked, write_checked
from kernel_usage.worker.store import newest_first

FEWEST_INPUTS = 100  # a unit that reads fewer files is too quick to gain
_MOST_KEPT = 6  # each takes over 100 MB for CK


class NotTaken(Exception):
    """Says why a shortcut does not apply, in words that can follow "because"."""


class KeptFolders:
    """Folders that are named by all that went into them, so that none can be out of date."""

    def __init__(self, tree: Path) -> None:
        self._parent, self._making = tree / "shortcuts", threading.Lock()

    def has(self, key: object) -> bool:
        """Whether an earlier call has tried to make it."""
        return read_checked(self._parent / digest_of(key) / "outcome") is not None

    def made(self, key: object, fill: Callable[[Path], None]) -> Path:
        """Has `fill` fill the folder, unless that was done. Its NotTaken is remembered too."""
        folder = self._parent / digest_of(key)
        with self._making:
            if not self.has(key):
                for old in [folder, *newest_first(self._parent)[_MOST_KEPT - 1 :]]:
                    shutil.rmtree(old, ignore_errors=True)
                folder.mkdir(parents=True)
                try:
                    fill(folder)
                    write_checked(folder / "outcome", b"")
                except NotTaken as reason:
                    write_checked(folder / "outcome", str(reason).encode())
            os.utime(folder)
        if obstacle := read_checked(folder / "outcome"):
            raise NotTaken(obstacle.decode())
        return folder
