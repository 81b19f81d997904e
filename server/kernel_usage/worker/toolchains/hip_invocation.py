"""Finds out what a HIP command really does, from the steps that the driver lists for it."""

from __future__ import annotations

import os
import re
import tempfile
from pathlib import Path
from typing import Iterator, Sequence

from kernel_usage.files import digest_of, digest_of_file
from kernel_usage.model.compiling import Roots
from kernel_usage.worker.toolchains.driver_jobs import Job, list_jobs
from kernel_usage.worker.toolchains.hip_command import without_macros
from kernel_usage.worker.toolchains.toolchain import Invocation
from kernel_usage.worker.watching.inputs import Watch
from kernel_usage.worker.watching.memory import StepMemory
from kernel_usage.worker.watching.tracer import Access

_INCLUDE_FOLDER_FLAG = re.compile(r"-(I|iquote|idirafter|(c-|cxx-|internal-(externc-)?)?isystem)")
_LARGEST_HASHED = 4 << 20
# The driver derives the id from the command's paths, and it names only symbols.
_UNIT_ID = "-cuid="


def examine_wrapped_command(
    command: Sequence[str], source: str, folder: str, roots: Roots, memory: StepMemory | None
) -> Invocation:
    """A wrapper may treat each source in its own way, and do more than the steps show.

    So it is asked for each unit, and what it reads meanwhile counts as a part of the command.
    """
    step = [command, source, folder]
    if memory and not isinstance(recalled := memory.recall(step), str):
        return Invocation._make(tuple(v) if isinstance(v, list) else v for v in recalled.outcome)
    watch = Watch()
    invocation = examine_command(command, folder, roots, source, watch)
    inputs = watch.inputs()
    files = {path: digest for path, digest in inputs.users_files.items() if path != source}
    contents = sorted((roots.portable(path), digest) for path, digest in files.items())
    unseen = [inputs.obstacle, *map(digest_of_file, command[:2])] if inputs.obstacle else None
    fingerprint = digest_of([invocation.fingerprint, contents, unseen])
    invocation = invocation._replace(fingerprint=fingerprint, wrapper_files=tuple(files))
    if memory and invocation.options:
        memory.keep(step, inputs, invocation)
    return invocation


def examine_command(
    command: Sequence[str],
    folder: str,
    roots: Roots,
    source: str = os.devnull,
    watch: Watch | None = None,
) -> Invocation:
    """`command` is the real one, for host and device, without its source."""
    with tempfile.TemporaryDirectory() as temporary:
        whole = [*command, "-o", os.path.join(temporary, "unit.o"), "-c", source]
        jobs, outcome = list_jobs(whole, folder, temporary, watch)
    device = next((job for job in jobs if job.is_device_compile), None)
    if device is None:
        # The compile will fail too, and say why.
        return Invocation(digest_of(outcome.output), (), False, False)
    words = [
        word
        for job in jobs
        for word in ([] if job.is_host_compile else job.words)
        if temporary not in word and not word.startswith(_UNIT_ID)
        if word not in (source, os.path.basename(source))
    ]
    named = [*_named_files(words, folder)]
    if watch:
        for path, _, _ in named:
            watch.accessed(Access.READ, path)
    portable, files = [*map(roots.portable, words)], [state for _, *state in named]
    makes_bitcode = "-emit-llvm-bc" in device.words
    is_relocatable = "-fgpu-rdc" in device.words
    return Invocation(
        digest_of([portable, files]),
        tuple(_include_folders(device, folder)),
        links_each_unit=makes_bitcode and not is_relocatable,
        links_whole_program=is_relocatable,
        fingerprint_anywhere=digest_of([portable, [content for content, _ in files]]),
        options=digest_of(without_macros(portable)),
    )


def _named_files(words: Sequence[str], folder: str) -> Iterator[tuple[str, str, int]]:
    """Each file that the steps name, with its state: the programs, device libraries and profiles.

    That is the digest of a small file, and the size and the time of a large one.
    """
    for word in dict.fromkeys(words):
        path = Path(folder, word.rpartition("=")[2])
        if "/" in word and os.path.isfile(path):
            status = path.stat()
            if status.st_size <= _LARGEST_HASHED:
                yield str(path), digest_of(path.read_bytes()), 0
            else:
                yield str(path), str(status.st_size), status.st_mtime_ns


def _include_folders(job: Job, folder: str) -> Iterator[str]:
    for word, following in zip(job.words, job.words[1:]):
        flag = _INCLUDE_FOLDER_FLAG.match(word)
        if flag:
            yield os.path.join(folder, word[flag.end() :] or following)
