"""Tells what a `target` is: a name or a glob of names, a source file, or a compilation database."""

import os
import re
from dataclasses import replace
from pathlib import Path

from kernel_usage.building.checkout import project_holding
from kernel_usage.building.checks import check_target
from kernel_usage.building.listed_projects import NINJA_SUFFIX, database_listing, is_database
from kernel_usage.model.errors import UsageError
from kernel_usage.model.spec import BuildSpec
from kernel_usage.parse.logs.build_output import HEADER_SUFFIXES, SOURCE_SUFFIXES
from kernel_usage.state.folders import host_path

_START_OF_A_FILE = 1 << 16


def locate_target(target: str | None, spec: BuildSpec) -> tuple[str | Path, BuildSpec]:
    """A name or a glob as it is, or else a file; and a spec whose `repo` leads to its project."""
    if target is None:
        return "", spec
    if spec.repo and spec.repo.endswith(NINJA_SUFFIX) and not target.endswith(SOURCE_SUFFIXES):
        return ("" if target.endswith(NINJA_SUFFIX) else target), spec  # the name of an output
    file = _named_file(target, spec)
    if file is None:
        check_target(target, may_be_glob=True)
        return target, spec
    if file.name.endswith(HEADER_SUFFIXES):
        raise UsageError(
            f"{target} is a header. Give a source that includes it, or use `changed` to find "
            "the units that an edit of it reaches."
        )
    if is_database(file):
        return file, replace(spec, repo=str(file))
    if not file.name.endswith(SOURCE_SUFFIXES):
        raise UsageError(
            f"{target} is neither a source ({', '.join(SOURCE_SUFFIXES)}), a profile, a "
            "compile_commands.json nor a build.ninja. For a log, a binary or assembly, use report."
        )
    return file, replace(spec, repo=str(_project_of(file, spec)))


def is_buildable(file: Path) -> bool:
    """Whether it is meant as a target: a source, a header or a list of compiles."""
    if file.suffix == ".json" and file.is_file():  # a profile is an object, or a list of events
        with file.open("rb") as opened:
            start = opened.read(_START_OF_A_FILE)
        return not re.search(rb'"(traceEvents|schemaVersion|ph|rocprofiler-sdk-tool)"', start)
    return is_database(file) or file.name.endswith((*SOURCE_SUFFIXES, *HEADER_SUFFIXES))


def name_in_checkout(file: Path, root: Path) -> str:
    """It has a slash, which no target's name has, and is the same on every machine."""
    relative = os.path.relpath(file, root)
    return relative if "/" in relative else f"./{relative}"


def _named_file(target: str, spec: BuildSpec) -> Path | None:
    """A relative path starts from `repo`, from the current folder, or from the checkout's root."""
    if "/" not in target and not target.endswith(
        (*SOURCE_SUFFIXES, *HEADER_SUFFIXES, ".json", NINJA_SUFFIX)
    ):
        return None
    repo = host_path(spec.repo)
    checkout = project_holding(repo.resolve(), spec.any_project)
    starts = [repo.parent if repo.is_file() else repo, host_path(None), *filter(None, [checkout])]
    paths = [host_path(target)] if target.startswith("~") else [one / target for one in starts]
    file = next(filter(os.path.isfile, paths), None)
    if file:
        return file.parent.resolve() / file.name  # a link keeps the name that the project knows
    if "/" in target or checkout is None:
        what = "is a folder" if any(map(os.path.isdir, paths)) else "does not exist"
        raise UsageError(
            f"{target!r} is not a CMake target name, and as a file it {what}. Give a target that "
            "list_targets shows, a glob of targets, a source file or a compile_commands.json."
        )
    return None


def _project_of(source: Path, spec: BuildSpec) -> Path:
    """What has the source's flags: a database or a CMake project. Or else the source itself."""
    repo = host_path(spec.repo)
    if is_database(repo):
        return repo
    around_repo = project_holding(repo.resolve(), spec.any_project) if spec.repo else None
    if around_repo and source.is_relative_to(around_repo):
        return around_repo
    own = project_holding(source.parent, spec.any_project) or database_listing(source)
    return own or around_repo or source
