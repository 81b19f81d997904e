"""What is built. A `BuildSpec` is a call's arguments, and a `Side` one of the things it compiles.

A tool takes the spec's fields as its arguments, a run stores them, and the worker is sent them.
So a new argument of every build is a field here, and the code that acts on it. A tool that marks
its spec with `Just` takes only the fields that it names.
"""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass, field
from typing import Any, Dict, Literal, Optional

ASSUMED_ARCH = "gfx942"
SUGGESTED_IMAGE = "rocm/composable_kernel:ck_ub24.04_rocm7.1.1_develop"
WORKGROUP_HELP = "The launch's shape, such as 32x8"
GENERATED = "<build>/"  # starts the path of an edit to a file that the project generates
# AITER generates a module's sources inside its checkout. The group is the module's name.
AITER_BLOB = re.compile(r"(?:.*/)?build/(module_\w+)/blob/")

# The whole new text of each file, by its path from the project's root. None deletes the file.
Edits = Dict[str, Optional[str]]


def is_generated(name: str) -> bool:
    """Whether a generator writes this file, which is named as in `Edits`."""
    return name.startswith(GENERATED) or AITER_BLOB.match(name) is not None


def argument(text: str, default: object = None, at_least: int | None = None) -> Any:
    """A field that tools take as an argument, with its help."""
    return field(default=default, metadata={"help": text, "at_least": at_least})


@dataclass(frozen=True)
class Side:
    """Sources, a compiler, a GPU and flags. Two sides of a comparison differ in any of these."""

    revision: str | None = None  # a full commit; None is the checkout as it is
    edits: Edits = field(default_factory=dict)  # laid over those sources, and never written there
    compiler: str | None = None  # None is the best that is installed
    arch: str | None = None  # None is that of the machine
    flags: list[str] = field(default_factory=list)  # these come last, so they override
    # Further edits, which only leave out other kernels. They are no part of what a run has built.
    cuts: Edits = field(default_factory=dict)


@dataclass(frozen=True)
class BuildSpec:
    """What all the sides of one call have in common, and what its first side is made of."""

    repo: str | None = argument("A folder in the checkout")
    container: str | None = argument("Docker container to use")
    local: bool = argument("Use no container", False)
    compiler: str | None = argument("Path of clang++, or pypi")
    arch: str | None = argument("Such as gfx942; may be a list")
    any_project: bool = argument("Admit a project that is not CK", False)
    cmake_options: list[str] | None = argument("NAME=VALUE")

    only: list[str] | None = argument("Only units with this text or glob")
    sample: int | None = argument("Only so many units", at_least=1)
    shard: str | None = argument("Only this part, such as 3/8")
    jobs: int | None = argument("Parallel compiles", at_least=1)
    extra_flags: list[str] | None = argument("Compiler flags to add")
    unit_timeout: int | None = argument("Seconds for a unit; 0: no limit", at_least=0)
    no_cache: bool = argument("Reuse nothing", False)
    no_batches: bool = argument("Compile each unit alone", False)
    cluster: str | None = argument("Dask scheduler's address or file")
    unencrypted: bool = argument("Allow no TLS; ask the user", False)
    mode: Literal["device", "full"] = argument("full also links; slow", "device")
    workgroup: str | None = argument(WORKGROUP_HELP)

    # A name, a glob of names, or with a slash a path from the project's root. Empty is every one.
    target: str = ""

    def choices(self) -> list[str]:
        """The arguments that decide which kernels a build gives, as on the command line."""
        chosen = [["--only", pattern] for pattern in self.only or []]
        chosen += [["--sample", str(self.sample)]] if self.sample else []
        chosen += [["--mode", self.mode]] if self.mode != "device" else []
        return [shlex.join(words) for words in chosen]


# The arguments of a tool that only configures.
PROJECT_FIELDS = ("repo", "container", "local", "compiler", "arch", "any_project", "cmake_options")
