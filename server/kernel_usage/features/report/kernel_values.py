"""What a name in `where` or `sort` stands for: one of a kernel's fields, or of its parameters."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from operator import attrgetter

from kernel_usage.kernels.demangler import demangle
from kernel_usage.model.errors import UsageError, did_you_mean
from kernel_usage.model.kernel import FIGURES, Kernel
from kernel_usage.parameters.names import (
    parameters_of,
    path_ends,
    short_names,
    values_named,
)

Value = float | str | None  # a truth value counts as a number, and None is unknown
Getter = Callable[[Kernel], Value]

TEXT_FIELDS = ("label", "unit", "arch", "source", "kernel", "name")
_NUMBER_TYPES = ("int | None", "float | None", "bool | None")
_NUMBER_FIELDS = [one.name for one in fields(Kernel) if one.type in _NUMBER_TYPES]
SHORT_FORMS = {
    "waves": "occupancy",
    "scratch": "scratch_size",
    "lds": "lds_size",
    "sgprs": "total_sgprs",
}
_FIELDS: dict[str, Getter] = {
    **{name: attrgetter(name) for name in (*_NUMBER_FIELDS, *TEXT_FIELDS)},
    **{short: attrgetter(name) for short, name in SHORT_FORMS.items()},
    "name": lambda kernel: demangle(kernel.kernel),
    "copies": lambda kernel: kernel.copies or 1,
}
_TRUTHS = {"true": True, "false": False}
_KERNELS_ASKED_FOR_A_HINT = 200


def is_field(name: str) -> bool:
    """Whether every kernel has this name, whatever its template."""
    return name in _FIELDS


def getter_for(name: str, kernels: Sequence[Kernel]) -> Getter | None:
    """None if the name is no field, and no parameter of any of these kernels."""
    if name in _FIELDS:
        return _FIELDS[name]
    if not any(values_named(parameters_of(kernel), name) for kernel in kernels):
        return None
    return lambda kernel: typed(parameter_text(kernel, name))


def parameter_text(kernel: Kernel, name: str) -> str | None:
    """None if the kernel has no such parameter. Refuses a name that has two values in it."""
    found = values_named(parameters_of(kernel), name)
    if len(set(found.values())) > 1:
        raise UsageError(
            f"{name} has several values in {kernel.label}. "
            f"Write one of: {', '.join(short_names(found, fewest_steps=1))}."
        )
    return next(iter(found.values()), None)


def typed(text: str | None) -> Value:
    """A parameter's value as a number or a truth value, where it is one."""
    if text is None or text in _TRUTHS:
        return None if text is None else _TRUTHS[text]
    return int(text) if text.removeprefix("-").isdecimal() else text


def unknown_name(name: str, argument: str, kernels: Sequence[Kernel]) -> UsageError:
    """The error for a name that `getter_for` does not know, in the argument `where` or `sort`."""
    asked = kernels[:: len(kernels) // _KERNELS_ASKED_FOR_A_HINT + 1]
    parameters = {path_ends(path)[0] for kernel in asked for path in parameters_of(kernel)}
    hint = did_you_mean(name, {*_FIELDS, *parameters})
    if not any(kernel.declarations and kernel.declarations.templates for kernel in asked):
        hint += " Parameters have names only in a run, or in a file that was built in a checkout."
    figures = ", ".join(FIGURES[kernels[0].vendor if kernels else "amd"])
    return UsageError(
        f"{name} in `{argument}` is no field, and no parameter of these kernels.{hint} "
        f"The figures are {figures}; inspect_kernel lists a kernel's parameters."
    )
