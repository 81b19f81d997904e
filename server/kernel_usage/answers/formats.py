"""Any answer as text, in each of the formats that it is printed or saved in."""

import json
from typing import Literal

from kernel_usage.answers.answer import Annotation, Answer, Paged, Shareable, SlowAnswer
from kernel_usage.answers.document import (
    Document,
    Listing,
    Paragraph,
    printable,
    to_comment,
    to_csv,
    to_markdown,
)
from kernel_usage.answers.provenance import provenance_lines

Format = Literal["table", "markdown", "csv", "json", "html", "github"]

TITLE = "Kernel resource usage"


def formatted(
    answer: Answer, format: Format, next_command: str | None = None, in_detail: bool = False
) -> str:
    """`next_command` and `in_detail` matter only to the formats that people read."""
    if format == "json":
        return json.dumps(answer.as_data(), indent=1) + "\n"
    if format == "csv":
        return to_csv(answer.sheet())
    if format == "github":
        return _as_annotations(answer)
    document = document_of(answer, next_command if format == "table" else None, in_detail)
    if format == "markdown":
        return to_comment(document) if answer.judgement() else to_markdown(document)
    # Rich and Jinja are slow to import, so each is imported only for its own format.
    if format == "html":
        from kernel_usage.answers.html import to_html

        return to_html(answer.title() or TITLE, document)
    from kernel_usage.answers.terminal import to_terminal

    return to_terminal(document)


def document_of(answer: Answer, next_command: str | None, in_detail: bool) -> Document:
    """The conclusion, the warnings, the answer's own sections, and the small print."""
    document: Document = [Paragraph(answer.summary, "lead")]
    document += [Paragraph(warning, "warning") for warning in answer.warnings]
    errors = answer.errors or [] if isinstance(answer, SlowAnswer) else []
    untold = (error for error in errors if not any(error in one for one in answer.warnings))
    document += [Paragraph(error, "serious") for error in untold]
    document += answer.sections()
    document += answer.way_to_more() if isinstance(answer, Paged) else []
    lines = [*answer.facts(in_detail), *_origin(answer)]
    lines += [f"Next: {next_command}"] if next_command else []
    return [*document, Listing("\n".join(lines))] if lines else document


def _origin(answer: Answer) -> list[str]:
    """What the figures were made with, and the run's id."""
    slow = answer if isinstance(answer, SlowAnswer) else None
    lines = [f"Compiler: {slow.compiler}"] if slow and slow.compiler else []
    if isinstance(answer, Shareable) and answer.provenance:
        earlier = answer.earlier_provenance()
        lines = answer.named_values("saved")
        lines += provenance_lines(
            answer.provenance.as_data(), earlier.as_data() if earlier else None
        )
    if slow and slow.place:
        place = f", in {slow.place}".replace(" in this ", " on this ")
        lines = [line + place if line.startswith("Compiler:") else line for line in lines]
    return [*lines, f"Run: {slow.run_in_words()}"] if slow and slow.run_id else lines


def _as_annotations(answer: Answer) -> str:
    """The summary comes first, because GitHub shows only ten annotations of each level."""
    annotations = [Annotation("error" if answer.exit_status() else "notice", answer.summary)]
    annotations += answer.annotations()
    annotations += [Annotation("warning", warning) for warning in answer.warnings]
    return "".join(map(_workflow_command, annotations))


def _workflow_command(annotation: Annotation) -> str:
    properties = {"title": annotation.title, "file": annotation.file, "line": annotation.line}
    given = [
        f"{name}={_on_one_line(str(value)).replace(':', '%3A').replace(',', '%2C')}"
        for name, value in properties.items()
        if value is not None
    ]
    return f"::{annotation.level} {','.join(given)}::{_on_one_line(annotation.text)}\n"


def _on_one_line(text: str) -> str:
    """A line end in a kernel's name would otherwise start a command of its own."""
    return printable(text).replace("%", "%25").replace("\n", "%0A")
