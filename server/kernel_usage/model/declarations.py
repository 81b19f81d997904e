"""What a project's source says about its kernels' names: a symbol holds only their values."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Sequence

_FORMAT = 1


class TemplateParameter(NamedTuple):
    """One parameter of a template."""

    name: str | None  # None if it has none, or if we cannot be sure of it
    kind: str  # "type", "bool", "number" or "any"
    is_pack: bool = False
    default: str | None = None
    elements: Sequence[str] = ()  # where a specialisation takes a sequence apart: their names


class Template(NamedTuple):
    """One declaration of a class template or a function template."""

    scope: str  # the innermost namespace or class around it
    is_function: bool
    parameters: Sequence[TemplateParameter]


class Enumeration(NamedTuple):
    """One `enum`."""

    scope: str
    names: dict[str, str]  # by their value, in decimal


class InstanceRow(NamedTuple):
    """One row of an instance list, such as `DeviceGemmXdl<F16, ..., 256, 128, ...>`."""

    location: str  # file:line, relative to the checkout
    values: dict[str, str]  # numbers, shapes, truth values and enumerators, by parameter
    types: dict[str, str]  # these may be aliases, so they prove nothing where they differ


@dataclass(eq=False)
class Declarations:
    """All that is known for the kernels of one source. A run keeps its own copy."""

    templates: dict[str, list[Template]] = field(default_factory=dict)
    enumerations: dict[str, list[Enumeration]] = field(default_factory=dict)
    rows: list[InstanceRow] = field(default_factory=list)
    rows_of_unit: dict[str, list[int]] = field(default_factory=dict)  # indices into `rows`
    # The labels that the compiled units have among all of the target's.
    unit_labels: dict[str, str] = field(default_factory=dict)
    type_strings: list[str] = field(default_factory=list)  # see parse/cpp/type_strings.py

    def to_data(self) -> dict[str, Any]:
        """What JSON can hold, and `from_data` restores."""
        return {"format": _FORMAT, **vars(self)}

    @classmethod
    def from_data(cls, data: Any) -> Declarations | None:
        """None if the data is missing, damaged or of another format: names are only an aid."""
        try:
            if data["format"] != _FORMAT:
                return None
            return cls(
                {name: list(map(_template, some)) for name, some in data["templates"].items()},
                {
                    n: [Enumeration(*one) for one in some]
                    for n, some in data["enumerations"].items()
                },
                [InstanceRow(*row) for row in data["rows"]],
                dict(data["rows_of_unit"]),
                dict(data["unit_labels"]),
                list(data.get("type_strings", ())),
            )
        except (AttributeError, KeyError, TypeError, ValueError):
            return None


def merged(first: Declarations | None, second: Declarations) -> Declarations:
    """The declarations of two builds of one checkout, such as for two GPUs."""
    if first is None:
        return second
    rows = {row.location: row for row in (*first.rows, *second.rows)}
    numbers = {location: number for number, location in enumerate(rows)}
    rows_of_unit: dict[str, list[int]] = {}
    for part in (first, second):
        for unit, indices in part.rows_of_unit.items():
            own = {numbers[part.rows[index].location] for index in indices}
            rows_of_unit[unit] = sorted(own.union(rows_of_unit.get(unit, ())))
    return Declarations(
        {**second.templates, **first.templates},
        {**second.enumerations, **first.enumerations},
        list(rows.values()),
        rows_of_unit,
        {**second.unit_labels, **first.unit_labels},
        sorted({*first.type_strings, *second.type_strings}),
    )


def _template(data: Sequence[Any]) -> Template:
    scope, is_function, parameters = data
    return Template(scope, is_function, [TemplateParameter(*one) for one in parameters])
