"""Tells whether a file that a compile read would still give the compiler the same."""

from __future__ import annotations

import os
from functools import lru_cache
from pathlib import Path

from kernel_usage.files import digest_of
from kernel_usage.model.compiling import Roots
from kernel_usage.parse.cpp.includes import names_looked_up


class InputDigests:
    """Reads each file and lists each folder once, so it serves one build and no longer."""

    def __init__(self, roots: Roots) -> None:
        self._roots = roots
        self.digest = lru_cache(maxsize=None)(self._digest)
        self._read = lru_cache(maxsize=None)(self._read_file)
        self._holders = lru_cache(maxsize=None)(self._folders_holding)
        self._entries = lru_cache(maxsize=None)(_entries_of)

    def _digest(self, path: str, include_folders: tuple[str, ...]) -> str:
        """Covers the file's content, and where each name that it includes can be found.

        The compiler lists the files that it read, but not those that it looked for in vain. A new
        file in such a place would shadow a header, or answer a __has_include.
        """
        local = self._roots.local(path)
        content, names = self._read(local)
        beside = [self._exists(os.path.dirname(local), name) for name in names]
        # An include through a macro shows in no text, so the file's own names are looked up too.
        folders = (folder.rstrip("/") + "/" for folder in include_folders)
        own_names = [local[len(folder) :] for folder in folders if local.startswith(folder)]
        holders = [self._holders(name, include_folders) for name in (*names, *own_names)]
        return digest_of([content, beside, holders])

    def _read_file(self, path: str) -> tuple[str, list[str]]:
        try:
            text = Path(path).read_bytes()
        except OSError:
            return "missing", []
        # A file that spells out the checkout's path means something else in another checkout.
        is_tied = os.fsencode(self._roots.checkout) + b"/" in text
        tie = self._roots.checkout if is_tied else ""
        return digest_of(text) + tie, names_looked_up(text)

    def _folders_holding(self, name: str, include_folders: tuple[str, ...]) -> list[int]:
        return [n for n, folder in enumerate(include_folders) if self._exists(folder, name)]

    def _exists(self, folder: str, name: str) -> bool:
        # Most folders lack even the name's first part, and a listing tells that without a call.
        first_part = name.partition("/")[0]
        if first_part not in ("", ".", "..") and first_part not in self._entries(folder):
            return False
        return os.path.isfile(os.path.join(folder, name))


def _entries_of(folder: str) -> frozenset[str]:
    try:
        return frozenset(os.listdir(folder))
    except OSError:
        return frozenset()
