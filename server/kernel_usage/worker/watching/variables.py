"""Which environment variables a step may have read. No system call shows that.

A program that asks for a variable has its name somewhere: in its code, its command or its data. So
a variable counts if any of those holds the name. A script that computes names, or takes the whole
environment, depends on all of it.
"""

from __future__ import annotations

import os
import re
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Iterable, NamedTuple

from kernel_usage.files import digest_of
from kernel_usage.parse.logs.build_output import CODE_SUFFIXES

# A shell or the worker sets these anew for each command.
_VOLATILE = ("_", "PWD", "OLDPWD", "SHLVL", "TMPDIR")
# CMake, git and the C library put these names together from parts.
_MADE_OF_PARTS = re.compile(r"(CMAKE|GIT|LC)_.*|.*_(ROOT|DIR)")
_WORD = re.compile(r"\b[A-Za-z_]\w*", re.ASCII)
_COMPUTED_IN_CMAKE = re.compile(rb"ENV\{\w*\$")
_COMPUTED = re.compile(
    rb"""\b(?:environb?|getenv|ENVIRON)\b(?!(?:\.get)?[(\[]\s*["']\w+["']\s*[,)\]])"""
    rb"|\$\{!|\beval |\bprintenv\b|-E environment|%ENV|process\.env|export -p|declare -[px]"
    rb"|\b(?:env|set)[ \t]*(?:[|>)`]|$)|" + _COMPUTED_IN_CMAKE.pattern,
    re.MULTILINE,
)
_NO_SCRIPTS = (*CODE_SUFFIXES, ".in", ".md")


class Variables(NamedTuple):
    """The environment of a step."""

    digests: dict[str, str]  # since a value may be a password
    in_commands: list[str]  # the words of the commands that it ran, which may be names
    reads_all: bool

    def change(self, files: Iterable[str]) -> str | None:
        """The first variable that differs and counts, in words. The step has read `files`."""
        now = _digests()
        names = sorted({name for name, _ in set(now.items()) ^ set(self.digests.items())})
        certain = (n for n in names if n in self.in_commands or _MADE_OF_PARTS.fullmatch(n))
        name = next(iter(names) if self.reads_all else certain, None)
        for path in files if names else ():
            name = name or _first_in_file(names, path)
        return name and f"the environment variable {name} changed"


def variables_of_step(commands: Iterable[str], users_files: Iterable[str]) -> Variables:
    """Records the environment of a step that has just run."""
    text = "\n".join(commands)
    reads_all = bool(_COMPUTED.search(os.fsencode(text))) or any(map(_computes_names, users_files))
    # A word after a slash is a part of a path, and those are most of a command.
    words = _WORD.findall(re.sub(r"/[\w.+-]+", " ", text))
    return Variables(_digests(), sorted(set(words)), reads_all)


def _digests() -> dict[str, str]:
    return {name: digest_of(value) for name, value in os.environ.items() if name not in _VOLATILE}


def _computes_names(path: str) -> bool:
    try:
        text = b"" if path.endswith(_NO_SCRIPTS) else Path(path).read_bytes()
    except OSError:
        return False
    if path.endswith((".cmake", "CMakeLists.txt")):
        return bool(_COMPUTED_IN_CMAKE.search(text))
    return b"\0" not in text and bool(_COMPUTED.search(text))


def _first_in_file(names: list[str], path: str) -> str | None:
    try:
        with open(path, "rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as content:
            return next((name for name in names if content.find(os.fsencode(name)) >= 0), None)
    except (OSError, ValueError):  # it is gone, or empty
        return None
