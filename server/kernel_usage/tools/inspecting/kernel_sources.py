"""Gets an AMD kernel's code without compiling: from its listing, or else from its binary."""

from kernel_usage.analysis.kernel_code import FunctionCode
from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Kernel
from kernel_usage.readers.amd_assembly import assembled_size
from kernel_usage.readers.request import ReadOptions
from kernel_usage.tools.inspecting.disassembling import disassembled
from kernel_usage.tools.inspecting.source_text import SourceText
from kernel_usage.tools.shared.arguments import SourceOptions
from kernel_usage.tools.shared.listings import kept_code, kept_listing
from kernel_usage.tools.shared.sources import Loaded

NO_LINES = (
    "`source_lines` needs the run_id of a build, or AMD assembly or a binary with line tables "
    "(-gline-tables-only)."
)


def code_at_hand(
    kernel: Kernel, source: str, loaded: Loaded, reading: SourceOptions, with_lines: bool = False
) -> tuple[list[FunctionCode], SourceText]:
    """No functions if the source has only figures, as a log does."""
    if kernel.vendor != "amd":
        return [], SourceText()
    if kernel.code is None:
        return [] if loaded.run else disassembled(kernel, source, reading, with_lines), SourceText()
    listing = kept_listing(kernel, loaded.run.container if loaded.run else None)
    if not loaded.run:
        options = ReadOptions(kernel.arch, reading.compiler)
        kernel.code["bytes"] = assembled_size(kernel, listing, options) or kernel.code.get("bytes")
    return kept_code(kernel, listing), SourceText.of_listing(listing)


def code_with_lines(
    kernel: Kernel, source: str, loaded: Loaded, reading: SourceOptions
) -> tuple[list[FunctionCode], SourceText]:
    """The same, for a source that must have line tables already."""
    functions, sources = code_at_hand(kernel, source, loaded, reading, with_lines=True)
    if not any(code.has_lines for code in functions):
        raise UsageError(NO_LINES)
    return functions, sources
