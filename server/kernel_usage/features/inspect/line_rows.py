"""The source lines of a kernel's private memory, as a part of an answer."""

from collections import Counter
from collections.abc import Sequence

from kernel_usage.answers.answer import Model, Omittable
from kernel_usage.features.inspect.private_memory import Kind, Site
from kernel_usage.features.inspect.source_text import LineTexts
from kernel_usage.kernels.demangler import demangle
from kernel_usage.runs.caller import Caller

_MOST_LINES = {"vgpr": 8, "sgpr": 3, "agpr": 3, "variable": 6, "undetermined": 6}
_LONGEST_NAME = 200


class SpillLine(Model):
    """A line of the kernel, and the accesses that the compiler places at it or in its helpers."""

    line: str  # the kernel's own line; a spill has that of the code before it
    accesses: int
    in_loops: int
    # This and the following are missing in a run of an earlier release.
    kind: Omittable[Kind] = None
    text: Omittable[str] = None
    innermost: Omittable[str] = None  # variables are grouped by this
    innermost_text: Omittable[str] = None
    other_lines: Omittable[int] = None  # further lines that inline the same
    value_from: Omittable[str] = None  # the line that made most of the spilled values
    function: Omittable[str] = None  # the callee that it is in
    kernels: Omittable[int] = None  # in a survey, how many of the kernels have it


def line_rows(
    caller: Caller, sites: Sequence[Site], sources: LineTexts, counts_kernels: bool = False
) -> list[SpillLine]:
    """The first few of each kind, unless the caller lists everything."""
    rows = []
    listed: Counter[Kind] = Counter()
    for site in sites:
        listed[site.kind] += 1
        if caller.lists_everything or listed[site.kind] <= _MOST_LINES[site.kind]:
            rows.append(_row(site, sources, counts_kernels))
    return rows


def _row(site: Site, sources: LineTexts, counts_kernels: bool) -> SpillLine:
    names_a_variable = site.kind == "variable" and site.innermost != site.line
    return SpillLine(
        line=site.line,
        accesses=site.accesses,
        in_loops=site.in_loops,
        kind=site.kind,
        text=sources.at(site.line),
        innermost=site.innermost,
        innermost_text=sources.at(site.innermost) if names_a_variable else None,
        other_lines=site.other_lines or None,
        value_from=site.value_from,
        function=demangle(site.callee)[:_LONGEST_NAME] if site.callee else None,
        kernels=site.kernels if counts_kernels else None,
    )
