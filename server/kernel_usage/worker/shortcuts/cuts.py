"""Tells whether the kernels of one row can stand for themselves in their whole unit.

Once the front end is done, the rows of a list meet only in the variables and functions that they
share. With the other rows cut out, LLVM sees fewer users of those, and so may do more to them. The
compile of the cut unit, with its edit, shows whether it has:

| Shared | What LLVM does with few users | How that shows |
|---|---|---|
| a variable | deletes it if nobody reads it, folds it if nobody writes it | it is gone or changed |
| a called function | fits it to its callers, or folds it away | it is noinline, or a call is left |
| an inlined function | inlines its last call at almost any cost | a remark gives that cost |

More users never make LLVM do more, so what it has left alone here it leaves alone in the whole
unit. The kernel then does the same work on the same memory in both. What other rows can still
change is whether LLVM learns a helper's arguments before it inlines the helper or after, and so the
order of instructions. That is why a row alone never earns the verdict ok.
"""

from __future__ import annotations

import re
from typing import Sequence

from kernel_usage.model.compiling import CompileResult
from kernel_usage.worker.toolchains.ir_dumps import DUMP_FLAGS
from kernel_usage.worker.toolchains.toolchain import Compiler

_EARLY_INLINE = re.compile(r"-?-amdgpu-early-inline-all(?:=(\w+))?")
_CALLS = re.compile(r"-?-amdgpu-function-calls(?:=(\w+))?")
_INLINED = re.compile(r"'([^']+)' inlined into '[^']+'.* with \(cost=(-?\d+), threshold=(-?\d+)\)")
_REMAINING_CALL = re.compile(r"\bs_(swappc|swap_pc|call)_[bi]64")
# https://github.com/llvm/llvm-project/pull/111311 raised it for AMD GPUs.
_LAST_CALL_BONUS, _BONUS_FROM_CLANG_20 = 15_000, 165_000


def inlines_all_at_once(flags: Sequence[str]) -> bool:
    """Whether every call is inlined before the optimiser runs, as CK asks for."""
    return _last_value(_EARLY_INLINE, flags) is True


def flags_for_a_cut(flags: Sequence[str]) -> list[str]:
    """What a compile with these flags needs besides, for `doubt_about_cut`. They change no code."""
    return [*DUMP_FLAGS, "-Rpass=inline"] if _allows_calls(flags) else [*DUMP_FLAGS]


def doubt_about_cut(result: CompileResult, flags: Sequence[str], compiler: Compiler) -> str | None:
    """Why its kernels may be otherwise in the whole unit, in words that can follow "because"."""
    if result.altered_variables is None:
        return "the compiler did not show what it did to the unit's variables"
    # Nothing but a kernel itself can name a variable that is declared in its body.
    names = (kernel.kernel for kernel in result.kernels)
    own = tuple(f"_ZZ{n[2:]}E" if n.startswith("_Z") else f"_ZZ{len(n)}{n}E" for n in names)
    if any(not variable.startswith(own) for variable in result.altered_variables):
        return "the row leaves a variable unread or unwritten that other rows may use"
    if result.calls_noinline or _REMAINING_CALL.search(result.assembly):
        return "the row calls a function that other rows may call"
    if _allows_calls(flags) and _needed_the_bonus(result.output, compiler):
        return "the row inlines a function that would stay a call if another row called it"
    return None


def _allows_calls(flags: Sequence[str]) -> bool:
    return _last_value(_CALLS, flags) is not False


def _needed_the_bonus(remarks: str, compiler: Compiler) -> bool:
    bonus = _LAST_CALL_BONUS if compiler.major < 20 else _BONUS_FROM_CLANG_20
    last_calls = {name: (int(cost), int(limit)) for name, cost, limit in _INLINED.findall(remarks)}
    # A small function without the bonus, as one that others can call, has a cost near 0.
    return any(cost + bonus >= limit and abs(cost) > limit for cost, limit in last_calls.values())


def _last_value(option: re.Pattern[str], flags: Sequence[str]) -> bool | None:
    given = [found for flag in flags if "amdgpu" in flag and (found := option.fullmatch(flag))]
    return given[-1][1] not in ("false", "0") if given else None
