"""Picks the reader for a file by what it holds, never by its name."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Evidence
from kernel_usage.parse.assembly import is_amd_assembly, parse_assembly
from kernel_usage.parse.remarks import arch_in_log_name, parse_remarks
from kernel_usage.parse.text import text_pieces
from kernel_usage.readers.binary import BINARY_MAGICS, read_binary
from kernel_usage.readers.cuda_listings import is_cuda_dump, is_ptx, parse_cuda_dump
from kernel_usage.readers.cuda_tools import read_cuda_binary, read_ptx
from kernel_usage.readers.ir import BITCODE_MAGIC, is_ir, read_ir
from kernel_usage.readers.listings import point_at_listing
from kernel_usage.readers.ptxas_log import PtxasLog
from kernel_usage.readers.request import NoKernelsError, ReadOptions
from kernel_usage.readers.saved_report import find_csv_header, read_csv_report, read_json_report

_CUDA_FATBIN_MAGIC = b"\x50\xed\x55\xba"
_OTHER_MAGICS = (
    b"PK\x03\x04",
    b"\xd0\xcf\x11\xe0",
    b"%PDF",
    b"\x89PNG",
    b"\xfd7zXZ",
    b"(\xb5/\xfd",
)
_SNIFFED = 1 << 14


def read_file(path: Path, request: ReadOptions) -> Evidence:
    with path.open("rb") as stream:
        start = stream.read(32)
        stream.seek(0)
        if start.startswith(BINARY_MAGICS):
            return request.narrow(read_binary(path, request))
        if start.startswith(_CUDA_FATBIN_MAGIC):
            return request.narrow(read_cuda_binary(path, request))
        if start.startswith(BITCODE_MAGIC):
            return read_ir(path, request)
        if start.startswith((*_OTHER_MAGICS, b"!<thin>")):
            raise NoKernelsError(
                "It is a picture, document, workbook or archive. Give a log, a CSV or JSON report, "
                "a binary, assembly or IR, unpacked or in gzip."
            )
        return _read_text(path, text_pieces(stream), request)


def _read_text(path: Path, pieces: Iterator[str], request: ReadOptions) -> Evidence:
    first = next(pieces, "")
    start, pieces = first[:_SNIFFED], itertools.chain([first], pieces)
    if _is_one_json_object(first):
        evidence = read_json_report("".join(pieces))
    elif header := find_csv_header(start):
        evidence = read_csv_report("".join(pieces), *header)
        request = replace(request, arch=request.arch or arch_in_log_name(path.name))
    elif "Function Name: " in first or "Compiling entry function" in first:
        return _read_log(path, pieces, request)
    elif is_amd_assembly(start):
        evidence = _read_assembly("".join(pieces))
    elif is_cuda_dump(start):
        evidence = Evidence(parse_cuda_dump("".join(pieces), request.arch))
    elif is_ptx(start):
        return request.narrow(read_ptx(path, request))
    elif is_ir(start):
        return read_ir(path, request)
    else:
        return _read_log(path, pieces, request)
    point_at_listing(str(path), evidence.kernels)
    return request.narrow(evidence)


def _is_one_json_object(text: str) -> bool:
    """A log may start with a line of JSON too, but then goes on outside it."""
    first_line, _, rest = text.strip().partition("\n")
    return first_line.startswith("{") and not (first_line.endswith("}") and rest)


def _read_assembly(text: str) -> Evidence:
    kernels = parse_assembly(text)
    if not kernels and ".amdhsa_kernel " in text:
        raise UsageError("The assembly has kernels but no metadata: it is cut off. Give it whole.")
    return Evidence(kernels)


def _read_log(path: Path, pieces: Iterator[str], request: ReadOptions) -> Evidence:
    """Both vendors' parsers see the log in one pass."""
    ptxas = PtxasLog()

    def shown_to_ptxas() -> Iterator[str]:
        for piece in pieces:
            ptxas.read(piece)
            yield piece

    wants_nvidia = (request.arch or "").startswith("sm_")
    amd_arch = None if wants_nvidia else request.arch or arch_in_log_name(path.name)
    amd = parse_remarks(shown_to_ptxas(), amd_arch)
    nvidia = ptxas.finish()
    if amd.kernels and nvidia.kernels and request.arch is None:
        raise UsageError("The log has AMD and NVIDIA kernels. Give `arch` to pick one kind.")
    if nvidia.kernels and (wants_nvidia or not amd.kernels):
        nvidia.gaps += amd.gaps
        return request.narrow(nvidia)
    return request.narrow(amd) if wants_nvidia else amd
