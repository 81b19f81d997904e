"""Turns a source, which is a run id or a path here or in a container, into labelled kernels.

What only a run, a folder or a container needs is imported there, which keeps a small report quick.
"""

import contextlib
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pydantic import BaseModel

from kernel_usage.building.earlier_declarations import (
    declarations_in,
    declarations_of_file,
    named_as_run,
)
from kernel_usage.features.arguments import SourceOptions
from kernel_usage.kernels.amd_occupancy import derive_occupancy
from kernel_usage.kernels.copies import merge_copies
from kernel_usage.kernels.demangler import demangle
from kernel_usage.kernels.labels import assign_labels
from kernel_usage.model.errors import UsageError
from kernel_usage.model.gpus import check_arch
from kernel_usage.model.kernel import Evidence, date_text
from kernel_usage.parameters.labels import label_by_parameters
from kernel_usage.parse.text import MAX_UNPACKED_BYTES, read_text
from kernel_usage.readers.by_content import read_file
from kernel_usage.readers.joining import join
from kernel_usage.readers.listings import keep_listing
from kernel_usage.readers.request import OtherArchError, ReadOptions
from kernel_usage.readers.several import named_files, saved_reports_in
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.run import Run
from kernel_usage.runs.store import RUN_ID, STORING_KERNELS
from kernel_usage.state.folders import host_path

_BLOCK_BYTES = 1 << 24
_IDS_NAMED = 4
_LIKE_A_RUN = re.compile(r"run-[^,*?]*")


@dataclass(frozen=True)
class Loaded:
    """A source's kernels, ready to be reported, and its run if it is one."""

    evidence: Evidence
    run: Run | None = None


def load_source(caller: Caller, source: str, options: SourceOptions) -> Loaded:
    """Reads a run id, a path, or `-` for standard input."""
    arch = None if options.arch is None else check_arch(options.arch)
    if not source:
        raise UsageError("The source is empty. Give a run id, or the path of a file or folder.")
    is_run = RUN_ID.fullmatch(source) or (
        _LIKE_A_RUN.fullmatch(source) and not os.path.exists(source)
    )
    run = None
    if is_run:
        from kernel_usage.runs.jobs import current_run

        run = current_run(source)
    if run and run.tool not in STORING_KERNELS:
        raise UsageError(f"{source} is a run of {run.tool}, and has no kernels. {_instead_of(run)}")
    reading = ReadOptions(arch, options.compiler)
    if options.container and not run:
        from kernel_usage.machines.place import machine_for

        reading = replace(reading, machine=machine_for(options.container))
    try:
        evidence = reading.narrow(run.evidence()) if run else _read(caller, source, reading)
    except UsageError as error:
        raise UsageError(f"{source}: {error}") from None
    if options.repo and not run:
        evidence.declarations = declarations_in(host_path(options.repo), evidence.kernels)
    if options.workgroup is not None:
        _apply_workgroup(evidence, options.workgroup, run.container if run else None)
    return Loaded(labelled(named_as_run(evidence, run) if run else evidence), run)


def load_run_kernels(run: Run) -> Loaded:
    """As `load_source`, for a run that is at hand."""
    return Loaded(labelled(named_as_run(run.evidence(), run)), run)


def is_stream(source: str) -> bool:
    """Whether the source can be read only once, as a pipe can."""
    path = host_path(source)
    return source == "-" or (path.exists() and not path.is_file() and not path.is_dir())


def _apply_workgroup(evidence: Evidence, workgroup: str, container: str | None) -> None:
    from kernel_usage.parse.amd.launches import apply_workgroup
    from kernel_usage.readers.remote_files import listing_text

    def read_listing(path: str) -> str | None:
        with contextlib.suppress(UsageError, FileNotFoundError):
            return listing_text(path, container)
        return None

    apply_workgroup(evidence.kernels, workgroup, read_listing)


class _Candidate(BaseModel, defer_build=True):
    candidate: str
    run_id: str | None = None


class _Trial(BaseModel, defer_build=True):
    """The runs that a trial has made of its sides."""

    baseline_run_id: str | None = None
    candidates: list[_Candidate] = []


def _instead_of(run: Run) -> str:
    if run.status == "running":
        return "Use wait_run."
    if (trial := run.result_as(_Trial)).baseline_run_id:
        rows = [row for row in trial.candidates if row.run_id]
        ids = "".join(f", {row.run_id} has {row.candidate}" for row in rows[:_IDS_NAMED])
        return f"Give the run of one side: {trial.baseline_run_id} has no candidate{ids}."
    return "Give a run of analyze or build; storage lists them."


def _read(caller: Caller, source: str, options: ReadOptions) -> Evidence:
    if options.machine.container is None and (files := named_files(source)):
        return _read_as_one(files, options)
    is_piped = options.machine.container is None and is_stream(source)
    if is_piped and not caller.is_command:
        raise UsageError("A server cannot read a pipe or a device. Give a file.")
    with _spooled(source) if is_piped else _on_this_machine(source, options) as path:
        evidence = _read_folder(path, options) if path.is_dir() else read_file(path, options)
        if is_piped or options.machine.container:
            _keep_listings_under(path, evidence)
        else:
            evidence.declarations = declarations_of_file(path, evidence.kernels)
            if evidence.origin.date is None and path.is_file():
                evidence.origin = replace(evidence.origin, date=date_text(path.stat().st_mtime))
        return evidence


def _on_this_machine(source: str, options: ReadOptions) -> AbstractContextManager[Path]:
    if options.machine.container is None:
        return contextlib.nullcontext(host_path(source))
    from kernel_usage.readers.remote_files import local_copy

    return local_copy(source, options.machine)


def _read_folder(folder: Path, options: ReadOptions) -> Evidence:
    """Reports and profiles count only in a folder that has no code, which they might repeat."""
    from kernel_usage.readers.folder import read_folder
    from kernel_usage.readers.profiles import profiles_in, read_profiles

    try:
        return read_folder(folder, options)
    except UsageError:
        if reports := saved_reports_in(folder):
            return _read_as_one(reports, options)
        if profiles := profiles_in(folder):
            return read_profiles(profiles, options)
        raise


def _read_as_one(files: list[Path], options: ReadOptions) -> Evidence:
    folder, parts = os.path.commonpath([file.parent for file in files]), {}
    other_gpus = None
    for file in files:
        name = os.path.relpath(file, folder)
        try:
            part = read_file(file, options)
        except OtherArchError as error:
            other_gpus = error
        except UsageError as error:
            raise UsageError(f"{name}: {error}") from None
        else:
            if part.shard is None or options.wants(part.shard.arch):
                parts[name] = part
    if other_gpus and not parts:
        raise other_gpus
    evidence = join(parts)
    evidence.declarations = declarations_of_file(min(files, key=os.path.getmtime), evidence.kernels)
    return evidence


@contextlib.contextmanager
def _spooled(source: str) -> Iterator[Path]:
    """Readers need to seek, which a pipe cannot."""
    with contextlib.ExitStack() as stack:
        stream = sys.stdin.buffer if source == "-" else stack.enter_context(open(source, "rb"))
        copy = stack.enter_context(tempfile.NamedTemporaryFile())
        while block := stream.read(_BLOCK_BYTES):
            is_all_zeros = block.count(0) == _BLOCK_BYTES
            if is_all_zeros or copy.tell() > MAX_UNPACKED_BYTES:
                raise UsageError("The stream is endless or over the size limit. Give a file.")
            copy.write(block)
        copy.flush()
        yield Path(copy.name)


def _keep_listings_under(copy: Path, evidence: Evidence) -> None:
    """The copy is about to go, and inspect_kernel may want its assembly."""
    files = {kernel.code.get("file", "") for kernel in evidence.kernels if kernel.code}
    for file in (file for file in files if Path(file).is_relative_to(copy)):
        kernels = [k for k in evidence.kernels if k.code and k.code.get("file") == file]
        keep_listing(read_text(Path(file)), kernels)


def labelled(evidence: Evidence) -> Evidence:
    """Derives missing occupancies, lists identical copies once, and gives each kernel a label.

    It changes and returns `evidence`. A second call changes nothing more.
    """
    for kernel in evidence.kernels:
        if kernel.occupancy is None:
            derive_occupancy(kernel)
    evidence.kernels = merge_copies(evidence.kernels)
    declarations = evidence.declarations
    if declarations is None:
        assign_labels(evidence.kernels, demangle)
        return evidence
    for kernel in evidence.kernels:
        kernel.declarations = declarations
    by_parameters = partial(label_by_parameters, declarations=declarations)
    assign_labels(evidence.kernels, demangle, by_parameters, declarations.unit_labels)
    return evidence
