"""Stores a log as a run, and writes the Markdown and CSV reports beside it."""

import os
import shlex
from typing import Annotated

from kernel_usage.analysis.overview import caveats, count_troubles, headline
from kernel_usage.building.checkout import lies_in_checkout
from kernel_usage.machines.place import machine_for
from kernel_usage.machines.worker_client import Worker
from kernel_usage.model.kernel import Evidence
from kernel_usage.render.report_files import report_paths, report_texts
from kernel_usage.runs.store import Run, remove_runs
from kernel_usage.state.folders import host_path
from kernel_usage.tools import arguments as arg
from kernel_usage.tools.answers import ParseAnswer, ReportFiles
from kernel_usage.tools.paging import few
from kernel_usage.tools.sources import is_stream, load_source


def parse_log(
    caller: arg.Caller,
    source: Annotated[str, "Run id of a build, or path of a log"],
    arch: arg.Arch = None,
    target: Annotated[str | None, "For the report's title"] = None,
    container: arg.SourceContainer = None,
) -> ParseAnswer:
    """Step by step, after build: count kernels and spills, and write the Markdown and CSV report
    beside the log."""
    loaded = load_source(caller, source, arch, container)
    evidence = loaded.evidence
    evidence.target = target or evidence.target
    run = loaded.run or _store(evidence)
    log, container = (run.log, run.container) if loaded.run else (source, container)
    if log is None or not _may_write_beside(log, container):
        log, container = str(run.folder / "kernels"), None
    answer = ParseAnswer(
        summary=headline(evidence),
        warnings=few(caller, caveats(evidence)),
        run_id=run.id,
        complete=bool(evidence.kernels) and not evidence.gaps,
        counts=count_troubles(evidence),
    )
    if not evidence.kernels:
        return answer
    with Worker(machine_for(container)) as worker:
        files = write_reports(worker, log if container else str(host_path(log)), evidence)
    return {**answer, **files}


def write_reports(worker: Worker, log: str, evidence: Evidence) -> ReportFiles:
    markdown, csv = report_paths(log)
    for path, text in zip((markdown, csv), report_texts(evidence), strict=True):
        worker.call("write_file", path=path, text=text)
    container = worker.machine.container
    reader = ["docker", "exec", container, "cat"] if container else ["cat"]
    return ReportFiles(markdown=markdown, csv=csv, read_with=shlex.join([*reader, markdown]))


def _store(evidence: Evidence) -> Run:
    remove_runs()
    run = Run("parse_log", evidence.target, status="succeeded", subset=evidence.subset)
    run.gaps, run.notes = evidence.gaps, evidence.notes
    run.folder.mkdir(parents=True)
    run.add_kernels([kernel.to_record() for kernel in evidence.kernels])
    run.save()
    return run


def _may_write_beside(log: str, container: str | None) -> bool:
    """Never in a checkout."""
    if container is None:
        path = host_path(log)
        is_writable = os.access(path.parent, os.W_OK)
        return is_writable and not is_stream(log) and not lies_in_checkout(path)
    from kernel_usage.machines.containers import running_container  # Docker is slow to import

    outside = running_container(container).host_path(log)
    return outside is None or not lies_in_checkout(outside)
