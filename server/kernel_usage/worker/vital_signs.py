"""Tells what the longest compile is doing, so that a slow one can be told from a hung one."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path
from typing import Iterator, NamedTuple

from kernel_usage.model.words import plural

_STAGES = (
    ("-E", "preprocessing"),
    ("-emit-pch", "precompiling headers"),
    ("-emit-llvm-bc", "parsing"),
    ("-mlink-bitcode-file", "optimising"),
    ("--lto-emit-asm", "optimising"),
)
_KERNEL_MARK = b"\t.amdhsa_kernel "


class _Process(NamedTuple):
    number: int
    parent: int
    seconds: float  # of processor time
    bytes: int


def vital_signs() -> str | None:
    """For the child of ours that has had the most processor time. None without /proc."""
    processes = list(_processes())
    family = [os.getpid()]
    for member in family:
        family += [one.number for one in processes if one.parent == member]
    busiest = max(
        (one for one in processes if one.number in family[1:]),
        key=lambda p: p.seconds,
        default=None,
    )
    with contextlib.suppress(OSError):
        if busiest:
            use = f"{busiest.seconds:,.0f} s of processor time, {busiest.bytes >> 20:,} MiB"
            return f"{_stage(Path(f'/proc/{busiest.number}'))}, {use}"
    return None


def _processes() -> Iterator[_Process]:
    ticks, page = os.sysconf("SC_CLK_TCK"), os.sysconf("SC_PAGE_SIZE")
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            fields = path.read_bytes().rpartition(b")")[2].split()
            seconds = (int(fields[11]) + int(fields[12])) / ticks
            yield _Process(int(path.parent.name), int(fields[1]), seconds, int(fields[21]) * page)


def _stage(process: Path) -> str:
    """Clang does all in one process, and shows its stage only by starting to write assembly."""
    for descriptor in (process / "fd").iterdir():
        is_listing = re.search(r"\.s(\.tmp)?$", os.readlink(descriptor))
        if is_listing and (written := descriptor.read_bytes()):
            return f"generating code, {plural(written.count(_KERNEL_MARK), 'kernel')} done"
    words = os.fsdecode((process / "cmdline").read_bytes()).split("\0")
    return next((stage for flag, stage in _STAGES if flag in words), "parsing and optimising")
