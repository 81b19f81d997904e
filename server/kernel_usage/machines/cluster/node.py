"""One Dask worker, as the relay knows it."""

import asyncio
import inspect
import json
import logging
import time
import zlib
from functools import cache
from typing import Any

from distributed import Client

from kernel_usage.machines.cluster import on_a_node
from kernel_usage.machines.cluster.round_files import RoundFiles
from kernel_usage.model.kernel_checks import is_list_of_texts, is_text

log = logging.getLogger(__name__)

_LONGEST_REPLY_TO_A_CHECK = 64 << 20
_LONGEST_REASON = 400


class Unfit(Exception):
    """Says why a node cannot be used, in words that follow its name and "because"."""


class Lost(Exception):
    """The node has died or fallen silent, or the process that compiled on it has."""


class Node:
    """`facts` are what Dask's scheduler tells of the worker."""

    def __init__(self, client: Client, address: str, facts: dict[str, Any]) -> None:
        self._client, self.address, self._facts = client, address, facts
        name = str(facts["name"])
        self.name = address if name == address else f"{name} ({address})"
        self.slots = self.slots_taken = self.bytes_sent = 0  # it has none until it is prepared
        self._gone = asyncio.get_running_loop().create_future()
        self._heard_at = time.monotonic()

    def is_still(self, facts: dict[str, Any] | None, patience: float) -> bool:
        """Whether the scheduler's latest facts are of this same worker, and it is not silent."""
        if facts is None or facts["local_directory"] != self._facts["local_directory"]:
            return False
        if facts["last_seen"] != self._facts["last_seen"]:
            self._facts, self._heard_at = facts, time.monotonic()
        return time.monotonic() - self._heard_at < patience

    def give_up(self) -> None:
        """Every call that waits for it raises Lost."""
        self.slots = 0
        if not self._gone.done():
            self._gone.set_result(None)

    async def prepare(self, files: RoundFiles) -> None:
        """Sends the files that it lacks, and has it check its compiler. Raises Unfit or Lost."""
        lacking = _value_of(await self.call("lacking", files.manifest))
        if not is_list_of_texts(lacking):
            raise Unfit("its reply cannot be read")
        archive = await asyncio.to_thread(files.archive_of, lacking)
        log.debug("%s lacks %d files, which take %d bytes", self.name, len(lacking), len(archive))
        difference = _value_of(
            await self.call("unpack", files.tree, files.manifest, archive, files.check)
        )
        if difference is not None:
            raise Unfit(
                difference[:_LONGEST_REASON] if is_text(difference) else "its reply cannot be read"
            )

    def slots_for(self, bytes_each: int) -> int:
        """One for each thread, as far as its memory limit allows, but at least one."""
        threads, memory = int(self._facts["nthreads"]), int(self._facts["memory_limit"] or 0)
        return max(1, min(threads, memory // bytes_each)) if memory else threads

    async def call(self, function: str, *arguments: bytes) -> bytes:
        """Runs a function of `on_a_node` there. Raises Lost."""
        self.bytes_sent += sum(map(len, arguments)) + len(_source())
        # The worker does not have our package, and a pickled function would tie it to our Python.
        names = {"source": _source(), "call": (function, *arguments)}
        code = "exec(source, globals()) or perform(*call)"
        task = self._client.submit(eval, code, names, workers=[self.address], pure=False)
        ended = asyncio.ensure_future(_result_of(task))
        try:
            await asyncio.wait([ended, self._gone], return_when=asyncio.FIRST_COMPLETED)
            reply = ended.result() if ended.done() else None
        finally:
            ended.cancel()
            task.release()  # which cancels it, if it has not ended
        if not isinstance(reply, bytes) or reply == zlib.compress(b""):
            raise Lost
        return reply


async def _result_of(task: Any) -> object:
    """Our tasks raise nothing, so an error is Dask's word that the worker has died."""
    try:
        return await task
    except Exception as error:
        log.debug("a task of the cluster failed: %r", error)
        return None


def _value_of(reply: bytes) -> Any:
    try:
        message = json.loads(zlib.decompressobj().decompress(reply, _LONGEST_REPLY_TO_A_CHECK))
        if message["$"] == "Failure":
            last_line = str(message["message"]).strip().rpartition("\n")[2]
            raise Unfit(f"it failed: {last_line[:_LONGEST_REASON]!r}")
        return message["value"]
    except (ValueError, KeyError, TypeError, zlib.error):
        raise Unfit("its reply cannot be read") from None


@cache
def _source() -> str:
    return inspect.getsource(on_a_node)
