"""Holds the Dask client, in a thread of its own, for as long as a project is open."""

import asyncio
import contextlib
import logging
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future

import dask.config
from dask.utils import parse_timedelta
from distributed import Client
from distributed.versions import VersionMismatchWarning

from kernel_usage.machines.cluster.address import ClusterAddress
from kernel_usage.machines.cluster.pool import Pool
from kernel_usage.machines.worker_client import Worker
from kernel_usage.model.cluster import (
    ClusterLost,
    LeaveOut,
    Notice,
    ParcelReady,
    RoundStarted,
    SlotsWanted,
)
from kernel_usage.model.errors import UsageError
from kernel_usage.model.protocol import Emit, Event

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.5
_CLOSING_SECONDS = 5


@contextlib.contextmanager
def relayed(
    address: ClusterAddress, worker: Worker, emit: Emit, is_cancelled: Callable[[], bool]
) -> Iterator[Emit]:
    """Sends the worker's compiles to the cluster. It yields what must get the worker's events."""
    # Dask would print its own account of a lost connection, with a traceback.
    logging.getLogger("distributed").setLevel(logging.CRITICAL + 1)
    warnings.filterwarnings("ignore", "Sending large graph")
    # Our tasks are text and bytes, so the workers may have another Python.
    warnings.filterwarnings("ignore", category=VersionMismatchWarning)
    relay = _Relay(address, worker.notify, emit, is_cancelled)
    thread = threading.Thread(target=lambda: asyncio.run(relay.run()), daemon=True)
    thread.start()
    try:
        yield relay.connected.result()
    finally:
        relay.should_end.set()
        thread.join(2 * _CLOSING_SECONDS)


class _ClientWithoutErrors(Client):
    """Dask unpickles a task's error whatever `deserializers` says, and a worker writes that."""

    def _handle_task_erred(
        self, key: object = None, exception: object = None, traceback: object = None
    ) -> None:
        super()._handle_task_erred(key, RuntimeError("the task failed"), None)  # type: ignore[no-untyped-call]


class _Relay:
    def __init__(
        self,
        address: ClusterAddress,
        notify: Callable[[Notice], None],
        emit: Emit,
        is_cancelled: Callable[[], bool],
    ) -> None:
        self._url, self._notify, self._emit = address.url, notify, emit
        self._is_cancelled, self._is_refused = is_cancelled, address.is_refused
        self._patience = parse_timedelta(dask.config.get("distributed.comm.timeouts.tcp"))
        self.connected: Future[Emit] = Future()
        self.should_end = threading.Event()

    async def run(self) -> None:
        """A client only dials out. Its certificates come from Dask's own configuration."""
        try:
            client: Client = _ClientWithoutErrors(  # type: ignore[no-untyped-call]
                self._url,
                asynchronous=True,
                set_as_default=False,
                direct_to_workers=False,
                deserializers=["dask", "msgpack"],  # and not pickle
                name="kernel-usage",
            )
        except Exception as error:
            self.connected.set_exception(UsageError(self._why_not_connected(error)))
            return
        try:
            await self._connect(client)
        except Exception as error:
            self.connected.set_exception(UsageError(self._why_not_connected(error)))
        else:
            await self._relay(client)
        with contextlib.suppress(Exception):
            await asyncio.wait_for(client.close(), _CLOSING_SECONDS)
        client.status = "closed"  # or it would try to close itself later, on a loop that has ended

    async def _relay(self, client: Client) -> None:
        loop = asyncio.get_running_loop()
        pool = Pool(client, self._notify, self._emit, self._is_refused)

        def on_event(event: Event) -> None:
            if isinstance(event, RoundStarted | ParcelReady | SlotsWanted | LeaveOut):
                with contextlib.suppress(RuntimeError):  # the loop has ended with the scheduler
                    loop.call_soon_threadsafe(pool.on_event, event)

        self.connected.set_result(on_event)
        try:
            await self._follow(client, pool)
        except Exception as error:
            log.debug("the cluster is lost", exc_info=error)
            cause = str(error) or type(error).__name__
            self._notify(
                Notice(ClusterLost(f"The Dask scheduler at {self._url} was lost ({cause})."))
            )
        await pool.close()

    async def _connect(self, client: Client) -> None:
        connecting = asyncio.ensure_future(client)
        while not (await asyncio.wait([connecting], timeout=_LOOK_SECONDS))[0]:
            if self._is_cancelled():
                connecting.cancel()
                raise ConnectionError("cancelled")
        connecting.result()

    async def _follow(self, client: Client, pool: Pool) -> None:
        while not self.should_end.is_set():
            if client.status != "running" or client.scheduler is None:
                raise ConnectionError("the connection was closed")
            facts = await asyncio.wait_for(client.scheduler.identity(n_workers=-1), self._patience)
            pool.update(facts["workers"], self._patience)
            await asyncio.wait([pool.crashed], timeout=_LOOK_SECONDS)
            if pool.crashed.done():
                pool.crashed.result()

    def _why_not_connected(self, error: Exception) -> str:
        cause = " ".join(str(error.__cause__ or error).split())[:300]
        remedy = "Check that it runs and can be reached from here"
        if self._url.startswith("tls://"):
            remedy += ", and that Dask's `distributed.comm.tls` settings name our certificate"
        return f"Cannot connect to the Dask scheduler at {self._url}: {cause}. {remedy}."
