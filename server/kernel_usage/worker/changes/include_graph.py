"""Which file may include which, from their text. It has every true edge, and some more."""

from __future__ import annotations

import os
from collections import defaultdict
from functools import lru_cache
from typing import Iterable, Sequence

from kernel_usage.files import digest_of
from kernel_usage.parse.cpp.directives import Include, headers_in_macros, read_directives
from kernel_usage.worker.changes.differences import Differences, content_of


class IncludeGraph:
    """One graph serves all units, because it looks for a name in the folders of every command."""

    def __init__(self, folders: Sequence[str], differences: Differences) -> None:
        self._differences = differences
        self._names_in = lru_cache(maxsize=None)(self._list_both_sides)
        self._on_search_path = lru_cache(maxsize=None)(self._search)
        self._folders = folders
        self._includers: dict[str, list[tuple[str, bool]]] = defaultdict(list)
        self.included: dict[str, list[str]] = {}
        self.directives: dict[str, str] = {}  # a digest of each file's
        self.changed: set[str] = set()
        self.removed: set[str] = set()
        self.computing: set[str] = set()  # the project's files that include through a macro
        self._hooks: list[str] = []  # the system's files that do so
        self._in_macros: set[str] = set()

    def add(self, paths: Iterable[str], macros: Iterable[str]) -> None:
        """Reads these files, and all that they may include. `macros` are those of the commands.

        Nearly every unit has a system header with a hook such as `#include BOOST_USER_CONFIG`. So
        that not all need preprocessing, a hook is taken to lead to any header that a macro names.
        """
        defined = b"\n".join(b"define " + os.fsencode(macro) for macro in macros)
        self._in_macros.update(headers_in_macros(defined))
        pending, named = list(paths), set()
        while pending:
            for path in pending:
                if path not in self.included:
                    pending += self._read(path)
            named = {path for name in self._in_macros for path in self._on_search_path(name)}
            pending = sorted(named - self.included.keys()) if self._hooks else []
        for hook in self._hooks:
            self._connect(hook, sorted(named), is_certain=False)

    def find(self, include: Include, folder: str) -> list[str]:
        """The files, on either side, that a name may stand for when a file of `folder` has it."""
        beside = self._file_at(folder, include.name)
        if beside and include.prefers_neighbour and os.path.isfile(beside):
            return [beside]
        return list(dict.fromkeys(filter(None, [beside, *self._on_search_path(include.name)])))

    def namesakes(self, path: str) -> list[str]:
        """The files, on either side, that have this one's name in another include folder."""
        names = (path[len(one) + 1 :] for one in self._folders if path.startswith(f"{one}/"))
        return [found for name in names for found in self._on_search_path(name)]

    def includers(self, paths: Iterable[str], only_certain: bool = False) -> set[str]:
        """These files, and all that lead to one of them."""
        found = set(paths)
        pending = list(found)
        for path in pending:
            for includer, is_certain in self._includers.get(path, ()):
                if includer not in found and (is_certain or not only_certain):
                    found.add(includer)
                    pending.append(includer)
        return found

    def direct_includers(self, paths: Iterable[str]) -> set[str]:
        """The files that name one of these."""
        return {includer for path in paths for includer, _ in self._includers.get(path, ())}

    def _read(self, path: str) -> list[str]:
        content = content_of(path)
        if self._differences.differs(path, content):
            (self.removed if content is None else self.changed).add(path)
        directives = read_directives(content or b"")
        self.directives[path] = digest_of(directives.text)
        self._in_macros.update(headers_in_macros(directives.text))
        if directives.has_computed_include and self._differences.in_baseline(path):
            self.computing.add(path)
        elif directives.has_computed_include:
            self._hooks.append(path)
        self.included[path] = []
        for include in directives.includes:
            found = self.find(include, os.path.dirname(path))
            self._connect(path, found, include.is_certain and len(found) == 1)
        return self.included[path]

    def _connect(self, includer: str, found: list[str], is_certain: bool) -> None:
        self.included[includer] += found
        for other in found:
            self._includers[other].append((includer, is_certain))

    def _search(self, name: str) -> list[str]:
        return list(filter(None, (self._file_at(folder, name) for folder in self._folders)))

    def _file_at(self, folder: str, name: str) -> str | None:
        first_part = name.partition("/")[0]
        if first_part not in ("", ".", "..") and first_part not in self._names_in(folder):
            return None
        path = os.path.join(folder, name)
        # After a link, `..` leads elsewhere than the text suggests.
        is_simple = os.path.exists(os.path.normpath(path)) or not os.path.exists(path)
        path = os.path.normpath(path) if is_simple else os.path.realpath(path)
        exists = os.path.isfile(path) or os.path.isfile(self._differences.in_baseline(path) or "")
        return path if exists else None

    def _list_both_sides(self, folder: str) -> set[str]:
        sides = filter(None, [folder, self._differences.in_baseline(folder)])
        return {name for side in sides if os.path.isdir(side) for name in os.listdir(side)}
