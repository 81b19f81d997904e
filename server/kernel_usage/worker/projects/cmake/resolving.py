"""Comes to a configuration that can answer a question: an old one, or the smallest new one.

It starts from the folders that the project's outline suggests. It takes in more when a target is
not there, when what the target needs was left out, or when CMake fails, up to the whole project.
"""

from __future__ import annotations

import logging
import os
import re
import shutil
from dataclasses import replace
from typing import Callable, Iterable, Sequence

from kernel_usage.model.errors import FailureKind
from kernel_usage.model.patterns import matches
from kernel_usage.model.protocol import Emit, Note
from kernel_usage.worker.projects.cmake.configuration import Configuration, finished_configurations
from kernel_usage.worker.projects.cmake.configuring import ConfigureError, Configurer
from kernel_usage.worker.projects.cmake.index import DamagedIndex
from kernel_usage.worker.projects.cmake.outline import LIST_FILE, ROOT, is_within
from kernel_usage.worker.projects.cmake.scope import Scope
from kernel_usage.worker.projects.cmake.sources import folders_naming, nearest_folder
from kernel_usage.worker.projects.project import ProjectSettings
from kernel_usage.worker.projects.rules import ProjectRules

log = logging.getLogger(__name__)

_GOOGLETEST_FAILED = re.compile(r"(?i)(step for|clone).{0,80}(gtest|googletest)")
_LIST_FILE_IN_ERROR = re.compile(r"(?:^  |Error at )(?:(.+)/)?CMakeLists\.txt:\d+", re.MULTILINE)
_NAME_IN_ERROR = re.compile(r'"([\w.+:-]+)"')
_MANY_FOLDERS = 100
_NOTHING = Scope(frozenset())


class Resolver:
    """Serves one question about one project."""

    def __init__(self, settings: ProjectSettings, rules: ProjectRules, emit: Emit) -> None:
        self._settings, self._rules, self._emit = settings, rules, emit
        self.configurer = Configurer(settings, rules, emit)
        self._kept = finished_configurations(settings)
        self._changes: dict[Configuration, str | None] = {}

    def for_target(self, name: str) -> Configuration:
        """One in which the target is as in the whole project, or which shows that there is none."""
        found = self._reusable(lambda kept: self._has_complete(kept, name))
        if found:
            return found
        if not self._rules.can_leave_out_folders:
            return self._covering(Scope())
        planner = self.configurer.planner

        def missing(configuration: Configuration) -> set[str]:
            if name in configuration.index.targets:
                return configuration.index.missing_folders([name])
            return planner.likeliest_creators(name, configuration.scope)

        return self._widen_until(
            self._first_scope(name, planner.likeliest_creators(name, _NOTHING)), missing
        )

    def for_pattern(self, pattern: str | None) -> Configuration:
        """One with the targets that the pattern can be seen to match; for a broad one, all."""
        whole = self._reusable(lambda kept: kept.scope.covers(Scope()))
        if whole:
            return whole
        if self._rules.can_leave_out_folders and pattern and pattern.strip("*?"):

            def matching(configuration: Configuration) -> list[str]:
                return [name for name in configuration.index.targets if matches(pattern, name)]

            folders = self.configurer.planner.folders_for_pattern(pattern)
            if folders:
                first = self._first_scope(pattern.replace("*", "_"), folders)
                found = self._widen_until(
                    first, lambda one: one.index.missing_folders(matching(one))
                )
                if matching(found):
                    return found
        return self._covering(Scope())

    def for_all_but(self, left_out: Sequence[str]) -> Configuration:
        """A configuration with every target that lies outside these folders."""

        def is_wanted(folder: str) -> bool:
            return not any(is_within(folder, top) for top in left_out)

        if not left_out:
            return self._covering(Scope())
        lists = (path for path in self.configurer.snapshot.stamps if path.endswith(f"/{LIST_FILE}"))
        folders = (os.path.relpath(os.path.dirname(path), self._settings.root) for path in lists)

        def missing(configuration: Configuration) -> set[str]:
            targets = configuration.index.targets.values()
            own = (one for one in targets if one.kind != "UTILITY" and is_wanted(one.folder))
            return {folder for target in own for folder in target.missing_folders}

        return self._widen_until(Scope(frozenset(filter(is_wanted, folders))), missing)

    def for_source(self, source: str) -> Configuration:
        """One with the folders that could compile this file, whose path is from the root."""
        if not self._rules.can_leave_out_folders:
            return self._covering(Scope())
        outline, planner = self.configurer.outline, self.configurer.planner
        folders = {nearest_folder(outline, source), *folders_naming(outline, source)}
        wanted = set(folders)
        if self._rules.plain_target:
            folders |= planner.likeliest_creators(self._rules.plain_target, _NOTHING)

        def missing(configuration: Configuration) -> set[str]:
            targets = configuration.index.targets.values()
            own = (one.name for one in targets if one.unit_count and one.folder in wanted)
            return configuration.index.missing_folders(own)

        return self._widen_until(planner.widened(_NOTHING, folders), missing)

    def again(self, configuration: Configuration, reason: str | None) -> Configuration:
        """The same scope, configured from the checkout as it is now."""
        if reason:
            self._emit(Note(f"The build tree was configured afresh: {reason}."))
        self.configurer = Configurer(self._settings, self._rules, self._emit)
        return self.configurer.configure(configuration.scope)

    def _has_complete(self, configuration: Configuration, name: str) -> bool:
        narrowed_to = {setting.partition("=")[2] for setting in configuration.scope.narrowing}
        if not narrowed_to <= set(name.split("_")) or name not in configuration.index.targets:
            return False
        return all(map(configuration.scope.blocks, configuration.index.missing_folders([name])))

    def _first_scope(self, name: str, folders: set[str]) -> Scope:
        planner = self.configurer.planner
        narrowing = self._rules.narrowing(name, planner.cached_lists(folders))
        unset = (f"{n}={v}" for n, v in narrowing.items() if n not in self.configurer.options)
        return planner.widened(replace(_NOTHING, narrowing=frozenset(unset)), folders)

    def _widen_until(
        self, scope: Scope, missing: Callable[[Configuration], Iterable[str]]
    ) -> Configuration:
        while True:
            configuration = self._covering(scope)
            needed = {f for f in missing(configuration) if not configuration.scope.blocks(f)}
            if not needed:
                return configuration
            log.debug("configuring more folders, which may be needed: %s", " ".join(sorted(needed)))
            # The narrowing suits only the folders that it was chosen for.
            so_far = replace(configuration.scope, narrowing=scope.narrowing)
            scope = self.configurer.planner.widened(so_far, needed)

    def _covering(self, scope: Scope) -> Configuration:
        found = self._reusable(lambda kept: kept.scope.covers(scope))
        if found:
            return found
        reason = next(filter(None, self._changes.values()), None)
        is_our_copy = self._settings.order.mirror is not None  # so the change is not the user's
        if reason and self._settings.use_cache and not is_our_copy:
            self._emit(Note(f"The build tree was configured afresh: {reason}."))
        log.debug("configuring, because %s", reason or "no build tree has these folders yet")
        made = self._configure(self._after_trying_downloads(scope))
        for kept in self._kept:
            is_superseded = made.scope.covers(kept.scope) and self._changes.get(kept)
            if is_superseded and kept.folder != made.folder:
                kept.remove()
        self._kept = [
            made,
            *(k for k in self._kept if k.folder != made.folder and k.folder.exists()),
        ]
        self._changes[made] = None
        return made

    def _reusable(self, suits: Callable[[Configuration], bool]) -> Configuration | None:
        for kept in self._kept:
            try:
                if self._changes.get(kept) is None and suits(kept) and self._is_fresh(kept):
                    kept.mark_used()
                    return kept
            except DamagedIndex:
                self._changes[kept] = "its index was damaged"
        return None

    def _is_fresh(self, kept: Configuration) -> bool:
        if kept not in self._changes:
            is_ignored = not self._settings.use_cache
            change = "the cache is ignored" if is_ignored else self.configurer.change_since(kept)
            self._changes[kept] = change
        return self._changes[kept] is None and kept.index is not None

    def _after_trying_downloads(self, scope: Scope) -> Scope:
        """A download that fails at the end of a whole configure would waste minutes."""
        is_large = scope.folders is None or len(scope.folders) > _MANY_FOLDERS
        if not is_large or not self._rules.can_leave_out_folders:
            return scope
        folders = set(filter(scope.admits, self.configurer.planner.downloading_folders()))
        if not folders or "BUILD_TESTING" in self.configurer.options:
            return scope
        trial = self._configure(self.configurer.planner.widened(_NOTHING, folders))
        trial.remove()
        return replace(scope, blocked=trial.scope.blocked, tests_off=trial.scope.tests_off)

    def _configure(self, scope: Scope) -> Configuration:
        while True:
            try:
                return self.configurer.configure(scope)
            except ConfigureError as error:
                wider = self._scope_after_failure(scope, error)
                if wider is None:
                    raise
                log.debug("trying again with other folders or options, because: %s", error)
                scope = wider

    def _scope_after_failure(self, scope: Scope, error: ConfigureError) -> Scope | None:
        if error.kind is not FailureKind.CONFIGURE:
            return None
        if _GOOGLETEST_FAILED.search(error.output):
            return self._without_googletest(scope, error.output)
        if scope.folders is None:
            # What is left may have needed a folder that was blocked.
            return replace(scope, blocked=frozenset(), tests_off=True) if scope.blocked else None
        planner = self.configurer.planner
        errors = error.output[error.output.find("CMake Error") :]
        names = set(_NAME_IN_ERROR.findall(errors))
        folders = {folder for name in names for folder in planner.likeliest_creators(name, scope)}
        return planner.widened(scope, folders) if folders else scope.whole()

    def _without_googletest(self, scope: Scope, output: str) -> Scope | None:
        """Leaving out the tests' folder is best: BUILD_TESTING also changes CK's FMHA kernels."""
        # A download that broke off would make the next one fail too.
        shutil.rmtree(self._settings.tree / "downloads", ignore_errors=True)
        if "BUILD_TESTING" in self.configurer.options or scope.tests_off:
            return None
        in_errors = _LIST_FILE_IN_ERROR.findall(output[output.rfind("CMake Error") :])
        folder = os.path.normpath(in_errors[-1] if in_errors else ROOT)
        can_block = self._rules.can_leave_out_folders and folder in self.configurer.outline.folders
        if can_block and folder != ROOT and folder not in scope.blocked:
            return replace(scope, blocked=scope.blocked | {folder})
        return replace(scope, tests_off=True)
