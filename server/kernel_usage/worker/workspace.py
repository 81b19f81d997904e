"""An open project with its toolchain, and the units that were chosen in it."""

from __future__ import annotations

import os
import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Iterable, Sequence

from kernel_usage.model.compiling import DEFAULT_UNIT_TIMEOUT, CompileRequest, Unit
from kernel_usage.model.errors import MissingTarget, UsageError
from kernel_usage.model.gpus import chip
from kernel_usage.model.protocol import CompilerChosen, Emit, Gap, Note, Reach, UnitList, WorkOrder
from kernel_usage.model.shards import Shard
from kernel_usage.model.spec import GENERATED, Edits, Side
from kernel_usage.parse.compile_commands import INCLUDE_FOLDER_FLAGS, values_of
from kernel_usage.parse.cpp.directives import read_directives
from kernel_usage.parse.logs.build_output import CODE_SUFFIXES
from kernel_usage.worker.baseline_isolation import BaselineIsolation
from kernel_usage.worker.build_progress import BuildProgress
from kernel_usage.worker.edited_sources import write_overlay
from kernel_usage.worker.local_executor import LocalExecutor
from kernel_usage.worker.projects import PROJECT_KINDS
from kernel_usage.worker.projects.listed import listed_compiler
from kernel_usage.worker.projects.project import BuildSystem, OtherSteps, Project, ProjectSettings
from kernel_usage.worker.remote.executor import RemoteExecutor
from kernel_usage.worker.remote.link import ClusterLink
from kernel_usage.worker.scheduler import Executor, Receiver, Scheduler
from kernel_usage.worker.selection import choose_units
from kernel_usage.worker.sharding import place_shard
from kernel_usage.worker.shortcuts.cuts import flags_for_a_cut
from kernel_usage.worker.snapshot import Snapshot
from kernel_usage.worker.store import Store
from kernel_usage.worker.task import Task
from kernel_usage.worker.toolchains import find_toolchain
from kernel_usage.worker.toolchains.toolchain import Invocation, Toolchain
from kernel_usage.worker.unit_cache import UnitCache

_KNOWN_HANG_TIMEOUT = 300


@dataclass
class Workspace:
    """What the builds and the trials work on."""

    order: WorkOrder  # that of the request at hand
    project: Project
    settings: ProjectSettings
    results: Path  # the folder of the cache
    emit: Emit
    isolation: BaselineIsolation | None = None  # if the project is a baseline
    cluster: ClusterLink | None = None  # where the compiles go, if the order has a cluster
    all_units: list[Unit] = field(default_factory=list)
    units: list[Unit] = field(default_factory=list)  # the chosen ones
    shard: Shard | None = None
    reserves: dict[str, list[Unit]] = field(default_factory=dict)  # see `Selection`
    is_sample: bool = False  # chance has left out some of the units that were asked for
    unreached: list[Unit] = field(default_factory=list)  # of the targets that a difference reaches
    _of_target: list[Unit] | None = None
    _chosen_for: WorkOrder | None = None
    _files_read: dict[str, list[str]] = field(default_factory=dict)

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
        if self.order.reach:
            return False
        shard = self.shard
        return shard.number == 1 and not shard.is_of_subset if shard else self.is_whole

    @property
    def steps(self) -> OtherSteps:
        """What the build has besides its compiles."""
        has_any = isinstance(self.project, BuildSystem) and self._of_target is not None
        return self.build_system().other_steps() if has_any else OtherSteps()

    def build_system(self) -> BuildSystem:
        """Refuses a project that is only a list of compiles."""
        if not isinstance(self.project, BuildSystem):
            raise UsageError("That needs a CMake project. Use analyze in `mode` device.")
        return self.project

    def generate_sources(self, units: Sequence[Unit]) -> Snapshot:
        """A list of compiles has no generators: the project's own build must have run them."""
        if isinstance(self.project, BuildSystem):
            return self.project.generate_sources(units)
        return Snapshot(None, self.settings.store)

    def can_lay_over(self, names: Sequence[str]) -> bool:
        """See `protocol.CanLayOver`."""
        self.generate_sources(self.units)
        read = set(map(os.path.realpath, self.steps.files_read))
        paths = [os.path.join(self.order.root, n) for n in names if not n.startswith(GENERATED)]
        return all(
            path.endswith(CODE_SUFFIXES) and os.path.isfile(path) and not os.path.islink(path)
            for path in paths
        ) and read.isdisjoint(map(os.path.realpath, paths))

    def open_target(self, may_be_missing: bool) -> list[Unit]:
        """A baseline may lack a target that the difference has added."""
        try:
            if self._of_target is None:
                self._of_target = self.project.open_target(self.order.spec.target)
        except MissingTarget:
            if not may_be_missing:
                raise
        return self._of_target or []

    def choose_units(self) -> None:
        """Picks the order's among the target's, and warns of settings that miss them."""
        order = self.order
        if order == self._chosen_for:
            return
        self.all_units = self.open_target(may_be_missing=bool(order.reach and order.mirror))
        self.shard, self.reserves, self.unreached = None, {}, []
        if order.reach:
            self._choose_reached(order.reach)
        elif order.units is None:
            self.units, self.reserves = choose_units(
                self.all_units, order.spec.only or (), order.spec.sample
            )
            self.is_sample = bool(self.reserves)
        if order.units is not None:
            names = set(order.units)
            self.units = [unit for unit in self.all_units if unit.name in names]
        elif order.shard:
            self._take_shard(order.shard)
        self._warn_of_missed_settings()
        self._chosen_for = order

    def unit_list(self) -> UnitList:
        """See `protocol.ListUnits`."""
        others = [unit.name for unit in (*self.all_units, *self.unreached)]
        return UnitList(
            [unit.name for unit in self.units], others, self.shard, [*map(self.key_of, self.units)]
        )

    def _choose_reached(self, reach: Reach) -> None:
        """Chooses the reached units that this side has."""
        units, reached, chosen = self.all_units, set(reach.reached), set(reach.chosen)
        self.all_units = [unit for unit in units if self.key_of(unit) in reached]
        self.units = [unit for unit in units if self.key_of(unit) in chosen]
        self.is_sample = len(chosen) < len(reached)
        targets = {unit.target for unit in self.all_units}
        self.unreached = [u for u in units if u.target in targets and self.key_of(u) not in reached]

    def _take_shard(self, shard: Shard) -> None:
        """A baseline is given the working tree's range, so that both sides have the same units."""
        if shard.division is None:
            names = (unit.name for unit in self.units)
            shard = place_shard(replace(shard, arch=self.settings.arch), names, not self.is_whole)
        self.shard, self.units = shard, [unit for unit in self.units if shard.holds(unit.name)]

    def _warn_of_missed_settings(self) -> None:
        for unit in self.units:
            archs = self.toolchain.archs_of(unit)
            if archs and chip(self.settings.arch) not in map(chip, archs):
                self.emit(Note(f"The project builds {unit.target} for {', '.join(archs)} only."))
                break
        for warning in self.project.unreached_options(self.units):
            self.emit(Note(warning))

    def replace_by_reserve(self, unit: Unit) -> Unit | None:
        """Gives a sampled unit's place to the next of its reserves, if it has one left."""
        reserves = self.reserves.pop(unit.name, None)
        if not reserves:
            return None
        reserve, *others = reserves
        self.reserves[reserve.name], self._chosen_for = others, None
        self.units = [reserve if one is unit else one for one in self.units]
        return reserve

    def task(self, unit: Unit, side: Side | None = None) -> Task:
        """The unit's compile, with the flags and the edits of this side, or of the order's."""
        spec, side, rules = self.order.spec, side or self.order.side, self.project.rules
        extra_flags = [*side.flags]
        overlay: dict[str, str] = {}
        if self.isolation:
            extra_flags = self.isolation.redirected(extra_flags)
        if side.cuts:
            extra_flags += flags_for_a_cut([*unit.command, *extra_flags])
        if edits := {**side.edits, **side.cuts}:
            read = self.files_read(unit, side)
            shown, overlay = write_overlay(edits, read, self.project.roots, self.settings.store)
            extra_flags += shown
        flags = [*unit.command, *extra_flags]
        hang_advice = rules.hang_risk(unit, flags, self.toolchain.compiler) or ""
        is_known_to_hang = bool(hang_advice)
        limit = spec.unit_timeout
        if limit is None:
            limit = _KNOWN_HANG_TIMEOUT if is_known_to_hang else DEFAULT_UNIT_TIMEOUT
        request = CompileRequest(unit, self.settings.arch, extra_flags, limit or None, overlay)
        gains = not is_known_to_hang and rules.gains_from_a_batch(unit)
        return Task(
            request,
            must_be_plain=spec.no_batches,
            may_be_batched=gains and not spec.no_batches and not overlay,
            hang_advice=hang_advice or rules.slowness(flags, self.toolchain.compiler) or "",
            is_known_to_hang=is_known_to_hang,
        )

    def files_read(self, unit: Unit, side: Side | None = None) -> list[str]:
        """The local paths of the unit's source and of its headers, as far as it preprocesses."""
        side = side or self.order.side
        roots, edits = self.project.roots, {**side.edits, **side.cuts}
        directives = {n: read_directives(os.fsencode(text or "")).text for n, text in edits.items()}
        key = repr([unit.key, side.flags, directives])
        if key not in self._files_read:
            plain = self.task(unit, replace(side, edits={}, cuts={}))
            cache = self.cache()
            is_known = not edits and cache.find(plain).current
            read = cache.inputs(plain.request) if is_known else self._preprocess(plain, edits)
            self._files_read[key] = list(dict.fromkeys([roots.local(unit.source), *read]))
        return self._files_read[key]

    def _preprocess(self, plain: Task, edits: Edits) -> list[str]:
        """An edit that shows through a link may include further files, so this goes in rounds."""
        roots, store, request = self.project.roots, self.settings.store, plain.request
        read: list[str] = []
        shown = None
        while (flags := write_overlay(edits, read, roots, store)[0] if edits else []) != shown:
            shown, edited = flags, replace(request, extra_flags=[*request.extra_flags, *flags])
            found = self.toolchain.files_read(edited, roots)
            if found is None:  # the text that a link still hides may be what mends it
                found = self.toolchain.files_read(request, roots) if edits else None
            read = list(dict.fromkeys([*read, *map(roots.local, found or ())]))
        return read

    def scheduler(self, receiver: Receiver, shares_work: bool = True) -> Scheduler:
        """Its compiles go to the cluster if there is one, unless they are to be timed."""
        toolchain, roots = self.toolchain, self.project.roots
        executor: Executor = LocalExecutor(toolchain, roots, shares_work)
        if self.cluster and self.order.spec.cluster and shares_work:
            store = self.settings.store
            executor = RemoteExecutor(
                self.cluster, toolchain, roots, store, self.all_units, self.emit
            )
        return Scheduler(executor, receiver, self.emit)

    def cache(self) -> UnitCache:
        """A new view of the cache, which sees the files as they are now."""
        return UnitCache(self.results, self.toolchain, self.project.roots, self.isolation)

    def start_progress(self, log: str) -> BuildProgress:
        """Announces the build of the chosen units, and begins its log."""
        heading = f"{self.toolchain.compiler} --offload-arch={self.settings.arch}"
        counts = len(self.units), len(self.all_units)
        return BuildProgress(
            log, heading, *counts, self.is_sample, self.emit, self.order.spec.workgroup
        )

    def links_whole_program(self, unit: Unit) -> bool:
        """Whether the unit's code is generated only by the program's link, as with -fgpu-rdc."""
        request = self.task(unit).request
        return self.toolchain.examine(request, self.project.roots).links_whole_program

    def key_of(self, unit: Unit) -> str:
        """Identifies the unit on both sides of a comparison."""
        return self.as_in_working_tree(unit.key)

    def as_in_working_tree(self, text: str) -> str:
        """A baseline's portable text, with the paths that `Roots` does not know made the same."""
        mirror = self.order.mirror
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
        if self.isolation is None:
            return []
        roots, used = self.project.roots, self.steps.paths_used
        folders: set[str] = set()
        read = {roots.local(unit.source) for unit in units}
        for unit in {(unit.command, unit.folder): unit for unit in units}.values():
            given = values_of(INCLUDE_FOLDER_FLAGS, [*map(roots.local, unit.command)])
            folders.update(os.path.join(roots.local(unit.folder), one) for one in given)
        for invocation in filter(None, map(self.indirect_invocation, units)):
            folders.update(invocation.include_folders)
            read.update(invocation.wrapper_files)
        stray = self.isolation.first_stray(sorted({*read, *folders, *filter(os.path.isfile, used)}))
        gaps = [_reads_working_tree(stray)] if stray else []
        if lacking := self.isolation.first_lacking(sorted(folders), used):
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
        return self.toolchain.examine(self.task(unit).request, self.project.roots)

    def keeps_to_baseline(self, paths: Iterable[str]) -> bool:
        """False, after saying so, if this is a baseline and a path is the working tree's."""
        stray = self.isolation.first_stray(paths) if self.isolation else None
        if stray:
            self.emit(Gap(_reads_working_tree(stray)))
        return stray is None


def _reads_working_tree(path: str) -> str:
    return (
        f"The baseline reads {path} of the working tree, so it is not the revision alone. "
        "Refer to that file by a path relative to the project."
    )


def open_workspace(order: WorkOrder, store: Store, cluster: ClusterLink, emit: Emit) -> Workspace:
    """Finds the compiler and locks the project's build tree. It configures nothing yet."""
    options, isolation = order.spec.cmake_options or [], None
    compiler = order.side.compiler or listed_compiler(order.commands)
    if order.mirror:
        isolation = BaselineIsolation(order.mirror, store.folder)
        isolation.redirect_environment()
        options = isolation.redirected(options)
        compiler = compiler and isolation.own_program(compiler)
    toolchain = find_toolchain(compiler, order.arch, store.folder)
    emit(CompilerChosen(str(toolchain.compiler)))
    for note in toolchain.notes:
        emit(Note(note))
    about = {
        "root": order.root,
        "arch": order.arch,
        "compiler": toolchain.compiler.path,
        "options": shlex.join(options),
    }
    settings = ProjectSettings(
        order, options, toolchain, store.folder, store.claim_tree(about, emit)
    )
    toolchain.remember_wrappers_in(settings.tree / "wrappers")
    project = PROJECT_KINDS[order.kind](settings, emit)
    results = store.share_results(toolchain.compiler.path, order.arch, emit)
    return Workspace(order, project, settings, results, emit, isolation, cluster)
