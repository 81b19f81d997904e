"""The Python face, for autotuners and notebooks. Import its names from `kernel_usage`."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Any, cast

from kernel_usage.answers.answer import Call
from kernel_usage.features import load_tool
from kernel_usage.features.analyze.answer import BuildAnswer
from kernel_usage.features.arguments import SourceOptions
from kernel_usage.features.compare.answer import ComparisonAnswer as Comparison
from kernel_usage.features.compare.answer import make_comparison
from kernel_usage.features.occupancy.occupancy import OccupancyAnswer as Occupancy
from kernel_usage.features.report.answer import Report as ReportAnswer
from kernel_usage.features.report.report import make_report
from kernel_usage.features.report.rows import Finding
from kernel_usage.features.report.view import View
from kernel_usage.features.saving import answer_and_save, checked_paths
from kernel_usage.features.sources import Loaded, load_source
from kernel_usage.model import kernel as records
from kernel_usage.model.errors import UnknownArgument, UsageError, explain_os_error
from kernel_usage.parameters.names import listed_parameters
from kernel_usage.runs.caller import Caller

__all__ = [
    "Comparison",
    "Kernel",
    "Occupancy",
    "Report",
    "UsageError",
    "analyze",
    "compare",
    "occupancy",
    "read",
]

PathLike = str | os.PathLike[str]
Source = PathLike | bytes | bytearray | memoryview

# Like a command, a function waits for the end of what it starts, and has no context to spare.
_CALLER = Caller(is_command=True, lists_everything=True)


@dataclass(frozen=True, kw_only=True)
class Kernel:
    """One kernel. Its fields are those of a JSON report, and `None` is unknown, never 0."""

    label: str
    kernel: str = field(repr=False)  # the symbol
    name: str = field(repr=False)  # demangled
    unit: str | None = field(repr=False)
    source: str | None = field(repr=False)
    arch: str | None
    vgprs: int | None
    agprs: int | None
    effective_vgprs: int | None
    total_sgprs: int | None
    scratch_size: int | None
    occupancy: int | None
    sgpr_spill: int | None
    vgpr_spill: int | None
    lds_size: int | None
    dynamic_stack: bool | None
    hazards: int | None
    certain_hazards: int | None
    bank_conflict: int | None
    loop_spills: int | None
    registers: int | None
    spill_stores: int | None
    spill_loads: int | None
    stack_frame: int | None
    shared_memory: int | None
    barriers: int | None
    workgroup_size: int | None
    limiters: list[str] | None
    next_wave: str | None = field(repr=False)
    instance_rows: list[str] | None = field(repr=False)
    parameters: dict[str, str] = field(repr=False)  # as `inspect_kernel` lists them


@dataclass(frozen=True, kw_only=True)
class Report:
    """The kernels of a source. Read `warnings`, and trust the list only if it is `complete`."""

    summary: str
    warnings: list[str]
    complete: bool
    kernels: list[Kernel] = field(repr=False)  # the worst first, unless `sort` was given
    findings: list[Finding] = field(repr=False)
    target: str | None
    arch: str | None
    compiler: str | None
    run_id: str | None
    comparison: Comparison | None = field(repr=False)  # from `analyze` with `against`
    _loaded: Loaded = field(repr=False, compare=False)


def read(
    source: Source,
    arch: str | None = None,
    *,
    container: str | None = None,
    compiler: PathLike | None = None,
    **view: Any,
) -> Report:
    """Reads a run id, a file or a folder; or a file's content, as bytes or as lines of text.

    The other arguments are those of the tool `report`.
    """
    arguments = _checked("report", {"source": "", **view})
    loaded, chosen = _load(source, arch, container, compiler), _view(arguments)
    paths, call = checked_paths(arguments.get("save")), Call("report", {}, {})
    make = partial(make_report, evidence=loaded.evidence, view=chosen, source=call)
    return _report(loaded, answer_and_save(_CALLER, paths, make))


def analyze(target: PathLike | None = None, **options: Any) -> Report:
    """Compiles a target and waits for it. Units that fail make the report incomplete.

    The options are the arguments of the tool `analyze`.
    """
    arguments = _checked("analyze", {"target": target, **options})
    for name in filter(arguments.get, ("detach", "dry_run")):
        raise UsageError(
            f"A function returns kernels. For `{name}`, use the command or the server."
        )
    answer = cast(BuildAnswer, load_tool("analyze").call(_CALLER, arguments))
    loaded, comparison = _load(answer.run_id or ""), answer.comparison
    if comparison is None:
        return _report(loaded, answer)
    # A change that reaches nothing has no baseline.
    before = _load(answer.baseline_run_id) if answer.baseline_run_id else loaded
    view = _view(arguments)
    own = make_report(_CALLER, loaded.evidence, view, Call("report", {}, {}))
    own.warnings += answer.warnings
    return _report(loaded, own, _compared(before, loaded, view))


def compare(
    before: Report | Source, after: Report | Source, arch: str | None = None, **options: Any
) -> Comparison:
    """Tells whether any kernel got worse. A report stands for its whole source.

    The options are the arguments of the tool `compare`.
    """
    arguments = _checked("compare", {"before": "", "after": "", **options})
    reading = arch, arguments.get("container"), arguments.get("compiler")
    earlier, later = (
        side._loaded if isinstance(side, Report) else _load(side, *reading)
        for side in (before, after)
    )
    paths = checked_paths(arguments.get("save"))
    return _compared(earlier, later, _view(arguments), paths)


def occupancy(arch: str, vgprs: int | None = None, **resources: Any) -> Occupancy:
    """The occupancy that these resources give. They are the arguments of the tool `occupancy`."""
    arguments = _checked("occupancy", {"arch": arch, "vgprs": vgprs, **resources})
    return cast(Occupancy, load_tool("occupancy").call(_CALLER, arguments))


def _view(arguments: Mapping[str, Any]) -> View:
    return View(**{one.name: arguments[one.name] for one in fields(View) if one.name in arguments})


def _load(
    source: Source,
    arch: str | None = None,
    container: str | None = None,
    compiler: PathLike | None = None,
) -> Loaded:
    options = SourceOptions(
        arch=arch, container=container, compiler=os.fspath(compiler) if compiler else None
    )
    if isinstance(source, str) and "\n" in source:
        source = source.encode(errors="replace")
    try:
        if isinstance(source, bytes | bytearray | memoryview):
            return _load_content(bytes(source), options)
        return load_source(_CALLER, os.fspath(source), options)
    except OSError as error:
        raise UsageError(explain_os_error(error)) from None


def _load_content(content: bytes, options: SourceOptions) -> Loaded:
    if options.container:
        raise UsageError("`container` is for a path in it. With bytes or text, leave it out.")
    # A folder of its own, because some readers look at the files beside the one that they read.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "content")
        path.write_bytes(content)
        try:
            return load_source(_CALLER, str(path), options)
        except UsageError as error:
            raise UsageError(str(error).replace(str(path), "The given content")) from None


def _report(loaded: Loaded, answer: ReportAnswer, comparison: Comparison | None = None) -> Report:
    by_label = {record.label: record for record in loaded.evidence.kernels}
    return Report(
        summary=answer.summary,
        warnings=list(dict.fromkeys(answer.warnings)),
        complete=bool(answer.complete),
        kernels=[_kernel(row, by_label[row["label"]]) for row in answer.kernels or ()],
        findings=answer.findings or [],
        target=answer.target,
        arch=answer.arch,
        compiler=answer.compiler,
        run_id=loaded.run.id if loaded.run else None,
        comparison=comparison,
        _loaded=loaded,
    )


def _kernel(row: Mapping[str, Any], record: records.Kernel) -> Kernel:
    values: dict[str, Any] = {one.name: row.get(one.name) for one in fields(Kernel)}
    values["parameters"] = listed_parameters(record, in_full=True)
    return Kernel(**values)


def _compared(before: Loaded, after: Loaded, view: View, paths: Sequence[Path] = ()) -> Comparison:
    def make(reader: Caller) -> Comparison:
        return make_comparison(reader, before, after, view, Call("compare", {}, {}))

    return answer_and_save(_CALLER, [*paths], make)


def _checked(tool: str, given: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return load_tool(tool).checked(given)
    except UnknownArgument as error:
        raise TypeError(str(error)) from None
