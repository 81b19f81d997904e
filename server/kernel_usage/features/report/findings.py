"""What an expert would point out, worst first, each with its evidence and what to try."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import Any, Literal

from kernel_usage.features.occupancy.nvidia import MOST_REGISTERS
from kernel_usage.features.report.code_notes import spill_accesses
from kernel_usage.kernels.amd_occupancy import (
    explain_kernel,
    gpu_of,
    is_lds_counted_short,
    most_threads_if_too_few,
    occupancy_with,
    resident_workgroups,
)
from kernel_usage.kernels.overview import (
    CERTAIN_HAZARDS,
    POSSIBLE_HAZARDS,
    TOO_WIDE,
    badness,
    share_of_time,
)
from kernel_usage.kernels.stubs import without_stubs
from kernel_usage.model.code import (
    EARLY_CLOBBER,
    LDS_LOAD,
    LDS_RACE,
    NO_CODE,
    UNDETERMINED,
    WAIT_STATES,
    Code,
)
from kernel_usage.model.gpus import nvidia_gpu
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.words import plural
from kernel_usage.model.workgroups import LARGEST_WORKGROUP
from kernel_usage.parameters.names import wave_bound_of

Severity = Literal["serious", "warning", "note"]

_NEAR_CAPACITY = 0.9  # of the LDS or shared memory that one workgroup can have
_NEAR_CLIFF = 8  # VGPRs
_FEW_WAVES = 3
# CK's programs hold plain kernels to verify their results with, which nobody tunes.
_OF_A_REFERENCE = re.compile(r"^_ZN?(?:2ck|7ck_tile)?L?\d+(?:naive|reference)_")
_BUFFER_SCRATCH_GPUS = ("gfx6", "gfx7", "gfx8", "gfx90", "gfx9-generic", "gfx10")


def _by_memory_traffic(kernel: Kernel) -> tuple[Any, ...]:
    """Sorts the worst first: by scratch and spills, and among equals by their accesses."""
    code = kernel.code or NO_CODE
    return (
        -(kernel.scratch_size or kernel.stack_frame or 0),
        -(kernel.vgpr_spill or kernel.spill_stores or 0),
        -spill_accesses(code["spills_in_loops"]) - code["spills_in_loops"].get(UNDETERMINED, 0),
        -code["mix"].get("scratch", 0) - code["mix"].get("local", 0),
        badness(kernel),
    )


def _by_register_moves(figure: str, moves: str, kernel: Kernel) -> tuple[Any, ...]:
    """Sorts the worst first, for spills that stay in registers: by their moves in the main loop."""
    code = kernel.code or NO_CODE
    return (
        -code.get("spills_in_main_loop", {}).get(moves, 0),
        -getattr(kernel, figure),
        -code["spills_in_loops"].get(moves, 0),
        -code["spills"].get(moves, 0),
        badness(kernel),
    )


@dataclass(frozen=True)
class Rule:
    """One thing to point out. `kind` is public, and scripts match on it."""

    kind: str
    severity: Severity
    title: str
    evidence: Callable[[Kernel], str | None]  # None where the rule does not apply
    advice: str
    order: Callable[[Kernel], Any] = _by_memory_traffic  # the least is the worst


@dataclass(frozen=True)
class Finding:
    """A rule that applies, to how many kernels, and the worst of them."""

    rule: Rule
    count: int
    worst: Kernel
    time_share: float | None

    @property
    def advice(self) -> str:
        """The rule's, in the terms of the worst kernel."""
        text = self.rule.advice
        if self.rule.kind in HAZARD_KINDS:
            kinds = [one.get("kind") for one in hazard_examples(self.worst, self.rule.kind)]
            return _MEND_OTHER_HAZARDS.get(kinds[0] or "", text) if kinds else text
        if self.rule.kind == "spill_at_cap" and _has_no_bounds(self.worst):
            return _ADD_BOUNDS
        return text.format(bound=wave_bound_of(self.worst)) if "{" in text else text


def find(kernels: list[Kernel]) -> Iterator[Finding]:
    """The findings on kernels of one vendor, the gravest first."""
    if not kernels:
        return
    working = without_stubs(kernels)
    for rule in RULES[kernels[0].vendor]:
        if affected := list(filter(rule.evidence, working)):
            own = [kernel for kernel in affected if not _OF_A_REFERENCE.search(kernel.kernel)]
            worst = min(own or affected, key=rule.order)
            yield Finding(rule, len(affected), worst, share_of_time(affected))


def hazard_examples(kernel: Kernel, finding: str) -> list[dict[str, Any]]:
    """A few hazards for this kind of finding, each with its load and use. Certain ones first."""
    examples = kernel.code.get("hazards", ()) if kernel.code else ()
    wants_clobbers = finding == EARLY_CLOBBER
    return [one for one in examples if (one.get("kind") == EARLY_CLOBBER) == wants_clobbers]


def _races(kernel: Kernel) -> str | None:
    """The kind of finding for its loads in flight, if it has any. A report may lack examples."""
    if not kernel.hazards:
        return None
    if examples := hazard_examples(kernel, "hazard"):
        return "hazard" if examples[0]["certain"] else "possible_hazard"
    if hazard_examples(kernel, EARLY_CLOBBER):
        return None
    return "hazard" if kernel.certain_hazards else "possible_hazard"


def _early_clobber(kernel: Kernel) -> str | None:
    for one in hazard_examples(kernel, EARLY_CLOBBER)[:1]:
        verb = "overwrites" if one["certain"] else "seems to overwrite"
        where = f" at {one['load_line']}" if "load_line" in one else ""
        spoilt = f"the input in {one['registers']} before '{one['use']}' reads it"
        return f"'{one['load']}'{where} {verb} {spoilt}"
    return None


def _certain_hazards(kernel: Kernel) -> str | None:
    if _races(kernel) != "hazard" or not kernel.certain_hazards:
        return None
    others = (kernel.hazards or 0) - kernel.certain_hazards
    perhaps = f", and possibly {others} more" if others > 0 else ""
    return f"{plural(kernel.certain_hazards, 'register')}{perhaps}{_first_hazard(kernel)}"


def _possible_hazards(kernel: Kernel) -> str | None:
    if _races(kernel) != "possible_hazard" or not kernel.hazards:
        return None
    return f"{plural(kernel.hazards, 'register')}{_first_hazard(kernel)}"


def _first_hazard(kernel: Kernel) -> str:
    for one in hazard_examples(kernel, "hazard")[:1]:
        tense = "is" if one["certain"] else "may be"
        meeting = f"'{one['use']}' while '{one['load']}' {tense} in flight"
        if one.get("kind") == LDS_RACE:
            verb = "races" if one["certain"] else "may race"
            return f"; '{one['use']}' {verb} with another wave's '{one['load']}'"
        return f"; {one['registers']} is {one['action']} by {meeting}"
    return ""


class _SpillCause(Enum):
    FULL_FILE = auto()  # the kernel has all the registers that a wave can have
    CAP = auto()  # launch bounds hold it below that
    INTO_AGPRS = auto()  # the values never reach memory
    UNKNOWN = auto()


def _amd_spill_cause(kernel: Kernel) -> _SpillCause:
    gpu, used = gpu_of(kernel), kernel.effective_vgprs
    if kernel.scratch_size == 0 and kernel.agprs:
        return _SpillCause.INTO_AGPRS
    if gpu is None or used is None:
        return _SpillCause.UNKNOWN
    # A kernel with over half of a unified file runs one wave, so no bound is holding it back.
    is_alone = gpu.agprs == "unified" and used > gpu.vgpr_file // 2
    return _SpillCause.FULL_FILE if is_alone or used >= gpu.vgprs_per_wave else _SpillCause.CAP


def _has_no_bounds(kernel: Kernel) -> bool:
    """Bounds that state the default look the same, and so does a bound on the waves alone."""
    gpu, used = gpu_of(kernel), kernel.effective_vgprs
    if kernel.workgroup_size != LARGEST_WORKGROUP or gpu is None or used is None:
        return False
    return gpu.waves_by_vgprs(used) * gpu.simds * gpu.wave_size < 2 * LARGEST_WORKGROUP


def _amd_spills(cause: _SpillCause, kernel: Kernel) -> str | None:
    if not kernel.vgpr_spill or _amd_spill_cause(kernel) is not cause:
        return None
    parts = [f"{kernel.vgpr_spill} spills"]
    if kernel.scratch_size is not None:
        parts.append(f"{kernel.scratch_size} B scratch")
    gpu = gpu_of(kernel)
    if gpu and kernel.effective_vgprs is not None:
        parts.append(f"{kernel.effective_vgprs} of {gpu.vgprs_per_wave} registers")
    if kernel.code and cause is not _SpillCause.INTO_AGPRS:
        parts.append(_spills_in_loops(kernel.code))
    return ", ".join(parts)


def _spills_in_loops(code: Code) -> str:
    in_loops = spill_accesses(code["spills_in_loops"])
    if perhaps := code["spills_in_loops"].get(UNDETERMINED):
        return f"{in_loops + perhaps} scratch accesses in loops, of which the spills are unknown"
    if not spill_accesses(code["spills"]) and UNDETERMINED not in code["spills"]:
        return "spill accesses unknown"
    if "spills_in_main_loop" in code:
        return f"{spill_accesses(code['spills_in_main_loop'])} spill accesses in the main loop"
    return f"{in_loops} spill accesses in loops"


def _sgpr_spills(kernel: Kernel) -> str | None:
    in_main_loop = (kernel.code or NO_CODE).get("spills_in_main_loop")
    if not kernel.sgpr_spill or in_main_loop is None:
        return f"{kernel.sgpr_spill} spills" if kernel.sgpr_spill else None
    moves = in_main_loop.get("lane_moves", 0)
    return f"{kernel.sgpr_spill} spills, {moves} lane moves in the main loop"


def _bank_conflict(kernel: Kernel) -> str | None:
    return f"{kernel.bank_conflict} ways" if (kernel.bank_conflict or 0) > 1 else None


def _nvidia_spills(cause: _SpillCause, kernel: Kernel) -> str | None:
    if not kernel.spill_stores:
        return None
    traffic = f"{kernel.spill_stores} B stored, {kernel.spill_loads} B loaded"
    if kernel.registers is None:
        return traffic if cause is _SpillCause.UNKNOWN else None
    is_full = kernel.registers >= MOST_REGISTERS - 1
    own_cause = _SpillCause.FULL_FILE if is_full else _SpillCause.CAP
    return f"{traffic}, {kernel.registers} registers" if cause is own_cause else None


def _has_scratch_without_spills(kernel: Kernel) -> bool:
    return bool(kernel.scratch_size) and kernel.vgpr_spill == 0 and not kernel.dynamic_stack


def _is_scratch_unused(kernel: Kernel) -> bool:
    """Older GPUs reach scratch with buffer instructions, which the mix may count as global."""
    if kernel.code is None or kernel.code["mix"].get("scratch"):
        return False
    uses_buffers = kernel.arch is None or kernel.arch.startswith(_BUFFER_SCRATCH_GPUS)
    return not (uses_buffers and kernel.code["mix"].get("global"))


def _private_arrays(kernel: Kernel) -> str | None:
    if not _has_scratch_without_spills(kernel) or _is_scratch_unused(kernel):
        return None
    accesses = kernel.code["mix"].get("scratch") if kernel.code else None
    where = f" in {accesses} instructions" if accesses else ""
    return f"{kernel.scratch_size} B scratch{where}, no VGPR spills"


def _idle_scratch(kernel: Kernel) -> str | None:
    is_idle = _has_scratch_without_spills(kernel) and _is_scratch_unused(kernel)
    return f"{kernel.scratch_size} B scratch" if is_idle else None


def _unexplained_scratch(kernel: Kernel) -> str | None:
    is_unexplained = kernel.scratch_size and kernel.vgpr_spill is None
    return f"{kernel.scratch_size} B scratch, spills unknown" if is_unexplained else None


def _stack_without_spills(kernel: Kernel) -> str | None:
    return f"{kernel.stack_frame} B" if kernel.stack_frame and kernel.spill_stores == 0 else None


def _unexplained_stack(kernel: Kernel) -> str | None:
    is_unexplained = kernel.stack_frame and kernel.spill_stores is None
    return f"{kernel.stack_frame} B, spills unknown" if is_unexplained else None


def _near_capacity(used: int | None, capacity: int) -> str | None:
    is_near = used and used >= _NEAR_CAPACITY * capacity
    return f"{used:,} of {capacity:,} B" if is_near else None


def _lds_near_capacity(kernel: Kernel) -> str | None:
    gpu = gpu_of(kernel) if kernel.lds_size else None
    return _near_capacity(kernel.lds_size, gpu.lds_per_workgroup) if gpu else None


def _shared_near_capacity(kernel: Kernel) -> str | None:
    gpu = nvidia_gpu(kernel.arch)
    return _near_capacity(kernel.shared_memory, gpu.shared_per_block) if gpu else None


def _cannot_launch(kernel: Kernel) -> str | None:
    most, size, used = (
        most_threads_if_too_few(kernel),
        kernel.workgroup_size,
        kernel.effective_vgprs,
    )
    if not most:
        return None
    return f"it is declared for {size:,} threads, but {used} registers allow only {most:,}"


def _lds_rounded_up(kernel: Kernel) -> str | None:
    explained = explain_kernel(kernel) if is_lds_counted_short(kernel) else None
    return (
        f"the compiler reports {kernel.occupancy}, but {explained.next_wave}" if explained else None
    )


def _arrays_in_lds(kernel: Kernel) -> str | None:
    threads = kernel.workgroup_size
    if not (kernel.code and kernel.code.get("has_arrays_in_lds") and threads and kernel.lds_size):
        return None
    return f"{kernel.lds_size:,} B: {kernel.lds_size // threads} B for each of {threads:,} threads"


def _fewer_waves_at_launch(kernel: Kernel) -> str | None:
    threads = math.prod(kernel.workgroup) if kernel.workgroup else None
    added = (kernel.code or NO_CODE).get("launch", {}).get("dynamic_lds", 0)
    is_news = threads != kernel.workgroup_size or added
    waves = occupancy_with(kernel, threads, added) if threads and is_news else None
    if waves is None or kernel.occupancy is None or waves >= kernel.occupancy:
        return None
    launch = f"{threads:,} threads" + (f" and {added:,} B of dynamic LDS" if added else "")
    return f"the compiler reports {kernel.occupancy}, but {launch} give {waves}"


def _dynamic_lds(kernel: Kernel) -> str | None:
    is_left_out = kernel.dynamic_lds and kernel.dynamic_lds_bytes is None
    is_left_out = is_left_out and "launch" not in (kernel.code or NO_CODE)
    return f"{kernel.lds_size or 0:,} B are declared" if is_left_out else None


def _just_over_cliff(kernel: Kernel) -> str | None:
    gpu, waves = gpu_of(kernel), kernel.occupancy
    # From half the maximum up, one more wave hides little more latency.
    if not gpu or not waves or waves > gpu.max_waves // 2 or kernel.vgpr_spill:
        return None
    excess = (kernel.effective_vgprs or 0) - gpu.vgprs_for_waves(waves + 1)
    if not 0 < excess <= _NEAR_CLIFF:
        return None
    explained = explain_kernel(kernel)
    if explained is None or explained.limiters != ["vgprs"]:
        return None
    size = kernel.workgroup_size
    if size and resident_workgroups(gpu, waves + 1, size) == resident_workgroups(gpu, waves, size):
        return None
    return f"{kernel.effective_vgprs} effective VGPRs; {explained.next_wave}"


def _low_occupancy(kernel: Kernel) -> str | None:
    if not kernel.occupancy or kernel.occupancy >= _FEW_WAVES:
        return None
    matrix = f", {kernel.code['mix'].get('matrix', 0)} matrix instructions" if kernel.code else ""
    return f"occupancy {kernel.occupancy}{matrix}"


_DYNAMIC_STACK = Rule(
    "dynamic_stack",
    "serious",
    "a dynamic stack",
    lambda kernel: "stack size unknown at compile time" if kernel.dynamic_stack else None,
    "It can overflow at run time. Remove the recursion, indirect call or alloca.",
)
_MEND_OTHER_HAZARDS = {
    LDS_LOAD: "The read may find what was in LDS before the load. Wait for the load first, and "
    "before the barrier if other waves read what it loads.",
    LDS_RACE: "Different waves touch the same bytes of LDS, and nothing orders them. Put a barrier "
    "between the two, and wait for the first before that barrier, as block_sync_lds() does. "
    "`emulate` shows whether it happens in a real launch.",
    WAIT_STATES: "The hardware does not wait for a matrix result, and the compiler does not look "
    "into inline assembly. Use the builtin, or put in the s_nop.",
}
_MEND_HAZARD = (
    "Load with a builtin, which the compiler waits for, or wait before the use. If the use is a "
    "spill or a copy, it also helps to hold fewer registers between the load and its wait."
)
HAZARD_KINDS = ("hazard", "possible_hazard", EARLY_CLOBBER)
_ADD_BOUNDS = (
    "With no launch bounds, the compiler allows for 1,024 threads and caps the registers for that. "
    "If it is launched with fewer, say so with __launch_bounds__."
)
_AT_CAP = "spills at a register cap"
_FULL = "spills from a full register file"
_SHRINK = "No bound can give more: shrink the tile per thread, the unrolling or the prefetch depth."
_PRIVATE = "An array or struct lives in memory. Index it with constants, and inline calls."
_SPILLS_OR_ARRAY = "It holds spills or a private array. The compiler's log tells which."

RULES = {
    "amd": (
        Rule(
            "hazard",
            "serious",
            CERTAIN_HAZARDS,
            _certain_hazards,
            "The compiler does not wait for a load in inline assembly, so the use races with it. "
            f"{_MEND_HAZARD}",
            lambda kernel: -(kernel.certain_hazards or 0),
        ),
        Rule(
            "possible_hazard",
            "serious",
            POSSIBLE_HAZARDS,
            _possible_hazards,
            "If that can happen at run time, the results are wrong: test this kernel on a GPU. "
            f"{_MEND_HAZARD}",
            lambda kernel: -(kernel.hazards or 0),
        ),
        Rule(
            EARLY_CLOBBER,
            "serious",
            "inline assembly that overwrites its own input",
            _early_clobber,
            "The results are then wrong. An output that is written before the last input is read "
            'needs an early clobber: write "=&v" for "=v", and "+&v" for "+v".',
            badness,
        ),
        Rule(
            "cannot_launch",
            "serious",
            TOO_WIDE,
            _cannot_launch,
            "A launch of that size fails. Launch smaller workgroups, or state the size in "
            "__launch_bounds__ and compile again.",
        ),
        _DYNAMIC_STACK,
        Rule(
            "spill_full_file",
            "serious",
            _FULL,
            partial(_amd_spills, _SpillCause.FULL_FILE),
            _SHRINK,
        ),
        Rule(
            "spill_at_cap",
            "serious",
            _AT_CAP,
            partial(_amd_spills, _SpillCause.CAP),
            "Launch bounds cap its registers. Ask for fewer waves ({bound}) or a smaller "
            "workgroup, and time both.",
        ),
        Rule(
            "spill",
            "serious",
            "VGPR spills",
            partial(_amd_spills, _SpillCause.UNKNOWN),
            "Give `arch` to learn why.",
        ),
        Rule(
            "loop_spills",
            "warning",
            "spills in the main loop",
            lambda kernel: (
                plural(kernel.loop_spills, "instruction") if kernel.loop_spills else None
            ),
            "These are paid in every iteration, so cure these kernels first.",
            lambda kernel: -(kernel.loop_spills or 0),
        ),
        Rule(
            "bank_conflict",
            "warning",
            "LDS bank conflicts",
            _bank_conflict,
            "inspect_kernel names the access, and the padding that would cure it.",
            lambda kernel: -(kernel.bank_conflict or 0),
        ),
        Rule("private_arrays", "warning", "scratch but no spills", _private_arrays, _PRIVATE),
        Rule(
            "unexplained_scratch",
            "warning",
            "scratch of unknown cause",
            _unexplained_scratch,
            _SPILLS_OR_ARRAY,
        ),
        Rule(
            "lds_near_capacity",
            "warning",
            "LDS near capacity",
            _lds_near_capacity,
            "Padding or a larger tile will not fit. lds_budget gives the largest K.",
            lambda kernel: -(kernel.lds_size or 0),
        ),
        Rule(
            "lds_granule",
            "warning",
            "fewer waves than the compiler reports",
            _lds_rounded_up,
            "The hardware rounds LDS up to a granule, which clang 22 and earlier do not count.",
            badness,
        ),
        Rule(
            "launch_occupancy",
            "warning",
            "fewer waves at that launch than the compiler reports",
            _fewer_waves_at_launch,
            "The compiler assumes the best workgroup that the launch bounds allow, and no dynamic "
            "LDS. State the real size in __launch_bounds__, or launch larger workgroups.",
            badness,
        ),
        Rule(
            "arrays_in_lds",
            "warning",
            "a private array in LDS",
            _arrays_in_lds,
            "The compiler has moved it there, with a copy for each thread that the launch bounds "
            "allow. A smaller launch gets fewer waves than reported: state its size in "
            "__launch_bounds__, and the LDS shrinks.",
            lambda kernel: -(kernel.lds_size or 0),
        ),
        Rule(
            "sgpr_spill",
            "warning",
            "SGPR spills",
            _sgpr_spills,
            "They go to VGPR lanes, and each move costs a vector instruction. Where those lie in "
            "the main loop, keep fewer strides, conditions and arguments live across it.",
            partial(_by_register_moves, "sgpr_spill", "lane_moves"),
        ),
        Rule(
            "spill_to_agprs",
            "note",
            "spills that stay in AGPRs",
            partial(_amd_spills, _SpillCause.INTO_AGPRS),
            "They cost register moves and no memory. Act only if they lie in the main loop.",
            partial(_by_register_moves, "vgpr_spill", "agpr_moves"),
        ),
        Rule(
            "dynamic_lds",
            "note",
            "LDS that is added at launch",
            _dynamic_lds,
            "Occupancy and headroom leave it out. Give its size to `occupancy` as `dynamic_lds`.",
            badness,
        ),
        Rule(
            "over_cliff",
            "note",
            "VGPRs just over an occupancy cliff",
            _just_over_cliff,
            "Try a launch bound of one more wave; keep it if nothing spills and it runs faster.",
            lambda kernel: kernel.occupancy,
        ),
        Rule(
            "low_occupancy",
            "note",
            "fewer than 3 waves",
            _low_occupancy,
            "That can be right if it is matrix-heavy. Act only if a profile shows exposed latency.",
            lambda kernel: (bool(kernel.code and kernel.code["matrix"]), kernel.occupancy),
        ),
        Rule(
            "idle_scratch",
            "note",
            "scratch that no instruction uses",
            _idle_scratch,
            "It is reserved at launch, but causes no memory traffic.",
        ),
    ),
    "nvidia": (
        _DYNAMIC_STACK,
        Rule(
            "spill_full_file",
            "serious",
            _FULL,
            partial(_nvidia_spills, _SpillCause.FULL_FILE),
            _SHRINK,
        ),
        Rule(
            "spill_at_cap",
            "serious",
            _AT_CAP,
            partial(_nvidia_spills, _SpillCause.CAP),
            "Relax __launch_bounds__ or -maxrregcount, and time both.",
        ),
        Rule(
            "spill",
            "serious",
            "register spills",
            partial(_nvidia_spills, _SpillCause.UNKNOWN),
            "Build with -Xptxas -v to learn why.",
        ),
        Rule(
            "private_arrays",
            "warning",
            "a stack frame but no spills",
            _stack_without_spills,
            _PRIVATE,
        ),
        Rule(
            "unexplained_scratch",
            "warning",
            "a stack frame of unknown cause",
            _unexplained_stack,
            _SPILLS_OR_ARRAY,
        ),
        Rule(
            "shared_near_capacity",
            "warning",
            "shared memory near capacity",
            _shared_near_capacity,
            "A larger tile will not fit.",
        ),
    ),
}
