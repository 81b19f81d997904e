"""What the answers of all tools are made of. Their fields are public: add, but never remove.

A field without a default is always there. An `Omittable` one is left out when it has no value.
Any other is left out until it is set, and may then be null.
"""

from typing import Annotated, Any, TypeAlias, TypeVar

from pydantic import BaseModel, ConfigDict, Field
from pydantic.json_schema import SkipJsonSchema

from kernel_usage.runs.run import Progress, RunStatus

_Value = TypeVar("_Value")
Omittable: TypeAlias = Annotated[
    _Value | SkipJsonSchema[None], Field(exclude_if=lambda value: value is None)
]


class Model(BaseModel):
    """An answer, or a part of one. It is validated when it is made and when a field is set."""

    # Building a validator takes time, and a command needs few of them.
    model_config = ConfigDict(extra="forbid", validate_assignment=True, defer_build=True)

    def as_data(self) -> dict[str, Any]:
        """Plain dicts and lists, as both faces give them out."""
        return self.model_dump(exclude_unset=True)

    def given_fields(self) -> dict[str, Any]:
        """The fields that have been set, to make a larger answer from."""
        return {name: getattr(self, name) for name in self.model_fields_set}


class Answer(Model):
    """The conclusion first, and then all that limits the trust in it."""

    summary: str
    warnings: list[str]


class Provenance(Model):
    """What the kernels were built from, how and when. Null is unknown."""

    target: str | None
    arch: str | None
    compiler: str | None
    revision: str | None
    dirty: bool | None
    options: list[str] | None
    date: str | None


class Shareable(Model):
    """For an answer that people send on: what it is about, and the files that `save` wrote."""

    provenance: Omittable[Provenance] = None
    saved: Omittable[list[str]] = None


class Paged(Model):
    """For an answer with a list: how many rows it leaves out, and the call that gets the next."""

    left_out: Omittable[int] = None
    more: Omittable[str] = None


class SlowAnswer(Answer):
    """The answer of a tool that may hand over to wait_run. Each kind adds its own `status`."""

    run_id: Omittable[str] = None
    progress: Omittable[Progress] = None
    place: Omittable[str] = None
    compiler: Omittable[str] = None
    errors: Omittable[list[str]] = None


class RunAnswer(SlowAnswer):
    """The usual kind, whose status is that of its run."""

    status: Omittable[RunStatus] = None
