"""The files of a checkout at one moment, to tell what a change makes stale."""

from __future__ import annotations

import contextlib
import os
from collections import defaultdict
from pathlib import Path
from typing import Iterable, Iterator, Tuple

from kernel_usage.core.build_output import SOURCE_SUFFIXES
from kernel_usage.core.files import digest_of
from kernel_usage.core.flag_lines import remove_lines

Stamp = Tuple[int, int, int]

_CODE = (*SOURCE_SUFFIXES, ".h", ".hpp", ".hh", ".hxx", ".cuh", ".inc", ".inl", ".ipp")
_NEVER_BUILT = (".md", ".rst", ".log", ".html", ".png", ".jpg", ".svg", ".pdf", ".pyc", ".swp", "~")
_LARGEST_HASHED = 4 << 20


def stamp_of(path: str) -> Stamp | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size


class Snapshot:
    def __init__(self, root: str, leave_out: Path) -> None:
        self.stamps = {path: stamp_of(path) for path in _walk(root, str(leave_out))}
        self._digests: dict[str, str] = {}
        self._namesakes: dict[str, list[str]] = defaultdict(list)
        for path in self.stamps:
            self._namesakes[os.path.basename(path)].append(path)

    def configure_inputs(self, declared: Iterable[str]) -> dict[str, str]:
        """All that configuring may depend on, each with a digest.

        Globs, and generators that run while CMake configures, declare no inputs. So every file's
        name counts, and the content of every file that is not C++.
        """
        inputs = {p: "" if p.endswith(_CODE) else self._content(p) for p in self.stamps}
        return {**inputs, **{path: self._content(path) for path in declared}}

    def include_digest(self, path: str) -> str:
        """Covers files of the same name too, since a new one can shadow it on the include path."""
        if path not in self._digests:
            try:
                content = digest_of(Path(path).read_bytes())
            except OSError:
                content = "missing"
            namesakes = self._namesakes.get(os.path.basename(path), [])
            self._digests[path] = content + "".join(p for p in namesakes if p != path)
        return self._digests[path]

    def changed_since(self, paths: Iterable[str]) -> str | None:
        """The first of these files that is no longer as it was."""
        return next((p for p in paths if p in self.stamps and stamp_of(p) != self.stamps[p]), None)

    def _content(self, path: str) -> str:
        stamp = stamp_of(path)
        if stamp and stamp[2] <= _LARGEST_HASHED:
            with contextlib.suppress(OSError):
                return digest_of(remove_lines(Path(path).read_bytes()))
        return str(stamp)


def _walk(folder: str, leave_out: str, is_root: bool = True) -> Iterator[str]:
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        return
    if not is_root and any(entry.name in ("CMakeCache.txt", "pyvenv.cfg") for entry in entries):
        return
    for entry in entries:
        if entry.name.startswith(".") or entry.name.endswith(_NEVER_BUILT):
            continue
        if entry.is_file():
            yield entry.path
        elif entry.is_dir() and entry.path != leave_out and not _leads_back(entry):
            yield from _walk(entry.path, leave_out, is_root=False)


def _leads_back(entry: os.DirEntry[str]) -> bool:
    if not entry.is_symlink():
        return False
    passed = (os.path.realpath(folder) + os.sep for folder in Path(entry.path).parents)
    return any(folder.startswith(os.path.realpath(entry.path) + os.sep) for folder in passed)
