"""Reads the traces of PyTorch's profiler, and the JSON of rocprofv3.

Both are often one line of a gigabyte, so they are parsed as streams, and only totals are kept.
"""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from math import prod
from typing import Any

import ijson

from kernel_usage.model.errors import UsageError
from kernel_usage.model.gpus import archs_named_in
from kernel_usage.model.kernel import Evidence, Kernel
from kernel_usage.model.symbols import without_descriptor_suffix
from kernel_usage.parse.amd.code_object import arch_of_target
from kernel_usage.readers.input_file import InputFile
from kernel_usage.readers.request import NoKernelsError, ReadOptions
from kernel_usage.readers.rocprof import Dispatches, dispatched_kernels
from kernel_usage.readers.tables import Row
from kernel_usage.readers.times import NAMES_ONLY, Total, with_times

_PROCESS = "rocprofiler-sdk-tool.item"
# PyTorch often has no name for an AMD GPU. The other version numbers fit several.
_GPU_OF_VERSION = {(9, 4): "gfx942", (9, 5): "gfx950"}
_REGISTERS = "registers per thread"  # only on NVIDIA


def read_torch_trace(file: InputFile, options: ReadOptions) -> Evidence | None:
    """One kernel for all the launches that have the same name and figures."""
    head = next(file.blocks(), "")
    if not head.lstrip().startswith("{") or not re.search('"traceEvents"|"deviceProperties"', head):
        return None
    totals: dict[tuple[str, int | None, int | None], Total] = defaultdict(Total)
    with _refusing_damage():
        for event in _items(file, "traceEvents.item"):
            if event.get("cat") in ("kernel", "Kernel") and event.get("ph") == "X":
                given = event.get("args", {})
                figures = given.get(_REGISTERS), given.get("shared memory")
                totals[event["name"], *figures].add(float(event["dur"]))
        if not totals:
            raise NoKernelsError(
                "It is a trace without GPU kernels. Profile with ProfilerActivity.CUDA, which "
                "PyTorch also uses for AMD GPUs."
            )
        is_nvidia = any(registers for _, registers, _ in totals)
        (devices,) = [*islice(_items(file, "deviceProperties"), 1)] or [[]]
        archs = {_arch_of(device, is_nvidia) for device in devices}
        arch = archs.pop() if len(archs) == 1 else None
        kernels = with_times((_launched(*key, arch, is_nvidia), t) for key, t in totals.items())
    return Evidence(kernels, notes=[] if is_nvidia else [NAMES_ONLY])


def _launched(
    name: str, registers: int | None, shared: int | None, arch: str | None, is_nvidia: bool
) -> Kernel:
    kernel = Kernel(without_descriptor_suffix(name), arch=arch)
    if is_nvidia:
        kernel.vendor = "nvidia"
        kernel.registers, kernel.shared_memory = (n and int(n) for n in (registers, shared))
    return kernel


def _arch_of(device: dict[str, Any], is_nvidia: bool) -> str | None:
    version = int(device.get("computeMajor", 0)), int(device.get("computeMinor", 0))
    if is_nvidia:
        return "sm_{}{}".format(*version) if version[0] else None
    return next(iter(archs_named_in(device.get("name", ""))), _GPU_OF_VERSION.get(version))


def read_rocprof_json(file: InputFile, options: ReadOptions) -> Evidence | None:
    """One kernel for all the dispatches that have the same name, figures and GPU."""
    totals: dict[tuple[int, ...], Total] = defaultdict(Total)
    with _refusing_damage():
        for record in _items(file, f"{_PROCESS}.buffer_records.kernel_dispatch.item"):
            info = record["dispatch_info"]
            sizes = info["group_segment_size"], info["private_segment_size"]
            threads = prod(info["workgroup_size"].values())
            took = record["end_timestamp"] - record["start_timestamp"]
            totals[info["kernel_id"], info["agent_id"]["handle"], *sizes, threads].add(took / 1000)
        if not totals:
            raise NoKernelsError(
                "It is rocprofv3's JSON without kernel dispatches. Profile with `--kernel-trace`."
            )
        gpus = {one["id"]["handle"]: one["name"] for one in _items(file, f"{_PROCESS}.agents.item")}
        symbols = _symbols_of(file, {key[0] for key in totals})
        dispatches: Dispatches = []
        for (number, agent, lds, scratch, threads), total in totals.items():
            cells = {**symbols[number], "lds": lds, "scr": scratch, "wgr": threads}
            row = Row({name: str(value) for name, value in cells.items()}, 1)
            dispatches.append((row, arch_of_target(gpus.get(agent, "")) or options.arch, total))
    return dispatched_kernels(dispatches)


def _symbols_of(file: InputFile, numbers: set[int]) -> dict[int, dict[str, object]]:
    """The figures of these kernels, under the headings that the profiler's CSV has."""
    names = ("kernel_name", "sgpr_count", "accum_vgpr_count")
    found: dict[int, dict[str, object]] = {}
    for symbol in _items(file, f"{_PROCESS}.kernel_symbols.item"):
        if symbol["kernel_id"] in numbers:
            cells = {"arch_vgpr": symbol["arch_vgpr_count"], **{n: symbol[n] for n in names}}
            if found.setdefault(symbol["kernel_id"], cells) != cells:
                raise UsageError(
                    "It joins processes that number their kernels differently. Give the file of "
                    "one, or the folder that rocprofv3 wrote."
                )
    return found


def _items(file: InputFile, path: str) -> Iterator[Any]:
    """The values at a path such as `events.item`. Nothing else of the file is built."""
    found = ijson.sendable_list()
    parser = ijson.items_coro(found, path)  # with `use_float`, it refuses 64-bit handles
    try:
        for block in file.blocks():
            if block:  # an empty one would end the parser
                parser.send(block.encode())
            yield from found
            found.clear()
    except GeneratorExit:
        with contextlib.suppress(ijson.JSONError):
            parser.close()
        raise
    parser.close()


@contextlib.contextmanager
def _refusing_damage() -> Iterator[None]:
    try:
        yield
    except ijson.JSONError as error:
        cause = str(error).partition("\n")[0]
        raise UsageError(
            f"It is not valid JSON ({cause}), so it may be cut off. Copy or save it again."
        ) from None
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UsageError(
            f"A record is not as the profiler writes it ({error!r:.80}). Give the profiler's own "
            "file."
        ) from None
