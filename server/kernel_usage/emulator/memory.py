"""Bytes that know whether they were ever written, and the device's allocations of them."""

import hashlib
from bisect import bisect_right
from collections.abc import Iterator
from functools import cache

import numpy as np

from kernel_usage.emulator.faults import Fault
from kernel_usage.emulator.formats import I64, U8, Array

NEVER, EARLIER, IN_THIS_LAUNCH = 0, 1, 2  # when a byte was written
# No host has pointers in this range. Each allocation gets 4 GiB of it, so that an access which
# misses one does not land in the next.
FIRST_ADDRESS, END_OF_ADDRESSES, _WINDOW = 0x2000_0000_0000, 0x5000_0000_0000, 1 << 32
_WIDEST = 64  # bytes in one access


class Bytes:
    """A byte that was never written reads as 0."""

    def __init__(self, size: int) -> None:
        self.size = size
        # Lanes that take no part load zeros from the first of these, and store into the second.
        self.nothing = -(-size // _WIDEST) * _WIDEST
        self.nowhere = self.nothing + _WIDEST
        self.data = np.zeros(self.nowhere + _WIDEST, U8)
        self.written = np.zeros(len(self.data), U8)
        self.written[self.nothing :] = EARLIER
        self.is_all_written = False
        self.was_read = False

    def before_writing(self) -> None:
        """Called before each store."""


def gather(array: Array, offsets: Array, size: int) -> Array:
    """`size` bytes from each offset, along a new last axis."""
    items, index = _items(array, offsets, size)
    found = items.take(index) if items.flags.c_contiguous else items[index]
    return found[..., None].view(U8)


def scatter(array: Array, offsets: Array, values: Array) -> None:
    """The reverse of `gather`. Of several values for one offset, the last stays."""
    size = values.shape[-1]
    items, index = _items(array, offsets, size)
    items[index] = np.ascontiguousarray(values).view(items.dtype)[..., 0]


def _items(array: Array, offsets: Array, size: int) -> tuple[Array, Array]:
    """Items that start at any byte are three times as slow as those that follow one another."""
    if size != 12 and not np.bitwise_or.reduce(offsets, axis=None) & size - 1:
        return array.view(_item_type(size)), offsets >> size.bit_length() - 1
    return np.ndarray(len(array) - size + 1, _item_type(size), array, strides=(1,)), offsets


@cache
def _item_type(size: int) -> np.dtype[np.generic]:
    return np.dtype(f"u{size}" if size <= 8 else f"V{size}")


class Allocation(Bytes):
    """What one call of hipMalloc gave, or a variable of the kernels."""

    def __init__(self, address: int, size: int) -> None:
        super().__init__(size)
        self.address = address
        self.before: tuple[Array, Array] | None = None  # this launch, if that has written to it
        # Bytes that kernels have computed from what nobody wrote. They count as never written.
        self.spoilt: list[tuple[Array, Fault]] = []
        self._digest: bytes | None = None

    def before_writing(self) -> None:
        if self.before is None:
            self.before = self.data.copy(), self.written.copy()

    def digest(self) -> bytes:
        """A hash of the allocation's bytes as they were when the launch began."""
        if self._digest is None:
            data, written = self.before or (self.data, self.written)
            own = data[: self.size].data, b"" if self.is_all_written else written[: self.size].data
            self._digest = b"".join(hashlib.sha1(part).digest() for part in own)
        return self._digest

    def undo_launch(self) -> None:
        if self.before:
            (self.data, self.written), self.before = self.before, None

    def settle(self) -> None:
        """Call this after the host or a launch has written to the allocation."""
        np.minimum(self.written, EARLIER, out=self.written)
        self.is_all_written = bool(self.written[: self.size].all())
        self.before = self._digest = None

    def put(self, offset: int, data: Array, written: Array | int = EARLIER) -> None:
        self.data[offset : offset + len(data)] = data
        self.written[offset : offset + len(data)] = written
        self.settle()


class DeviceMemory:
    """All that a kernel can reach through a global pointer."""

    def __init__(self) -> None:
        self._allocations: list[Allocation] = []  # by address
        self._starts: list[int] = []
        self._next = FIRST_ADDRESS

    def __iter__(self) -> Iterator[Allocation]:
        return iter(self._allocations)

    @property
    def bytes_in_use(self) -> int:
        return sum(one.size for one in self._allocations)

    def allocate(self, size: int, address: int | None = None) -> Allocation:
        """An address comes back only after thousands of others, so a use after free shows."""
        while address is None:
            is_free = self._next not in self._starts
            address = self._next if is_free else None
            self._next = (
                self._next + _WINDOW if self._next + _WINDOW < END_OF_ADDRESSES else FIRST_ADDRESS
            )
        place, allocation = bisect_right(self._starts, address), Allocation(address, size)
        self._allocations.insert(place, allocation)
        self._starts.insert(place, address)
        return allocation

    def free(self, address: int) -> bool:
        """False if no allocation starts there."""
        if address not in self._starts:
            return False
        place = self._starts.index(address)
        del self._allocations[place], self._starts[place]
        return True

    def holding(self, address: int, size: int) -> Allocation | None:
        """The allocation that has all those bytes."""
        place = bisect_right(self._starts, address) - 1
        found = self._allocations[place] if place >= 0 else None
        return found if found and address + size <= found.address + found.size else None

    def nearest(self, address: int) -> Allocation | None:
        """The one that a stray address was probably meant for."""
        found = min(self._allocations, key=lambda one: abs(one.address - address), default=None)
        return found if found and abs(found.address - address) < _WINDOW else None

    def sort_out(self, addresses: Array, size: int) -> Iterator[tuple[Allocation | None, Array]]:
        """Each allocation that has some of them, with a mask of those. None has the rest."""
        places = np.searchsorted(self._starts, addresses, side="right") - 1
        ends = np.array([*(one.address + one.size for one in self._allocations), 0], I64)
        places = np.where(addresses + size <= ends[places], places, -1)
        for place in np.unique(places):
            yield self._allocations[place] if place >= 0 else None, places == place
