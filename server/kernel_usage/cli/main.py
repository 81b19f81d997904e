"""Makes the subcommands from the tools' signatures."""

import gc
import inspect
import os
import sys
import traceback
from collections.abc import Callable
from typing import Annotated, Any

import typer

from kernel_usage.cli.output import (
    Format,
    exit_status,
    in_command_words,
    print_answer,
    progress_display,
)
from kernel_usage.model.errors import UsageError, explain_os_error
from kernel_usage.render.document import printable
from kernel_usage.tools.arguments import Caller
from kernel_usage.tools.catalog import TOOL_MODULES, Parameter, Tool, load_tool

_OTHER_SPELLINGS = {"cmake_options": ["-D"], "jobs": ["-j"], "candidates": ["--candidate"]}
_BISECT_SKIP = 125
_FORMAT = Parameter("format", Format, "How to print the answer", "table", None)
_BISECT = Parameter("bisect", bool, "Exit 125, not 2, so git bisect skips the commit", False, None)


def main() -> None:
    gc.set_threshold(200_000)  # kernel records hold no cycles, and there may be 100,000
    app = typer.Typer(
        help="Registers, spills, LDS and occupancy of GPU kernels. Start with `analyze TARGET`. "
        "Exit status: 0 answered, 1 regression or over budget, 2 no complete answer.",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_options)
    # Only the tool that was asked for is imported, which keeps a small report quick.
    asked = sys.argv[1].replace("-", "_") if len(sys.argv) > 1 else ""
    for name in [asked] if asked in TOOL_MODULES else TOOL_MODULES:
        tool = load_tool(name)
        app.command(name.replace("_", "-"), help=tool.description)(_command(tool))
        if name == asked:
            sys.argv[1] = name.replace("_", "-")
    app.command()(serve)
    app(prog_name="kernel-usage")


def serve() -> None:
    """Speak MCP on standard input and output."""
    from kernel_usage import mcp_server

    mcp_server.serve()


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(version("ck-kernel-resource-usage"))
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version", callback=_print_version)
    ] = False,
) -> None:
    pass


def _command(tool: Tool) -> Callable[..., None]:
    def command(format: Format, bisect: bool = False, **arguments: Any) -> None:
        status = _run(tool, format, arguments)
        raise typer.Exit(_BISECT_SKIP if bisect and status == 2 else status)

    positional = 2 if tool.name == "compare" else 1
    extra = [_FORMAT, _BISECT] if tool.name in ("analyze", "compare", "check_budget") else [_FORMAT]
    parameters = [
        _as_typer(tool, parameter, index < positional)
        for index, parameter in enumerate([*tool.parameters, *extra])
    ]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def _as_typer(tool: Tool, parameter: Parameter, is_positional: bool) -> inspect.Parameter:
    spellings = [f"--{parameter.name.replace('_', '-')}", *_OTHER_SPELLINGS.get(parameter.name, [])]
    # A command waits for the end of what it starts, so this flag is accepted and has no effect.
    is_hidden = parameter.name == "wait_seconds" and not tool.name.endswith("_run")
    how = typer.Option(*spellings, help=parameter.help, hidden=is_hidden)
    if is_positional:
        how = typer.Argument(help=parameter.help)
    kind = parameter.type | None if parameter.default is None else parameter.type
    return inspect.Parameter(
        parameter.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=parameter.default,
        annotation=Annotated[kind, how],
    )


def _run(tool: Tool, format: Format, arguments: dict[str, Any]) -> int:
    try:
        with progress_display() as on_progress:
            lists_everything = format in ("csv", "json", "html")
            answer = tool.call(Caller(on_progress, True, lists_everything), arguments)
        print_answer(answer, format)
    except UsageError as error:
        print(f"error: {printable(in_command_words(str(error)))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted. Finished units are kept for the next run.", file=sys.stderr)
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # as when piped to head
    except OSError as error:
        print(f"error: the answer could not be written: {explain_os_error(error)}", file=sys.stderr)
        return 2
    except Exception:
        traceback.print_exc()  # a bug of ours, which must not pass for a regression's status 1
        return 2
    return 0 if tool.name == "cancel_run" else exit_status(answer)
