"""The stored runs as a table that fits a terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from kernel_usage.render.document import Document, Table

_HEADINGS = ["Run", "Started", "Status", "Kernels", "GPU", "Revision", "What"]


def run_table(runs: Sequence[Mapping[str, Any]]) -> Document:
    """What a run does not have is left empty."""
    return [Table(_HEADINGS, list(map(_row, runs)))] if runs else []


def _row(run: Mapping[str, Any]) -> list[Any]:
    revision = (run["revision"] or "") + (" dirty" if run["dirty"] else "")
    request = run["request"] and f'"{run["request"]}"'
    what = " ".join(filter(None, [run["tool"], run["target"], run.get("options"), request]))
    facts = [run[name] for name in ("run_id", "started", "status", "kernels")]
    return [*facts, run["arch"] or "", revision, what]
