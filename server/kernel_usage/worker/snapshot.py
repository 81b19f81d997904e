"""The files of a checkout at one moment."""

from __future__ import annotations

import contextlib
import os
import time
from pathlib import Path
from typing import Iterable, Iterator, Tuple

Stamp = Tuple[int, int, int]

_NEVER_BUILT = (".md", ".rst", ".log", ".html", ".png", ".jpg", ".svg", ".pdf", ".pyc", ".swp", "~")
_MARKS_OF_OTHER_FOLDERS = ("CMakeCache.txt", "pyvenv.cfg")
_STARTS_OF_OUR_OUTPUT = (b'{\n "summary"', b"source,kernel,", b"# Limits for `kernel-usage")


def stamp_of(path: str) -> Stamp | None:
    """Changes whenever the file is written, even with its old time put back. None if it is gone."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size


class Snapshot:
    """Leaves out hidden files, documents, build folders, our store and our own saved reports."""

    def __init__(self, root: str | None, store: Path) -> None:
        """Without a root it lists nothing, and tells a change only by the file's time."""
        self._taken_ns, self._store = time.time_ns(), str(store)
        paths = _walk(root, self._store, is_root=True) if root else ()
        self.stamps = {path: stamp_of(path) for path in paths}

    def first_changed(self, paths: Iterable[str]) -> str | None:
        """The first of these files, in the checkout or not, that has been written since."""
        return next(filter(self._has_changed, paths), None)

    def _has_changed(self, path: str) -> bool:
        stamp = stamp_of(path)
        if path in self.stamps:
            return stamp != self.stamps[path]
        is_generated = path.startswith(self._store)
        return not is_generated and stamp is not None and stamp[1] > self._taken_ns


def is_document(path: str) -> bool:
    """Whether it is of a kind that builds hardly ever read: text, a picture, a log or a report."""
    return path.endswith(_NEVER_BUILT) or is_our_output(path)


def all_files(top: str, store: Path) -> Iterator[str]:
    """Hidden files and documents too, and links to folders; but nothing of git's or of a build."""
    for folder, folders, names in os.walk(top):
        if folder == str(store) or (folder != top and set(names) & set(_MARKS_OF_OTHER_FOLDERS)):
            folders.clear()
            continue
        folders[:] = [name for name in folders if name not in (".git", "__pycache__")]
        links = [name for name in folders if os.path.islink(f"{folder}/{name}")]
        yield from (f"{folder}/{name}" for name in (*names, *links) if name != ".git")


def _walk(folder: str, store: str, is_root: bool = False) -> Iterator[str]:
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        return
    if not is_root and any(entry.name in _MARKS_OF_OTHER_FOLDERS for entry in entries):
        return
    for entry in entries:
        if entry.name.startswith(".") or entry.name.endswith(_NEVER_BUILT):
            continue
        if entry.is_file() and not is_our_output(entry.path):
            yield entry.path
        elif entry.is_dir() and entry.path != store and not _links_to_an_ancestor(entry):
            yield from _walk(entry.path, store)


def is_our_output(path: str) -> bool:
    """A report or a budget saved in the checkout, or the empty file that is about to get one."""
    if not path.endswith((".json", ".csv", ".toml")):
        return False
    with contextlib.suppress(OSError), open(path, "rb") as file:
        start = file.read(max(map(len, _STARTS_OF_OUR_OUTPUT)))
        return not start or start.startswith(_STARTS_OF_OUR_OUTPUT)
    return False


def _links_to_an_ancestor(entry: os.DirEntry[str]) -> bool:
    if not entry.is_symlink():
        return False
    destination = os.path.realpath(entry.path) + os.sep
    ancestors = (os.path.realpath(folder) + os.sep for folder in Path(entry.path).parents)
    return any(folder.startswith(destination) for folder in ancestors)
