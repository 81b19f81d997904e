"""Decides which kernel each remark line belongs to, when parallel compiles mix their lines.

A block is a `Function Name` line and the figures after it, which come in a fixed order. Only the
location and that order tell blocks apart, and all CK Tile kernels have one location.

- Blocks that could each have printed a line become rivals. From that line on, a figure counts
  only if all the rivals got the same value.
- A block that has lost a line is spoiled. Any later line may be its own, so none of them counts.
- A spliced line is one into which two compilers wrote at once. It spoils every open block.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from kernel_usage.model.kernel import Kernel

# A figure is named here by its index in this order.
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
UNNAMED = "(unnamed)"  # the symbol of a kernel whose figures were pasted without their first line

_AGPRS = REMARK_ORDER.index("agprs")
_DYNAMIC_STACK = REMARK_ORDER.index("dynamic_stack")
_OCCUPANCY = REMARK_ORDER.index("occupancy")
_VGPR_SPILL = REMARK_ORDER.index("vgpr_spill")
_LDS = REMARK_ORDER.index("lds_size")
_END = len(REMARK_ORDER)
_MOST_OVERTAKEN = 8  # a block that this many later ones have passed was cut off
_FEWEST_UNNAMED_FIGURES = 3  # fewer may be any text that mentions registers


@dataclass(eq=False)
class Block:
    """The lines that one kernel has been given so far."""

    kernel: Kernel
    location: str | None  # None may be any
    values: dict[int, int | None] = field(default_factory=dict)
    next_figure: int = 0
    times_overtaken: int = 0
    contested_from: int = _END  # the first figure that may be a rival's
    spoiled_from: int = _END  # the first figure that may be anybody's
    rivals: list[Block] = field(default_factory=list)  # with the block itself

    @property
    def is_spoiled(self) -> bool:
        """Whether the block has lost a line."""
        return self.spoiled_from < _END

    @property
    def is_device_function(self) -> bool:
        """Clang 17 prints blocks for functions that are no kernels too, with an occupancy of 0."""
        return self.values.get(_OCCUPANCY) == 0

    @property
    def is_finished(self) -> bool:
        """Whether its latest line was its last. A device function has no line for LDS."""
        latest = self.next_figure - 1
        return latest == _LDS or (latest == _VGPR_SPILL and self.is_device_function)

    def expects(self, figure: int) -> bool:
        """Whether this figure can come next. Not every compiler prints AGPRs and Dynamic Stack."""
        if self.is_spoiled or figure == self.next_figure:
            return True
        return self.next_figure in (_AGPRS, _DYNAMIC_STACK) and figure == self.next_figure + 1

    def is_at(self, location: str | None) -> bool:
        """Whether a line with this location can be the block's."""
        return location is None or self.location in (location, None)

    def take(self, figure: int, value: int | None) -> None:
        self.values.setdefault(figure, value)
        self.next_figure = figure + 1

    def spoil(self) -> None:
        """Distrusts every figure from here on."""
        self.spoiled_from = min(self.spoiled_from, self.next_figure)
        # Once lines are torn, one compiler's location can stand before another's figure.
        self.location = None

    def certain_values(self) -> dict[int, int | None]:
        """The figures that are this kernel's, however the lines were mixed."""
        return {figure: value for figure, value in self.values.items() if self._is_certain(figure)}

    def _is_certain(self, figure: int) -> bool:
        if figure < self.contested_from:
            return figure < self.spoiled_from
        value = self.values[figure]
        return all(
            figure < rival.spoiled_from and rival.values.get(figure) == value
            for rival in self.rivals
        )


class Assembled(NamedTuple):
    """What the lines of a log turned out to be, beyond the figures written into its kernels."""

    rejected: list[Kernel]  # records that are no kernels, or of which nothing is certain
    unnamed: list[Kernel]  # kernels whose name line is missing
    damaged: int  # blocks that lost a figure


class BlockAssembler:
    """Takes remark lines one at a time. `finish` writes the certain figures into the kernels."""

    def __init__(self) -> None:
        self.open: list[Block] = []
        self._named: list[Block] = []
        self._unnamed: list[Block] = []
        self._has_splices = False

    def begin(self, kernel: Kernel, location: str | None) -> None:
        """Takes a `Function Name` line."""
        lines_are_torn = self._has_splices or any(other.is_spoiled for other in self.open)
        block = Block(kernel, None if lines_are_torn else location)
        block.rivals = [block]
        self._named.append(block)
        self.open.append(block)

    def add(self, figure: int, value: int | None, location: str | None) -> None:
        """Takes a line with a figure. The value is None if it is no number."""
        if not self.open:
            self._add_unnamed(figure, value, location)
            return
        claimants = self._claimants(figure, location)
        if len(claimants) > 1:
            _make_rivals(claimants)
        owner = _likeliest_owner(claimants)
        owner.take(figure, value)
        if owner.is_finished:
            self._close(owner)

    def add_spliced(self, names: int, last_lines: int) -> None:
        """Trusts nothing in a line of several writers, but counts the blocks it begins and ends."""
        self._has_splices = True
        for _ in range(names):
            self.begin(Kernel(""), None)
        for block in self.open:
            block.spoil()
        del self.open[:last_lines]

    def abandon_open(self) -> None:
        """Gives up on the open blocks, whose remaining lines can no longer come."""
        for block in self.open:
            block.spoil()
        self.open = []

    def finish(self) -> Assembled:
        """Call it once, after the last line."""
        self.abandon_open()
        has_device_functions = any(block.is_device_function for block in self._named)
        rejected, damaged = [], 0
        for block in self._named:
            certain = block.certain_values()
            if certain.get(_OCCUPANCY) == 0:
                rejected.append(block.kernel)
                continue
            if block.is_spoiled or len(certain) < len(block.values):
                damaged += 1
            may_be_device_function = has_device_functions and _OCCUPANCY not in certain
            if block.spoiled_from == 0 or may_be_device_function:
                rejected.append(block.kernel)
            _set_figures(block.kernel, certain)

        # In a damaged log, figures without a name may be the lost end of a block with one.
        if damaged or self._has_splices or not _follow_each_other(self._unnamed):
            return Assembled(rejected, [], damaged + len(self._unnamed))
        unnamed = [block for block in self._unnamed if not block.is_device_function]
        for block in unnamed:
            _set_figures(block.kernel, block.values)
        return Assembled(rejected, [block.kernel for block in unnamed], 0)

    def _claimants(self, figure: int, location: str | None) -> list[Block]:
        """The open blocks that could have printed this line."""
        claimants = [
            block for block in self.open if block.is_at(location) and block.expects(figure)
        ]
        if claimants:
            return claimants
        # A line before this one was lost: a figure of these blocks, or some block's name.
        for block in self.open:
            block.spoil()
        return list(self.open)

    def _add_unnamed(self, figure: int, value: int | None, location: str | None) -> None:
        """A figure that does not come after the previous one in LLVM's order begins a block."""
        if not self._unnamed or figure < self._unnamed[-1].next_figure:
            self._unnamed.append(Block(Kernel(UNNAMED, location), location, next_figure=figure))
        block = self._unnamed[-1]
        if not (block.is_at(location) and block.expects(figure)):
            block.spoil()
        block.take(figure, value)

    def _close(self, finished: Block) -> None:
        for block in self.open[: self.open.index(finished)]:
            block.times_overtaken += 1
            if block.times_overtaken == _MOST_OVERTAKEN:
                block.spoil()
                self.open.remove(block)
        self.open.remove(finished)


def _make_rivals(claimants: list[Block]) -> None:
    """Rivalry spreads: a block may get, through its rival, a line of that rival's rivals."""
    rivals = list(dict.fromkeys(rival for claimant in claimants for rival in claimant.rivals))
    for block in rivals:
        block.rivals = rivals
    one_is_spoiled = any(block.is_spoiled for block in claimants)
    for block in claimants:
        block.contested_from = min(block.contested_from, block.next_figure)
        if one_is_spoiled:
            block.spoil()


def _likeliest_owner(claimants: list[Block]) -> Block:
    """The latest block with a known location, or else the latest of all."""
    located = [block for block in claimants if block.location is not None]
    return (located or claimants)[-1]


def _follow_each_other(blocks: list[Block]) -> bool:
    """Whether each block is in order, and only the first and last are cut, as in a paste."""
    return (
        all(len(b.values) >= _FEWEST_UNNAMED_FIGURES and not b.is_spoiled for b in blocks)
        and all(block.is_finished for block in blocks[:-1])
        and all(0 in block.values for block in blocks[1:])
    )


def _set_figures(kernel: Kernel, values: dict[int, int | None]) -> None:
    for figure, value in values.items():
        setattr(kernel, REMARK_ORDER[figure], value)
    if kernel.dynamic_stack:
        kernel.dynamic_stack = True
    elif kernel.dynamic_stack is not None:
        # Beside symbolic figures, LLVM prints False for a dynamic stack that it has not resolved.
        kernel.dynamic_stack = None if None in values.values() else False
    has_no_agprs_line = _AGPRS not in values and kernel.scratch_size is not None
    if has_no_agprs_line:
        kernel.effective_vgprs = kernel.vgprs
