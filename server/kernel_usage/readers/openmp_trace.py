"""Reads the kernel launches that the OpenMP runtime prints for AMD GPUs.

LIBOMPTARGET_KERNEL_TRACE=1 gives one line for each launch, and LIBOMPTARGET_INFO gives two. The
register counts are those of the code object's metadata; the LDS includes what the launch adds.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from kernel_usage.model.kernel import Evidence
from kernel_usage.parse.amd.code_object import kernel_from_metadata
from kernel_usage.readers.input_file import InputFile
from kernel_usage.readers.request import NoKernelsError, ReadOptions

_NUMBER = r" *([0-9]{1,10})"
# Each key of the metadata, and where the two forms have its value.
_FIELDS = {
    ".group_segment_fixed_size": rf"lds_usage:{_NUMBER}B|LDS Usage:{_NUMBER}B",
    ".private_segment_fixed_size": rf"scratch:{_NUMBER}B",
    ".sgpr_count": rf"sgpr_count:{_NUMBER}|#SGPRs/VGPRs:{_NUMBER}",
    ".vgpr_count": rf"vgpr_count:{_NUMBER}|#SGPRs/VGPRs: *\d+/{_NUMBER}",
    ".agpr_count": rf"agpr_count:{_NUMBER}",
    ".sgpr_spill_count": rf"sgpr_spill_count:{_NUMBER}|#SGPR/VGPR Spills:{_NUMBER}",
    ".vgpr_spill_count": rf"vgpr_spill_count:{_NUMBER}|#SGPR/VGPR Spills: *\d+/{_NUMBER}",
    ".max_flat_workgroup_size": rf"teamsXthrds:\( *\d+X{_NUMBER}|Teams x Thrds: *\d+x{_NUMBER}",
}
_BUILT_FOR_SIZE = re.compile(rf"ConstWGSize:{_NUMBER}")
_TRACED_NAME = re.compile(r" n:(\S+)")
_ANNOUNCED_NAME = re.compile(r"Launching kernel (\S+) with ")


def read_openmp_trace(file: InputFile, options: ReadOptions) -> Evidence:
    """One kernel for all the launches that have the same name and figures."""
    evidence = Evidence(notes=["A trace lists only the kernels that ran."])
    launches: dict[tuple[Any, ...], dict[str, Any]] = {}
    unreadable = 0
    for name, line in _launch_lines(file.lines()):
        figures = _figures_in(line)
        # A runtime that could not read the metadata prints zeros, and no kernel has 0 SGPRs.
        if name is None or not figures.get(".sgpr_count") or ".vgpr_count" not in figures:
            unreadable += 1
            continue
        # With both variables set, each launch is printed in both forms, and one has more fields.
        shape = figures.get(".max_flat_workgroup_size"), figures.get(".group_segment_fixed_size")
        key = (name, figures[".sgpr_count"], figures[".vgpr_count"], *shape)
        launches.setdefault(key, {".name": name}).update(figures)
    if not launches:
        raise NoKernelsError(
            "It is an OpenMP trace without register counts. Give the program's code objects."
        )
    if unreadable:
        evidence.gaps.append(f"Launches left out for lack of a name or figures: {unreadable:,}.")
    evidence.kernels = [kernel_from_metadata(one, options.arch, False) for one in launches.values()]
    return evidence


def _launch_lines(lines: Iterable[str]) -> Iterator[tuple[str | None, str]]:
    """Each line with a launch's figures, and the kernel's name where that is certain."""
    announced: set[str] = set()
    for line in lines:
        if "ConstWGSize:" in line:
            traced = _TRACED_NAME.search(line)
            yield (traced[1] if traced else None), line
        elif "#SGPRs/VGPRs:" in line:
            # Threads that launch at once mix their lines, and then the name cannot be told.
            yield (min(announced) if len(announced) == 1 else None), line
            announced.clear()
        elif announcement := _ANNOUNCED_NAME.search(line):
            announced.add(announcement[1])


def _figures_in(line: str) -> dict[str, int]:
    figures = {}
    for key, pattern in _FIELDS.items():
        if found := re.search(pattern, line):
            figures[key] = int(found[found.lastindex or 1])
    if built_for := _BUILT_FOR_SIZE.search(line):
        figures.setdefault(".max_flat_workgroup_size", int(built_for[1]))
    return figures
