"""Picks, from a chain of inlined calls, the line that a kernel's author would edit.

The innermost line is a helper's, and the same for every tile. The outermost is a launcher's, and
the same for the whole kernel. The line in between is found by going inwards for as long as the
callee is still the kernel's own code.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache

from kernel_usage.parse.amd.inlining import Stack

_SYSTEM = re.compile(r"/(usr/(include|lib)|opt/rocm[^/]*/(include/hip|lib|llvm)|lib/clang)/")
# By CK's conventions, these folders hold building blocks, and those the kernels' own code.
_BUILDING_BLOCKS = {"core", "utility", "tensor", "tensor_description", "block", "warp", "thread"}
_KERNEL_FOLDERS = {"pipeline", "kernel", "grid"}
# A call that makes this share of a kernel's instructions leads to its body, and not to a helper.
_BODY_SHARE = 0.5
_SHARED_BODY_SHARE = 0.8  # if other lines call the same code
_PIPELINE_SHARE = 0.2  # a kernel may run the same pipeline in several branches


class Frames:
    """Knows which calls of one kernel lead to its body, and which lines serve several callers."""

    def __init__(self, stacks: Iterable[Stack]) -> None:
        counts = Counter(stacks)
        self._total = max(counts.total(), 1)
        self._instructions: Counter[str] = Counter()
        self._always_under: dict[str, set[str]] = {}  # the frames that are outside it in each chain
        self._inner: dict[str, set[str]] = defaultdict(set)
        for stack, count in counts.items():
            frames = _own_frames(stack)
            for depth, frame in enumerate(frames):
                self._inner[frame].update(frames[depth + 1 :])
                self._instructions[frame] += count
                outer = self._always_under.get(frame)
                if outer is None:
                    self._always_under[frame] = set(frames[:depth])
                else:
                    outer.intersection_update(frames[:depth])
        self._chosen = {stack: self._descend(stack) for stack in counts}

    def line_to_edit(self, stack: Stack) -> str | None:
        """The line that the kernel's author would edit, for one of the stacks that it was given."""
        return self._chosen[stack]

    def _descend(self, stack: Stack) -> str | None:
        frames = _own_frames(stack)
        if not frames:
            return stack.line
        chosen = frames[0]
        for frame in frames[1:]:
            is_launcher = chosen == frames[0] and self._share(chosen) > _BODY_SHARE
            is_one_liner = len(self._inner[chosen]) == 1 and not _is_lambda_of(chosen, frame)
            if self._is_own_code(frame, caller=chosen) and (is_launcher or not is_one_liner):
                chosen = frame
        return chosen

    def _is_own_code(self, frame: str, caller: str) -> bool:
        path, share = file_of(frame), self._share(caller)
        if caller in self._always_under[frame]:
            return share > _BODY_SHARE or path == file_of(caller) or _is_kernel_code(path)
        return share > (_PIPELINE_SHARE if _is_kernel_code(path) else _SHARED_BODY_SHARE)

    def _share(self, frame: str) -> float:
        return self._instructions[frame] / self._total


def file_of(frame: str) -> str:
    """The path in `file:line`."""
    return frame.rpartition(":")[0]


def _is_lambda_of(caller: str, frame: str) -> bool:
    """A function is defined before its call, so a later line is a lambda given to a loop."""
    caller_line, line = (one.rpartition(":")[2].zfill(9) for one in (caller, frame))
    return file_of(frame) == file_of(caller) and line > caller_line


def _own_frames(stack: Stack) -> list[str]:
    """Each frame once, without those in libraries."""
    return [frame for frame in dict.fromkeys(stack.frames) if not _is_library(frame)]


@cache
def _is_library(frame: str) -> bool:
    *folders, name = _below_include(file_of(frame))
    is_building_block = not _BUILDING_BLOCKS.isdisjoint(folders) and "pipeline" not in name
    return is_building_block or "_policy" in name or bool(_SYSTEM.search(frame))


@cache
def _is_kernel_code(path: str) -> bool:
    *folders, name = _below_include(path)
    return "pipeline" in name or not _KERNEL_FOLDERS.isdisjoint(folders)


def _below_include(path: str) -> list[str]:
    """The folders and the name. What lies above a project's headers says nothing about them."""
    _, include, rest = f"/{path}".rpartition("/include/")
    return rest.split("/") if include else path.split("/")[-1:]
