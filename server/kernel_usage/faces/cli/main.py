"""The `kernel-usage` command: its list of subcommands, and the two that are no tools."""

from collections import defaultdict

import click
from click.shell_completion import get_completion_class

from kernel_usage.faces.cli.commands import VERBOSE, command_for
from kernel_usage.features import TOOL_NAMES, all_tools, load_tool
from kernel_usage.features.declaring import Group
from kernel_usage.model.errors import did_you_mean
from kernel_usage.state.logs import log_to_server_file

PROGRAM = "kernel-usage"
_EXIT_STATUSES = (
    "Exit status: 0 answered; 1 a regression, over budget, or a tile that does not fit; "
    "2 no complete answer."
)


class _Commands(click.Group):
    """Imports only the tool that is asked for, which keeps a small report quick."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*(name.replace("_", "-") for name in TOOL_NAMES), *self.commands]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        name = cmd_name.replace("-", "_")
        return command_for(load_tool(name)) if name in TOOL_NAMES else self.commands.get(cmd_name)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name = args[0]
        is_unknown = not name.startswith("-") and self.get_command(ctx, name) is None
        if is_unknown and not ctx.resilient_parsing:
            ctx.fail(f"No such command {name!r}.{did_you_mean(name, self.list_commands(ctx))}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = defaultdict(list)
        for tool in all_tools():
            rows[tool.group].append((tool.name.replace("_", "-"), tool.headline))
        rows[Group.SETUP] += [(name, one.short_help or "") for name, one in self.commands.items()]
        width = max(len(name) for group in rows.values() for name, _ in group)
        for group in Group:
            with formatter.section(group.value):
                formatter.write_dl([(name.ljust(width), text) for name, text in rows[group]])


@click.group(
    cls=_Commands,
    params=[VERBOSE],
    epilog=f"`{PROGRAM} COMMAND --help` lists a command's options. {_EXIT_STATUSES}",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="ck-kernel-resource-usage", message="%(version)s")
def program() -> None:
    """Registers, spills, LDS and occupancy of GPU kernels. Start with `analyze TARGET`."""


@program.command(params=[VERBOSE], short_help="Speak MCP on standard input and output")
def serve() -> None:
    """Speak MCP on standard input and output. The log is server.log, in the state folder."""
    from kernel_usage.faces import mcp_server  # the SDK takes a second to import

    log_to_server_file()
    mcp_server.serve()


@program.command(short_help="Print the script for tab completion in a shell")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that completes commands, options and run ids.

    \b
    Put one of these lines into your shell's start-up file:
      eval "$(kernel-usage completion bash)"
      eval "$(kernel-usage completion zsh)"
      kernel-usage completion fish | source
    """
    completer = get_completion_class(shell)
    assert completer is not None
    click.echo(completer(program, {}, PROGRAM, "_KERNEL_USAGE_COMPLETE").source())
