"""Reads the kernel dispatches in a `rocpd` database, which is what rocprofv3 writes by default."""

import contextlib
import re
import sqlite3
from collections.abc import Iterator

from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Evidence
from kernel_usage.parse.amd.code_object import arch_of_target
from kernel_usage.readers.input_file import InputFile
from kernel_usage.readers.request import NoKernelsError, ReadOptions
from kernel_usage.readers.rocprof import dispatched_kernels
from kernel_usage.readers.tables import Row
from kernel_usage.readers.times import Total

# Each profiled process has its own tables, whose names end in its id.
_DISPATCHES = re.compile(r"rocpd_kernel_dispatch(\w*)")
# By the headings that the profiler's CSV has for them.
_COLUMNS = {
    "kernel_name": "symbol.kernel_name",
    "arch_vgpr": "symbol.arch_vgpr_count",
    "accum_vgpr": "symbol.accum_vgpr_count",
    "sgpr": "symbol.sgpr_count",
    "lds": "coalesce(dispatch.group_segment_size, symbol.group_segment_size)",
    "scr": "coalesce(dispatch.private_segment_size, symbol.private_segment_size)",
    "wgr": "dispatch.workgroup_size_x * dispatch.workgroup_size_y * dispatch.workgroup_size_z",
    "gpu": "agent.name",
}
_QUERY = """
    SELECT {columns}, {time} AS nanoseconds, count(*) FROM rocpd_kernel_dispatch{id} AS dispatch
    JOIN rocpd_info_kernel_symbol{id} AS symbol
        ON symbol.id = dispatch.kernel_id AND symbol.guid = dispatch.guid
    LEFT JOIN rocpd_info_agent{id} AS agent ON agent.id = {agent} AND agent.guid = dispatch.guid
    GROUP BY {columns}
"""
# In later databases a dispatch names a track, and that names the GPU.
_AGENT_OF_TRACK = """(
    SELECT agent_id FROM rocpd_track{id} WHERE id = dispatch.track_id AND guid = dispatch.guid
)"""


def read_rocpd(file: InputFile, options: ReadOptions) -> Evidence:
    """One kernel for all the dispatches that have the same name, figures and GPU."""
    address = f"{file.path.resolve().as_uri()}?immutable=1"  # so no file is made beside it
    try:
        with contextlib.closing(sqlite3.connect(address, uri=True)) as database:
            rows = [
                (row, arch_of_target(row.text("gpu")) or options.arch, total)
                for row, total in _rows(database)
            ]
    except sqlite3.Error as error:
        raise UsageError(
            f"The database cannot be read ({error}). Copy it again, or give the CSV of "
            "`rocprofv3 --output-format csv`."
        ) from None
    if not rows:
        raise NoKernelsError(
            "It is an SQLite database without rocprofv3's kernel dispatches. Profile with "
            "`rocprofv3 --kernel-trace`, or give the program itself."
        )
    return dispatched_kernels(rows)


def _rows(database: sqlite3.Connection) -> Iterator[tuple[Row, Total]]:
    # Only tables are read: a view could compute for ever.
    tables = [
        name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
    ]
    for table in filter(None, map(_DISPATCHES.fullmatch, tables)):
        if {f"rocpd_info_kernel_symbol{table[1]}", f"rocpd_info_agent{table[1]}"} <= set(tables):
            columns = {column[1] for column in database.execute(f"PRAGMA table_info({table[0]})")}
            has_track = "agent_id" not in columns and f"rocpd_track{table[1]}" in tables
            agent = _AGENT_OF_TRACK.format(id=table[1]) if has_track else "dispatch.agent_id"
            time = "sum(dispatch.end - dispatch.start)" if {"start", "end"} <= columns else "NULL"
            figures = ", ".join(_COLUMNS.values())
            query = _QUERY.format(columns=figures, time=time, id=table[1], agent=agent)
            for number, (*values, nanoseconds, calls) in enumerate(database.execute(query), 1):
                cells = ["" if value is None else str(value) for value in values]
                total = Total(None if nanoseconds is None else nanoseconds / 1000, calls)
                yield Row(dict(zip(_COLUMNS, cells, strict=True)), number), total
