"""Tells whether a kernel is the same with the other kernels of its unit cut out.

Kernels meet only in the functions that they share, and LLVM treats a function otherwise when it
has one caller: it inlines that call at almost any cost. It also simplifies a function by what all
its callers pass, which no remark shows. That can reorder instructions, so a trial has a control.
"""

from __future__ import annotations

import re
from typing import Sequence

from kernel_usage.model.compiling import CompileResult
from kernel_usage.model.protocol import Independence
from kernel_usage.worker.toolchains.toolchain import Compiler

INLINING_REMARKS = "-Rpass=inline"
_EARLY_INLINE = re.compile(r"-?-amdgpu-early-inline-all(?:=(\w+))?")
_CALLS = re.compile(r"-?-amdgpu-function-calls(?:=(\w+))?")
_INLINED = re.compile(r"'([^']+)' inlined into '[^']+'.* with \(cost=(-?\d+), threshold=(-?\d+)\)")
_REMAINING_CALL = re.compile(r"\bs_(swappc|swap_pc|call)_[bi]64")
# https://github.com/llvm/llvm-project/pull/111311 raised it for AMD GPUs.
_LAST_CALL_BONUS, _BONUS_FROM_CLANG_20 = 15_000, 165_000


def inlines_all_at_once(flags: Sequence[str]) -> bool:
    """Whether every call is inlined before the optimiser runs, as CK asks for."""
    return _last_value(_EARLY_INLINE, flags) is True


def allows_calls(flags: Sequence[str]) -> bool:
    """Whether the optimiser may leave a call as it is."""
    return _last_value(_CALLS, flags) is not False


def independence_of(
    result: CompileResult, flags: Sequence[str], compiler: Compiler
) -> Independence:
    """For the compile of a cut unit, which had `INLINING_REMARKS` if it allowed calls."""
    if _REMAINING_CALL.search(result.assembly):
        return "no"
    if not allows_calls(flags):
        return "shown" if inlines_all_at_once(flags) else "likely"
    bonus = _LAST_CALL_BONUS if compiler.major < 20 else _BONUS_FROM_CLANG_20
    last_calls = {
        name: (int(cost), int(limit)) for name, cost, limit in _INLINED.findall(result.output)
    }
    # A small function without the bonus, as one that others can call, has a cost near 0.
    needs_bonus = (
        cost + bonus >= limit and abs(cost) > limit for cost, limit in last_calls.values()
    )
    return "no" if any(needs_bonus) else "shown"


def _last_value(option: re.Pattern[str], flags: Sequence[str]) -> bool | None:
    given = [found for flag in flags if "amdgpu" in flag and (found := option.fullmatch(flag))]
    return given[-1][1] not in ("false", "0") if given else None
