"""Does what each request of the protocol asks, by handing it to the part whose job it is."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path
from typing import Any, Callable, Dict

from kernel_usage.files import write_atomically
from kernel_usage.model import cluster, protocol
from kernel_usage.model.errors import UsageError
from kernel_usage.worker import trials
from kernel_usage.worker.changes import reach
from kernel_usage.worker.changes.differences import differing_files
from kernel_usage.worker.declarations import find_declarations
from kernel_usage.worker.device_build import DeviceBuild, cached_kernels
from kernel_usage.worker.edited_sources import copy_with_edits
from kernel_usage.worker.generating import generate_module, read_generators
from kernel_usage.worker.gpus import installed_gpus
from kernel_usage.worker.handing_over import hand_over
from kernel_usage.worker.planning import plan_units
from kernel_usage.worker.program_link import require_whole_programs
from kernel_usage.worker.programs.linking import describe_units, link_program
from kernel_usage.worker.programs.running import RunningProgram
from kernel_usage.worker.project_text import read_project
from kernel_usage.worker.remote import node
from kernel_usage.worker.remote.link import ClusterLink
from kernel_usage.worker.store import Store
from kernel_usage.worker.toolchains import replay
from kernel_usage.worker.toolchains.disassembler import assemble, disassemble
from kernel_usage.worker.workspace import Workspace, open_workspace

_READ_BYTES = 8 << 20


class Service:
    """Each request stands alone. The last project is kept open only to save time."""

    def __init__(self, store: Store, emit: protocol.Emit) -> None:
        self._store, self._emit = store, emit
        self._environment = dict(os.environ)
        self._workspace: Workspace | None = None
        self._copied: protocol.CopyWithEdits | None = None
        self._program: RunningProgram
        self.cluster = ClusterLink(emit)
        self._handlers: dict[type, Callable[[Any], object]] = {
            cluster.CheckNode: lambda request: node.check_node(request, os.getcwd()),
            cluster.CompileParcel: lambda request: node.compile_parcel(request, os.getcwd()),
            protocol.ListGpus: lambda request: installed_gpus(),
            protocol.ReplayIr: self._replay_ir,
            protocol.BitcodeToText: self._bitcode_to_text,
            protocol.Disassemble: disassemble,
            protocol.Assemble: assemble,
            protocol.FindBaseline: self._find_baseline,
            protocol.CopyWithEdits: self._copy_with_edits,
            protocol.ListDifferences: self._list_differences,
            protocol.ListStorage: self._list_storage,
            protocol.ListFiles: self._list_files,
            protocol.ReadFile: self._read_file,
            protocol.Exists: lambda request: os.path.exists(request.path),
            protocol.WriteFiles: self._write_files,
            protocol.ContinueProgram: lambda asked: self._program.go_on(
                asked.answer, asked.seconds
            ),
            protocol.StopProgram: lambda request: self._program.stop(),
        }

    def handle(self, request: protocol.Request[Any]) -> object:
        if not isinstance(request, protocol.AboutProject):
            return self._handlers[type(request)](request)
        workspace = self._workspace_for(request.order)
        if isinstance(request, protocol.StartProgram):
            library = link_program(workspace, request, Path(tempfile.mkdtemp()))
            self._program = RunningProgram(library, request.words)
            return None
        if type(request) in _ON_PROJECT:
            return _ON_PROJECT[type(request)](workspace, request)
        workspace.choose_units()
        return _ON_UNITS[type(request)](workspace, request)

    def _workspace_for(self, order: protocol.WorkOrder) -> Workspace:
        if self._workspace is None or not self._workspace.order.has_project_of(order):
            os.environ.update(self._environment)  # a baseline points some variables at itself
            self._workspace = open_workspace(order, self._store, self.cluster, self._emit)
        self._workspace.order = order
        return self._workspace

    def _list_differences(self, request: protocol.ListDifferences) -> protocol.Differing:
        return differing_files(request.mirror, request.root, self._store.folder)

    def _replay_ir(self, request: protocol.ReplayIr) -> protocol.Replayed:
        back_end = replay.find_back_end(request.compiler, self._store.folder)
        variant = replay.replay(back_end, request.ir, request.arch, request.flags)
        return protocol.Replayed(str(back_end), variant)

    def _bitcode_to_text(self, request: protocol.BitcodeToText) -> str:
        back_end = replay.find_back_end(request.compiler, self._store.folder)
        return replay.bitcode_as_text(back_end, request.bitcode)

    def _find_baseline(self, request: protocol.FindBaseline) -> str | None:
        return self._store.baseline(request.revision, request.archive, self._emit)

    def _copy_with_edits(self, request: protocol.CopyWithEdits) -> str:
        copy = self._store.claim_copy(request.folder, self._emit)
        if request != self._copied:
            self._workspace, self._copied = None, request  # it may have seen the copy otherwise
            copy_with_edits(request.folder, copy, request.edits, self._store.folder)
        return copy

    def _list_storage(self, request: protocol.ListStorage) -> list[protocol.StoredFolder]:
        if request.remove_after_days is not None:
            self._store.remove_unused(request.remove_after_days)
        return self._store.entries()

    def _list_files(self, request: protocol.ListFiles) -> list[str]:
        os.stat(request.path)  # raises if there is no such file
        if not os.path.isdir(request.path):
            return [request.path]
        walk = os.walk(request.path)
        return sorted(os.path.join(folder, name) for folder, _, names in walk for name in names)

    def _read_file(self, request: protocol.ReadFile) -> None:
        with open(request.path, "rb") as file:
            while block := file.read(_READ_BYTES):
                self._emit(protocol.FileData(block))

    def _write_files(self, request: protocol.WriteFiles) -> None:
        for path, text in request.texts.items():
            write_atomically(Path(path), text.encode(errors="replace"))


def _build_fully(workspace: Workspace, request: protocol.BuildFull) -> list[str]:
    project = workspace.build_system()
    if not workspace.toolchain.compiler.can_link:
        raise UsageError(
            "The PyPI clang compiles only the device side. Use `mode` device, or a `compiler`."
        )
    needs_link = any(map(workspace.links_whole_program, workspace.units))
    if needs_link:
        require_whole_programs(workspace)
    workspace.check_baseline(workspace.units)
    progress = workspace.start_progress(request.log)
    project.build_fully(workspace.units, workspace.is_whole, progress, request.order.spec.jobs)
    if needs_link:
        return [program.path for program in workspace.steps.programs]
    return [*workspace.steps.prebuilt_files] if workspace.is_whole else []


_Handlers = Dict[type, Callable[[Workspace, Any], object]]
_ON_PROJECT: _Handlers = {
    protocol.ListTargets: lambda workspace, asked: workspace.project.list_targets(asked.pattern),
    protocol.SurveyUnits: lambda workspace, asked: reach.survey(workspace),
    protocol.DescribeProgram: lambda workspace, asked: describe_units(workspace, asked.word),
    protocol.FindReached: reach.find_reached,
    protocol.FindReaders: reach.find_readers,
}
# For these, the order's units are chosen first.
_ON_UNITS: _Handlers = {
    protocol.ListUnits: lambda workspace, asked: workspace.unit_list(),
    protocol.PlanUnits: lambda workspace, asked: plan_units(workspace),
    protocol.BuildDevice: lambda workspace, asked: DeviceBuild(workspace, asked.log).run(),
    protocol.FindCached: lambda workspace, asked: cached_kernels(workspace),
    protocol.ListKernels: lambda workspace, asked: trials.list_kernels(workspace),
    protocol.BuildFull: _build_fully,
    protocol.ListFlagSites: lambda w, asked: w.build_system().flag_sites(asked.with_earlier),
    protocol.ConfigureAgain: lambda w, asked: w.build_system().configure_again(bool(w.isolation)),
    protocol.CanLayOver: lambda workspace, asked: workspace.can_lay_over(asked.files),
    protocol.CompileVariants: trials.compile_variants,
    protocol.ReadSources: lambda workspace, asked: trials.read_sources(workspace),
    protocol.ReadProject: lambda workspace, asked: read_project(workspace),
    protocol.ReadGenerators: lambda workspace, asked: read_generators(workspace, asked.text),
    protocol.GenerateModule: lambda workspace, asked: generate_module(workspace),
    protocol.ProbeFlags: lambda workspace, asked: trials.probe_flags(workspace, asked.flags),
    protocol.IsMentioned: lambda workspace, asked: trials.is_mentioned(workspace, asked.word),
    protocol.CountFunctions: lambda workspace, asked: trials.count_functions(workspace),
    protocol.HandOver: hand_over,
    protocol.FindDeclarations: find_declarations,
}
