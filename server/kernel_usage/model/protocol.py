"""What a caller and a worker say to each other. Both ends import this module.

The caller sends a `Request`. The worker sends any number of `Event`s, and then one `Reply`, or a
`Failure`. Each message is one line of JSON; `wire.py` encodes them.

Only `WorkOrder`, which many requests share, is frozen. Freezing all would double the time that
importing them takes, in every command and every worker.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import (
    Any,
    Callable,
    Dict,
    Generic,
    List,
    Optional,
    Sequence,
    TypeVar,
    Union,
)

from kernel_usage.model.compiling import ListedCommand, Roots
from kernel_usage.model.errors import Failure
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.shards import Shard
from kernel_usage.model.spec import BuildSpec, Edits, Side

Result = TypeVar("Result")


class Request(Generic[Result]):
    """Something for the worker to do. The type argument is what it replies with."""


@dataclass
class Reply:
    """The end of a request that succeeded."""

    value: Any


# What replies hold.


@dataclass
class TargetSize:
    """A target, and how many units it compiles together with the libraries that it links."""

    name: str
    units: int


@dataclass
class TargetElsewhere:
    """A target that the project creates only for other GPUs, and what shows that."""

    name: str
    reason: str


@dataclass
class TargetList:
    """The targets with GPU code that match a pattern."""

    matching: Sequence[TargetSize]
    total: int | None  # with those that do not match; None if only a part was configured
    hint: str = ""  # near matches, if nothing matches
    elsewhere: Sequence[TargetElsewhere] = ()


@dataclass
class FlagSite:
    """A target with GPU code, and where the remark flag would have to be put on it."""

    target: str
    cmake_file: str  # relative to the checkout
    line: int  # the target does not exist before this line
    flagged_by: str | None  # "user" or "edit", if all its units have the flag already


@dataclass
class Variant:
    """The chosen units, or a module of IR, compiled with some extra flags."""

    kernels: list[Kernel] = field(default_factory=list)
    failure: Failure | None = None  # the first, if any unit failed
    seconds: float = 0.0
    assembly: str = ""
    failed_units: dict[str, Failure] = field(default_factory=dict)
    shortcuts: Sequence[str] = ()  # a sentence on each that was taken, or on why it was not
    doubt_about_cut: str | None = None  # why its kernels may be otherwise in their whole units


@dataclass
class Instantiation:
    """A kernel that is made from a template, as C++ would name it."""

    scope: str
    template: str
    arguments: str
    file_name: str  # with `line`, where the template is defined
    line: int


@dataclass
class Standalone:
    """A file that needs no other, and what it compiled to in an empty folder."""

    text: str
    command: Sequence[str]  # without the file and the output
    compiler: str
    whole: Sequence[Kernel]  # before it was reduced
    kernels: Sequence[Kernel]
    seconds: float = 0.0


@dataclass
class Replayed:
    """A module of IR after the back end, and which back end that was."""

    compiler: str
    variant: Variant


@dataclass
class Disassembly:
    """What llvm-objdump printed. `frames` has each instruction's lines, the innermost first."""

    text: str
    frames: list[list[str]] | None = None


@dataclass
class Assembled:
    """An object, and what llvm-objdump printed for it."""

    code_object: bytes
    disassembly: str


@dataclass
class StoredFolder:
    """A build tree or a baseline that the worker keeps."""

    path: str
    about: str
    bytes: int
    days_unused: int


@dataclass
class Mirror:
    """A folder of the working tree, and the baseline's copy of it. Each holds its project."""

    working_tree: str
    baseline: str


@dataclass
class Differing:
    """The files in which a working tree differs from a baseline, relative to the project."""

    files: Sequence[str]
    has_others: bool  # there are also new documents, logs or reports, which seldom count


@dataclass
class Survey:
    """One side of a difference, with all its generated files written."""

    roots: Roots | None  # None if it lacks the target
    units: dict[str, list[str]]  # by their key: the name, and a digest of the command
    shared_folders: Sequence[str]  # of the working tree, which a baseline reads for lack of its own
    mirror: Mirror | None = None  # if it is a baseline
    gaps: Sequence[str] = ()  # why a baseline is not true to its revision
    prebuilt: Sequence[str] = ()  # a digest of each prebuilt file with kernels that is linked


@dataclass
class Reach:
    """The units that a difference reaches on either side, by their keys."""

    reached: Sequence[str]
    chosen: Sequence[str]  # fewer, if they are a sample
    checked: int  # with those that it does not reach


@dataclass
class Readers:
    """The units that read some files, by their keys, those first that are likeliest to change."""

    keys: Sequence[str]
    unchecked: Sequence[str]  # a sentence on each part of the project that was not searched


@dataclass
class PlannedUnit:
    """What a build would do with a unit."""

    name: str
    target: str
    is_cached: bool
    seconds: float
    is_guess: bool  # no unit of its target has been timed
    key: str


@dataclass
class UnitPlan:
    """The chosen units, how many there were to choose from, and how many would compile at once."""

    units: Sequence[PlannedUnit]
    available: int
    jobs: int


@dataclass
class UnitList:
    """The names of an order's units."""

    chosen: Sequence[str]
    of_targets: Sequence[str]  # with those that were not chosen
    shard: Shard | None  # the order's, which now has its range of names
    keys: Sequence[str] = ()  # of the chosen ones


@dataclass
class UnitFiles:
    """A unit with its source, and then the headers that its command puts before that."""

    name: str
    target: str
    files: Sequence[str]


@dataclass
class ProjectText:
    """Some units, and the project's files that they may read, as `Edits` name them."""

    units: list[UnitFiles] = field(default_factory=list)
    texts: dict[str, str] = field(default_factory=dict)
    includes: dict[str, list[str]] = field(default_factory=dict)


@dataclass
class ProgramUnit:
    """One unit of a program, with or without GPU code."""

    name: str
    is_own: bool  # it is the executable's, and no library's
    text: str  # of its source, if that was asked for


@dataclass
class RuntimeCall:
    """What a running program asks of the HIP runtime."""

    name: str
    numbers: Sequence[int]
    data: bytes


@dataclass
class RuntimeAnswer:
    """`status` is a hipError_t."""

    status: int = 0
    first: int = 0
    second: int = 0
    data: bytes = b""


@dataclass
class ProgramEnded:
    """`status` is negative for a signal, and None if it was stopped or lacked a symbol."""

    status: int | None
    output: str  # its end
    missing_symbol: str | None = None


# Requests about a project.


@dataclass(frozen=True)
class WorkOrder:
    """One side of a build, with all that the caller has found out for it."""

    spec: BuildSpec
    side: Side  # `root` holds its revision already, and its GPU is settled
    kind: str  # a key of worker.projects.PROJECT_KINDS
    root: str
    mirror: Mirror | None = None  # if `root` lies in a copy of ours
    commands: Sequence[ListedCommand] = ()  # for a project without CMake
    lists_outputs: bool = False  # its targets are the commands' outputs, and not their sources
    shard: Shard | None = None
    reach: Reach | None = None  # in place of the spec's `only` and `sample`
    units: Sequence[str] | None = None  # these very ones, in place of any other choice

    @property
    def arch(self) -> str:
        assert self.side.arch is not None
        return self.side.arch

    def has_project_of(self, other: WorkOrder) -> bool:
        """Whether the two differ only in their units, their flags and their edits."""
        first, second = (
            (one.spec, one.root, one.commands, one.side.compiler, one.arch) for one in (self, other)
        )
        return first == second


@dataclass
class AboutProject(Request[Result]):
    """A request about a project. It holds all that it needs, so they may come in any order."""

    order: WorkOrder


@dataclass
class ListUnits(AboutProject[UnitList]):
    """Configures as much as the target needs."""


@dataclass
class CanLayOver(AboutProject[bool]):
    """Whether only compiles read these files, so that an edit of them needs no copy."""

    files: Sequence[str]  # as `Edits` name them


@dataclass
class ListTargets(AboutProject[TargetList]):
    """Configures as much as the pattern needs, and lists the targets that it matches."""

    pattern: str | None


@dataclass
class PlanUnits(AboutProject[UnitPlan]):
    """Tells what `BuildDevice` would do."""


@dataclass
class SurveyUnits(AboutProject[Survey]):
    """Configures and generates all that the target needs, to compare that with another side."""


@dataclass
class FindReached(AboutProject[Reach]):
    """Compares the working tree's surveyed units with those of a baseline on this machine."""

    own: Survey
    baseline: Survey
    differing: Sequence[str]  # relative to the project


@dataclass
class FindReaders(AboutProject[Optional[Readers]]):
    """The units that edits which can be laid over reach. None if that is not to take long."""

    files: Sequence[str]  # as `Edits` name them
    may_take_long: bool


@dataclass
class BuildDevice(AboutProject[List[str]]):
    """Compiles the device side. Replies with the linked files whose kernels no unit gives."""

    log: str


@dataclass
class FindCached(AboutProject[List[Kernel]]):
    """Replies with the kernels of those units that need no compile."""


@dataclass
class ListKernels(AboutProject[Optional[List[Kernel]]]):
    """The units' kernels without their figures, at a small part of the cost. None if that fails."""


@dataclass
class BuildFull(AboutProject[List[str]]):
    """Runs the project's own build. Replies as `BuildDevice` does."""

    log: str


@dataclass
class ListFlagSites(AboutProject[List[FlagSite]]):
    """The target and its libraries; if asked, also those that an earlier edit flagged."""

    with_earlier: bool = False


@dataclass
class ConfigureAgain(AboutProject[None]):
    """Makes the build tree see a flag edit. In a copy of ours, the worker makes that edit too."""


@dataclass
class CompileVariants(AboutProject[List[Variant]]):
    """Compiles the units once for each side.

    The sides differ from the order's only in their flags, and in edits that can be laid over it.
    """

    sides: Sequence[Side]
    with_assembly: bool = False
    is_timed: bool = False  # each unit then does all its own work, and none comes from the cache
    # By unit, those that the sides are about, and whose instantiations they can share.
    kernels: dict[str, list[Instantiation]] = field(default_factory=dict)


@dataclass
class ReadSources(AboutProject[Dict[str, Dict[str, str]]]):
    """For each unit, the text of the project's own files that it reads, as `Edits` name them."""


@dataclass
class ReadProject(AboutProject[ProjectText]):
    """Runs no compiler, so it serves for thousands of units. It ignores the side's edits."""


@dataclass
class ReadGenerators(AboutProject[Dict[str, str]]):
    """The checkout's scripts and lists that generate code, the one most like this text first."""

    text: str


@dataclass
class GenerateModule(AboutProject[Dict[str, str]]):
    """What the generators of an AITER module write, as `Edits` name it. It goes nowhere else."""


@dataclass
class HandOver(AboutProject[Standalone]):
    """Makes a kernel of the order's one unit stand alone, as ".ll" or as ".hip"."""

    symbol: str
    suffix: str
    condition: str | None  # in awk's words; the IR is reduced while it holds
    seconds: int  # for that
    name: str  # as C++ would write it, with its template arguments


@dataclass
class ProbeFlags(AboutProject[Optional[Failure]]):
    """Replies with the compiler's objection to these flags, if it has one."""

    flags: Sequence[str]


@dataclass
class IsMentioned(AboutProject[bool]):
    """Whether any file that the units read holds this word."""

    word: str


@dataclass
class CountFunctions(AboutProject[Dict[str, Optional[int]]]):
    """Counts the functions that the units instantiate and generate."""


@dataclass
class FindDeclarations(AboutProject[Dict[str, Any]]):
    """Looks in the files that compiled units read. Replies with the data of `Declarations`."""

    names: Sequence[str]  # of classes and enumerations
    functions: Sequence[str]
    telling_units: Sequence[str]  # between them, their kernels have all these names


@dataclass
class DescribeProgram(AboutProject[List[ProgramUnit]]):
    """The units of the target's executable; with a `word`, those whose source has it."""

    word: str | None = None


@dataclass
class StartProgram(AboutProject[None]):
    """Builds the host side of these units, and starts it. A worker runs one program at a time."""

    units: Sequence[str]
    words: Sequence[str]  # its command line
    empty_functions: str | None  # a pattern for the symbols that do nothing if no unit has them


# Requests that need no project.


@dataclass
class ContinueProgram(Request[Union[RuntimeCall, ProgramEnded]]):
    """Answers the program's last call, and stops it if it then says nothing for so long."""

    answer: RuntimeAnswer | None
    seconds: float


@dataclass
class StopProgram(Request[ProgramEnded]):
    """Ends the emulated program, if it still runs."""


@dataclass
class ListDifferences(Request[Differing]):
    """Compares the files of the working tree with those of a baseline."""

    mirror: Mirror
    root: str  # of the project in the working tree


@dataclass
class ListGpus(Request[List[str]]):
    """The machine's AMD GPUs, the largest first."""


@dataclass
class ReplayIr(Request[Replayed]):
    """Runs LLVM IR through the back end."""

    ir: str
    arch: str
    compiler: str | None
    flags: Sequence[str]


@dataclass
class BitcodeToText(Request[str]):
    """Turns LLVM bitcode into textual IR."""

    bitcode: bytes
    compiler: str | None


@dataclass
class Disassemble(Request[Optional[Disassembly]]):
    """Disassembles a stretch of an AMD code object. Replies None without an llvm-objdump."""

    code_object: bytes
    section: str
    start: int
    stop: int
    with_lines: bool
    compiler: str | None  # the llvm-objdump beside it is tried first


@dataclass
class Assemble(Request[Union[Assembled, str]]):
    """Runs AMD assembly through LLVM's assembler. Replies with the reason if that fails."""

    text: str
    arch: str
    is_wave64: bool
    folder: str  # where `.include` looks
    compiler: str | None  # the tools beside it are tried first
    disassembles: bool  # that takes several times as long as assembling


@dataclass
class FindBaseline(Request[Optional[str]]):
    """The folder with a revision's files, or None if `archive` has to supply them first."""

    revision: str
    archive: bytes | None = None


@dataclass
class CopyWithEdits(Request[str]):
    """Replies with a copy of the folder that has the edits. The next such request changes it."""

    folder: str
    edits: Edits


@dataclass
class ListStorage(Request[List[StoredFolder]]):
    """Lists what the worker keeps, after removing what has not been used for so many days."""

    remove_after_days: float | None


@dataclass
class ListFiles(Request[List[str]]):
    """The file itself, or all the files below a folder."""

    path: str


@dataclass
class ReadFile(Request[None]):
    """Sends the file as `FileData` events."""

    path: str


@dataclass
class Exists(Request[bool]):
    """Whether there is a file or a folder."""

    path: str


@dataclass
class WriteFiles(Request[None]):
    """Writes or replaces the files."""

    texts: dict[str, str]  # by path


# Events.


class Event:
    """Something that happened while the worker was at a request."""


Emit = Callable[[Event], None]


@dataclass
class Activity(Event):
    """What the work is at now. The phase changes seldom, and the detail often."""

    phase: str
    detail: str | None = None


@dataclass
class Counted(Event):
    """How many steps of the present phase are done. A total of None ends the counting."""

    done: int
    total: int | None


@dataclass
class Note(Event):
    """A warning for the top of the answer."""

    text: str


@dataclass
class Gap(Event):
    """A reason why kernels may be missing or stale, which makes the answer incomplete."""

    text: str


@dataclass
class CompilerChosen(Event):
    """The compiler's version and path."""

    description: str


@dataclass
class Configured(Event):
    """CMake has run, and took this long together with our index of what it wrote."""

    seconds: float
    index_seconds: float


@dataclass
class TestsTurnedOff(Event):
    """The project is configured with BUILD_TESTING=OFF although the user did not ask for that."""


@dataclass
class BuildStarted(Event):
    """The units are known, and a `UnitFinished` will follow for each."""

    total: int
    is_subset: bool
    is_sample: bool
    log: str


@dataclass
class CompilingStarted(Event):
    """The cached units have been reported, and the others now compile, this many at a time."""

    jobs: int


@dataclass
class JobsChanged(Event):
    """From now on this many compile at a time, as when workers have joined a cluster."""

    jobs: int


@dataclass
class SlowUnit(Event):
    """Names the unit that is overdue now. None says that no unit is any more."""

    text: str | None


@dataclass
class Vitals(Event):
    """What the longest compile is at, and what it has used. None says that all are short."""

    text: str | None


@dataclass
class RegressionFound(Event):
    """Describes a kernel that is worse than the baseline's, before the run has ended."""

    text: str


@dataclass
class UnitFinished(Event):
    """A unit was compiled, was taken from the cache, or failed."""

    unit: str
    kernels: Sequence[Kernel] = ()
    seconds: float | None = None
    reused: bool = False
    failure: Failure | None = None
    target: str | None = None  # the one that compiles it, which may be a library


@dataclass
class UnitsWithdrawn(Event):
    """Their kernels are not to be trusted after all. A new `UnitFinished` will follow for each."""

    units: Sequence[str]


@dataclass
class StepFailed(Event):
    """A part of the build that is no unit has failed, such as a link."""

    failure: Failure


@dataclass
class Logged(Event):
    """A line for the log that --verbose shows."""

    text: str


@dataclass
class FileData(Event):
    """The next piece of the file that `ReadFile` asked for."""

    data: bytes
