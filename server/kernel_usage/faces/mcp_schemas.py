"""The JSON schemas of the tools, in a form that every MCP client can take."""

from typing import Any

from mcp import types

from kernel_usage.answers.answer import SlowAnswer
from kernel_usage.features import all_tools
from kernel_usage.features.declaring import REQUIRED, Tool, adapter_for

Schema = dict[str, Any]

_LEFT_OUT_KEYS = ("title", "description", "default")


def tool_list() -> list[types.Tool]:
    """What the server answers to tools/list. An argument is explained where it first appears."""
    tools, explained = all_tools(), set[tuple[str, str]]()
    return [
        types.Tool(
            name=tool.name,
            description=tool.description,
            input_schema=_input_schema(tool, explained),
            output_schema=_any_run_schema(tools) if tool.relays_runs else _schema(tool.answer_type),
            annotations=types.ToolAnnotations(
                read_only_hint=tool.is_read_only,
                destructive_hint=tool.is_destructive,
                open_world_hint=tool.uses_network,
            ),
        )
        for tool in tools
    ]


def _input_schema(tool: Tool, explained: set[tuple[str, str]]) -> Schema:
    properties = {}
    for parameter in tool.parameters:
        schema = properties[parameter.name] = _schema(parameter.type)
        if (parameter.name, parameter.help) not in explained:
            explained.add((parameter.name, parameter.help))
            schema["description"] = parameter.help
        if parameter.default and parameter.default is not REQUIRED:
            schema["default"] = parameter.default
    required = [parameter.name for parameter in tool.parameters if parameter.default is REQUIRED]
    return {"type": "object", "properties": properties} | (
        {"required": required} if required else {}
    )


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
    """The same schema without `$ref` and `anyOf`, which some clients mishandle."""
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
