"""Decides which units a difference reaches. In doubt, a unit is reached."""

from __future__ import annotations

import logging
import os
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Iterator, Sequence

from kernel_usage.files import digest_of, digest_of_file
from kernel_usage.model.compiling import Unit
from kernel_usage.model.protocol import (
    Activity,
    FindReached,
    FindReaders,
    Gap,
    Reach,
    Readers,
    Survey,
)
from kernel_usage.parse.compile_commands import FORCING_FLAGS, INCLUDE_FOLDER_FLAGS, values_of
from kernel_usage.parse.cpp.directives import Include
from kernel_usage.worker.changes.differences import Differences, EditedFiles
from kernel_usage.worker.changes.include_graph import IncludeGraph
from kernel_usage.worker.changes.left_out import first_reaching, has_kernels
from kernel_usage.worker.changes.preprocessing import Preprocessor
from kernel_usage.worker.changes.sampling import Likelihood, sample_of_change
from kernel_usage.worker.projects.cmake.outline import LIST_FILE
from kernel_usage.worker.selection import matching_units
from kernel_usage.worker.snapshot import Snapshot
from kernel_usage.worker.workspace import Workspace

log = logging.getLogger(__name__)

# A project within these is searched in a few seconds.
_MOST_FOLDERS_AT_ONCE, _MOST_UNITS_AT_ONCE = 50, 500


def survey(workspace: Workspace) -> Survey:
    """Opens the target, and writes all its generated files so that they can be compared."""
    project, mirror = workspace.project, workspace.order.mirror
    units = workspace.open_target(may_be_missing=bool(mirror))
    if not units:
        return Survey(None, {}, [], mirror)
    workspace.generate_sources(units)

    @lru_cache(maxsize=None)
    def digest(command: Sequence[str]) -> str:
        return digest_of([*map(workspace.as_in_working_tree, command)])

    def row(unit: Unit) -> list[str]:
        invocation = workspace.indirect_invocation(unit)
        return [unit.name, digest(unit.command) + (invocation.fingerprint if invocation else "")]

    return Survey(
        replace(project.roots),  # without what it has cached, which cannot be sent
        {workspace.key_of(unit): row(unit) for unit in units},
        _folders_of_working_tree(workspace),
        mirror,
        workspace.baseline_gaps(units),
        sorted(map(digest_of_file, workspace.steps.prebuilt_files)),
    )


def find_reached(workspace: Workspace, request: FindReached) -> Reach:
    """The workspace is the working tree's."""
    then, now, all_units = request.baseline, request.own, workspace.open_target(False)
    new = {key for key, row in now.units.items() if then.units.get(key, [])[1:] != row[1:]}
    removed = [
        Unit(name, key.partition("\t")[0], key.partition("\t")[2], "", "", ())
        for key, (name, _) in then.units.items()
        if key not in now.units
    ]
    units = matching_units([*all_units, *removed], request.order.spec.only or ())
    checked = len(units)
    present = [unit for unit in units if unit.key in now.units]
    finder = None
    if present and then.roots and then.mirror:
        roots = workspace.project.roots
        differences = Differences(roots, then.roots, then.mirror, then.shared_folders)
        finder = _Finder(workspace, differences, present)
    reached = new | (finder.reached_through_files(new) if finder else set())
    reached.update(unit.key for unit in removed)
    units = [unit for unit in units if unit.key in reached]
    for gap in [*then.gaps, *_unchecked_parts(workspace, now, request)]:
        workspace.emit(Gap(gap))
    whole = _with_rest_of_programs(workspace, units)
    chosen = whole or units
    if request.order.spec.sample and request.order.spec.sample < len(chosen) and not whole:
        likelihood = finder.likelihood(new) if finder else lambda unit: 0
        chosen = sample_of_change(units, request.order.spec.sample, likelihood)
    keys = [unit.key for unit in whole or units]
    return Reach(keys, [unit.key for unit in chosen], checked)


def find_readers(workspace: Workspace, request: FindReaders) -> Readers | None:
    """See `protocol.FindReaders`. The workspace has every target."""
    if not request.may_take_long and _is_large(workspace):
        return None
    workspace.choose_units()
    if not workspace.can_lay_over(request.files):
        return None
    finder = _Finder(
        workspace, EditedFiles(workspace.project.roots, request.files), workspace.units
    )
    reached = finder.reached_through_files(set())
    units = [unit for unit in workspace.units if unit.key in reached]
    ranked = sample_of_change(units, len(units), finder.likelihood(set()))
    return Readers([unit.key for unit in ranked], [*_reached_folders(workspace, request.files)])


def _is_large(workspace: Workspace) -> bool:
    if workspace.project.rules.can_leave_out_folders:  # then most of it is not configured yet
        files = Snapshot(workspace.settings.root, workspace.settings.store).stamps
        if sum(path.endswith(f"/{LIST_FILE}") for path in files) > _MOST_FOLDERS_AT_ONCE:
            return True
    return len(workspace.open_target(False)) > _MOST_UNITS_AT_ONCE


def _unchecked_parts(workspace: Workspace, now: Survey, request: FindReached) -> Iterator[str]:
    """What the difference may reach without being compiled."""
    if list(now.prebuilt) != list(request.baseline.prebuilt) or "" in now.prebuilt:
        yield (
            "The targets link prebuilt files with kernels, which may differ between the two sides. "
            "Give a `target` and `against` without `changed`, or use compare on those files."
        )
    yield from _reached_folders(workspace, request.differing)


def _reached_folders(workspace: Workspace, names: Sequence[str]) -> Iterator[str]:
    """A sentence on each folder that is left out, and that a change of these files may reach."""
    root, left_out = workspace.settings.root, workspace.steps.left_out
    differing = [os.path.normpath(os.path.join(root, name)) for name in names]
    files = Snapshot(root if left_out else None, workspace.settings.store).stamps
    sources = {os.path.dirname(unit.source) for unit in workspace.open_target(False)}
    for folder, remedy, is_switched_off in left_out:
        top = os.path.normpath(f"{root}/{folder}")
        # Another back end's folder, say, whose sources a target that is here compiles too.
        if is_switched_off and f"<checkout>/{folder}" in sources:
            continue
        cause = first_reaching(top, differing, files)
        if cause and (not is_switched_off or has_kernels(top, files)):
            name = os.path.relpath(cause, root)
            yield f"{name} may reach the targets in {folder}, which are left out. {remedy}"


class _Finder:
    def __init__(self, workspace: Workspace, differences: Differences, units: list[Unit]) -> None:
        self._workspace, self._differences, self._units = workspace, differences, units
        self._roots = workspace.project.roots
        self._is_file = lru_cache(maxsize=None)(os.path.isfile)
        workspace.emit(Activity("following includes"))
        examples = {(unit.command, unit.folder): unit for unit in units}
        self._words = {key: self._command_of(unit) for key, unit in examples.items()}
        folders = self._include_folders(units)
        self._graph = IncludeGraph(folders, self._differences)
        self._named = {
            (command, folder): [*self._files_named(words, self._roots.local(folder))]
            for (command, folder), words in self._words.items()
        }
        macros = {macro for words in self._words.values() for macro in values_of(["-D"], words)}
        self._graph.add([path for unit in units for path in self._starts(unit)], macros)

    def reached_through_files(self, known: set[str]) -> set[str]:
        """The units that read a changed file. The preprocessor settles what is unclear."""
        graph = self._graph
        # The preprocessor does not tell of a file that it looked for in vain.
        certain = graph.includers(graph.changed, only_certain=True) | graph.includers(graph.removed)
        possible = graph.includers(graph.changed | graph.computing)
        reached, doubtful = set(), []
        for unit in (unit for unit in self._units if unit.key not in known):
            starts = self._starts(unit)
            if not certain.isdisjoint(starts):
                reached.add(unit.key)
            elif not possible.isdisjoint(starts) or self._has_hidden_flags(unit):
                doubtful.append(unit)
        log.debug("%d units are reached for certain, and %d may be", len(reached), len(doubtful))
        for alike, headers in Preprocessor(self._workspace, graph).inputs(doubtful):
            if headers is None or any(map(self._differs_or_was_hidden, headers)):
                reached.update(unit.key for unit in alike)
        return reached

    def likelihood(self, new: set[str]) -> Likelihood:
        """How likely it is that a reached unit's kernels have changed."""
        return Likelihood(self._graph, self._starts, new)

    def _differs_or_was_hidden(self, header: str) -> bool:
        """A header that a macro names may have been hidden by a namesake that is now gone."""
        if header not in self._graph.included:
            namesakes = self._graph.namesakes(header)
            return any(map(self._differences.differs, [header, *namesakes]))
        return header in self._graph.changed

    def _starts(self, unit: Unit) -> list[str]:
        source = os.path.normpath(self._roots.local(unit.source))
        return [source, *self._named[unit.command, unit.folder]]

    def _has_hidden_flags(self, unit: Unit) -> bool:
        return self._workspace.indirect_invocation(unit) is not None

    def _command_of(self, unit: Unit) -> list[str]:
        request = self._workspace.task(unit).request
        words = self._workspace.toolchain.command_for(request, self._roots)
        return [word for word in words if word != "-Xclang"]

    def _include_folders(self, units: list[Unit]) -> list[str]:
        """The compiler is asked for one command, which shows what wrappers and variables add."""
        found: list[str] = []
        for unit in (units[0], *filter(self._has_hidden_flags, units)):
            request = self._workspace.task(unit).request
            found += self._workspace.toolchain.examine(request, self._roots).include_folders
        for (_, folder), words in self._words.items():
            values = values_of(INCLUDE_FOLDER_FLAGS, words)
            found += (os.path.join(self._roots.local(folder), value) for value in values)
        # The system's too, since a header there may include one of the project.
        return sorted(set(map(os.path.normpath, set(found))))

    def _files_named(self, words: list[str], folder: str) -> Iterator[str]:
        """Forced headers, response files, launchers and the like."""
        for name in values_of(FORCING_FLAGS, words):
            yield from self._graph.find(Include(name.lstrip("="), True, True), folder)
        for word in words:
            could_be_path = "/" in word or not word.startswith("-")
            if could_be_path and not word.startswith(("-D", "-I")):
                path = os.path.normpath(os.path.join(folder, word.rpartition("=")[2].lstrip("@")))
                if self._differences.in_baseline(path) and self._is_file(path):
                    yield path


def _folders_of_working_tree(workspace: Workspace) -> list[str]:
    """A database's baseline has no build folder of its own, and uses the working tree's."""
    mirror = workspace.order.mirror
    if mirror is None:
        return []
    root, working_tree = mirror.baseline, mirror.working_tree
    shared: set[str] = set()
    for folder in {unit.folder for unit in workspace.open_target(may_be_missing=True)}:
        if folder.startswith(f"{working_tree}/"):
            name = Path(folder).relative_to(working_tree)
            missing = [one for one in (name, *name.parents) if not Path(root, one).exists()]
            shared.update(f"{working_tree}/{one}" for one in missing[-1:])
    return sorted(shared)


def _with_rest_of_programs(workspace: Workspace, units: list[Unit]) -> list[Unit]:
    """With -fgpu-rdc, all the units of each program that is reached. Empty if there is none."""
    linked = [one for one in workspace.steps.programs if "-fgpu-rdc" in one.link_command]
    targets: set[str] = set()
    pending = {unit.target for unit in units}
    while pending:
        touched = (program.targets for program in linked if program.targets & pending)
        pending = set().union(*touched) - targets
        targets |= pending
    rest = [unit for unit in workspace.open_target(False) if unit.target in targets]
    return list({unit.key: unit for unit in (*units, *rest)}.values()) if rest else []
