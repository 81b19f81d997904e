"""Answers what a running program asks of the HIP runtime. `worker/programs/runtime.py` asks."""

import math
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

import numpy as np

from kernel_usage.emulator.device import Device
from kernel_usage.emulator.dispatch import Dispatch
from kernel_usage.emulator.faults import Fault, Unsupported
from kernel_usage.emulator.launching import Tally
from kernel_usage.emulator.listing import KernelCode, Listing
from kernel_usage.emulator.memory import NEVER, Allocation
from kernel_usage.kernels.amd_occupancy import gpu_of, occupancy_with, resident_workgroups
from kernel_usage.model.gpus import COMPUTE_UNITS, amd_gpu
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.protocol import RuntimeAnswer, RuntimeCall
from kernel_usage.model.symbols import stable_symbol

_DONE, _INVALID_VALUE, _INVALID_CONFIGURATION = RuntimeAnswer(), RuntimeAnswer(1), RuntimeAnswer(9)
_MOST_MEMORY = 2 << 30

# A unit's assembly and its kernels. Getting them may take a compile.
UnitCode = Callable[[str], tuple[str, list[Kernel]]]


class TooMuchMemory(Exception):
    """Says how much the program wants."""


@dataclass
class Launch:
    """A launch that the program has asked for."""

    kernel: Kernel
    dispatch: Dispatch
    tally: Tally = field(default_factory=Tally)


class Runtime:
    """Answers the HIP calls of one run of a program. With `is_dry`, launches are only noted."""

    def __init__(
        self, device: Device, code_of: UnitCode, seconds_left: Callable[[], float], is_dry: bool
    ) -> None:
        self._device, self._code_of = device, code_of
        self._seconds_left, self._is_dry = seconds_left, is_dry
        self._units: dict[int, str] = {}  # by the host's handle
        self._listings: dict[str, tuple[Listing, dict[str, Kernel]]] = {}
        self._variables: dict[int, tuple[str, str]] = {}
        self._prepared: Launch
        self.kernels: dict[int, tuple[str, str]] = {}  # the unit and symbol of each host pointer
        self.launches: list[Launch] = []
        self.would_launch: list[str] = []  # symbols
        self.refusals: list[str] = []  # of launches that the hardware would refuse too
        self.spoilt_outputs: list[Fault] = []

    def answer(self, call: RuntimeCall) -> RuntimeAnswer:
        """Raises what `Device.launch` does, and TooMuchMemory."""
        handler: Callable[..., RuntimeAnswer] = getattr(self, f"_on_{call.name}")
        return handler(call.data, *call.numbers)

    def _on_unit(self, name: bytes, handle: int, *_: int) -> RuntimeAnswer:
        self._units[handle] = name.decode(errors="surrogateescape")
        return _DONE

    def _on_kernel(self, symbol: bytes, unit: int, pointer: int, *_: int) -> RuntimeAnswer:
        self.kernels.setdefault(pointer, (self._units[unit], symbol.decode()))
        return _DONE

    def _on_name_variable(self, symbol: bytes, unit: int, pointer: int, *_: int) -> RuntimeAnswer:
        self._variables.setdefault(pointer, (self._units[unit], symbol.decode()))
        return _DONE

    def _on_describe(self, *_: object) -> RuntimeAnswer:
        arch, gpu = self._device.arch, amd_gpu(self._device.arch)
        assert gpu is not None
        return RuntimeAnswer(
            data=struct.pack("=32sII", arch.encode(), COMPUTE_UNITS[arch], gpu.lds_per_workgroup)
        )

    def _on_attribute(self, _: bytes, which: int, *__: int) -> RuntimeAnswer:
        raise Unsupported(f"hipDeviceGetAttribute for attribute {which}")

    def _on_allocate(self, _: bytes, size: int, address: int, *__: int) -> RuntimeAnswer:
        memory = self._device.memory
        if memory.bytes_in_use + size > _MOST_MEMORY:
            raise TooMuchMemory(
                f"{(memory.bytes_in_use + size) >> 20:,} MiB, of at most {_MOST_MEMORY >> 20:,}"
            )
        return RuntimeAnswer(first=memory.allocate(size, address or None).address)

    def _on_free(self, _: bytes, address: int, *__: int) -> RuntimeAnswer:
        return _DONE if self._device.memory.free(address) else _INVALID_VALUE

    def _on_write(self, data: bytes, address: int, *_: int) -> RuntimeAnswer:
        found = self._bytes_at(address, len(data))
        if found:
            found[0].put(found[1].start, np.frombuffer(data, np.uint8))
        return _DONE if found else _INVALID_VALUE

    def _on_fill(
        self, _: bytes, address: int, value: int, width: int, count: int, *__: int
    ) -> RuntimeAnswer:
        if not self._bytes_at(address, width * count):
            return _INVALID_VALUE
        return self._on_write(value.to_bytes(8, "little")[:width] * count, address)

    def _on_copy(self, _: bytes, to: int, source: int, size: int, *__: int) -> RuntimeAnswer:
        target, origin = self._bytes_at(to, size), self._bytes_at(source, size)
        if not target or not origin:
            return _INVALID_VALUE
        self._note_spoilt(*origin)
        target[0].put(target[1].start, origin[0].data[origin[1]], origin[0].written[origin[1]])
        return _DONE

    def _on_read(self, _: bytes, address: int, size: int, *__: int) -> RuntimeAnswer:
        found = self._bytes_at(address, size)
        if not found:
            return _INVALID_VALUE
        self._note_spoilt(*found)
        return RuntimeAnswer(data=found[0].data[found[1]].tobytes())

    def _on_variable(self, _: bytes, pointer: int, *__: int) -> RuntimeAnswer:
        if pointer not in self._variables:
            return _INVALID_VALUE
        unit, symbol = self._variables[pointer]
        return RuntimeAnswer(first=self._listing_of(unit)[0].variable(symbol).address)

    def _on_occupancy(
        self, _: bytes, pointer: int, threads: int, lds: int, *__: int
    ) -> RuntimeAnswer:
        if pointer not in self.kernels or not threads:
            return _INVALID_VALUE
        kernel = self._kernel_at(pointer)[1]
        gpu, waves = gpu_of(kernel), occupancy_with(kernel, threads, lds)
        assert gpu is not None
        return RuntimeAnswer(first=resident_workgroups(gpu, waves or 1, threads))

    def _on_prepare(self, _: bytes, pointer: int, *numbers: int) -> RuntimeAnswer:
        """Tells the sizes of the kernel's arguments."""
        if pointer not in self.kernels:
            return _INVALID_VALUE
        if self._is_dry:
            self.would_launch.append(self.kernels[pointer][1])
            return _DONE
        code, kernel = self._kernel_at(pointer)
        x, y, z, width, height, depth, lds = numbers
        dispatch = Dispatch(code, (x, y, z), (width, height, depth), lds, ())
        if not x * y * z:
            return _INVALID_CONFIGURATION
        if refusal := _why_refused(dispatch, kernel):
            self.refusals.append(refusal)
            return _INVALID_CONFIGURATION
        self._prepared, sizes = Launch(kernel, dispatch), _sizes_of_arguments(code)
        return RuntimeAnswer(first=sum(sizes), data=struct.pack(f"={len(sizes)}I", *sizes))

    def _on_launch(self, data: bytes, *_: int) -> RuntimeAnswer:
        if self._is_dry:
            return _DONE
        launch = self._prepared
        ends = [0, *accumulate(_sizes_of_arguments(launch.dispatch.kernel))]
        dispatch = launch.dispatch._replace(arguments=tuple(data[a:b] for a, b in pairwise(ends)))
        self.launches.append(launch)
        listing = self._listing_of(launch.kernel.unit or "")[0]
        launch.tally = self._device.launch(listing, dispatch, launch.tally, self._seconds_left())
        return _DONE

    def _bytes_at(self, address: int, size: int) -> tuple[Allocation, slice] | None:
        allocation = self._device.memory.holding(address, size)
        start = address - allocation.address if allocation else 0
        return (allocation, slice(start, start + size)) if allocation else None

    def _note_spoilt(self, allocation: Allocation, part: slice) -> None:
        """Garbage in a workspace that nobody reads is no fault."""
        for is_spoilt, fault in allocation.spoilt:
            if (is_spoilt[part] & (allocation.written[part] == NEVER)).any():
                self.spoilt_outputs.append(fault)

    def _listing_of(self, unit: str) -> tuple[Listing, dict[str, Kernel]]:
        if unit not in self._listings:
            assembly, kernels = self._code_of(unit)
            by_symbol = {stable_symbol(kernel.kernel): kernel for kernel in kernels}
            self._listings[unit] = self._device.load(assembly), by_symbol
        return self._listings[unit]

    def _kernel_at(self, pointer: int) -> tuple[KernelCode, Kernel]:
        unit, symbol = self.kernels[pointer]
        (listing, kernels), key = self._listing_of(unit), stable_symbol(symbol)
        if key not in kernels or key not in listing.kernels:
            raise Unsupported(f"a kernel of {unit} that its device side does not have")
        return listing.kernels[key], kernels[key]


def _sizes_of_arguments(code: KernelCode) -> list[int]:
    return [one.size for one in code.arguments if not one.kind.startswith("hidden_")]


def _why_refused(dispatch: Dispatch, kernel: Kernel) -> str | None:
    threads, most, gpu = math.prod(dispatch.workgroup), dispatch.kernel.most_threads, gpu_of(kernel)
    assert gpu is not None
    if not 0 < threads <= most:
        return f"A launch has {threads:,} threads, and its kernel's launch bounds allow {most:,}."
    if dispatch.sizes.lds > gpu.lds_per_workgroup:
        return (
            f"A launch needs {dispatch.sizes.lds:,} B of LDS, and {gpu.lds_per_workgroup:,} B fit."
        )
    return None
