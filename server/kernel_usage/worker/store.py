"""The folder that holds build trees and baseline checkouts, and keeps them few."""

from __future__ import annotations

import fcntl
import os
import shutil
import time
from pathlib import Path
from typing import IO, Any, Callable

from kernel_usage.files import digest_of, folder_bytes, read_json, write_json

MOST_KEPT = 12
DAYS_KEPT = 30
_LAYOUT = 1  # raise it when what a folder holds changes: these are caches, and are made again


class Store:
    def __init__(self, folder: str) -> None:
        self.folder = Path(folder)
        self._held: dict[Path, IO[bytes]] = {}

    def claim(self, kind: str, about: dict[str, str], on_wait: Callable[[], None]) -> Path:
        """The folder for what `about` describes, locked until this process ends."""
        folder = self.folder / kind / digest_of([_LAYOUT, about])
        if folder not in self._held:
            folder.parent.mkdir(parents=True, exist_ok=True)
            lock = self._held[folder] = _lock_file(folder)
            if not _try_lock(lock):
                on_wait()
                fcntl.flock(lock, fcntl.LOCK_EX)
        write_json(folder / "about.json", about)
        self.remove_unused(DAYS_KEPT)
        return folder

    def entries(self) -> list[dict[str, Any]]:
        return [
            {
                "path": str(folder),
                "about": " ".join((read_json(folder / "about.json") or {}).values()).strip(),
                "bytes": folder_bytes(folder),
                "days_unused": int(_days_unused(folder)),
            }
            for kind in ("trees", "baselines")
            for folder in self._newest_first(self.folder / kind)
        ]

    def remove_unused(self, days: float) -> None:
        for kind in ("trees", "baselines"):
            for rank, folder in enumerate(self._newest_first(self.folder / kind)):
                if rank >= MOST_KEPT or _days_unused(folder) >= days:
                    with _lock_file(folder) as lock:
                        if _try_lock(lock):
                            shutil.rmtree(folder, ignore_errors=True)

    @staticmethod
    def _newest_first(parent: Path) -> list[Path]:
        return sorted((path for path in parent.glob("*") if path.is_dir()), key=_days_unused)


def _days_unused(folder: Path) -> float:
    try:
        return max(0.0, time.time() - os.stat(folder).st_mtime) / 86400
    except FileNotFoundError:
        return 0.0


def _lock_file(folder: Path) -> IO[bytes]:
    # Beside the folder and never removed, so that all who wait lock the same file.
    return folder.with_suffix(".lock").open("ab")


def _try_lock(file: IO[bytes]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
