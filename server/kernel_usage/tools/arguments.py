"""Arguments that several tools share. Their texts are the help of both faces."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from kernel_usage.analysis.focus import FocusName


@dataclass(frozen=True)
class AtLeast:
    minimum: int


@dataclass(frozen=True)
class Caller:
    """What differs between the faces. The defaults suit an agent."""

    on_progress: Callable[[str, float, float | None], None] = lambda message, done, total: None
    is_command: bool = False  # its process ends with the answer, and has no context to fill
    lists_everything: bool = False


Repo = Annotated[str | None, "A folder in the checkout; default: the current one"]
AnyProject = Annotated[bool, "Admit a HIP CMake project that is not CK"]
Container = Annotated[str | None, "Docker container to use"]
Local = Annotated[bool, "Use this machine, no container"]
Compiler = Annotated[str | None, "Path of clang++"]
Arch = Annotated[str | None, "GPU, such as gfx942"]

Target = Annotated[str, "CMake target"]
Only = Annotated[list[str] | None, "Only units whose file name has this text or glob"]
Sample = Annotated[int | None, "Only this many units, spread over the target", AtLeast(1)]
Jobs = Annotated[int | None, "Parallel compiles; default: what fits", AtLeast(1)]
CmakeOptions = Annotated[list[str] | None, "NAME=VALUE for CMake"]
WaitSeconds = Annotated[float, "Then answer `running`", AtLeast(0)]
RunId = Annotated[str, "From an earlier answer"]
WAIT_SECONDS = 45.0

Source = Annotated[str, "Run id, or path of a log, binary, assembly, IR, saved report or folder"]
SourceContainer = Annotated[str | None, "Container that holds the path"]
IrCompiler = Annotated[str | None, "llc or clang, to replay IR"]
Focus = Annotated[FocusName | None, "List only the kernels affected"]
RequestWords = Annotated[str | None, "The user's words, to pick the focus"]
Match = Annotated[str | None, "Text or glob in label, unit or name"]
Limit = Annotated[int | None, "Rows; default 15", AtLeast(0)]
Offset = Annotated[int, "Rows to skip", AtLeast(0)]
Names = Annotated[bool, "Add symbols, full names and paths (long)"]
