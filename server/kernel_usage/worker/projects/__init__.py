"""What to compile. A new kind of project is a `Project`, and one entry here."""

from __future__ import annotations

from typing import Callable

from kernel_usage.model.protocol import Emit
from kernel_usage.worker.projects.ck import CkRules
from kernel_usage.worker.projects.cmake.project import CMakeProject
from kernel_usage.worker.projects.listed import DatabaseProject, LoneFileProject
from kernel_usage.worker.projects.project import Project, ProjectSettings
from kernel_usage.worker.projects.rules import ProjectRules

PROJECT_KINDS: dict[str, Callable[[ProjectSettings, Emit], Project]] = {
    "cmake": lambda settings, emit: CMakeProject(settings, ProjectRules(), emit),
    "ck": lambda settings, emit: CMakeProject(settings, CkRules(), emit),
    "database": DatabaseProject,
    "file": LoneFileProject,
}
