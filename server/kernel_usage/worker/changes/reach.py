"""Decides which units a difference reaches. In doubt, a unit is reached."""

from __future__ import annotations

import logging
import os
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Iterator, Sequence

from kernel_usage.files import digest_of
from kernel_usage.model.compiling import CompileSettings, Unit
from kernel_usage.model.protocol import Activity, FindReached, Note, Reach, Survey
from kernel_usage.parse.compile_commands import INCLUDE_FOLDER_FLAGS
from kernel_usage.parse.directives import Include
from kernel_usage.worker.changes.differences import Differences
from kernel_usage.worker.changes.include_graph import IncludeGraph
from kernel_usage.worker.changes.preprocessing import Preprocessor
from kernel_usage.worker.changes.sampling import Likelihood, sample_of_change
from kernel_usage.worker.selection import matching_units
from kernel_usage.worker.workspace import Workspace

log = logging.getLogger(__name__)

_SYSTEM_FOLDERS = ("/usr/", "/lib/", "/opt/rocm")
_FORCING_FLAGS = ("-include", "--include", "-imacros")
_FLAGS_IN_A_FILE = ("@", "--config")


def survey(workspace: Workspace, target: str) -> Survey:
    """Opens the target, and writes all its generated files so that they can be compared."""
    project, working_tree = workspace.project, workspace.settings.working_tree
    units = workspace.all_units = workspace.open_target(target, may_be_missing=bool(working_tree))
    if not units:
        return Survey(None, {}, [])
    project.generate_sources(units)

    def neutral(text: str) -> str:
        return text.replace(working_tree, "<checkout>") if working_tree else text

    digest = lru_cache(maxsize=None)(lambda command: digest_of([*map(neutral, command)]))
    rows = {neutral(unit.key): [unit.name, digest(tuple(unit.command))] for unit in units}
    roots = replace(project.roots)  # without what it has cached, which cannot be sent
    return Survey(roots, rows, _folders_of_working_tree(workspace))


def find_reached(workspace: Workspace, now: Survey, request: FindReached) -> Reach:
    """`now` is the survey of this workspace, which is the working tree's."""
    then = request.baseline
    new = {key for key, row in now.units.items() if then.units.get(key, [])[1:] != row[1:]}
    removed = [
        Unit(name, key.partition("\t")[0], key.partition("\t")[2], "", "", ())
        for key, (name, _) in then.units.items()
        if key not in now.units
    ]
    units = matching_units([*workspace.all_units, *removed], request.only)
    checked = len(units)
    present = [unit for unit in units if unit.key in now.units]
    finder = _Finder(workspace, request.settings, then, present) if present and then.roots else None
    reached = new | (finder.reached_through_files(new) if finder else set())
    reached.update(unit.key for unit in removed)
    units = [unit for unit in units if unit.key in reached]
    if workspace.project.prebuilt_files():
        workspace.emit(Note("The prebuilt files that the targets link are not compared."))
    whole = _with_rest_of_programs(workspace, request.settings, units)
    chosen = whole or units
    if request.sample and request.sample < len(chosen) and not whole:
        likelihood = finder.likelihood(new) if finder else lambda unit: 0
        chosen = sample_of_change(units, request.sample, likelihood)
    keys = [unit.key for unit in whole or units]
    return Reach(keys, [unit.key for unit in chosen], checked)


class _Finder:
    def __init__(
        self, workspace: Workspace, settings: CompileSettings, then: Survey, units: list[Unit]
    ) -> None:
        assert then.roots is not None
        self._workspace, self._settings, self._units = workspace, settings, units
        self._roots = workspace.project.roots
        self._differences = Differences(self._roots, then.roots, then.shared_folders)
        self._is_file = lru_cache(maxsize=None)(os.path.isfile)
        workspace.emit(Activity("following includes"))
        examples = {(unit.command, unit.folder): unit for unit in units}
        self._words = {key: self._command_of(unit) for key, unit in examples.items()}
        folders = self._include_folders(list(examples.values()))
        self._graph = IncludeGraph(folders, self._differences)
        self._named = {
            (command, folder): [*self._files_named(words, self._roots.local(folder))]
            for (command, folder), words in self._words.items()
        }
        self._graph.add(path for unit in units for path in self._starts(unit))

    def reached_through_files(self, known: set[str]) -> set[str]:
        """By the text where that settles it, and else by the preprocessor."""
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
        for alike, headers in Preprocessor(self._workspace, self._settings, graph).inputs(doubtful):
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
        words = self._words[unit.command, unit.folder]
        return any(word.startswith(_FLAGS_IN_A_FILE) for word in words)

    def _command_of(self, unit: Unit) -> list[str]:
        request = self._workspace.task(unit, self._settings).request
        words = self._workspace.toolchain.command_for(request, self._roots)
        return [word for word in words if word != "-Xclang"]

    def _include_folders(self, examples: list[Unit]) -> list[str]:
        """The compiler is asked for one command, which shows what wrappers and variables add."""
        found: list[str] = []
        for unit in (examples[0], *filter(self._has_hidden_flags, examples)):
            request = self._workspace.task(unit, self._settings).request
            found += self._workspace.toolchain.examine(request, self._roots).include_folders
        for (_, folder), words in self._words.items():
            values = _values_of(INCLUDE_FOLDER_FLAGS, words)
            found += (os.path.join(self._roots.local(folder), value) for value in values)
        return [
            folder
            for folder in sorted(set(map(os.path.normpath, set(found))))
            if not f"{folder}/".startswith(_SYSTEM_FOLDERS) or self._differences.in_baseline(folder)
        ]

    def _files_named(self, words: list[str], folder: str) -> Iterator[str]:
        """Forced headers, response files, launchers and the like."""
        for name in _values_of(_FORCING_FLAGS, words):
            yield from self._graph.find(Include(name.lstrip("="), True, True), folder)
        for word in words:
            could_be_path = "/" in word or not word.startswith("-")
            if could_be_path and not word.startswith(("-D", "-I")):
                path = os.path.normpath(os.path.join(folder, word.rpartition("=")[2].lstrip("@")))
                if self._differences.in_baseline(path) and self._is_file(path):
                    yield path


def _values_of(flags: Sequence[str], words: list[str]) -> Iterator[str]:
    for word, following in zip(words, [*words[1:], ""]):
        yield from (word[len(flag) :] or following for flag in flags if word.startswith(flag))


def _folders_of_working_tree(workspace: Workspace) -> list[str]:
    """A database's baseline has no build folder of its own, and uses the working tree's."""
    root, working_tree = workspace.settings.root, workspace.settings.working_tree
    shared: set[str] = set()
    for folder in {unit.folder for unit in workspace.all_units}:
        if working_tree and folder.startswith(f"{working_tree}/"):
            name = Path(folder).relative_to(working_tree)
            missing = [one for one in (name, *name.parents) if not Path(root, one).exists()]
            shared.update(f"{working_tree}/{one}" for one in missing[-1:])
    return sorted(shared)


def _with_rest_of_programs(
    workspace: Workspace, settings: CompileSettings, units: list[Unit]
) -> list[Unit]:
    """With -fgpu-rdc, all the units of each program that is reached. Empty if there is none."""
    linked = [one for one in workspace.project.programs() if "-fgpu-rdc" in one.link_command]
    targets: set[str] = set()
    pending = {unit.target for unit in units}
    while pending:
        touched = (program.targets for program in linked if program.targets & pending)
        pending = set().union(*touched) - targets
        targets |= pending
    rest = [unit for unit in workspace.all_units if unit.target in targets]
    return list({unit.key: unit for unit in (*units, *rest)}.values()) if rest else []
