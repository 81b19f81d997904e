"""The `@tool` decorator, with which a function declares all that the faces need to offer it."""

import contextlib
import dataclasses
import inspect
import json
import math
import os
import re
import typing
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cache, cached_property
from types import NoneType, UnionType
from typing import Any, TypedDict, Unpack

from pydantic import TypeAdapter, ValidationError
from typing_extensions import is_typeddict

from kernel_usage.answers.answer import Answer
from kernel_usage.building.remark_flag.edit import repair_abandoned_edits
from kernel_usage.building.remark_flag.journal import damaged_edit_ids, open_edits
from kernel_usage.model.errors import UnknownArgument, UsageError, did_you_mean, explain_os_error
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.resume import call_of_run
from kernel_usage.runs.run import Run
from kernel_usage.runs.store import RUN_ID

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
class Just:
    """In the annotation of a dataclass: the only ones of its fields that the tool takes."""

    names: Collection[str]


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
    """A function that all faces offer. Its docstring tells an agent when to use it."""

    function: Callable[..., Answer]
    headline: str  # for the list of commands
    group: Group
    positional: int = 1  # how many of its first arguments the command line takes without a flag
    is_read_only: bool = False
    is_destructive: bool = False  # it can delete or replace something
    uses_network: bool = False
    gives_verdict: bool = False  # the command then takes --bisect
    reads_several: bool = False  # the command takes several words as its one source
    takes_up_runs: bool = False  # a run's id as its `target` stands for that run's arguments
    relays_runs: bool = False  # it answers as the tool that started the run did
    always_succeeds: bool = False  # its exit status does not follow its answer's
    answer_of_run: Callable[[Caller, Run], Answer] | None = None  # if a stored result is not enough

    @property
    def name(self) -> str:
        """As MCP spells it; the command has hyphens for the underscores."""
        return self.function.__name__

    @property
    def description(self) -> str:
        return " ".join((self.function.__doc__ or "").split())

    @property
    def answer_type(self) -> type[Answer]:
        return typing.cast(type[Answer], self._signature.return_annotation)

    @cached_property
    def parameters(self) -> list[Parameter]:
        """Its arguments. One whose type is a dataclass stands for that class's fields."""
        return [one for declared in self._declared for one in _parameters_of(declared)]

    def checked(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments in their declared types, without those that are None."""
        known = {parameter.name: parameter for parameter in self.parameters}
        for name in given.keys() - known.keys():
            hint = did_you_mean(name, known) or f" It takes {', '.join(known)}."
            raise UnknownArgument(f"{self.name} has no argument `{name}`.{hint}")
        for one in self.parameters:
            if one.default is REQUIRED and given.get(one.name) is None:
                raise UsageError(f"{self.name} needs `{one.name}`: {one.help}.")
        return {
            n: _checked_value(known[n], value) for n, value in given.items() if value is not None
        }

    def call(self, caller: Caller, given: Mapping[str, Any]) -> Answer:
        arguments = self.checked(given)
        repairs = _repair_abandoned_edits()
        standing = {edit.id for edit in open_edits()}
        try:
            arguments = self._with_those_of_run(arguments)
            caller = dataclasses.replace(caller, arguments=arguments)
            answer = self.function(caller, **self._grouped(arguments))
        except OSError as error:
            raise UsageError(explain_os_error(error)) from None
        answer.warnings += repairs + _standing_edits(standing)
        return answer

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.function, eval_str=True)

    @cached_property
    def _declared(self) -> list[inspect.Parameter]:
        """The function's parameters after the caller."""
        return list(self._signature.parameters.values())[1:]

    def _with_those_of_run(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if not self.takes_up_runs or not RUN_ID.fullmatch(arguments.get("target") or ""):
            return arguments
        changes = dict(arguments)
        call = call_of_run(changes.pop("target"), changes)
        return {one.name: call[one.name] for one in self.parameters if one.name in call}

    def _grouped(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The function's own arguments, with the fields of each dataclass gathered into one."""
        remaining, groups = dict(arguments), {}
        for declared in self._declared:
            if kind := _dataclass_of(declared):
                names = {one.name for one in _parameters_of(declared)} & remaining.keys()
                groups[declared.name] = kind(**{name: remaining.pop(name) for name in names})
        return {**remaining, **groups}


class _Traits(TypedDict, total=False):
    positional: int
    is_read_only: bool
    is_destructive: bool
    uses_network: bool
    gives_verdict: bool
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
    kind, marks = _dataclass_of(declared), typing.get_args(declared.annotation)[1:]
    if kind is None:
        if typing.get_origin(declared.annotation) is not typing.Annotated:
            raise TypeError(f'{declared.name} needs a help text: Annotated[type, "help"].')
        least = next((mark.minimum for mark in marks if isinstance(mark, AtLeast)), None)
        plain = typing.get_args(declared.annotation)[0]
        yield Parameter(declared.name, _without_none(plain), marks[0], declared.default, least)
        return
    types = typing.get_type_hints(kind)
    for field in dataclasses.fields(kind):
        if field.metadata and all(field.name in just.names for just in marks):
            text, least = field.metadata["help"], field.metadata["at_least"]
            yield Parameter(
                field.name, _without_none(types[field.name]), text, field.default, least
            )


def _repair_abandoned_edits() -> list[str]:
    try:
        repaired = repair_abandoned_edits()
    except (OSError, UsageError) as error:
        return [f"An edit left by an earlier run could not be undone. {error}"]
    return [f"An edit left by an earlier run was found in {path}: {how}." for path, how in repaired]


def _standing_edits(known_before: Collection[str]) -> list[str]:
    lasting = [
        f"The flag for {edit.target} is still in {edit.root} ({edit.id}); revert_flag removes it."
        for edit in open_edits()
        if edit.owner is None and edit.id in known_before
    ]
    damaged = [
        f"The journal's entry for {edit_id} is damaged, and its lines may still be in a checkout. "
        f"Call revert_flag there, with `edit_id` {edit_id}."
        for edit_id in damaged_edit_ids()
    ]
    return lasting + damaged


def _dataclass_of(declared: inspect.Parameter) -> Any:
    kind = getattr(declared.annotation, "__origin__", declared.annotation)
    return kind if dataclasses.is_dataclass(kind) else None


def _without_none(kind: Any) -> Any:
    if typing.get_origin(kind) in (UnionType, typing.Union):
        (kind,) = (option for option in typing.get_args(kind) if option is not NoneType)
    return kind


@cache
def adapter_for(kind: Any) -> TypeAdapter[Any]:
    """Validates and describes values of a type."""
    return TypeAdapter(kind)


def _checked_value(parameter: Parameter, given: Any) -> Any:
    name, kind, least = parameter.name, parameter.type, parameter.minimum
    value = os.fspath(given) if isinstance(given, os.PathLike) else given
    if typing.get_origin(kind) is list and isinstance(value, str | dict):
        # Some clients send a list as its JSON text, and people give one item without the list.
        is_json = isinstance(value, str) and re.match(r'\s*\[\s*["{\]]', value)
        with contextlib.suppress(ValueError):
            value = json.loads(str(value)) if is_json else value
        value = value if isinstance(value, list) else [value]
    if isinstance(value, list) and is_typeddict(
        typing.get_args(kind)[0] if kind is not str and typing.get_args(kind) else kind
    ):
        with contextlib.suppress(ValueError):  # a command gives each as its JSON text
            value = [json.loads(one) if isinstance(one, str) else one for one in value]
    if isinstance(value, list | tuple):
        value = [os.fspath(one) if isinstance(one, os.PathLike) else one for one in value]
    try:
        value = value if type(value) is kind else adapter_for(kind).validate_python(value)
    except ValidationError as error:
        raise UsageError(
            f"`{name}` cannot be {given!r:.200}. {error.errors()[0]['msg']}."
        ) from None
    if least is not None and not least <= value < math.inf:
        raise UsageError(f"`{name}` must be {least} or more, not {value}.")
    if any("\0" in str(item) for item in (value if isinstance(value, list) else [value])):
        raise UsageError(f"`{name}` holds a NUL character. Remove it.")
    return value
