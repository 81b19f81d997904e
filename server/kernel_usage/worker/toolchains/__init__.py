"""How to compile a unit. A new kind of compiler is a `Toolchain`, and one entry here."""

from __future__ import annotations

from pathlib import Path

from kernel_usage.model.errors import UsageError
from kernel_usage.worker.toolchains.hip_clang import HipClang
from kernel_usage.worker.toolchains.toolchain import Toolchain

TOOLCHAINS: tuple[type[Toolchain], ...] = (HipClang,)


def find_toolchain(wanted: str | None, arch: str, store: Path) -> Toolchain:
    """The toolchain for this GPU, with the compiler that the user named or else the best here."""
    return _kind_for(arch).find(wanted, arch, store)


def toolchain_at(path: str, arch: str) -> Toolchain:
    """The toolchain with the compiler that another machine has chosen."""
    return _kind_for(arch).at(path)


def _kind_for(arch: str) -> type[Toolchain]:
    for kind in TOOLCHAINS:
        if kind.builds_for(arch):
            return kind
    raise UsageError(f"Nothing here can build for {arch}. Give an AMD GPU, such as gfx942.")
