"""Tells our own Markdown and HTML reports from files that merely look like them.

Only a report that is as we wrote it may be replaced: one with a user's notes in it is the user's.
"""

from __future__ import annotations

import re

from kernel_usage.files import digest_of

_SEAL = re.compile(r"<!-- kernel-usage (\w+) -->\n\Z")


def sealed(text: str) -> str:
    """Markdown or HTML, with a checksum in a comment at its end."""
    text = text.encode(errors="replace").decode().rstrip("\n") + "\n\n"
    return f"{text}<!-- kernel-usage {digest_of(text)} -->\n"


def is_sealed(content: bytes) -> bool:
    """Whether it is still what `sealed` gave. git may have changed its line ends."""
    text = content.decode(errors="replace").replace("\r\n", "\n")
    seal = _SEAL.search(text[-100:])
    return seal is not None and seal[1] == digest_of(text[: -len(seal.group())])
