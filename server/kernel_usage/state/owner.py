"""Tells whether the process that owns an edit or a run still lives, also after a reboot."""

import contextlib
import secrets
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from kernel_usage.state.folders import state_folder

if TYPE_CHECKING:
    from filelock import BaseFileLock

_held: dict[Path, tuple[str, "BaseFileLock"]] = {}
_guard = threading.Lock()


def this_owner() -> str:
    """The name of a lock that this process holds until it ends."""
    folder = state_folder() / "owners"
    with _guard:
        if folder not in _held:
            with file_lock(folder.with_suffix(".lock")):
                for ended in [path for path in folder.glob("*") if not is_alive(path.name)]:
                    ended.unlink(missing_ok=True)
                name = secrets.token_hex(8)
                _held[folder] = name, file_lock(folder / name)
                _held[folder][1].acquire()
        return _held[folder][0]


@contextlib.contextmanager
def inheritable_owner() -> Iterator[tuple[str, int]]:
    """A new owner's name and descriptor. It lives on in any process that inherits that."""
    import fcntl  # Windows has no such module

    folder, name = state_folder() / "owners", secrets.token_hex(8)
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        # A FileLock would not do: its release also frees the lock of the process that inherited it.
        with file_lock(folder.with_suffix(".lock")):
            file = stack.enter_context((folder / name).open("wb"))
            fcntl.flock(file, fcntl.LOCK_EX)
        yield name, file.fileno()


def is_alive(owner: str) -> bool:
    """Whether some process still holds the lock of that name."""
    path = state_folder() / "owners" / owner
    if not path.exists():
        return False
    try:
        # The short wait tells an owner from another process that is only asking.
        with file_lock(path).acquire(timeout=0.03, poll_interval=0.01):
            return False
    except TimeoutError:
        return True


def file_lock(path: Path) -> "BaseFileLock":
    """A lock between processes, which the system frees when its holder ends."""
    from filelock import FileLock  # slow to import, and most commands take no lock

    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(path, thread_local=False)
