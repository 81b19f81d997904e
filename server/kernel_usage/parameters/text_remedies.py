"""Cures for a kernel that has no parameter to set: edits of its own text.

Each keeps what the kernel computes. Only a compile can tell whether it helps.
"""

import math
import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kernel_usage.kernels.printed_names import PrintedName
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.workgroups import LARGEST_WORKGROUP
from kernel_usage.parameters.locating import Rewrite
from kernel_usage.parameters.unit_sources import Span, UnitSources

_USUAL_WORKGROUPS = (512, 256)
_PADDINGS = (1, 2, 4, 8)  # elements; a wide access needs its rows aligned
_MOST_LOOPS = 5
_BOUNDS = re.compile(r"__launch_bounds__\s*\(")
_FOR = re.compile(r"\bfor\s*\(")
_UNROLL = re.compile(r"#[ \t]*pragma[ \t]+unroll\b[^\r\n]*(?=\s*\Z)")
_LDS_ARRAY = re.compile(r"__shared__[^;=\[]*?\b(\w+)\s*((?:\[[^\]]+\]\s*){2,});")
_BRACKETS = {"(": ")", "[": "]", "{": "}"}


class TextRemedy(NamedTuple):
    """`condition` is what must be true for it to be right, if we could not make sure."""

    name: str
    rewrites: Sequence[Rewrite]
    condition: str | None = None


class KernelText:
    """The definition of one kernel, among the sources of its unit."""

    def __init__(self, kernel: Kernel, sources: UnitSources) -> None:
        self._kernel, self._sources = kernel, sources
        self._name = PrintedName(kernel.kernel).tree.text
        self._head = next(self._heads(), None)

    def launch_bounds(self) -> Iterator[TextRemedy]:
        """Without any, the compiler allows for 1,024 threads. A second number asks for waves."""
        if self._head is None:
            return
        file, start, end = self._head
        code = self._sources.parsed(file).code
        if bounds := _BOUNDS.search(code, _start_of_declaration(code, start), end):
            arguments = _items(code, bounds.end() - 1)
            if arguments[1:] and code[slice(*arguments[1])].strip() != "1":
                rewrite = Rewrite(Span(file, *arguments[1]), " 1")
                yield TextRemedy("__launch_bounds__(..., 1)", [rewrite])
        elif self._kernel.workgroup_size == LARGEST_WORKGROUP:
            known = (
                math.prod(self._kernel.workgroup) if self._kernel.workgroup else self._launched()
            )
            after = start + len("__global__")
            for size in [known] if known else _USUAL_WORKGROUPS:
                name = f"__launch_bounds__({size})"
                condition = (
                    f"It is right only if no launch has over {size} threads; give `workgroup`."
                )
                rewrite = Rewrite(Span(file, after, after), f" {name}")
                yield TextRemedy(name, [rewrite], None if known else condition)

    def less_unrolling(self, lines: Sequence[str]) -> list[TextRemedy]:
        """For the loops around these `file:line`, which hold its registers; inner ones first."""
        loops = dict.fromkeys(loop for line in lines for loop in self._loops_around(line))
        return [*filter(None, map(self._not_unrolled, loops))][:_MOST_LOOPS]

    def lds_paddings(self) -> Iterator[TextRemedy]:
        """Only for an array that is always used with all its indices, so its shape is free."""
        if self._head is None:
            return
        file, _, start = self._head
        code = self._sources.parsed(file).code
        end = _end_of(code, start)
        arrays = [
            one for one in _LDS_ARRAY.finditer(code, start, end) if _is_only_indexed(one, end)
        ]
        choices = [*([one] for one in arrays), *([arrays] if arrays[1:] else [])]
        for padding, chosen in ((p, c) for p in _PADDINGS for c in choices):
            rewrites = []
            for array in chosen:
                first, last = (code.rindex(mark, *array.span(2)) for mark in "[]")
                size = self._sources.texts[file][first + 1 : last]
                size = size if re.fullmatch(r"[\w\s:+*]+", size) else f"({size})"
                rewrites.append(Rewrite(Span(file, first + 1, last), f"{size} + {padding}"))
            names = " and ".join(array[1] for array in chosen)
            yield TextRemedy(f"rows of {names} padded by {padding}", rewrites)

    def _heads(self) -> Iterator[Span]:
        """From `__global__` to the body. The compiler's line tells overloads apart."""
        place = re.match(r"(.+?):(\d+)", self._kernel.source or "")
        pattern = re.compile(rf"__global__[^;{{]*?\b{re.escape(self._name)}\s*\([^;{{]*(?=\{{)")
        for file in self._sources.files_with(self._name):
            source = self._sources.parsed(file)
            for head in pattern.finditer(source.code):
                first = source.line_at(_start_of_declaration(source.code, head.start()))
                is_there = place and os.path.basename(place[1]) == os.path.basename(file)
                if not place or (is_there and first <= int(place[2]) <= source.line_at(head.end())):
                    yield Span(file, *head.span())

    def _launched(self) -> int | None:
        """The most threads of its launches, if the unit has some and spells them all out."""
        launch = re.compile(rf"\b{re.escape(self._name)}\b\s*(?:<[^;]*?>\s*)?<<<([^;]*?)>>>")
        own_head = re.compile(rf"__global__[^;{{]*?\b{re.escape(self._name)}\s*\(")
        sizes = []
        for file in self._sources.files_with(self._name):
            code = self._sources.parsed(file).code
            launches = launch.findall(code)
            mentions = re.findall(rf"\b{re.escape(self._name)}\b", own_head.sub("", code))
            if len(mentions) > len(launches):  # it may be launched in another way too
                return None
            for text in (f"({one})" for one in launches):
                sizes += [self._threads(text[slice(*one)], file) for one in _items(text, 0)[1:2]]
        return max(filter(None, sizes)) if sizes and all(sizes) else None

    def _threads(self, text: str, file: str) -> int | None:
        text, code = text.strip(), self._sources.parsed(file).code
        if shape := re.fullmatch(r"dim3\s*[({](.*)[)}]", text, re.DOTALL):
            sides = [self._threads(side, file) for side in shape[1].split(",")]
            return math.prod(filter(None, sides)) if all(sides) else None
        if not text.isidentifier():
            return int(text) if text.isdecimal() else None
        meanings = {self._sources.text_of(one) for one in self._sources.definitions_of(text)}
        meanings.update(
            f"dim3({one})" for one in re.findall(rf"\bdim3\s+{text}\s*[({{]([^;]*)[)}}];", code)
        )
        meanings.discard(text)
        declared = rf"(?<=\w)(?<!return)\s+{text}\b"
        assigned = rf"\b{text}(?:\.[xyz])?\s*(?:(?:[-+*/|]|<<|>>)?=(?!=)|\+\+)"
        has_one_value = len(meanings) == 1 and len(re.findall(f"{declared}|{assigned}", code)) <= 1
        return self._threads(meanings.pop(), file) if has_one_value else None

    def _loops_around(self, line: str) -> list[Span]:
        file, _, number = line.rpartition(":")
        if file not in self._sources.texts:
            return []
        source, loops = self._sources.parsed(file), []
        for head in _FOR.finditer(source.code):
            if source.line_at(head.start()) > int(number):
                break
            end = _end_of_statement(source.code, head.start())
            loops += [Span(file, head.start(), end)] if source.line_at(end) >= int(number) else []
        return loops[::-1]

    def _not_unrolled(self, loop: Span) -> TextRemedy | None:
        text = self._sources.texts[loop.file]
        name = f"#pragma unroll 1 at {os.path.basename(self._sources.location_of(loop))}"
        uncommented = self._sources.parsed(loop.file).without_comments
        if pragma := _UNROLL.search(uncommented, max(loop.start - 400, 0), loop.start):
            span = Span(loop.file, pragma.start(), pragma.start() + len(pragma[0].rstrip()))
            is_new = pragma[0].split()[-1] != "1"
            return TextRemedy(name, [Rewrite(span, "#pragma unroll 1")]) if is_new else None
        start = text.rfind("\n", 0, loop.start) + 1
        if text[start : loop.start].strip():
            return TextRemedy(
                name, [Rewrite(loop._replace(end=loop.start), '_Pragma("unroll 1") ')]
            )
        line = "#pragma unroll 1" + ("\r\n" if "\r\n" in text else "\n")
        return TextRemedy(name, [Rewrite(Span(loop.file, start, start), line)])


def _start_of_declaration(code: str, position: int) -> int:
    """A template's head and attributes may stand before `__global__`."""
    return max(code.rfind(mark, 0, position) for mark in ";{}") + 1


def _is_only_indexed(array: re.Match[str], end: int) -> bool:
    code = array.string
    for use in re.compile(rf"(&\s*\(?\s*)?\b{array[1]}\b\s*").finditer(code, array.end(), end):
        position, indices = use.end(), 0
        while code[position] == "[":
            position, indices = _next_word(code, _end_of(code, position) + 1), indices + 1
        if use[1] or indices != array[2].count("["):
            return False
    return True


def _next_word(code: str, position: int) -> int:
    return position + len(code[position:]) - len(code[position:].lstrip())


def _end_of(code: str, opening: int) -> int:
    """The bracket that closes the one at `opening`."""
    depth, pair = 0, code[opening] + _BRACKETS[code[opening]]
    for mark in re.compile(f"[{re.escape(pair)}]").finditer(code, opening):
        depth += 1 if mark[0] == pair[0] else -1
        if depth == 0:
            return mark.start()
    return len(code) - 1


def _end_of_statement(code: str, start: int) -> int:
    """Its first semicolon outside brackets, or the end of its first block."""
    while mark := re.compile(r"[({;]").search(code, start):
        if mark[0] != "(":
            return mark.start() if mark[0] == ";" else _end_of(code, mark.start())
        start = _end_of(code, mark.start()) + 1
    return len(code)


def _items(code: str, opening: int) -> list[tuple[int, int]]:
    """The items between the round brackets that open there."""
    end, starts, position = _end_of(code, opening), [opening + 1], opening + 1
    while mark := re.compile(r"[({\[,]").search(code, position, end):
        position = mark.end() if mark[0] == "," else _end_of(code, mark.start()) + 1
        starts += [position] if mark[0] == "," else []
    return [*zip(starts, [*(start - 1 for start in starts[1:]), end], strict=True)]
