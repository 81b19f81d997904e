"""What the answers of all tools are made of. Their fields are public: add, but never remove.

A field without a default is always there. An `Omittable` one is left out when it has no value.
Any other is left out until it is set, and may then be null.
"""

import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import chain
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias, TypeVar

from pydantic import BaseModel, ConfigDict, Field
from pydantic.json_schema import SkipJsonSchema

from kernel_usage.answers.document import Document, Listing, Table, inline
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.run import Progress, RunStatus

_Value = TypeVar("_Value")
Omittable: TypeAlias = Annotated[
    _Value | SkipJsonSchema[None], Field(exclude_if=lambda value: value is None)
]
Verdict = Literal["ok", "regression", "inconclusive"]


class ExitStatus(IntEnum):
    """The exit status of the command that gave an answer."""

    ANSWERED = 0
    BAD_NEWS = 1  # a regression, or something that does not fit
    INCOMPLETE = 2


STATUS_OF_VERDICT: dict[Verdict, ExitStatus] = {
    "ok": ExitStatus.ANSWERED,
    "regression": ExitStatus.BAD_NEWS,
    "inconclusive": ExitStatus.INCOMPLETE,
}


@dataclass(frozen=True)
class Call:
    """A call of a tool, to be shown ready to copy."""

    tool: str
    positional: Mapping[str, str]
    options: Mapping[str, Any]

    def but(self, tool: str | None = None, **options: object) -> "Call":
        """A copy that has these options first, and perhaps calls another tool."""
        kept = {name: value for name, value in self.options.items() if name not in options}
        return Call(tool or self.tool, self.positional, options | kept)

    def spelt_for(self, caller: Caller) -> str:
        """As a shell command for a person, and as a function call for an agent."""
        chosen = {name: value for name, value in self.options.items() if value}
        if not caller.is_command:
            given = (f"{name}={value!r}" for name, value in {**self.positional, **chosen}.items())
            return f"{self.tool}({', '.join(given)})"
        words = ["kernel-usage", self.tool.replace("_", "-"), *self.positional.values()]
        for name, value in chosen.items():
            words += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
        return shlex.join(words)


class Annotation(NamedTuple):
    """One problem, as GitHub shows it on a pull request."""

    level: Literal["error", "warning", "notice"]
    text: str
    title: str = "Kernel resource usage"
    file: str | None = None
    line: int | None = None


class Model(BaseModel):
    """An answer, or a part of one. It is validated when it is made and when a field is set."""

    # Building a validator takes time, and a command needs few of them.
    model_config = ConfigDict(extra="forbid", validate_assignment=True, defer_build=True)

    def as_data(self) -> dict[str, Any]:
        """Plain dicts and lists, as the faces give them out."""
        return self.model_dump(exclude_unset=True)

    def given_fields(self) -> dict[str, Any]:
        """The fields that have been set, to make a larger answer from."""
        return {name: getattr(self, name) for name in self.model_fields_set}

    def named_values(self, *names: str) -> list[str]:
        """`name: value` for each of these fields that has a value."""
        values = {name.replace("_", " "): getattr(self, name) for name in names}
        return [f"{n}: {inline(v)}" for n, v in values.items() if v not in (None, [], {})]


class Answer(Model):
    """The conclusion first, and then all that limits the trust in it.

    Each kind overrides the methods that say how it is shown.
    """

    summary: str
    warnings: list[str]

    def sections(self) -> Document:
        """What people read after the summary and the warnings."""
        return []

    def facts(self, in_detail: bool) -> list[str]:
        """The small print, a line for each fact. `in_detail` is for --verbose."""
        return []

    def sheet(self) -> Table:
        """Its main list, for CSV. By default, one row of its own fields."""
        return table_of([self])

    def annotations(self) -> list[Annotation]:
        """Its problems, for GitHub."""
        return []

    def title(self) -> str | None:
        """The title of its HTML page."""
        return None

    def judgement(self) -> Verdict | None:
        """Its verdict, if it is one that gives any."""
        return None

    def exit_status(self) -> ExitStatus:
        """By default it follows the verdict."""
        return STATUS_OF_VERDICT[self.judgement() or "ok"]

    def next_step(self, source: Call | None) -> Call | None:
        """What a person most likely wants next. `source` reports on what the command has read."""
        return None


class Provenance(Model):
    """What the kernels were built from, how and when. Null is unknown."""

    target: str | None
    arch: str | None
    compiler: str | None
    revision: str | None  # the commit that was checked out when the run started
    dirty: bool | None  # the project then had changed or untracked files
    options: list[str] | None  # as on the command line
    date: str | None  # in UTC: when the run started, or the file was last written


class Shareable(Answer):
    """An answer that people send on: what it is about, and the files that `save` wrote."""

    provenance: Omittable[Provenance] = None
    saved: Omittable[list[str]] = None

    def earlier_provenance(self) -> Provenance | None:
        """The provenance of the other side, if it compares two."""
        return None


class Paged(Model):
    """For an answer with a list: how many rows it leaves out, and the call that gets the next."""

    left_out: Omittable[int] = None
    more: Omittable[str] = None

    def way_to_more(self) -> Document:
        """A listing is not wrapped, so its command can be copied."""
        return (
            [Listing(f"{self.left_out:,} not listed. For more: {self.more}")] if self.more else []
        )


class SlowAnswer(Answer):
    """The answer of a tool that may hand over to wait_run. Each kind adds its own `status`."""

    run_id: Omittable[str] = None
    progress: Omittable[Progress] = None  # while it is running
    place: Omittable[str] = None  # the machine or container where it was built
    compiler: Omittable[str] = None
    errors: Omittable[list[str]] = None

    def run_in_words(self) -> str | None:
        return self.run_id


class RunAnswer(SlowAnswer):
    """The usual kind, whose status is that of its run."""

    status: Omittable[RunStatus] = None

    def exit_status(self) -> ExitStatus:
        """Only a run that succeeded has answered."""
        return ExitStatus.ANSWERED if self.status in (None, "succeeded") else ExitStatus.INCOMPLETE


def table_of(
    rows: Sequence[Model], first: Sequence[str] = (), without: Collection[str] = ()
) -> Table:
    """A column for each field that any row has. The `first` are there in any case."""
    records = [row.as_data() for row in rows]
    names = [n for n in dict.fromkeys(chain(first, *records)) if n not in without]
    cells = ([record.get(name, "") for name in names] for record in records)
    flat = [[inline(one) if isinstance(one, dict | list) else one for one in row] for row in cells]
    return Table(names, flat)


def tables_of(*lists: Sequence[Model] | None) -> Document:
    """For people: a table of each list that has rows."""
    tables = (table_of(rows) for rows in lists if rows)
    return [Table([n.replace("_", " ").capitalize() for n in t.headings], t.rows) for t in tables]
