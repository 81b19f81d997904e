"""Projects that need no CMake: a compilation database, and a source file on its own."""

import contextlib
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from kernel_usage.building.checkout import Checkout
from kernel_usage.building.revisions import complaint
from kernel_usage.model.compiling import ListedCommand
from kernel_usage.model.errors import UsageError, explain_os_error
from kernel_usage.parse.compile_commands import parse_database

NINJA_SUFFIX = ".ninja"
_USUAL_PLACES = ("compile_commands.json", "build/compile_commands.json")
_HOW_TO_MAKE_ONE = (
    "CMake writes one with -DCMAKE_EXPORT_COMPILE_COMMANDS=ON, Ninja with `ninja -t compdb`, "
    "and Make with `bear -- make`."
)


def is_database(path: Path) -> bool:
    """Whether the path is meant as a list of compiles: a compilation database, or a build.ninja."""
    return path.suffix in (".json", NINJA_SUFFIX) and path.is_file()


def database_checkout(database: Path) -> Checkout:
    """The project whose compiles the database lists."""
    commands = _read(database)
    return Checkout(_root_of(database, commands), "database", database, commands)


def lone_file_checkout(source: Path) -> Checkout:
    """A project of this one source, within its git repository if it has one."""
    root = _repository_holding(source) or source.parent
    if root == root.parent:
        raise UsageError(f"{source} lies in the root folder. Move it into a folder of its own.")
    return Checkout(root, "file", source, [ListedCommand(str(source), str(source.parent), [])])


def database_listing(source: Path) -> Path | None:
    """The nearest database that has the source, in the places where clangd looks."""
    top = _repository_holding(source)
    for folder in source.parents:
        for path in (folder / place for place in _USUAL_PLACES):
            with contextlib.suppress(UsageError):
                # Whoever wrote a database chooses what runs, so a stranger's in /tmp is not taken.
                is_trusted = path.is_file() and path.stat().st_uid == source.stat().st_uid
                if is_trusted and any(one.source == str(source) for one in _read(path)):
                    return path
        if folder == top:
            break
    return None


def _read(database: Path) -> list[ListedCommand]:
    try:
        data = _as_database(database) if database.suffix == NINJA_SUFFIX else database.read_bytes()
        return parse_database(data, str(database.resolve().parent))
    except OSError as error:
        raise UsageError(explain_os_error(error)) from None
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"{database} is no compilation database: {error}. {_HOW_TO_MAKE_ONE}"
        ) from None


def _root_of(database: Path, commands: Sequence[ListedCommand]) -> Path:
    """A database that was written in a container may name no file of this machine."""
    sources = [Path(one.source) for one in commands if os.path.isfile(one.source)]
    own = _repository_holding(database)
    if own and (not sources or any(source.is_relative_to(own) for source in sources)):
        return own
    if not sources:
        return database.parent
    common = Path(os.path.commonpath([database.parent, *sources]))
    return _repository_holding(sources[0]) or (common if common.parents else sources[0].parent)


def _repository_holding(path: Path) -> Path | None:
    return next((folder for folder in path.parents if (folder / ".git").exists()), None)


def _as_database(build_file: Path) -> bytes:
    """Ninja lists its commands without running any, and writes nothing."""
    folders = [os.environ.get("PATH", os.defpath), os.path.dirname(sys.executable)]
    ninja = shutil.which("ninja", path=os.pathsep.join(folders))
    if ninja is None:
        raise UsageError(f"Reading {build_file} needs Ninja on this machine: `pip install ninja`.")
    command = [ninja, "-f", f"./{build_file.name}", "-t", "compdb", "-x"]
    done = subprocess.run(command, cwd=build_file.parent, capture_output=True, check=False)
    if done.returncode:
        raise UsageError(f"Ninja cannot read {build_file}: {complaint(done)}")
    return done.stdout
