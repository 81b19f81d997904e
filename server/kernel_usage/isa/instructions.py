"""A kernel's instructions in summary: their mix, a digest, and where the spills lie."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from typing import Any, Iterable, NamedTuple

# Parts of a symbol that change from one build to the next.
UNSTABLE = re.compile(
    r"(?:\.|__)(?:intern|static|anon)(?:\.|__)[0-9a-f]+|\.llvm\.\d+"
    r"|(?<=__omp_offloading)_[0-9a-f]+_[0-9a-f]+|(?<=_GLOBAL__N_)_[0-9a-f]{8}(?=_)"
)


class Instruction(NamedTuple):
    text: str  # with labels numbered from the kernel's start
    kind: str  # "label" for a branch target, which is compared but not counted
    loop_depth: int = 0
    spill: str | None = None
    matrix_shape: str | None = None
    line: str | None = None


def summarise(instructions: Iterable[Instruction]) -> dict[str, Any]:
    """Small enough to keep for every kernel of a run, so runs compare without their assembly."""
    digest = hashlib.sha256()
    counts: dict[str, Counter[str]] = {
        name: Counter() for name in ("mix", "matrix", "spills", "spills_in_loops")
    }
    for instruction in instructions:
        digest.update(instruction.text.encode() + b"\n")
        if instruction.kind != "label":
            counts["mix"][instruction.kind] += 1
        if instruction.matrix_shape:
            counts["matrix"][instruction.matrix_shape] += 1
        if instruction.spill:
            counts["spills"][instruction.spill] += 1
            counts["spills_in_loops"][instruction.spill] += instruction.loop_depth > 0
    summary = {name: dict(counter.most_common()) for name, counter in counts.items()}
    return {"digest": digest.hexdigest()[:20], **summary}


class LabelNumbers(dict):  # type: ignore[type-arg]
    """Renames labels in their order of appearance, so that other kernels cannot shift them."""

    def __call__(self, label: re.Match[str]) -> str:
        return f"L{self.setdefault(label.group(), len(self))}"
