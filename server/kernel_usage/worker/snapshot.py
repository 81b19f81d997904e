"""The files of a checkout at one moment, to tell what a change makes stale."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections import defaultdict
from pathlib import Path
from typing import Iterable, Iterator, Tuple

from kernel_usage.files import digest_of
from kernel_usage.parse.build_output import SOURCE_SUFFIXES
from kernel_usage.parse.flag_lines import remove_lines
from kernel_usage.parse.remarks import REMARK_FLAG

Stamp = Tuple[int, int, int]

_CODE = (*SOURCE_SUFFIXES, ".h", ".hpp", ".hh", ".hxx", ".cuh", ".inc", ".inl", ".ipp")
_NEVER_BUILT = (".md", ".rst", ".log", ".html", ".png", ".jpg", ".svg", ".pdf", ".pyc", ".swp", "~")
_SCRIPTS = ("CMakeLists.txt", ".cmake", ".py")
_READING = re.compile(rb"(?:file ?\(\s*(?:READ|STRINGS)|execute_process ?\(|open\()[^)]*")
_HAS_INCLUDE = re.compile(rb'__has_include\s*\(\s*["<]([^">]+)')
_OUR_OUTPUT = (b'{\n "summary"', b"source,kernel,", b"format = 1\n")
_LARGEST_HASHED = 4 << 20


def stamp_of(path: str) -> Stamp | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size


class Snapshot:
    def __init__(self, root: str, leave_out: Path) -> None:
        self.mentions_flag = False  # in the user's own lines
        self._taken_ns, self._leave_out = time.time_ns(), str(leave_out)
        self._read_by_scripts: set[str] = set()
        self.stamps = {path: stamp_of(path) for path in _walk(root, str(leave_out))}
        self._digests: dict[str, str] = {}
        self._namesakes: dict[str, list[str]] = defaultdict(list)
        for path in self.stamps:
            self._namesakes[os.path.basename(path)].append(path)

    def configure_inputs(self, declared: Iterable[str]) -> dict[str, str]:
        """All that configuring may depend on, each with a digest.

        Globs, and generators that run while CMake configures, declare no inputs. So every file's
        name counts, and the content of every file but C++ that no script is seen to read.
        """
        inputs = {p: "" if p.endswith(_CODE) else self._content(p) for p in self.stamps}
        read = (p for name in list(self._read_by_scripts) for p in self._namesakes.get(name, []))
        return {**inputs, **{path: self._content(path) for path in (*declared, *read)}}

    def include_digest(self, path: str) -> str:
        """Covers which files could shadow it on the include path, or answer its __has_include."""
        if path not in self._digests:
            try:
                text = Path(path).read_bytes()
            except OSError:
                text = b"missing"
            names = [path, *map(os.fsdecode, _HAS_INCLUDE.findall(text))]
            rivals = [self._namesakes.get(os.path.basename(name), []) for name in names]
            self._digests[path] = digest_of(text) + str(rivals)
        return self._digests[path]

    def changed_since(self, paths: Iterable[str]) -> str | None:
        """The first of these files that is no longer as it was."""
        return next(filter(self._has_changed, paths), None)

    def _has_changed(self, path: str) -> bool:
        stamp = stamp_of(path)
        if path in self.stamps:
            return stamp != self.stamps[path]
        is_generated = path.startswith(self._leave_out)
        return not is_generated and stamp is not None and stamp[1] > self._taken_ns

    def _content(self, path: str) -> str:
        stamp = stamp_of(path)
        if stamp and stamp[2] <= _LARGEST_HASHED:
            with contextlib.suppress(OSError):
                text = remove_lines(Path(path).read_bytes())
                self.mentions_flag |= REMARK_FLAG.encode() in text
                for call in _READING.findall(text) if path.endswith(_SCRIPTS) else []:
                    self._read_by_scripts.update(re.findall(r"[\w.+-]+", os.fsdecode(call)))
                return digest_of(text)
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
        if entry.is_file() and not _is_our_output(entry):
            yield entry.path
        elif entry.is_dir() and entry.path != leave_out and not _leads_back(entry):
            yield from _walk(entry.path, leave_out, is_root=False)


def _is_our_output(entry: os.DirEntry[str]) -> bool:
    """A report or a budget saved in the checkout, or the empty file that is about to get one."""
    if not entry.name.endswith((".json", ".csv", ".toml")):
        return False
    with contextlib.suppress(OSError), open(entry.path, "rb") as file:
        start = file.read(16)
        return not start or start.startswith(_OUR_OUTPUT)
    return False


def _leads_back(entry: os.DirEntry[str]) -> bool:
    if not entry.is_symlink():
        return False
    passed = (os.path.realpath(folder) + os.sep for folder in Path(entry.path).parents)
    return any(folder.startswith(os.path.realpath(entry.path) + os.sep) for folder in passed)
