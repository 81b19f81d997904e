"""The candidates of try_flags side by side."""

from collections.abc import Mapping, Sequence
from typing import Any

from kernel_usage.model.kernel import FIGURES
from kernel_usage.render.document import Table

_FIGURES = ("effective_vgprs", "occupancy", "vgpr_spill", "sgpr_spill", "scratch_size", "lds_size")


def candidate_table(candidates: Sequence[Mapping[str, Any]]) -> Table:
    """One row for each, with the figures of its worst kernels. One that failed has none."""
    columns = {"candidate": "Candidate", **{name: FIGURES["amd"][name] for name in _FIGURES}}
    if any("meets" in one for one in candidates):
        columns["meets"] = "Meets"
    columns["run_id"] = "Run"
    rows = [[one.get(name, "-") for name in columns] for one in candidates]
    return Table(list(columns.values()), rows)
