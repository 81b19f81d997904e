"""The two things that flags can be tried on: a target's units, and LLVM IR."""

from dataclasses import replace
from pathlib import Path
from typing import Protocol

from kernel_usage.analysis.candidates import Candidate
from kernel_usage.building.session import Session, Variant
from kernel_usage.machines.worker_client import Worker
from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Kernel
from kernel_usage.readers.folder import files_in, final_modules
from kernel_usage.readers.ir import IR_SUFFIXES, Module, replay
from kernel_usage.readers.request import Request
from kernel_usage.runs.jobs import Job


class Bench(Protocol):
    baseline: list[Kernel]

    def compile(self, candidates: list[Candidate]) -> list[Variant]: ...

    def control(self, flags: list[str]) -> Variant:
        """Compiles some of the kernels: it only has to show that a change is seen."""

    def accepts(self, flags: list[str]) -> bool: ...

    def reads_macro(self, name: str) -> bool: ...


class TargetBench:
    def __init__(self, job: Job, session: Session, jobs: int | None) -> None:
        self._session, self._jobs = session, jobs
        log = f"/tmp/ck_try_{session.target}.log" if job.run.container else job.run.folder / "log"
        session.worker.call("build_device", log=str(log), jobs=jobs)
        self.baseline = job.run.evidence().kernels

    def compile(self, candidates: list[Candidate]) -> list[Variant]:
        return self._session.compile_variants([one.flags for one in candidates], self._jobs)

    def control(self, flags: list[str]) -> Variant:
        return self._session.compile_variants([flags], unit=self.baseline[0].unit)[0]

    def accepts(self, flags: list[str]) -> bool:
        return self._session.worker.call("probe_flags", flags=flags) is None

    def reads_macro(self, name: str) -> bool:
        return bool(self._session.worker.call("is_mentioned", word=name))


class IrBench:
    def __init__(self, job: Job, worker: Worker, path: Path, request: Request) -> None:
        self._job, self._worker = job, worker
        files = [f for f in files_in(path) if f.suffix in IR_SUFFIXES] if path.is_dir() else [path]
        self._modules = [module for _, module in final_modules(files, worker, request.compiler)]
        if not self._modules:
            raise UsageError(f"{path} has no LLVM IR with an amdgpu_kernel.")
        self._request = replace(request, arch=self._modules[0].arch(request.arch))
        job.run.arch = self._request.arch
        plain = self._replay(self._modules, [])
        if plain.error:
            raise UsageError(f"{job.run.compiler} cannot compile {path}: {plain.error}")
        self.baseline = plain.kernels

    def compile(self, candidates: list[Candidate]) -> list[Variant]:
        return [
            self._replay([m.with_attributes(one.attributes) for m in self._modules], one.flags)
            for one in candidates
        ]

    def control(self, flags: list[str]) -> Variant:
        return self._replay(self._modules[:1], flags)

    def accepts(self, flags: list[str]) -> bool:
        return self._replay([Module("")], flags).error is None

    def reads_macro(self, name: str) -> bool:
        return False

    def _replay(self, modules: list[Module], flags: list[str]) -> Variant:
        results = [replay(module, self._worker, self._request, flags) for module in modules]
        self._job.run.compiler = results[0].compiler
        error = next((result.error for result in results if result.error), None)
        return Variant([kernel for result in results for kernel in result.kernels], error)
