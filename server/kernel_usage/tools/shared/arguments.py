"""Arguments that several tools share. Their texts are the help of both faces."""

import shlex
from dataclasses import dataclass
from typing import Annotated

from kernel_usage.analysis.focus import FocusName
from kernel_usage.analysis.ordering import parse_sort
from kernel_usage.building.settings import check_extra_flags
from kernel_usage.model.compiling import CompileSettings
from kernel_usage.parse.conditions import parse_condition
from kernel_usage.tools.shared.declaring import AtLeast

WAIT_SECONDS = 45.0
WaitSeconds = Annotated[float, "Then answer `running`", AtLeast(0)]
Detach = Annotated[bool, "Answer at once; the run outlives this process"]
RunId = Annotated[str, "From an earlier answer"]

Target = Annotated[str, "CMake target, glob of them, source file or compile_commands.json"]
OptionalTarget = Annotated[
    str | None, "CMake target, glob of them, source or compile_commands.json"
]
Changed = Annotated[bool, "Compare every unit that the edits reach; needs no target"]
DryRun = Annotated[bool, "Compile nothing: list units, cache hits and likely time"]
Only = Annotated[list[str] | None, "Only units whose file name has this text or glob"]
ExtraFlags = Annotated[list[str] | None, "Compiler flags to add last"]
UnitTimeout = Annotated[int | None, "Seconds a unit may take; 0: no limit", AtLeast(0)]

Source = Annotated[str, "Run id, or path of a log, binary, assembly, IR, saved report or folder"]
SourceArch = Annotated[str | None, "GPU, such as gfx942"]
SourceContainer = Annotated[str | None, "Container that holds the path"]

Save = Annotated[list[str] | None, "Files for the whole answer: .html, .md, .csv or .json"]

Limit = Annotated[int | None, "Rows; default 15", AtLeast(0)]
Offset = Annotated[int, "Rows to skip", AtLeast(0)]


@dataclass(frozen=True, kw_only=True)
class CompileOptions:
    """Which of a target's units to compile, and how."""

    only: Only = None
    sample: Annotated[int | None, "Only this many units, spread over the target", AtLeast(1)] = None
    shard: Annotated[str | None, "Only this part of the units, such as 3/8"] = None
    jobs: Annotated[int | None, "Parallel compiles; default: what fits", AtLeast(1)] = None
    extra_flags: ExtraFlags = None
    unit_timeout: UnitTimeout = None
    no_cache: Annotated[bool, "Configure and compile afresh"] = False
    no_batches: Annotated[bool, "Compile each unit by itself (slower)"] = False
    cluster: Annotated[str | None, "Dask scheduler: address or scheduler file"] = None
    unencrypted: Annotated[bool, "Allow a cluster without TLS; ask the user"] = False

    def checked_settings(self) -> CompileSettings:
        """The part that the worker needs for each compile."""
        flags = check_extra_flags(self.extra_flags or [])
        return CompileSettings(self.jobs, flags, self.unit_timeout, not self.no_batches)

    def choices(self, mode: str) -> list[str]:
        """Those that decide which kernels a build gives, as on the command line."""
        chosen = [["--only", pattern] for pattern in self.only or []]
        chosen += [["--sample", str(self.sample)]] if self.sample else []
        chosen += [["--mode", mode]] if mode != "device" else []
        return [shlex.join(words) for words in chosen]


@dataclass(frozen=True, kw_only=True)
class SourceOptions:
    """How to read a source that is a path."""

    arch: SourceArch = None
    container: SourceContainer = None
    compiler: Annotated[str | None, "llc or clang, to replay IR"] = None


@dataclass(frozen=True, kw_only=True)
class View:
    """Which kernels to list, and how much of each."""

    focus: Annotated[FocusName | None, "List only the kernels affected"] = None
    request: Annotated[str | None, "The user's words, to pick the focus"] = None
    match: Annotated[str | None, "Text or glob in label, unit or name; or Parameter=value"] = None
    where: Annotated[str | None, "Such as 'vgprs > 100 and MPerBlock == 64'"] = None
    sort: Annotated[str | None, "Such as '-lds_size,vgprs'; - is descending"] = None
    limit: Limit = None
    offset: Offset = 0
    names: Annotated[bool, "Add symbols, full names and paths (long)"] = False

    def __post_init__(self) -> None:
        # A slip in these should show at once, and not after a build.
        if self.where:
            parse_condition(self.where)
        if self.sort:
            parse_sort(self.sort)
