"""Tells whether a difference may reach a folder that was not configured, from its text alone."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from typing import Iterable, Sequence

from kernel_usage.parse.logs.build_output import CODE_SUFFIXES
from kernel_usage.worker.changes.differences import content_of
from kernel_usage.worker.projects.cmake.outline import LIST_FILE
from kernel_usage.worker.snapshot import is_document

# It need not begin its line, since a generator has it inside a string.
_INCLUDE = re.compile(rb'(?:#\s*include\w*|__has_include\w*\s*\()\s*\\?["<]([^"<>\\\n]+)')
_KERNEL = re.compile(rb"\b__global__\b|__attribute__ *\(\( *global\b")


def first_reaching(folder: str, differing: Sequence[str], files: Iterable[str]) -> str | None:
    """A differing file that the folder's targets may depend on. `files` are the checkout's."""
    differing = [path for path in differing if not is_document(path)]
    for path in differing:
        is_above = folder.startswith(os.path.dirname(path)) and path.endswith(f"/{LIST_FILE}")
        if path.startswith(f"{folder}/") or is_above or path.endswith(".cmake"):
            return path
    files = [*files, *differing]
    own = [path for path in files if path.startswith(f"{folder}/")]
    included = _included_from(own, files) if differing else set()
    scripts = b"".join(content_of(path) or b"" for path in own if not path.endswith(CODE_SUFFIXES))

    def is_named(path: str) -> bool:
        stem = os.path.basename(path).lstrip(".").partition(".")[0]
        return not path.endswith((*CODE_SUFFIXES, LIST_FILE)) and os.fsencode(stem) in scripts

    return next((path for path in differing if path in included or is_named(path)), None)


def has_kernels(folder: str, files: Iterable[str]) -> bool:
    """Whether a file in the folder, or one that it may include, defines a kernel."""
    files = list(files)
    own = [path for path in files if path.startswith(f"{folder}/")]
    return any(_KERNEL.search(content_of(path) or b"") for path in _included_from(own, files))


def _included_from(starts: list[str], files: list[str]) -> set[str]:
    """The folders' include paths are unknown, so a name stands for every file that ends in it."""
    by_name = defaultdict(list)
    for path in files:
        by_name[os.path.basename(_without_template_suffix(path))].append(path)
    found, pending = set(starts), list(starts)
    for path in pending:
        for written in set(_INCLUDE.findall(content_of(path) or b"")):
            name = os.path.normpath(os.fsdecode(written)).rpartition("../")[2]
            for other in by_name.get(os.path.basename(name), ()):
                if other not in found and _without_template_suffix(other).endswith(f"/{name}"):
                    found.add(other)
                    pending.append(other)
    return found


def _without_template_suffix(path: str) -> str:
    return path[: -len(".in")] if path.endswith(".in") else path
