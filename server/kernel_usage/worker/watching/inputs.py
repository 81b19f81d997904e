"""What one step has read, as it was then, and whether any of that is different now.

A step is a code generator, a configure, a compiler wrapper or a launcher. Its inputs are the files
that it declared, read or looked for, the folders that it listed, its own output, and the variables
whose names are in its command or its scripts. It runs every time if it talks to a socket, or if it
cannot be watched, as under a debugger.
"""

from __future__ import annotations

import contextlib
import os
import re
import stat
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Callable, Dict, NamedTuple, Sequence

from kernel_usage.files import digest_of
from kernel_usage.parse.flag_lines import remove_lines
from kernel_usage.worker.watching.tracer import Access
from kernel_usage.worker.watching.variables import Variables, variables_of_step

# How much of a path counts.
EXISTENCE, NAMES, GLOBBED_NAMES, CONTENT, WRITTEN = "existence", "names", "glob", "content", "own"
_DIRTINESS = "dirty"  # of a git work tree, whose key is its folder with a closing slash

_SYSTEM = re.compile(
    r"(/usr)?/(s?bin|lib|lib64|libexec|share|include)/|/etc/|/opt/rocm"
    r"|.*/(lib/python3[\d.]*|share/cmake-[\d.]+|lib/clang)/"
)
_NO_FILES = re.compile(r"/(proc|sys|dev(?!/shm/))/")
_LEFT_BY_TOOLS = re.compile(r".*(\.sw[a-p]|~)|\.#.*|__pycache__")
_LARGEST_HASHED = 4 << 20
# rocm-cmake runs `git describe --dirty`, which looks at every file to learn one bit.
_GIT = re.compile(r"\S*\bgit ")
_GIT_FOR_A_VERSION = re.compile(r"\S*git (describe|rev-parse|rev-list|log|--version)\b")


class State(NamedTuple):
    """One path. While its stamp is the same, nothing else of it is looked at."""

    depth: str
    stamp: str
    value: str | list[str]  # its kind, the names in it, or a digest; else the stamp again


States = Dict[str, State]


class Inputs(NamedTuple):
    """All that one step depends on. It can be stored as JSON, and `restored` from that."""

    paths: States
    variables: Variables
    obstacle: str | None  # why the step has to run each time

    @classmethod
    def restored(cls, data: Sequence[object]) -> Inputs:
        """Makes one from what `json.loads` gives."""
        paths, variables, obstacle = data
        assert isinstance(paths, dict)
        assert isinstance(variables, list)
        states = {path: State(*state) for path, state in paths.items()}
        return cls(states, Variables(*variables), obstacle if isinstance(obstacle, str) else None)

    @property
    def users_files(self) -> dict[str, str]:
        """The digest of each file that was read, but for the system's and very large ones."""
        return {
            path: str(state.value)
            for path, state in self.paths.items()
            if state.depth == CONTENT and state.value != state.stamp
        }

    def change(self, is_globbed: Callable[[str], bool] = lambda path: True) -> str | None:
        """The first difference, in words. `is_globbed` tells what CMake's globs could match."""
        if self.obstacle:
            return self.obstacle
        changes = (_change(path, state, is_globbed) for path, state in self.paths.items())
        files = (path for path, state in self.paths.items() if state.depth == CONTENT)
        return next(filter(None, changes), None) or self.variables.change(files)


class Watch:
    """An `Observer`. It takes each path's state just before the step first uses it."""

    def __init__(self, ignored: Sequence[str] = (), asks_for_sizes: bool = False) -> None:
        """What lies in the `ignored` folders, and what is downloaded from there, does not count.

        Unless it `asks_for_sizes`, CMake is taken to probe a file only to see that it is there.
        """
        self._asks_for_sizes = asks_for_sizes
        self._ignored = tuple(f"{one}/" for one in (tempfile.gettempdir(), *ignored))
        self._paths: States = {}
        self._seen: set[tuple[Access, str, str, bool]] = set()
        self._written: set[str] = set()
        self._commands: set[str] = set()
        self._of_git: States = {}  # what git alone has looked at, outside its own folder
        self._obstacle: str | None = None

    def started(self, words: list[str]) -> None:
        self._commands.add(" ".join(words))

    def accessed(
        self, access: Access, path: str, program: str = "", is_first: bool = False
    ) -> None:
        if f"{path}/".startswith(self._ignored) and "/../" not in path:
            return
        if (access, path, program, is_first) in self._seen:
            return
        self._seen.add((access, path, program, is_first))
        path = _without_dots(path)
        if f"{path}/".startswith(self._ignored) or _NO_FILES.match(path):
            return
        # CMake asks for every source whether it is there, and lists a folder only for a glob.
        is_cmake, is_git = is_first and program.endswith("/cmake"), program.endswith("/git")
        if access is Access.CONNECT:
            self.lost("it talks to a socket")
        elif access is Access.WRITE:
            self._written.add(path)
        elif is_git and "/.git/" not in path:
            self._of_git[path] = _state(path, NAMES if access is Access.LIST else CONTENT)
        elif access is Access.LIST:
            self._note(path, GLOBBED_NAMES if is_cmake else NAMES)
        elif access is Access.PROBE and is_cmake and not self._asks_for_sizes:
            self._note(path, EXISTENCE)
        elif access is Access.READ and Path(path).is_fifo():
            self.lost("it reads from a named pipe")
        else:
            self._note(path, CONTENT)

    def lost(self, reason: str) -> None:
        self._obstacle = self._obstacle or reason

    def inputs(self) -> Inputs:
        """What the step wrote counts as it has left it."""
        written = {path: _state(path, WRITTEN) for path in self._written}
        paths = {**self._with_what_git_read(), **written}
        scripts = Inputs(paths, Variables({}, [], False), None).users_files
        return Inputs(paths, variables_of_step(self._commands, scripts), self._obstacle)

    def _with_what_git_read(self) -> States:
        commands = [command for command in self._commands if _GIT.match(command)]
        if not all(map(_GIT_FOR_A_VERSION.match, commands)) or not commands:
            read = {path: one for path, one in self._paths.items() if one.depth == CONTENT}
            return {**self._paths, **self._of_git, **read}
        # The index is rewritten whenever git looks at the files.
        paths = {path: one for path, one in self._paths.items() if not path.endswith("/.git/index")}
        if any("--dirty" in command for command in commands):
            tops = [os.path.dirname(path) for path in self._of_git if path.endswith("/.git")]
            paths.update({f"{top}/": State(_DIRTINESS, "", _dirtiness(top)) for top in tops})
        return paths

    def _note(self, path: str, depth: str) -> None:
        known = self._paths.get(path)
        if known is None or (known.depth != depth and known.depth in (EXISTENCE, GLOBBED_NAMES)):
            state = _state(path, depth)
            if known is None or state.depth != EXISTENCE:
                self._paths[path] = state


def is_of_the_system(path: str) -> bool:
    """Whether the file was installed, and so is not one that users edit."""
    return bool(_SYSTEM.match(path))


def _without_dots(path: str) -> str:
    """After a link, `..` leads elsewhere than the text suggests."""
    before, dots, after = path.rpartition("/../")
    return os.path.normpath(f"{os.path.realpath(before + dots)}/{after}" if dots else path)


def _stamp(path: str) -> tuple[str, os.stat_result | None]:
    """It changes whenever the file is written, even with its old time put back."""
    try:
        status = os.stat(path)
    except OSError:
        return "", None
    return f"{status.st_mtime_ns} {status.st_ctime_ns} {status.st_size}", status


def _state(path: str, depth: str) -> State:
    stamp, status = _stamp(path)
    if status and stat.S_ISDIR(status.st_mode) and depth in (NAMES, GLOBBED_NAMES):
        with contextlib.suppress(OSError):
            names = (name for name in os.listdir(path) if not _LEFT_BY_TOOLS.fullmatch(name))
            return State(depth, stamp, sorted(names))
    if status and stat.S_ISREG(status.st_mode) and depth in (CONTENT, WRITTEN):
        if depth == CONTENT and status.st_size <= _LARGEST_HASHED and not is_of_the_system(path):
            with contextlib.suppress(OSError):
                return State(depth, stamp, digest_of(remove_lines(Path(path).read_bytes())))
        return State(depth, stamp, stamp)
    return State(EXISTENCE, stamp, f"{stat.S_IFMT(status.st_mode)} {_real(path)}" if status else "")


def _real(path: str) -> str:
    """Where the path leads, if that is elsewhere. Linux tells it far quicker than `realpath`."""
    if sys.platform != "linux":
        return os.path.realpath(path)
    try:
        place = os.open(path, os.O_PATH)
    except OSError:
        return "nowhere"
    try:
        real = os.readlink(f"/proc/self/fd/{place}")
    finally:
        os.close(place)
    return "" if real == path else real


def _dirtiness(folder: str) -> str:
    if not os.path.exists(os.path.join(folder, ".git")):
        return "no work tree"
    command = ["git", "--no-optional-locks", "-C", folder, "status", "--porcelain", "-uno"]
    return "dirty" if subprocess.run(command, capture_output=True, check=False).stdout else "clean"


def _change(path: str, then: State, is_globbed: Callable[[str], bool]) -> str | None:
    if then.depth == _DIRTINESS:
        return None if (now := _dirtiness(path)) == then.value else f"{path} is {now} now"
    return _change_of_path(path, then, is_globbed)


def _change_of_path(path: str, then: State, is_globbed: Callable[[str], bool]) -> str | None:
    if _stamp(path)[0] == then.stamp:
        return None
    now = _state(path, then.depth)
    if isinstance(now.value, list) and isinstance(then.value, list):
        for name in sorted(set(now.value) ^ set(then.value)):
            if then.depth == NAMES or is_globbed(os.path.join(path, name)):
                return f"{os.path.join(path, name)} is {'new' if name in now.value else 'gone'}"
        return None
    if now.value == then.value:
        return None
    return f"{path} {'is gone' if not now.stamp else 'changed' if then.stamp else 'is new'}"
