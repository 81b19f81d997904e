"""The `@tool` decorator, with which a function declares all that the faces need to offer it."""

import dataclasses
import inspect
import math
import typing
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from types import NoneType, UnionType
from typing import Any, TypedDict, Unpack

from kernel_usage.edits.flag_edit import repair_abandoned_edits
from kernel_usage.edits.journal import damaged_edit_ids, open_edits
from kernel_usage.model.errors import UsageError, explain_os_error
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.run import Run
from kernel_usage.runs.store import RUN_ID
from kernel_usage.runs.taking_up import call_of_run
from kernel_usage.tools.shared.answers import Answer

REQUIRED = inspect.Parameter.empty


class Group(Enum):
    """The headings of the command line's help, in their order."""

    USUAL = "Start here"
    CHECKS = "Checks and experiments"
    WHAT_IF = "What-ifs, without a build"
    RUNS = "Runs and storage"
    SETUP = "Set-up"
    STEPS = "Step by step, in place of analyze"


@dataclass(frozen=True)
class AtLeast:
    """In an argument's annotation: its smallest value."""

    minimum: int


@dataclass(frozen=True)
class Parameter:
    """One argument as a user gives it."""

    name: str
    type: Any  # without None
    help: str
    default: Any
    minimum: int | None = None


@dataclass(frozen=True, kw_only=True)
class Tool:
    """A function that both faces offer. Its docstring tells an agent when to use it."""

    function: Callable[..., Answer]
    headline: str  # for the list of commands
    group: Group
    rank: int = 9  # within the group
    positional: int = 1  # how many of its first arguments the command line takes without a flag
    is_read_only: bool = False
    is_destructive: bool = False  # it can delete or replace something
    uses_network: bool = False
    gives_verdict: bool = False  # the command then takes --bisect
    stores_kernels: bool = False  # the id of its run is a source for other tools
    reads_several: bool = False  # the command takes several words as its one source
    takes_up_runs: bool = False  # a run's id as its `target` stands for that run's arguments
    relays_runs: bool = False  # it answers as the tool that started the run did
    always_succeeds: bool = False  # its exit status does not follow its answer's `status`
    answer_of_run: Callable[[Caller, Run], Answer] | None = None  # if a stored result is not enough

    @property
    def name(self) -> str:
        """As MCP spells it; the command has hyphens for the underscores."""
        return self.function.__name__

    @property
    def description(self) -> str:
        """The docstring, on one line."""
        return " ".join((self.function.__doc__ or "").split())

    @property
    def sort_key(self) -> tuple[int, int, str]:
        """Its place among the tools."""
        return list(Group).index(self.group), self.rank, self.name

    @property
    def answer_type(self) -> type[Answer]:
        """The model that it returns."""
        return typing.cast(type[Answer], self._signature.return_annotation)

    @cached_property
    def parameters(self) -> list[Parameter]:
        """Its arguments. One whose type is a dataclass stands for that class's fields."""
        return [one for declared in self._declared for one in _parameters_of(declared)]

    def call(self, caller: Caller, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The answer as plain data. Each value must be of its parameter's type."""
        for parameter in self.parameters:
            _check_value(parameter, arguments.get(parameter.name))
        repairs = _repair_abandoned_edits()
        try:
            arguments = self._with_those_of_run(arguments)
            caller = dataclasses.replace(caller, arguments=arguments)
            answer = self.function(caller, **self._grouped(arguments)).as_data()
        except OSError as error:
            raise UsageError(explain_os_error(error)) from None
        answer["warnings"] += repairs + _standing_edits(answer.get("edit_id"))
        return answer

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.function, eval_str=True)

    @cached_property
    def _declared(self) -> list[inspect.Parameter]:
        """The function's parameters after the caller."""
        return list(self._signature.parameters.values())[1:]

    def _with_those_of_run(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        if not self.takes_up_runs or not RUN_ID.fullmatch(arguments.get("target") or ""):
            return arguments
        changes = dict(arguments)
        call = call_of_run(changes.pop("target"), changes)
        return {one.name: call[one.name] for one in self.parameters if one.name in call}

    def _grouped(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The function's own arguments, with the fields of each dataclass gathered into one."""
        remaining, groups = dict(arguments), {}
        for declared in self._declared:
            if dataclasses.is_dataclass(declared.annotation):
                names = {field.name for field in dataclasses.fields(declared.annotation)}
                values = {name: remaining.pop(name) for name in names & remaining.keys()}
                groups[declared.name] = typing.cast(type, declared.annotation)(**values)
        return {**remaining, **groups}


class _Traits(TypedDict, total=False):
    rank: int
    positional: int
    is_read_only: bool
    is_destructive: bool
    uses_network: bool
    gives_verdict: bool
    stores_kernels: bool
    reads_several: bool
    takes_up_runs: bool
    relays_runs: bool
    always_succeeds: bool
    answer_of_run: Callable[[Caller, Run], Answer]


def tool(
    headline: str, group: Group, **traits: Unpack[_Traits]
) -> Callable[[Callable[..., Answer]], Tool]:
    """Declares a function as a tool; see `Tool` for the traits.

    The function takes a `Caller`, and then arguments annotated as `Annotated[type, "help"]`.
    """
    return lambda function: Tool(function=function, headline=headline, group=group, **traits)


def _parameters_of(declared: inspect.Parameter) -> Iterator[Parameter]:
    if not dataclasses.is_dataclass(declared.annotation):
        yield _parameter(declared.name, declared.annotation, declared.default)
        return
    annotations = typing.get_type_hints(declared.annotation, include_extras=True)
    for field in dataclasses.fields(declared.annotation):
        yield _parameter(field.name, annotations[field.name], field.default)


def _parameter(name: str, annotation: Any, default: Any) -> Parameter:
    if typing.get_origin(annotation) is not typing.Annotated:
        raise TypeError(f'The argument {name} needs a help text: Annotated[type, "help"].')
    kind, text, *bounds = typing.get_args(annotation)
    if typing.get_origin(kind) in (UnionType, typing.Union):
        (kind,) = (option for option in typing.get_args(kind) if option is not NoneType)
    if kind is bool and default is True:
        raise TypeError(f"A flag cannot be on by default. Declare the opposite of {name}.")
    minimum = next((bound.minimum for bound in bounds if isinstance(bound, AtLeast)), None)
    return Parameter(name, kind, text, default, minimum)


def _check_value(parameter: Parameter, value: Any) -> None:
    least = parameter.minimum
    if value is not None and least is not None and not least <= value < math.inf:
        raise UsageError(f"`{parameter.name}` must be {least} or more, not {value}.")
    if any("\0" in str(item) for item in (value if isinstance(value, list) else [value])):
        raise UsageError(f"`{parameter.name}` holds a NUL character. Remove it.")


def _repair_abandoned_edits() -> list[str]:
    try:
        repaired = repair_abandoned_edits()
    except (OSError, UsageError) as error:
        return [f"An edit left by an earlier run could not be undone. {error}"]
    return [f"An edit left by an earlier run was found in {path}: {how}." for path, how in repaired]


def _standing_edits(just_made: str | None) -> list[str]:
    lasting = [
        f"The flag for {edit.target} is still in {edit.root} ({edit.id}); revert_flag removes it."
        for edit in open_edits()
        if edit.owner is None and edit.id != just_made
    ]
    damaged = [
        f"The journal's entry for {edit_id} is damaged, and its lines may still be in a checkout. "
        f"Call revert_flag there, with `edit_id` {edit_id}."
        for edit_id in damaged_edit_ids()
    ]
    return lasting + damaged
