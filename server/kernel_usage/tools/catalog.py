"""The list of tools, and the one way in which a face calls them."""

import importlib
import inspect
import math
import typing
from collections.abc import Callable
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Any

from kernel_usage.edits.flag_edit import repair_abandoned_edits
from kernel_usage.edits.journal import open_edits
from kernel_usage.model.errors import UsageError, explain_os_error
from kernel_usage.tools.arguments import AtLeast, Caller

# Each tool and its module, which is imported only when it is needed.
TOOL_MODULES = {
    "analyze": "building",
    "report": "reporting",
    "inspect_kernel": "inspecting",
    "compare": "comparing",
    "list_targets": "building",
    "wait_run": "waiting",
    "cancel_run": "waiting",
    "verify_repo": "places",
    "resolve_container": "places",
    "detect_arch": "places",
    "inject_flag": "editing",
    "build": "building",
    "parse_log": "parsing",
    "revert_flag": "editing",
    "check_budget": "gating",
    "try_flags": "flag_trials",
    "compare_compile_time": "compile_time",
    "occupancy": "calculators",
    "lds_budget": "calculators",
    "storage": "storage",
}
REQUIRED = inspect.Parameter.empty


@dataclass(frozen=True)
class Parameter:
    name: str
    type: Any  # without None
    help: str
    default: Any
    minimum: int | None


@dataclass(frozen=True)
class Tool:
    name: str
    function: Callable[..., Any]
    description: str
    parameters: list[Parameter]
    answer_type: Any

    def call(self, caller: Caller, arguments: dict[str, Any]) -> dict[str, Any]:
        for parameter in self.parameters:
            value, least = arguments.get(parameter.name), parameter.minimum
            if value is not None and least is not None and not least <= value < math.inf:
                raise UsageError(f"`{parameter.name}` must be {least} or more, not {value}.")
            if "\0" in "".join(value if isinstance(value, list) else [str(value)]):
                raise UsageError(f"`{parameter.name}` holds a NUL character. Remove it.")
        repairs = _repair()
        try:
            answer: dict[str, Any] = self.function(caller, **arguments)
        except OSError as error:
            raise UsageError(explain_os_error(error)) from None
        answer["warnings"] += repairs + _standing_edits(answer.get("edit_id"))
        return answer


def load_tool(name: str) -> Tool:
    function = getattr(importlib.import_module(f"{__package__}.{TOOL_MODULES[name]}"), name)
    signature = inspect.signature(function)
    parameters = [_parameter(parameter) for parameter in signature.parameters.values()][1:]
    description = " ".join((function.__doc__ or "").split())
    return Tool(name, function, description, parameters, signature.return_annotation)


def _parameter(parameter: inspect.Parameter) -> Parameter:
    kind, text, *bounds = typing.get_args(parameter.annotation) or (parameter.annotation, "")
    if typing.get_origin(kind) in (UnionType, typing.Union):
        (kind,) = (option for option in typing.get_args(kind) if option is not NoneType)
    minimum = next((bound.minimum for bound in bounds if isinstance(bound, AtLeast)), None)
    return Parameter(parameter.name, kind, text, parameter.default, minimum)


def _repair() -> list[str]:
    try:
        repaired = repair_abandoned_edits()
    except (OSError, UsageError) as error:
        return [f"An edit left by an earlier run could not be undone. {error}"]
    return [f"An edit left by an earlier run was found in {path}: {how}." for path, how in repaired]


def _standing_edits(just_made: str | None) -> list[str]:
    return [
        f"The flag for {edit.target} is still in {edit.root} ({edit.id}); revert_flag removes it."
        for edit in open_edits()
        if edit.owner is None and edit.id != just_made
    ]
