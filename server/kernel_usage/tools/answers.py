"""The shapes of the answers. They are public: fields may be added, never removed or renamed."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from kernel_usage.analysis.comparison import Status, Verdict
from kernel_usage.analysis.findings import Severity

RunStatus = Literal["running", "succeeded", "failed", "cancelled"]


class Answer(TypedDict):
    summary: str
    warnings: list[str]


class KernelRow(TypedDict, total=False):
    label: str
    unit: str | None
    source: str | None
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
    registers: int | None
    spill_stores: int | None
    spill_loads: int | None
    stack_frame: int | None
    shared_memory: int | None
    barriers: int | None
    limiters: list[str] | None
    next_wave: str
    headroom: dict[str, int]
    lds_capacity: int
    derived: list[str]
    approximate: list[str]
    attributes: dict[str, str]
    dynamic_lds: bool
    kernel: str
    name: str
    workgroup_size: int
    wavefront_size: int
    cu_mode: bool
    code: dict[str, Any]


class Finding(TypedDict):
    kind: str
    severity: Severity
    title: str
    kernels: int
    worst: str
    evidence: str
    advice: str


class VgprBucket(TypedDict):
    effective_vgprs: str
    waves: int
    kernels: int


class SharedTraits(TypedDict):
    traits: list[str]
    about: str
    affected: int
    kernels: int
    others_affected: int
    others: int


class Paged(TypedDict, total=False):
    left_out: int
    more: str


class ReportParts(Paged, total=False):
    format: int
    complete: bool
    subset: bool
    target: str | None
    arch: str | None
    focus: str | None
    compiler: str
    total: int
    counts: dict[str, int | None]
    waves: dict[str, int]
    vgpr_buckets: list[VgprBucket]
    findings: list[Finding]
    shared_traits: list[SharedTraits]
    kernels: list[KernelRow]


class Report(Answer, ReportParts):
    pass


class ChangeRow(TypedDict):
    label: str
    status: Status
    figures: dict[str, list[int | bool | None]]
    worse: NotRequired[list[str]]
    renamed_from: NotRequired[str]
    same_code: NotRequired[bool]
    mix: NotRequired[dict[str, int]]
    attributes: NotRequired[dict[str, list[str | None]]]
    kernel: NotRequired[str]


class ComparisonAnswer(Answer, Paged):
    verdict: Verdict
    counts: dict[str, int]
    code: NotRequired[dict[str, int]]
    changes: list[ChangeRow]


class Progress(TypedDict):
    phase: str
    done: int
    total: int | None
    kernels: int
    spills: int
    seconds_left: int | None


class UnitTime(TypedDict):
    unit: str
    seconds: float


class ReportFiles(TypedDict, total=False):
    markdown: str
    csv: str
    read_with: str


class RunParts(TypedDict, total=False):
    run_id: str
    status: RunStatus
    progress: Progress
    place: str
    compiler: str
    errors: list[str]


class RunAnswer(Answer, RunParts):
    pass


class BuildParts(ReportParts, ReportFiles, total=False):
    log: str
    units: dict[str, int]
    seconds: dict[str, float]
    slowest_units: list[UnitTime]
    verdict: Verdict
    baseline_run_id: str
    comparison: ComparisonAnswer


class BuildAnswer(RunAnswer, BuildParts):
    pass


class ParseAnswer(Answer, ReportFiles):
    run_id: str
    complete: bool
    counts: dict[str, int | None]


class TargetRow(TypedDict):
    name: str
    units: int


class TargetParts(Paged, total=False):
    targets: list[TargetRow]


class TargetsAnswer(RunAnswer, TargetParts):
    pass


class EditedLine(TypedDict):
    file: str
    line: int
    target: str


class EditParts(TypedDict, total=False):
    edit_id: str | None
    edits: list[EditedLine]


class InjectAnswer(RunAnswer, EditParts):
    pass


class SpillLine(TypedDict):
    line: str
    accesses: int
    in_loops: int


class InspectionParts(TypedDict, total=False):
    kernel: KernelRow
    name_tree: str
    findings: list[Finding]
    notes: list[str]
    instructions: dict[str, int]
    matrix_shapes: dict[str, int]
    code_bytes: int | None
    spills: dict[str, int]
    spills_in_loops: dict[str, int]
    spill_lines: list[SpillLine]
    excerpt: str


class Inspection(RunAnswer, InspectionParts):
    pass


class CandidateRow(TypedDict):
    candidate: str
    outcome: Literal["unknown_option", "identical", "changed", "failed"]
    no_effect: bool
    detail: str
    verdict: NotRequired[Verdict]
    changes: NotRequired[list[ChangeRow]]


class FlagParts(TypedDict, total=False):
    candidates: list[CandidateRow]
    controls: dict[str, bool]


class FlagsAnswer(RunAnswer, FlagParts):
    pass


class CompileTimeParts(TypedDict, total=False):
    before_seconds: list[float]
    after_seconds: list[float]
    median_change_percent: float
    p_value: float | None
    significant: bool
    functions: dict[str, list[int | None]]


class CompileTimeAnswer(RunAnswer, CompileTimeParts):
    pass


class AnyRunAnswer(
    BuildAnswer, TargetParts, EditParts, InspectionParts, FlagParts, CompileTimeParts
):
    """What wait_run gives: the answer of the tool that started the run."""
