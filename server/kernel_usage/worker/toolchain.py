"""Finds the compiler, the build tools and the GPU."""

from __future__ import annotations

import glob
import importlib.util
import os
import re
import shlex
import shutil
import sys
from pathlib import Path
from typing import Iterator, NamedTuple

from kernel_usage.files import digest_of, write_atomically
from kernel_usage.model.ck import SUGGESTED_IMAGE
from kernel_usage.model.errors import UsageError
from kernel_usage.model.gpus import AMD_ARCH
from kernel_usage.worker.processes import run

_VARIABLES_THAT_CHANGE_CODE = (
    "CCC_OVERRIDE_OPTIONS",
    "CPATH",
    "CPLUS_INCLUDE_PATH",
    "CXXFLAGS",
    "HIPCC_COMPILE_FLAGS_APPEND",
    "HIPFLAGS",
    "HIP_DEVICE_LIB_PATH",
    "HIP_PATH",
    "ROCM_PATH",
)
_PYPI_CLANG = "pypi-clang++"


class Compiler(NamedTuple):
    path: str
    version: str
    identity: str  # changes when the same command could give other code

    @property
    def can_link(self) -> bool:
        return os.path.basename(self.path) != _PYPI_CLANG

    def __str__(self) -> str:
        return f"{self.version} ({self.path})"


def find_program(name: str) -> str | None:
    """On the PATH, or beside our Python, where pip puts cmake and ninja."""
    folders = [os.environ.get("PATH", os.defpath), os.path.dirname(sys.executable), "/opt/rocm/bin"]
    return shutil.which(name, path=os.pathsep.join(folders))


def require_program(name: str) -> str:
    path = find_program(name)
    if path is None:
        raise UsageError(f"{name} is not installed where the build runs: `pip install {name}`.")
    return path


def installed(tool: str) -> Iterator[str]:
    """Each install of an LLVM tool: ROCm's first, then the PATH's, the newest first."""
    roots = ["/opt/rocm", os.environ.get("ROCM_PATH"), *_newest_first(glob.glob("/opt/rocm-*"))]
    paths = [f"{root}/{llvm}/bin/{tool}" for root in roots if root for llvm in ("llvm", "lib/llvm")]
    paths += filter(None, map(find_program, (f"amd{tool}", tool)))
    for folder in os.environ.get("PATH", os.defpath).split(os.pathsep):
        paths += _newest_first(glob.glob(f"{glob.escape(folder)}/{glob.escape(tool)}-[0-9]*"))
    unique = {os.path.realpath(path): path for path in reversed(paths)}
    yield from (p for p in dict.fromkeys(paths) if p in unique.values() and os.access(p, os.X_OK))


def _newest_first(paths: list[str]) -> list[str]:
    return sorted(paths, key=lambda path: [int(n) for n in re.findall(r"\d+", path)], reverse=True)


def find_compiler(wanted: str | None, store: Path) -> Compiler:
    if wanted:
        path = _pypi_clang(store) if wanted == "pypi" else find_program(wanted)
        if path is None:
            raise UsageError(
                f"There is no compiler {wanted!r} where the build runs. Give the path of a "
                "clang++, or leave `compiler` out."
            )
        return describe(os.path.abspath(path))
    candidates = list(installed("clang++"))
    path = (
        next(filter(_has_rocm, candidates), None)
        or next(filter(_prints_remarks, candidates), None)
        or _pypi_clang(store)
    )
    if path is None:
        raise UsageError(
            "No ROCm and no clang 15 or later with the AMDGPU back end was found. Name an image "
            f"with resolve_container, such as {SUGGESTED_IMAGE}, or give `compiler`."
        )
    return describe(path)


def describe(path: str) -> Compiler:
    answer = run([path, "--version"])
    version = re.search(r".*(?:clang|LLVM) version \d[\w.]*", answer.output)
    if answer.status or not version:
        raise UsageError(
            f"{path} is not clang, which HIP code needs. Give a clang++ as `compiler`."
        )
    status = os.stat(path)
    variables = [os.environ.get(name) for name in _VARIABLES_THAT_CHANGE_CODE]
    identity = [os.path.realpath(path), status.st_size, status.st_mtime_ns, answer.output]
    return Compiler(path, version.group().strip(), digest_of([identity, variables]))


def _has_rocm(clang: str) -> bool:
    probe = run([clang, "-###", "-x", "hip", "--offload-arch=gfx90a", "-c", os.devnull])
    return probe.status == 0 and "error:" not in probe.output and _prints_remarks(clang)


def _prints_remarks(clang: str) -> bool:
    major = re.match(r"\d+", run([clang, "-dumpversion"]).output)
    return bool(major and int(major[0]) >= 15) and "amdgcn" in run([clang, "-print-targets"]).output


def _pypi_clang(store: Path) -> str | None:
    """The clang inside the ziglang package, behind a script that CMake can call."""
    package = importlib.util.find_spec("ziglang")
    if package is None or package.origin is None:
        return None
    zig = Path(package.origin).with_name("zig")
    command = [str(zig), "clang", "--driver-mode=g++", "-isystem", f"{zig.parent}/lib/include"]
    script = store / "toolchains" / digest_of(command) / _PYPI_CLANG
    if not os.access(script, os.X_OK):
        write_atomically(script, f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n'.encode())
        script.chmod(0o755)
    return str(script)


def installed_gpus() -> list[str]:
    """What rocminfo lists, the GPU with the most compute units first: it may list an iGPU first."""
    rocminfo = find_program("rocminfo")
    answer = run([rocminfo]) if rocminfo else None
    gpus = []
    for agent in re.split(r"\nAgent \d+", answer.output) if answer and not answer.status else []:
        name = re.search(rf"^\s*Name:\s+({AMD_ARCH})\s*$", agent, re.MULTILINE)
        units = re.search(r"Compute Unit:\s+(\d+)", agent)
        if name and "generic" not in name[1]:
            gpus.append((int(units[1]) if units else 0, name[1]))
    return list(dict.fromkeys(name for _, name in sorted(gpus, reverse=True)))
