"""Runs LLVM IR through the back end, with llc or else clang."""

from __future__ import annotations

import os
import re
import tempfile
from pathlib import Path
from typing import Any, Sequence

from kernel_usage.model.errors import UsageError
from kernel_usage.model.gpus import chip
from kernel_usage.parse.remarks import REMARK_FLAG
from kernel_usage.worker.compiling import for_front_end, kernels_of
from kernel_usage.worker.processes import run
from kernel_usage.worker.toolchain import Compiler, describe, find_compiler, installed

# IR from MLIR names neither, and llc would then pick a generic target without a word.
_TRIPLE = "amdgcn-amd-amdhsa"


def find_back_end(wanted: str | None, store: Path) -> Compiler:
    llc = None if wanted else next(filter(_knows_amdgpu, installed("llc")), None)
    return describe(llc) if llc else find_compiler(wanted, store)


def replay(back_end: Compiler, ir: str, arch: str, flags: Sequence[str]) -> dict[str, Any]:
    if _is_llc(back_end):
        command = [back_end.path, "-O3", f"-mtriple={_TRIPLE}", f"-mcpu={chip(arch)}"]
        command += ["-pass-remarks-analysis=kernel-resource-usage"]
        command += [flag for flag in flags if flag != "-mllvm"]
    else:
        command = [*_clang_on_ir(back_end), f"-mcpu={chip(arch)}", "-O3", REMARK_FLAG, *flags]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ll").write_text(ir, encoding="utf-8")
        outcome = run([*command, "kernel.ll", "-o", "kernel.s"], folder)
        if outcome.status:
            return {"error": outcome.cause(), "kernels": []}
        assembly = Path(folder, "kernel.s").read_text(errors="replace")
    kernels = [kernel.to_record() for kernel in kernels_of(outcome.output, assembly, arch)]
    return {"error": None, "kernels": kernels, "assembly": assembly}


def bitcode_as_text(back_end: Compiler, bitcode: bytes) -> str:
    command = [*_clang_on_ir(back_end), "-emit-llvm"]
    if _is_llc(back_end):
        command = [str(Path(back_end.path).resolve().with_name("llvm-dis"))]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.bc").write_bytes(bitcode)
        outcome = run([*command, "kernel.bc", "-o", "kernel.ll"], folder)
        if outcome.status:
            raise UsageError(
                f"{back_end} cannot read the bitcode: {outcome.cause()} "
                "Give a `compiler` as new as the one that wrote it."
            )
        return Path(folder, "kernel.ll").read_text(errors="replace")


def _clang_on_ir(clang: Compiler) -> list[str]:
    # The IR is optimised already: only code generation is to run, as in llc.
    passes_off = for_front_end("-disable-llvm-passes")
    return [clang.path, "-x", "ir", f"--target={_TRIPLE}", "-nogpulib", "-w", "-S", *passes_off]


def _is_llc(back_end: Compiler) -> bool:
    return os.path.basename(back_end.path).startswith("llc")


def _knows_amdgpu(llc: str) -> bool:
    about = run([llc, "--version"]).output
    version = re.search(r"version (\d+)", about)
    return "amdgcn" in about and bool(version and int(version[1]) >= 15)
