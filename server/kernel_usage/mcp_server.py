"""The MCP face: each tool of the catalog, with schemas made from its signature."""

import contextlib
import json
import os
import signal
from functools import cache
from importlib.metadata import version
from typing import Any, get_origin

import anyio
import anyio.from_thread
import anyio.to_thread
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server
from pydantic import TypeAdapter, ValidationError

from kernel_usage.edits.flag_edit import repair_abandoned_edits
from kernel_usage.model.errors import UsageError, did_you_mean
from kernel_usage.tools.arguments import Caller
from kernel_usage.tools.catalog import REQUIRED, TOOL_MODULES, Parameter, Tool, load_tool

NAME = "ck-kernel-resource-usage"
INSTRUCTIONS = (
    "Registers, spills, scratch, LDS and occupancy of GPU kernels. For a CK target call analyze, "
    "then wait_run while it is running; for an existing log or binary call report. Tell the user "
    "`summary` and all `warnings`. null means unknown, never 0."
)
_READ_ONLY = ("report", "compare", "wait_run", "verify_repo", "occupancy", "lds_budget")
_DESTRUCTIVE = ("storage",)


def tool_list() -> list[types.Tool]:
    return [_describe(load_tool(name)) for name in TOOL_MODULES]


def make_server() -> Server[Any]:
    tools = tool_list()

    async def list_tools(context: object, parameters: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=tools)

    return Server(
        NAME,
        version=version(NAME),
        instructions=INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=_call_tool,
    )


def serve() -> None:
    # Nothing to clean up: workers and the guardian act on their closed pipes, whatever the end.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, frame: os._exit(128 + number))
    # A client may start its servers in /.
    with contextlib.suppress(OSError):
        os.chdir(os.environ.get("CLAUDE_PROJECT_DIR", "."))
    with contextlib.suppress(OSError, UsageError):  # the first call tries again, and reports
        repair_abandoned_edits()
    anyio.run(_serve_stdio)


async def _serve_stdio() -> None:
    server = make_server()
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())
    os._exit(0)  # a call that is still at work must not keep the process, and its edits, alive


async def _call_tool(
    context: ServerRequestContext[Any], call: types.CallToolRequestParams
) -> types.CallToolResult:
    told = 0.0

    def on_progress(message: str, done: float, total: float | None) -> None:
        nonlocal told
        told = max(done, told + 0.001)  # the protocol wants it to rise, also from phase to phase
        with contextlib.suppress(Exception):  # the client may have given up on the call
            total = total if total and total >= told else None
            anyio.from_thread.run(context.session.report_progress, round(told, 3), total, message)

    try:
        if call.name not in TOOL_MODULES:
            raise UsageError(
                f"There is no tool {call.name}.{did_you_mean(call.name, TOOL_MODULES)}"
            )
        tool = load_tool(call.name)
        arguments = _checked(tool, call.arguments or {})
        answer = await anyio.to_thread.run_sync(
            tool.call, Caller(on_progress), arguments, abandon_on_cancel=True
        )
    except UsageError as error:
        return types.CallToolResult(content=[types.TextContent(text=str(error))], is_error=True)
    text = json.dumps(answer, ensure_ascii=False, separators=(",", ":"))
    return types.CallToolResult(content=[types.TextContent(text=text)], structured_content=answer)


def _checked(tool: Tool, given: dict[str, Any]) -> dict[str, Any]:
    known = {parameter.name: parameter for parameter in tool.parameters}
    for name in given.keys() - known.keys():
        hint = did_you_mean(name, known) or f" It takes {', '.join(known)}."
        raise UsageError(f"{tool.name} has no argument `{name}`.{hint}")
    arguments = {n: _value(known[n], value) for n, value in given.items() if value is not None}
    for parameter in tool.parameters:
        if parameter.default is REQUIRED and parameter.name not in arguments:
            raise UsageError(f"{tool.name} needs `{parameter.name}`: {parameter.help}.")
    return arguments


def _value(parameter: Parameter, value: Any) -> Any:
    if get_origin(parameter.type) is list and isinstance(value, str):
        # Some clients send a list as its JSON text, and models give one item without the list.
        with contextlib.suppress(ValidationError):
            return _adapter(parameter.type).validate_json(value)
        value = [value]
    try:
        return _adapter(parameter.type).validate_python(value)
    except ValidationError as error:
        problem = error.errors()[0]["msg"]
        raise UsageError(f"`{parameter.name}` cannot be {value!r}. {problem}.") from None


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _describe(tool: Tool) -> types.Tool:
    properties = {}
    for parameter in tool.parameters:
        schema = {**_schema(parameter.type), "description": parameter.help}
        if parameter.default and parameter.default is not REQUIRED:
            schema["default"] = parameter.default
        properties[parameter.name] = schema
    required = [parameter.name for parameter in tool.parameters if parameter.default is REQUIRED]
    return types.Tool(
        name=tool.name,
        description=tool.description,
        input_schema={"type": "object", "properties": properties, "required": required},
        output_schema=_schema(tool.answer_type),
        annotations=types.ToolAnnotations(
            read_only_hint=tool.name in _READ_ONLY,
            destructive_hint=tool.name in _DESTRUCTIVE,
            open_world_hint=tool.name == "resolve_container",
        ),
    )


def _schema(kind: Any) -> dict[str, Any]:
    """Without `$ref` and `anyOf`, which some clients mishandle."""
    schema = _adapter(kind).json_schema()
    definitions = schema.pop("$defs", {})

    def plain(node: dict[str, Any]) -> dict[str, Any]:
        node = definitions[node["$ref"].rpartition("/")[2]] if "$ref" in node else node
        result = {key: value for key, value in node.items() if key not in ("title", "description")}
        if "anyOf" in result:
            options = [plain(option) for option in result.pop("anyOf")]
            result = {key: value for option in options for key, value in option.items()}
            result["type"] = [option["type"] for option in options]
        for key in ("items", "additionalProperties"):
            if isinstance(result.get(key), dict):
                result[key] = plain(result[key])
        if "properties" in result:
            result["properties"] = {name: plain(one) for name, one in result["properties"].items()}
        return result

    return plain(schema)
