"""What to compile. A new kind of project is a `Project`, and one entry here."""

from __future__ import annotations

from typing import Callable

from kernel_usage.model.protocol import Emit
from kernel_usage.worker.projects.ck import CkHabits
from kernel_usage.worker.projects.cmake.habits import Habits
from kernel_usage.worker.projects.cmake.project import CMakeProject
from kernel_usage.worker.projects.listed import DatabaseProject, LoneFileProject
from kernel_usage.worker.projects.project import Project, ProjectSettings

PROJECT_KINDS: dict[str, Callable[[ProjectSettings, Emit], Project]] = {
    "cmake": lambda settings, emit: CMakeProject(settings, Habits(), emit),
    "ck": lambda settings, emit: CMakeProject(settings, CkHabits(), emit),
    "database": DatabaseProject,
    "file": LoneFileProject,
}
