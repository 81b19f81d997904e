"""Follows the cluster's workers as they come and go, and hands each parcel to one with room."""

import asyncio
import contextlib
import logging
import uuid
import zlib
from collections.abc import Callable, Coroutine
from typing import Any

from distributed import Client

from kernel_usage.machines.cluster.node import Lost, Node, Unfit
from kernel_usage.machines.cluster.round_files import RoundFiles
from kernel_usage.model.cluster import (
    ClusterSize,
    LeaveOut,
    Notice,
    ParcelBack,
    ParcelReady,
    RoundStarted,
    SlotsWanted,
)
from kernel_usage.model.protocol import Emit, Event, Note, SlowUnit

log = logging.getLogger(__name__)

_PREPARED_AT_ONCE = 8  # each has megabytes on their way through Dask's scheduler
_MOST_NAMED = 5
# An adaptive cluster gives a core for each 5 s of waiting tasks, and counts 0.5 s for a new one.
_TASKS_FOR_A_SLOT = 10
_MOST_SLOTS_WANTED = 1000


class Pool:
    """Each parcel is pinned to a node, because Dask knows neither its memory nor its compiler."""

    def __init__(
        self,
        client: Client,
        notify: Callable[[Notice], None],
        emit: Emit,
        is_refused: Callable[[str], bool],
    ) -> None:
        self._client, self._notify, self._emit = client, notify, emit
        self._is_refused = is_refused
        self._nodes: dict[str, Node] = {}
        self._silent: dict[str, float] = {}  # when the scheduler last heard of each
        self._left_out: dict[Node, str] = {}
        self._files: RoundFiles | None = None
        self._waiting: list[ParcelReady] = []
        self._demand: list[Any] = []
        self._running: set[asyncio.Task[None]] = set()
        self._preparing = asyncio.Semaphore(_PREPARED_AT_ONCE)
        self.crashed: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def on_event(self, event: Event) -> None:
        match event:
            case RoundStarted():
                self._files = RoundFiles(event)
                for node in self._nodes.values():
                    node.slots = 0
                    self._start(self._prepare(node, self._files))
            case ParcelReady():
                self._waiting.append(event)
                self._hand_out()
            case SlotsWanted(slots):
                self._show_demand(min(slots, _MOST_SLOTS_WANTED) * _TASKS_FOR_A_SLOT)
            case LeaveOut(name, reason):
                for node in (node for node in self._nodes.values() if node.name == name):
                    self._leave_out(node, reason)

    def update(self, workers: dict[str, dict[str, Any]], patience: float) -> None:
        """Takes the scheduler's list. A worker that has been silent for `patience` s is lost."""
        for address, node in list(self._nodes.items()):
            if not node.is_still(workers.get(address), patience):
                log.debug("%s is lost", node.name)
                self._silent[address] = workers.get(address, {}).get("last_seen", 0)
                self._nodes.pop(address).give_up()
                self._tell_size()
        for address, facts in workers.items():
            if address not in self._nodes and facts["last_seen"] != self._silent.get(address):
                node = self._nodes[address] = Node(self._client, address, facts)
                if self._files:
                    self._start(self._prepare(node, self._files))

    async def close(self) -> None:
        """Cancels all that is on its way."""
        for node in self._nodes.values():
            log.debug("%s was sent %d bytes", node.name, node.bytes_sent)
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    def _show_demand(self, tasks: int) -> None:
        """A cluster that adapts sees only tasks. These need what no worker has, and never run."""
        while len(self._demand) > tasks:
            self._demand.pop().release()
        if lacking := tasks - len(self._demand):
            self._demand += self._client.map(
                abs,
                range(lacking),
                key=f"kernel-usage-{uuid.uuid4().hex}",
                resources={"kernel-usage-demand": 1},
            )

    async def _prepare(self, node: Node, files: RoundFiles) -> None:
        if self._is_refused(node.address):  # as behind a tunnel to the scheduler
            self._leave_out(node, "the way to it is not encrypted. Use TLS, or set `unencrypted`")
        if node in self._left_out:
            return
        try:
            async with self._preparing:
                await node.prepare(files)
        except Unfit as reason:
            self._leave_out(node, str(reason))
        except Lost:
            if self._nodes.get(node.address) is node:
                self._leave_out(node, "it was lost, or its Python ended, before it had compiled")
        else:
            if files is self._files and node not in self._left_out:
                node.slots = node.slots_for(files.bytes_for_a_slot)
                self._tell_size()
                self._hand_out()

    def _leave_out(self, node: Node, reason: str) -> None:
        node.slots = 0
        if node not in self._left_out:
            self._left_out[node] = text = f"The worker {node.name} is left out, because {reason}."
            log.debug("%s", text)
            if len(self._left_out) <= _MOST_NAMED:
                self._emit(Note(text))
            else:
                self._emit(Note("More workers are left out. `--verbose` names them all."))
        self._tell_size()

    def _tell_size(self) -> None:
        slots = sum(node.slots for node in self._nodes.values())
        self._notify(Notice(ClusterSize(slots)))
        reason = None if slots else next(iter(self._left_out.values()), None)
        self._emit(SlowUnit(reason and f"No worker can be used yet. {reason}"))

    def _hand_out(self) -> None:
        """A parcel that needs a whole node keeps the emptiest one from taking others meanwhile."""
        usable = [node for node in self._nodes.values() if node.slots]
        for parcel in sorted(self._waiting, key=lambda parcel: not parcel.needs_whole_node):
            node = min(usable, key=lambda node: node.slots_taken / node.slots, default=None)
            if node is None or node.slots_taken >= node.slots:
                return
            if parcel.needs_whole_node and node.slots_taken:
                usable.remove(node)
                continue
            slots = node.slots if parcel.needs_whole_node else 1
            node.slots_taken += slots
            self._waiting.remove(parcel)
            self._start(self._compile(parcel, node, slots))

    async def _compile(self, parcel: ParcelReady, node: Node, slots: int) -> None:
        assert self._files is not None
        reply = None
        with contextlib.suppress(Lost):
            reply = await node.call("ask", self._files.tree, zlib.compress(parcel.request))
        node.slots_taken -= slots
        self._notify(Notice(ParcelBack(parcel.number, node.name, reply)))
        self._hand_out()

    def _start(self, work: Coroutine[None, None, None]) -> None:
        def ended(task: asyncio.Task[None]) -> None:
            self._running.discard(task)
            error = None if task.cancelled() else task.exception()
            if error and not self.crashed.done():
                self.crashed.set_exception(error)

        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(ended)
