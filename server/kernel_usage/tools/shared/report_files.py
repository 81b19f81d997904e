"""Writes the Markdown and CSV reports that lie beside a log."""

import io
import shlex

from kernel_usage.machines.worker_client import Worker
from kernel_usage.model.kernel import Evidence
from kernel_usage.model.protocol import Exists, WriteFiles
from kernel_usage.render.report_files import may_be_replaced, report_paths, report_texts
from kernel_usage.tools.shared.answers import Model, Omittable


class ReportFiles(Model):
    """Their paths, on the machine that has the log, and a command that prints the Markdown."""

    markdown: Omittable[str] = None
    csv: Omittable[str] = None
    read_with: Omittable[str] = None


def write_reports(worker: Worker, log: str, evidence: Evidence) -> ReportFiles | None:
    """Replaces earlier reports of ours. If a file of that name is another's, it writes nothing."""
    markdown, csv = report_paths(log)
    texts = dict(zip((markdown, csv), report_texts(evidence), strict=True))
    for path in texts:
        earlier = io.BytesIO()
        if worker.call(Exists(path)):
            worker.copy_file(path, earlier)
        if not may_be_replaced(path, earlier.getvalue()):
            return None
    worker.call(WriteFiles(texts))
    container = worker.machine.container
    reader = ["docker", "exec", container, "cat"] if container else ["cat"]
    return ReportFiles(markdown=markdown, csv=csv, read_with=shlex.join([*reader, markdown]))
