"""Clang's offload bundles, plain and compressed."""

import io
import struct
import zlib
from collections.abc import Iterator

from kernel_usage.model.errors import UsageError
from kernel_usage.readers.elf import Span, damaged

BUNDLE_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
COMPRESSED_MAGIC = b"CCOB"
MAX_BUNDLE_BYTES = 4 << 30

# By the header's version: the total size (from version 2 on), the unpacked size, and a hash.
_COMPRESSED_HEADERS = {1: "IQ", 2: "IIQ", 3: "QQQ"}
_ZLIB, _ZSTD = 0, 1
_ENTRY_HEADER = "QQQ"  # the content's offset and size, and the size of the id that follows
_BLOCK_BYTES = 1 << 16
_ALIGNMENT = 4096


def bundle_entries(span: Span) -> Iterator[tuple[str, Span]]:
    """Each entry's id and content, for all the bundles that follow one another in the span."""
    while span.size:
        if span.peek(len(COMPRESSED_MAGIC)) == COMPRESSED_MAGIC:
            unpacked, size = _decompress(span)
            entries, _ = _entries(Span.of(unpacked))
        else:
            entries, size = _entries(span)
        yield from entries
        # The next bundle is found by the recorded size, because a magic can recur in the data.
        span = _without_leading_zeros(span.part(size))


def _without_leading_zeros(span: Span) -> Span:
    while (block := span.peek(_ALIGNMENT)).startswith(b"\0"):
        span = span.part(len(block) - len(block.lstrip(b"\0")))
    return span


def _entries(bundle: Span) -> tuple[list[tuple[str, Span]], int]:
    """The entries of the plain bundle at the span's start, and how many bytes it takes."""
    if bundle.peek(len(BUNDLE_MAGIC)) != BUNDLE_MAGIC:
        raise UsageError("Its offload bundle is damaged or of an unknown form. Build it again.")
    (count,) = bundle.unpack("Q", len(BUNDLE_MAGIC))
    position = len(BUNDLE_MAGIC) + struct.calcsize("Q")
    entries, end = [], 0
    for _ in range(count):
        offset, size, id_size = bundle.unpack(_ENTRY_HEADER, position)
        if id_size == 0:
            raise damaged()
        position += struct.calcsize(_ENTRY_HEADER)
        name = bundle.read(position, id_size).decode(errors="replace")
        position += id_size
        entries.append((name, bundle.part(offset, size)))
        end = max(end, offset + size)
    if sum(entry.size for _, entry in entries) > end:  # they overlap
        raise damaged()
    return entries, max(end, position)


def _decompress(span: Span) -> tuple[bytes, int]:
    """The plain bundle in the compressed one at the span's start, and how many bytes that takes."""
    import zstandard  # slow to import, and only compressed bundles need it

    version, method = span.unpack("HH", len(COMPRESSED_MAGIC))
    if version not in _COMPRESSED_HEADERS or method not in (_ZLIB, _ZSTD):
        raise UsageError(
            f"Its bundle is compressed in version {version}, method {method}, which is not known. "
            "Build without --offload-compress."
        )
    header = f"4sHH{_COMPRESSED_HEADERS[version]}"
    *_, unpacked_size, _hash = span.unpack(header, 0)
    if unpacked_size > MAX_BUNDLE_BYTES:
        raise UsageError(f"A bundle unpacks to over {MAX_BUNDLE_BYTES >> 30} GiB; it is damaged.")

    # Version 1 does not record its packed size, so the stream is read until it ends by itself.
    is_zstd = method == _ZSTD
    inflater = zstandard.ZstdDecompressor().decompressobj() if is_zstd else zlib.decompressobj()
    position, unpacked = struct.calcsize(f"<{header}"), io.BytesIO()
    try:
        while not inflater.eof and unpacked.tell() <= unpacked_size:
            block = span.part(position).peek(_BLOCK_BYTES)
            if not block:
                raise damaged()
            unpacked.write(inflater.decompress(block))
            position += len(block)
    except (zlib.error, zstandard.ZstdError) as error:
        raise UsageError(f"A compressed bundle is damaged ({error}). Build it again.") from None
    if unpacked.tell() != unpacked_size:
        raise UsageError("A compressed bundle has the wrong size. Build or copy it again.")
    return unpacked.getvalue(), position - len(inflater.unused_data)
