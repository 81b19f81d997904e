"""The device-only build: compiles the units that changed, the slowest first."""

from __future__ import annotations

import shutil
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Sequence

from kernel_usage.worker.capacity import ASSUMED_UNIT_BYTES, default_jobs
from kernel_usage.worker.compiling import Compiled, compile_unit, scratch_folder
from kernel_usage.worker.shared_headers import SharedHeaders
from kernel_usage.worker.tally import Tally
from kernel_usage.worker.tree import BuildTree
from kernel_usage.worker.unit import Unit
from kernel_usage.worker.unit_cache import Record, UnitCache


def build_device(tree: BuildTree, units: Sequence[Unit], tally: Tally, jobs: int | None) -> None:
    cache = UnitCache(tree)

    def tell(unit: Unit, record: Record, reused: bool) -> None:
        details = {name: record[name] for name in ("kernels", "seconds")}
        tally.succeeded(unit, record["remarks"], reused=reused, **details)

    def finish(unit: Unit, compiled: Compiled) -> None:
        if compiled.error:
            tally.failed(unit, compiled.outcome.output, compiled.error)
        else:
            tell(unit, cache.keep(unit, compiled), reused=False)

    last_time: dict[Unit, Record] = {}
    for unit in units:
        current, latest = cache.find(unit)
        if current:
            tell(unit, current, reused=True)
        else:
            last_time[unit] = latest or {}

    pending = sorted(last_time, key=lambda unit: -last_time[unit].get("seconds", float("inf")))
    peaks = [last.get("peak_bytes") or ASSUMED_UNIT_BYTES for last in last_time.values()]
    jobs = jobs or default_jobs(max(peaks, default=ASSUMED_UNIT_BYTES))
    tree.emit(jobs=jobs)
    headers = SharedHeaders(tree, pending)
    starved = []
    pool = ThreadPoolExecutor(jobs)
    futures = {pool.submit(headers.compile, unit): unit for unit in pending}
    try:
        for future in as_completed(futures):
            unit, compiled = futures.pop(future), future.result()
            if compiled.outcome.ran_out_of_memory:
                starved.append(unit)
            else:
                finish(unit, compiled)
    finally:
        for future in futures:
            future.cancel()
    if starved:
        tree.emit(note=f"Units killed for lack of memory were tried again alone: {len(starved)}.")
    for unit in starved:
        finish(unit, compile_unit(tree, unit))
    shutil.rmtree(scratch_folder(tree), ignore_errors=True)
