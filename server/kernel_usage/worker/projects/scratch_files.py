"""Gives a source from outside a project that project's flags."""

from __future__ import annotations

import os
from collections import Counter
from dataclasses import replace
from typing import Sequence

from kernel_usage.model.compiling import Roots, Unit
from kernel_usage.model.protocol import Emit, Note


def borrowing_unit(name: str, roots: Roots, others: Sequence[Unit], emit: Emit) -> Unit:
    """It has the most usual command among `others`. `name` leads to it from the project's root."""
    usual = Counter(tuple(unit.command) for unit in others).most_common(1)[0][0]
    lender = next(unit for unit in others if tuple(unit.command) == usual)
    source = os.path.normpath(os.path.join(roots.checkout, name))
    emit(Note(f"{source} is no part of the project, so it has the flags of {lender.name}."))
    return replace(lender, name=source, source=source, object="")
