"""Prints an answer on standard output, in the words of the command line."""

import re
import sys

from kernel_usage.answers.answer import Answer, SlowAnswer
from kernel_usage.answers.document import printable
from kernel_usage.answers.formats import Format, formatted
from kernel_usage.answers.sending import make_paths_relative
from kernel_usage.features import TOOL_NAMES

_TOOL = re.compile(rf"(?<![\w/.-])({'|'.join(TOOL_NAMES)})(?![\w/-]|\.\w)")
_ARGUMENT = re.compile(r"`([a-z_]+)`")


def in_command_words(message: str) -> str:
    """Messages name tools and arguments as MCP spells them; this gives commands and flags."""
    message = _TOOL.sub(lambda tool: tool.group().replace("_", "-"), message)
    return _ARGUMENT.sub(lambda name: f"--{name[1].replace('_', '-')}", message)


def print_answer(answer: Answer, format: Format, next_command: str | None, in_detail: bool) -> None:
    """JSON is the same as over MCP."""
    if format != "json":
        answer.summary = in_command_words(answer.summary)
        answer.warnings = list(map(in_command_words, answer.warnings))
        if isinstance(answer, SlowAnswer) and answer.errors:
            answer.errors = list(map(in_command_words, answer.errors))
    if format in ("html", "markdown"):  # these are made to be sent
        make_paths_relative(answer)
    if format == "csv":  # it has no place for these
        verdict = [answer.summary] if answer.judgement() else []
        for line in [*verdict, *(f"warning: {warning}" for warning in answer.warnings)]:
            print(printable(line), file=sys.stderr)
    text = formatted(answer, format, next_command, in_detail)
    sys.stdout.buffer.write(text.encode(errors="replace"))
    sys.stdout.buffer.flush()
