"""Clang's offload bundles, plain and compressed."""

import io
import struct
import zlib
from collections.abc import Iterator

from kernel_usage.model.errors import UsageError
from kernel_usage.readers.elf import Span

BUNDLE_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
COMPRESSED_MAGIC = b"CCOB"
MAX_BUNDLE_BYTES = 4 << 30
_SIZE_FIELDS = {1: "I", 2: "II", 3: "QQ"}  # the total size, from version 2, and the raw size
_BLOCK = 1 << 16


def bundle_entries(span: Span) -> Iterator[tuple[str, Span]]:
    """Each entry's id and content, for all the bundles that follow one another in the span."""
    while span.size:
        if span.peek(4) == COMPRESSED_MAGIC:
            raw, size = _decompress(span)
            yield from _entries(Span.of(raw))[0]
        else:
            entries, size = _entries(span)
            yield from entries
        # By the recorded size, never by searching: a magic can recur in the data.
        span = span.part(size)
        while (block := span.peek(4096)).startswith(b"\0"):
            span = span.part(len(block) - len(block.lstrip(b"\0")))


def _entries(bundle: Span) -> tuple[list[tuple[str, Span]], int]:
    if bundle.peek(len(BUNDLE_MAGIC)) != BUNDLE_MAGIC:
        raise UsageError("Its offload bundle is damaged or of an unknown form. Build it again.")
    (count,) = bundle.unpack("Q", len(BUNDLE_MAGIC))
    entries, position, end = [], len(BUNDLE_MAGIC) + 8, 0
    for _ in range(count):
        offset, size, id_size = bundle.unpack("QQQ", position)
        name = bundle.read(position + 24, id_size or -1).decode(errors="replace")
        entries.append((name, bundle.part(offset, size)))
        position += 24 + id_size
        end = max(end, offset + size)
    return entries, max(end, position)


def _decompress(span: Span) -> tuple[bytes, int]:
    """The bundle, and how many bytes of the span it took."""
    import zstandard  # slow to import, and only compressed bundles need it

    version, method = span.unpack("HH", 4)
    if version not in _SIZE_FIELDS or method not in (0, 1):
        raise UsageError(
            f"Its bundle is compressed in version {version}, method {method}, which is not known. "
            "Build without --offload-compress."
        )
    raw_size = span.unpack(_SIZE_FIELDS[version], 8)[-1]
    if raw_size > MAX_BUNDLE_BYTES:
        raise UsageError(f"A bundle unpacks to over {MAX_BUNDLE_BYTES >> 30} GiB; it is damaged.")
    position = 8 + struct.calcsize(_SIZE_FIELDS[version]) + 8
    inflater = zstandard.ZstdDecompressor().decompressobj() if method else zlib.decompressobj()
    raw = io.BytesIO()
    try:
        while not inflater.eof and raw.tell() <= raw_size:
            block = span.read(position, min(_BLOCK, span.size - position) or 1)
            raw.write(inflater.decompress(block))
            position += len(block)
    except (zlib.error, zstandard.ZstdError) as error:
        raise UsageError(f"A compressed bundle is damaged ({error}). Build it again.") from None
    if raw.tell() != raw_size:
        raise UsageError("A compressed bundle has the wrong size. Build or copy it again.")
    return raw.getvalue(), position - len(inflater.unused_data)
