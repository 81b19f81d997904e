"""Reads Nsight Compute's CSV, which has a row for each metric, or with `--page raw` a column."""

import re
from collections.abc import Iterator
from decimal import Decimal
from math import prod

from kernel_usage.model.kernel import Evidence, Kernel
from kernel_usage.readers.input_file import InputFile
from kernel_usage.readers.request import NoKernelsError, ReadOptions
from kernel_usage.readers.tables import Row, Table, find_table
from kernel_usage.readers.times import Total, with_times

_REGISTERS = "launch__registers_per_thread"
_STATIC, _DYNAMIC = (f"launch__shared_mem_per_block_{kind}" for kind in ("static", "dynamic"))
_DURATION = "gpu__time_duration.sum"
# The details page has other names for the metrics.
_METRICS = {
    "Registers Per Thread": _REGISTERS,
    "Static Shared Memory Per Block": _STATIC,
    "Dynamic Shared Memory Per Block": _DYNAMIC,
    "Duration": _DURATION,
    **{name: name for name in (_REGISTERS, _STATIC, _DYNAMIC, _DURATION)},
}
_NAME = ("kernel_name", "function_name")
# In bytes or nanoseconds.
_UNITS = {"Kbyte": 1000, "KB": 1000, "Kibyte": 1024, "KiB": 1024, "s": 10**9, "second": 10**9}
_UNITS |= {"us": 1000, "usecond": 1000, "ms": 10**6, "msecond": 10**6}
_NOTE = (
    "A profile lists only the kernels that ran, and has no spills or stack frames. For those, "
    "give the log of a build with -Xptxas -v."
)

_Metrics = dict[str, tuple[int | None, bool]]  # each number, and whether it was rounded


def read_nsight_csv(file: InputFile, options: ReadOptions) -> Evidence | None:
    """One kernel for all the launches that have the same name and figures."""
    table = find_table(file, lambda names: bool(names & {*_NAME}) and _is_nsights(names))
    if table is None:
        return None
    launches = _by_rows(table) if "metric_name" in table.headings else _by_columns(table)
    kernels = with_times((_kernel(row, metrics), _time(metrics)) for row, metrics in launches)
    if not any(kernel.registers for kernel in kernels):
        raise NoKernelsError(
            "It is Nsight Compute's CSV, but has no registers. Profile with "
            "`ncu --csv --section LaunchStats`, or give the program itself."
        )
    return Evidence(kernels, notes=[_NOTE])


def _is_nsights(headings: set[str]) -> bool:
    return {"metric_name", "metric_value"} <= headings or any("__" in name for name in headings)


def _by_rows(table: Table) -> Iterator[tuple[Row, _Metrics]]:
    launches: dict[tuple[str, ...], tuple[Row, _Metrics]] = {}
    # The advice of a rule has columns of its own, after these.
    for row in table.rows(("metric_name", "metric_value"), optional_last=("metric_value",)):
        key = row.text("id"), row.text("process_id"), row.text(*_NAME)
        _, metrics = launches.setdefault(key, (row, {}))
        if metric := _METRICS.get(row.text("metric_name")):
            metrics[metric] = _number(row, ("metric_value", "maximum"), row.text("metric_unit"))
    return iter(launches.values())


def _by_columns(table: Table) -> Iterator[tuple[Row, _Metrics]]:
    units: dict[str, str] = {}
    for row in table.rows([name for name in table.headings if name in _METRICS]):
        if not row.text(*_NAME):
            units = row.cells  # they have a row of their own, under the headings
            continue
        present = (name for name in _METRICS if name in row.cells)
        yield row, {name: _number(row, (name,), units.get(name, "")) for name in present}


def _number(row: Row, headings: tuple[str, ...], unit: str) -> tuple[int | None, bool]:
    """Nsight scales numbers to two decimals, unless it is given `--print-units base`."""
    scale, cell = _UNITS.get(unit.partition("/")[0]), row.text(*headings).replace(",", ".")
    if scale and re.fullmatch(r"\d{1,6}(\.\d{1,9})?", cell):
        return round(Decimal(cell) * scale), Decimal(cell) != 0
    return row.number(*headings, may_be_large=True), False


def _time(metrics: _Metrics) -> Total:
    nanoseconds, _ = metrics.get(_DURATION, (None, False))
    return Total(None if nanoseconds is None else nanoseconds / 1000, 1)


def _kernel(row: Row, metrics: _Metrics) -> Kernel:
    (registers, _), static, dynamic = (
        metrics.get(name, (None, False)) for name in (_REGISTERS, _STATIC, _DYNAMIC)
    )
    kernel = Kernel(row.text(*_NAME), vendor="nvidia", registers=registers)
    if capability := re.fullmatch(r"(\d\d?)(?:[.,](\d))?", row.text("cc")):
        kernel.arch = f"sm_{capability[1]}{capability[2] or 0}"
    if sizes := re.findall(r"\d{1,4}", row.text("block_size")):
        kernel.workgroup_size = prod(map(int, sizes)) or None
    if static[0] is not None:
        kernel.shared_memory = static[0] + (dynamic[0] or 0)
        kernel.approximate = ("shared_memory",) if static[1] or dynamic[1] else ()
    if dynamic[0]:
        kernel.dynamic_lds, kernel.dynamic_lds_bytes = True, dynamic[0]
    return kernel
