"""Kernels that do no work.

Classic CK instantiates each kernel for both wave sizes, and compiles an empty body for the size
that the GPU does not have, and for a tile that does not suit the workgroup. Such a stub has the
best figures of all, and is never launched. Other projects compile a kernel that is not for the
GPU to a message and a trap.
"""

from __future__ import annotations

from kernel_usage.model.kernel import Kernel

# An empty kernel may still load its arguments.
_KINDS_IN_A_STUB = {"scalar", "waits", "branches"}


def is_empty(kernel: Kernel) -> bool:
    """Whether it does nothing, judged by its instructions, or in a log by its registers."""
    if kernel.vendor != "amd":
        return False
    if kernel.code is None:
        return kernel.vgprs == 0 and not kernel.agprs and not kernel.lds_size
    mix = kernel.code["mix"]
    return (bool(mix) and mix.keys() <= _KINDS_IN_A_STUB) or kernel.code.get("only_traps", False)


def without_stubs(kernels: list[Kernel]) -> list[Kernel]:
    """A stub is an empty instance of a template. If there is nothing else, all of them stay."""
    working = [one for one in kernels if not (_is_of_a_template(one) and is_empty(one))]
    return working or kernels


def lost_work(old: Kernel, new: Kernel) -> str | None:
    """What the later kernel no longer does at all, in words that can follow its label."""
    if is_empty(new):
        return None if is_empty(old) else "has become an empty kernel"
    if not old.code or not new.code or old.code.get("form") != new.code.get("form"):
        return None
    if old.code["mix"].get("matrix") and not new.code["mix"].get("matrix"):
        return "has lost all its matrix instructions"
    if old.code.get("stores") and new.code.get("stores") == 0:
        return "has lost all its stores"
    return None


def _is_of_a_template(kernel: Kernel) -> bool:
    """The symbol of a template's instance ends its name with `E`, and then has the result type."""
    return "<" in kernel.kernel or (kernel.kernel.startswith("_Z") and "Ev" in kernel.kernel[:-1])
