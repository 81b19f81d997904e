"""The registry's way into the IR reader, which works on paths."""

from kernel_usage.model.kernel import Evidence
from kernel_usage.readers.input_file import InputFile
from kernel_usage.readers.ir import is_ir, read_ir
from kernel_usage.readers.request import ReadOptions


def read_bitcode(file: InputFile, options: ReadOptions) -> Evidence:
    """Replays LLVM bitcode through the back end."""
    return read_ir(file.path, options)


def read_ir_text(file: InputFile, options: ReadOptions) -> Evidence | None:
    """Replays LLVM IR in its text form through the back end."""
    return read_ir(file.path, options) if is_ir(file.start) else None
