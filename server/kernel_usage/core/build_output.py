"""What a log says between the remarks: the unit, the architecture, and how the build ended."""

from __future__ import annotations

import re
from typing import Iterator

from kernel_usage.core.gpus import AMD_ARCH

NOTE_PREFIX = "kernel-usage note: "
SOURCE_SUFFIXES = (".cpp", ".hip", ".cu", ".cc", ".cxx", ".c")

_LINE_PREFIX = re.compile(
    r"""(?: \s+ | \#\d+\ [\d.]+\  | \d+>+ | >\  | \[[^\]/]*\]:? | [\w.-]+\ +\|[ ]
          | (?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d[\d.,]*(?:Z|[+-]\d\d:?\d\d)? )*""",
    re.VERBOSE,
)
_ABSOLUTE_PATH = re.compile(r"(?:^|(?<=\s))(?:/|[A-Za-z]:[\\/]).*")
_STEP = re.compile(r"\[(\d+)/(\d+)[^\]\n]*\] (?:Building \S+ (?:object|code) (.+))?")
_MAKE_STEP = re.compile(r"\[ *\d+%\] Building ")
_INCLUDER = re.compile(r"In file included from (.+):\d+:")
_OBJECT_FOLDER = re.compile(r"CMakeFiles/[^/]+\.dir/")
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
        self.first_failure: str | None = None
        self.step: tuple[int, int] | None = None
        self._step_unit: str | None = None
        self._including_unit: str | None = None
        self._is_make = False

    def read(self, text: str) -> bool:
        """Takes in lines that are no remarks. True if Ninja went on to another step in them."""
        for sign in _ARCH_SIGNS:
            for line in lines_with(sign, text):
                self.archs.update(re.findall(AMD_ARCH, " ".join(_ARCH_LIST.findall(line))))
        if self.first_failure is None:
            lines = (line for sign in _FAILURE_SIGNS for line in lines_with(sign, text))
            self.first_failure = next(filter(_FAILURE.search, lines), None)
        self.notes += [line.partition(NOTE_PREFIX)[2] for line in lines_with(NOTE_PREFIX, text)]
        self._is_make = self._is_make or ("%] " in text and bool(_MAKE_STEP.search(text)))

        step = _last_step(text)
        if step:
            self.step = int(step[1]), int(step[2])
            self._step_unit = step[3] and _unit_of_object(step[3])
            self._including_unit = None
        if self._step_unit is None:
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
        if self._is_make:
            self._including_unit = None
        file = source.rsplit(":", 2)[0] if source else ""
        return unit or (file if file.endswith(SOURCE_SUFFIXES) else None)

    def gaps(self) -> list[str]:
        if self.first_failure:
            error = without_line_prefix(self.first_failure).strip()[:300]
            return [f"The build failed, so kernels may be missing: {error}"]
        if self.step and self.step[0] < self.step[1]:
            return [f"The log ends at step {self.step[0]} of {self.step[1]}: the build is partial."]
        return []


def _last_step(text: str) -> re.Match[str] | None:
    end = text.rfind("] ")
    while end >= 0:
        start = text.rfind("\n", 0, end) + 1
        step = _STEP.search(text, start, text.find("\n", end) % (len(text) + 1))
        if step:
            return step
        end = text.rfind("] ", 0, start)
    return None


def _unit_of_object(path: str) -> str:
    return re.sub(r"\.(?:o|obj)$", "", _OBJECT_FOLDER.sub("", path.strip().replace("\\", "/")))
