"""One source file of one target, and its compile command turned to the device side."""

from __future__ import annotations

import re
import shlex
from functools import lru_cache
from typing import NamedTuple

from kernel_usage.model.gpus import chip
from kernel_usage.parse.remarks import REMARK_FLAG

_GPU_COMMAND = re.compile(r"-x ?hip\b|--offload-arch=|--cuda-gpu-arch=|hipcc |\.hip\"?$")
_ARCH_FLAGS = ("--offload-arch=", "--cuda-gpu-arch=", "--amdgpu-target=")
_DROPPED = ("-c", "-MD", "-MMD", REMARK_FLAG, "--offload-compress")
_DROPPED_STARTS = (*_ARCH_FLAGS, "-save-temps", "--save-temps", "-parallel-jobs")
_DROPPED_WITH_VALUE = ("-o", "-MF", "-MT")
# -w keeps a newer clang from stopping at CK's -Werror -Weverything; remarks are not warnings.
_DEVICE_FLAGS = ("-x", "hip", "--cuda-device-only", "-S", "-w", REMARK_FLAG)
_PLAIN_DIAGNOSTICS = ("-fno-color-diagnostics", "-fno-caret-diagnostics")


class Unit(NamedTuple):
    name: str  # the source, relative to the checkout or the build tree
    target: str
    source: str
    folder: str
    object: str
    flags: str  # the command without source and output, as CMake quotes it

    @property
    def is_relocatable(self) -> bool:
        return self.flags.rfind("-fgpu-rdc") > self.flags.rfind("-fno-gpu-rdc")

    @property
    def archs(self) -> list[str]:
        """Those for which the project itself compiles it."""
        return _own_archs(self.flags)

    def device_command(self, arch: str) -> tuple[str, ...]:
        """Lacks only the source and the output."""
        return _device_command(self.flags, arch)


def is_gpu_command(command: str) -> bool:
    return bool(_GPU_COMMAND.search(command))


def split_command(command: str, source: str) -> tuple[str, str]:
    """The flags, and the object file. Only the short end is parsed: shlex is slow."""
    flags, _, end = command.rpartition(" -o ")
    output, *others = shlex.split(end) if re.search(r"""["'\\]""", end) else end.split()
    others = [word for word in others if word not in ("-c", source)]
    return f"{flags} {shlex.join(others)}", output


@lru_cache(maxsize=None)
def _own_archs(flags: str) -> list[str]:
    lists = re.findall(rf"(?:{'|'.join(_ARCH_FLAGS)})(gfx[\w:,+-]+)", flags)
    return sorted({name for names in lists for name in names.split(",")})


@lru_cache(maxsize=None)
def _device_command(flags: str, arch: str) -> tuple[str, ...]:
    words = shlex.split(flags)
    # The project may add features, such as :xnack-, to the architecture that we asked for.
    archs = [name for name in _own_archs(flags) if arch in (name, chip(name))]
    kept = [
        word
        for before, word in zip(["", *words], words)
        if word not in (*_DROPPED, *_DROPPED_WITH_VALUE)
        and before not in _DROPPED_WITH_VALUE
        and not word.startswith(_DROPPED_STARTS)
    ]
    arch_flag = f"--offload-arch={archs[0] if archs else arch}"
    return (*kept, *_DEVICE_FLAGS, *_PLAIN_DIAGNOSTICS, arch_flag)
