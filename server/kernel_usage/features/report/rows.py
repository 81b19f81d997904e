"""A kernel and a finding as they appear in answers."""

from typing import Any, cast

from typing_extensions import TypedDict

from kernel_usage.answers.answer import Annotation, Model, Omittable
from kernel_usage.answers.document import Document, Heading, Listing, Paragraph
from kernel_usage.features.report.findings import HAZARD_KINDS, Severity, find, hazard_examples
from kernel_usage.kernels.amd_occupancy import explain_kernel
from kernel_usage.kernels.demangler import demangle
from kernel_usage.model.code import EARLY_CLOBBER, LDS_RACE, WAIT_STATES
from kernel_usage.model.kernel import FIGURES, LOOP_FIGURES, TIMES, Kernel
from kernel_usage.model.words import plural
from kernel_usage.parameters.instance_rows import instance_rows


class KernelRow(TypedDict, total=False):
    """It is validated with its answer. It is no `Model`, because an answer may hold 100,000."""

    label: str  # a short name that is unique in its report
    unit: str | None  # the file that was compiled; an agent gets no folders without `names`
    source: str | None  # the line where the compiler places the kernel
    arch: str | None
    vgprs: int | None
    agprs: int | None
    effective_vgprs: int | None  # the count that decides occupancy
    total_sgprs: int | None
    scratch_size: int | None  # bytes of private memory for each lane
    occupancy: int | None  # waves for each SIMD
    sgpr_spill: int | None
    vgpr_spill: int | None
    lds_size: int | None  # bytes for each workgroup
    dynamic_stack: bool | None
    hazards: int | None  # values that may be wrong for want of a wait or a barrier
    certain_hazards: int  # those of them that depend on nothing unknown
    races_searched: bool  # false if the address of some LDS access is unknown
    # The most ways of an LDS access in the main loop, or in the whole kernel if it has none; 1 is
    # no conflict.
    bank_conflict: int | None
    loop_spills: int | None  # spill instructions in the main loop, also moves to AGPRs and of SGPRs
    registers: int | None  # this and the next five are for NVIDIA, with spills in bytes
    spill_stores: int | None
    spill_loads: int | None
    stack_frame: int | None
    shared_memory: int | None
    barriers: int | None
    time_us: float  # from a profile: the total of its launches
    calls: int
    time_share: float  # its part of the time of all the profile's kernels
    # What holds its occupancy: vgprs, sgprs, lds, workgroup_size or waves_per_eu.
    limiters: list[str] | None
    next_wave: str  # what it must give up for one more wave
    headroom: dict[str, int]  # what it can add without losing a wave
    lds_capacity: int
    derived: list[str]  # the figures that come from our occupancy model
    approximate: list[str]  # the figures that the source gives only roughly
    attributes: dict[str, str]  # its `amdgpu-*` attributes, if it was read from IR
    dynamic_lds: bool  # it takes an unknown amount of LDS at launch
    dynamic_lds_bytes: int  # that amount, where a Triton cache states it; `lds_size` includes it
    allocated_vgprs: int  # what its descriptor allocates, if not `effective_vgprs`
    # For each other GPU that has the kernel, the figures that differ there.
    other_gpus: dict[str, dict[str, int | bool | None]]
    copies: int  # how many units hold an identical copy of it
    copy_units: list[str]
    instance_rows: list[str]  # `file:line` of the row of an instance list that makes it
    parameters: dict[str, str]  # those that `where` or `sort` name
    kernel: str  # the symbol; an agent gets it only with `names`
    name: str  # the same, demangled
    workgroup_size: int
    workgroup_shape: list[int]
    workgroup: list[int]  # the shape that was given as `workgroup`
    wavefront_size: int
    cu_mode: bool
    code: dict[str, Any]  # a summary of its instructions, for comparisons


class HazardRow(Model):
    """A load or what else comes first, and a use that is too early. Places count instructions."""

    kind: str = "load"  # load, lds_load, early_clobber, lds_race or wait_states
    registers: str
    action: str
    certain: bool
    doubt: Omittable[str] = None  # what it depends on, if it is not certain
    load: str
    load_at: int
    use: str
    use_at: int
    missing_wait: Omittable[str] = None  # the wait or barrier that would cure it
    missing_constraint: Omittable[str] = None
    callee: Omittable[str] = None
    load_line: Omittable[str] = None  # this and the next come with `source_lines`
    use_line: Omittable[str] = None


class Finding(Model):
    """Something that an expert would point out, and the kernel that shows it most."""

    kind: str
    severity: Severity
    title: str
    kernels: int
    time_share: Omittable[float] = None  # of a profile's time, in those kernels
    worst: str
    evidence: str
    advice: str
    examples: Omittable[list[HazardRow]] = None

    def subject(self) -> str:
        """Such as "3 kernels with SGPR spills"."""
        share = "" if self.time_share is None else f", in {self.time_share:.1%} of the time"
        return f"{plural(self.kernels, 'kernel')} with {self.title}{share}"

    def annotation(self) -> Annotation:
        text = f"Worst: {self.worst} ({self.evidence}). {self.advice}"
        if self.severity == "warning":
            return Annotation("warning", text, self.subject())
        return Annotation("error" if self.severity == "serious" else "notice", text, self.subject())


_ALWAYS = {v: ("label", *figures, "unit", "source", "arch") for v, figures in FIGURES.items()}
_WHERE_SET = (
    "derived",
    "approximate",
    "dynamic_lds",
    "dynamic_lds_bytes",
    "allocated_vgprs",
    "workgroup_shape",
    "workgroup",
    "copies",
)
_WHERE_KNOWN_IN_FULL = ("workgroup_size", "wavefront_size", "cu_mode")


def kernel_row(kernel: Kernel, in_full: bool) -> KernelRow:
    """`in_full` adds what is long, and what it takes to read a saved report back."""
    fields = vars(kernel)
    row: dict[str, Any] = {name: fields[name] for name in _ALWAYS[kernel.vendor]}
    if kernel.vendor == "amd":
        row.update(_occupancy_fields(kernel), **{name: fields[name] for name in LOOP_FIGURES})
    row["hazards"] = kernel.hazards
    if kernel.hazards or (in_full and kernel.certain_hazards is not None):
        row["certain_hazards"] = kernel.certain_hazards
    if kernel.races_searched is not None:
        row["races_searched"] = kernel.races_searched
    row.update((name, fields[name]) for name in TIMES if fields[name] is not None)
    row.update((name, fields[name]) for name in _WHERE_SET if fields[name])
    if kernel.attributes is not None:
        row["attributes"] = kernel.attributes if in_full else _hints(kernel.attributes)
    if rows := instance_rows(kernel):
        row["instance_rows"] = rows
    if in_full:
        row.update(kernel=kernel.kernel, name=demangle(kernel.kernel))
        row.update((n, fields[n]) for n in _WHERE_KNOWN_IN_FULL if fields[n] is not None)
        if kernel.copy_units:
            row["copy_units"] = kernel.copy_units
        if kernel.code:
            row["code"] = {name: value for name, value in kernel.code.items() if name != "file"}
    return cast(KernelRow, row)


def finding_rows(kernels: list[Kernel]) -> list[Finding]:
    """The gravest first."""
    return [
        Finding(
            kind=found.rule.kind,
            severity=found.rule.severity,
            title=found.rule.title,
            kernels=found.count,
            time_share=found.time_share,
            worst=found.worst.label,
            evidence=found.rule.evidence(found.worst) or "",
            advice=found.advice,
            examples=hazard_rows(found.worst, found.rule.kind) or None,
        )
        for found in find(kernels)
    ]


def hazard_rows(kernel: Kernel, finding: str) -> list[HazardRow]:
    """The examples for a finding of this kind."""
    examples = hazard_examples(kernel, finding) if finding in HAZARD_KINDS else []
    return [HazardRow.model_validate(one, extra="ignore") for one in examples]


def _occupancy_fields(kernel: Kernel) -> dict[str, Any]:
    explained = explain_kernel(kernel)
    if explained is None:
        return {"limiters": None}
    fields: dict[str, Any] = {"limiters": explained.limiters}
    if explained.next_wave:
        fields["next_wave"] = explained.next_wave
    if explained.headroom:
        fields["headroom"] = explained.headroom
    return fields


def _hints(attributes: dict[str, str]) -> dict[str, str]:
    """The attributes that someone chose. The many without a value are what LLVM has inferred."""
    return {name: value for name, value in attributes.items() if value or name == "amdgpu-no-agpr"}


def vendor_of(kernel: KernelRow) -> str:
    """Whose figures a kernel's row has."""
    return "nvidia" if "registers" in kernel else "amd"


def findings_section(findings: list[Finding] | None, is_of_one_kernel: bool = False) -> Document:
    """Each with its evidence, its advice and its examples."""
    document: Document = [Heading("Findings")] if findings else []
    for found in findings or ():
        what = found.title if is_of_one_kernel else f"{found.subject()}. Worst: {found.worst}"
        text = f"{found.severity.capitalize()}: {what} ({found.evidence}). {found.advice}"
        document.append(Paragraph(text, f"finding-{found.severity}"))
        if found.examples:
            document.append(Listing("\n".join(map(_hazard_in_words, found.examples))))
    return document


def _hazard_in_words(hazard: HazardRow) -> str:
    where = f" in {hazard.callee}" if hazard.callee else ""
    certainty = "certain" if hazard.certain else f"possible, as {hazard.doubt}"
    first = {EARLY_CLOBBER: "write", LDS_RACE: "first", WAIT_STATES: "first"}.get(
        hazard.kind, "load"
    )
    places = ((first, hazard.load_line), ("use ", hazard.use_line))
    lines = "".join(f"\n  {part} at {line}" for part, line in places if line)
    return (
        f"{hazard.registers} {hazard.action}{where}: {certainty}\n"
        f"  {first:5}{hazard.load_at:6}  {hazard.load}\n"
        f"  missing      {hazard.missing_wait or hazard.missing_constraint}\n"
        f"  use  {hazard.use_at:6}  {hazard.use}{lines}"
    )
