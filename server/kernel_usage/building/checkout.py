"""Finds the root of the project that a folder belongs to."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from kernel_usage.model.compiling import ListedCommand
from kernel_usage.model.errors import UsageError
from kernel_usage.state.folders import host_path

_CK_MARKS = (".ck-project-root", "script/cmake-ck-dev.sh")
_IN_MONOREPO = "projects/composablekernel"
_PROJECT_CALL = re.compile(rb"(?im)^\W*project\s*\(")
_MENTION_OF_HIP = re.compile(rb"(?i)(?<![a-z])hip|offload-arch")
_UNSAFE_IN_CMAKE = re.compile(r'[;$`"\\\n|]')


@dataclass(frozen=True)
class Checkout:
    """The root folder of the user's project."""

    root: Path
    kind: Literal["ck", "cmake", "database", "file"]
    file: Path | None = None  # the database, or the lone source
    commands: Sequence[ListedCommand] = ()  # what that file stands for

    @property
    def listed_arch(self) -> str | None:
        """The GPU of its list of compiles, if that names just one."""
        words = {word for command in self.commands for word in command.words}
        found = re.findall(r"--offload-arch=\S*", " ".join(words))
        named = set(re.findall(r"gfx[\w-]*\w", " ".join(found)))
        return named.pop() if len(named) == 1 else None

    @property
    def is_ninja(self) -> bool:
        """Whether its list of compiles is a build.ninja."""
        return self.file is not None and self.file.suffix == ".ninja"

    @property
    def is_ck(self) -> bool:
        return self.kind == "ck"


def find_checkout(repo: str | None, any_project: bool = False) -> Checkout:
    """The CK checkout that holds `repo`. With `any_project`, the nearest CMake project, which may
    lie inside CK."""
    start = host_path(repo).resolve()
    if not start.exists():
        raise UsageError(f"{start} does not exist. Give `repo`, a folder in your CK checkout.")
    root = _ck_root(start)
    inside = [folder for folder in (start, *start.parents) if root in folder.parents]
    if root and not (any_project and any(map(_starts_project, inside))):
        return Checkout(root, "ck")
    if root:
        return Checkout(next(filter(_starts_project, inside)), "cmake")
    if any_project:
        return Checkout(_cmake_root(start), "cmake")
    monorepos = (folder / _IN_MONOREPO for folder in start.parents)
    where = next((str(path) for path in monorepos if _is_ck(path)), "a folder in your CK checkout")
    raise UsageError(
        f"{start} is not in a Composable Kernel checkout. Go to {where}, or give it as `repo`. "
        "For another CMake project with HIP code, set `any_project`."
    )


def project_holding(folder: Path, any_project: bool) -> Path | None:
    """The root that `find_checkout` would find, or None."""
    try:
        return find_checkout(str(folder), any_project).root
    except UsageError:
        return None


def lies_in_checkout(path: Path) -> bool:
    """Whether a file at this path would be inside a project, where we write nothing."""
    return any(
        _is_ck(folder) or ((folder / ".git").exists() and (folder / "CMakeLists.txt").exists())
        for folder in (path.parent.resolve() / path.name).parents
    )


def checkout_holding(path: Path) -> Path | None:
    """The root of the CK checkout, or else of the git repository of a CMake project, around it."""
    folders = (path, *path.parents)
    projects = (f for f in folders if (f / ".git").exists() and (f / "CMakeLists.txt").exists())
    return next(filter(_is_ck, folders), None) or next(projects, None)


def check_buildable_path(path: str) -> None:
    """Refuses a path that CMake would pass on to a shell as code."""
    unsafe = _UNSAFE_IN_CMAKE.search(path)
    if unsafe:
        raise UsageError(
            f"CMake would misread {unsafe.group()!r} in the path {path!r}. Move or rename it."
        )


def _is_ck(folder: Path) -> bool:
    return any((folder / mark).is_file() for mark in _CK_MARKS)


def _ck_root(start: Path) -> Path | None:
    return next(filter(_is_ck, (start / _IN_MONOREPO, start, *start.parents)), None)


def _starts_project(folder: Path) -> bool:
    file = folder / "CMakeLists.txt"
    return file.is_file() and bool(_PROJECT_CALL.search(file.read_bytes()))


def _cmake_root(start: Path) -> Path:
    for folder in (start, *start.parents):
        if _starts_project(folder):
            files = (*folder.rglob("CMakeLists.txt"), *folder.rglob("*.cmake"))
            if any(_MENTION_OF_HIP.search(one.read_bytes()) for one in files):
                return folder
            raise UsageError(f"No CMake file in {folder} mentions HIP. Give another `repo`.")
    raise UsageError(f"No CMakeLists.txt at or above {start} starts a project. Give `repo`.")
