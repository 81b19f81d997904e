"""Finds the best of thousands of generated units without reading them all.

    fwd_fp16_n1024   fwd_bf16_n1024   fwd_bf16_n3072   fwd_bf16_n3072_bias

A generator names each unit after its choices, so units whose names are alike have texts that are
alike. It reads a few units that have every word between them, and then the nearest neighbours of
the best, for as long as that finds a better one. If it stops short, the compiler does not confirm
the unit, and the kernel is not found: it is never found wrongly.
"""

import re
from collections.abc import Callable, Sequence

_FEW = 200  # so many are simply all read
_NEIGHBOURS = 24
_STEPS_IN_VAIN = 3


def climb(names: Sequence[str], score: Callable[[str], tuple[int, int]]) -> list[str]:
    """The names that were scored, in their own order."""
    if len(names) <= _FEW:
        return [*names]
    words = {name: frozenset(re.split(r"[_/.@]", name)) for name in names}
    scores: dict[str, tuple[int, int]] = {}
    covered: set[str] = set()
    for name in names:
        if not words[name] <= covered:
            covered |= words[name]
            scores[name] = score(name)
    best, in_vain = max(scores, key=scores.__getitem__), 0
    while in_vain < _STEPS_IN_VAIN:
        unread = (name for name in names if name not in scores)
        nearest = sorted(unread, key=lambda name: len(words[name] ^ words[best]))
        scores |= {name: score(name) for name in nearest[:_NEIGHBOURS]}
        top = max(scores, key=scores.__getitem__)
        best, in_vain = (top, 0) if scores[top] > scores[best] else (best, in_vain + 1)
    return [name for name in names if name in scores]
