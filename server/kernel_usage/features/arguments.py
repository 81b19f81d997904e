"""Arguments that several features share. Their texts are the help of all faces."""

from dataclasses import dataclass
from typing import Annotated

from kernel_usage.features.declaring import AtLeast, Just
from kernel_usage.model.spec import PROJECT_FIELDS, WORKGROUP_HELP, BuildSpec, argument

WAIT_SECONDS = 45.0
WaitSeconds = Annotated[float, "Then answer `running`", AtLeast(0)]
RunId = Annotated[str, "From an earlier answer"]

TARGET_HELP = "CMake target, glob, source, database, build.ninja or run id"
Target = Annotated[str, TARGET_HELP]
ProjectSpec = Annotated[BuildSpec, Just(PROJECT_FIELDS)]

Source = Annotated[str, "Run id, or a log, binary, assembly, IR, report or folder"]
SourceArch = Annotated[str | None, "Such as gfx942"]
SourceContainer = Annotated[str | None, "Container that holds the path"]

Save = Annotated[list[str] | None, "Files to write: .html, .md, .csv, .json"]

Limit = Annotated[int | None, "Rows; default 15", AtLeast(0)]
Offset = Annotated[int, "Rows to skip", AtLeast(0)]


@dataclass(frozen=True, kw_only=True)
class SourceOptions:
    """How to read a source that is a path."""

    arch: str | None = argument("Such as gfx942")
    container: str | None = argument("Container that holds the path")
    compiler: str | None = argument("llc or clang, to replay IR")
    workgroup: str | None = argument(WORKGROUP_HELP)
    repo: str | None = argument("A folder in the checkout")
