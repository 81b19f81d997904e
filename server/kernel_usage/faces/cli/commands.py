"""Makes a subcommand from a tool's declaration, and runs it."""

import os
import sys
import traceback
from dataclasses import fields
from typing import Any, Literal, get_args, get_origin

import click
from click.shell_completion import CompletionItem

from kernel_usage.answers.answer import Call, ExitStatus
from kernel_usage.answers.document import printable
from kernel_usage.answers.formats import Format
from kernel_usage.faces.cli.output import in_command_words, print_answer
from kernel_usage.faces.cli.progress import progress_display
from kernel_usage.features.arguments import SourceOptions
from kernel_usage.features.declaring import REQUIRED, Parameter, Tool
from kernel_usage.model.errors import UsageError, explain_os_error
from kernel_usage.readers.several import SEPARATOR
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.store import run_folders
from kernel_usage.state.logs import log_to_standard_error

_BISECT_SKIP = 125
_INTERRUPTED = 130
_FORMATS_WITH_EVERYTHING = ("csv", "json", "html")
_AS_OPTION = "_as_option"
_OTHER_SPELLINGS = {
    "cmake_options": ["-D"],
    "jobs": ["-j"],
    "candidates": ["--candidate"],
    "extra_flags": ["--extra-flag"],
}
# What stands for an option's value in the help, where its type says too little.
_VALUE_NAMES = {
    **dict.fromkeys(
        ("repo", "compiler", "against_compiler", "budget", "container_path", "save", "patch"),
        "PATH",
    ),
    **dict.fromkeys(("only", "match"), "PATTERN"),
    **dict.fromkeys(("candidates", "extra_flags", "against_flags"), "FLAGS"),
    **dict.fromkeys(("wait_seconds", "unit_timeout"), "SECONDS"),
    "against": "REVISION",
    "arch": "GPU",
    "cmake_options": "NAME=VALUE",
    "container": "NAME",
    "replace": '{"file":F,"old":A,"new":B}',
    "set": "'NAME=VALUE ...'",
    "sort": "NAMES",
    "vary": "NAME=A,B",
    "where": "CONDITION",
}
_TAKE_A_RUN = ("run_id", "source", "before", "after")


def _turn_on_log(context: click.Context, option: click.Parameter, is_wanted: bool) -> None:
    if is_wanted and not context.meta.get("verbose"):
        context.meta["verbose"] = True
        log_to_standard_error()


VERBOSE = click.Option(
    ["-v", "--verbose"],
    is_flag=True,
    expose_value=False,
    callback=_turn_on_log,
    help="Log what runs, and why a unit or a tree is not reused",
)


def command_for(tool: Tool) -> click.Command:
    """Its first arguments are positional. Where these are optional, they are options as well."""
    positional, named = tool.parameters[: tool.positional], tool.parameters[tool.positional :]
    parameters: list[click.Parameter] = [_argument(tool, parameter) for parameter in positional]
    parameters += [_option(tool, p, p.name + _AS_OPTION) for p in positional if p.default is None]
    parameters += [_option(tool, parameter, parameter.name) for parameter in named]
    formats = click.Choice(get_args(Format))
    parameters.append(
        click.Option(["--format"], type=formats, default="table", help="How to print")
    )
    if tool.gives_verdict:
        text = f"Exit {_BISECT_SKIP} without a complete answer, so that git bisect skips the commit"
        parameters.append(click.Option(["--bisect"], is_flag=True, help=text))

    def run(format: Format, bisect: bool = False, **given: Any) -> None:
        status = _run(tool, format, _tool_arguments(given))
        sys.exit(_BISECT_SKIP if bisect and status == ExitStatus.INCOMPLETE else status)

    explained = "".join(f"\n\n{one.name.upper()}: {one.help}" for one in positional)
    return click.Command(
        tool.name.replace("_", "-"),
        callback=run,
        params=[*parameters, VERBOSE],
        help=in_command_words(tool.description) + explained,
        short_help=tool.headline,
    )


def _argument(tool: Tool, parameter: Parameter) -> click.Argument:
    is_required = parameter.default is REQUIRED
    complete = _complete_source if parameter.name in _TAKE_A_RUN else None
    if tool.reads_several:  # so that the shell may expand a glob
        return click.Argument(
            [parameter.name],
            nargs=-1,
            required=True,
            shell_complete=complete,
            callback=lambda context, argument, words: SEPARATOR.join(words),
        )
    return click.Argument(
        [parameter.name], type=_value_type(parameter), required=is_required, shell_complete=complete
    )


def _option(tool: Tool, parameter: Parameter, destination: str) -> click.Option:
    spellings = [f"--{parameter.name.replace('_', '-')}", *_OTHER_SPELLINGS.get(parameter.name, [])]
    kind, is_list = parameter.type, get_origin(parameter.type) is list
    if kind is bool:
        return click.Option([*spellings, destination], is_flag=True, help=parameter.help)
    value_name = _VALUE_NAMES.get(parameter.name, "N" if kind in (int, float) else None)
    # Path is for completion only: the value may be a path in a container.
    value_type = click.Path(readable=False) if value_name == "PATH" else _value_type(parameter)
    text = parameter.help + ("; repeat it for several" if is_list else "")
    if parameter.default and parameter.default is not REQUIRED:
        text += f"; default {parameter.default}"
    return click.Option(
        [*spellings, destination],
        type=value_type,
        multiple=is_list,
        required=parameter.default is REQUIRED,
        metavar=value_name,
        help=text,
        # A command waits for the end of what it starts, so this is accepted and has no effect.
        hidden=parameter.name == "wait_seconds" and not tool.relays_runs,
    )


def _value_type(parameter: Parameter) -> Any:
    """What click is to make of one word on the command line."""
    kind = get_args(parameter.type)[0] if get_origin(parameter.type) is list else parameter.type
    if get_origin(kind) is Literal:
        return click.Choice(get_args(kind))
    return kind if kind in (int, float) else str


def _complete_source(
    context: click.Context, parameter: click.Parameter, start: str
) -> list[CompletionItem]:
    """Run ids once the word begins like one, and otherwise files."""
    run_ids = [folder.name for folder in run_folders() if folder.name.startswith(start)]
    if parameter.name == "run_id" or (start.startswith("run") and run_ids):
        return [CompletionItem(run_id) for run_id in run_ids]
    return [CompletionItem(start, type="file")]


def _tool_arguments(given: dict[str, Any]) -> dict[str, Any]:
    """Only those that the user gave, so that the tool's own defaults hold for the rest."""
    arguments: dict[str, Any] = {}
    for destination, value in given.items():
        name = destination.removesuffix(_AS_OPTION)
        if value is None or value == ():
            continue
        if name in arguments:
            raise click.UsageError(f"Give {name.upper()} or --{name}, not both.")
        arguments[name] = list(value) if isinstance(value, tuple) else value
    return arguments


def _run(tool: Tool, format: Format, arguments: dict[str, Any]) -> int:
    """Prints the answer or the error, and returns the exit status."""
    is_verbose = bool(click.get_current_context().meta.get("verbose"))
    try:
        with progress_display(is_verbose) as on_progress:
            caller = Caller(
                on_progress=on_progress,
                on_run_started=lambda run_id: print(f"Started {run_id}.", file=sys.stderr),
                is_command=True,
                lists_everything=format in _FORMATS_WITH_EVERYTHING,
                marks_lines=format == "github",
            )
            answer = tool.call(caller, arguments)
        following = answer.next_step(_source_call(arguments))
        print_answer(answer, format, following.spelt_for(caller) if following else None, is_verbose)
    except UsageError as error:
        print(f"error: {printable(in_command_words(str(error)))}", file=sys.stderr)
        return ExitStatus.INCOMPLETE
    except KeyboardInterrupt:
        print("Interrupted. Finished units are kept for the next run.", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:
        # As when piped to head. Python would complain again when it flushes the stream at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        print(f"error: the answer could not be written: {explain_os_error(error)}", file=sys.stderr)
        return ExitStatus.INCOMPLETE
    except Exception:
        traceback.print_exc()  # a bug of ours, which must not pass for a regression's status 1
        return ExitStatus.INCOMPLETE
    return 0 if tool.always_succeeds else answer.exit_status()


def _source_call(arguments: dict[str, Any]) -> Call | None:
    """The call of `report` that reads what this command has read, if that can be read again."""
    source = arguments.get("source", arguments.get("after"))
    reading = {one.name: arguments.get(one.name) for one in fields(SourceOptions)}
    return None if source in (None, "-") else Call("report", {"source": source}, reading)
