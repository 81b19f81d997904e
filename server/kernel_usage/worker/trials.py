"""Compiles that are experiments: other flags, or a stopwatch. Nothing of them is cached."""

from __future__ import annotations

import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Any, Sequence

from kernel_usage.worker.capacity import default_jobs
from kernel_usage.worker.compiling import compile_unit, for_front_end, scratch_folder
from kernel_usage.worker.tree import BuildTree
from kernel_usage.worker.unit import Unit
from kernel_usage.worker.unit_cache import UnitCache

_TRACED = {
    "instantiated_functions": b'"name":"InstantiateFunction"',
    "generated_functions": b'"name":"CodeGen Function"',
}


def compile_variants(
    tree: BuildTree,
    units: Sequence[Unit],
    variants: Sequence[Sequence[str]],
    jobs: int | None,
    with_assembly: bool,
) -> list[dict[str, Any]]:
    """For each list of extra flags: the kernels of all the units, or the first error."""
    with ThreadPoolExecutor(jobs or default_jobs()) as pool:
        rounds = [[pool.submit(compile_unit, tree, u, flags) for u in units] for flags in variants]
        results = [[future.result() for future in futures] for futures in rounds]
    return [
        {
            "error": next((compiled.error for compiled in result if compiled.error), None),
            "kernels": [kernel for compiled in result for kernel in compiled.kernels],
            "seconds": sum(compiled.outcome.seconds for compiled in result),
            "assembly": "".join(c.assembly for c in result) if with_assembly else None,
        }
        for result in results
    ]


def probe_flags(tree: BuildTree, unit: Unit, flags: Sequence[str]) -> str | None:
    """The compiler's objection to these flags, asked with an empty source."""
    empty = scratch_folder(tree) / "empty.hip"
    empty.touch()
    return compile_unit(tree, unit._replace(source=str(empty)), flags).error


def is_mentioned(tree: BuildTree, units: Sequence[Unit], word: str) -> bool:
    """Whether any file that these units read holds the word."""
    cache = UnitCache(tree)
    files = {unit.source for unit in units}
    files.update(path for unit in units for path in cache.headers(cache.find(unit)[0] or {}))
    whole_word = re.compile(rb"\b%s\b" % re.escape(word.encode()))
    return any(whole_word.search(Path(path).read_bytes()) for path in files)


def count_functions(tree: BuildTree, units: Sequence[Unit]) -> dict[str, int | None]:
    """Counts single events of -ftime-trace, since its totals leave out nested ones."""
    counts = dict.fromkeys(_TRACED, 0)
    for unit in units:
        with tempfile.TemporaryDirectory(dir=scratch_folder(tree)) as folder:
            trace = Path(folder, "trace.json")
            flags = for_front_end(f"-ftime-trace={trace}", "-ftime-trace-granularity=0")
            if compile_unit(tree, unit, flags).error or not trace.exists():
                return dict.fromkeys(_TRACED)
            with trace.open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as events:
                for name, event in _TRACED.items():
                    counts[name] += len(re.findall(event, events))
    return dict(counts)
