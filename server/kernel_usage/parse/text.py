"""Bytes as people save them, to text in pieces of whole lines."""

from __future__ import annotations

import codecs
import itertools
import json
import re
import zlib
from pathlib import Path
from typing import IO, Iterator

from kernel_usage.model.errors import UsageError

PIECE_BYTES = 1 << 20
MAX_LINE_CHARACTERS = 16 << 20
MAX_UNPACKED_BYTES = 16 << 30
MAX_GZIP_RATIO = 500  # real logs reach about 100, and gzip cannot pass 1,032

_UNPACKED_AT_ANY_RATIO = 64 << 20
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def text_pieces(stream: IO[bytes]) -> Iterator[str]:
    """Pieces that end at a line end (but for the last), with LF line ends and no colours."""
    rest = ""
    for text in text_blocks(stream):
        text = rest + text
        # A CR at the very end may be the first half of a CRLF.
        end = max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1
        rest = text[end:]
        if len(rest) > MAX_LINE_CHARACTERS:
            raise UsageError(
                f"A line is longer than {MAX_LINE_CHARACTERS >> 20} MiB, so this is no compiler "
                "output. Check that it is the file you meant."
            )
        if end:
            yield plain_text(text[:end])
    if rest:
        yield plain_text(rest)


def text_blocks(stream: IO[bytes]) -> Iterator[str]:
    """The text as it is, cut anywhere, so that a line may be of any length."""
    return _decoded(_unpacked(stream))


def read_text(path: Path) -> str:
    """A whole file, as `text_pieces` gives it."""
    with path.open("rb") as stream:
        return "".join(text_pieces(stream))


def plain_text(text: str) -> str:
    """The text with LF line ends and without colours. A terminal turns CRLF into CRCRLF."""
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return _COLOUR.sub("", text) if "\x1b" in text else text


def _unpacked(stream: IO[bytes]) -> Iterator[bytes]:
    blocks = iter(lambda: stream.read(PIECE_BYTES), b"")
    first = next(blocks, b"")
    everything = itertools.chain([first], blocks)
    return _gunzipped(everything) if first.startswith(b"\x1f\x8b") else everything


def _gunzipped(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Unlike the gzip module, this counts what it unpacks, and so can refuse a bomb early."""
    inflater = zlib.decompressobj(wbits=31)
    packed = unpacked = 0
    for block in blocks:
        while block:
            if inflater.eof:  # `cat a.gz b.gz` is a valid file of two members
                inflater = zlib.decompressobj(wbits=31)
            try:
                data = inflater.decompress(block, PIECE_BYTES)
            except zlib.error as error:
                raise UsageError(f"The gzip data is damaged ({error}). Copy it again.") from None
            rest = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            packed += len(block) - len(rest)
            unpacked += len(data)
            _check_growth(packed, unpacked)
            block = rest
            yield data
    yield inflater.flush()
    if not inflater.eof:
        raise UsageError("The gzip data is cut off. Copy it again, or pipe it in through zcat.")


def _check_growth(packed: int, unpacked: int) -> None:
    if unpacked > min(MAX_UNPACKED_BYTES, _UNPACKED_AT_ANY_RATIO + MAX_GZIP_RATIO * packed):
        raise UsageError(
            f"The gzip data unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB or over "
            f"{MAX_GZIP_RATIO} times its size. If it is a real log, unpack it first."
        )


def _decoded(blocks: Iterator[bytes]) -> Iterator[str]:
    first = next(blocks, b"")
    # It knows UTF-8 and UTF-16, which PowerShell saves, each with and without its mark.
    decoder = codecs.getincrementaldecoder(json.detect_encoding(first))(errors="replace")
    for block in itertools.chain([first], blocks):
        yield decoder.decode(block)
    yield decoder.decode(b"", final=True)
