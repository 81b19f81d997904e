"""The MCP face: offers each tool, checks a call's arguments, and passes on its progress."""

import contextlib
import json
import logging
import os
import signal
from importlib.metadata import version
from typing import Any

import anyio
import anyio.from_thread
import anyio.to_thread
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

from kernel_usage.building.remark_flag.edit import repair_abandoned_edits
from kernel_usage.faces.mcp_schemas import tool_list
from kernel_usage.features import TOOL_NAMES, load_tool
from kernel_usage.model.errors import UsageError, did_you_mean
from kernel_usage.runs.caller import Caller, OnProgress

log = logging.getLogger(__name__)

NAME = "ck-kernel-resource-usage"
INSTRUCTIONS = (
    "Registers, spills, scratch, LDS and occupancy of GPU kernels. For a CK target call analyze, "
    "then wait_run while it is running; for an existing log or binary call report. Tell the user "
    "`summary` and all `warnings`. null means unknown, never 0. An argument without a description "
    "is as in analyze or report."
)


def make_server() -> Server[Any]:
    """The server, not yet connected to anything."""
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
    """Speaks MCP on standard input and output, until that closes."""
    # The SDK would hang on SIGINT. There is nothing to clean up here: the workers and the guardian
    # do that when their pipes close, which covers SIGKILL too.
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
    log.debug("call of %s with %s", call.name, call.arguments)
    caller = Caller(on_progress=_progress_sender(context))
    try:
        if call.name not in TOOL_NAMES:
            raise UsageError(f"There is no tool {call.name}.{did_you_mean(call.name, TOOL_NAMES)}")
        answer = await anyio.to_thread.run_sync(
            load_tool(call.name).call, caller, call.arguments or {}, abandon_on_cancel=True
        )
    except anyio.get_cancelled_exc_class():
        caller.gave_up.set()
        raise
    except UsageError as error:
        log.debug("%s refused: %s", call.name, error)
        message = types.TextContent(text=_valid_unicode(str(error)))
        return types.CallToolResult(content=[message], is_error=True)
    text = _valid_unicode(json.dumps(answer.as_data(), ensure_ascii=False, separators=(",", ":")))
    content: list[types.ContentBlock] = [types.TextContent(text=text)]
    return types.CallToolResult(content=content, structured_content=json.loads(text))


def _progress_sender(context: ServerRequestContext[Any]) -> OnProgress:
    """A function that sends progress to the client, and that a tool's thread may call."""
    last = 0.0

    def send(message: str, done: float, total: float | None) -> None:
        nonlocal last
        last = max(done, last + 0.001)  # the protocol wants it to rise, also from phase to phase
        total = total if total and total >= last else None
        report = context.session.report_progress
        with contextlib.suppress(Exception):  # the client may have given up on the call
            anyio.from_thread.run(report, round(last, 3), total, _valid_unicode(message))

    return send


def _valid_unicode(text: str) -> str:
    """A file name that is not UTF-8 holds surrogates, on which the SDK's writer would die."""
    return text.encode(errors="replace").decode()
