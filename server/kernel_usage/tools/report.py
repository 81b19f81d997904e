"""Reports on kernels that have been compiled already."""

from dataclasses import asdict

from kernel_usage.runs.caller import Caller
from kernel_usage.tools.shared import arguments as arg
from kernel_usage.tools.shared.declaring import Group, tool
from kernel_usage.tools.shared.paging import Call
from kernel_usage.tools.shared.reports import Report, make_report
from kernel_usage.tools.shared.saving import answer_and_save, checked_paths
from kernel_usage.tools.shared.sources import load_source


@tool("Report on a run, log, binary or listing", Group.USUAL, rank=3, reads_several=True)
def report(
    caller: Caller,
    source: arg.Source,
    view: arg.View,
    reading: arg.SourceOptions,
    save: arg.Save = None,
) -> Report:
    """Report on kernels without building: to page, filter or refocus a run (even a running one),
    or to read an existing AMD or NVIDIA log, binary or listing."""
    paths = checked_paths(save)
    evidence = load_source(caller, source, reading).evidence
    call = Call("report", {"source": source}, asdict(reading))
    return answer_and_save(
        caller, paths, view, lambda reader, shown: make_report(reader, evidence, shown, call)
    )
