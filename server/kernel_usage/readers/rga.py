"""Reads the statistics that Radeon GPU Analyzer writes with `--analysis`."""

import re
from math import prod

from kernel_usage.model.kernel import Evidence, Kernel
from kernel_usage.parse.amd.code_object import arch_of_target
from kernel_usage.readers.input_file import InputFile
from kernel_usage.readers.request import ReadOptions
from kernel_usage.readers.tables import Row, find_table, not_a_whole_row

_COUNTS = {
    "used_vgprs": "vgprs",
    "used_sgprs": "total_sgprs",
    "vgpr_spills": "vgpr_spill",
    "sgpr_spills": "sgpr_spill",
}
_SIZES = {"used_lds_bytes": "lds_size", "scratch_mem": "scratch_size"}
_DIMENSIONS = tuple(f"cl_workgroup_{axis}_dimension" for axis in "xyz")


def read_rga_statistics(file: InputFile, options: ReadOptions) -> Evidence | None:
    """One kernel for each row. The file names no kernel, so its own name stands in."""
    table = find_table(file, lambda headings: {"device", "used_vgprs"} <= headings)
    if table is None:
        return None
    name = re.sub(r"^gfx\w+?_", "", file.path.stem)  # RGA puts the GPU before the name
    kernels: list[Kernel] = []
    for row in table.rows(["device", *_COUNTS, *_SIZES]):
        kernel = _kernel_of(row, name)
        if kernels and kernels[0].arch and not kernel.arch:  # such as a row of totals
            raise not_a_whole_row(row.line)
        kernels.append(kernel)
    note = "Radeon GPU Analyzer's statistics name no kernel, so the file's name is used."
    return Evidence(kernels, notes=[note])


def _kernel_of(row: Row, name: str) -> Kernel:
    if row.number("used_vgprs") is None:
        raise not_a_whole_row(row.line)
    kernel = Kernel(name, arch=arch_of_target(row.text("device").lower()))
    for heading, figure in (_COUNTS | _SIZES).items():
        setattr(kernel, figure, row.number(heading, may_be_large=heading in _SIZES))
    # In the columns on the launch, RGA writes 0 or N/A for what it does not know.
    kernel.wavefront_size = row.number("wavefront_size") or None
    threads = prod(row.number(heading, may_be_large=True) or 0 for heading in _DIMENSIONS)
    threads = threads or row.number("threads_per_workgroup", may_be_large=True) or 0
    kernel.workgroup_size = threads or None
    return kernel
