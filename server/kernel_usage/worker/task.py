"""A compile as the scheduler sees it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Callable, Protocol

from kernel_usage.model.compiling import CompileRequest, CompileResult


class QuickerWay(Protocol):
    """One of `shortcuts/`. It may be called from several threads at once."""

    name: str

    def compile(self, request: CompileRequest) -> CompileResult | str:
        """The result, or why it takes a plain compile, in words that can follow "because"."""


@dataclass(frozen=True, eq=False)
class Task:
    """A compile, with what is known of it beforehand."""

    request: CompileRequest
    earlier: CompileResult | None = None  # from before an edit; without its assembly
    urgency: int = 0  # how likely it is that the edit has changed its kernels
    # What the unit has compiled to from the IR with this digest, with the assembly.
    result_for_ir: Callable[[str], CompileResult | None] = field(default=lambda digest: None)
    must_be_plain: bool = False  # it shares no work with others, and takes no result that did
    may_be_batched: bool = False
    needs_assembly: bool = False  # else a result from another machine comes without it
    shortcut: QuickerWay | None = None
    hang_advice: str = ""  # what to do, if compiles like it are known to be very slow
    is_known_to_hang: bool = False  # or not to end at all

    @property
    def name(self) -> str:
        return self.request.unit.name
