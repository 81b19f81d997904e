"""The text of the source lines that an answer names."""

import contextlib
import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from kernel_usage.model.errors import UsageError
from kernel_usage.parse.amd.inlining import numbered_files

_LONGEST_TEXT = 100
_LARGEST_FILE = 1 << 24
_MOST_LINES = 6


class LineTexts:
    """Reads each file once. A line of a file that cannot be had just has no text."""

    def __init__(self, read: Callable[[str], bytes] = lambda path: b"") -> None:
        self._read = read
        self._lines: dict[str, list[bytes]] = {}

    @classmethod
    def of_listing(cls, assembly: str) -> "LineTexts":
        """From this machine's files, but only those that are as the compiler saw them."""
        checksums = dict(numbered_files(assembly).values())

        def read(path: str) -> bytes:
            file = Path(path)
            if not checksums.get(path) or not file.is_file() or file.stat().st_size > _LARGEST_FILE:
                return b""
            data = file.read_bytes()
            is_same = hashlib.md5(data, usedforsecurity=False).hexdigest() == checksums[path]
            return data if is_same else b""

        return cls(read)

    def at(self, location: str) -> str | None:
        """The text at `file:line`, with single spaces, and with the lines that continue it."""
        path, _, number = location.rpartition(":")
        if not path or not number.isdecimal():
            return None
        if path not in self._lines:
            self._lines[path] = []
            with contextlib.suppress(UsageError, OSError, ValueError):
                self._lines[path] = self._read(path).splitlines()
        text = ""
        for line in self._lines[path][int(number) - 1 : int(number) - 1 + _MOST_LINES]:
            words = " ".join(line.decode(errors="replace").split())
            text += f" {words}" if text and not text.endswith("(") else words
            if not text.endswith((",", "(", "=")):
                break
        return f"{text[: _LONGEST_TEXT - 1]}…" if len(text) > _LONGEST_TEXT else text or None

    def quote(self, location: str) -> str:
        """The file's name, the line's number and its text, to go into a sentence."""
        text = self.at(location)
        return os.path.basename(location) + (f" (`{text}`)" if text else "")
