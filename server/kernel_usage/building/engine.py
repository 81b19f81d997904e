"""Turns a side into a run. Tools that need other compiles of it share `open_side` with this."""

import os
import re
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from kernel_usage.building.database_doubts import database_doubts, remember_database
from kernel_usage.building.open_side import OpenSide, open_side
from kernel_usage.building.remark_flag.flagging import configure_with_flag
from kernel_usage.building.setup import Setup
from kernel_usage.kernels.mangled_names import NamesInSymbols
from kernel_usage.kernels.unit_labels import label_units
from kernel_usage.machines.worker_client import Worker
from kernel_usage.model.declarations import Declarations
from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.protocol import (
    BuildDevice,
    BuildFull,
    FindCached,
    FindDeclarations,
    Gap,
    ListUnits,
    Note,
    Reach,
    Variant,
)
from kernel_usage.model.spec import Side
from kernel_usage.readers.by_content import read_file
from kernel_usage.readers.listings import keep_listing
from kernel_usage.readers.request import ReadOptions
from kernel_usage.runs.jobs import BASELINE, Job
from kernel_usage.runs.run import Run

# Gets the finished run, and the worker that has its log.
WhenBuilt = Callable[[Run, Worker], None]


def build_side(
    job: Job,
    setup: Setup,
    side: Side,
    reach: Reach | None = None,
    then: WhenBuilt | None = None,
    units: Sequence[str] | None = None,
) -> None:
    """Compiles the side's units into the job's own run."""
    with open_side(job, setup, side, reach=reach, units=units) as opened:
        if setup.checkout.kind == "database":
            _check_database(job, opened)
        build_units(job, opened, "ck_baseline" if job.run.title == BASELINE else "ck_build")
        if then:
            then(job.run, opened.worker)


def build_baseline(job: Job, setup: Setup, side: Side, reach: Reach | None = None) -> Run:
    """After `build_side`: the same units of an earlier side, as a run of its own."""
    setup, side = setup.to_match(job.run), replace(side, arch=job.run.arch)
    run = setup.new_run("build", side)
    run.arguments.is_of_change, job.run.arguments.baseline = reach is not None, run.id
    return job.perform_part(run, BASELINE, lambda part: build_side(part, setup, side, reach))


def build_units(job: Job, opened: OpenSide, log_prefix: str) -> None:
    """Compiles an open side's units into the job's run."""
    run, worker, order = job.run, opened.worker, opened.order
    run.shard = worker.call(ListUnits(order)).shard
    log = log_path(run, log_prefix)
    if order.spec.mode == "full":
        configure_with_flag(opened)
    building = BuildFull if order.spec.mode == "full" else BuildDevice
    linked_files = worker.call(building(order, log))
    run.subset = run.subset or bool(order.side.cuts)
    for path in [] if run.errors else linked_files:
        _add_kernels_of_linked_file(job, opened, path)
    # The run keeps its names, whatever becomes of the checkout.
    run.save_declarations(declarations_of_build(opened, run.evidence().kernels))


def cached_kernels(job: Job, setup: Setup, side: Side, reach: Reach | None) -> list[Kernel]:
    """The kernels of a later `build_baseline` that will need no compile."""
    if setup.spec.mode != "device" or setup.spec.no_cache or job.run.arch is None:
        return []
    setup, side = setup.to_match(job.run), replace(side, arch=job.run.arch)
    with open_side(job, setup, side, reach=reach, is_recorded=False) as opened:
        return opened.worker.call(FindCached(opened.order))


def store_variant(
    job: Job, run: Run, variant: Variant, declarations: Declarations | None, note: str | None
) -> Run:
    """Makes `run` a finished part of the job's, with the kernels of a `CompileVariants`."""
    trial = job.run

    def fill_in(part: Job) -> None:
        for name in ("subset", "is_sample", "revision", "place", "compiler", "arch", "tests_off"):
            setattr(run, name, getattr(trial, name))
        run.dirty = bool(run.arguments.side.edits) or trial.dirty
        run.gaps, run.notes = [*trial.gaps], [*filter(None, [note]), *trial.notes]
        if variant.assembly:
            keep_listing(variant.assembly, variant.kernels)
        else:  # the listing that they point to may be on another machine
            run.container = trial.container
        run.add_kernels(variant.kernels)
        if declarations:
            run.save_declarations(declarations)

    return job.perform_part(run, "saving a candidate", fill_in)


def declarations_of_build(opened: OpenSide, kernels: Sequence[Kernel]) -> Declarations:
    """The declarations of these kernels' templates, from the files that the compiler read."""
    found, declarations = NamesInSymbols(), Declarations()
    units = {kernel.unit for kernel in kernels}
    telling = [kernel.unit or "" for kernel in kernels if found.add(kernel.kernel)]
    worker, order = opened.worker, opened.with_units(units).order
    if found.functions:
        request = FindDeclarations(order, sorted(found.names), sorted(found.functions), telling)
        declarations = Declarations.from_data(worker.call(request)) or declarations
    if kernels:  # among all the target's units, so that a label is the same in every run
        labels = label_units([*worker.call(ListUnits(order)).of_targets])
        declarations.unit_labels = {unit: text for unit, text in labels.items() if unit in units}
    return declarations


def log_path(run: Run, prefix: str) -> str:
    """The log lies in the run's folder, or in a container in /tmp, where CK's engineers look."""
    if run.container:
        name = re.sub(r"[^\w.+-]", "_", os.path.basename(run.target or "changed"))
        return f"/tmp/{prefix}_{name}_{run.arch}.log"
    return str(run.folder / "build.log")


def _check_database(job: Job, opened: OpenSide) -> None:
    checkout, revision = opened.setup.checkout, opened.order.side.revision
    if revision is None:
        remember_database(checkout, job.run.revision)
    elif opened.order.reach is None:  # else the search for the reached units has said it
        for doubt in database_doubts(checkout, revision, opened.differing_files()[0]):
            job.on_event(Gap(doubt))


def _add_kernels_of_linked_file(job: Job, opened: OpenSide, path: str) -> None:
    """For a library that the project imports, and for the program of a full -fgpu-rdc build."""
    try:
        with tempfile.NamedTemporaryFile() as copy:
            opened.worker.copy_file(path, copy)
            copy.flush()
            found = read_file(Path(copy.name), ReadOptions(opened.order.arch))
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
