"""Reads the kernel dispatches and statistics in the CSV of rocprof, rocprofv2 and rocprofv3.

The profiler takes its figures from the kernel descriptor and the dispatch, so they are what the
hardware allocated: registers and LDS are rounded up, and spills are not known.
"""

import re
from collections import defaultdict
from math import prod

from kernel_usage.model.gpus import amd_gpu
from kernel_usage.model.kernel import Evidence, Kernel
from kernel_usage.model.symbols import without_descriptor_suffix
from kernel_usage.readers.input_file import InputFile
from kernel_usage.readers.request import NoKernelsError, ReadOptions
from kernel_usage.readers.tables import Row, find_table, not_a_whole_row
from kernel_usage.readers.times import NAMES_ONLY, Total, with_times

Dispatches = list[tuple[Row, str | None, Total]]  # of one kernel: its figures, GPU and time

# Each figure's headings, in the profiler's three versions.
_NAME = ("kernelname", "kernel_name")
_VGPRS = ("arch_vgpr", "vgpr_count")
_OLD_VGPRS = "vgpr"
_AGPRS = ("accum_vgpr", "accum_vgpr_count")
_SGPRS = ("sgpr", "sgpr_count")
_LDS = ("lds", "lds_per_workgroup", "lds_block_size", "group_segment_size")
_SCRATCH = ("scr", "scratch_per_workitem", "scratch_size", "private_segment_size")
_WORKGROUP = ("wgr", "workgroup_size", "workgroup_size_x", "workgroup_size_y", "workgroup_size_z")
_WAVE = "wave_size"
_COLUMNS = (*_NAME, *_VGPRS, _OLD_VGPRS, *_AGPRS, *_SGPRS, *_LDS, *_SCRATCH, *_WORKGROUP, _WAVE)

_START, _END = ("start_timestamp", "beginns"), ("end_timestamp", "endns")
_STATISTICS = ("name", "calls", "totaldurationns")
_NO_KERNEL = re.compile(r"hip[A-Z]|__hip|hsa_|nccl[A-Z]\w+$|[A-Z_]+$")

_ROUNDED = ("vgprs", "agprs", "effective_vgprs", "total_sgprs", "lds_size")
_NOTE = (
    "A profile lists only the kernels that ran, with registers and LDS rounded up as the hardware "
    "allocates them, and without spills. For the exact figures, give it to analyze, or give the "
    "binary."
)
_DOUBTFUL_VGPRS = (
    "This rocprof counts VGPRs in steps of 4, which gives half the true number on GPUs that count "
    "in steps of 8. They are left unknown; give the binary."
)


def read_rocprof_csv(file: InputFile, options: ReadOptions) -> Evidence | None:
    """One kernel for all the dispatches that have the same name and figures."""
    table = find_table(file, lambda headings: not headings.isdisjoint(_NAME))
    if table is None:
        return None
    if {*table.headings}.isdisjoint((*_LDS, *_VGPRS, _OLD_VGPRS)):
        if table.lines_above:
            return None  # a program's own table, somewhere in a log
        raise NoKernelsError(
            "It is a table of kernels without their resources. Give rocprof's kernel trace or "
            "counter CSV, or the program itself."
        )
    columns = [name for name in table.headings if name in _COLUMNS]
    rows: dict[tuple[str, ...], Row] = {}
    totals: dict[tuple[str, ...], Total] = defaultdict(Total)
    last = None
    for row in table.rows(columns):
        key = tuple(row.cells[name] for name in columns)
        rows[key], times = row, (row.text(*_START), row.text(*_END))
        # A table of counters has a row for each counter of a dispatch.
        if (key, times) != last:
            is_exact = all(map(str.isdecimal, times))  # a spreadsheet rounds such long numbers
            totals[key].add((int(times[1]) - int(times[0])) / 1000 if is_exact else None)
        last = key, times
    return dispatched_kernels([(row, options.arch, totals[key]) for key, row in rows.items()])


def read_kernel_statistics(file: InputFile, options: ReadOptions) -> Evidence | None:
    """`kernel_stats.csv`, which has a row of totals for each name."""
    table = find_table(file, lambda headings: headings >= {*_STATISTICS})
    if table is None:
        return None
    totals = []
    for row in table.rows(_STATISTICS):
        calls, nanoseconds = (row.number(name, may_be_large=True) for name in _STATISTICS[1:])
        if not row.text("name") or calls is None or nanoseconds is None:
            raise not_a_whole_row(row.line)
        name = without_descriptor_suffix(row.text("name"))
        totals.append((Kernel(name), Total(nanoseconds / 1000, calls)))
    if all(_NO_KERNEL.match(kernel.kernel) for kernel, _ in totals):
        raise NoKernelsError("These are statistics, but not of kernels. Give kernel_stats.csv.")
    return Evidence(with_times(totals), notes=[NAMES_ONLY])


def dispatched_kernels(dispatches: Dispatches) -> Evidence:
    kernels = with_times((_kernel_of(row, arch), total) for row, arch, total in dispatches)
    evidence = Evidence(kernels, notes=[_NOTE])
    # One program wrote all the rows, so one halved count shows that all are.
    if any(_counts_in_halves(row, arch) for row, arch, _ in dispatches):
        evidence.notes.append(_DOUBTFUL_VGPRS)
        for kernel in evidence.kernels:
            kernel.vgprs = kernel.agprs = kernel.effective_vgprs = None
    for kernel in evidence.kernels:
        kernel.settle_effective_vgprs()
        kernel.approximate = tuple(name for name in _ROUNDED if getattr(kernel, name))
    return evidence


def _kernel_of(row: Row, arch: str | None) -> Kernel:
    name = without_descriptor_suffix(row.text(*_NAME))
    if not name:
        raise not_a_whole_row(row.line)
    kernel = Kernel(name, arch=arch, wavefront_size=row.number(_WAVE))
    kernel.lds_size = row.number(*_LDS, may_be_large=True)
    kernel.scratch_size = row.number(*_SCRATCH, may_be_large=True)
    sizes = [row.number(heading, may_be_large=True) for heading in _WORKGROUP]
    kernel.workgroup_size = prod(filter(None, sizes)) if any(sizes) else None
    gpu = amd_gpu(arch)
    if gpu is None or gpu.sgprs_limit_waves:  # from gfx10 on, the column always says 128
        kernel.total_sgprs = row.number(*_SGPRS)
    kernel.vgprs, kernel.agprs = row.number(*_VGPRS, _OLD_VGPRS), row.number(*_AGPRS)
    if row.number(*_VGPRS) is None:
        kernel.effective_vgprs = kernel.vgprs
    return kernel


def _counts_in_halves(row: Row, arch: str | None) -> bool:
    gpu, vgprs = amd_gpu(arch), row.number(*_VGPRS)
    if vgprs is None:
        # Early versions have one column, which is the descriptor's count of blocks times 4.
        return row.number(_OLD_VGPRS) is not None and not (gpu and gpu.vgpr_granule == 4)
    # A version that does not know the GPU does the same, which a sum that is no block betrays.
    total = vgprs + (row.number(*_AGPRS) or 0)
    return bool(gpu and gpu.agprs == "unified" and total % gpu.vgpr_granule)
