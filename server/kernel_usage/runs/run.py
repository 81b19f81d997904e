"""A run as it is stored: a folder with `run.json`, and one line a kernel in `kernels.jsonl`."""

import heapq
import json
import secrets
import shlex
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from kernel_usage.files import read_json, write_json
from kernel_usage.model.declarations import Declarations
from kernel_usage.model.errors import FailureKind, UsageError
from kernel_usage.model.kernel import Evidence, Kernel, Origin, date_text
from kernel_usage.model.privacy import masked, secrets_in
from kernel_usage.model.shards import Shard
from kernel_usage.model.spec import BuildSpec, Side
from kernel_usage.state.folders import state_folder

FORMAT = 2
RunStatus = Literal["running", "succeeded", "failed", "cancelled"]

_LIST_LENGTH_WHILE_RUNNING = 20
_HOW_IT_ENDED = {"running": "is still running", "failed": "failed", "cancelled": "was cancelled"}


_Part = TypeVar("_Part", bound=BaseModel)


class _Stored(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Progress(_Stored):
    """How far a run is."""

    phase: str
    done: int
    total: int | None
    kernels: int
    spills: int
    seconds_left: int | None
    detail: str | None = None  # where in the phase it is, such as the folder that CMake is in
    overdue: str | None = None  # names a unit that takes far longer than it should
    regression: str | None = None  # with `against`: the first kernel that is certainly worse


class RunArguments(_Stored):
    """What it takes to give the run's answer again, or to compile one of its units again."""

    call: dict[str, Any] | None = None  # the tool's arguments, to take the run up with
    spec: BuildSpec | None = None  # None if it compiled no project
    side: Side = Field(default_factory=Side)
    view: dict[str, Any] = Field(default_factory=dict)  # the fields of View
    is_of_change: bool = False  # it has only the units that a difference reaches
    is_dry: bool = False
    baseline: str | None = None  # the run that this one is compared with


def _no_progress() -> Progress:
    return Progress(phase="starting", done=0, total=None, kernels=0, spills=0, seconds_left=None)


class Run(_Stored):
    """One call of a tool that may take long. Fields that older runs lack have defaults."""

    tool: str
    target: str | None
    arguments: RunArguments = Field(default_factory=RunArguments)
    id: str = Field(default_factory=lambda: f"run-{secrets.token_hex(4)}")
    started: float = Field(default_factory=time.time)
    owner: str | None = None
    part_of: str | None = None  # the run that made it, and with which it is removed
    title: str | None = None  # of such a part, as in "baseline"
    current_part: str | None = None  # the one that is at work now
    gpu_runs: dict[str, str] | None = None  # for several GPUs, the part of each
    status: RunStatus = "running"
    progress: Progress = Field(default_factory=_no_progress)
    place: str | None = None
    container: str | None = None
    compiler: str | None = None
    arch: str | None = None
    revision: str | None = None
    dirty: bool | None = None
    tests_off: bool = False  # the project had to be configured with BUILD_TESTING=OFF
    read_origin: Origin | None = None  # if it compiled nothing, that of the source which it read
    log: str | None = None
    subset: bool = False
    is_sample: bool | None = None
    shard: Shard | None = None
    reused: int = 0
    failed: int = 0
    own_kernels: int | None = None  # those of the target itself, without its libraries'
    seconds: dict[str, float] = Field(default_factory=dict)
    unit_seconds: dict[str, float] = Field(default_factory=dict)
    gaps: list[str] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)
    errors: list[str] = Field(default_factory=list)
    refusal: str | None = None  # why it stopped before it had anything to show
    refusal_kind: FailureKind = FailureKind.BAD_INPUT
    result: dict[str, Any] = Field(default_factory=dict)  # see `keep_result` and `result_as`

    @property
    def folder(self) -> Path:
        return runs_folder() / self.id

    def save(self) -> None:
        """While it runs, the lists that grow with the units are cut, so that each save is small."""
        saved = self
        if self.status == "running":
            slowest = dict(self.slowest_units(_LIST_LENGTH_WHILE_RUNNING))
            errors = self.errors[:_LIST_LENGTH_WHILE_RUNNING]
            saved = self.model_copy(update={"unit_seconds": slowest, "errors": errors})
        write_json(self.folder / "run.json", {"format": FORMAT, **saved.model_dump()})

    def keep_result(self, result: BaseModel) -> None:
        """Adds the fields that are set in an answer, or in a part of one, to those that it has."""
        self.result = self.result | result.model_dump(exclude_unset=True)

    def result_as(self, kind: type[_Part]) -> _Part:
        """Those of the kept fields that this model has. A run outlives the process that made it."""
        return kind.model_validate({n: v for n, v in self.result.items() if n in kind.model_fields})

    def as_if_ended(self) -> "Run":
        """A copy, for what the work itself writes about the run as its last step."""
        return self.model_copy(update={"status": "failed" if self.errors else "succeeded"})

    def mark_cancelled(self, is_cut_off: bool = False) -> None:
        """`is_cut_off` if its process ended before it did. A note says how to go on."""
        self.status = "cancelled"
        cause = "The process that ran it ended. " if is_cut_off else ""
        if self.arguments.call is not None:
            self.notes.append(f"{cause}To take it up, give {self.tool} {self.id} as its target.")
        elif is_cut_off:
            self.notes.append(f"{cause}Run it again: finished units are kept.")

    def slowest_units(self, count: int) -> list[tuple[str, float]]:
        """(unit, seconds), the slowest first."""
        return heapq.nlargest(count, self.unit_seconds.items(), key=lambda item: item[1])

    def add_kernels(self, kernels: Sequence[Kernel]) -> None:
        """Appends them to the stored ones."""
        with (self.folder / "kernels.jsonl").open("a", encoding="utf-8") as file:
            file.write("".join(json.dumps(kernel.to_record()) + "\n" for kernel in kernels))
        self.progress.kernels += len(kernels)
        self.progress.spills += sum(bool(kernel.vgpr_spill) for kernel in kernels)

    def save_declarations(self, declarations: Declarations) -> None:
        """Stores what names its kernels' parameters."""
        write_json(self.folder / "declarations.json", declarations.to_data())

    def remove_kernels_of(self, units: set[str]) -> None:
        """Rewrites the stored kernels without those of these units."""
        self.replace_kernels([one for one in self.evidence().kernels if one.unit not in units])

    def replace_kernels(self, kept: Sequence[Kernel]) -> None:
        """Stores these in the place of all that it has."""
        self.progress.kernels = self.progress.spills = 0
        (self.folder / "kernels.jsonl").unlink(missing_ok=True)
        self.add_kernels(kept)

    def evidence(self) -> Evidence:
        """The kernels that it has so far, with all that makes them incomplete."""
        path = self.folder / "kernels.jsonl"
        # A last line without its end is still being written.
        lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
        try:
            kernels = [Kernel(**json.loads(line)) for line in lines]
        except (ValueError, TypeError):
            raise UsageError(f"{path} is damaged. Build again: compiled units are kept.") from None
        kernels.sort(key=lambda kernel: kernel.unit or "")
        gaps = [*filter(None, [self._why_unfinished()]), *self.gaps]
        if len(kernels) < self.progress.kernels:
            gaps.append(f"{path} has lost kernels. Build again: compiled units are kept.")
        gaps, notes = ([*map(self.masked, texts)] for texts in (gaps, self.notes))
        found = Evidence(kernels, gaps, notes, self.target, self.subset, self.compiler)
        found.declarations = Declarations.from_data(read_json(self.folder / "declarations.json"))
        found.origin, found.shard = self.origin(), self.shard
        found.arch = self.arch or self.arguments.side.arch
        is_taken_for_one = self.is_sample is None and self.subset and found.origin.has_sample
        found.is_sample = bool(self.is_sample or is_taken_for_one)
        if self.arguments.is_of_change:
            found.target = self.target or "every target"
        found.may_be_empty = self.arguments.is_of_change and not self.subset
        return found

    def origin(self) -> Origin:
        """What it built, how and when."""
        revision = self.revision or self.arguments.side.revision
        date = date_text(self.started)
        return self.read_origin or Origin(revision, self.dirty, self._options(), date)

    def secrets(self) -> list[str]:
        """The values of its options that nobody else is to see."""
        spec = self.arguments.spec
        options = [
            word for one in (spec and spec.cmake_options) or () for word in (one, *one.split())
        ]
        return secrets_in([*options, *self.arguments.side.flags])

    def masked(self, text: str) -> str:
        return masked(text, self.secrets())

    def _options(self) -> list[str] | None:
        spec = self.arguments.spec
        if spec is None:
            return None
        flags = [self.masked(flag) for flag in self.arguments.side.flags]
        cmake = [*map(self.masked, spec.cmake_options or [])]
        if self.tests_off:
            cmake.append("BUILD_TESTING=OFF")
        added = [shlex.join(["--extra-flags", shlex.join(flags)])] if flags else []
        defined = [shlex.join(["-D", option]) for option in dict.fromkeys(cmake)]
        changed = ["--changed"] if self.arguments.is_of_change else []
        return [*defined, *added, *changed, *spec.choices()]

    def _why_unfinished(self) -> str | None:
        if self.arguments.is_dry:
            return f"This was a dry run. To compile, give {self.id} to analyze as `target`."
        if self.status == "succeeded":
            return None
        text = f"The build {_HOW_IT_ENDED[self.status]}"
        if self.progress.total:
            done = self.progress.done - self.failed
            text += f": this covers {done:,} of {self.progress.total:,} units"
        cause = self.refusal or next(iter(self.errors), None)
        return f"{text}. First error: {cause}" if cause else f"{text}."


def runs_folder() -> Path:
    return state_folder() / "runs"
