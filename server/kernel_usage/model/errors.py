"""The error that users see, and helpers for its messages."""

from __future__ import annotations

import difflib
import errno
from typing import Iterable


class UsageError(Exception):
    """A failure whose message names the cause and the remedy. It is shown without a traceback."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence with the names nearest to `word`, or nothing."""
    names = sorted(known)
    near = [name for name in names if name in word.split("_")]
    near += difflib.get_close_matches(word, names, n=3)
    near += [name for name in names if word and word in name][:3]
    return f" Did you mean {', '.join(dict.fromkeys(near))}?" if near else ""


def check_format(found: object, newest: int, what: str) -> None:
    """Refuses stored data of a format that only a later release can read."""
    if not isinstance(found, int):
        raise UsageError(f"{what} has {found!r} for its format, which must be a whole number.")
    if found > newest:
        raise UsageError(
            f"{what} has format {found!r}, and this version reads up to {newest}. "
            "Upgrade ck-kernel-resource-usage."
        )


def explain_os_error(error: OSError) -> str:
    """The error with its file, and with the remedy where there is a usual one."""
    remedies = {
        errno.ENOSPC: "The disk is full: free some space (`kernel-usage storage --clean`).",
        errno.EDQUOT: "The disk quota is used up: free some space.",
        errno.EROFS: "It is read-only: use a writable place.",
        errno.EACCES: "Check its owner and permissions.",
        errno.ENOENT: "Check the path.",
    }
    subject = f"{error.filename}: " if error.filename else ""
    return f"{subject}{error.strerror or error}. {remedies.get(error.errno or 0, '')}".strip()
