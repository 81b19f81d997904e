"""Decides which kernel each remark line belongs to, when parallel compiles mix their lines.

A block is a `Function Name` line and the figures after it, which come in a fixed order. Only the
location and that order tell blocks apart, and all CK Tile kernels have one location. Blocks that
could each have printed a line become rivals; from that line on, a figure counts only if all the
rivals got the same value. A block that has lost a line is spoiled: any later line may be its own.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from kernel_usage.model.kernel import Kernel

REMARK_ORDER = (
    "total_sgprs",
    "vgprs",
    "agprs",
    "scratch_size",
    "dynamic_stack",
    "occupancy",
    "sgpr_spill",
    "vgpr_spill",
    "lds_size",
)
_AGPRS, _DYNAMIC_STACK, _OCCUPANCY, _VGPR_SPILL, _LDS, _END = 2, 4, 5, 7, 8, len(REMARK_ORDER)
_MOST_OVERTAKEN = 8  # a block that this many later ones have passed was cut off


@dataclass(eq=False)
class Block:
    kernel: Kernel
    location: str | None  # None may be any
    values: dict[int, int | None] = field(default_factory=dict)
    position: int = 0
    overtaken: int = 0
    contested_from: int = _END
    spoiled_from: int = _END
    rivals: list[Block] = field(default_factory=list)

    @property
    def is_spoiled(self) -> bool:
        return self.spoiled_from < _END

    @property
    def is_device_function(self) -> bool:
        return self.values.get(_OCCUPANCY) == 0

    def expects(self, index: int) -> bool:
        skippable = self.position in (_AGPRS, _DYNAMIC_STACK)
        return self.is_spoiled or index in (self.position, self.position + skippable)

    def spoil(self) -> None:
        # Once lines are torn, one compiler's location can stand before another's figure.
        self.spoiled_from, self.location = min(self.spoiled_from, self.position), None

    def is_certain(self, index: int) -> bool:
        if index < self.contested_from:
            return index < self.spoiled_from
        value = self.values.get(index)
        return all(
            index < rival.spoiled_from and rival.values.get(index) == value for rival in self.rivals
        )


class BlockAssembler:
    """Takes remark lines one at a time. `finish` writes the certain figures into the kernels."""

    def __init__(self) -> None:
        self.open: list[Block] = []
        self._blocks: list[Block] = []
        self._has_splices = False
        self._stray_blocks = 0
        self._last_stray = _END

    def begin(self, kernel: Kernel, location: str | None) -> None:
        is_torn = self._has_splices or any(other.is_spoiled for other in self.open)
        block = Block(kernel, None if is_torn else location)
        block.rivals = [block]
        self._blocks.append(block)
        self.open.append(block)

    def add(self, index: int, value: int | None, location: str | None) -> None:
        here = [b for b in self.open if location is None or b.location in (location, None)]
        takers = [block for block in here if block.expects(index)]
        if not takers:
            # A line before this one was lost: a figure of these blocks, or some block's name.
            takers = list(self.open)
            for block in takers:
                block.spoil()
            self._stray_blocks += not takers and index <= self._last_stray
            self._last_stray = index
        if len(takers) > 1:
            _make_rivals(takers)
        if takers:
            taker = max(reversed(takers), key=lambda block: block.location is not None)
            taker.values.setdefault(index, value)
            taker.position = index + 1
            if index == _LDS or (index == _VGPR_SPILL and taker.is_device_function):
                self._close(taker)

    def add_spliced(self, names: int, last_lines: int) -> None:
        """Trusts nothing in a line of several writers, but counts the blocks it begins and ends."""
        self._has_splices = True
        for _ in range(names):
            self.begin(Kernel(""), None)
        for block in self.open:
            block.spoil()
        del self.open[:last_lines]

    def abandon_open(self) -> None:
        for block in self.open:
            block.spoil()
        self.open = []

    def finish(self) -> tuple[list[Kernel], int]:
        """The records that turned out to be no kernels, and the count of damaged blocks."""
        self.abandon_open()
        has_device_functions = any(block.is_device_function for block in self._blocks)
        rejects, damaged = [], self._stray_blocks
        for block in self._blocks:
            certain = {i: value for i, value in block.values.items() if block.is_certain(i)}
            if certain.get(_OCCUPANCY) == 0:
                rejects.append(block.kernel)
                continue
            damaged += len(certain) < len(block.values) or block.is_spoiled
            if block.spoiled_from == 0 or (has_device_functions and _OCCUPANCY not in certain):
                rejects.append(block.kernel)
            _set_figures(block.kernel, certain)
        return rejects, damaged

    def _close(self, finished: Block) -> None:
        for block in self.open[: self.open.index(finished)]:
            block.overtaken += 1
            if block.overtaken == _MOST_OVERTAKEN:
                block.spoil()
                self.open.remove(block)
        self.open.remove(finished)


def _make_rivals(takers: list[Block]) -> None:
    rivals = list({id(rival): rival for taker in takers for rival in taker.rivals}.values())
    for block in rivals:
        block.rivals = rivals
    has_spoiled = any(block.is_spoiled for block in takers)
    for block in takers:
        block.contested_from = min(block.contested_from, block.position)
        if has_spoiled:
            block.spoil()


def _set_figures(kernel: Kernel, values: dict[int, int | None]) -> None:
    for index, value in values.items():
        setattr(kernel, REMARK_ORDER[index], value)
    # Beside symbolic figures, LLVM prints False for a dynamic stack that it has not resolved.
    if kernel.dynamic_stack is not None:
        resolved = kernel.dynamic_stack or None not in values.values()
        kernel.dynamic_stack = bool(kernel.dynamic_stack) if resolved else None
    if _AGPRS not in values and kernel.scratch_size is not None:
        kernel.effective_vgprs = kernel.vgprs
