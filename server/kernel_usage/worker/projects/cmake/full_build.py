"""The full build: Ninja's own, with each unit's remarks kept beside its object file."""

from __future__ import annotations

import contextlib
import re
from itertools import takewhile
from pathlib import Path
from typing import Sequence

from kernel_usage.files import write_atomically
from kernel_usage.model.compiling import CompileRequest, Roots, Unit
from kernel_usage.model.errors import Failure
from kernel_usage.model.kernel import HAZARD_FIGURES, LOOP_FIGURES, Kernel
from kernel_usage.model.protocol import Emit, Note
from kernel_usage.parse.amd.assembly import parse_assembly
from kernel_usage.parse.logs.build_output import CODE_SUFFIXES
from kernel_usage.parse.logs.remarks import parse_remarks
from kernel_usage.worker.build_progress import BuildProgress
from kernel_usage.worker.failures import compiler_failure
from kernel_usage.worker.processes import Outcome, require_program, run
from kernel_usage.worker.projects.project import ProjectSettings
from kernel_usage.worker.snapshot import Snapshot
from kernel_usage.worker.toolchains.disassembler import disassemble_object

_STEP = "kernel-usage step: "
_BUILDING = re.compile(r"Building \w+ object (.+)")
# After this line Ninja repeats the command. From version 1.13 it gives the status too.
_FAILED = re.compile(r"^FAILED: (?:\[code=(\d+)\])?.*\n.*\n", re.MULTILINE)
_NOT_SEARCHED = (
    "Hazards are unknown, because the objects could not be disassembled. That takes llvm-objdump, "
    "llvm-objcopy and clang-offload-bundler. `mode` device needs none of them."
)
_NINJA_ERROR = re.compile(r"^ninja: (error|fatal): ", re.MULTILINE)


class FullBuild:
    """One run of Ninja."""

    def __init__(
        self,
        settings: ProjectSettings,
        roots: Roots,
        units: Sequence[Unit],
        progress: BuildProgress,
        emit: Emit,
    ) -> None:
        self._emit = emit
        self._settings, self._roots, self._progress = settings, roots, progress
        self._folder = Path(roots.build)
        self._units = {unit.object: unit for unit in units}
        self._step = ""
        self._output: list[str] = []
        self._has_failed = False

    def run(self, goals: Sequence[str], jobs: int) -> None:
        """Builds the goals, going on after failures, and reports every unit that has an object."""
        backdated = self._backdated_files()
        for unit in self._units.values():
            self._drop_doubtful_object(unit, backdated)
        outcome = run(
            [require_program("ninja"), "-j", str(jobs), "-k", "0", *goals],
            str(self._folder),
            environment={"NINJA_STATUS": _STEP},
            on_line=self._read_line,
        )
        self._end_step()
        if outcome.status and not self._has_failed:
            self._progress.step_failed("", compiler_failure(outcome))
        untouched = [u for u in self._units.values() if u.name not in self._progress.finished]
        for unit in self._up_to_date(untouched) if outcome.status else untouched:
            self._report(unit, self._remarks_file(unit).read_text(), reused=True)

    def _read_line(self, line: str) -> None:
        """Ninja names a step when it has ended, and then prints its output in one piece."""
        if line.startswith(_STEP):
            self._end_step()
            self._step, self._output = line[len(_STEP) :].strip(), []
        elif not line.startswith("ninja: build stopped"):
            self._output.append(line)

    def _end_step(self) -> None:
        output = "".join(self._output)
        building = _BUILDING.match(self._step)
        unit = self._units.get(building[1]) if building else None
        failure = _failure_in(output)
        self._has_failed |= failure is not None
        if unit and failure:
            self._progress.failed(unit, output, failure)
        elif failure:
            message = f"{self._step}: {failure.message}"
            self._progress.step_failed(output, Failure(failure.kind, message))
        elif unit:
            write_atomically(self._remarks_file(unit), output.encode())
            write_atomically(self._invocation_file(unit), self._invocation(unit))
            self._report(unit, output, reused=False)

    def _up_to_date(self, units: list[Unit]) -> list[Unit]:
        """After a failure, an object that Ninja did not mention may never have been reached."""
        if not units:
            return []
        command = [require_program("ninja"), "-n", *(unit.object for unit in units)]
        dry_run = run(command, str(self._folder))
        waiting = set(_BUILDING.findall(dry_run.output))
        return [] if dry_run.status else [unit for unit in units if unit.object not in waiting]

    def _report(self, unit: Unit, remarks: str, reused: bool) -> None:
        kernels = parse_remarks([remarks]).kernels
        # Remarks do not say which of several architectures they are about.
        arch, *others = self._settings.toolchain.archs_of(unit) or [self._settings.arch]
        for kernel in kernels:
            kernel.arch = None if others else arch
            kernel.settle_effective_vgprs()
        if kernels and not others:
            self._add_instructions(unit, kernels, arch)
        self._progress.succeeded(unit, remarks, kernels, None, reused)

    def _add_instructions(self, unit: Unit, kernels: list[Kernel], arch: str) -> None:
        """Remarks do not show hazards, so the object itself is searched for them."""
        built, compiler = self._folder / unit.object, self._settings.toolchain.compiler.path
        path = self._folder / f"{unit.object}.listing"
        if not path.exists() or path.stat().st_mtime_ns < built.stat().st_mtime_ns:
            write_atomically(path, (disassemble_object(str(built), arch, compiler) or "").encode())
        found = {one.kernel: one for one in parse_assembly(path.read_text(), arch)}
        for kernel in kernels:
            if same := found.get(kernel.kernel):
                for name in (*HAZARD_FIGURES, *LOOP_FIGURES):
                    setattr(kernel, name, getattr(same, name))
                kernel.code = same.code and {**same.code, "file": str(path)}
        if not found:
            self._emit(Note(_NOT_SEARCHED))

    def _remarks_file(self, unit: Unit) -> Path:
        return self._folder / f"{unit.object}.remarks"

    def _invocation_file(self, unit: Unit) -> Path:
        return self._folder / f"{unit.object}.invocation"

    def _invocation(self, unit: Unit) -> bytes:
        """What Ninja cannot see in the command: the compiler itself, and its response files."""
        toolchain = self._settings.toolchain
        examined = toolchain.examine(CompileRequest(unit, self._settings.arch), self._roots)
        return f"{toolchain.compiler.identity} {examined.fingerprint}".encode()

    def _backdated_files(self) -> list[tuple[int, int]]:
        """The time that Ninja sees and the true one, where they differ; the latest first."""
        stamps = Snapshot(self._settings.root, self._settings.store).stamps
        code = (stamp for path, stamp in stamps.items() if stamp and path.endswith(CODE_SUFFIXES))
        times = {(claimed, true) for claimed, true, _ in code if claimed < true}
        return sorted(times, key=lambda pair: -pair[1])

    def _drop_doubtful_object(self, unit: Unit, backdated: list[tuple[int, int]]) -> None:
        """After an interruption an object can be newer than its remarks, yet Ninja keeps it."""
        built = self._folder / unit.object
        if not built.exists():
            return
        made = built.stat().st_mtime_ns
        written_since = takewhile(lambda pair: pair[1] > made, backdated)
        is_outdated = any(claimed <= made for claimed, _ in written_since)
        with contextlib.suppress(FileNotFoundError):
            is_sound = not is_outdated and self._remarks_file(unit).stat().st_mtime_ns >= made
            if is_sound and self._invocation_file(unit).read_bytes() == self._invocation(unit):
                return
        built.unlink()


def _failure_in(output: str) -> Failure | None:
    failed = _FAILED.search(output)
    if failed:
        return compiler_failure(Outcome(int(failed[1] or 1), output[failed.end() :]))
    return compiler_failure(Outcome(1, output)) if _NINJA_ERROR.search(output) else None
