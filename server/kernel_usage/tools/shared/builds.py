"""The work of `analyze` and `build`: compiles a target's units into a run."""

import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from kernel_usage.analysis.preparing import labelled
from kernel_usage.building.database_doubts import database_doubts, remember_database
from kernel_usage.building.flagging import configure_with_flag
from kernel_usage.building.options import BuildOptions, Setup, check_setup, for_first_gpu
from kernel_usage.building.remote_project import RemoteProject, open_project
from kernel_usage.building.revisions import edits_digest, without_ignored
from kernel_usage.building.targets import locate_target, name_in_checkout
from kernel_usage.machines.cluster.address import check_cluster
from kernel_usage.machines.worker_client import Worker
from kernel_usage.model.compiling import CompileSettings
from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.protocol import (
    BuildDevice,
    BuildFull,
    ChooseUnits,
    FindCached,
    Gap,
    ListDifferences,
    Note,
    TakeShard,
)
from kernel_usage.model.shards import Shard, parse_shard
from kernel_usage.readers.by_content import read_file
from kernel_usage.readers.request import ReadOptions
from kernel_usage.runs.jobs import Job
from kernel_usage.runs.run import Run, RunArguments
from kernel_usage.state.folders import host_path
from kernel_usage.tools.shared.arguments import CompileOptions
from kernel_usage.tools.shared.declarations import keep_declarations
from kernel_usage.tools.shared.early_regression import RegressionWatch
from kernel_usage.tools.shared.report_files import write_reports

Mode = Annotated[Literal["device", "full"], "full really builds and links, which takes longer"]


@dataclass(frozen=True, kw_only=True)
class BuildRequest:
    """The checked arguments of one build."""

    setup: Setup
    units: ChooseUnits
    settings: CompileSettings
    mode: str = "device"
    shard: Shard | None = None
    commit: str | None = None  # to build that revision in place of the working tree
    archs: Sequence[str] = ()  # if there are several, `setup` has the first

    @classmethod
    def checked(
        cls,
        target: str | None,
        options: BuildOptions,
        compiling: CompileOptions,
        mode: str = "device",
    ) -> Self:
        """Refuses bad arguments before a run is made for them. No target means every one."""
        located, options = locate_target(target, options)
        settings = compiling.checked_settings()
        if mode == "full" and (settings.extra_flags or settings.unit_timeout):
            raise UsageError(
                "`extra_flags` and `unit_timeout` need `mode` device: a full build runs the "
                "project's own commands as they are."
            )
        shard = None if compiling.shard is None else parse_shard(compiling.shard)
        if shard and mode == "full":
            raise UsageError("`shard` needs `mode` device: a part of a target cannot be linked.")
        options, archs = for_first_gpu(options)
        if shard and archs[1:]:
            raise UsageError("`shard` needs one `arch`. Make the shards of each GPU by themselves.")
        setup = check_setup(options, use_cache=not compiling.no_cache)
        if compiling.cluster:
            if mode == "full":
                raise UsageError("`cluster` needs `mode` device: a full build is Ninja's own.")
            setup = replace(setup, cluster=check_cluster(compiling.cluster, compiling.unencrypted))
        if shard:
            shard = replace(shard, edits=edits_digest(setup.checkout.root))
        if setup.checkout.file:
            if mode == "full":
                raise UsageError("`mode` full needs a CMake project. Leave `mode` out.")
            flags = [_with_absolute_folder(flag, setup) for flag in settings.extra_flags]
            settings = replace(settings, extra_flags=flags)
        if isinstance(located, Path):
            located = name_in_checkout(located, setup.checkout.root)
        units = ChooseUnits(located, compiling.only or [], compiling.sample)
        return cls(setup=setup, units=units, settings=settings, mode=mode, shard=shard, archs=archs)

    @property
    def lasting_target(self) -> str | None:
        """The target in a form that means the same in any folder."""
        name = self.units.target
        return os.path.normpath(self.setup.checkout.root / name) if "/" in name else name or None

    def new_run(self, tool: str) -> Run:
        """A run that knows how to compile one of its units again."""
        arguments = RunArguments(
            setup=asdict(self.setup.as_options()),
            extra_flags=list(self.settings.extra_flags),
            unit_timeout=self.settings.unit_timeout,
            commit=self.commit,
            is_of_change=self.units.reach is not None,
        )
        return Run(
            tool=tool, target=self.units.target or None, arguments=arguments, shard=self.shard
        )


def choose_units(worker: Worker, units: ChooseUnits, shard: Shard | None) -> Shard | None:
    """Returns the shard with the range of units that it got."""
    worker.call(units)
    return worker.call(TakeShard(shard)) if shard else None


def build_target(job: Job, request: BuildRequest, with_reports: bool = False) -> dict[str, Any]:
    """Returns the fields that name the report files, if it wrote those."""
    run, target = job.run, request.units.target
    with job.project(request.setup, request.commit) as project:
        worker = project.worker
        if request.setup.checkout.kind == "database":
            _check_database(job, project, request)
        run.shard = choose_units(worker, request.units, run.shard)
        log = log_path(run, "ck_baseline" if request.commit else "ck_build")
        if request.mode == "device":
            linked_files = worker.call(BuildDevice(log, request.settings))
        else:
            configure_with_flag(project, target)
            linked_files = worker.call(BuildFull(log, request.settings.jobs))
        for path in [] if run.errors else linked_files:
            _add_kernels_of_linked_file(job, project, path)
        keep_declarations(run, worker, request.settings, is_full=request.mode == "full")
        if not with_reports or not run.progress.kernels:
            return {}
        finished = run.model_copy(update={"status": "failed" if run.errors else "succeeded"})
        files = write_reports(worker, log, labelled(finished.evidence()))
        return files.as_data() if files else {}


def build_with_baseline(job: Job, request: BuildRequest, commit: str) -> dict[str, Any]:
    """Builds the working tree, and then the same units of a revision as a run of its own."""
    watch = RegressionWatch(job)

    def baseline_request() -> BuildRequest:
        setup = request.setup.with_tests_off() if job.tests_were_turned_off else request.setup
        return replace(request, setup=setup, commit=commit)

    def build_baseline(own_job: Job) -> dict[str, Any]:
        own_job.listeners.append(watch.on_baseline_event)
        return build_target(own_job, baseline_request())

    with watch.during_the_build(lambda: _cached_kernels(job, baseline_request())):
        report_files = build_target(job, request, with_reports=True)
    job.perform_baseline(baseline_request().new_run("build"), build_baseline)
    return report_files


def _cached_kernels(job: Job, request: BuildRequest) -> list[Kernel]:
    if request.mode != "device" or not request.setup.use_cache or job.run.arch is None:
        return []
    with job.worker(request.setup.place.machine, is_recorded=False) as worker:
        open_project(worker, request.setup, job.run.arch, request.commit)
        worker.call(request.units)
        return worker.call(FindCached(request.settings))


def differing_files(project: RemoteProject) -> tuple[list[str], bool]:
    """For a baseline: the files that the user has changed, and whether anything at all differs."""
    assert project.mirror is not None
    found = project.worker.call(ListDifferences(project.mirror, project.setup.place.root))
    files = without_ignored(project.setup.checkout.root, found.files)
    return files, bool(found.files) or found.has_others


def _check_database(job: Job, project: RemoteProject, request: BuildRequest) -> None:
    checkout = request.setup.checkout
    if request.commit is None:
        remember_database(checkout, job.run.revision)
    elif request.units.reach is None:  # else the search for the reached units has said it
        for doubt in database_doubts(checkout, request.commit, differing_files(project)[0]):
            job.on_event(Gap(doubt))


def log_path(run: Run, prefix: str) -> str:
    """In the run's folder; in a container, where CK's engineers look for it."""
    if run.container:
        name = re.sub(r"[^\w.+-]", "_", os.path.basename(run.target or "changed"))
        return f"/tmp/{prefix}_{name}_{run.arch}.log"
    return str(run.folder / "build.log")


def _with_absolute_folder(flag: str, setup: Setup) -> str:
    """The user's -I starts from the current folder, as it would for the compiler itself."""
    if flag.startswith("-I") and flag[2:] and host_path(flag[2:]).is_dir():
        return setup.in_place(f"-I{host_path(flag[2:]).resolve()}")
    return flag


def _add_kernels_of_linked_file(job: Job, project: RemoteProject, path: str) -> None:
    """For a library that the project imports, and for the program of a full -fgpu-rdc build."""
    try:
        with tempfile.NamedTemporaryFile() as copy:
            project.worker.copy_file(path, copy)
            copy.flush()
            found = read_file(Path(copy.name), ReadOptions(project.arch))
    except UsageError as error:
        job.stop_if_cancelled()
        job.on_event(Gap(f"The target links {path}, whose kernels could not be read. {error}"))
        return
    known = {kernel.kernel for kernel in job.run.evidence().kernels}
    kernels = [kernel for kernel in found.kernels if kernel.kernel not in known]
    for kernel in kernels:
        kernel.unit = kernel.unit or os.path.basename(path)
    job.run.add_kernels(kernels)
    note = f"No compile gives the kernels of {path}, so they are read from that file."
    job.on_event(Note(f"{note} Their hazards are unknown; inspect_kernel on that file finds them."))
    for gap in found.gaps:
        job.on_event(Gap(gap))
