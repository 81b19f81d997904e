"""What a log says between the remarks: the unit, the architecture, and how the build ended."""

from __future__ import annotations

import re

from kernel_usage.model.gpus import AMD_ARCH
from kernel_usage.model.kernel import Kernel
from kernel_usage.parse.logs.build_failures import first_failure
from kernel_usage.parse.logs.log_lines import lines_with, without_line_prefix

NOTE_PREFIX = "kernel-usage note: "  # our own builds mark a sample or selection so in their log
OPENCL_SUFFIX = ".cl"
IR_SUFFIXES = (".ll", ".llir", ".bc")


SOURCE_SUFFIXES = (".cpp", ".hip", ".cu", ".cc", ".cxx", ".c", OPENCL_SUFFIX)
HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc", ".inl", ".ipp", ".tpp", ".def")
CODE_SUFFIXES = (*SOURCE_SUFFIXES, *HEADER_SUFFIXES)

_NINJA_STEP = re.compile(
    r"\[(?P<done>\d+)/(?P<total>\d+)[^\]\n]*\] (?:Building \S+ (?:object|code) (?P<object>.+))?"
)
_MAKE_STEP = re.compile(r"\[ *(\d+)%\] (?:Building|Built|Linking|Generating) ")
_INCLUDER = re.compile(r"In file included from (.+):\d+:")
_ARCH_SIGNS = ("-arch=gfx", "-mcpu=gfx", "compiling for gfx", "GPU_TARGETS=", "-target=gfx")
_ARCH_LIST = re.compile(
    rf"(?:-arch=|-mcpu=|compiling for |GPU_TARGETS= ?\"?|-target=)((?:{AMD_ARCH}[\w:+-]*[;,]?)+)"
)


class BuildOutput:
    """Is shown all text but the remarks: in order through `follow`, and again through `scan`."""

    def __init__(self) -> None:
        self.archs: set[str] = set()
        self.notes: list[str] = []
        self._first_failure: str | None = None
        self._step: re.Match[str] | None = None
        self._step_unit: str | None = None
        self._including_unit: str | None = None
        self._make_percent: int | None = None
        self._first_target: dict[str, str] = {}  # by source
        self._sources_of_several_targets: set[str] = set()

    def scan(self, text: str) -> None:
        """Looks for what holds for the whole log. The order of the texts does not matter."""
        if "gfx" in text:
            self.archs.update(_archs_in(text))
        if self._first_failure is None:
            self._first_failure = first_failure(text)
        self.notes += [line.partition(NOTE_PREFIX)[2] for line in lines_with(NOTE_PREFIX, text)]

    def follow(self, text: str) -> bool:
        """Keeps track of the unit. True if Ninja went on to another step in this text."""
        step = _last_step(text)
        if step:
            self._step, self._including_unit = step, None
            self._step_unit = step["object"] and self._unit_of_object(step["object"])
        if self._step_unit is None:
            self._follow_make(text)
            self._follow_includes(text[step.end() :] if step else text)
        return bool(step)

    def unit_of(self, source: str | None) -> str | None:
        """The unit of the kernel that comes next, where that is certain."""
        if self._step_unit:
            return self._step_unit
        unit = self._including_unit
        # Make does not hold back a compiler's output, so the next kernel may be another unit's.
        if self._make_percent is not None:
            self._including_unit = None
        file = source.rsplit(":", 2)[0] if source else ""
        return unit or (file if file.endswith(SOURCE_SUFFIXES) else None)

    def settle_units(self, kernels: list[Kernel]) -> None:
        """Adds the target to the unit of kernels that came before their source's second target."""
        if self._sources_of_several_targets:
            for kernel in kernels:
                if kernel.unit in self._sources_of_several_targets:
                    kernel.unit = f"{kernel.unit}@{self._first_target[kernel.unit]}"

    @property
    def shows_progress(self) -> bool:
        """Without that, a log that was cut between two kernels looks whole."""
        return self._step is not None or self._make_percent is not None

    def gaps(self) -> list[str]:
        """Why the log may lack kernels: its build failed, or did not reach its end."""
        if self._first_failure:
            error = without_line_prefix(self._first_failure).strip()[:300]
            return [f"The build failed, so kernels may be missing: {error}"]
        done, total = map(int, self._step.group("done", "total")) if self._step else (0, 0)
        if done < total:
            return [f"The log ends at step {done} of {total}: the build is partial."]
        if self._make_percent not in (None, 100):
            return [f"The log ends at {self._make_percent}% of its build, so it is partial."]
        return []

    def _follow_make(self, text: str) -> None:
        if "%] " in text:
            self._make_percent = max(map(int, _MAKE_STEP.findall(text)), default=self._make_percent)

    def _follow_includes(self, text: str) -> None:
        """Without Ninja's steps, the include stack above a remark is all that names its unit."""
        for line in lines_with("In file included from ", text):
            includer = _INCLUDER.search(line)
            if includer and includer[1].endswith(SOURCE_SUFFIXES):
                self._including_unit = includer[1]

    def _unit_of_object(self, path: str) -> str:
        """`lib/k.cpp` for `lib/CMakeFiles/t.dir/k.cpp.o`; `lib/k.cpp@t` if others build it too."""
        folder, _, inside = path.rstrip().replace("\\", "/").rpartition("CMakeFiles/")
        target, _, file = inside.partition(".dir/")
        source = folder + (file or inside)
        if source.endswith((".o", ".obj")):
            source = source.rpartition(".")[0]
        if not file or self._first_target.setdefault(source, target) == target:
            return source
        self._sources_of_several_targets.add(source)
        return f"{source}@{target}"


def _archs_in(text: str) -> list[str]:
    """The GPUs that compiler commands and CMake options in the text name."""
    lines = (line for sign in _ARCH_SIGNS for line in lines_with(sign, text))
    lists = (listed for line in lines for listed in _ARCH_LIST.findall(line))
    return re.findall(AMD_ARCH, " ".join(lists))


def _last_step(text: str) -> re.Match[str] | None:
    """Searches from the end, since the text between two kernels can be megabytes of warnings."""
    end = text.rfind("] ")
    while end >= 0:
        start = text.rfind("[", 0, end)
        step = _NINJA_STEP.match(text, start) if start >= 0 else None
        if step:
            return step
        end = text.rfind("] ", 0, max(start, 0))
    return None
