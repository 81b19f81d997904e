"""An open project with its toolchain, and the units that were chosen in it."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Iterable, Sequence

from kernel_usage.model.compiling import DEFAULT_UNIT_TIMEOUT, CompileRequest, CompileSettings, Unit
from kernel_usage.model.failures import BuildError, FailureKind
from kernel_usage.model.gpus import chip
from kernel_usage.model.protocol import Emit, Gap, Note, Reach
from kernel_usage.model.shards import Shard
from kernel_usage.parse.compile_commands import INCLUDE_FOLDER_FLAGS, values_of
from kernel_usage.worker.baseline_fence import BaselineFence
from kernel_usage.worker.build_progress import BuildProgress
from kernel_usage.worker.local_executor import LocalExecutor
from kernel_usage.worker.projects.project import Project, ProjectSettings
from kernel_usage.worker.remote.executor import RemoteExecutor
from kernel_usage.worker.remote.link import ClusterLink
from kernel_usage.worker.scheduler import Executor, Receiver, Scheduler
from kernel_usage.worker.selection import choose_units
from kernel_usage.worker.sharding import place_shard
from kernel_usage.worker.task import Task
from kernel_usage.worker.toolchains.toolchain import Invocation, Toolchain
from kernel_usage.worker.unit_cache import UnitCache

_KNOWN_HANG_TIMEOUT = 300


@dataclass
class Workspace:
    """What the builds and the trials work on."""

    project: Project
    settings: ProjectSettings
    results: Path  # the folder of the cache
    emit: Emit
    fence: BaselineFence | None = None  # if the project is a baseline
    cluster: ClusterLink | None = None  # if the compiles go there
    all_units: list[Unit] = field(default_factory=list)
    units: list[Unit] = field(default_factory=list)  # the chosen ones
    shard: Shard | None = None
    reserves: dict[str, list[Unit]] = field(default_factory=dict)  # see `Selection`
    is_sample: bool = False  # chance has left out some of the units that were asked for
    is_of_change: bool = False  # `all_units` are only those that a difference reaches
    unreached: list[Unit] = field(default_factory=list)  # the others of their targets

    @property
    def toolchain(self) -> Toolchain:
        """The project's compiler."""
        return self.settings.toolchain

    @property
    def is_whole(self) -> bool:
        """Whether all the target's units were chosen."""
        return len(self.units) == len(self.all_units)

    @property
    def reads_linked_files(self) -> bool:
        """Whether the kernels of prebuilt libraries belong to it. Of shards, the first has them."""
        if self.is_of_change:
            return False
        shard = self.shard
        return shard.number == 1 and not shard.is_of_subset if shard else self.is_whole

    def choose(self, target: str, only: Sequence[str], sample: int | None) -> None:
        """Finds the target's units, picks among them, and warns of settings that miss them."""
        self.all_units = self.project.open_target(target)
        self.units, self.reserves = choose_units(self.all_units, only, sample)
        self.is_sample = bool(self.reserves)
        self._warn_of_missed_settings()

    def choose_reached(self, target: str, reach: Reach) -> None:
        """Those of the units that this side has."""
        units = self.open_target(target, may_be_missing=self.fence is not None)
        reached, chosen = set(reach.reached), set(reach.chosen)
        self.all_units = [unit for unit in units if self.key_of(unit) in reached]
        self.units = [unit for unit in units if self.key_of(unit) in chosen]
        self.is_sample = len(chosen) < len(reached)
        targets = {unit.target for unit in self.all_units}
        self.unreached = [u for u in units if u.target in targets and self.key_of(u) not in reached]
        self.is_of_change = True
        self._warn_of_missed_settings()

    def open_target(self, name: str, may_be_missing: bool) -> list[Unit]:
        """A baseline may lack a target that the difference has added."""
        try:
            return self.project.open_target(name)
        except BuildError as error:
            if may_be_missing and error.kind is FailureKind.MISSING_TARGET:
                return []
            raise

    def _warn_of_missed_settings(self) -> None:
        for unit in self.units:
            archs = self.toolchain.archs_of(unit)
            if archs and chip(self.settings.arch) not in map(chip, archs):
                self.emit(Note(f"The project builds {unit.target} for {', '.join(archs)} only."))
                break
        for warning in self.project.unreached_options(self.units):
            self.emit(Note(warning))

    def take_shard(self, shard: Shard) -> Shard:
        """A baseline is given the working tree's range, so that both sides have the same units."""
        if shard.division is None:
            names = (unit.name for unit in self.units)
            shard = place_shard(replace(shard, arch=self.settings.arch), names, not self.is_whole)
        self.shard, self.units = shard, [unit for unit in self.units if shard.holds(unit.name)]
        return shard

    def replace_by_reserve(self, unit: Unit) -> Unit | None:
        """Gives a sampled unit's place to the next of its reserves, if it has one left."""
        reserves = self.reserves.pop(unit.name, None)
        if not reserves:
            return None
        reserve, *others = reserves
        self.reserves[reserve.name] = others
        self.units = [reserve if one is unit else one for one in self.units]
        return reserve

    def task(self, unit: Unit, settings: CompileSettings, flags: Sequence[str] = ()) -> Task:
        """The unit's compile, with the user's extra flags and then these."""
        extra_flags = [*settings.extra_flags, *flags]
        if self.fence:
            extra_flags = self.fence.redirected(extra_flags)
        hang_advice = self.project.hang_risk(unit, extra_flags) or ""
        is_known_to_hang = bool(hang_advice)
        limit = settings.unit_timeout
        if limit is None:
            limit = _KNOWN_HANG_TIMEOUT if is_known_to_hang else DEFAULT_UNIT_TIMEOUT
        request = CompileRequest(unit, self.settings.arch, extra_flags, limit or None)
        gains = not is_known_to_hang and self.project.gains_from_a_batch(unit)
        return Task(
            request,
            must_be_plain=not settings.use_batches,
            may_be_batched=settings.use_batches and gains,
            hang_advice=hang_advice,
        )

    def scheduler(self, receiver: Receiver, shares_work: bool = True) -> Scheduler:
        """Its compiles go to the cluster if there is one, unless they are to be timed."""
        toolchain, roots = self.toolchain, self.project.roots
        executor: Executor = LocalExecutor(toolchain, roots, shares_work)
        if self.cluster and shares_work:
            store = self.settings.store
            executor = RemoteExecutor(
                self.cluster, toolchain, roots, store, self.all_units, self.emit
            )
        return Scheduler(executor, receiver, self.emit)

    def cache(self) -> UnitCache:
        """A new view of the cache, which sees the files as they are now."""
        return UnitCache(self.results, self.toolchain, self.project.roots, self.fence)

    def start_progress(self, log: str) -> BuildProgress:
        """Announces the build of the chosen units, and begins its log."""
        heading = f"{self.toolchain.compiler} --offload-arch={self.settings.arch}"
        counts = len(self.units), len(self.all_units)
        return BuildProgress(log, heading, *counts, self.is_sample, self.emit)

    def links_whole_program(self, unit: Unit, settings: CompileSettings) -> bool:
        """Whether the unit's code is generated only by the program's link, as with -fgpu-rdc."""
        request = self.task(unit, settings).request
        return self.toolchain.examine(request, self.project.roots).links_whole_program

    def key_of(self, unit: Unit) -> str:
        """The same on both sides of a comparison."""
        return self.as_in_working_tree(unit.key)

    def as_in_working_tree(self, text: str) -> str:
        """A baseline's portable text, with the paths that `Roots` does not know made the same."""
        mirror = self.settings.mirror
        if mirror is None:
            return text
        root = self.settings.root.replace(mirror.baseline, mirror.working_tree)
        return text.replace(mirror.baseline, mirror.working_tree).replace(root, "<checkout>")

    def check_baseline(self, units: Sequence[Unit]) -> None:
        """Says so if this is a baseline that is not true to its revision."""
        for gap in self.baseline_gaps(units):
            self.emit(Gap(gap))

    def baseline_gaps(self, units: Sequence[Unit]) -> list[str]:
        """From all but the files that the compiler reads, which `keeps_to_baseline` is given."""
        if self.fence is None:
            return []
        roots, used = self.project.roots, self.project.paths_used()
        folders: set[str] = set()
        read = {roots.local(unit.source) for unit in units}
        for unit in {(unit.command, unit.folder): unit for unit in units}.values():
            given = values_of(INCLUDE_FOLDER_FLAGS, [*map(roots.local, unit.command)])
            folders.update(os.path.join(roots.local(unit.folder), one) for one in given)
        for invocation in filter(None, map(self.indirect_invocation, units)):
            folders.update(invocation.include_folders)
            read.update(invocation.wrapper_files)
        stray = self.fence.first_stray(sorted({*read, *folders, *filter(os.path.isfile, used)}))
        gaps = [_reads_working_tree(stray)] if stray else []
        if lacking := self.fence.first_lacking(sorted(folders), used):
            gaps.append(
                f"The baseline needs {lacking}, which git does not keep with the project, so it "
                "was built without. Commit that, or analyze each revision and use compare."
            )
        return gaps

    def indirect_invocation(self, unit: Unit) -> Invocation | None:
        """What the compiler makes of a command that has a wrapper, or flags in a file."""
        has_hidden_flags = any(word.startswith(("@", "--config")) for word in unit.command)
        if not has_hidden_flags and not self.toolchain.is_wrapped(unit):
            return None
        return self.toolchain.examine(
            self.task(unit, CompileSettings()).request, self.project.roots
        )

    def keeps_to_baseline(self, paths: Iterable[str]) -> bool:
        """False, after saying so, if this is a baseline and a path is the working tree's."""
        stray = self.fence.first_stray(paths) if self.fence else None
        if stray:
            self.emit(Gap(_reads_working_tree(stray)))
        return stray is None


def _reads_working_tree(path: str) -> str:
    return (
        f"The baseline reads {path} of the working tree, so it is not the revision alone. "
        "Refer to that file by a path relative to the project."
    )
