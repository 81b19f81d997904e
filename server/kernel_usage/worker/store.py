"""The folder that holds build trees, baseline checkouts and compiled units, and keeps them few."""

from __future__ import annotations

import fcntl
import io
import os
import shutil
import tarfile
import time
from pathlib import Path
from typing import IO

from kernel_usage.files import digest_of, folder_bytes, read_json, write_json
from kernel_usage.model.protocol import Activity, Emit, StoredFolder

MOST_KEPT = 12
DAYS_KEPT = 30
_DAYS_BETWEEN_SWEEPS = 7
_KINDS = ("trees", "baselines", "results")
_LAYOUT = 13  # raise it when what a folder holds changes: these are caches, and are made again


class Store:
    """Hands out folders, each locked for as long as this process lives."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._held: dict[Path, IO[bytes]] = {}

    def claim_tree(self, about: dict[str, str], emit: Emit) -> Path:
        """The build tree for what `about` describes. Two builds that want it take turns."""
        return self._claim("trees", about, emit)

    def share_results(self, compiler: str, arch: str, emit: Emit) -> Path:
        """The folder for compiled units, which any number of builds use at once."""
        about = {"what": "units compiled by", "compiler": compiler, "arch": arch}
        folder = self._claim("results", about, emit, fcntl.LOCK_SH)
        _remove_old_files(folder)
        return folder

    def baseline(self, revision: str, archive: bytes | None, emit: Emit) -> str | None:
        """The folder with this revision's files, which an archive supplies the first time."""
        folder = self._claim("baselines", {"revision": revision}, emit)
        checkout, draft = folder / "checkout", folder / "draft"
        if archive is not None:
            shutil.rmtree(draft, ignore_errors=True)
            with tarfile.open(fileobj=io.BytesIO(archive)) as files:
                files.extraction_filter = getattr(tarfile, "tar_filter", None)
                files.extractall(draft)
            draft.rename(checkout)
        return str(checkout) if checkout.exists() else None

    def claim_copy(self, original: str, emit: Emit) -> str:
        """The place for an edited copy of a folder. It stays the same, so its tree stays warm."""
        return str(self._claim("baselines", {"what": "copy of", "folder": original}, emit) / "copy")

    def entries(self) -> list[StoredFolder]:
        """All that is kept, the most recently used of each kind first."""
        return [
            StoredFolder(
                path=str(folder),
                about=" ".join((read_json(folder / "about.json") or {}).values()).strip(),
                bytes=folder_bytes(folder),
                days_unused=int(_days_unused(folder)),
            )
            for kind in _KINDS
            for folder in newest_first(self.folder / kind)
        ]

    def remove_unused(self, days: float) -> None:
        """Removes what is older or too many, unless a build is using it."""
        for kind in _KINDS:
            for rank, folder in enumerate(newest_first(self.folder / kind)):
                if rank >= MOST_KEPT or _days_unused(folder) >= days:
                    with _lock_file(folder) as lock:
                        if _try_lock(lock):
                            shutil.rmtree(folder, ignore_errors=True)
        for name in ("overlays", "bytecode"):
            _remove_old_files(self.folder / name)
        # A janitor removes its worker's scratch folder, but not after a power cut.
        for folder in newest_first(self.folder / "scratch"):
            if _days_unused(folder) >= max(days, 1):
                shutil.rmtree(folder, ignore_errors=True)

    def _claim(
        self, kind: str, about: dict[str, str], emit: Emit, mode: int = fcntl.LOCK_EX
    ) -> Path:
        folder = self.folder / kind / digest_of([_LAYOUT, about])
        if folder not in self._held:
            folder.parent.mkdir(parents=True, exist_ok=True)
            lock = self._held[folder] = _lock_file(folder)
            if not _try_lock(lock, mode):
                emit(Activity("waiting for another build in this tree"))
                fcntl.flock(lock, mode)
        write_json(folder / "about.json", about)
        self.remove_unused(DAYS_KEPT)
        return folder


def newest_first(parent: Path) -> list[Path]:
    """The folders in a folder, by when each was last changed or touched."""
    return sorted((path for path in parent.glob("*") if path.is_dir()), key=_days_unused)


def _remove_old_files(folder: Path) -> None:
    """A folder that is in daily use would else grow for ever. This looks once a week."""
    stamp = folder / "last-swept"
    if stamp.exists() and _days_unused(stamp) < _DAYS_BETWEEN_SWEEPS:
        return
    folder.mkdir(parents=True, exist_ok=True)
    stamp.touch()
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            if _days_unused(path) >= DAYS_KEPT:
                path.unlink(missing_ok=True)


def _days_unused(folder: Path) -> float:
    try:
        return max(0.0, time.time() - os.stat(folder).st_mtime) / 86400
    except FileNotFoundError:
        return 0.0


def _lock_file(folder: Path) -> IO[bytes]:
    # Beside the folder and never removed, so that all who wait lock the same file.
    return folder.with_suffix(".lock").open("ab")


def _try_lock(file: IO[bytes], mode: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
