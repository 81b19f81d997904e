"""Checks what a node has sent back. It is only data, and is trusted no further than that."""

from __future__ import annotations

import math
import zlib
from dataclasses import replace
from typing import Any

from kernel_usage.model import wire
from kernel_usage.model.cluster import ParcelResults
from kernel_usage.model.compiling import CompileResult
from kernel_usage.model.errors import Failure
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.kernel_checks import FIELD_CHECKS, is_count, is_list_of_texts, is_text
from kernel_usage.model.protocol import Reply

_MOST_BYTES = 1 << 30
_LONGEST_MESSAGE = 300
_NEVER_INPUTS = ("/dev/", "/proc/", "/sys/")  # to read one of these might never end


class BadReply(Exception):
    """Says what is wrong, in words that follow the node's name and "because"."""


def parcel_results(reply: bytes, count: int) -> ParcelResults:
    """The reply to a parcel of `count` compiles, with each result's `inputs` left out."""
    try:
        message = wire.decode(zlib.decompressobj().decompress(reply, _MOST_BYTES))
    except (ValueError, zlib.error, RecursionError):
        raise BadReply("its reply cannot be read") from None
    if isinstance(message, Failure):
        last_line = str(message.message).strip().rpartition("\n")[2]
        raise BadReply(f"it failed: {last_line[:_LONGEST_MESSAGE]!r}")
    found = message.value if isinstance(message, Reply) else None
    if isinstance(found, ParcelResults) and is_text(found.difference):
        raise BadReply(str(found.difference)[:_LONGEST_MESSAGE])
    if not isinstance(found, ParcelResults) or not _is_sound(found, count):
        raise BadReply("its reply is not that of a compile")
    return replace(found, results=[_without_claims(result) for result in found.results])


def _is_sound(found: ParcelResults, count: int) -> bool:
    lists: list[Any] = [found.results, found.header_lists, found.header_list_of]
    if not all(isinstance(one, list) for one in lists) or not isinstance(found.digests, dict):
        return False
    return (
        len(found.results) == len(found.header_list_of) == count
        and all(map(_is_result, found.results))
        and all(map(is_list_of_texts, [found.notes, *found.header_lists]))
        and all(
            is_count(index) and index < len(found.header_lists) for index in found.header_list_of
        )
        and not any(path.startswith(_NEVER_INPUTS) for one in found.header_lists for path in one)
    )


def _is_result(result: object) -> bool:
    if not isinstance(result, CompileResult) or not isinstance(result.kernels, list):
        return False
    failure = result.failure
    return (
        (failure is None or (isinstance(failure, Failure) and is_text(failure.message)))
        and all(map(is_text, (result.output, result.assembly, result.ir_digest)))
        and isinstance(result.object_code, bytes)
        and isinstance(result.seconds, (int, float))
        and 0 <= result.seconds < math.inf
        and is_count(result.peak_bytes)
        and all(map(_is_kernel, result.kernels))
    )


def _is_kernel(kernel: object) -> bool:
    if not isinstance(kernel, Kernel):
        return False
    fields = kernel.to_record()
    is_for_amd = fields.pop("vendor", None) == "amd"
    checks = (name in FIELD_CHECKS and FIELD_CHECKS[name](value) for name, value in fields.items())
    return is_for_amd and "kernel" in fields and all(checks)


def _without_claims(result: CompileResult) -> CompileResult:
    """A node has no say in which file of ours is shown as a kernel's assembly."""
    for kernel in result.kernels:
        kernel.label, kernel.declarations = "", None
        if kernel.code:
            kernel.code.pop("file", None)
    return replace(result, inputs=(), is_batched=result.is_batched is True)
