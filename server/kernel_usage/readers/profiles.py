"""Reads the folder that a profiler leaves: rocprof-compute's workload, or rocprofv3's output."""

from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Evidence
from kernel_usage.parse.amd.code_object import arch_of_target
from kernel_usage.parse.text import read_text
from kernel_usage.readers.by_content import read_file
from kernel_usage.readers.request import ReadOptions

# rocprof-compute joins all its passes into the first. The others are rocprofv3's own.
_PROFILES = ("pmc_perf.csv", "*_results.db", "*kernel_trace.csv", "*counter_collection.csv")
_NAMING_THE_GPU = ("sysinfo.csv", "*agent_info.csv")


def may_be_a_profile(name: str) -> bool:
    """Whether reading such a folder needs this file."""
    return any(fnmatch(Path(name).name, pattern) for pattern in (*_PROFILES, *_NAMING_THE_GPU))


def profiles_in(folder: Path) -> list[Path]:
    """The files that list dispatches, in the first form that the folder has."""
    forms = ([path for path in folder.rglob(pattern) if path.is_file()] for pattern in _PROFILES)
    return sorted(next(filter(None, forms), []))


def read_profiles(files: list[Path], options: ReadOptions) -> Evidence:
    """Each kernel once, however many processes or passes ran it."""
    parts = []
    for file in files:
        try:
            parts.append(read_file(file, replace(options, arch=options.arch or _gpu_beside(file))))
        except UsageError as error:
            raise UsageError(f"{file.name}: {error}") from None
    kernels = {repr(kernel): kernel for part in parts for kernel in part.kernels}
    notes = dict.fromkeys(note for part in parts for note in part.notes)
    return Evidence(list(kernels.values()), notes=list(notes))


def _gpu_beside(profile: Path) -> str | None:
    """None if the machine had several kinds."""
    files = [path for pattern in _NAMING_THE_GPU for path in profile.parent.glob(pattern)]
    cells = (cell for path in files for cell in read_text(path).split(",") if "gfx" in cell)
    archs = set(filter(None, map(arch_of_target, cells)))
    return archs.pop() if len(archs) == 1 else None
