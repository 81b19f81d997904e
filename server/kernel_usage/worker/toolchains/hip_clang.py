"""HIP through clang: the device side of a unit to assembly, by the way that the real build goes."""

from __future__ import annotations

import os
import re
import tempfile
import threading
from functools import partial
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Sequence

from kernel_usage.model.compiling import CompileRequest, CompileResult, Roots, Unit
from kernel_usage.model.errors import Failure, FailureKind
from kernel_usage.parse.logs.build_output import OPENCL_SUFFIX
from kernel_usage.parse.logs.remark_lines import REMARK_FLAG
from kernel_usage.worker.processes import find_program, run
from kernel_usage.worker.toolchains import hip_command
from kernel_usage.worker.toolchains.discovery import named_compiler
from kernel_usage.worker.toolchains.driver_jobs import list_jobs, run_jobs
from kernel_usage.worker.toolchains.hip_choice import choose_clang, plain_command
from kernel_usage.worker.toolchains.hip_command import for_front_end
from kernel_usage.worker.toolchains.hip_compile import (
    ASSEMBLY_FROM_THE_LINK,
    HipCompile,
    linked_result,
)
from kernel_usage.worker.toolchains.hip_invocation import examine_command, examine_wrapped_command
from kernel_usage.worker.toolchains.hip_stages import find_stages
from kernel_usage.worker.toolchains.stages import Stages
from kernel_usage.worker.toolchains.toolchain import Compiler, Invocation, PrecompiledHeader
from kernel_usage.worker.watching.memory import StepMemory

_LIBRARY_OF_LLVM = re.compile(r"=> (/\S*/lib(?:LLVM|clang)\S*)")
_TRACE_EVENTS = {
    "instantiated_functions": b'"name":"InstantiateFunction"',
    "generated_functions": b'"name":"CodeGen Function"',
}
_CANNOT_LINK = Failure(
    FailureKind.NEEDS_LINK,
    "its code is generated at link time, and the PyPI clang cannot link. Give another `compiler`.",
)


class HipClang:
    """A `Toolchain`."""

    def __init__(self, compiler: Compiler, notes: Sequence[str] = ()) -> None:
        self.compiler, self.notes = compiler, notes
        self._invocations: dict[tuple[str, ...], Invocation] = {}
        self._examining = threading.Lock()
        self._memory: StepMemory | None = None

    @classmethod
    def builds_for(cls, arch: str) -> bool:
        """All AMD GPUs."""
        return arch.startswith("gfx")

    @classmethod
    def find(cls, wanted: str | None, arch: str, store: Path) -> HipClang:
        """See `choose_clang`."""
        return cls(*choose_clang(wanted, arch, store))

    @classmethod
    def at(cls, path: str) -> HipClang:
        """It is not asked what it can do, since the other machine has done that."""
        return cls(named_compiler(path, Path(tempfile.gettempdir())))

    def is_gpu_command(self, command: str) -> bool:
        return hip_command.is_gpu_command(command)

    def plain_command(
        self, arch: str, source: str, includes: Sequence[str], folder: Path
    ) -> list[str]:
        """See `hip_choice.plain_command`."""
        return plain_command(self.compiler, arch, source, includes, folder)

    def archs_of(self, unit: Unit) -> list[str]:
        """The GPUs of its --offload-arch flags."""
        return hip_command.archs_in(unit.command)

    def command_for(self, request: CompileRequest, roots: Roots) -> list[str]:
        """It is the same whether or not an edit has put the remark flag on the target."""
        return hip_command.one_gpu_command(request, roots)

    def is_wrapped(self, unit: Unit) -> bool:
        """CMake puts a launcher before the compiler."""
        has_launcher = os.path.basename(unit.command[0]) != os.path.basename(self.compiler.path)
        return has_launcher or self.compiler.is_users_script

    def remember_wrappers_in(self, folder: Path) -> None:
        self._memory = StepMemory(folder)

    def examine(self, request: CompileRequest, roots: Roots) -> Invocation:
        """Without a wrapper, it asks once for all the units that differ only in their macros."""
        command, source = self.command_for(request, roots), roots.local(request.unit.source)
        folder = roots.local(request.unit.folder)
        if self.is_wrapped(request.unit) and os.path.exists(source):
            key = (*command, folder, source)
            ask = partial(examine_wrapped_command, command, source, folder, roots, self._memory)
        else:
            key = (*hip_command.without_macros(command), folder)
            ask = partial(examine_command, key[:-1], folder, roots)
        with self._examining:
            if key not in self._invocations:
                self._invocations[key] = ask()
            return self._invocations[key]

    def compile(
        self, request: CompileRequest, roots: Roots, header: PrecompiledHeader | None = None
    ) -> CompileResult:
        """Gives assembly and kernels; with -fgpu-rdc, an object for `link`."""
        invocation = self.examine(request, roots)
        needs_linker = invocation.links_each_unit or invocation.links_whole_program
        if needs_linker and not self.compiler.can_link:
            return CompileResult(_CANNOT_LINK)
        with tempfile.TemporaryDirectory() as temporary:
            compile = HipCompile(request, roots, temporary)
            if header:
                compile.use(header)
            if invocation.links_whole_program:
                return compile.to_device_object()
            if invocation.links_each_unit:
                return compile.through_device_link()
            result = compile.to_assembly()
        if request.unit.source.endswith(OPENCL_SUFFIX) and (
            missing := _undefined_symbols(result.assembly)
        ):
            # Each would stay a call, and cost registers that the real function does not.
            message = (
                f"it calls {min(missing)}, of ROCm's device library. Use a `container` with ROCm."
            )
            return CompileResult(Failure(FailureKind.COMPILE_ERROR, message))
        return result

    def files_read(self, request: CompileRequest, roots: Roots) -> list[str] | None:
        """The files of the device side."""
        with tempfile.TemporaryDirectory() as temporary:
            compile = HipCompile(request, roots, temporary)
            outcome = compile.run_device_side(os.devnull, "-E", *for_front_end("-Eonly"))
            return None if outcome.status else compile.inputs()

    def precompile(
        self, request: CompileRequest, roots: Roots, includes: Sequence[str]
    ) -> PrecompiledHeader | None:
        """The header lies in the worker's scratch folder, and goes with it.

        -fpch-instantiate-templates is left off, because it gains nothing on CK.
        """
        compile = HipCompile(request, roots, tempfile.mkdtemp())
        compile.source = os.path.join(compile.temporary, "shared.hpp")
        Path(compile.source).write_text("".join(f"#include {name}\n" for name in includes))
        path = os.path.join(compile.temporary, "shared.pch")
        as_text = compile.kept_symbols()
        if as_text is None or compile.run_device_side(path, *for_front_end("-emit-pch")).status:
            return None
        header = PrecompiledHeader(path, len(includes), compile.inputs())
        # It forgets which device variables its host code uses, and those would then be folded.
        compile.source = os.devnull
        return header if compile.kept_symbols("-include-pch", path) == as_text else None

    def command_without_macros(self, request: CompileRequest, roots: Roots) -> tuple[str, ...]:
        """With the options that the driver makes of it, to which a wrapper may have added."""
        words = hip_command.without_macros(self.command_for(request, roots))
        return (*words, self.examine(request, roots).options)

    def programs(self, request: CompileRequest, roots: Roots) -> list[str]:
        """The driver, the program of each step, and the libraries of LLVM that those load."""
        with tempfile.TemporaryDirectory() as temporary:
            jobs = HipCompile(request, roots, temporary).device_jobs()
        programs = {
            os.path.realpath(path) for path in (self.compiler.path, *(job.words[0] for job in jobs))
        }
        ldd = find_program("ldd")
        loaded = run([ldd, *programs]).output if ldd else ""
        return sorted(programs.union(_LIBRARY_OF_LLVM.findall(loaded)))

    def stages(
        self, request: CompileRequest, roots: Roots, needs_modules: bool = True
    ) -> Stages | str:
        """Code that the program's link generates is never made in stages."""
        invocation = self.examine(request, roots)
        if invocation.links_whole_program:
            return "its code is generated by the program's link"
        return find_stages(request, roots, invocation.links_each_unit, needs_modules)

    def link(
        self, command: Sequence[str], objects: Sequence[bytes], arch: str, roots: Roots
    ) -> CompileResult:
        """Runs the steps of the project's link command up to the one that generates the code."""
        with tempfile.TemporaryDirectory() as temporary:
            paths = [os.path.join(temporary, f"{number}.o") for number in range(len(objects))]
            for path, object_code in zip(paths, objects):
                Path(path).write_bytes(object_code)
            words = [*map(roots.local, hip_command.for_one_gpu(command, arch)), "-w", REMARK_FLAG]
            words += [*ASSEMBLY_FROM_THE_LINK, *paths, "-o", os.path.join(temporary, "program")]
            jobs, outcome = list_jobs(words, roots.build, temporary)
            assembly = ""
            if jobs:
                outcome, assembly = run_jobs(jobs, roots.build, temporary, None)
        if missing := _undefined_symbols(assembly):
            message = f"undefined symbol {min(missing)}, which no unit of the program defines."
            return CompileResult(Failure(FailureKind.COMPILE_ERROR, message))
        return linked_result(outcome, assembly, arch, roots)

    def count_functions(self, request: CompileRequest, roots: Roots) -> dict[str, int | None]:
        """Counts the single events of -ftime-trace, since its totals leave out nested ones."""
        with tempfile.TemporaryDirectory() as temporary:
            trace = Path(temporary, "trace.json")
            flags = for_front_end(f"-ftime-trace={trace}", "-ftime-trace-granularity=0")
            compile = HipCompile(request, roots, temporary)
            outcome = compile.run_device_side(os.path.join(temporary, "unit.s"), *flags)
            if outcome.status or not trace.exists():
                return dict.fromkeys(_TRACE_EVENTS)
            with trace.open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as events:
                return {
                    name: len(re.findall(event, events)) for name, event in _TRACE_EVENTS.items()
                }


def _undefined_symbols(assembly: str) -> set[str]:
    """A linker that writes assembly stops before it would check this."""
    used = re.findall(r"([\w.$]+)@(?:rel|gotpcrel)", assembly)
    labels = re.findall(r"(?m)^([\w.$]+):", assembly)
    declared = re.findall(r"(?m)^\s*\.(?:comm|set|weak)\s+([\w.$]+)", assembly)
    return set(used).difference(labels, declared)
