"""The worker's end of the relay to a cluster."""

from __future__ import annotations

import itertools
import queue
import threading

from kernel_usage.model import wire
from kernel_usage.model.cluster import (
    ClusterLost,
    ClusterSize,
    CompileParcel,
    Notice,
    ParcelBack,
    ParcelReady,
)
from kernel_usage.model.errors import BuildError, FailureKind
from kernel_usage.model.protocol import Emit


class ClusterLink:
    """Parcels go out as events, and come back as notices. Any thread may use it."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self.slots = 0
        self._numbers = itertools.count()
        self._awaited: dict[int, queue.SimpleQueue[ParcelBack | None]] = {}
        self._loss: str | None = None
        self._lock = threading.Lock()

    def take(self, notice: Notice) -> None:
        news = notice.news
        with self._lock:
            if isinstance(news, ClusterSize):
                self.slots = news.slots
            elif isinstance(news, ClusterLost):
                self._loss = news.cause
                for awaited in self._awaited.values():
                    awaited.put(None)
            elif news.number in self._awaited:
                self._awaited.pop(news.number).put(news)

    def send(self, request: CompileParcel, needs_whole_node: bool) -> ParcelBack:
        """Waits until a node has replied or is lost."""
        awaited: queue.SimpleQueue[ParcelBack | None] = queue.SimpleQueue()
        with self._lock:
            self.raise_if_lost()
            number = next(self._numbers)
            self._awaited[number] = awaited
        self._emit(ParcelReady(number, wire.encode(request), needs_whole_node))
        back = awaited.get()
        if back is None:
            raise self._error()
        return back

    def raise_if_lost(self) -> None:
        """Ends the request if Dask's scheduler is gone."""
        if self._loss:
            raise self._error()

    def _error(self) -> BuildError:
        return BuildError(
            FailureKind.WORKER_LOST,
            f"{self._loss} The compiled units are kept: give this run's id as the target to go on.",
        )
