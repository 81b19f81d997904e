"""What a log says between the remarks: the unit, the architecture, and how the build ended."""

from __future__ import annotations

import re
from typing import Iterator

from kernel_usage.model.gpus import AMD_ARCH

NOTE_PREFIX = "kernel-usage note: "
SOURCE_SUFFIXES = (".cpp", ".hip", ".cu", ".cc", ".cxx", ".c")

_LINE_PREFIX = re.compile(
    r"""(?: \s+ | \#\d+\ [\d.]+\  | \d+>+ | >\  | \[[^\]/]*\]:? | [\w.-]+\ +\|[ ]
          | (?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d[\d.,]*(?:Z|[+-]\d\d:?\d\d)? )*""",
    re.VERBOSE,
)
_ABSOLUTE_PATH = re.compile(r"(?:^|(?<=\s))(?:/|[A-Za-z]:[\\/]).*")
_STEP = re.compile(r"\[(\d+)/(\d+)[^\]\n]*\] (?:Building \S+ (?:object|code) (.+))?")
_MAKE_STEP = re.compile(r"\[ *(\d+)%\] (?:Building|Built|Linking|Generating) ")
_INCLUDER = re.compile(r"In file included from (.+):\d+:")
_ARCH_SIGNS = ("-arch=gfx", "-mcpu=gfx", "compiling for gfx", "GPU_TARGETS=", "-target=gfx")
_ARCH_LIST = re.compile(
    rf"(?:-arch=|-mcpu=|compiling for |GPU_TARGETS= ?\"?|-target=)((?:{AMD_ARCH}[\w:+-]*[;,]?)+)"
)
_FAILURE_SIGNS = ("error: ", "FAILED: ", ": *** ", "build stopped")
_FAILURE = re.compile(r"(?:^|: |\s)(?:fatal )?error: |FAILED: |make\S*: \*\*\* |build stopped")


def without_line_prefix(text: str) -> str:
    """A path without what a CI system or build tool wrote before it."""
    prefix = _LINE_PREFIX.match(text)
    path = text[prefix.end() :] if prefix else text
    absolute = _ABSOLUTE_PATH.search(path)
    return absolute.group() if absolute else path


def lines_with(sign: str, text: str) -> Iterator[str]:
    """The lines that hold `sign`, found at the speed of `str.find`."""
    found = text.find(sign)
    while found >= 0:
        end = text.find("\n", found)
        end = len(text) if end < 0 else end
        yield text[text.rfind("\n", 0, found) + 1 : end]
        found = text.find(sign, end)


class BuildOutput:
    def __init__(self) -> None:
        self.archs: set[str] = set()
        self.notes: list[str] = []
        self._first_failure: str | None = None
        self._step: re.Match[str] | None = None
        self._step_unit: str | None = None
        self._including_unit: str | None = None
        self._make_percent: int | None = None

    def scan(self, text: str) -> None:
        """Looks for what holds for the whole log. The order of the texts does not matter."""
        for sign in _ARCH_SIGNS if "gfx" in text else ():
            for line in lines_with(sign, text):
                self.archs.update(re.findall(AMD_ARCH, " ".join(_ARCH_LIST.findall(line))))
        if self._first_failure is None:
            lines = (line for sign in _FAILURE_SIGNS for line in lines_with(sign, text))
            self._first_failure = next(filter(_FAILURE.search, lines), None)
        self.notes += [line.partition(NOTE_PREFIX)[2] for line in lines_with(NOTE_PREFIX, text)]

    def follow(self, text: str) -> bool:
        """Keeps track of the unit. True if Ninja went on to another step in this text."""
        step = _last_step(text)
        if step:
            self._step = step
            self._step_unit = step[3] and _unit_of_object(step[3])
            self._including_unit = None
        if self._step_unit is None:
            if "%] " in text:
                self._make_percent = max(
                    map(int, _MAKE_STEP.findall(text)), default=self._make_percent
                )
            for line in lines_with("In file included from ", text[step.end() if step else 0 :]):
                includer = _INCLUDER.search(line)
                if includer and includer[1].endswith(SOURCE_SUFFIXES):
                    self._including_unit = includer[1]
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

    def gaps(self) -> list[str]:
        if self._first_failure:
            error = without_line_prefix(self._first_failure).strip()[:300]
            return [f"The build failed, so kernels may be missing: {error}"]
        done, total = map(int, self._step.group(1, 2)) if self._step else (0, 0)
        if done < total:
            return [f"The log ends at step {done} of {total}: the build is partial."]
        if self._make_percent not in (None, 100):
            return [f"The log ends at {self._make_percent}% of its build, so it is partial."]
        return []


def _last_step(text: str) -> re.Match[str] | None:
    end = text.rfind("] ")
    while end >= 0:
        start = text.rfind("[", 0, end)
        step = _STEP.match(text, start) if start >= 0 else None
        if step:
            return step
        end = text.rfind("] ", 0, max(start, 0))
    return None


def _unit_of_object(path: str) -> str:
    """lib/k.cpp for lib/CMakeFiles/target.dir/k.cpp.o."""
    folder, _, inside = path.rstrip().replace("\\", "/").rpartition("CMakeFiles/")
    unit = folder + (inside.partition(".dir/")[2] or inside)
    return unit.rpartition(".")[0] if unit.endswith((".o", ".obj")) else unit
