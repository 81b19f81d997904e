"""Turns the protocol's messages into JSON and back. Only the types that it lists can be made."""

from __future__ import annotations

import base64
import dataclasses
import json
from typing import Any

from kernel_usage.model import cluster, compiling, protocol, spec
from kernel_usage.model.errors import Failure, FailureKind
from kernel_usage.model.kernel import Kernel

_TYPE_KEY = "$"
NOTICE_START = b'{"$":"Notice"'
MESSAGE_START = b'{"$":'
_TYPES = {
    name: kind
    for module in (protocol, compiling, cluster, spec)
    for name, kind in vars(module).items()
    if isinstance(kind, type) and dataclasses.is_dataclass(kind)
}


def encode(message: object) -> bytes:
    """One line of JSON, without its line end."""
    return json.dumps(message, default=_to_json, separators=(",", ":")).encode()


def decode(line: bytes) -> Any:
    """Raises ValueError for anything that `encode` cannot have written."""
    try:
        return json.loads(line, object_hook=_from_json)
    except (KeyError, TypeError) as error:
        raise ValueError(f"not a message of this version: {error!r}") from None


def _to_json(value: object) -> dict[str, Any]:
    if isinstance(value, bytes):
        return {_TYPE_KEY: "bytes", "base64": base64.b64encode(value).decode()}
    fields = value.to_record() if isinstance(value, Kernel) else vars(value)
    return {_TYPE_KEY: type(value).__name__, **fields}


def _from_json(fields: dict[str, Any]) -> Any:
    name = fields.pop(_TYPE_KEY, None)
    if name is None:
        return fields
    if name == "bytes":
        return base64.b64decode(fields["base64"])
    if name == Failure.__name__:
        return Failure(FailureKind(fields["kind"]), fields["message"])
    return _TYPES[name](**fields)
