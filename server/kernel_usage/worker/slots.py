"""Lets a fixed number of steps run at once, the most pressing first."""

from __future__ import annotations

import asyncio
import heapq
import itertools
from concurrent.futures import ThreadPoolExecutor
from typing import Callable, Tuple, TypeVar

Value = TypeVar("Value")
Rank = Tuple[int, int]  # the lowest goes first

_MOST_THREADS = 1 << 14  # threads start only as needed
# When a step ends, those that follow from it get this long to join the queue for its slot.
_SETTLING_SECONDS = 0.002


class Slots:
    """Each step runs in a thread, which mostly waits for a compiler. `count` may be changed."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._taken = 0
        self._waiting: list[tuple[Rank, int, asyncio.Future[None]]] = []
        self._arrivals = itertools.count()
        self._threads = ThreadPoolExecutor(_MOST_THREADS)
        self._is_about_to_fill = False

    def close(self) -> None:
        """Lets the threads end."""
        self._threads.shutdown(wait=False)

    async def run(self, rank: Rank, work: Callable[[], Value]) -> Value:
        """Waits for a slot, and holds it while the work is done."""
        loop = asyncio.get_running_loop()
        turn = loop.create_future()
        heapq.heappush(self._waiting, (rank, next(self._arrivals), turn))
        self.fill_soon()
        await turn
        try:
            return await loop.run_in_executor(self._threads, work)
        finally:
            self._taken -= 1
            self.fill_soon()

    def fill_soon(self) -> None:
        """Starts waiting steps, as far as there are free slots."""
        if not self._is_about_to_fill:
            self._is_about_to_fill = True
            asyncio.get_running_loop().call_later(_SETTLING_SECONDS, self._fill)

    def _fill(self) -> None:
        self._is_about_to_fill = False
        while self._waiting and self._taken < self.count:
            turn = heapq.heappop(self._waiting)[2]
            if not turn.cancelled():
                self._taken += 1
                turn.set_result(None)
