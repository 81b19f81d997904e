"""Writes the Markdown and CSV reports that lie beside a log."""

import shlex

from kernel_usage.machines.worker_client import Worker
from kernel_usage.model.kernel import Evidence
from kernel_usage.model.protocol import WriteFiles
from kernel_usage.render.report_files import report_paths, report_texts
from kernel_usage.tools.shared.answers import Model, Omittable

_STARTS_OF_OUR_REPORTS = ("# Kernel resource usage", "source,kernel,")


class ReportFiles(Model):
    """Their paths, on the machine that has the log, and a command that prints the Markdown."""

    markdown: Omittable[str] = None
    csv: Omittable[str] = None
    read_with: Omittable[str] = None


def write_reports(worker: Worker, log: str, evidence: Evidence) -> ReportFiles | None:
    """Replaces earlier reports of ours. If a file of that name is another's, it writes nothing."""
    markdown, csv = report_paths(log)
    texts = dict(zip((markdown, csv), report_texts(evidence), strict=True))
    if not worker.call(WriteFiles(texts, _STARTS_OF_OUR_REPORTS)):
        return None
    container = worker.machine.container
    reader = ["docker", "exec", container, "cat"] if container else ["cat"]
    return ReportFiles(markdown=markdown, csv=csv, read_with=shlex.join([*reader, markdown]))
