"""Turns a project's HIP compile command into one for a single GPU, with resource remarks."""

from __future__ import annotations

import re
from typing import Sequence

from kernel_usage.model.compiling import CompileRequest, Roots
from kernel_usage.model.gpus import chip
from kernel_usage.parse.logs.build_output import OPENCL_SUFFIX
from kernel_usage.parse.logs.remark_lines import REMARK_FLAG

_GPU_COMMAND = re.compile(r"-x ?hip\b|--offload-arch=|--cuda-gpu-arch=|hipcc |\.hip\"?$")
_ARCH_FLAGS = ("--offload-arch=", "--cuda-gpu-arch=", "--amdgpu-target=")
_DROPPED = ("-c", "-MD", "-MMD", REMARK_FLAG, "--offload-compress")
_DROPPED_STARTS = (*_ARCH_FLAGS, "-save-temps", "--save-temps", "-parallel-jobs")
_DROPPED_WITH_VALUE = ("-o", "-MF", "-MT")
_PASSES_ON = ("-Xarch_", "-Xclang", "-Xoffload-compiler")
# -w keeps a newer clang from stopping at CK's -Werror -Weverything; remarks are not warnings.
_ADDED = ("-w", REMARK_FLAG, "-fno-color-diagnostics", "-fno-caret-diagnostics")


def is_gpu_command(command: str) -> bool:
    """Whether the command compiles HIP, and is not one that makes CMake's precompiled header."""
    return bool(_GPU_COMMAND.search(command)) and "-emit-pch" not in command


def archs_in(command: Sequence[str]) -> list[str]:
    """The GPUs that the command names."""
    lists = (word.partition("=")[2] for word in command if word.startswith(_ARCH_FLAGS))
    return sorted({name for names in lists for name in names.split(",") if name.startswith("gfx")})


def one_gpu_command(request: CompileRequest, roots: Roots) -> list[str]:
    """Lacks the source, the output, and the flag that says how far to compile."""
    if request.unit.source.endswith(OPENCL_SUFFIX):
        words = [*request.unit.command, "--target=amdgcn-amd-amdhsa", f"-mcpu={request.arch}"]
    else:
        words = [*for_one_gpu(request.unit.command, request.arch), "-x", "hip"]
    return [*map(roots.local, words), *_ADDED, *request.extra_flags]


def for_one_gpu(command: Sequence[str], arch: str) -> list[str]:
    """A compile or link command, for this GPU alone and without the files that it would write."""
    # The project may add features, such as :xnack-, to the architecture that we asked for.
    with_features = [name for name in archs_in(command) if arch in (name, chip(name))]
    return [*without_outputs(command), f"--offload-arch={(with_features or [arch])[0]}"]


def without_outputs(command: Sequence[str]) -> list[str]:
    """The command without the files that it would write, and without its GPUs."""
    kept: list[str] = []
    words = iter(command)
    for word in words:
        if word in _DROPPED_WITH_VALUE:
            next(words, None)
        elif word == "-include-pch" and kept[-1:] == ["-Xclang"]:
            # We never build CMake's precompiled header. CMake also passes its text, by -include.
            kept.pop()
            next(words, None)
            next(words, None)
        elif word not in _DROPPED and not word.startswith(_DROPPED_STARTS):
            kept.append(word)
        elif kept and kept[-1].startswith(_PASSES_ON):
            kept.pop()  # or it would take the next word
    return kept


def without_forced_includes(command: Sequence[str]) -> list[str]:
    """Drops each `-include FILE`."""
    places = {
        n for n, word in enumerate(command) if word == "-include" and command[n - 1] != "-Xclang"
    }
    return [word for n, word in enumerate(command) if n not in places and n - 1 not in places]


def without_macros(command: Sequence[str]) -> tuple[str, ...]:
    """Without -D and -include, in which thousands of units may differ and nothing else."""
    kept: list[str] = []
    words = iter(command)
    for word in words:
        is_passed_on = bool(kept) and kept[-1].startswith(("-X", "-mllvm"))
        if word in ("-D", "-include") and not is_passed_on:
            next(words, None)
        elif is_passed_on or not word.startswith("-D"):
            kept.append(word)
    return tuple(kept)


def for_front_end(*flags: str) -> list[str]:
    """Passes flags to clang's front end, past its driver."""
    return [word for flag in flags for word in ("-Xclang", flag)]
