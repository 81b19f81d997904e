"""Finds the installed copies of clang and llc, and tells what each is."""

from __future__ import annotations

import glob
import importlib.util
import os
import re
import shlex
from pathlib import Path

from kernel_usage.files import digest_of, write_atomically
from kernel_usage.model.errors import UsageError
from kernel_usage.worker.processes import find_program, is_script, run
from kernel_usage.worker.toolchains.toolchain import Compiler
from kernel_usage.worker.watching.inputs import is_of_the_system

# AMD's `_develop` images build a newer compiler here, beside the one of their ROCm release.
DEVELOP_COMPILER_FOLDER = "/llvm-project/build/bin"
OLDEST_WITH_REMARKS = 15
_PYPI_CLANG = "pypi-clang++"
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


def installed(tool: str) -> list[str]:
    """Each copy of an LLVM tool once: ROCm's first, then the PATH's, each the newest first."""
    rocms = ["/opt/rocm", os.environ.get("ROCM_PATH"), *_newest_first(glob.glob("/opt/rocm-*"))]
    paths = [f"{rocm}/{llvm}/bin/{tool}" for rocm in rocms if rocm for llvm in ("llvm", "lib/llvm")]
    paths.append(f"{DEVELOP_COMPILER_FOLDER}/{tool}")
    paths += filter(None, map(find_program, (f"amd{tool}", tool)))
    for folder in os.environ.get("PATH", os.defpath).split(os.pathsep):
        paths += _newest_first(glob.glob(f"{glob.escape(folder)}/{glob.escape(tool)}-[0-9]*"))
    first_spellings: dict[str, str] = {}
    for path in paths:
        if os.access(path, os.X_OK):
            first_spellings.setdefault(os.path.realpath(path), path)
    return list(first_spellings.values())


def named_compiler(wanted: str, store: Path) -> Compiler:
    """The one that the user gave as `compiler`: a path, a name on the PATH, or `pypi`."""
    path = pypi_clang(store) if wanted == "pypi" else find_program(wanted)
    if path is None:
        raise UsageError(
            f"There is no compiler {wanted!r} where the build runs. Give the path of a "
            "clang++, or leave `compiler` out."
        )
    compiler = describe(os.path.abspath(path))
    if compiler is None:
        raise UsageError(
            f"{path} is not clang, which HIP code needs. Give a clang++ as `compiler`."
        )
    return compiler


def describe(path: str) -> Compiler | None:
    """None if the program is not one of LLVM's."""
    answer = run([path, "--version"])
    version = re.search(r".*(?:clang|LLVM) version (\d+)[\w.]*", answer.output)
    if answer.status or not version:
        return None
    status = os.stat(path)
    program = [os.path.realpath(path), status.st_size, status.st_mtime_ns, answer.output]
    variables = [os.environ.get(name) for name in _VARIABLES_THAT_CHANGE_CODE]
    is_ours = os.path.basename(path) == _PYPI_CLANG
    return Compiler(
        path=path,
        version=version.group().strip(),
        major=int(version[1]),
        identity=digest_of([program, variables]),
        can_link=not is_ours,
        is_users_script=not (is_ours or is_of_the_system(os.path.realpath(path)))
        and is_script(path),
    )


def is_llc(compiler: Compiler) -> bool:
    """Whether it is LLVM's back end alone, which takes other options than clang."""
    return os.path.basename(compiler.path).startswith("llc")


def prints_remarks(compiler: Compiler) -> bool:
    """Whether it has the AMDGPU back end, and is new enough to report resource usage."""
    if compiler.major < OLDEST_WITH_REMARKS:
        return False
    listing = "--version" if is_llc(compiler) else "-print-targets"
    return "amdgcn" in run([compiler.path, listing]).output


def pypi_clang(store: Path) -> str | None:
    """The clang inside the ziglang package, behind a script that CMake can call."""
    package = importlib.util.find_spec("ziglang")
    if package is None or package.origin is None:
        return None
    zig = Path(package.origin).with_name("zig")
    command = [str(zig), "clang", "--driver-mode=g++", "-isystem", f"{zig.parent}/lib/include"]
    script = store / "toolchains" / digest_of(command) / _PYPI_CLANG
    if not os.access(script, os.X_OK):
        draft = script.with_name(f"draft-{os.getpid()}")  # another worker may run it at any moment
        write_atomically(draft, f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n'.encode())
        draft.chmod(0o755)
        draft.replace(script)
    return str(script)


def _newest_first(paths: list[str]) -> list[str]:
    return sorted(paths, key=lambda path: [int(n) for n in re.findall(r"\d+", path)], reverse=True)


def pypi_linker() -> list[str]:
    """The command for the lld inside the ziglang package."""
    package = importlib.util.find_spec("ziglang")
    assert package is not None
    return [str(Path(package.origin or "").with_name("zig")), "ld.lld"]
