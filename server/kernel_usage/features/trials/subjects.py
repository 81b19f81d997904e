"""The two things that flags can be tried on: a target's units, and LLVM IR."""

from dataclasses import replace
from pathlib import Path
from typing import Protocol

from kernel_usage.building.engine import build_units, declarations_of_build
from kernel_usage.building.kernel_compiler import KernelCompiler
from kernel_usage.building.open_side import OpenSide
from kernel_usage.features.trials.flags import Candidate
from kernel_usage.machines.worker_client import Worker
from kernel_usage.model.declarations import Declarations
from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.protocol import IsMentioned, ProbeFlags, Variant
from kernel_usage.model.spec import Side
from kernel_usage.parse.logs.build_output import IR_SUFFIXES
from kernel_usage.readers.folder import files_in, final_modules
from kernel_usage.readers.ir import Module, replay
from kernel_usage.readers.request import ReadOptions
from kernel_usage.runs.jobs import Job
from kernel_usage.runs.run import Run


class TrialSubject(Protocol):
    """Code that can be compiled again with other flags."""

    baseline: list[Kernel]  # without any of them
    declarations: Declarations | None
    shortcuts: dict[str, None]  # see `KernelCompiler`

    def compile(self, candidates: list[Candidate]) -> list[Variant]:
        """All the kernels, once for each candidate."""

    def control(self, flags: list[str]) -> Variant:
        """Compiles only some of the kernels, since it just has to show that a change is seen."""

    def accepts(self, flags: list[str]) -> bool:
        """Whether the compiler takes these flags without an error."""

    def reads_macro(self, name: str) -> bool:
        """Whether any file that is compiled mentions the macro."""

    def new_run(self, candidate: Candidate) -> Run:
        """An empty run for the kernels that the candidate gives."""


class TargetSubject:
    """The units of an open side, as a `TrialSubject`."""

    def __init__(self, job: Job, opened: OpenSide) -> None:
        build_units(job, opened, "ck_try")
        evidence = job.run.evidence()
        self.baseline, self.declarations = evidence.kernels, evidence.declarations
        # In a sample, a unit without kernels has given its place to another.
        units = (kernel.unit for kernel in self.baseline)
        self._opened = opened.with_units(units) if job.run.is_sample else opened
        self._job, self._worker, self._order = job, opened.worker, self._opened.order
        self._compiler = KernelCompiler(job, self._opened, self._order.side)
        self.shortcuts = self._compiler.shortcuts

    def compile(self, candidates: list[Candidate]) -> list[Variant]:
        sides = [self._side_with(candidate.flags) for candidate in candidates]
        variants = self._compiler.variants(sides)
        # A macro may choose templates that the baseline does not use.
        kernels = [kernel for variant in variants for kernel in variant.kernels]
        self.declarations = declarations_of_build(self._opened, [*self.baseline, *kernels])
        return variants

    def control(self, flags: list[str]) -> Variant:
        """The unit of the first kernel."""
        first = self._opened.with_units([self.baseline[0].unit])
        return KernelCompiler(self._job, first, self._order.side).variants(
            [self._side_with(flags)]
        )[0]

    def accepts(self, flags: list[str]) -> bool:
        """Tries them on an empty source."""
        return self._worker.call(ProbeFlags(self._order, flags)) is None

    def reads_macro(self, name: str) -> bool:
        """Searches the sources and all their headers."""
        return self._worker.call(IsMentioned(self._order, name))

    def new_run(self, candidate: Candidate) -> Run:
        """It has the candidate's flags, so that `source_lines` compiles the same code."""
        return self._opened.setup.new_run("build", self._side_with(candidate.flags))

    def _side_with(self, flags: list[str]) -> Side:
        return replace(self._order.side, flags=[*self._order.side.flags, *flags])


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
        self.declarations: Declarations | None = None
        self.shortcuts: dict[str, None] = {}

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

    def new_run(self, candidate: Candidate) -> Run:
        """Like that of a log, it knows of no project."""
        return Run(tool="parse_log", target=self._job.run.target)

    def _replay(self, modules: list[Module], flags: list[str]) -> Variant:
        results = [replay(module, self._worker, self._request, flags) for module in modules]
        self._job.run.compiler = results[0].compiler
        variants = [result.variant for result in results]
        failure = next((variant.failure for variant in variants if variant.failure), None)
        kernels = [kernel for variant in variants for kernel in variant.kernels]
        return Variant(kernels, failure, assembly="".join(one.assembly for one in variants))
