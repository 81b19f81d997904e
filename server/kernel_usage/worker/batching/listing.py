"""Finds out which kernels each unit of a batch makes, from that unit's code alone."""

from __future__ import annotations

import asyncio
import contextlib
import tempfile
from pathlib import Path
from typing import Dict, Optional, Sequence
from weakref import WeakKeyDictionary

from kernel_usage.worker.batching.members import Headers, Member
from kernel_usage.worker.batching.preprocessed import with_empty_kernels
from kernel_usage.worker.scheduler import Priority, Scheduler
from kernel_usage.worker.toolchains.stages import StageFailed, Stages

Locations = Dict[str, Optional[str]]  # by symbol


class Lister:
    """Lists each unit once, even if its batch is split and run again."""

    def __init__(self, stages: Stages, scheduler: Scheduler) -> None:
        self._stages, self._scheduler = stages, scheduler
        self._precompiled: WeakKeyDictionary[Headers, asyncio.Future[Path]] = WeakKeyDictionary()
        self._listed: WeakKeyDictionary[Member, asyncio.Future[Locations]] = WeakKeyDictionary()

    async def list_all(self, members: Sequence[Member]) -> None:
        """Lists them side by side. A failure shows when that unit's kernels are asked for."""
        for listing in [self.kernels_of(member) for member in members]:
            with contextlib.suppress(StageFailed):
                await listing

    def kernels_of(self, member: Member) -> asyncio.Future[Locations]:
        """Raises StageFailed if the unit does not compile by itself."""
        if member not in self._listed:
            self._listed[member] = asyncio.ensure_future(self._list(member))
        return self._listed[member]

    async def _list(self, member: Member) -> Locations:
        if member.headers not in self._precompiled:
            precompile = member.headers.precompile_for_listing
            precompiling = self._scheduler.step(member.task, Priority.SHARED, precompile)
            self._precompiled[member.headers] = asyncio.ensure_future(precompiling)
        headers = await self._precompiled[member.headers]

        def work() -> Locations:
            with tempfile.TemporaryDirectory() as folder:
                code = with_empty_kernels(f"{member.own_code.text}\n{member.headers.ending.text}")
                return self._stages.list_kernels(code, headers, Path(folder))

        return await self._scheduler.step(member.task, Priority.SHARED, work)
