"""Does what each request of the protocol asks, by handing it to the part whose job it is."""

from __future__ import annotations

import os
import shlex
from pathlib import Path
from typing import Any, Callable

from kernel_usage.files import write_atomically
from kernel_usage.model import cluster, protocol
from kernel_usage.model.compiling import CompileSettings
from kernel_usage.model.errors import UsageError
from kernel_usage.model.failures import Failure
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.shards import Shard
from kernel_usage.worker import trials
from kernel_usage.worker.baseline_fence import BaselineFence
from kernel_usage.worker.changes import reach
from kernel_usage.worker.changes.differences import differing_files
from kernel_usage.worker.declarations import find_declarations
from kernel_usage.worker.device_build import DeviceBuild, cached_kernels
from kernel_usage.worker.gpus import installed_gpus
from kernel_usage.worker.planning import plan_units
from kernel_usage.worker.program_link import require_whole_programs
from kernel_usage.worker.projects import PROJECT_KINDS
from kernel_usage.worker.projects.listed import listed_compiler
from kernel_usage.worker.projects.project import ProjectSettings
from kernel_usage.worker.remote import node
from kernel_usage.worker.remote.link import ClusterLink
from kernel_usage.worker.store import Store
from kernel_usage.worker.toolchains import find_toolchain, replay
from kernel_usage.worker.toolchains.disassembler import assemble, disassemble
from kernel_usage.worker.workspace import Workspace

_READ_BYTES = 8 << 20


class Service:
    """Holds the one project that a worker has open."""

    def __init__(self, store: Store, emit: protocol.Emit) -> None:
        self._store, self._emit = store, emit
        self._workspace: Workspace
        self._survey: protocol.Survey
        self.cluster = ClusterLink(emit)
        self._handlers: dict[type, Callable[[Any], object]] = {
            protocol.OpenProject: self._open_project,
            protocol.ListTargets: self._list_targets,
            protocol.ChooseUnits: self._choose_units,
            protocol.TakeShard: self._take_shard,
            protocol.PlanUnits: self._plan_units,
            protocol.ListDifferences: self._list_differences,
            protocol.SurveyUnits: self._survey_units,
            protocol.FindReached: self._find_reached,
            protocol.BuildDevice: self._build_device,
            protocol.FindCached: self._find_cached,
            protocol.BuildFull: self._build_full,
            protocol.ListFlagSites: self._list_flag_sites,
            protocol.ConfigureAgain: self._configure_again,
            protocol.CompileVariants: self._compile_variants,
            protocol.ProbeFlags: self._probe_flags,
            protocol.IsMentioned: self._is_mentioned,
            protocol.CountFunctions: self._count_functions,
            protocol.FindDeclarations: self._find_declarations,
            protocol.ListUnits: self._list_units,
            cluster.UseCluster: self._use_cluster,
            cluster.CheckNode: lambda request: node.check_node(request, os.getcwd()),
            cluster.CompileParcel: lambda request: node.compile_parcel(request, os.getcwd()),
            protocol.ListGpus: self._list_gpus,
            protocol.ReplayIr: self._replay_ir,
            protocol.BitcodeToText: self._bitcode_to_text,
            protocol.Disassemble: disassemble,
            protocol.Assemble: assemble,
            protocol.FindBaseline: self._find_baseline,
            protocol.ListStorage: self._list_storage,
            protocol.ListFiles: self._list_files,
            protocol.ReadFile: self._read_file,
            protocol.Exists: lambda request: os.path.exists(request.path),
            protocol.WriteFiles: self._write_files,
        }

    def handle(self, request: protocol.Request[Any]) -> object:
        """The value to reply with."""
        return self._handlers[type(request)](request)

    def _open_project(self, request: protocol.OpenProject) -> None:
        options, baseline = request.options, None
        compiler = request.compiler or listed_compiler(request.commands)
        if request.mirror:
            baseline = BaselineFence(request.mirror, self._store.folder)
            baseline.redirect_environment()
            options = baseline.redirected(options)
            compiler = compiler and baseline.own_program(compiler)
        toolchain = find_toolchain(compiler, request.arch, self._store.folder)
        self._emit(protocol.CompilerChosen(str(toolchain.compiler)))
        for note in toolchain.notes:
            self._emit(protocol.Note(note))
        about = {
            "root": request.root,
            "arch": request.arch,
            "compiler": toolchain.compiler.path,
            "options": shlex.join(options),
        }
        settings = ProjectSettings(
            root=request.root,
            arch=request.arch,
            options=options,
            toolchain=toolchain,
            store=self._store.folder,
            tree=self._store.claim_tree(about, self._emit),
            use_cache=request.use_cache,
            commands=request.commands,
            mirror=request.mirror,
        )
        toolchain.remember_wrappers_in(settings.tree / "wrappers")
        project = PROJECT_KINDS[request.kind](settings, self._emit)
        results = self._store.share_results(toolchain.compiler.path, request.arch, self._emit)
        self._workspace = Workspace(project, settings, results, self._emit, baseline)

    def _list_targets(self, request: protocol.ListTargets) -> protocol.TargetList:
        return self._workspace.project.list_targets(request.pattern)

    def _choose_units(self, request: protocol.ChooseUnits) -> list[str]:
        if request.reach:
            self._workspace.choose_reached(request.target, request.reach)
        else:
            self._workspace.choose(request.target, request.only, request.sample)
        return [unit.name for unit in self._workspace.units]

    def _take_shard(self, request: protocol.TakeShard) -> Shard:
        return self._workspace.take_shard(request.shard)

    def _plan_units(self, request: protocol.PlanUnits) -> protocol.UnitPlan:
        return plan_units(self._workspace, request.settings)

    def _list_differences(self, request: protocol.ListDifferences) -> protocol.Differing:
        return differing_files(request.mirror, request.root, self._store.folder)

    def _survey_units(self, request: protocol.SurveyUnits) -> protocol.Survey:
        self._survey = reach.survey(self._workspace, request.target)
        return self._survey

    def _find_reached(self, request: protocol.FindReached) -> protocol.Reach:
        return reach.find_reached(self._workspace, self._survey, request)

    def _build_device(self, request: protocol.BuildDevice) -> list[str]:
        DeviceBuild(self._workspace, request.settings, request.log).run()
        return (
            self._workspace.project.prebuilt_files() if self._workspace.reads_linked_files else []
        )

    def _find_cached(self, request: protocol.FindCached) -> list[Kernel]:
        return cached_kernels(self._workspace, request.settings)

    def _build_full(self, request: protocol.BuildFull) -> list[str]:
        workspace, project = self._workspace, self._workspace.project
        if not workspace.toolchain.compiler.can_link:
            raise UsageError(
                "The PyPI clang compiles only the device side. Use `mode` device, or a `compiler`."
            )
        settings = CompileSettings()
        needs_link = any(workspace.links_whole_program(unit, settings) for unit in workspace.units)
        if needs_link:
            require_whole_programs(workspace)
        workspace.check_baseline(workspace.units)
        progress = workspace.start_progress(request.log)
        project.build_fully(workspace.units, workspace.is_whole, progress, request.jobs)
        if needs_link:
            return [program.path for program in project.programs()]
        return project.prebuilt_files() if workspace.is_whole else []

    def _list_flag_sites(self, request: protocol.ListFlagSites) -> list[protocol.FlagSite]:
        return self._workspace.project.flag_sites(request.with_earlier)

    def _configure_again(self, request: protocol.ConfigureAgain) -> None:
        self._workspace.project.configure_again(request.edit_in_place)

    def _compile_variants(self, request: protocol.CompileVariants) -> list[protocol.Variant]:
        return trials.compile_variants(self._workspace, request)

    def _probe_flags(self, request: protocol.ProbeFlags) -> Failure | None:
        return trials.probe_flags(self._workspace, request.flags)

    def _is_mentioned(self, request: protocol.IsMentioned) -> bool:
        return trials.is_mentioned(self._workspace, request.word, request.settings)

    def _count_functions(self, request: protocol.CountFunctions) -> dict[str, int | None]:
        return trials.count_functions(self._workspace, request.settings)

    def _find_declarations(self, request: protocol.FindDeclarations) -> dict[str, Any]:
        return find_declarations(self._workspace, request)

    def _list_units(self, request: protocol.ListUnits) -> list[str]:
        return [unit.name for unit in (*self._workspace.all_units, *self._workspace.unreached)]

    def _use_cluster(self, request: cluster.UseCluster) -> None:
        self._workspace.cluster = self.cluster

    def _list_gpus(self, request: protocol.ListGpus) -> list[str]:
        return installed_gpus()

    def _replay_ir(self, request: protocol.ReplayIr) -> protocol.Replayed:
        back_end = replay.find_back_end(request.compiler, self._store.folder)
        variant = replay.replay(back_end, request.ir, request.arch, request.flags)
        return protocol.Replayed(str(back_end), variant)

    def _bitcode_to_text(self, request: protocol.BitcodeToText) -> str:
        back_end = replay.find_back_end(request.compiler, self._store.folder)
        return replay.bitcode_as_text(back_end, request.bitcode)

    def _find_baseline(self, request: protocol.FindBaseline) -> str | None:
        return self._store.baseline(request.revision, request.archive, self._emit)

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
