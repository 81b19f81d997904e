"""Gives each hazard of a kernel the source lines of its load and of its use."""

from kernel_usage.analysis.kernel_code import FunctionCode
from kernel_usage.model.kernel import Kernel
from kernel_usage.tools.shared.kernel_rows import HazardRow, hazard_rows


def hazards_with_lines(kernel: Kernel, functions: list[FunctionCode]) -> list[HazardRow]:
    """`functions` are from the compile that gave `kernel`, so their instructions' numbers agree."""
    by_symbol = {code.symbol: code for code in functions}
    rows = hazard_rows(kernel, "hazard")
    for row in rows:
        if code := by_symbol.get(row.callee or kernel.kernel):
            row.load_line, row.use_line = code.line_near(row.load_at), code.line_near(row.use_at)
    return rows
