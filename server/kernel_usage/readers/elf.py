"""Just enough of ELF and `ar` to find GPU code, reading only the bytes that are asked for.

pyelftools takes 35 times as long for the notes and symbols of a code object with 200 kernels, and
one library has thousands of code objects.
"""

import io
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

from kernel_usage.model.errors import UsageError
from kernel_usage.model.gpus import round_up
from kernel_usage.readers.request import NoKernelsError

ELF_MAGIC = b"\x7fELF"
ARCHIVE_MAGIC = b"!<arch>\n"
AMDGPU, CUDA = 224, 190  # values of the header's machine field

_64_BIT_LITTLE_ENDIAN = b"\x02\x01"
_RELOCATABLE = 1
_FILE_HEADER = "8xB7xHH20xQI8xHH"
_SECTION_HEADER = struct.Struct("<II8xQQQI20x")
_SYMBOL = struct.Struct("<IBxHQ8x")
_SIZED_SYMBOL = struct.Struct("<IBxHQQ")
_FUNCTION_SYMBOL = 2
_SYMBOL_TABLE, _NOTE_SECTION, _DYNAMIC_SYMBOL_TABLE = 2, 7, 11
_INDEX_IS_ELSEWHERE = 0xFFFF
_RESERVED_INDICES = 0xFF00
_NOTE_HEADER_BYTES = 12
_MEMBER_HEADER_BYTES = 60


def damaged() -> UsageError:
    """The error for a file whose sizes and offsets do not fit together."""
    return UsageError("It is truncated or damaged. Build or copy it again.")


@dataclass(frozen=True)
class Span:
    """A stretch of a file. Reading past its end means that the file was cut."""

    file: IO[bytes]
    start: int
    size: int

    @classmethod
    def of(cls, data: bytes) -> "Span":
        return cls(io.BytesIO(data), 0, len(data))

    def part(self, offset: int, size: int | None = None) -> "Span":
        """The stretch of `size` bytes at `offset`, or all from there on."""
        size = self.size - offset if size is None else size
        if offset < 0 or size < 0 or offset + size > self.size:
            raise damaged()
        return Span(self.file, self.start + offset, size)

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        part = self.part(offset, size)
        self.file.seek(part.start)
        return self.file.read(part.size)

    def peek(self, size: int) -> bytes:
        """The first `size` bytes, or fewer if the span is shorter."""
        return self.read(0, min(size, self.size))

    def unpack(self, layout: str, offset: int) -> tuple[Any, ...]:
        """The little-endian fields at `offset`, in the notation of `struct`."""
        return struct.unpack(f"<{layout}", self.read(offset, struct.calcsize(f"<{layout}")))


class Section(NamedTuple):
    """A section's header."""

    name: str
    kind: int
    address: int
    offset: int
    size: int
    link: int  # for a symbol table, the index of the section with its names


class Extent(NamedTuple):
    """Where a function's code is: in which section, and from which address up to which."""

    section: str
    start: int
    stop: int


class Elf:
    """An ELF file's header and its table of sections."""

    def __init__(self, span: Span) -> None:
        if span.read(4, 2) != _64_BIT_LITTLE_ENDIAN:
            raise NoKernelsError("It is no 64-bit little-endian ELF file, so it has no GPU code.")
        self._span = span
        self._contents: dict[int, bytes] = {}
        header = span.unpack(_FILE_HEADER, 0)
        self.abi_version, file_type, self.machine, table, self.flags, count, names_index = header
        self.is_relocatable: bool = file_type == _RELOCATABLE
        self.sections = self._read_sections(table, count, names_index) if table else []

    def named(self, name: str) -> list[Span]:
        """The content of each section of this name."""
        return [self._span.part(s.offset, s.size) for s in self.sections if s.name == name]

    def notes(self, owner: bytes, kind: int) -> Iterator[bytes]:
        for section in self.sections:
            if section.kind == _NOTE_SECTION:
                yield from _notes(self._span.part(section.offset, section.size), owner, kind)

    def symbol_starts(self, kind: int, size: int, suffix: bytes = b"") -> dict[str, bytes]:
        """The first `size` bytes of each defined symbol of this type and suffix, by its name.

        In a linked file, only the exported symbols are looked at.
        """
        tables = {section.kind: section for section in self.sections}
        table = tables.get(_DYNAMIC_SYMBOL_TABLE) or tables.get(_SYMBOL_TABLE)
        if table is None:
            return {}
        names = self._content(table.link)
        entries = self._span.read(table.offset, table.size - table.size % _SYMBOL.size)
        starts = {}
        for name_offset, info, section, address in _SYMBOL.iter_unpack(entries):
            if info & 0xF != kind or not 0 < section < _RESERVED_INDICES:
                continue
            name = names[name_offset : names.find(b"\0", name_offset)]
            if name.endswith(suffix):
                content = self._content(section)
                offset = address - self.sections[section].address
                if not 0 <= offset <= len(content) - size:
                    raise damaged()
                starts[name.decode(errors="replace")] = content[offset : offset + size]
        return starts

    def content(self) -> bytes:
        return self._span.read()

    def function_extent(self, symbol: str) -> Extent | None:
        """None if the file defines no such function. One without a size ends at the next."""
        functions = {}
        for table in self.sections:
            if table.kind in (_SYMBOL_TABLE, _DYNAMIC_SYMBOL_TABLE):
                names = self._content(table.link)
                entries = self._span.read(table.offset, table.size - table.size % _SYMBOL.size)
                for offset, info, section, address, size in _SIZED_SYMBOL.iter_unpack(entries):
                    if info & 0xF == _FUNCTION_SYMBOL and 0 < section < len(self.sections):
                        name = names[offset : names.find(b"\0", offset)].decode(errors="replace")
                        functions[name] = (self.sections[section], address, size)
        if symbol not in functions:
            return None
        home, start, size = functions[symbol]
        later = [at for section, at, _ in functions.values() if section is home and at > start]
        stop = start + size if size else min(later, default=home.address + home.size)
        return Extent(home.name, start, stop)

    def _content(self, index: int) -> bytes:
        if index not in self._contents:
            if index >= len(self.sections):
                raise damaged()
            section = self.sections[index]
            self._contents[index] = self._span.read(section.offset, section.size)
        return self._contents[index]

    def _read_sections(self, table: int, count: int, names_index: int) -> list[Section]:
        # With 65,280 sections or more, the first section's header holds these two numbers.
        large_count, large_index = self._span.unpack("QI", table + 32)
        count = count or large_count
        if names_index == _INDEX_IS_ELSEWHERE:
            names_index = large_index
        headers = self._span.read(table, count * _SECTION_HEADER.size)
        names_place = self._span.unpack("QQ", table + names_index * _SECTION_HEADER.size + 24)
        names = self._span.read(*names_place)
        return [
            Section(names[name : names.find(b"\0", name)].decode(errors="replace"), *fields)
            for name, *fields in _SECTION_HEADER.iter_unpack(headers)
        ]


def _notes(section: Span, owner: bytes, kind: int) -> Iterator[bytes]:
    position = 0
    while position + _NOTE_HEADER_BYTES <= section.size:
        owner_size, size, note_kind = section.unpack("III", position)
        owner_start = position + _NOTE_HEADER_BYTES
        content_start = owner_start + round_up(owner_size, 4)
        if note_kind == kind and section.read(owner_start, owner_size) == owner + b"\0":
            yield section.read(content_start, size)
        position = content_start + round_up(size, 4)


def archive_members(archive: Span) -> Iterator[tuple[str, Span]]:
    """The name and content of each member of an `ar` archive."""
    position, long_names = len(ARCHIVE_MAGIC), b""
    while position < archive.size:
        header = archive.read(position, _MEMBER_HEADER_BYTES)
        name, size = header[:16].rstrip(), header[48:58].strip()
        if not size.isdigit():
            raise damaged()
        member = archive.part(position + _MEMBER_HEADER_BYTES, int(size))
        position += _MEMBER_HEADER_BYTES + round_up(member.size, 2)
        if name == b"//":  # GNU's table of the names that are too long for a header
            long_names = member.read()
            continue
        if name[:1] == b"/" and name[1:].isdigit():
            name = long_names[int(name[1:]) :].partition(b"\n")[0]
        elif name[:3] == b"#1/" and name[3:].isdigit():  # BSD puts a long name before the content
            name_size = int(name[3:])
            name, member = member.read(0, name_size).rstrip(b"\0"), member.part(name_size)
        yield name.rstrip(b"/").decode(errors="replace"), member
