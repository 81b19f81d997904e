"""Finds the machine's AMD GPUs."""

from __future__ import annotations

import re

from kernel_usage.model.gpus import AMD_ARCH
from kernel_usage.worker.processes import find_program, run


def installed_gpus() -> list[str]:
    """What rocminfo lists, by compute units: its own order may put an integrated GPU first."""
    rocminfo = find_program("rocminfo")
    answer = run([rocminfo]) if rocminfo else None
    if answer is None or answer.status:
        return []
    gpus = []
    for agent in re.split(r"\nAgent \d+", answer.output):
        name = re.search(rf"^\s*Name:\s+({AMD_ARCH})\s*$", agent, re.MULTILINE)
        compute_units = re.search(r"Compute Unit:\s+(\d+)", agent)
        if name and "generic" not in name[1]:
            gpus.append((int(compute_units[1]) if compute_units else 0, name[1]))
    return list(dict.fromkeys(name for _, name in sorted(gpus, reverse=True)))
