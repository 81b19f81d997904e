"""Says what a file is, and what to do instead, when no reader takes it."""

import re
import zlib

from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Evidence
from kernel_usage.readers.build_log import read_log
from kernel_usage.readers.input_file import InputFile
from kernel_usage.readers.registry import READERS
from kernel_usage.readers.request import NoKernelsError, ReadOptions

_DOCUMENT_MAGICS = (b"\xd0\xcf\x11\xe0", b"%PDF", b"\x89PNG", b"\xff\xd8\xff", b"GIF8")
_PACKED_MAGICS = (b"PK\x03\x04", b"\xfd7zXZ", b"(\xb5/\xfd", b"BZh9", b"7z\xbc\xaf", b"KPAK")
_TAR_MAGIC, _TAR_MAGIC_OFFSET = b"ustar", 257
_THIN_ARCHIVE_MAGIC = b"!<thin>"
_SOURCE_SUFFIXES = (".cpp", ".cc", ".cxx", ".c", ".hip", ".cu", ".hpp", ".h", ".cuh", ".cl")
_SOURCE_LINE = r'(?m)^(?:#include [<"]|#pragma once|(?:extern "C" )?__global__ )'
_BUILD_OUTPUT = (
    r"\[\d+/\d+[^\]\n]{0,40}\] |\[ *\d+%\] |\b(?:warning|error|remark|note): |^-- "
    r"|\b(?:ninja|g?make(?:\[\d+\])?):|\b(?:cmake|clang|hipcc|nvcc|ptxas|ccache)\b"
)


def refuse_packed_or_foreign(file: InputFile) -> None:
    """Stops at formats that must not be taken for text."""
    if file.first_bytes.startswith(_DOCUMENT_MAGICS):
        raise NoKernelsError(f"It is a picture, document or workbook. {_what_can_be_read()}")
    if _is_packed(file):
        raise UsageError(
            "It is a packed archive, binary or workbook. Unpack it, or save it as CSV. Only text "
            "in gzip is read as it is."
        )
    if file.first_bytes.startswith(_THIN_ARCHIVE_MAGIC):
        raise UsageError("It is a thin archive, which only names its objects. Give their folder.")


def read_unrecognised(file: InputFile, options: ReadOptions) -> Evidence:
    """Reads it as a build log without kernels if it looks like one, and otherwise refuses it."""
    is_build_output = re.search(_BUILD_OUTPUT, file.first_piece, re.MULTILINE | re.IGNORECASE)
    looks_like_source = re.search(_SOURCE_LINE, file.start) and not is_build_output
    if file.path.suffix in _SOURCE_SUFFIXES or looks_like_source:
        raise NoKernelsError(
            "It is source code, which has no figures until it is compiled. Give it to `analyze`."
        )
    evidence = read_log(file, options)
    is_empty = not file.first_piece.strip()
    if evidence.kernels or evidence.gaps or evidence.notes or is_build_output or is_empty:
        return evidence
    raise NoKernelsError(f"It is not a kind of file that we know. {_what_can_be_read()}")


def _is_packed(file: InputFile) -> bool:
    if file.first_bytes.startswith(_PACKED_MAGICS):
        return True
    if not file.is_gzip:
        return file.first_bytes.startswith(_TAR_MAGIC, _TAR_MAGIC_OFFSET)
    try:
        inner = zlib.decompressobj(wbits=31).decompress(file.first_bytes, _TAR_MAGIC_OFFSET * 2)
    except zlib.error:
        return False  # reading its text will say that it is damaged
    binary_magics = tuple(magic for reader in READERS for magic in reader.magics)
    return inner.startswith(binary_magics) or inner.startswith(_TAR_MAGIC, _TAR_MAGIC_OFFSET)


def _what_can_be_read() -> str:
    kinds = dict.fromkeys(reader.reads for reader in READERS)
    return f"We read: {'; '.join(kinds)}; and folders of binaries, assembly or IR."
