"""How many units go into each batch."""

from __future__ import annotations

import math

from kernel_usage.worker.capacity import free_memory

FEWEST_IN_A_BATCH = 4  # one of them is also compiled alone, so fewer would gain nothing
_MOST_BEFORE_MEASURING = 32
_MOST = 64


class Sizer:
    """Batches are as large as the memory allows, but enough of them to keep all cores busy."""

    def __init__(self, units: int, jobs: int) -> None:
        # The front end is less than half of the work, and each batch has a check running beside it.
        self.side_by_side = max(1, min(jobs // 2, units // FEWEST_IN_A_BATCH))
        self._even_share = math.ceil(units / self.side_by_side)
        self._bytes_for_each_job = (free_memory() or math.inf) / jobs
        self._largest = _MOST_BEFORE_MEASURING

    def next_size(self, waiting: int) -> int:
        """The waiting units are divided evenly, so that the last batch is no small remainder."""
        batches = math.ceil(waiting / min(self._largest, self._even_share))
        return min(waiting, max(FEWEST_IN_A_BATCH, math.ceil(waiting / batches)))

    def measured(self, size: int, peak_bytes: int) -> None:
        """Takes memory to grow in step with the size, which errs on the safe side."""
        fitting = size * self._bytes_for_each_job / max(peak_bytes, 1)
        self._largest = max(FEWEST_IN_A_BATCH, int(min(_MOST, fitting)))

    def ran_out_of_memory(self, size: int) -> None:
        """From now on no batch is more than half as large as that one."""
        self._largest = max(FEWEST_IN_A_BATCH, min(self._largest, size // 2))
