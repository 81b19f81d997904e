"""The tools that build: analyze, build and list_targets."""

import contextlib
import tempfile
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Literal, cast

from kernel_usage.analysis.overview import plural
from kernel_usage.analysis.preparing import labelled
from kernel_usage.building.revisions import baseline_checkout, resolve_revision
from kernel_usage.building.session import Session, Setup, check_setup
from kernel_usage.building.settings import check_target
from kernel_usage.machines.worker_client import Worker
from kernel_usage.model.errors import did_you_mean
from kernel_usage.model.patterns import matches
from kernel_usage.readers.by_content import read_file
from kernel_usage.readers.request import Foreign, Request
from kernel_usage.runs.jobs import Job, run_answer, run_job
from kernel_usage.runs.store import Run
from kernel_usage.tools import arguments as arg
from kernel_usage.tools.answers import BuildAnswer, TargetsAnswer
from kernel_usage.tools.build_answer import build_answer
from kernel_usage.tools.paging import page
from kernel_usage.tools.parsing import write_reports
from kernel_usage.tools.reporting import View

Mode = Annotated[Literal["device", "full"], "full really builds and links: only for -fgpu-rdc"]


@dataclass(frozen=True)
class Order:
    setup: Setup
    target: str
    mode: str
    only: list[str]
    sample: int | None
    jobs: int | None

    def new_run(self, tool: str) -> Run:
        return Run(tool, self.target, {"setup": self.setup.as_arguments()})


def analyze(
    caller: arg.Caller,
    target: arg.Target,
    repo: arg.Repo = None,
    container: arg.Container = None,
    local: arg.Local = False,
    compiler: arg.Compiler = None,
    arch: arg.Arch = None,
    any_project: arg.AnyProject = False,
    mode: Mode = "device",
    only: arg.Only = None,
    sample: arg.Sample = None,
    jobs: arg.Jobs = None,
    cmake_options: arg.CmakeOptions = None,
    against: Annotated[str | None, "Git revision to compare with, such as HEAD"] = None,
    focus: arg.Focus = None,
    request: arg.RequestWords = None,
    match: arg.Match = None,
    limit: arg.Limit = None,
    offset: arg.Offset = 0,
    names: arg.Names = False,
    wait_seconds: arg.WaitSeconds = arg.WAIT_SECONDS,
) -> BuildAnswer:
    """Start here: compile a CK target and report its kernels' registers, spills, scratch, LDS and
    occupancy, with what to try. Edits nothing. With `against`, says if a change made any worse."""
    check_target(target)
    setup = check_setup(repo, container, local, compiler, arch, cmake_options, any_project)
    order = Order(setup, target, mode, only or [], sample, jobs)
    commit = None if against is None else resolve_revision(setup.checkout.root, against)
    run = order.new_run("analyze")
    run.arguments["view"] = asdict(View(focus, request, match, limit, offset, names))

    def work(job: Job) -> None:
        _build(job, order, with_reports=True)
        if commit:
            _build_baseline(job, order, commit)

    return build_answer(caller, run_job(caller, run, work, wait_seconds))


def build(
    caller: arg.Caller,
    target: arg.Target,
    repo: arg.Repo = None,
    container: arg.Container = None,
    local: arg.Local = False,
    compiler: arg.Compiler = None,
    arch: arg.Arch = None,
    any_project: arg.AnyProject = False,
    mode: Mode = "device",
    only: arg.Only = None,
    sample: arg.Sample = None,
    jobs: arg.Jobs = None,
    cmake_options: arg.CmakeOptions = None,
    wait_seconds: arg.WaitSeconds = arg.WAIT_SECONDS,
) -> BuildAnswer:
    """Step by step: compile a target outside the checkout, for a run_id to report on. Needs no
    inject_flag."""
    check_target(target)
    setup = check_setup(repo, container, local, compiler, arch, cmake_options, any_project)
    order = Order(setup, target, mode, only or [], sample, jobs)
    run = run_job(caller, order.new_run("build"), partial(_build, order=order), wait_seconds)
    return build_answer(caller, run)


def list_targets(
    caller: arg.Caller,
    match: Annotated[str | None, "Text or glob in the name"] = None,
    repo: arg.Repo = None,
    container: arg.Container = None,
    local: arg.Local = False,
    compiler: arg.Compiler = None,
    arch: arg.Arch = None,
    any_project: arg.AnyProject = False,
    cmake_options: arg.CmakeOptions = None,
    limit: Annotated[int | None, "Rows; default 50", arg.AtLeast(0)] = None,
    offset: arg.Offset = 0,
    wait_seconds: arg.WaitSeconds = arg.WAIT_SECONDS,
) -> TargetsAnswer:
    """Find a target's name, and how many units it compiles, before a long build."""
    setup = check_setup(repo, container, local, compiler, arch, cmake_options, any_project)

    def work(job: Job) -> None:
        with job.session(setup) as session:
            known = [target for target in session.worker.call("targets") if target["units"]]
        found = [target for target in known if matches(match or "", target["name"])]
        hint = "" if found else did_you_mean(match or "", (target["name"] for target in known))
        rows, paged = page(caller, found, lambda target: target, limit, offset, default=50)
        summary = f"{plural(len(known), 'target')} with GPU code for {session.arch}"
        summary = f"{len(found):,} of {summary} match {match!r}.{hint}" if match else f"{summary}."
        job.run.result = {"summary": summary, "targets": rows, **paged}

    run = run_job(caller, Run("list_targets", None), work, wait_seconds)
    return cast(TargetsAnswer, run_answer(caller, run))


def _build(
    job: Job,
    order: Order,
    with_reports: bool = False,
    find_root: Callable[[Worker], str] | None = None,
) -> None:
    run = job.run
    with job.session(order.setup, find_root) as session:
        session.choose(order.target, order.only, order.sample)
        log = str(run.folder / "build.log")
        if run.container:
            prefix = "ck_baseline" if find_root else "ck_build"
            log = f"/tmp/{prefix}_{order.target}_{session.arch}.log"
        if order.mode == "device":
            session.worker.call("build_device", log=log, jobs=order.jobs)
        else:
            session.configure_with_flag()
            linked = session.worker.call("build_full", log=log, jobs=order.jobs)
            for path in [] if run.errors else linked:
                _add_linked_kernels(run, session, path)
        if with_reports and run.progress["kernels"]:
            finished = replace(run, status="failed" if run.errors else "succeeded")
            run.result |= write_reports(session.worker, log, labelled(finished.evidence()))


def _add_linked_kernels(run: Run, session: Session, path: str) -> None:
    """With -fgpu-rdc only the linked file has the figures."""
    with tempfile.NamedTemporaryFile() as copy, contextlib.suppress(Foreign):
        session.worker.copy_file(path, copy)
        copy.flush()
        known = {kernel.kernel for kernel in run.evidence().kernels}
        kernels = read_file(Path(copy.name), Request(session.arch)).kernels
        run.add_kernels([kernel.to_record() for kernel in kernels if kernel.kernel not in known])
        run.notes.append(f"Code is generated at link time, so figures are read from {path}.")


def _build_baseline(job: Job, order: Order, commit: str) -> None:
    baseline = order.new_run("build")
    baseline.arguments["commit"] = commit
    job.run.arguments["baseline"] = baseline.id
    find_root = partial(baseline_checkout, root=order.setup.checkout.root, commit=commit)
    job.perform_helper(baseline, partial(_build, order=order, find_root=find_root))
