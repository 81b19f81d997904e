"""Chooses the clang for a HIP build, and checks that it knows the GPU."""

from __future__ import annotations

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Sequence

from kernel_usage.files import write_atomically
from kernel_usage.model.errors import BuildError, FailureKind, UsageError
from kernel_usage.model.gpus import AMD_GPUS, chip
from kernel_usage.model.spec import SUGGESTED_IMAGE
from kernel_usage.parse.logs.build_output import OPENCL_SUFFIX
from kernel_usage.worker.processes import run
from kernel_usage.worker.toolchains import discovery, stand_ins
from kernel_usage.worker.toolchains.toolchain import Compiler

_NEEDS_THE_RUNTIME = re.compile(rb"\b(threadIdx|blockIdx|__syncthreads)\b")
_LACKS_THE_RUNTIME = re.compile(r"undeclared identifier '(threadIdx|blockIdx|__syncthreads)'")


def choose_clang(wanted: str | None, arch: str, store: Path) -> tuple[Compiler, list[str]]:
    """The compiler, and what the user should know about that choice."""
    compiler = discovery.named_compiler(wanted, store) if wanted else _best_installed(store)
    if not _knows_gpu(compiler, arch):
        raise BuildError(FailureKind.UNSUPPORTED_GPU, _explain_unknown_gpu(compiler, arch))
    second = f"{discovery.DEVELOP_COMPILER_FOLDER}/clang++"
    if wanted or compiler.path == second or not os.access(second, os.X_OK):
        return compiler, []
    return compiler, [
        f"There is a second compiler, {second}, which AMD's `_develop` images build CK with. "
        f"Give it as `compiler` for its figures; these are from {compiler.path}."
    ]


def plain_command(
    compiler: Compiler, arch: str, source: str, includes: Sequence[str], folder: Path
) -> list[str]:
    """An optimised build, with ROCm's headers and device libraries where the compiler has them.

    Otherwise it gets our stand-ins, which are written into `folder`.
    """
    if source.endswith(OPENCL_SUFFIX):
        command = [compiler.path, "-O3", "-cl-std=CL2.0", *includes]
        if _accepts(compiler, "--target=amdgcn-amd-amdhsa", f"-mcpu={arch}", language="cl"):
            return command
        header = _written(folder / "opencl_runtime.h", stand_ins.OPENCL_RUNTIME)
        return [*command, "-nogpulib", "-include", header]
    command = [compiler.path, "-O3", "-std=c++17", *includes]
    if _accepts(compiler, f"--offload-arch={arch}"):
        return command
    if _accepts(compiler, f"--offload-arch={arch}", "-nogpulib"):
        return [*command, "-nogpulib"]
    _written(folder / "hip/hip_runtime_api.h", stand_ins.HIP_API)
    header = _written(folder / "hip/hip_runtime.h", stand_ins.HIP_RUNTIME)
    command += ["-nogpuinc", "-nogpulib", *stand_ins.HIP_KEYWORDS, "-idirafter", str(folder)]
    # A file for hipRTC includes nothing, and one that is self-contained has its own definitions.
    if os.path.isfile(source) and _NEEDS_THE_RUNTIME.search(Path(source).read_bytes()):
        check = ["-x", "hip", f"--offload-arch={arch}", "--cuda-device-only", "-fsyntax-only"]
        if _LACKS_THE_RUNTIME.search(run([*command, *check, source], time_limit=60).output):
            command += ["-include", header]
    return command


def _written(path: Path, text: str) -> str:
    if not path.exists() or path.read_text() != text:
        write_atomically(path, text.encode())
    return str(path)


def _best_installed(store: Path) -> Compiler:
    """The first that finds ROCm; else the first that can compile for AMD GPUs; else PyPI's."""
    without_rocm = None
    for compiler in filter(None, map(discovery.describe, discovery.installed("clang++"))):
        with ThreadPoolExecutor(1) as beside:
            finds_rocm = beside.submit(_accepts, compiler, "--offload-arch=gfx90a")
            if discovery.prints_remarks(compiler):
                if finds_rocm.result():
                    return compiler
                without_rocm = without_rocm or compiler
    if without_rocm:
        return without_rocm
    if discovery.pypi_clang(store):
        return discovery.named_compiler("pypi", store)
    raise UsageError(
        "No ROCm and no clang 15 or later with the AMDGPU back end was found. Name an image "
        f"with resolve_container, such as {SUGGESTED_IMAGE}, or give `compiler`. For a project "
        "that needs no ROCm headers, this package's `toolchain` extra is enough."
    )


def _knows_gpu(compiler: Compiler, arch: str) -> bool:
    without_rocm = ("-nogpuinc", "-nogpulib")
    if _accepts(compiler, *without_rocm, f"--offload-arch={arch}"):
        return True
    # A compiler that refuses every GPU has another fault, which the build will report.
    return not _accepts(compiler, *without_rocm, "--offload-arch=gfx900")


def _accepts(compiler: Compiler, *flags: str, language: str = "hip") -> bool:
    probe = run([compiler.path, "-###", "-x", language, *flags, "-c", os.devnull])
    # Before clang 17, -### ends with status 0 even after an error.
    return probe.status == 0 and ": error: " not in probe.output


def _explain_unknown_gpu(compiler: Compiler, arch: str) -> str:
    if ":" in arch and _knows_gpu(compiler, chip(arch)):
        return f"{compiler} does not accept the features in {arch}. Give `arch` {chip(arch)}."
    others = filter(None, map(discovery.describe, discovery.installed("clang++")))
    newer = next((c for c in others if discovery.prints_remarks(c) and _knows_gpu(c, arch)), None)
    if newer:
        return f"{compiler} is too old for {arch}. Give {newer.path} as `compiler`, which knows it."
    if chip(arch) in AMD_GPUS:
        return f"{compiler} is too old for {arch}. Give a newer `compiler`, or a newer ROCm image."
    return f"{compiler} does not know {arch}. Check `arch`, or give a newer `compiler`."
