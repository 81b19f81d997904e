"""One of several parts into which a target's units are divided, for as many machines."""

from __future__ import annotations

import re
from dataclasses import dataclass

from kernel_usage.model.errors import UsageError

_SHARD = re.compile(r"([0-9]{1,6})/([0-9]{1,6})")


@dataclass(frozen=True)
class Shard:
    """The units whose names lie in one range. Only a worker can say which range that is."""

    number: int  # from 1
    count: int
    arch: str | None = None  # a shard may hold no kernel that would tell it
    division: str | None = None  # a digest of the names of all the units that were divided
    is_of_subset: bool = False  # those were only some of the target's
    edits: str | None = None  # a digest of the checkout's uncommitted edits
    start: str = ""
    stop: str | None = None

    def __str__(self) -> str:
        return f"{self.number}/{self.count}"

    def holds(self, name: str) -> bool:
        return self.start <= name and (self.stop is None or name < self.stop)


def parse_shard(text: str) -> Shard:
    """Reads the form `3/8`."""
    found = _SHARD.fullmatch(text.strip())
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise UsageError(
            f"`shard` is {text[:40]!r}. For the third of eight, counted from 1, give 3/8."
        )
    return Shard(int(found[1]), int(found[2]))
