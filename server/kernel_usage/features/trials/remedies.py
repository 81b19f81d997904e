"""What `remedies` tries on a kernel, and what counts as a cure."""

from collections.abc import Sequence
from typing import Literal

from kernel_usage.building.kernel_compiler import KernelCompiler
from kernel_usage.features.inspect.line_tables import with_line_tables
from kernel_usage.features.inspect.pressure import highest_curve, why_not_countable
from kernel_usage.features.inspect.private_memory import accesses_of, sites_of
from kernel_usage.features.report.code_notes import spill_accesses
from kernel_usage.kernels.kernel_code import NO_LINE
from kernel_usage.kernels.loop_bounds import main_loop_of
from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Kernel
from kernel_usage.parameters.remedies import Settings, faster_candidates, lds_paddings, remedies_for
from kernel_usage.parameters.text_remedies import KernelText, TextRemedy
from kernel_usage.runs.jobs import Job

Aim = Literal["spills", "speed", "conflicts"]

CONDITIONS: dict[Aim, str] = {
    "spills": "vgpr_spill == 0",
    "speed": "vgpr_spill == 0",
    "conflicts": "bank_conflict == 1 and vgpr_spill == 0",
}
_LINES_TAKEN = 3


def aim_for(kernel: Kernel, where: str | None) -> Aim:
    """Spills come first. A condition on conflicts asks for their cure."""
    loop = main_loop_of(kernel)
    has_conflicts = (kernel.bank_conflict or 0) > 1
    if has_conflicts and "bank_conflict" in (where or ""):
        return "conflicts"
    if kernel.vgpr_spill:
        return "spills"
    if loop and loop["matrix_cycles"] and not where and faster_candidates(kernel):
        return "speed"
    if not where and not has_conflicts:
        raise UsageError(
            f"No remedy is called for: {kernel.label} has no VGPR spills, no known bank conflict, "
            "and no tile to change for speed. For another aim give `where`, as 'occupancy >= 4'."
        )
    return "spills" if where else "conflicts"


def settings_for(aim: Aim, kernel: Kernel, holders: Sequence[str]) -> list[Settings]:
    """`holders` are the texts of the lines that hold most registers, if those are known."""
    if aim == "spills":
        return remedies_for(kernel, holders)
    return faster_candidates(kernel) if aim == "speed" else lds_paddings(kernel)


def text_remedies(
    job: Job, aim: Aim, kernel: Kernel, compiler: KernelCompiler, has_settings: bool
) -> list[TextRemedy]:
    """To find the loop that holds the registers takes a compile, so parameters come first."""
    text = KernelText(kernel, compiler.sources[kernel.unit or ""])
    paddings = [*text.lds_paddings()] if (kernel.bank_conflict or 0) > 1 else []
    if aim != "spills":
        return paddings
    lines = [] if has_settings or not kernel.vgpr_spill else _lines_of(job, kernel, compiler)
    return [*([] if has_settings else text.launch_bounds()), *text.less_unrolling(lines)]


def why_no_cure(before: Kernel, after: Kernel) -> str | None:
    """An array that a loop indexes at run time goes to scratch, though nothing then spills."""
    if after.scratch_size and _variable_accesses(after) and not _variable_accesses(before):
        return f"It is no cure: a variable now lies in {after.scratch_size} B of scratch."
    return None


def _variable_accesses(kernel: Kernel) -> int:
    code = kernel.code
    return max(code["mix"].get("scratch", 0) - spill_accesses(code["spills"]), 0) if code else 0


def _lines_of(job: Job, kernel: Kernel, compiler: KernelCompiler) -> list[str]:
    """The lines that hold most values at the peak, and then those where most are spilled."""
    compiled = with_line_tables(job, compiler)
    again = compiled.counterpart(kernel)
    functions = compiled.code_of(again)
    holdings = [] if why_not_countable(functions) else highest_curve(functions).holdings()
    holders = [one.location for one in sorted(holdings, key=lambda one: -one.values)]
    spills = [site.line for site in sites_of(accesses_of(again, functions), ("vgpr", "agpr"))]
    return [line for line in (*holders[:_LINES_TAKEN], *spills[:_LINES_TAKEN]) if line != NO_LINE]
