"""Picks the reader for a file by what it holds, never by its name."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from kernel_usage.model.kernel import Evidence
from kernel_usage.readers.allocation import account_for_descriptors
from kernel_usage.readers.input_file import InputFile
from kernel_usage.readers.registry import READERS, Reader
from kernel_usage.readers.request import ReadOptions
from kernel_usage.readers.triton import add_launch_figures
from kernel_usage.readers.unknown_files import read_unrecognised, refuse_packed_or_foreign

_CODE_READERS = [reader for reader in READERS if reader.is_code]


def read_file(path: Path, options: ReadOptions) -> Evidence:
    """The kernels in a file of any kind that we read."""
    file = InputFile(path)
    refuse_packed_or_foreign(file)
    evidence = _ask_readers(file, options, READERS, search_all=True)
    return evidence or read_unrecognised(file, options)


def read_code_file(path: Path, options: ReadOptions, search_all: bool) -> Evidence | None:
    """The kernels in a binary or listing, or None for any other file, such as a log or report.

    Without `search_all`, text has to show its kind within its first piece.
    """
    file = InputFile(path)
    refuse_packed_or_foreign(file)
    return _ask_readers(file, options, _CODE_READERS, search_all)


def _ask_readers(
    file: InputFile, options: ReadOptions, readers: Sequence[Reader], search_all: bool
) -> Evidence | None:
    for reader in _suspects(file, readers, search_all):
        evidence = reader.load()(file, options)
        if evidence is not None:
            if not reader.applies_arch_itself:
                options.narrow(evidence)
            account_for_descriptors(evidence)
            add_launch_figures(file.path, evidence)
            return evidence
    return None


def _suspects(file: InputFile, readers: Sequence[Reader], search_all: bool) -> Iterator[Reader]:
    """Each reader whose magic or signs the file shows, once. It reads only as far as it must."""
    yield from (reader for reader in readers if file.first_bytes.startswith(reader.magics))
    if not search_all and file.is_binary_data:
        return
    start = file.start.lower()
    for reader in readers:
        if any(sign in start for sign in reader.start_signs):
            yield reader
    waiting = [reader for reader in readers if reader.signs]
    for piece in file.pieces() if search_all else [file.first_piece]:
        text = piece.lower()
        for reader in list(waiting):
            if any(sign in text for sign in reader.signs):
                waiting.remove(reader)
                yield reader
