"""Tells whether CMake would configure the same as it did.

CMake declares the files that it reads itself, but not what its globs match, nor what the scripts
that it runs read. So a configuration is stale when any of these has changed:

- a file that CMake declared, wherever it lies;
- a file of the checkout that is not C++, or a C++ file that a script or CMake is seen to read;
- an environment variable that CMake or a script is seen to read;
- the set of files, where a glob, an EXISTS test or a script could see the difference.
"""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path
from typing import Iterable, Iterator, NamedTuple

from kernel_usage.files import digest_of
from kernel_usage.parse.build_output import SOURCE_SUFFIXES
from kernel_usage.parse.flag_lines import remove_lines
from kernel_usage.parse.remarks import REMARK_FLAG
from kernel_usage.worker.projects.cmake.facts import Effect
from kernel_usage.worker.projects.cmake.outline import LIST_FILE, ROOT, Folder, Outline
from kernel_usage.worker.projects.cmake.variables import ANY
from kernel_usage.worker.snapshot import Snapshot, stamp_of

_CODE = (*SOURCE_SUFFIXES, ".h", ".hpp", ".hh", ".hxx", ".cuh", ".inc", ".inl", ".ipp")
_CMAKE_FILES = (LIST_FILE, ".cmake")
_SCRIPTS = (*_CMAKE_FILES, ".py", ".sh")
_LARGEST_HASHED = 4 << 20
_READING_CALL = re.compile(rb"(?:file ?\(\s*(?:READ|STRINGS|COPY)|execute_process ?\(|open\()[^)]*")
_VARIABLE_READ = re.compile(rb"""ENV\{(\w+)\}|(?:environ(?:\.get)?|getenv)[(\[]\s*["'](\w+)""")
_COMPUTED_VARIABLE_READ = re.compile(rb"ENV\{\w*\$")
# A shell sets these anew for each command, and they say nothing about the build.
_VOLATILE_VARIABLES = ("_", "PWD", "OLDPWD", "SHLVL", "TMPDIR", "HOSTNAME")


class Inputs(NamedTuple):
    """All that a configuration depends on, as it was when CMake began."""

    compiler: str
    files: dict[str, str]  # each file's digest; empty for C++ whose content does not count
    variables: dict[str, str]  # a digest of each, since one may hold a password
    watched: str  # a regular expression for the paths whose coming or going CMake could see


class InputReader:
    """Reads the files of one snapshot, each at most once."""

    def __init__(self, root: str, snapshot: Snapshot) -> None:
        self._root, self._snapshot = root, snapshot
        self._scripts: dict[str, bytes] = {}
        self._digests: dict[str, str] = {}
        # Reading all now, before CMake runs, means that an edit made meanwhile is seen next time.
        for path in snapshot.stamps:
            if not path.endswith(_CODE):
                self._digest(path)
        calls = (call for text in self._scripts.values() for call in _READING_CALL.findall(text))
        names_read = set(re.findall(r"[\w.+-]+", os.fsdecode(b" ".join(calls))))
        for path in snapshot.stamps:
            if os.path.basename(path) in names_read:
                self._digest(path)
        self._counted = set(self._digests)

    @property
    def mentions_remark_flag(self) -> bool:
        """Whether the user's own lines of CMake have the flag."""
        return any(REMARK_FLAG.encode() in text for text in self._scripts.values())

    def inputs(self, compiler: str, declared: Iterable[str], watched: str) -> Inputs:
        """What to store with a configuration."""
        files = {p: self._digest(p) if p in self._counted else "" for p in self._snapshot.stamps}
        files.update((path, self._digest(path)) for path in declared)
        variables = {name: _variable_digest(name) for name in self._variables_read()}
        return Inputs(compiler, files, variables, watched)

    def change_since(self, then: Inputs, compiler: str) -> str | None:
        """The first difference that could matter, in words; None if there is none."""
        if then.compiler != compiler:
            return "the compiler changed"
        for name, digest in then.variables.items():
            if _variable_digest(name) != digest:
                return f"the environment variable {name} changed"
        for path, digest in then.files.items():
            is_gone = path not in self._snapshot.stamps and not os.path.exists(path)
            if is_gone and (digest or self._could_be_seen(path, then)):
                return f"{self._shown(path)} is gone"
            if digest and self._digest(path) != digest:
                return f"{self._shown(path)} changed"
        for path in self._snapshot.stamps:
            if path not in then.files and self._could_be_seen(path, then):
                return f"{self._shown(path)} is new"
        return None

    def _could_be_seen(self, path: str, then: Inputs) -> bool:
        name = os.fsencode(os.path.basename(path))
        if path.endswith(_CMAKE_FILES) or any(name in text for text in self._scripts.values()):
            return True
        # A glob of folders notices one that came or went with the file.
        folders = [str(folder) for folder in Path(path).parents]
        changed = [f for f in folders if not (os.path.isdir(f) and _holds_any(f, then.files))]
        return any(re.fullmatch(then.watched, one) for one in (path, *changed))

    def _variables_read(self) -> set[str]:
        texts = self._scripts.values()
        if any(map(_COMPUTED_VARIABLE_READ.search, texts)):
            return set(os.environ).difference(_VOLATILE_VARIABLES)
        reads = (read for text in texts for read in _VARIABLE_READ.findall(text))
        return {(in_cmake or in_python).decode() for in_cmake, in_python in reads}.difference(
            _VOLATILE_VARIABLES
        )

    def _digest(self, path: str) -> str:
        if path not in self._digests:
            stamp = stamp_of(path)
            self._digests[path] = str(stamp)
            if stamp and stamp[2] <= _LARGEST_HASHED:
                with contextlib.suppress(OSError):
                    text = remove_lines(Path(path).read_bytes())
                    self._digests[path] = digest_of(text)
                    if path.endswith(_SCRIPTS):
                        self._scripts[path] = text
        return self._digests[path]

    def _shown(self, path: str) -> str:
        return os.path.relpath(path, self._root) if path.startswith(f"{self._root}/") else path


def watched_paths(outline: Outline, entered: Iterable[str]) -> str:
    """A regular expression for the paths that these folders' CMake code could look for."""
    folders = [outline.folders[folder] for folder in entered if folder in outline.folders]
    patterns = {pattern for folder in folders for pattern in _patterns_of(folder, outline)}
    return "|".join(sorted(patterns))


def _patterns_of(folder: Folder, outline: Outline) -> Iterator[str]:
    for fact in folder.facts_of(Effect.LOOKS_FOR):
        yield _glob_expression(outline.absolute(folder.path, fact.subject))
    for fact in folder.facts_of(Effect.LOOKS_BELOW):
        top, slash, name = outline.absolute(folder.path, fact.subject).rpartition("/")
        yield f"{_glob_expression(top + slash)}(.*/)?{_glob_expression(name)}"
    # A script may list any folder that it lies in or is told of.
    for fact in folder.facts_of(Effect.RUNS):
        path = outline.absolute(folder.path, fact.subject.rpartition("=")[2].partition(ANY)[0])
        if path.startswith(f"{outline.root}/") and os.path.exists(path):
            yield re.escape(path if os.path.isdir(path) else os.path.dirname(path)) + "/.*"
        if folder.path != ROOT:
            yield re.escape(outline.absolute(folder.path, "")) + "/.*"


def _glob_expression(pattern: str) -> str:
    wildcards = {ANY: ".*", "*": "[^/]*", "?": "[^/]"}
    # A set of characters matches any one here; in a checkout's own path, it matches itself too.
    parts = re.split(rf"({ANY}|\*|\?|\[[^\]/]*\])", pattern)
    return "".join(
        wildcards.get(part) or ("[^/]+" if part.startswith("[") else re.escape(part))
        for part in parts
    )


def _holds_any(folder: str, files: Iterable[str]) -> bool:
    start = folder.rstrip("/") + "/"
    return any(path.startswith(start) for path in files)


def _variable_digest(name: str) -> str:
    return digest_of(os.environ.get(name))
