"""A compile taken apart into stages, so that several units can share the first of them."""

from __future__ import annotations

from pathlib import Path
from typing import AbstractSet, Mapping, NamedTuple, Protocol, Sequence

from kernel_usage.model.compiling import CompileRequest, CompileResult
from kernel_usage.model.errors import Failure
from kernel_usage.worker.processes import TimeLimit


class Made(NamedTuple):
    """The file that a stage wrote, and what that cost."""

    path: Path
    seconds: float  # of processor time
    peak_bytes: int


class Contents(NamedTuple):
    """What a module of IR has whether or not a kernel reaches it."""

    kernels: dict[str, str | None]  # the location of each, by its symbol and in their order
    kept: AbstractSet[str]  # what the host uses, or the attribute `used` keeps
    pointers: AbstractSet[str]  # the variables that begin with an address in them
    seconds: float = 0.0  # of processor time, to find this out


class StageFailed(Exception):
    """The user never sees this: the units are compiled in smaller batches, and at last alone."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


class Stages(Protocol):
    """For all the units whose commands differ only in macros. Each stage writes into `folder`."""

    @property
    def language_options(self) -> Sequence[str]:
        """Equal for two commands that can share a precompiled header."""

    def preprocess(self, request: CompileRequest, folder: Path) -> tuple[Made, Sequence[str]]:
        """The unit as one text with line markers, and the portable paths of what it read."""

    def precompile(self, headers: str, folder: Path) -> Made:
        """Parses preprocessed headers, for `list_code` or `compile_after`."""

    def list_code(self, own_code: str, headers: Path | None, folder: Path) -> Contents:
        """What the code makes by itself."""

    def compile_after(
        self, headers: Path, own_code: str, request: CompileRequest, inputs: Sequence[str]
    ) -> CompileResult:
        """The whole compile of preprocessed code that follows precompiled headers."""

    def front_end(self, text: str, folder: Path, time_limit: TimeLimit) -> Made:
        """Turns preprocessed code into a module of IR that is not optimised at all."""

    def list_module(self, module: Path) -> Contents:
        """What the front end has made. Its kernels have no locations."""

    def extract(self, module: Path, symbols: Sequence[str], folder: Path) -> Made:
        """A module with only these kernels and all that they reach."""

    def digest(self, module: Path) -> str:
        """Equal for modules that give the same code, whatever batch they came from; or empty."""

    def back_end(
        self,
        module: Path,
        locations: Mapping[str, str | None],
        request: CompileRequest,
        inputs: Sequence[str],
    ) -> CompileResult:
        """Optimises the module and generates its code, as the unit's own command would."""

    def relocated(
        self,
        earlier: CompileResult,
        locations: Mapping[str, str | None],
        request: CompileRequest,
        inputs: Sequence[str],
    ) -> CompileResult:
        """What `back_end` gave for the same IR before, with the kernels' places as they are now."""
