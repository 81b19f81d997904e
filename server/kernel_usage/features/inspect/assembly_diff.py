"""A diff of two builds of a kernel, main loop first, in which register numbers do not count."""

import re
from collections.abc import Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby, zip_longest
from typing import Literal, NamedTuple

from kernel_usage.answers.answer import Model
from kernel_usage.isa.likeness import without_numbers
from kernel_usage.isa.loops import loops_of, main_loop_among
from kernel_usage.kernels.kernel_code import FunctionCode

_CONTEXT = 2
_LARGEST_EXACT = 1_000_000  # pairs of lines. Beyond it, the commonest lines do not anchor a match.
_LABEL = re.compile(r"\bL\d+\b")


class DiffLine(Model):
    """Two instructions side by side, of which a changed line may lack one."""

    kind: Literal["heading", "same", "changed"]
    before: str = ""
    after: str = ""


class _Line(NamedTuple):
    number: int
    text: str
    shape: str  # what is compared


_Block = list[_Line]


def diff_of(before: list[FunctionCode], after: list[FunctionCode]) -> list[DiffLine]:
    """Only the changes, each with a little around it."""
    old, new = _parts(before), _parts(after)
    if ("main loop" in old) != ("main loop" in new):
        old, new = _parts(before, splits=False), _parts(after, splits=False)
    lines: list[DiffLine] = []
    for part in {**new, **old}:
        pairs = [*_aligned(old.get(part, []), new.get(part, []))]
        lines += _hunks(part, pairs)
    return lines


def as_text(lines: Sequence[DiffLine]) -> list[str]:
    """In the form of a unified diff."""
    text = []
    for kind, some in groupby(lines, key=lambda line: line.kind):
        run = list(some)
        if kind == "changed":
            text += [f"- {one.before}" for one in run if one.before]
            text += [f"+ {one.after}" for one in run if one.after]
        else:
            text += [f"@@ {one.before}" if kind == "heading" else f"  {one.after}" for one in run]
    return text


def _parts(functions: list[FunctionCode], splits: bool = True) -> dict[str, list[_Block]]:
    plain = [code.function for code in functions]
    main = main_loop_among(loops_of(plain), plain) if splits else None
    parts: dict[str, list[_Block]] = {"main loop": []} if main else {}
    for code in functions:
        loop = main.loop.blocks if main and main.function is code.function else frozenset()
        for number, block in enumerate(code.function.flow.blocks):
            part = "kernel" if code.is_kernel else "callees"
            if loop:
                side = "before" if number < min(loop) else "after"
                part = "main loop" if number in loop else f"{side} the main loop"
            shown = ((at, code.instructions[at]) for at in range(block.start, block.end))
            lines = [
                _Line(code.numbers[at], one.text, _LABEL.sub("L", without_numbers(one.text)))
                for at, one in shown
                if one.kind != "label"
            ]
            parts.setdefault(part, []).append(lines)
    return parts


_Pair = tuple[_Line | None, _Line | None]


def _aligned(old: list[_Block], new: list[_Block]) -> Iterator[_Pair]:
    """First whole blocks are matched, and then the instructions of those that are left."""
    keys = [[tuple(line.shape for line in block) for block in side] for side in (old, new)]
    for _, old_start, old_end, new_start, new_end in _matcher(*keys).get_opcodes():
        olds, news = old[old_start:old_end], new[new_start:new_end]
        if len(olds) != len(news):
            olds, news = ([[line for block in side for line in block]] for side in (olds, news))
        for one, other in zip(olds, news, strict=True):
            shapes = [[line.shape for line in side] for side in (one, other)]
            if shapes[0] == shapes[1]:
                yield from zip(one, other, strict=True)
                continue
            for _, start, end, other_start, other_end in _matcher(*shapes).get_opcodes():
                yield from zip_longest(one[start:end], other[other_start:other_end])


def _matcher(old: Sequence[Hashable], new: Sequence[Hashable]) -> "SequenceMatcher[Hashable]":
    return SequenceMatcher(None, old, new, autojunk=len(old) * len(new) > _LARGEST_EXACT)


def _hunks(part: str, pairs: list[_Pair]) -> Iterator[DiffLine]:
    changed = {
        n for n, (old, new) in enumerate(pairs) if not (old and new) or old.shape != new.shape
    }
    near = {n + step for n in changed for step in range(-_CONTEXT, _CONTEXT + 1)}
    for number, (old, new) in enumerate(pairs):
        if number in near and (number == 0 or number - 1 not in near):
            start = next(filter(None, (new, old))).number
            yield DiffLine(kind="heading", before=f"{part}, from instruction {start}")
        if number in near:
            yield DiffLine(
                kind="changed" if number in changed else "same",
                before=old.text if old else "",
                after=new.text if new else "",
            )
