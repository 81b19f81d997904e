"""The JSON schemas of the tools, in a form that every MCP client can take."""

from functools import cache
from typing import Any

from mcp import types
from pydantic import TypeAdapter

from kernel_usage.tools import all_tools
from kernel_usage.tools.shared.answers import SlowAnswer
from kernel_usage.tools.shared.declaring import REQUIRED, Tool

Schema = dict[str, Any]

_LEFT_OUT_KEYS = ("title", "description", "default")


def tool_list() -> list[types.Tool]:
    """What the server answers to tools/list."""
    tools = all_tools()
    return [
        types.Tool(
            name=tool.name,
            description=tool.description,
            input_schema=_input_schema(tool),
            output_schema=_any_run_schema(tools) if tool.relays_runs else _schema(tool.answer_type),
            annotations=types.ToolAnnotations(
                read_only_hint=tool.is_read_only,
                destructive_hint=tool.is_destructive,
                open_world_hint=tool.uses_network,
            ),
        )
        for tool in tools
    ]


@cache
def adapter_for(kind: Any) -> TypeAdapter[Any]:
    """Validates and describes values of a type."""
    return TypeAdapter(kind)


def _input_schema(tool: Tool) -> Schema:
    properties = {}
    for parameter in tool.parameters:
        schema = {**_schema(parameter.type), "description": parameter.help}
        if parameter.default and parameter.default is not REQUIRED:
            schema["default"] = parameter.default
        properties[parameter.name] = schema
    required = [parameter.name for parameter in tool.parameters if parameter.default is REQUIRED]
    return {"type": "object", "properties": properties, "required": required}


def _any_run_schema(tools: list[Tool]) -> Schema:
    """Has the fields of all the tools that can hand over to wait_run."""
    schemas = [_schema(t.answer_type) for t in tools if issubclass(t.answer_type, SlowAnswer)]
    merged = _schema(SlowAnswer)
    for schema in schemas:
        merged["properties"].update(schema["properties"])
    statuses = (status for schema in schemas for status in schema["properties"]["status"]["enum"])
    merged["properties"]["status"] = {"type": "string", "enum": list(dict.fromkeys(statuses))}
    return merged


def _schema(kind: Any) -> Schema:
    schema = adapter_for(kind).json_schema()
    return _plain(schema, schema.pop("$defs", {}))


def _plain(node: Schema, definitions: dict[str, Schema]) -> Schema:
    """Without `$ref` and `anyOf`, which some clients mishandle."""
    if "$ref" in node:
        node = definitions[node["$ref"].rpartition("/")[2]]
    plain = {key: value for key, value in node.items() if key not in _LEFT_OUT_KEYS}
    if "anyOf" in plain:
        options = [_plain(option, definitions) for option in plain.pop("anyOf")]
        plain = {key: value for option in options for key, value in option.items()}
        plain["type"] = [option["type"] for option in options]
    # A later release may add fields, and a client may still hold this schema then.
    if plain.get("additionalProperties") is False:
        del plain["additionalProperties"]
    for key in ("items", "additionalProperties"):
        if isinstance(plain.get(key), dict):
            plain[key] = _plain(plain[key], definitions)
    if "properties" in plain:
        fields = plain["properties"].items()
        plain["properties"] = {name: _plain(field, definitions) for name, field in fields}
    return plain
