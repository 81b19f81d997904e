"""What the rest of the worker needs from a project's build system."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol, Sequence, runtime_checkable

from kernel_usage.model.compiling import Roots, Unit
from kernel_usage.model.protocol import FlagSite, TargetList, WorkOrder
from kernel_usage.worker.build_progress import BuildProgress
from kernel_usage.worker.projects.rules import ProjectRules
from kernel_usage.worker.snapshot import Snapshot
from kernel_usage.worker.toolchains.toolchain import Toolchain


@dataclass(frozen=True)
class ProjectSettings:
    """What a project is opened with: an order, and what this machine has made of it."""

    order: WorkOrder
    options: Sequence[str]  # NAME=VALUE, with the paths of a baseline turned into its own
    toolchain: Toolchain
    store: Path
    tree: Path  # the folder in the store that is this project's alone

    @property
    def root(self) -> str:
        return self.order.root

    @property
    def arch(self) -> str:
        return self.order.arch

    @property
    def use_cache(self) -> bool:
        """Whether earlier configures and compiles may be reused."""
        return not self.order.spec.no_cache


class Program(NamedTuple):
    """An executable or a shared library."""

    name: str
    path: str
    targets: frozenset[str]  # those whose objects are linked into it
    link_command: Sequence[str]  # portable, and without objects, libraries and output
    is_executable: bool


class LeftOut(NamedTuple):
    """A folder that was not configured."""

    folder: str
    remedy: str
    is_switched_off: bool = False  # by an option of the project, and so perhaps without GPU code


class OtherSteps(NamedTuple):
    """What a build has besides its compiles. A list of compiles has none of it."""

    paths_used: Sequence[str] = ()  # what the steps before them have read or looked for
    files_read: Sequence[str] = ()  # those of these whose content counts
    left_out: Sequence[LeftOut] = ()  # folders that may have more of the targets asked for
    programs: Sequence[Program] = ()  # what the target links
    prebuilt_files: Sequence[str] = ()  # what it links that has GPU code, but that no unit makes
    host_units: Sequence[Unit] = ()  # the compiles that make no GPU code
    libraries: Sequence[str] = ()  # what its executable links that the project does not build


class Project(Protocol):
    """Knows which units there are. All but the first two methods are about the opened target."""

    def list_targets(self, pattern: str | None) -> TargetList:
        """The targets with GPU code that the pattern matches."""

    def open_target(self, name: str) -> list[Unit]:
        """The units of a `BuildSpec.target` and of the libraries that it links, sorted by name."""

    @property
    def roots(self) -> Roots:
        """What the units' portable paths stand for."""

    @property
    def rules(self) -> ProjectRules:
        """What is known of this project in particular."""

    def unreached_options(self, units: Sequence[Unit]) -> list[str]:
        """A warning for each of the user's options that does not reach these units."""


@runtime_checkable
class BuildSystem(Protocol):
    """What a project can do besides if we run its build system, and not only a list of compiles."""

    def generate_sources(self, units: Sequence[Unit]) -> Snapshot:
        """Writes the generated files that these units need. Returns the checkout as it then is."""

    def other_steps(self) -> OtherSteps:
        """What the opened target needs besides its compiles, with the generators run so far."""

    def build_fully(
        self, units: Sequence[Unit], is_whole: bool, progress: BuildProgress, jobs: int | None
    ) -> None:
        """Runs the project's own build of these units; of the target itself if `is_whole`."""

    def flag_sites(self, with_earlier: bool) -> list[FlagSite]:
        """See `protocol.ListFlagSites`."""

    def configure_again(self, edit_in_place: bool) -> None:
        """See `protocol.ConfigureAgain`."""
