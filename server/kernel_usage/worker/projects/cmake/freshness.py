"""Tells whether CMake would configure the same as it did.

CMake and all that it starts are watched, so a configuration is stale when anything that they read
has changed. The other folders' CMake files count too, because they decide what can be left out.
"""

from __future__ import annotations

import json
import os
import re
from typing import Iterable, Iterator, NamedTuple

from kernel_usage.worker.projects.cmake.facts import Effect
from kernel_usage.worker.projects.cmake.outline import LIST_FILE, Folder, Outline
from kernel_usage.worker.projects.cmake.variables import ANY
from kernel_usage.worker.snapshot import is_our_output
from kernel_usage.worker.watching.inputs import Inputs


class Basis(NamedTuple):
    """All that a configuration depends on."""

    compiler: str
    inputs: Inputs
    globbed: str  # a regular expression for the paths that CMake's own globs could match

    @classmethod
    def restored(cls, data: bytes) -> Basis:
        compiler, inputs, globbed = json.loads(data)
        return cls(compiler, Inputs.restored(inputs), globbed)

    def change(self, compiler: str, root: str, files: Iterable[str]) -> str | None:
        """The first difference that could matter, in words. `files` are the checkout's."""
        if self.compiler != compiler:
            return "the compiler changed"

        def is_globbed(path: str) -> bool:
            if not path.startswith(f"{root}/"):
                return True
            if is_our_output(path):
                return False
            below = (os.path.join(folder, n) for folder, _, names in os.walk(path) for n in names)
            return any(re.fullmatch(self.globbed, one) for one in (path, *below))

        new = (path for path in cmake_files(files) if path not in self.inputs.paths)
        change = next((f"{path} is new" for path in new), None) or self.inputs.change(is_globbed)
        return change and change.replace(f"{root}/", "")


def cmake_files(files: Iterable[str]) -> list[str]:
    """Those of the files that hold CMake code."""
    return [path for path in files if path.endswith((f"/{LIST_FILE}", ".cmake"))]


def globbed_paths(outline: Outline, entered: Iterable[str]) -> str:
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


def _glob_expression(pattern: str) -> str:
    wildcards = {ANY: ".*", "*": "[^/]*", "?": "[^/]"}
    # A set of characters matches any one here; in a checkout's own path, it matches itself too.
    parts = re.split(rf"({ANY}|\*|\?|\[[^\]/]*\])", pattern)
    return "".join(
        wildcards.get(part) or ("[^/]+" if part.startswith("[") else re.escape(part))
        for part in parts
    )
