"""Searches many C++ files for the declarations of a few names, and remembers what it found."""

from __future__ import annotations

import contextlib
import os
import re
from collections import defaultdict
from pathlib import Path
from typing import AbstractSet, Callable, Iterable, Iterator

from kernel_usage.files import read_json, write_json
from kernel_usage.model.declarations import Declarations
from kernel_usage.parse.cpp.declarations import (
    Declared,
    declared_enumerations,
    declared_templates,
    settled_templates,
)
from kernel_usage.parse.cpp.source import SourceText

_SOURCE_SUFFIXES = (
    ".h",
    ".hh",
    ".hpp",
    ".hxx",
    ".inc",
    ".inl",
    ".cuh",
    ".cc",
    ".cpp",
    ".cu",
    ".hip",
)
_LARGEST_SOURCE = 8 << 20
# One pattern for each keyword: a search for a fixed start is many times faster than for a choice.
_HEADS = [re.compile(word + rb"\s[^{;:<,>]*") for word in (b"struct", b"class", b"union", b"enum")]
_WORD = re.compile(rb"\w+")


class DeclarationSearch:
    """Reads each file once. `stamps` tells afterwards what the result depends on."""

    def __init__(self) -> None:
        self.stamps: dict[str, list[int] | None] = {}
        self.files_of: dict[str, list[str]] = defaultdict(list)  # where each template was found
        self.stand_ins: dict[str, str] = {}  # for each edited file, the one with its new text
        self._heads: dict[str, frozenset[bytes]] = {}
        self._contents: dict[str, bytes] = {}
        self._sources: dict[str, SourceText] = {}

    def find(
        self,
        paths: Iterable[str],
        names: AbstractSet[str],
        functions: AbstractSet[str] = frozenset(),
    ) -> Declarations:
        """The classes and enumerations among `names`, and the function templates `functions`."""
        classes, wanted = {name.encode() for name in names}, {*names, *functions}
        calls = [name.encode() for name in functions]
        found = Declarations()
        declared: dict[str, list[Declared]] = defaultdict(list)
        for path in paths:
            content = self.content(path)
            may_declare = not classes.isdisjoint(self._words_in_heads(path))
            if not may_declare and not any(call in content for call in calls):
                continue
            for one in declared_templates(self.source(path), wanted):
                if one.name in (functions if one.template.is_function else names):
                    declared[one.name].append(one)
                    self.files_of[one.name].append(path)
            for name, enumeration in declared_enumerations(self.source(path), names):
                found.enumerations.setdefault(name, []).append(enumeration)
        found.templates = {name: settled_templates(some) for name, some in declared.items()}
        return found

    def content(self, path: str) -> bytes:
        """Empty if the file cannot be read, or is too large to be written by hand."""
        if path not in self._contents:
            stamp = self.stamps[path] = _stamp(path)
            self._contents[path] = b""
            if stamp and stamp[-1] <= _LARGEST_SOURCE and os.path.isfile(path):
                with contextlib.suppress(OSError):
                    self._contents[path] = Path(self.stand_ins.get(path, path)).read_bytes()
        return self._contents[path]

    def modified_at(self, path: str) -> float:
        """When a file that has been read was last written, in seconds since the epoch."""
        stamp = self.stamps[path]
        return stamp[0] / 1e9 if stamp else 0.0

    def source(self, path: str) -> SourceText:
        """The file, ready to be parsed."""
        if path not in self._sources:
            text = self.content(path).decode(errors="replace").replace("\r\n", "\n")
            self._sources[path] = SourceText(text)
        return self._sources[path]

    def _words_in_heads(self, path: str) -> frozenset[bytes]:
        if path not in self._heads:
            heads = (head for pattern in _HEADS for head in pattern.findall(self.content(path)))
            self._heads[path] = frozenset(_WORD.findall(b" ".join(heads)))
        return self._heads[path]


def remembered(
    memory: Path, question: str, answer: Callable[[DeclarationSearch], Declarations]
) -> Declarations:
    """The answer in the file `memory`, if it is to this question and no file has changed since."""
    kept = read_json(memory)
    if isinstance(kept, dict) and kept.get("question") == question:
        stamps = kept.get("stamps")
        if isinstance(stamps, dict) and all(_stamp(path) == was for path, was in stamps.items()):
            declarations = Declarations.from_data(kept.get("answer"))
            if declarations:
                return declarations
    search = DeclarationSearch()
    declarations = answer(search)
    with contextlib.suppress(OSError):  # it only saves time
        data = declarations.to_data()
        write_json(memory, {"question": question, "stamps": search.stamps, "answer": data})
    return declarations


def source_files(root: str) -> Iterator[str]:
    """The C++ files below a folder, but for those in hidden folders and in build folders."""
    for folder, subfolders, names in os.walk(root):
        if "CMakeCache.txt" in names and folder != root:
            subfolders.clear()
            continue
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        yield from (f"{folder}/{name}" for name in sorted(names) if name.endswith(_SOURCE_SUFFIXES))


def _stamp(path: str) -> list[int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return [status.st_mtime_ns, status.st_ctime_ns, status.st_size]
