"""The state in which a launch's waves start: "Initial Kernel Execution State" in AMDGPUUsage."""

import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kernel_usage.emulator.faults import Unsupported
from kernel_usage.emulator.formats import U32, Array
from kernel_usage.emulator.listing import KernelCode
from kernel_usage.emulator.operands import PRIVATE_BASE, SHARED_BASE
from kernel_usage.emulator.ports import HOST_SERVICES, Sizes
from kernel_usage.emulator.waves import EXEC, LANES, MODE, Waves, bits_of

# The packet, and from `_ARGUMENTS` on the kernel's arguments, lie at this address.
PACKET = 0x1800_0000_0000
_QUEUE, _ARGUMENTS = 64, 512
_READ_AHEAD = 64  # the compiler may load past the last argument
_DYNAMIC_STACK = 16 << 10
_SCRATCH_DESCRIPTOR = (0, 1 << 31, 0xFFFF_FFFF, 1 << 23)
_SERVICES = ("hostcall_buffer", "printf_buffer", "heap_v1", "multigrid_sync_arg", "default_queue")
_UNUSED = ("none", "completion_action", "global_offset", "remainder")

Triple = tuple[int, int, int]


class Dispatch(NamedTuple):
    """One launch."""

    kernel: KernelCode
    grid: Triple  # in workgroups
    workgroup: Triple
    dynamic_lds: int
    arguments: tuple[bytes, ...]

    @property
    def sizes(self) -> Sizes:
        stack = _DYNAMIC_STACK * self._setting("uses_dynamic_stack")
        return Sizes(
            -(-math.prod(self.workgroup) // LANES),
            self._setting("group_segment_fixed_size") + self.dynamic_lds,
            self._setting("private_segment_fixed_size") + stack,
        )

    def packet(self) -> bytes:
        threads = (groups * size for groups, size in zip(self.grid, self.workgroup, strict=True))
        _, lds, scratch = self.sizes
        packet = struct.pack(
            "<6H5I2Q", 0, 3, *self.workgroup, 0, *threads, scratch, lds, 0, PACKET + _ARGUMENTS
        )
        data = bytearray(
            packet.ljust(_ARGUMENTS + self._setting("kernarg_size") + _READ_AHEAD, b"\0")
        )
        given = iter(self.arguments)
        for offset, size, kind in self.kernel.arguments:
            is_hidden = kind.startswith("hidden_")
            value = self._hidden(kind[7:]).to_bytes(size, "little") if is_hidden else next(given)
            data[_ARGUMENTS + offset : _ARGUMENTS + offset + size] = value
        return bytes(data)

    def waves_of(self, groups: Array) -> Waves:
        """The waves of the workgroups with these numbers."""
        each, (width, height, _) = self.sizes.waves, self.workgroup
        waves = Waves(len(groups) * each)
        thread = np.arange(each * LANES).reshape(each, LANES)
        x, y, z = thread % width, thread // width % height, thread // width // height
        axes = self._setting("system_vgpr_workitem_id")
        waves.v[0] = np.tile(x | (y << 10) * (axes > 0) | (z << 20) * (axes > 1), (len(groups), 1))
        exists = bits_of(thread < math.prod(self.workgroup))[:, 0]
        waves.pairs[:, EXEC // 2] = np.tile(exists, len(groups))
        waves.s[:, MODE] = self._mode()
        own = self._user_sgprs()
        waves.s[:, : len(own)] = own
        column = max(len(own), self._setting("user_sgpr_count"))
        places = np.unravel_index(np.repeat(groups, each), self.grid[::-1])[::-1]
        for axis, place in zip("xyz", places, strict=True):
            if self._setting(f"system_sgpr_workgroup_id_{axis}", default=axis == "x"):
                waves.s[:, column], column = place, column + 1
        if self._setting("system_sgpr_workgroup_info"):
            raise Unsupported("a kernel that asks for its workgroup's info")
        waves.select(waves.numbers)
        return waves

    def _setting(self, name: str, default: int = 0) -> int:
        value = self.kernel.settings.get(name, default)
        if value is None:
            raise Unsupported(f"a kernel whose {name} is an expression")
        return value

    def _mode(self) -> int:
        fields = {"round_mode_32": 0, "round_mode_16_64": 2, "denorm_mode_32": 4}
        mode = sum(self._setting(f"float_{name}") << start for name, start in fields.items())
        mode |= self._setting("float_denorm_mode_16_64", default=3) << 6
        return mode | self._setting("fp16_overflow") << 23

    def _user_sgprs(self) -> Sequence[int]:
        offered = {
            "private_segment_buffer": _SCRATCH_DESCRIPTOR,
            "dispatch_ptr": _halves(PACKET),
            "queue_ptr": _halves(PACKET + _QUEUE),
            "kernarg_segment_ptr": _halves(PACKET + _ARGUMENTS),
            "dispatch_id": (0, 0),
            "flat_scratch_init": (0, 0),
            "private_segment_size": (self.sizes.scratch,),
        }
        words = [
            w for name, some in offered.items() if self._setting(f"user_sgpr_{name}") for w in some
        ]
        start = _ARGUMENTS + 4 * self._setting("user_sgpr_kernarg_preload_offset")
        count = self._setting("user_sgpr_kernarg_preload_length")
        return [*words, *np.frombuffer(self.packet(), U32, count, start).tolist()]

    def _hidden(self, name: str) -> int:
        values = {
            **{f"block_count_{axis}": n for axis, n in zip("xyz", self.grid, strict=True)},
            **{f"group_size_{axis}": n for axis, n in zip("xyz", self.workgroup, strict=True)},
            **dict.fromkeys(_SERVICES, HOST_SERVICES),
            "grid_dims": 3,
            "dynamic_lds_size": self.dynamic_lds,
            "private_base": PRIVATE_BASE,
            "shared_base": SHARED_BASE,
            "queue_ptr": PACKET + _QUEUE,
        }
        if name not in values and not name.startswith(_UNUSED):
            raise Unsupported(f"the argument hidden_{name}")
        return values.get(name, 0)


def _halves(address: int) -> tuple[int, int]:
    return address & 0xFFFF_FFFF, address >> 32
