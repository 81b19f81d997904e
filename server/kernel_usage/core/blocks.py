"""Decides which kernel each remark line belongs to, when parallel compiles mix their lines.

A block is a `Function Name` line and the figures after it, which come in a fixed order. Only the
location and that order tell blocks apart, and all CK Tile kernels have one location. Blocks that
could each have printed a line become rivals; from that line on, a figure counts only if all the
rivals got the same value.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from kernel_usage.core.kernel import Kernel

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
_AGPRS, _DYNAMIC_STACK, _OCCUPANCY, _VGPR_SPILL, _END = 2, 4, 5, 7, len(REMARK_ORDER)
_MOST_OPEN = 16  # a block that this many others have overtaken was cut off


@dataclass(eq=False)
class Block:
    kernel: Kernel
    location: str
    values: dict[int, int | None] = field(default_factory=dict)
    position: int = 0
    contested_from: int = _END
    spoiled_from: int = _END
    rivals: list[Block] = field(default_factory=list)

    def expects(self, index: int) -> bool:
        skippable = self.position in (_AGPRS, _DYNAMIC_STACK)
        return index == self.position or (skippable and index == self.position + 1)

    def spoil(self, index: int) -> None:
        self.spoiled_from = min(self.spoiled_from, index)

    @property
    def is_device_function(self) -> bool:
        return self.values.get(_OCCUPANCY) == 0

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
        self._stray_blocks = 0
        self._blocks: list[Block] = []
        self._last_stray = _END

    def begin(self, kernel: Kernel, location: str) -> None:
        block = Block(kernel, location)
        block.rivals = [block]
        self._blocks.append(block)
        self.open.append(block)
        if len(self.open) > _MOST_OPEN:
            self._abandon(self.open[0])

    def add(self, index: int, value: int | None, location: str) -> None:
        here = [block for block in self.open if block.location == location]
        takers = [
            block
            for block in here
            if block.expects(index) or block.spoiled_from <= block.position <= index
        ]
        if not takers:
            self._add_stray(index, here)
            return
        if len(takers) > 1:
            rivals = list({id(b): b for taker in takers for b in taker.rivals}.values())
            for block in rivals:
                block.rivals = rivals
            for block in takers:
                block.contested_from = min(block.contested_from, block.position)
        taker = takers[-1]
        taker.values[index] = value
        taker.position = index + 1
        if taker.position == _END or (index == _VGPR_SPILL and taker.is_device_function):
            self.open.remove(taker)

    def spoil_open(self) -> None:
        """A line was lost, so the order no longer says whose the next ones are."""
        for block in self.open:
            block.spoil(block.position)

    def abandon_open(self) -> None:
        for block in list(self.open):
            self._abandon(block)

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
            damaged += len(certain) < len(block.values) or block.spoiled_from < _END
            if block.spoiled_from == 0 or (has_device_functions and _OCCUPANCY not in certain):
                rejects.append(block.kernel)
            _set_figures(block.kernel, certain)
        return rejects, damaged

    def _abandon(self, block: Block) -> None:
        block.spoil(block.position)
        self.open.remove(block)

    def _add_stray(self, index: int, here: list[Block]) -> None:
        """A figure that no block waits for: a line before it was lost, perhaps its name."""
        for block in here:
            block.spoil(min(index, block.position))
        if not here and index <= self._last_stray:
            self._stray_blocks += 1
        self._last_stray = index


def _set_figures(kernel: Kernel, values: dict[int, int | None]) -> None:
    for index, value in values.items():
        setattr(kernel, REMARK_ORDER[index], value)
    # Beside symbolic figures, LLVM prints False for a dynamic stack that it has not resolved.
    if kernel.dynamic_stack is not None:
        resolved = kernel.dynamic_stack or None not in values.values()
        kernel.dynamic_stack = bool(kernel.dynamic_stack) if resolved else None
    if kernel.agprs is None and _AGPRS not in values and kernel.scratch_size is not None:
        kernel.effective_vgprs = kernel.vgprs
