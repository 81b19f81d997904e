"""The targets and the units of a dry run."""

from collections.abc import Mapping
from typing import Any

from kernel_usage.render.document import Document, Paragraph, Table


def plan_section(plan: Mapping[str, Any]) -> Document:
    """A table of each."""
    targets = [[row["name"], row["units"], row["cached"]] for row in plan["targets"]]
    document: Document = [Table(["Target", "Units", "Cached"], targets)] if targets else []
    if targets and (hidden := plan["target_count"] - len(targets)):
        document.append(Paragraph(f"And {hidden:,} more."))
    units = [[row["unit"], row["cached"], row["seconds"]] for row in plan["units"]]
    return [*document, Table(["Unit", "Cached", "Seconds"], units)] if units else document
