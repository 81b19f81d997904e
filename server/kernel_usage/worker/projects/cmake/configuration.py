"""One run of CMake on one scope of a project, as it lies on the disk."""

from __future__ import annotations

import json
import os
import shutil
from functools import cached_property
from pathlib import Path

from kernel_usage.files import digest_of, read_checked, write_checked
from kernel_usage.model.compiling import Roots
from kernel_usage.worker.projects.cmake.freshness import Basis
from kernel_usage.worker.projects.cmake.index import DamagedIndex, TargetIndex
from kernel_usage.worker.projects.cmake.kept_objects import KeptObjects
from kernel_usage.worker.projects.cmake.scope import Scope
from kernel_usage.worker.projects.project import ProjectSettings
from kernel_usage.worker.store import newest_first

_MOST_KEPT = 8


class Configuration:
    """Its folder holds CMake's build folder and log, our index, and what it was made from."""

    def __init__(
        self, settings: ProjectSettings, scope: Scope, entered: list[str], declined: list[str]
    ) -> None:
        self.scope, self.entered, self.declined = scope, entered, declined
        self.folder = _parent(settings) / digest_of(_encode_scope(scope))
        self.build_folder = self.folder / "cmake"
        self.log = self.folder / "configure.log"
        self.roots = Roots(settings.root, str(self.build_folder), str(settings.tree / "downloads"))
        self.kept_objects = KeptObjects(self.build_folder, settings.tree / "earlier-build")

    @cached_property
    def index(self) -> TargetIndex:
        """May raise DamagedIndex."""
        return TargetIndex(self.folder, self.roots)

    @cached_property
    def basis(self) -> Basis:
        """What it was made from. May raise DamagedIndex."""
        data = read_checked(self.folder / "inputs")
        if data is None or not (self.build_folder / "build.ninja").exists():
            raise DamagedIndex
        return Basis.restored(data)

    def mark_finished(self, basis: Basis) -> None:
        """Until this is called, no later run will take the configuration for usable."""
        write_checked(self.folder / "inputs", json.dumps(basis).encode())
        summary = [_encode_scope(self.scope), self.entered, self.declined]
        write_checked(self.folder / "finished", json.dumps(summary).encode())

    def mark_used(self) -> None:
        """Keeps it from being the next to be removed."""
        os.utime(self.folder)

    def remove(self) -> None:
        """Deletes it. Compiled units lie elsewhere, and are not lost."""
        (self.folder / "finished").unlink(missing_ok=True)
        self.kept_objects.set_aside()
        shutil.rmtree(self.folder, ignore_errors=True)


def finished_configurations(settings: ProjectSettings) -> list[Configuration]:
    """The most recently used first. It removes the unfinished ones and those that are too many."""
    found: list[Configuration] = []
    for folder in newest_first(_parent(settings)):
        data = read_checked(folder / "finished")
        if data is None or len(found) == _MOST_KEPT:
            shutil.rmtree(folder, ignore_errors=True)
            continue
        (folders, blocked, narrowing, tests_off), entered, declined = json.loads(data)
        listed = None if folders is None else frozenset(folders)
        scope = Scope(listed, frozenset(blocked), frozenset(narrowing), tests_off)
        found.append(Configuration(settings, scope, entered, declined))
    return found


def _parent(settings: ProjectSettings) -> Path:
    return settings.tree / "configurations"


def _encode_scope(scope: Scope) -> list[object]:
    folders = None if scope.folders is None else sorted(scope.folders)
    return [folders, sorted(scope.blocked), sorted(scope.narrowing), scope.tests_off]
