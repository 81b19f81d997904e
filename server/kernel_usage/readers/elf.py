"""Just enough of ELF and `ar` to find GPU code, reading only the bytes that are asked for."""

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
AMDGPU, CUDA = 224, 190
_NOTE_SECTION = 7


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
        size = self.size - offset if size is None else size
        if size < 0 or offset + size > self.size:
            raise UsageError("It is truncated or damaged. Build or copy it again.")
        return Span(self.file, self.start + offset, size)

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        part = self.part(offset, size)
        self.file.seek(part.start)
        return self.file.read(part.size)

    def peek(self, size: int) -> bytes:
        return self.read(0, min(size, self.size))

    def unpack(self, layout: str, offset: int) -> tuple[Any, ...]:
        return struct.unpack(f"<{layout}", self.read(offset, struct.calcsize(f"<{layout}")))


class Section(NamedTuple):
    name: str
    kind: int
    offset: int
    size: int


class Elf:
    def __init__(self, span: Span) -> None:
        if span.read(4, 2) != b"\x02\x01":
            raise NoKernelsError(
                "It is not a 64-bit little-endian ELF file, so it has no GPU code."
            )
        self._span = span
        (self.machine,) = span.unpack("H", 18)
        (table,) = span.unpack("Q", 40)
        count, names_index = span.unpack("HH", 60)
        self.sections: list[Section] = []
        if not table:
            return
        # With 65,280 sections or more, the first header holds these two numbers.
        real_count, real_index = span.unpack("QI", table + 32)
        count, names_index = (
            count or real_count,
            real_index if names_index == 0xFFFF else names_index,
        )
        headers = list(struct.iter_unpack("<II16xQQ24x", span.read(table, count * 64)))
        names = span.read(*span.unpack("QQ", table + names_index * 64 + 24))
        for name, kind, offset, size in headers:
            text = names[name : names.find(b"\0", name)].decode(errors="replace")
            self.sections.append(Section(text, kind, offset, size))

    def named(self, name: str) -> list[Span]:
        return [self._span.part(s.offset, s.size) for s in self.sections if s.name == name]

    def notes(self, owner: bytes, kind: int) -> Iterator[bytes]:
        for section in (section for section in self.sections if section.kind == _NOTE_SECTION):
            notes, position = self._span.part(section.offset, section.size), 0
            while position + 12 <= notes.size:
                owner_size, size, note_kind = notes.unpack("III", position)
                content = position + 12 + round_up(owner_size, 4)
                if note_kind == kind and notes.read(position + 12, owner_size) == owner + b"\0":
                    yield notes.read(content, size)
                position = content + round_up(size, 4)


def archive_members(archive: Span) -> Iterator[tuple[str, Span]]:
    position, long_names = len(ARCHIVE_MAGIC), b""
    while position < archive.size:
        header = archive.read(position, 60)
        name, size = header[:16].rstrip(), header[48:58].strip()
        member = archive.part(position + 60, int(size) if size.isdigit() else -1)
        position += 60 + round_up(member.size, 2)
        if name == b"//":
            long_names = member.read()
        elif name[:1] == b"/" and name[1:].isdigit():
            name = long_names[int(name[1:]) :].partition(b"\n")[0]
        yield name.rstrip(b"/").decode(errors="replace"), member
