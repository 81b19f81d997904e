"""Finds the line of the checkout that causes each new spill or hazard, for a pull request."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

from kernel_usage.building.revisions import git, top_of
from kernel_usage.building.setup import setup_of
from kernel_usage.features import load_tool
from kernel_usage.features.compare.answer import ChangeRow, ComparisonAnswer
from kernel_usage.model.errors import UsageError
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.run import Run

if TYPE_CHECKING:  # every comparison imports this file, and few need the analyses of `inspect`
    from kernel_usage.features.inspect.answer import Inspection

_MOST_KERNELS = 9  # GitHub shows ten errors, of which the summary is one; each takes two compiles
_HAZARDS = {"hazards", "certain_hazards"}
_SPILLS = {"vgpr_spill", "sgpr_spill", "scratch_size", "loop_spills"}


def add_causes(caller: Caller, answer: ComparisonAnswer, before: str, after: Run | None) -> None:
    """Compiles the worst kernels again with line tables. One whose line is not found has none."""
    if not caller.marks_lines or after is None or after.arguments.spec is None:
        return
    worse = [row for row in answer.changes if (_HAZARDS | _SPILLS).intersection(row.worse or ())]
    for row in worse[:_MOST_KERNELS]:
        with contextlib.suppress(UsageError):
            root = setup_of(after, row.arch or after.arch).checkout.root
            inspection = _inspected(replace(caller, marks_lines=False), row, before, after)
            found = (_first_in_checkout(lines, root) for lines in _causes(row, inspection))
            row.lines = [*dict.fromkeys(filter(None, found))] or None


def _inspected(caller: Caller, row: ChangeRow, before: str, after: Run) -> "Inspection":
    """Against the baseline if that can be traced too, since that shows which line has grown."""

    def inspect(**more: str) -> "Inspection":
        asked = {"source": after.id, "match": row.label, "source_lines": True, **more}
        return cast("Inspection", load_tool("inspect_kernel").call(caller, asked))

    is_paired = all(values[0] is not None for values in row.figures.values())
    if is_paired and "vgpr_spill" in (row.worse or ()):
        with contextlib.suppress(UsageError):
            if (answer := inspect(against=before)).pressure:
                return answer
    return inspect()


def _causes(row: ChangeRow, inspection: "Inspection") -> Iterator[list[str | None]]:
    """For each cause, the lines that may stand for it, the best first."""
    worse = set(row.worse or ())
    if worse & _HAZARDS:
        examples = (one for finding in inspection.findings or () for one in finding.examples or ())
        yield from [[one.use_line, one.load_line] for one in examples][:1]
    spills = [one.line for one in inspection.spill_lines or ()]
    if "vgpr_spill" in worse:
        grown = [one.location for one in inspection.holder_changes or () if one.after > one.before]
        holders = (inspection.pressure.holders or []) if inspection.pressure else []
        yield [*grown, *(one.location for one in holders), *spills]
    elif worse & _SPILLS:
        variables = [one.line for one in inspection.scratch_lines or ()]
        yield [*variables, *spills] if "scratch_size" in worse else [*spills]


def _first_in_checkout(lines: list[str | None], root: Path) -> str | None:
    """The first line that is in the checkout, with its path from the top of the repository."""
    top = top_of(root) if git(root, "rev-parse").returncode == 0 else root
    for line in filter(None, lines):
        name, _, number = line.rpartition(":")
        path = Path(os.path.normpath(root / name))
        if name and path.is_file() and path.is_relative_to(top):
            return f"{path.relative_to(top)}:{number}"
    return None
