"""Compiles the host side of units, and keeps each object for as long as its inputs are the same."""

from __future__ import annotations

import json
import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Sequence

from kernel_usage.files import digest_of, read_checked, write_atomically, write_checked
from kernel_usage.model.compiling import CompileRequest, Unit
from kernel_usage.model.errors import BuildError
from kernel_usage.parse.compile_commands import INCLUDE_FOLDER_FLAGS, values_of
from kernel_usage.worker.edited_sources import edit_name, write_overlay
from kernel_usage.worker.failures import compiler_failure
from kernel_usage.worker.input_digests import InputDigests
from kernel_usage.worker.processes import run
from kernel_usage.worker.programs import runtime
from kernel_usage.worker.toolchains import hip_command, stand_ins
from kernel_usage.worker.toolchains.hip_compile import inputs_in
from kernel_usage.worker.workspace import Workspace

# Optimising would take longer than the small problems that are run. The objects make one library.
_FOR_ANY = ("-O0", "-g0", "-w", "-fPIC", "-fplt", "-fvisibility=default", "-fno-lto")
# Then each unit registers its own kernels.
_FOR_HIP = ("--cuda-host-only", "--no-offload-new-driver", "-fno-gpu-rdc", "-fno-offload-lto")


class HostObjects:
    """Of one side, as its files are now. Its methods may be called from several threads."""

    def __init__(self, workspace: Workspace, units: Sequence[Unit]) -> None:
        self._workspace, self._roots = workspace, workspace.project.roots
        self._snapshot = workspace.generate_sources(units)
        self._digests, self._folder = InputDigests(self._roots), workspace.results / "host"

    def of_unit(self, unit: Unit) -> Path:
        """A unit that reads no edited file has the same object on every side."""
        workspace, side = self._workspace, self._workspace.order.side
        plain = CompileRequest(unit, workspace.settings.arch, side.flags)
        kept = self._kept(plain)
        if kept and not any(
            edit_name(self._roots.local(p), self._roots) in side.edits for p in kept[1]
        ):
            return kept[0]
        if not side.edits:
            return self._compiled(plain)
        read = map(self._roots.local, kept[1]) if kept else workspace.files_read(unit)
        shown, _ = write_overlay(side.edits, read, self._roots, workspace.settings.store)
        edited = replace(plain, extra_flags=[*side.flags, *shown])
        return (self._kept(edited) or (self._compiled(edited),))[0]

    def of_runtime(self, like: Unit) -> Path:
        """Compiles our runtime with the flags of a HIP unit, so that it sees the same headers."""
        folder = (
            self._workspace.settings.store
            / "stand-ins"
            / digest_of([runtime.SOURCE, stand_ins.HIP_API])
        )
        for name, text in {
            "runtime.hip": runtime.SOURCE,
            "hip/hip_runtime_api.h": stand_ins.HIP_API,
        }.items():
            if not (folder / name).exists():
                write_atomically(folder / name, text.encode())
        command = [*hip_command.without_forced_includes(like.command), "-idirafter", str(folder)]
        unit = replace(
            like, name="the HIP runtime", source=str(folder / "runtime.hip"), command=command
        )
        request = CompileRequest(unit, self._workspace.settings.arch)
        return (self._kept(request) or (self._compiled(request),))[0]

    def _command(self, request: CompileRequest) -> list[str]:
        unit = request.unit
        if not self._is_hip(unit):
            words = hip_command.without_outputs(unit.command)
            return [*map(self._roots.local, words), *request.extra_flags, *_FOR_ANY]
        name = self._folder / f"{digest_of(unit.name)}.name"
        if not name.exists():
            write_atomically(name, os.fsencode(unit.name) + b"\0")
        in_place_of_code = hip_command.for_front_end("-fcuda-include-gpubinary", str(name))
        command = hip_command.one_gpu_command(request, self._roots)
        return [*command, *_FOR_ANY, *_FOR_HIP, *in_place_of_code]

    def _is_hip(self, unit: Unit) -> bool:
        return self._workspace.toolchain.is_gpu_command(" ".join([*unit.command, unit.source]))

    def _path(self, request: CompileRequest) -> Path:
        toolchain, roots, unit = self._workspace.toolchain, self._roots, request.unit
        made_of_it = toolchain.examine(request, roots).fingerprint if self._is_hip(unit) else ""
        command = [*map(roots.portable, self._command(request))]
        key = [toolchain.compiler.identity, made_of_it, unit.source, unit.folder, command]
        return self._folder / f"{digest_of(key)}.o"

    def _digests_of(self, request: CompileRequest, paths: Sequence[str]) -> dict[str, str]:
        given = values_of(INCLUDE_FOLDER_FLAGS, self._command(request))
        folders = tuple(os.path.join(self._roots.local(request.unit.folder), one) for one in given)
        return {path: self._digests.digest(path, folders) for path in paths}

    def _kept(self, request: CompileRequest) -> tuple[Path, list[str]] | None:
        """The object, and the portable paths of its inputs."""
        path = self._path(request)
        record = read_checked(path.with_suffix(".inputs"))
        if record is None or not self._workspace.settings.use_cache or not path.exists():
            return None
        own_digest, inputs = json.loads(record)
        if inputs != self._digests_of(request, [*inputs]) or own_digest != digest_of(
            path.read_bytes()
        ):
            return None
        for used in (path, path.with_suffix(".inputs")):
            os.utime(used)
        return path, [*inputs]

    def _compiled(self, request: CompileRequest) -> Path:
        unit, path = request.unit, self._path(request)
        folder, source = self._roots.local(unit.folder), self._roots.local(unit.source)
        with tempfile.TemporaryDirectory() as temporary:
            output, rule = Path(temporary, "unit.o"), os.path.join(temporary, "unit.d")
            outcome = run(
                [*self._command(request), "-MD", "-MF", rule, "-c", source, "-o", str(output)],
                folder,
            )
            if outcome.status:
                failure = compiler_failure(outcome)
                raise BuildError(
                    failure.kind, f"The host side of {unit.short_name}: {failure.message}"
                )
            inputs, data = inputs_in(rule, folder, self._roots), output.read_bytes()
        write_atomically(path, data)
        if not self._snapshot.first_changed(
            [os.path.normpath(self._roots.local(p)) for p in inputs]
        ):
            record = [digest_of(data), self._digests_of(request, inputs)]
            write_checked(path.with_suffix(".inputs"), json.dumps(record).encode())
        return path
