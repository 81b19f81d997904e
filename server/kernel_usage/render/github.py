"""An answer as workflow commands, which GitHub Actions shows as annotations on a pull request."""

from collections.abc import Iterator

from kernel_usage.model.words import plural
from kernel_usage.render.document import cell_text, printable
from kernel_usage.render.layout import Answer, difference

_LEVELS = {"serious": "error", "warning": "warning", "note": "notice"}


def to_annotations(answer: Answer) -> str:
    """The summary comes first, because GitHub shows only ten annotations of each level."""
    has_failed = answer.get("verdict", "ok") != "ok" or answer.get("complete") is False
    commands = [_command("error" if has_failed else "notice", answer["summary"])]
    commands += _problems(answer)
    commands += [_command("warning", warning) for warning in answer["warnings"]]
    return "".join(commands)


def _problems(answer: Answer) -> Iterator[str]:
    for one in answer.get("violations", ()):
        value, limit = cell_text(one["value"]), cell_text(one["limit"])
        text = f"{one['label']} has {value}, and {one['key']} is {limit}, in {one['rule']}."
        # Nearly all of CK's kernels are at one line of a header, so the limit is the better place.
        yield _command("error", text, file=answer["budget"], line=one.get("line"), title=one["key"])
    for change in answer.get("comparison", answer).get("changes", ()):
        if change["status"] == "regression":
            yield _command("error", difference(change), title=f"{change['label']} got worse")
    for found in answer.get("findings", ()):
        title = f"{plural(found['kernels'], 'kernel')} with {found['title']}"
        text = f"Worst: {found['worst']} ({found['evidence']}). {found['advice']}"
        yield _command(_LEVELS[found["severity"]], text, title=title)


def _command(level: str, message: str, **properties: object) -> str:
    given = [
        f"{name}={_escaped(str(value)).replace(':', '%3A').replace(',', '%2C')}"
        for name, value in {"title": "Kernel resource usage", **properties}.items()
        if value is not None
    ]
    return f"::{level} {','.join(given)}::{_escaped(message)}\n"


def _escaped(text: str) -> str:
    """A line end in a kernel's name would otherwise start a command of its own."""
    return printable(text).replace("%", "%25").replace("\n", "%0A")
