"""What a file that is sent to others must not hold: the user's folders, and secret values."""

from __future__ import annotations

import os
import re
from functools import lru_cache
from typing import Iterable

_SHORTEST_UNIQUE = 6
# NUM_TOKENS=128 is a size, so a number of a few digits is never taken for a secret.
_SECRET = re.compile(
    r"""(?: (?:(?<![a-z])|(?<=-D))
            (?:token|secret|passw(?:or)?d|passphrase|credentials?|auth|(?:api|access|private)key)
          | (?<=_) (?:key|pwd?|pass|pat) )
        (?:_\w+)? (?::\w+)? = (?!(?:\d{1,5}|on|off|true|false)$) (?P<value>\S+)""",
    re.IGNORECASE | re.VERBOSE,
)
_PASSWORD_IN_URL = re.compile(r"(?<=://)[^/@\s]+(?=@)")
_ABSOLUTE = re.compile(r"""(?<![\w/.<>:)\]*-])(?:-[A-Za-z]+)?(/[\w.+@~-]+(?:/[\w.+@~=-]*)+)""")
_OF_THE_SYSTEM = ("/usr/", "/opt/rocm", "/lib/", "/dev/")
_MARKS_OF_A_ROOT = (".ck-project-root", ".git")
_USUAL_TOP_FOLDERS = re.compile(r"/(?=(?:include|library|example|profiler|tile_engine|c?src)/)")


def secrets_in(words: Iterable[str]) -> list[str]:
    """The values of those settings whose names say that they are secret, as in -DAPI_TOKEN=abc."""
    found: list[str] = []
    for word in words:
        secret = _SECRET.search(word)
        found += [secret["value"].strip("\\'\"")] if secret else _PASSWORD_IN_URL.findall(word)
    return sorted(filter(None, found), key=len, reverse=True)


def masked(text: str, secrets: Iterable[str], keeps_length: bool = False) -> str:
    """A short value may occur by chance, so it is masked only where it follows a `=`."""
    for secret in secrets:
        start = "" if len(secret) >= _SHORTEST_UNIQUE else "="
        text = text.replace(start + secret, start + ("x" * len(secret) if keeps_length else "***"))
    return text


def with_relative_paths(text: str) -> str:
    """A text that starts with a slash is one path, which may have spaces."""
    if "/" not in text:
        return text
    if text.startswith("/") and "\n" not in text and ". " not in text:
        return relative_path(text)
    return _ABSOLUTE.sub(lambda found: found[0].replace(found[1], relative_path(found[1])), text)


def relative_path(path: str) -> str:
    """From its project's root, as far as that can be told. The system's own paths stay."""
    if path.startswith(_OF_THE_SYSTEM):
        return path
    folder, name = os.path.split(path)
    return os.path.join(_relative_folder(folder), name)


@lru_cache(maxsize=1 << 12)
def _relative_folder(folder: str) -> str:
    """A path of a container or of a log is not on this machine, and is cut at a usual name."""
    top, home = folder, os.path.expanduser("~")
    while top not in ("/", "", home):
        if any(os.path.exists(os.path.join(top, mark)) for mark in _MARKS_OF_A_ROOT):
            return folder[len(top) :].lstrip("/")
        top = os.path.dirname(top)
    below_home = re.sub(r"^/(?:home|Users)/[^/]+", "", folder) + "/"
    starts = [found.end() for found in _USUAL_TOP_FOLDERS.finditer(below_home)]
    return below_home[starts[0] : -1] if starts else ""
