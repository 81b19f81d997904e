"""`parse_log`: stores a log as a run, and writes the Markdown and CSV reports beside it."""

import io
import os
import shlex
from typing import Annotated

from kernel_usage.answers.answer import Answer, Call, ExitStatus, Model, Omittable
from kernel_usage.answers.document import Document
from kernel_usage.answers.paging import limited_warnings
from kernel_usage.building.checkout import lies_in_checkout
from kernel_usage.features import arguments as arg
from kernel_usage.features.declaring import Group, tool
from kernel_usage.features.report.answer import counts_section
from kernel_usage.features.report.files import first_of_the_user, report_paths, report_texts
from kernel_usage.features.sources import is_stream, load_source
from kernel_usage.kernels.overview import caveats, count_troubles, headline
from kernel_usage.machines.place import machine_for
from kernel_usage.machines.worker_client import Worker
from kernel_usage.model.kernel import Evidence
from kernel_usage.model.protocol import Exists, WriteFiles
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.run import Run
from kernel_usage.runs.store import store_new_run
from kernel_usage.state.folders import host_path


class ReportFiles(Model):
    """Their paths, on the machine that has the log, and a command that prints the Markdown."""

    markdown: Omittable[str] = None
    csv: Omittable[str] = None
    read_with: Omittable[str] = None


def write_reports(worker: Worker, log: str, evidence: Evidence) -> ReportFiles | None:
    """Replaces earlier reports of ours. If a file of that name is another's, it writes nothing."""
    markdown, csv = report_paths(log)
    texts = dict(zip((markdown, csv), report_texts(evidence), strict=True))
    earlier = {path: io.BytesIO() for path in texts}
    for path in (path for path in texts if worker.call(Exists(path))):
        worker.copy_file(path, earlier[path])
    if first_of_the_user(earlier[markdown].getvalue(), earlier[csv].getvalue()) is not None:
        return None
    worker.call(WriteFiles(texts))
    container = worker.machine.container
    reader = ["docker", "exec", container, "cat"] if container else ["cat"]
    return ReportFiles(markdown=markdown, csv=csv, read_with=shlex.join([*reader, markdown]))


_NAME_IS_TAKEN = (
    "A file beside the log has a report's name and is none of ours, so the reports were written "
    "into the run's folder."
)


class ParseAnswer(ReportFiles, Answer):
    """It names no files if there are no kernels."""

    run_id: str
    complete: bool
    counts: dict[str, int | None]

    def sections(self) -> Document:
        return counts_section(self.counts)

    def facts(self, in_detail: bool) -> list[str]:
        return [*self.named_values("markdown", "csv", "read_with"), f"Run: {self.run_id}"]

    def exit_status(self) -> ExitStatus:
        return ExitStatus.ANSWERED if self.complete else ExitStatus.INCOMPLETE

    def next_step(self, source: Call | None) -> Call | None:
        """The call that reports on its run."""
        return Call("report", {"source": self.run_id}, {}) if self.counts["kernels"] else None


@tool(
    "Write the Markdown and CSV reports beside a log",
    Group.STEPS,
    is_destructive=True,
)
def parse_log(
    caller: Caller,
    source: Annotated[str, "Run id of a build, or path of a log"],
    arch: arg.SourceArch = None,
    target: Annotated[str | None, "For the report's title"] = None,
    container: arg.SourceContainer = None,
) -> ParseAnswer:
    """Step by step, after build: write Markdown and CSV reports."""
    loaded = load_source(caller, source, arg.SourceOptions(arch=arch, container=container))
    evidence = loaded.evidence
    evidence.target = target or evidence.target
    run = loaded.run or _store(evidence)
    log, container = (run.log, run.container) if loaded.run else (source, container)
    warnings, files = caveats(evidence), None
    if evidence.kernels and log and _may_write_beside(log, container):
        files = _write(log if container else str(host_path(log)), container, evidence)
        warnings += [] if files else [_NAME_IS_TAKEN]
    if evidence.kernels and files is None:
        files = _write(str(run.folder / "kernels"), None, evidence)
    return ParseAnswer(
        summary=headline(evidence),
        warnings=limited_warnings(caller, warnings),
        run_id=run.id,
        complete=evidence.is_complete,
        counts=count_troubles(evidence),
        **(files.given_fields() if files else {}),
    )


def _store(evidence: Evidence) -> Run:
    run = Run(
        tool="parse_log",
        target=evidence.target,
        status="succeeded",
        subset=evidence.subset,
        is_sample=evidence.is_sample,
        compiler=evidence.compiler,
        arch=", ".join(evidence.archs) or None,
        read_origin=evidence.origin,
        gaps=evidence.gaps,
        notes=evidence.notes,
    )
    run.folder.mkdir(parents=True)
    run.add_kernels(evidence.kernels)
    if evidence.declarations:
        run.save_declarations(evidence.declarations)
    store_new_run(run)
    return run


def _write(log: str, container: str | None, evidence: Evidence) -> ReportFiles | None:
    with Worker(machine_for(container)) as worker:
        return write_reports(worker, log, evidence)


def _may_write_beside(log: str, container: str | None) -> bool:
    """Never in a checkout."""
    if container is None:
        path = host_path(log)
        is_writable = path.exists() and os.access(path.parent, os.W_OK)
        return is_writable and not is_stream(log) and not lies_in_checkout(path)
    from kernel_usage.machines.containers import running_container  # Docker is slow to import

    outside = running_container(container).host_path(log)
    return outside is None or not lies_in_checkout(outside)
