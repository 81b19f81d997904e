"""Gives each hazard of a kernel the source lines of its load and of its use."""

from kernel_usage.analysis.findings import hazard_examples
from kernel_usage.analysis.kernel_code import FunctionCode
from kernel_usage.model.kernel import Kernel
from kernel_usage.tools.shared.kernel_rows import HazardRow


def hazards_with_lines(kernel: Kernel, functions: list[FunctionCode]) -> list[HazardRow]:
    """`functions` are from the compile that gave `kernel`, so their instructions' numbers agree."""
    by_symbol = {code.symbol: code for code in functions}
    rows = [HazardRow.model_validate(one, extra="ignore") for one in hazard_examples(kernel)]
    for row in rows:
        if code := by_symbol.get(row.callee or kernel.kernel):
            row.load_line, row.use_line = code.line_near(row.load_at), code.line_near(row.use_at)
    return rows
