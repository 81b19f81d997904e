"""Tells which files differ between the working tree and a baseline, by their content."""

from __future__ import annotations

import os
from functools import lru_cache
from pathlib import Path
from typing import Sequence

from kernel_usage.model.compiling import Roots
from kernel_usage.model.protocol import Differing, Mirror
from kernel_usage.worker.edited_sources import edit_name
from kernel_usage.worker.snapshot import all_files, is_document


def differing_files(mirror: Mirror, root: str, store: Path) -> Differing:
    """The files that were edited, added or removed."""
    now, then = mirror.working_tree, mirror.baseline
    old = {path[len(then) :] for path in all_files(then, store)}
    new = {path[len(now) :] for path in all_files(now, store)} - old
    edited = {name for name in old if not _are_alike(now + name, then + name)}
    documents = {name for name in new if is_document(now + name)}
    files = sorted(os.path.relpath(now + name, root) for name in edited | new - documents)
    return Differing(files, has_others=bool(documents))


def _are_alike(one: str, other: str) -> bool:
    if os.path.islink(one) and os.path.islink(other):
        return os.readlink(one) == os.readlink(other)
    return os.path.lexists(one) and content_of(one) == content_of(other)


class Differences:
    """Covers generated files too. It takes the working tree's local paths."""

    def __init__(
        self, now: Roots, then: Roots, mirror: Mirror, shared_folders: Sequence[str]
    ) -> None:
        """Both sides read `shared_folders` from the working tree, so nothing in them differs."""
        self._now, self._then, self._mirror = now, then, mirror
        self._shared = tuple(f"{folder}/" for folder in shared_folders)
        self._real_folder = lru_cache(maxsize=None)(os.path.realpath)
        self._known: dict[str, bool] = {}

    def in_baseline(self, path: str) -> str | None:
        """The path's counterpart. None for one that both sides share, such as ROCm's."""
        portable, top = self._now.portable(path), self._mirror.working_tree
        if path.startswith(self._shared):
            return None
        if portable.startswith("<"):
            return self._then.local(portable)
        return self._mirror.baseline + path[len(top) :] if path.startswith(f"{top}/") else None

    def differs(self, path: str, content: bytes | None = None) -> bool:
        """Give its `content` if that has been read already."""
        if path not in self._known:
            # A baseline's link may lead into the working tree, where all looks unchanged.
            real = os.path.join(self._real_folder(os.path.dirname(path)), os.path.basename(path))
            real = os.path.realpath(real) if os.path.islink(real) else real
            content = content_of(path) if content is None else content
            self._known[path] = any(self._is_other(one, content) for one in {path, real})
        return self._known[path]

    def _is_other(self, path: str, content: bytes | None) -> bool:
        counterpart = self.in_baseline(path)
        earlier = content_of(counterpart) if counterpart else content
        if earlier is None or content is None or earlier == content:
            return earlier != content
        # A generated file may spell out the folders of its own side.
        return self._then.portable(os.fsdecode(earlier)) != self._now.portable(os.fsdecode(content))


class EditedFiles(Differences):
    """Between the working tree and itself with edits that are laid over some of its files."""

    def __init__(self, roots: Roots, names: Sequence[str]) -> None:
        super().__init__(roots, roots, Mirror(roots.checkout, roots.checkout), ())
        self._names = set(names)

    def differs(self, path: str, content: bytes | None = None) -> bool:
        """Whether the file differs between the sides, under any path that leads to it."""
        return edit_name(path, self._now) in self._names


def content_of(path: str) -> bytes | None:
    """None if there is no such file."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return None
