"""Finds out what each unit of a batch makes, from that unit's code alone."""

from __future__ import annotations

import asyncio
import tempfile
from pathlib import Path
from typing import Sequence
from weakref import WeakKeyDictionary

from kernel_usage.worker.batching.members import Headers, Member
from kernel_usage.worker.batching.preprocessed import with_empty_kernels
from kernel_usage.worker.scheduler import Priority, Scheduler
from kernel_usage.worker.toolchains.stages import Contents, StageFailed, Stages


class Lister:
    """Lists each unit once, even if its batch is split and run again."""

    def __init__(self, stages: Stages, scheduler: Scheduler) -> None:
        self._stages, self._scheduler = stages, scheduler
        self._precompiled: WeakKeyDictionary[Headers, asyncio.Future[Path]] = WeakKeyDictionary()
        self._listed: WeakKeyDictionary[Member, asyncio.Future[Contents]] = WeakKeyDictionary()

    async def list_all(self, members: Sequence[Member]) -> list[Contents]:
        """Side by side. Those that fail are left out, and raise when `listing_of` is awaited."""
        found = await asyncio.gather(*map(self.listing_of, members), return_exceptions=True)
        for one in found:
            if isinstance(one, BaseException) and not isinstance(one, StageFailed):
                raise one
        return [one for one in found if isinstance(one, Contents)]

    def listing_of(self, member: Member) -> asyncio.Future[Contents]:
        """Raises StageFailed if the unit does not compile by itself."""
        if member not in self._listed:
            self._listed[member] = asyncio.ensure_future(self._list(member))
        return self._listed[member]

    async def _list(self, member: Member) -> Contents:
        if member.headers not in self._precompiled:
            precompile = member.headers.precompile_for_listing
            precompiling = self._scheduler.step(member.task, Priority.SHARED, precompile)
            self._precompiled[member.headers] = asyncio.ensure_future(precompiling)
        headers = await self._precompiled[member.headers]

        def work() -> Contents:
            with tempfile.TemporaryDirectory() as folder:
                code = with_empty_kernels(f"{member.own_code.text}\n{member.headers.ending.text}")
                return self._stages.list_code(code, headers, Path(folder))

        return await self._scheduler.step(member.task, Priority.SHARED, work)
