"""The Python face, for autotuners and notebooks. Import its names from `kernel_usage`."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack, get_origin

from pydantic import TypeAdapter, ValidationError

from kernel_usage.analysis.parameters import listed_parameters
from kernel_usage.model import kernel as records
from kernel_usage.model.errors import UsageError, did_you_mean, explain_os_error
from kernel_usage.runs.caller import Caller
from kernel_usage.tools import load_tool
from kernel_usage.tools.occupancy import OccupancyAnswer as Occupancy
from kernel_usage.tools.shared.arguments import SourceOptions, View
from kernel_usage.tools.shared.comparisons import ComparisonAnswer as Comparison
from kernel_usage.tools.shared.comparisons import make_comparison
from kernel_usage.tools.shared.kernel_rows import Finding
from kernel_usage.tools.shared.paging import Call
from kernel_usage.tools.shared.reports import make_report
from kernel_usage.tools.shared.sources import Loaded, load_source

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


class ViewOptions(TypedDict, total=False):
    """Which kernels to list."""

    match: str | None
    where: str | None
    sort: str | None


class AnalyzeOptions(ViewOptions, total=False):
    """The arguments of the tool `analyze`."""

    repo: PathLike | None
    container: str | None
    local: bool
    compiler: PathLike | None
    arch: str | None
    any_project: bool
    cmake_options: Sequence[str]
    only: Sequence[str]
    sample: int | None
    shard: str | None
    jobs: int | None
    extra_flags: Sequence[str]
    unit_timeout: int | None
    no_cache: bool
    no_batches: bool
    cluster: str | None
    unencrypted: bool
    against: str | None
    changed: bool
    save: Sequence[str]
    mode: Literal["device", "full"]


def read(
    source: Source,
    arch: str | None = None,
    *,
    container: str | None = None,
    compiler: PathLike | None = None,
    **view: Unpack[ViewOptions],
) -> Report:
    """Reads a run id, a file or a folder; or a file's content, as bytes or as lines of text."""
    chosen = _view(_checked("report", view))
    return _report(_load(source, arch, container, compiler), chosen)


def analyze(target: PathLike | None = None, **options: Unpack[AnalyzeOptions]) -> Report:
    """Compiles a target and waits for it. Units that fail make the report incomplete."""
    arguments = _checked("analyze", {"target": target, **options})
    for name in filter(arguments.get, ("detach", "dry_run")):
        raise UsageError(
            f"A function returns kernels. For `{name}`, use the command or the server."
        )
    answer = load_tool("analyze").call(_CALLER, {**arguments, "limit": 0})
    loaded = _load(answer["run_id"])
    comparison = None
    if "comparison" in answer:  # a change that reaches nothing has no baseline
        comparison = _compared(
            _load(answer.get("baseline_run_id", answer["run_id"])), loaded, _view(arguments)
        )
    return _report(loaded, _view(arguments), comparison, answer["warnings"])


def compare(before: Report | Source, after: Report | Source, arch: str | None = None) -> Comparison:
    """Tells whether any kernel got worse. A report stands for its whole source."""
    earlier, later = (
        side._loaded if isinstance(side, Report) else _load(side, arch) for side in (before, after)
    )
    return _compared(earlier, later, View())


def occupancy(
    arch: str,
    vgprs: int | None = None,
    *,
    agprs: int = 0,
    sgprs: int | None = None,
    lds: int | None = None,
    dynamic_lds: int = 0,
    workgroup_size: int | None = None,
    waves_per_eu: int | None = None,
    wave64: bool = False,
    cu_mode: bool = False,
    registers: int | None = None,
    shared_memory: int | None = None,
    block_size: int | None = None,
) -> Occupancy:
    """The occupancy that these resources give. The last three are NVIDIA's words for others."""
    arguments = _checked("occupancy", locals())
    return Occupancy(**load_tool("occupancy").call(_CALLER, arguments))


def _checked(tool: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments in the types that the tool declares, as the other faces hand them over."""
    declared = {parameter.name: parameter.type for parameter in load_tool(tool).parameters}
    checked = {}
    for name, value in given.items():
        if name not in declared:
            raise TypeError(f"There is no argument {name!r}.{did_you_mean(name, declared)}")
        plain = os.fspath(value) if isinstance(value, os.PathLike) else value
        if isinstance(plain, str) and get_origin(declared[name]) is list:
            plain = [plain]
        try:
            if plain is not None:
                checked[name] = _adapter(declared[name]).validate_python(plain)
        except ValidationError as error:
            raise UsageError(f"`{name}` is {value!r:.60}. {error.errors()[0]['msg']}.") from None
    return checked


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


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


def _report(
    loaded: Loaded, view: View, comparison: Comparison | None = None, warnings: Sequence[str] = ()
) -> Report:
    answer = make_report(_CALLER, loaded.evidence, view, Call("report", {}, {}))
    by_label = {record.label: record for record in loaded.evidence.kernels}
    return Report(
        summary=answer.summary,
        warnings=list(dict.fromkeys([*answer.warnings, *warnings])),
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


def _compared(before: Loaded, after: Loaded, view: View) -> Comparison:
    return make_comparison(_CALLER, before, after, view, Call("compare", {}, {}))
