"""Finds out what a HIP command really does, from the steps that the driver lists for it."""

from __future__ import annotations

import os
import re
import tempfile
from pathlib import Path
from typing import Iterator, Sequence

from kernel_usage.files import digest_of
from kernel_usage.model.compiling import Roots
from kernel_usage.worker.toolchains.driver_jobs import Job, list_jobs
from kernel_usage.worker.toolchains.toolchain import Invocation

_INCLUDE_FOLDER_FLAG = re.compile(r"-(I|iquote|idirafter|(c-|cxx-|internal-(externc-)?)?isystem)")
_LARGEST_HASHED = 4 << 20
# The driver derives the id from the command's paths, and it names only symbols.
_UNIT_ID = "-cuid="


def examine_command(command: Sequence[str], folder: str, roots: Roots) -> Invocation:
    """`command` is the real one, for host and device, without its source."""
    with tempfile.TemporaryDirectory() as temporary:
        whole = [*command, "-c", os.devnull, "-o", os.path.join(temporary, "unit.o")]
        jobs, outcome = list_jobs(whole, folder, temporary)
    device = next((job for job in jobs if job.is_device_compile), None)
    if device is None:
        # The compile will fail too, and say why.
        return Invocation(digest_of(outcome.output), (), False, False)
    words = [
        word
        for job in jobs
        for word in ([] if job.is_host_compile else job.words)
        if temporary not in word and not word.startswith(_UNIT_ID)
    ]
    portable, files = [*map(roots.portable, words)], [*_named_files(words, folder)]
    makes_bitcode = "-emit-llvm-bc" in device.words
    is_relocatable = "-fgpu-rdc" in device.words
    return Invocation(
        digest_of([portable, files]),
        tuple(_include_folders(device, folder)),
        links_each_unit=makes_bitcode and not is_relocatable,
        links_whole_program=is_relocatable,
        fingerprint_anywhere=digest_of([portable, [content for content, _ in files]]),
    )


def _named_files(words: Sequence[str], folder: str) -> Iterator[tuple[str, int]]:
    """The state of each file that the steps name: the programs, device libraries and profiles.

    That is the digest of a small file, and the size and the time of a large one.
    """
    for word in dict.fromkeys(words):
        path = Path(folder, word.rpartition("=")[2])
        if "/" in word and os.path.isfile(path):
            status = path.stat()
            if status.st_size <= _LARGEST_HASHED:
                yield digest_of(path.read_bytes()), 0
            else:
                yield str(status.st_size), status.st_mtime_ns


def _include_folders(job: Job, folder: str) -> Iterator[str]:
    for word, following in zip(job.words, job.words[1:]):
        flag = _INCLUDE_FOLDER_FLAG.match(word)
        if flag:
            yield os.path.join(folder, word[flag.end() :] or following)
