"""A file as readers see it."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from kernel_usage.parse.text import plain_text, text_blocks, text_pieces

_MAGIC_BYTES = 1024
_START_CHARACTERS = 1 << 14


class InputFile:
    """Gives a file's text unpacked, decoded and without colours, as often as it is asked for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as stream:
            self.first_bytes = stream.read(_MAGIC_BYTES)

    def pieces(self) -> Iterator[str]:
        """The text in pieces of whole lines, for files that may not fit into memory."""
        with self.path.open("rb") as stream:
            yield from text_pieces(stream)

    def blocks(self) -> Iterator[str]:
        """The text cut anywhere, for files that may be one endless line."""
        with self.path.open("rb") as stream:
            yield from text_blocks(stream)

    def lines(self) -> Iterator[str]:
        """The text line by line, each with its line end."""
        for piece in self.pieces():
            *whole_lines, unfinished = piece.split("\n")
            yield from (f"{line}\n" for line in whole_lines)
            if unfinished:
                yield unfinished

    def text(self) -> str:
        return "".join(self.pieces())

    @cached_property
    def first_piece(self) -> str:
        """About the first megabyte of the text."""
        return next(self.pieces(), "")

    @cached_property
    def start(self) -> str:
        """The first 16 KiB of the text."""
        return plain_text(next(self.blocks(), ""))[:_START_CHARACTERS]

    @property
    def is_binary_data(self) -> bool:
        """Whether it is no text in any encoding. UTF-16 has zero bytes, but not three in a row."""
        return b"\0\0\0" in self.first_bytes and not self.is_gzip

    @property
    def is_gzip(self) -> bool:
        """Whether it is packed with gzip, which only its text is read through."""
        return self.first_bytes.startswith(b"\x1f\x8b")
