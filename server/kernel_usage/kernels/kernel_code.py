"""A kernel's functions in full, with what is worked out from each when it is first needed."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from kernel_usage.isa.amd import Function
from kernel_usage.isa.instructions import Instruction, numbers_of
from kernel_usage.isa.registers.liveness import Liveness
from kernel_usage.isa.registers.origins import Origins
from kernel_usage.isa.registers.uses import Uses
from kernel_usage.kernels.frames import Frames
from kernel_usage.model.kernel import Kernel
from kernel_usage.parse.amd.assembly import amd_function, function_texts, symbols_reached
from kernel_usage.parse.amd.inlining import InlinedCalls, Stack, numbered_files

NO_LINE = "unknown"

_PART_START = re.compile(r"\n(?=[ \t]*\.amdgcn_target\s)")


@dataclass
class FunctionCode:
    """The kernel itself, or a function that it calls."""

    symbol: str
    function: Function
    stacks: list[Stack]  # one for each instruction
    is_kernel: bool = True

    @property
    def instructions(self) -> list[Instruction]:
        """Labels are among them."""
        return self.function.instructions

    @cached_property
    def numbers(self) -> list[int]:
        """By which answers name the instructions, and then their total. Labels do not count."""
        return numbers_of(self.instructions)

    @cached_property
    def has_lines(self) -> bool:
        """Whether it was compiled with line tables."""
        return any(stack.line for stack in self.stacks)

    @cached_property
    def liveness(self) -> Liveness:
        """What is live before each instruction."""
        return Liveness(self.function, self.is_kernel)

    @cached_property
    def lines(self) -> list[str | None]:
        """For each instruction, the line that the kernel's author would edit."""
        frames = Frames(stack for stack in self.stacks if stack.line)
        lines = {stack: frames.line_to_edit(stack) for stack in set(self.stacks) if stack.line}
        return [*map(lines.get, self.stacks)]

    def line_near(self, index: int) -> str | None:
        """The line of the instruction, or else of the last one before it that has a line."""
        if not self.has_lines:
            return None
        return next((self.lines[at] for at in range(index, -1, -1) if self.lines[at]), None)

    def placed_at(self, index: int, cell: int) -> int | None:
        """The instruction whose line stands for the value that `cell` holds before `index`.

        That is the one which made it. But what the compiler hoists out of a loop or merges loses
        its line, and such a value is placed where it is used next.
        """
        origin = self._origins.of(index, cell)
        if origin is not None and self.lines[origin]:
            return origin
        return self._uses.next_use(index, cell, self._is_real_use)

    def made_by(self, index: int, cell: int) -> str:
        """The kind of instruction that made that value, as in the instruction mix."""
        origin = self._origins.of(index, cell)
        return "caller" if origin is None else self.instructions[origin].kind

    def _is_real_use(self, index: int) -> bool:
        return bool(self.lines[index]) and not self.liveness.steps[index].is_copy

    @cached_property
    def _origins(self) -> Origins:
        return Origins(self.instructions, self.liveness, [*map(bool, self.lines)])

    @cached_property
    def _uses(self) -> Uses:
        return Uses(self.liveness)


def code_in(
    assembly: str, kernel: Kernel, shorten: Callable[[str], str] = str
) -> list[FunctionCode]:
    """The kernel and then its callees; nothing if the AMD assembly lacks the kernel.

    A link may have written the assembly as several parts, each with its own numbered files.
    `shorten` is applied to the path of each source file.
    """
    parts = _PART_START.split(assembly) if assembly.count(".amdgcn_target") > 1 else [assembly]
    for part in parts:
        texts = function_texts(part) if kernel.kernel in part else {}
        if kernel.kernel in texts:
            files = {number: shorten(file.path) for number, file in numbered_files(part).items()}
            return _with_callees(kernel, texts, files, InlinedCalls(part, files))
    return []


def _with_callees(
    kernel: Kernel, texts: dict[str, str], files: dict[str, str], calls: InlinedCalls
) -> list[FunctionCode]:
    found = []
    for symbol in symbols_reached(kernel.kernel, texts):
        is_kernel = symbol == kernel.kernel
        function = amd_function(texts[symbol], kernel.vgpr_spill if is_kernel else None)
        found.append(FunctionCode(symbol, function, calls.stacks(function), is_kernel))
    return found
