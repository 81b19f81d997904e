"""One compile, as a request and a result that hold no path of any one checkout or machine."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Sequence

from kernel_usage.model.errors import Failure
from kernel_usage.model.kernel import Kernel

DEFAULT_UNIT_TIMEOUT = 3600


@dataclass(frozen=True)
class Roots:
    """The folders that differ between two builds of the same code.

    A portable path has `<checkout>`, `<build>` or `<downloads>` in place of the folder, so that
    a result made in one place is true in another.
    """

    checkout: str
    build: str
    downloads: str

    @property
    def folders(self) -> tuple[str, ...]:
        return tuple(self._names)

    def portable(self, text: str) -> str:
        """A path, or a word of a command, with the roots replaced by their names."""
        return self._any_root.sub(lambda root: self._names[root.group()], text)

    def local(self, text: str) -> str:
        """The reverse of `portable`."""
        if "<" in text:
            for root, name in self._names.items():
                text = text.replace(name, root)
        return text

    @cached_property
    def _names(self) -> dict[str, str]:
        return {self.checkout: "<checkout>", self.build: "<build>", self.downloads: "<downloads>"}

    @cached_property
    def _any_root(self) -> re.Pattern[str]:
        # The longest first, because the build folder may lie inside the checkout.
        roots = "|".join(map(re.escape, sorted(self._names, key=len, reverse=True)))
        return re.compile(rf"(?:{roots})(?![\w.+-])")


@dataclass(frozen=True)
class Unit:
    """One source file as one target compiles it. Its paths are portable."""

    name: str  # the source, relative to the checkout or the build folder; see split_unit_name
    target: str
    source: str
    folder: str  # where the command runs
    object: str  # what the project's own build makes of it, relative to that folder
    command: Sequence[str]  # the project's own, without the source and the output

    @property
    def key(self) -> str:
        """Identifies the unit in every revision that has it, which its name may not do."""
        return f"{self.target}\t{self.source}"

    @property
    def short_name(self) -> str:
        """The name without its folders, for messages."""
        return os.path.basename(self.name)


@dataclass(frozen=True)
class ListedCommand:
    """One entry of a compilation database. Its paths are absolute."""

    source: str
    folder: str
    words: Sequence[str]  # from the compiler on, without the source and the outputs
    outputs: Sequence[str] = ()  # as the list names them: its object, and what links that


@dataclass(frozen=True)
class CompileRequest:
    """Asks for the device code of one unit."""

    unit: Unit
    arch: str
    extra_flags: Sequence[str] = ()  # these come last, so they override the project's
    time_limit: float | None = None  # in seconds
    # For each input that those flags replace by an edited one: the file that has its text.
    overlay: dict[str, str] = field(default_factory=dict)

    @property
    def all_flags(self) -> list[str]:
        """The project's command, and then the extra flags."""
        return [*self.unit.command, *self.extra_flags]

    def file_for(self, path: str, roots: Roots) -> str:
        """The local file whose text the compiler sees at this portable path."""
        return self.overlay.get(os.path.normpath(path)) or roots.local(path)


@dataclass
class CompileResult:
    """What a compile gave. Its paths are portable."""

    failure: Failure | None = None
    output: str = ""  # all that the compiler printed, with the remarks
    kernels: list[Kernel] = field(default_factory=list)
    assembly: str = ""
    object_code: bytes = b""  # in place of kernels and assembly, if they need the program's link
    inputs: Sequence[str] = ()  # every file that the compiler read
    seconds: float = 0.0
    processor_seconds: float = 0.0  # of a plain compile
    peak_bytes: int = 0
    ir_digest: str = ""  # of the unoptimised IR, if the compile was in stages
    is_batched: bool = False  # it shared the front end, and `seconds` has its part of that
    has_shared_headers: bool = False  # it began from a precompiled header of several units
    is_warm: bool = False  # it began from the header of a trial, which holds instantiations
    shortcut: str = ""  # a sentence on the one that it took, or on why it did not
    # Those that the optimiser removed, split or made constant, if it was asked to show them.
    altered_variables: Sequence[str] | None = None
    calls_noinline: bool = False  # before the optimiser, which may fold such a call away
