"""Gives each instruction of AMD assembly the chain of inlined calls that it came from.

A `.loc` names only the innermost line. The calls around it are in the debug information, which
LLVM writes into the same file with a comment on every field.
"""

from __future__ import annotations

import os
import re
from typing import Iterator, Mapping, NamedTuple

from kernel_usage.isa.amd import Function

_FILE = re.compile(r'\.file\s+(\d+)\s+(?:"([^"\n]*)"[ \t]+)?"([^"\n]*)"(?: md5 0x(\w+))?')
_ENTRY = re.compile(r"; Abbrev \[\d+\] 0x(\w+):0x(\w+) DW_TAG_(\w+)")
_FIELD = re.compile(r"\n\t\.\w+\t([^\n]*); DW_AT_(high_pc|ranges|call_file|call_line)\b")
_RANGE_LIST = re.compile(r"\n\.Ldebug_ranges(\d+):((?:\n\t\.(?!section|text).*)*)")
_RANGE_BOUND = re.compile(r"\s(\.L\w+)(?:-(\.L\w+))?(.*)")
_FUNCTION_START = ".Lfunc_begin"
_FUNCTION_END = ".Lfunc_end"


class Stack(NamedTuple):
    """Where an instruction comes from. Each place is `file:line`."""

    calls: tuple[str, ...] = ()  # the outermost first
    line: str | None = None  # None if the compiler merged several lines, or made the code up

    @property
    def frames(self) -> tuple[str, ...]:
        """The calls and then the line."""
        return (*self.calls, self.line) if self.line else self.calls


class SourceFile(NamedTuple):
    """A file that line tables refer to."""

    path: str
    md5: str  # empty before DWARF 5


def numbered_files(assembly: str) -> dict[str, SourceFile]:
    """Paths that the compiler gave from its working folder are made whole, if it names that."""
    entries = _FILE.findall(assembly)
    working_folder = next((folder for number, folder, _, _ in entries if number == "0"), "")
    return {
        number: SourceFile(os.path.normpath(os.path.join(working_folder, folder, name)), md5)
        for number, folder, name, md5 in entries
    }


class InlinedCalls:
    """The debug information of one assembly file."""

    def __init__(self, assembly: str, files: Mapping[str, str]) -> None:
        self._text = assembly[max(assembly.find("\t.section\t.debug_"), 0) :]
        self._files = files
        self._range_lists = {int(n): entries for n, entries in _RANGE_LIST.findall(self._text)}

    def stacks(self, function: Function) -> list[Stack]:
        """One for each instruction. Without debug information, they have no calls."""
        size = len(function.instructions)
        if not self._files:
            return [Stack()] * size
        calls_at: list[tuple[str, ...]] = [()] * (size + 1)
        for calls, start_label, end_label in self._ranges(function):
            start = function.marks.labels.get(start_label, [size])[0]
            end = function.marks.labels.get(end_label, [size])[0]
            calls_at[start:end] = [calls] * (end - start)
        # Spills and copies have no place of their own, and take that of the code before them.
        stacks: list[Stack] = []
        stack = Stack()
        for index, (number, line) in function.marks.lines.items():
            stacks += [stack] * (index - len(stacks))
            # Line 0 marks code that the compiler made up.
            place = None if line == "0" else f"{self._files.get(number, '?')}:{line}"
            stack = Stack(calls_at[index], place)
        return stacks + [stack] * (size - len(stacks))

    def _ranges(self, function: Function) -> Iterator[tuple[tuple[str, ...], str, str]]:
        """Each stretch of inlined code with its calls and its two labels, the outer ones first."""
        text = self._entries_of(function)
        entries = list(_ENTRY.finditer(text))
        ends = [*(entry.start() for entry in entries[1:]), len(text)]
        enclosing: list[tuple[int, tuple[str, ...]]] = []  # where each ends, and its calls
        for entry, end in zip(entries, ends):
            if entry[3] != "inlined_subroutine":
                continue
            offset = int(entry[1], 16)
            while enclosing and enclosing[-1][0] <= offset:
                enclosing.pop()
            fields = {
                name: value.rstrip() for value, name in _FIELD.findall(text, entry.end(), end)
            }
            calls = enclosing[-1][1] if enclosing else ()
            if line := _number(fields.get("call_line", "0")):
                file = self._files.get(str(_number(fields.get("call_file", "0"))), "?")
                calls = (*calls, f"{file}:{line}")
            enclosing.append((offset + int(entry[2], 16), calls))
            for start_label, end_label in self._bounds(fields):
                yield calls, start_label, end_label

    def _entries_of(self, function: Function) -> str:
        """The text from the function's own entry up to that of the next function."""
        label = next((one for one in function.marks.labels if one.startswith(_FUNCTION_START)), "")
        number = label[len(_FUNCTION_START) :]
        length = re.compile(rf"{_FUNCTION_END}{re.escape(number)}-\S+ +; DW_AT_high_pc")
        # If it is the file's only function, the entry of the whole unit has that length too.
        starts = [found.end() for found in length.finditer(self._text)]
        if not label or not starts:
            return ""
        end = self._text.find("DW_TAG_subprogram", starts[-1])
        return self._text[starts[-1] : end if end >= 0 else None]

    def _bounds(self, fields: Mapping[str, str]) -> list[tuple[str, str]]:
        if "high_pc" in fields:
            end, _, start = fields["high_pc"].partition("-")
            return [(start, end)]
        if "ranges" not in fields:
            return []
        # DWARF 4 names the list's label, and DWARF 5 its number.
        entries = self._range_lists.get(_number(fields["ranges"].rpartition("_ranges")[2]), "")
        labels = []
        for label, minus, comment in _RANGE_BOUND.findall(entries):
            if "length" in comment:
                labels += [minus, label]
            elif "base address" not in comment:
                labels.append(label)
        return list(zip(labels[::2], labels[1::2]))


def _number(text: str) -> int:
    """A field's value. A ULEB128 of several bytes is written as a string. 0 if it is neither."""
    if text.startswith('"'):
        data = text[1:-1].encode("ascii", "replace").decode("unicode_escape", "replace")
        return sum((ord(byte) & 0x7F) << 7 * place for place, byte in enumerate(data))
    return int(text) if text.isdecimal() else 0
