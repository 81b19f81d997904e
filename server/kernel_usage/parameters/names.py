"""A kernel's template parameters by name, from its symbol and the project's declarations.

A parameter's path is the chain of names that leads to it from the kernel's function, such as
`kentry.Kernel.FmhaPipeline.Problem.Traits.kHasDropout`. Where a name is not certain, the step is a
position instead: `TileFmhaTraits[8]`.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

from kernel_usage.kernels.cpp_names import Instance, split_instance, without_namespaces
from kernel_usage.kernels.demangler import demangle
from kernel_usage.model.declarations import Declarations, Template, TemplateParameter
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.symbols import without_unit_suffix

Parameters = dict[str, str]  # values by path, in the order of the name

LAUNCH_BOUNDS = "__launch_bounds__"
SHAPE = re.compile(r"-?\d+(?:x-?\d+)+")
_DEEPEST = 24
_LONGEST_LIST = 3600  # characters
_LONGEST_VALUE = 80
_LONGEST_PACK_TO_ENTER = 300  # CK's tensor descriptors are far longer, and tell a reader nothing
_NUMBER = re.compile(r"(-?\d+)[ul]*")
_CAST = re.compile(r"\((.+)\)(-?\d+)")
_SEQUENCE = re.compile(r"(?:\b\w+::)*\w*[sS]equence<([-\d, ]+)>")
_WAVE_BOUND = re.compile(r"(?i)k?(min\w*(waves|blocks?|occupancy)\w*|(blocks?|waves)_?per_?[ce]u)")
_AS_NUMBER = {"true": "1", "false": "0"}
_UNNAMED = TemplateParameter(None, "any")
_NOTHING_DECLARED = Declarations()


def parameters_of(kernel: Kernel) -> Parameters:
    """All of them, at every depth. The result is shared, so it must not be changed."""
    return parameters_in(demangle(without_unit_suffix(kernel.kernel)), kernel.declarations)


@lru_cache(maxsize=1 << 12)
def parameters_in(name: str, declarations: Declarations | None) -> Parameters:
    """As `parameters_of`, for a demangled name."""
    function = split_instance(name)
    if function is None:
        return {}
    inner = _arguments(function, declarations or _NOTHING_DECLARED, depth=0)
    return {_joined(function.template, path): value for path, value in inner}


def own_arguments(kernel: Kernel) -> Parameters:
    """The arguments of the kernel's function, without its bound on waves."""
    named = (
        (path.partition(".")[2] or path, value) for path, value in parameters_of(kernel).items()
    )
    return {
        name: value for name, value in named if "." not in name and not _WAVE_BOUND.fullmatch(name)
    }


def listed_parameters(kernel: Kernel, in_full: bool) -> Parameters:
    """As `Traits.kHasDropout`. A list that is too long for an agent loses its deepest ones."""
    parameters = parameters_of(kernel)
    for deepest in range(_DEEPEST, -1, -1):
        shallow = {path: v for path, v in parameters.items() if path.count(".") <= deepest}
        listed = short_names(shallow, fewest_steps=2)
        if in_full or len(repr(listed)) <= _LONGEST_LIST:
            return listed
    return {}


def short_names(parameters: Mapping[str, str], fewest_steps: int) -> dict[str, str]:
    """The values by the shortest ends of their paths that leave no doubt. Repeats are left out."""
    values_of_end: dict[str, set[str]] = defaultdict(set)
    ends = {path: path_ends(path) for path in parameters}
    for path, value in parameters.items():
        for end in ends[path]:
            values_of_end[end].add(value)
    shortened = {}
    for path, value in parameters.items():
        long_enough = ends[path][fewest_steps - 1 :]
        shortened[next((e for e in long_enough if len(values_of_end[e]) == 1), path)] = value
    return shortened


@lru_cache(maxsize=1 << 12)
def path_ends(path: str) -> list[str]:
    """`c`, `b.c` and `a.b.c` for `a.b.c`."""
    steps = path.split(".")
    return [".".join(steps[-count:]) for count in range(1, len(steps) + 1)]


def values_named(parameters: Mapping[str, str], name: str) -> dict[str, str]:
    """The parameters whose path ends in `name`. `Tile[1]` is also the second number of a shape."""
    name = name.rstrip("_")
    end = f".{name}"
    found = {path: v for path, v in parameters.items() if path.endswith(end) or path == name}
    shape_name, _, index = name.removesuffix("]").rpartition("[")
    if found or not shape_name or not index.isdecimal():
        return found
    for path, value in values_named(parameters, shape_name).items():
        if SHAPE.fullmatch(value) and int(index) <= value.count("x"):
            found[f"{path}[{index}]"] = value.split("x")[int(index)]
    return found


def against_settings(
    kernel: Kernel, settings: Mapping[str, str]
) -> dict[str, tuple[str | None, str | None]]:
    """(setting, value) where they differ. A setting is a glob; one that it lacks is skipped."""
    differing: dict[str, tuple[str | None, str | None]] = {}
    for name, glob in settings.items():
        values = [*values_named(parameters_of(kernel), name).values()]
        spellings = (spelt for one in values for spelt in (one, _AS_NUMBER.get(one, one)))
        if values and not any(fnmatchcase(one, glob) for one in spellings):
            differing[name] = glob, values[0]
    return differing


def wave_bound_of(kernel: Kernel) -> str:
    """What asks for its waves: the kernel's own parameter, by a name that `set` takes."""
    names = short_names(parameters_of(kernel), fewest_steps=1)
    # The entry takes its bound from the kernel's traits, which lie deeper and are what one edits.
    bounds = [name for name in names if _WAVE_BOUND.fullmatch(path_ends(name)[0])]
    return bounds[-1] if bounds else LAUNCH_BOUNDS


def changed_parameters(before: Kernel, after: Kernel) -> dict[str, tuple[str | None, str | None]]:
    """(before, after) for each named parameter that differs. None: that side has no such one."""
    if before.declarations is None or after.declarations is None:
        return {}  # one inserted argument would make every later position look changed
    old, new = (_below_the_function(parameters_of(kernel)) for kernel in (before, after))
    moved = {path: (old.get(path), new.get(path)) for path in {**new, **old}}
    names = short_names({path: repr(values) for path, values in moved.items()}, fewest_steps=1)
    changed = {}
    for path, (then, now) in moved.items():
        # What lies inside a parameter that came or went, or inside a shape, is told with it.
        outer = moved.get(path.rpartition(".")[0], ("", ""))
        is_told = None in outer or SHAPE.fullmatch(outer[0] or "")
        if then != now and not is_told:
            changed[next(end for end in path_ends(path) if end in names)] = then, now
    return changed


def _below_the_function(parameters: Parameters) -> Parameters:
    return {path.partition(".")[2] or path: value for path, value in parameters.items()}


def _joined(outer: str, inner: str) -> str:
    """An element of a pack that has no name of its own is `outer[0]`."""
    is_position_in_outer = inner.startswith(f"{outer}[")
    if is_position_in_outer:
        return inner
    return outer + inner if inner.startswith("[") else f"{outer}.{inner}"


def _arguments(instance: Instance, declared: Declarations, depth: int) -> list[tuple[str, str]]:
    """(path, value) for each argument and for all that is inside it."""
    parameters = _parameters_for(instance, declared, is_function=depth == 0)
    found: list[tuple[str, str]] = []
    for index, (parameter, text) in enumerate(zip(parameters, instance.arguments, strict=False)):
        if parameter.is_pack and parameter.name:
            name = parameter.name if index or depth == 0 else ""
            return found + _pack(name, instance.arguments[index:], declared, depth)
        step = parameter.name or f"{instance.template}[{index}]"
        value, inner = _argument(text, declared, depth + 1)
        found.append((step, value))
        if parameter.elements and len(parameter.elements) == value.count("x") + 1:
            numbers = zip(parameter.elements, value.split("x"), strict=True)
            inner = list(numbers) if _SEQUENCE.fullmatch(text) else inner
        found += [(_joined(step, path), one) for path, one in inner]
    return found


def _pack(
    name: str, elements: Sequence[str], declared: Declarations, depth: int
) -> list[tuple[str, str]]:
    """The function's own pack holds its run-time arguments, which repeat what is before them."""
    if sum(map(len, elements)) > _LONGEST_PACK_TO_ENTER:
        return []
    found = []
    for index, text in enumerate(elements):
        value, inner = _argument(text, declared, depth + 1)
        if name or inner:
            found.append((f"{name}[{index}]", value))
        if depth:
            found += [(_joined(f"{name}[{index}]", path), one) for path, one in inner]
    return found


@lru_cache(maxsize=1 << 14)
def _argument(text: str, declared: Declarations, depth: int) -> tuple[str, list[tuple[str, str]]]:
    """An argument's value, and the parameters inside it. Kernels share most of these."""
    if number := _NUMBER.fullmatch(text):
        return number[1], []
    if cast := _CAST.fullmatch(text):
        return _enumerator(cast[1], cast[2], declared), []
    instance = None if _SEQUENCE.fullmatch(text) or depth > _DEEPEST else split_instance(text)
    inner = _arguments(instance, declared, depth) if instance else []
    if instance and inner:
        return instance.template + instance.rest.partition("<")[0], inner
    flat = without_namespaces(_SEQUENCE.sub(lambda one: one[1].replace(", ", "x"), text))
    return flat if len(flat) <= _LONGEST_VALUE else f"{flat.partition('<')[0]}<...>", []


def _enumerator(type_name: str, value: str, declared: Declarations) -> str:
    *outer, name = type_name.split("::")
    scope = outer[-1] if outer else ""
    enumerations = declared.enumerations.get(name, ())
    names = {one.names.get(value) for one in enumerations if one.scope == scope}
    return (names.pop() if len(names) == 1 else None) or value


def _parameters_for(
    instance: Instance, declared: Declarations, is_function: bool
) -> list[TemplateParameter]:
    """One for each argument. It has a name only if all the declarations that fit agree on it."""
    namesakes = declared.templates.get(instance.template, ())
    templates = [one for one in namesakes if one.is_function == is_function]
    # A namespace that a macro opens is hidden from us, so its content seems to be in none.
    in_scope = _in_scope(templates, instance.scope) or _in_scope(templates, "")
    readings = list(filter(None, (_fitted(one, instance.arguments) for one in in_scope)))
    if len(readings) <= 1:
        return readings[0] if readings else [_UNNAMED] * len(instance.arguments)
    return [
        choices[0] if len({choice.name for choice in choices}) == 1 else _UNNAMED
        for choices in zip(*readings, strict=True)
    ]


def _in_scope(templates: Iterable[Template], scope: str) -> list[Template]:
    return [template for template in templates if template.scope == scope]


def _fitted(template: Template, arguments: Sequence[str]) -> list[TemplateParameter] | None:
    """The parameter of each argument, or None if their number or their kinds do not fit."""
    parameters = list(template.parameters)
    pack = next((index for index, one in enumerate(parameters) if one.is_pack), None)
    if pack is not None:
        # A symbol does not show where a pack ends, so what may follow one has no certain name.
        rest = parameters[pack] if pack == len(parameters) - 1 else _UNNAMED
        parameters[pack:] = [rest] * (len(arguments) - pack)
    fits = len(parameters) == len(arguments) and all(map(_has_kind, parameters, arguments))
    return parameters if fits else None


def _has_kind(parameter: TemplateParameter, argument: str) -> bool:
    if argument in ("true", "false"):
        return parameter.kind in ("bool", "any")
    is_value = argument[-1:].isalnum() and (
        _NUMBER.fullmatch(argument) or _CAST.fullmatch(argument)
    )
    return parameter.kind in (("number", "any") if is_value else ("type", "any"))
