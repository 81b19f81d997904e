"""Reads the folder that a profiler leaves: rocprof-compute's, rocprofv3's or PyTorch's."""

from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Evidence
from kernel_usage.parse.amd.code_object import arch_of_target
from kernel_usage.parse.text import read_text
from kernel_usage.readers.by_content import read_file
from kernel_usage.readers.request import ReadOptions
from kernel_usage.readers.times import Total, with_times

# rocprof-compute joins all its passes into the first. The last is PyTorch's.
_PROFILES = (
    "pmc_perf.csv",
    "*_results.db",
    "*kernel_trace.csv",
    "*counter_collection.csv",
    "*_results.json",
    "*kernel_stats.csv",
    "*.pt.trace.json*",
)
_NAMING_THE_GPU = ("sysinfo.csv", "*agent_info.csv")


def may_be_a_profile(name: str) -> bool:
    """Whether reading such a folder needs this file."""
    return any(fnmatch(Path(name).name, pattern) for pattern in (*_PROFILES, *_NAMING_THE_GPU))


def profiles_in(folder: Path) -> list[Path]:
    """The files that list dispatches, in the first form that the folder has."""
    forms = ([path for path in folder.rglob(pattern) if path.is_file()] for pattern in _PROFILES)
    return sorted(next(filter(None, forms), []))


def read_profiles(files: list[Path], options: ReadOptions) -> Evidence:
    """Each kernel once, with the time of all the processes or passes that ran it."""
    parts = []
    for file in files:
        try:
            parts.append(read_file(file, replace(options, arch=options.arch or _gpu_beside(file))))
        except UsageError as error:
            raise UsageError(f"{file.name}: {error}") from None
    timed = ((one, Total(one.time_us, one.calls or 0)) for part in parts for one in part.kernels)
    notes = dict.fromkeys(note for part in parts for note in part.notes)
    return Evidence(with_times(timed), notes=list(notes))


def _gpu_beside(profile: Path) -> str | None:
    """None if the machine had several kinds."""
    files = [path for pattern in _NAMING_THE_GPU for path in profile.parent.glob(pattern)]
    cells = (cell for path in files for cell in read_text(path).split(",") if "gfx" in cell)
    archs = set(filter(None, map(arch_of_target, cells)))
    return archs.pop() if len(archs) == 1 else None
