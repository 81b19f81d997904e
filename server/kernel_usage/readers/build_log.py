"""Reads a build log, with LLVM's remarks or with the lines of NVIDIA's ptxas and nvlink."""

from collections.abc import Iterator

from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Evidence
from kernel_usage.parse.logs.remarks import arch_in_log_name, parse_remarks
from kernel_usage.readers.input_file import InputFile
from kernel_usage.readers.ptxas_log import PtxasLog
from kernel_usage.readers.request import ReadOptions


def read_log(file: InputFile, options: ReadOptions) -> Evidence:
    """Both vendors' parsers see the log in one pass, since it may be gigabytes long."""
    wants_nvidia = (options.arch or "").startswith("sm_")
    ptxas = PtxasLog(options.arch if wants_nvidia else None)

    def pieces_shown_to_ptxas() -> Iterator[str]:
        for piece in file.pieces():
            ptxas.read(piece)
            yield piece

    amd_arch = None if wants_nvidia else options.arch or arch_in_log_name(file.path.name)
    amd = parse_remarks(pieces_shown_to_ptxas(), amd_arch)
    nvidia = ptxas.finish()
    if amd.kernels and nvidia.kernels and options.arch is None:
        raise UsageError("The log has AMD and NVIDIA kernels. Give `arch` to pick one kind.")
    if nvidia.kernels and (wants_nvidia or not amd.kernels):
        nvidia.gaps += amd.gaps  # the remark parser also notices a failed or partial build
        nvidia.is_unvouched = amd.is_unvouched
        return options.narrow(nvidia)
    # With `arch`, narrowing would name the kernels of a log for several GPUs, which stay unnamed.
    return options.narrow(amd) if wants_nvidia else amd
