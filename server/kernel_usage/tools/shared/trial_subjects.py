"""The two things that flags can be tried on: a target's units, and LLVM IR."""

from dataclasses import replace
from pathlib import Path
from typing import Protocol

from kernel_usage.analysis.candidates import Candidate
from kernel_usage.machines.worker_client import Worker
from kernel_usage.model import protocol
from kernel_usage.model.compiling import CompileSettings
from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.protocol import Variant
from kernel_usage.readers.folder import files_in, final_modules
from kernel_usage.readers.ir import IR_SUFFIXES, Module, replay
from kernel_usage.readers.request import ReadOptions
from kernel_usage.runs.jobs import Job
from kernel_usage.tools.shared.builds import log_path


class TrialSubject(Protocol):
    """Code that can be compiled again with other flags."""

    baseline: list[Kernel]  # without any of them

    def compile(self, candidates: list[Candidate]) -> list[Variant]:
        """All the kernels, once for each candidate."""

    def control(self, flags: list[str]) -> Variant:
        """Only some of the kernels, since it just has to show that a change is seen."""

    def accepts(self, flags: list[str]) -> bool:
        """Whether the compiler takes these flags without an error."""

    def reads_macro(self, name: str) -> bool:
        """Whether any file that is compiled mentions the macro."""


class TargetSubject:
    """The units that have been chosen in a worker, as a `TrialSubject`."""

    def __init__(self, job: Job, worker: Worker, settings: CompileSettings) -> None:
        self._worker, self._settings = worker, settings
        worker.call(protocol.BuildDevice(log_path(job.run, "ck_try"), settings))
        self.baseline = job.run.evidence().kernels

    def compile(self, candidates: list[Candidate]) -> list[Variant]:
        """Side by side."""
        flag_lists = [candidate.flags for candidate in candidates]
        return self._worker.call(protocol.CompileVariants(flag_lists, self._settings))

    def control(self, flags: list[str]) -> Variant:
        """The unit of the first kernel."""
        request = protocol.CompileVariants([flags], self._settings, unit=self.baseline[0].unit)
        return self._worker.call(request)[0]

    def accepts(self, flags: list[str]) -> bool:
        """Tries them on an empty source."""
        return self._worker.call(protocol.ProbeFlags(flags)) is None

    def reads_macro(self, name: str) -> bool:
        """Searches the sources and all their headers."""
        return self._worker.call(protocol.IsMentioned(name, self._settings))


class IrSubject:
    """A file or a folder of IR, as a `TrialSubject`."""

    def __init__(self, job: Job, worker: Worker, path: Path, request: ReadOptions) -> None:
        self._job, self._worker = job, worker
        files = [f for f in files_in(path) if f.suffix in IR_SUFFIXES] if path.is_dir() else [path]
        self._modules = [module for _, module in final_modules(files, worker, request.compiler)]
        if not self._modules:
            raise UsageError(f"{path} has no LLVM IR with an amdgpu_kernel.")
        self._request = replace(request, arch=self._modules[0].arch(request.arch))
        job.run.arch = self._request.arch
        plain = self._replay(self._modules, [])
        if plain.failure:
            raise UsageError(f"{job.run.compiler} cannot compile {path}: {plain.failure.message}")
        self.baseline = plain.kernels

    def compile(self, candidates: list[Candidate]) -> list[Variant]:
        """A candidate's function attributes are written into the IR."""
        return [
            self._replay([m.with_attributes(one.attributes) for m in self._modules], one.flags)
            for one in candidates
        ]

    def control(self, flags: list[str]) -> Variant:
        """The first module."""
        return self._replay(self._modules[:1], flags)

    def accepts(self, flags: list[str]) -> bool:
        """Tries them on an empty module."""
        return self._replay([Module("")], flags).failure is None

    def reads_macro(self, name: str) -> bool:
        """IR has none."""
        return False

    def _replay(self, modules: list[Module], flags: list[str]) -> Variant:
        results = [replay(module, self._worker, self._request, flags) for module in modules]
        self._job.run.compiler = results[0].compiler
        variants = [result.variant for result in results]
        failure = next((variant.failure for variant in variants if variant.failure), None)
        return Variant([kernel for variant in variants for kernel in variant.kernels], failure)
