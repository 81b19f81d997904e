"""What the rest of the worker needs from a project's build system."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol, Sequence

from kernel_usage.model.compiling import ListedCommand, Roots, Unit
from kernel_usage.model.protocol import FlagSite, Mirror, TargetList
from kernel_usage.worker.build_progress import BuildProgress
from kernel_usage.worker.snapshot import Snapshot
from kernel_usage.worker.toolchains.toolchain import Toolchain

USUAL_UNIT_SECONDS = 5.0  # HIP's own headers take most of that


@dataclass(frozen=True)
class ProjectSettings:
    """What a project is opened with."""

    root: str
    arch: str
    options: Sequence[str]  # NAME=VALUE, for the build system
    toolchain: Toolchain
    store: Path
    tree: Path  # the folder in the store that is this project's alone
    use_cache: bool
    commands: Sequence[ListedCommand] = ()  # for a project without a build system that we run
    mirror: Mirror | None = None  # if `root` lies in a baseline


class Program(NamedTuple):
    """An executable or a shared library."""

    name: str
    path: str
    targets: frozenset[str]  # those whose objects are linked into it
    link_command: Sequence[str]  # portable, and without objects, libraries and output


class LeftOut(NamedTuple):
    """A folder that was not configured."""

    folder: str
    remedy: str
    is_switched_off: bool = False  # by the project itself, so its build does not depend on others


class Project(Protocol):
    """All but the first two methods are about the target that was last opened."""

    def list_targets(self, pattern: str | None) -> TargetList:
        """The targets with GPU code that the pattern matches."""

    def open_target(self, name: str) -> list[Unit]:
        """The units of the target and of the libraries that it links, sorted by name.

        The name may also be a glob of targets, or with a slash the path of one source.
        An empty one stands for every target.
        """

    @property
    def roots(self) -> Roots:
        """What the units' portable paths stand for."""

    def unreached_options(self, units: Sequence[Unit]) -> list[str]:
        """A warning for each of the user's options that does not reach these units."""

    def guess_seconds(self, unit: Unit) -> float:
        """How long such a unit takes to compile, for a plan that has nothing better to go by."""

    def hang_risk(self, unit: Unit, extra_flags: Sequence[str]) -> str | None:
        """What to do, if this very kind of unit has been seen to hang under such a compiler."""

    def gains_from_a_batch(self, unit: Unit) -> bool:
        """False for a unit that is known to hold so many kernels that it is a batch in itself."""

    def generate_sources(self, units: Sequence[Unit]) -> Snapshot:
        """Writes the generated files that these units need. Returns the checkout as it then is."""

    def paths_used(self) -> list[str]:
        """What the steps before the compiles have read or looked for."""

    def left_out_folders(self) -> list[LeftOut]:
        """Those that may have more of the targets that were asked for."""

    def programs(self) -> list[Program]:
        """What the target links."""

    def prebuilt_files(self) -> list[str]:
        """The libraries and objects with GPU code that it links, but that no unit makes."""

    def build_fully(
        self, units: Sequence[Unit], is_whole: bool, progress: BuildProgress, jobs: int | None
    ) -> None:
        """Runs the project's own build of these units; of the target itself if `is_whole`."""

    def flag_sites(self, with_earlier: bool) -> list[FlagSite]:
        """See `protocol.ListFlagSites`."""

    def configure_again(self, edit_in_place: bool) -> None:
        """See `protocol.ConfigureAgain`."""
