"""The kernel record, and what a source says about its kernels."""

from __future__ import annotations

import re
import time
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Sequence

from kernel_usage.model.code import Code, code_identity
from kernel_usage.model.declarations import Declarations
from kernel_usage.model.errors import UsageError
from kernel_usage.model.gpus import amd_gpu
from kernel_usage.model.shards import Shard

# Each vendor's figures: the name in CSV and JSON, and the heading in a table.
FIGURES = {
    "amd": {
        "vgprs": "VGPR",
        "agprs": "AGPR",
        "effective_vgprs": "Eff. VGPR",
        "total_sgprs": "SGPR",
        "scratch_size": "Scratch B",
        "occupancy": "Waves",
        "sgpr_spill": "SGPR spill",
        "vgpr_spill": "VGPR spill",
        "lds_size": "LDS B",
        "dynamic_stack": "Dyn. stack",
    },
    "nvidia": {
        "registers": "Registers",
        "spill_stores": "Spill stores B",
        "spill_loads": "Spill loads B",
        "stack_frame": "Stack frame B",
        "shared_memory": "Shared B",
        "barriers": "Barriers",
        "dynamic_stack": "Dyn. stack",
    },
}
# These are counted from instructions, and so are neither in a log nor in a CSV.
HAZARD_FIGURES = {"hazards": "Hazards", "certain_hazards": "Certain hazards"}
LOOP_FIGURES = {"bank_conflict": "Bank conflict", "loop_spills": "Loop spills"}
TIMES = ("time_us", "calls", "time_share")
HEADINGS = {**FIGURES["amd"], **FIGURES["nvidia"], **HAZARD_FIGURES, **LOOP_FIGURES}
COVERAGE = "coverage"  # the column of a CSV that lacks some of its target's kernels


# A spreadsheet runs a cell that starts like this; an apostrophe before it keeps it text.
FORMULA = re.compile(r"'*[=+\-@\t\r]")


_OPTIONAL = ("agprs", "effective_vgprs", "barriers", "dynamic_stack")
_ESSENTIAL = {vendor: [n for n in names if n not in _OPTIONAL] for vendor, names in FIGURES.items()}
_ESSENTIAL_VALUES = {vendor: attrgetter(*names) for vendor, names in _ESSENTIAL.items()}


@dataclass
class Kernel:
    """One kernel of one unit for one architecture. `None` is unknown, and never means 0."""

    kernel: str
    source: str | None = None
    unit: str | None = None
    arch: str | None = None

    # In the order of LLVM's remarks.
    total_sgprs: int | None = None
    vgprs: int | None = None
    agprs: int | None = None
    scratch_size: int | None = None
    dynamic_stack: bool | None = None
    occupancy: int | None = None
    sgpr_spill: int | None = None
    vgpr_spill: int | None = None
    lds_size: int | None = None
    effective_vgprs: int | None = None

    vendor: str = "amd"
    registers: int | None = None
    spill_stores: int | None = None
    spill_loads: int | None = None
    stack_frame: int | None = None
    shared_memory: int | None = None
    barriers: int | None = None

    # Known from assembly, binaries or IR, but not from a log.
    workgroup_size: int | None = None
    workgroup_shape: Sequence[int] = ()  # x, y and z, if the kernel requires them
    workgroup: Sequence[int] = ()  # x, y and z, if the user has said how it is launched
    takes_y: bool | None = None  # its workgroups may have more than one dimension
    wavefront_size: int | None = None
    cu_mode: bool | None = None
    dynamic_lds: bool | None = None
    code: Code | None = None
    attributes: dict[str, str] | None = None
    # The effective VGPRs that the kernel descriptor allocates, where the metadata says otherwise.
    allocated_vgprs: int | None = None
    # The part of `lds_size` or `shared_memory` that is added at launch, where the source tells it.
    dynamic_lds_bytes: int | None = None
    # Registers that may get or give a wrong value for want of a wait, and those that must.
    hazards: int | None = None
    certain_hazards: int | None = None
    races_searched: bool | None = None  # those between waves, on all of its accesses to LDS
    # In its main loop: the most ways of an LDS access, and the spill instructions.
    bank_conflict: int | None = None
    loop_spills: int | None = None

    # From a profile: the totals of its dispatches, and its part of the time of all kernels.
    time_us: float | None = None
    calls: int | None = None
    time_share: float | None = None

    # Set where one record stands for identical copies of a kernel in several units.
    copies: int | None = None
    copy_units: Sequence[str] = ()

    derived: Sequence[str] = ()  # the figures that are from our model, not from the compiler
    approximate: Sequence[str] = ()  # the figures that the source gives only roughly
    label: str = ""
    declarations: Declarations | None = field(default=None, repr=False, compare=False)

    def settle_effective_vgprs(self) -> None:
        """Once `arch` is set: checks that the figures fit it, and counts VGPRs and AGPRs as one."""
        gpu = amd_gpu(self.arch)
        has_impossible_agprs = gpu and self.agprs and gpu.agprs == "none"
        has_impossible_waves = gpu and self.occupancy and self.occupancy > gpu.max_waves
        if has_impossible_agprs or has_impossible_waves:
            raise UsageError(
                f"These figures cannot be for {self.arch}: a kernel has more AGPRs or waves than "
                "it allows. Give the `arch` that they were built for."
            )
        if self.effective_vgprs is not None or self.vgprs is None:
            return
        if self.agprs == 0 or (gpu and gpu.agprs == "none"):
            self.effective_vgprs = self.vgprs
        elif gpu and self.agprs is not None:
            self.effective_vgprs = gpu.effective_vgprs(self.vgprs, self.agprs)

    def unknown_figures(self) -> list[str]:
        """Figures that should be there and are not. Some targets and compilers have no others."""
        values = _ESSENTIAL_VALUES[self.vendor](self)
        if None not in values:
            return []
        return [name for name, value in zip(_ESSENTIAL[self.vendor], values) if value is None]

    def to_record(self) -> dict[str, Any]:
        """What `Kernel(**record)` restores. It leaves out what belongs to the whole source."""
        return {
            name: value
            for name, value in vars(self).items()
            if value is not None and value != () and name not in ("label", "declarations")
        }


@dataclass(frozen=True)
class Origin:
    """What kernels were built from, how and when. `None` is unknown."""

    revision: str | None = None
    dirty: bool | None = None  # the checkout had changed or untracked files
    options: list[str] | None = None  # as on the command line
    date: str | None = None  # ISO 8601: when the run started, or when the file was written

    @property
    def has_sample(self) -> bool:
        """Whether `sample` was given, which is all that older runs and reports tell of that."""
        return any(option.startswith("--sample ") for option in self.options or ())


def date_text(seconds: float) -> str:
    """A time since the epoch, as ISO 8601 in UTC."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


@dataclass
class Evidence:
    """The kernels of one source. `gaps` say why some may be missing, which makes it incomplete."""

    kernels: list[Kernel] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    target: str | None = None
    subset: bool = False  # only chosen units were compiled
    compiler: str | None = None
    declarations: Declarations | None = None  # they name the kernels' template parameters
    origin: Origin = Origin()
    shard: Shard | None = None
    may_be_empty: bool = False  # it is all that a difference reaches on one side
    is_sample: bool = False  # the subset was chosen by chance, and not by the user
    arch: str | None = None  # what it was built or read for, even if it has no kernel
    is_unvouched: bool = False  # it could lack kernels without any sign of that

    @property
    def is_complete(self) -> bool:
        """No kernels at all are no answer, but a shard may well have none."""
        return bool(self.kernels or self.shard or self.may_be_empty) and not self.gaps

    @property
    def vendor(self) -> str:
        """Whose figures the kernels have: "amd" or "nvidia". A source never mixes the two."""
        return self.kernels[0].vendor if self.kernels else "amd"

    @property
    def archs(self) -> list[str]:
        """The architectures that the kernels name, sorted."""
        return sorted({kernel.arch for kernel in self.kernels if kernel.arch})


def kernel_digest(kernel: Kernel) -> str:
    """Equal for two AMD kernels with the same figures and instructions, whatever their names."""
    return repr([code_identity(kernel.code), *(getattr(kernel, name) for name in FIGURES["amd"])])
