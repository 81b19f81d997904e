"""What may be special about one project. These are the answers for one that is unknown."""

from __future__ import annotations

from pathlib import Path
from typing import Mapping, Sequence

from kernel_usage.model.compiling import Unit
from kernel_usage.worker.toolchains.toolchain import Compiler


class ProjectRules:
    """A project that we know better overrides these."""

    # Leaving folders out is safe only where we have checked that the commands stay the same.
    can_leave_out_folders = False
    # The project's own functions that are known to have no effect on what is compiled.
    harmless_functions: tuple[str, ...] = ()
    # A small target with the project's usual flags, for a source that no target compiles.
    plain_target: str | None = None

    def cache_settings(self, root: str, tree: Path, arch: str) -> dict[str, str]:
        """The -D settings with which the project's own developers configure it."""
        return {}

    def stand_in_script(self) -> str:
        """CMake code that runs in place of a left-out folder, whose path is in `folder`."""
        return ""

    def narrowing(self, name: str, lists: Mapping[str, Sequence[str]]) -> dict[str, str]:
        """For the cached lists that a folder loops over, the one item that a target needs."""
        return {}

    def costly_folders(self, options: Mapping[str, str]) -> dict[str, str]:
        """What a question about every target leaves out unless asked, and how to ask for each."""
        return {}

    def guess_seconds(self, unit: Unit) -> float:
        """How long such a unit compiles, for a plan that has nothing better to go by."""
        return 5.0  # HIP's own headers take most of that

    def hang_risk(self, unit: Unit, flags: Sequence[str], compiler: Compiler) -> str | None:
        """What to do, if this kind of unit is known to hang. `flags` are all the compile's."""
        return None

    def slowness(self, flags: Sequence[str], compiler: Compiler) -> str | None:
        """What to do, if any unit with these flags may take many times as long as it should."""
        return None

    def gains_from_a_batch(self, unit: Unit) -> bool:
        """False for a unit that is known to hold so many kernels that it is a batch in itself."""
        return True

    def why_a_wrapper_skips(self, words: Sequence[str], arch: str) -> list[str]:
        """Why the project's own functions would make no target from a call with these words."""
        return []
