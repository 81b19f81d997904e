"""The two things that flags can be tried on: a target's units, and LLVM IR."""

from dataclasses import replace
from pathlib import Path
from typing import Protocol

from kernel_usage.analysis.candidates import Candidate
from kernel_usage.machines.worker_client import Worker
from kernel_usage.model import protocol
from kernel_usage.model.declarations import Declarations
from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.protocol import Variant
from kernel_usage.readers.folder import files_in, final_modules
from kernel_usage.readers.ir import IR_SUFFIXES, Module, replay
from kernel_usage.readers.listings import keep_listing
from kernel_usage.readers.request import ReadOptions
from kernel_usage.runs.jobs import Job
from kernel_usage.runs.run import Run
from kernel_usage.runs.store import store_new_run
from kernel_usage.tools.shared.builds import BuildRequest, log_path
from kernel_usage.tools.shared.declarations import declarations_of_build


class TrialSubject(Protocol):
    """Code that can be compiled again with other flags."""

    baseline: list[Kernel]  # without any of them
    declarations: Declarations | None

    def compile(self, candidates: list[Candidate]) -> list[Variant]:
        """All the kernels, once for each candidate."""

    def control(self, flags: list[str]) -> Variant:
        """Only some of the kernels, since it just has to show that a change is seen."""

    def accepts(self, flags: list[str]) -> bool:
        """Whether the compiler takes these flags without an error."""

    def reads_macro(self, name: str) -> bool:
        """Whether any file that is compiled mentions the macro."""

    def new_run(self, candidate: Candidate) -> Run:
        """An empty run for the kernels that the candidate gives."""


class TargetSubject:
    """The units that have been chosen in a worker, as a `TrialSubject`."""

    def __init__(self, job: Job, worker: Worker, request: BuildRequest) -> None:
        self._run, self._worker, self._request = job.run, worker, request
        self._settings = settings = request.settings
        worker.call(protocol.BuildDevice(log_path(job.run, "ck_try"), settings))
        self.baseline = job.run.evidence().kernels
        self.declarations: Declarations | None = self._declarations_for(self.baseline)

    def compile(self, candidates: list[Candidate]) -> list[Variant]:
        """Side by side."""
        flag_lists = [candidate.flags for candidate in candidates]
        request = protocol.CompileVariants(flag_lists, self._settings, with_assembly=True)
        variants = self._worker.call(request)
        # A macro may choose templates that the baseline does not use.
        kernels = [kernel for variant in variants for kernel in variant.kernels]
        self.declarations = self._declarations_for([*self.baseline, *kernels])
        return variants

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

    def new_run(self, candidate: Candidate) -> Run:
        """It has the candidate's flags, so that `source_lines` compiles the same code."""
        run = self._request.new_run("build")
        run.arguments.extra_flags += candidate.flags
        return run

    def _declarations_for(self, kernels: list[Kernel]) -> Declarations:
        return declarations_of_build(self._run, self._worker, kernels, self._settings)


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


def store_variant(trial: Run, subject: TrialSubject, candidate: Candidate, variant: Variant) -> str:
    """Makes a finished run of what a candidate gave, for the other tools, and returns its id."""
    run = subject.new_run(candidate)
    run.status, run.part_of = "succeeded", trial.id
    run.subset, run.is_sample = trial.subset, trial.is_sample
    run.revision, run.dirty = trial.revision, trial.dirty
    run.place, run.compiler, run.arch = trial.place, trial.compiler, trial.arch
    run.gaps, run.notes = list(trial.gaps), list(trial.notes)
    if candidate.text:
        run.notes.insert(0, f"It was compiled with {candidate.text}.")
    keep_listing(variant.assembly, variant.kernels)
    run.folder.mkdir(parents=True)
    run.add_kernels(variant.kernels)
    if subject.declarations:
        run.save_declarations(subject.declarations)
    store_new_run(run)
    return run.id
