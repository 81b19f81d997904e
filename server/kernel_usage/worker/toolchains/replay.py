"""Runs LLVM IR through the back end, with llc or clang."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Sequence

from kernel_usage.model.errors import UsageError
from kernel_usage.model.gpus import chip
from kernel_usage.model.protocol import Variant
from kernel_usage.parse.logs.remark_lines import REMARK_FLAG
from kernel_usage.worker.failures import compiler_failure
from kernel_usage.worker.processes import run
from kernel_usage.worker.toolchains import discovery
from kernel_usage.worker.toolchains.amd_kernels import kernels_of
from kernel_usage.worker.toolchains.hip_command import for_front_end
from kernel_usage.worker.toolchains.toolchain import Compiler

# IR from MLIR names neither triple nor GPU, and llc would then pick a generic one without a word.
_TRIPLE = "amdgcn-amd-amdhsa"


def find_back_end(wanted: str | None, store: Path) -> Compiler:
    """The newest llc or clang of all, because an older one cannot read a newer one's IR."""
    if wanted:
        return discovery.named_compiler(wanted, store)
    paths = [*discovery.installed("llc"), *discovery.installed("clang++")]
    paths += filter(None, [discovery.pypi_clang(store)])
    found = filter(None, map(discovery.describe, paths))
    newest_first = sorted(found, key=lambda compiler: -compiler.major)
    back_end = next(filter(discovery.prints_remarks, newest_first), None)
    if back_end is None:
        raise UsageError(
            "No llc or clang 15 or later with the AMDGPU back end was found. Install this "
            "package's `toolchain` extra, or give `compiler`."
        )
    return back_end


def replay(back_end: Compiler, ir: str, arch: str, flags: Sequence[str]) -> Variant:
    """Generates code for the IR as it is, without optimising it again."""
    if discovery.is_llc(back_end):
        command = [back_end.path, "-O3", f"-mtriple={_TRIPLE}", f"-mcpu={chip(arch)}"]
        command += ["-pass-remarks-analysis=kernel-resource-usage"]
        command += [flag for flag in flags if flag != "-mllvm"]
    else:
        command = [*clang_on_ir(back_end), f"-mcpu={chip(arch)}", "-O3", REMARK_FLAG, *flags]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ll").write_text(ir, encoding="utf-8")
        outcome = run([*command, "kernel.ll", "-o", "kernel.s"], folder)
        if outcome.status:
            return Variant(failure=compiler_failure(outcome))
        assembly = Path(folder, "kernel.s").read_text(errors="replace")
    return Variant(kernels_of(outcome.output, assembly, arch), None, outcome.seconds, assembly)


def bitcode_as_text(back_end: Compiler, bitcode: bytes) -> str:
    """Disassembles with the back end's own tools."""
    if discovery.is_llc(back_end):
        command = [str(Path(back_end.path).resolve().with_name("llvm-dis"))]
    else:
        command = [*clang_on_ir(back_end), "-emit-llvm"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.bc").write_bytes(bitcode)
        outcome = run([*command, "kernel.bc", "-o", "kernel.ll"], folder)
        if outcome.status:
            raise UsageError(
                f"{back_end} cannot read the bitcode: {compiler_failure(outcome).message} "
                "Give a `compiler` as new as the one that wrote it."
            )
        return Path(folder, "kernel.ll").read_text(errors="replace")


def clang_on_ir(clang: Compiler) -> list[str]:
    """The IR is optimised already: only code generation is to run, as in llc."""
    passes_off = for_front_end("-disable-llvm-passes")
    return [clang.path, "-x", "ir", f"--target={_TRIPLE}", "-nogpulib", "-w", "-S", *passes_off]
