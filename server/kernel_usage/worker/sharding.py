"""Divides units into shards: equally long stretches of their sorted names.

Neighbours stay together, so that they can share a batch. A unit that comes or goes moves at most
one other across each border, so that each machine's cache stays useful.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Iterable

from kernel_usage.files import digest_of
from kernel_usage.model.shards import Shard


def place_shard(shard: Shard, unit_names: Iterable[str], is_of_subset: bool) -> Shard:
    """Gives the shard its range. The ranges of all the shards cover every possible name."""
    names = sorted(unit_names)

    def border(after: int) -> str:
        return names[len(names) * after // shard.count] if after and names else ""

    return replace(
        shard,
        division=digest_of(names),
        is_of_subset=is_of_subset,
        start=border(shard.number - 1),
        stop=border(shard.number) if shard.number < shard.count else None,
    )
