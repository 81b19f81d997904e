"""Compiles a group of similar units in batches, and checks each batch against a plain compile."""

from __future__ import annotations

import asyncio
import logging
import tempfile
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Awaitable, Callable, Iterable, Mapping, Sequence

from kernel_usage.model.compiling import CompileRequest, CompileResult
from kernel_usage.model.errors import FailureKind
from kernel_usage.model.protocol import Note
from kernel_usage.worker.batching.batch import Batch
from kernel_usage.worker.batching.checking import is_same_code
from kernel_usage.worker.batching.declarations import NotIsolated
from kernel_usage.worker.batching.grouping import with_neighbours_alike
from kernel_usage.worker.batching.listing import Lister
from kernel_usage.worker.batching.members import Member, Preprocessor
from kernel_usage.worker.batching.sizing import Sizer, has_tiny_headers, is_worth_a_batch
from kernel_usage.worker.scheduler import Priority, Scheduler
from kernel_usage.worker.task import Task
from kernel_usage.worker.toolchains.stages import StageFailed, Stages

log = logging.getLogger(__name__)

Compile = Callable[[CompileRequest], CompileResult]

_ALWAYS_ALLOWED_SECONDS = 10
_NEGLIGIBLE_SECONDS = 3
# If it takes half a plain compile to preprocess and list a unit, the other stages eat the rest.
_MOST_SHARE_OF_LISTING = 0.5
_SLOWDOWN_OF_A_BUSY_MACHINE = 4
_SAY_NOTHING_OF_THE_CODE = (FailureKind.OUT_OF_MEMORY, FailureKind.TIMED_OUT, FailureKind.DISK_FULL)


class Group:
    """Each batch has a witness: a unit that is also compiled plainly, as the project would.

    The witness starts first, so its kernels come within one unit's time. The others' results are
    held back until the batch has given the witness the same instructions.
    """

    def __init__(
        self,
        stages: Stages,
        tasks: Sequence[Task],
        scheduler: Scheduler,
        compile_plainly: Compile,
        compile_alone: Compile,
        bytes_for_each_job: float,
    ) -> None:
        self._stages, self._scheduler = stages, scheduler
        self._compile_plainly, self._compile_alone = compile_plainly, compile_alone
        self._waiting = with_neighbours_alike(tasks)
        self._sizer = Sizer(len(tasks), scheduler.jobs, bytes_for_each_job)
        self._folder = tempfile.TemporaryDirectory()
        self._preprocessor = Preprocessor(stages, tasks, Path(self._folder.name))
        self._lister = Lister(stages, scheduler)
        self._unbatched: dict[Task, asyncio.Future[CompileResult]] = {}
        self._witnesses: set[Task] = set()
        self._finished_by_batches: list[Task] = []
        self._slowest_witness = 0.0
        self._has_differed = self._has_tiny_headers = False
        self._is_listing_cheap = False  # once that has been seen
        self._seconds_lost = 0.0  # by the batches so far, against plain compiles; mostly negative
        self._why_stopped: str | None = None

    async def run(self) -> None:
        """Finishes every task."""
        with self._folder:
            await _all(self._take_batches() for _ in range(self._sizer.side_by_side))
            await _all(list(self._unbatched.values()))

    async def _take_batches(self) -> None:
        """The front end of each batch runs beside the back ends of the one before."""
        before: list[asyncio.Future[None]] = []
        while self._waiting and not self._why_stopped:
            back_ends = await self._start(self._next_neighbours())
            await _all(before)
            before = back_ends
        await _all(before)
        while self._waiting:
            self._alone(self._waiting.pop(), self._why_stopped)

    def _next_neighbours(self) -> list[Task]:
        """The stretch of waiting units that holds the one which the scheduler wants first."""
        size = self._sizer.next_count(len(self._waiting))
        first = self._waiting.index(min(self._waiting, key=self._scheduler.place_of))
        start = min(first - first % size, len(self._waiting) - size)
        taken = self._waiting[start : start + size]
        del self._waiting[start : start + size]
        return taken

    async def _start(self, tasks: list[Task]) -> list[asyncio.Future[None]]:
        """Returns when the front ends have run, with what is left to do."""
        by_headers = defaultdict(list)
        for member in await asyncio.gather(*map(self._preprocess, tasks)):
            if member:
                by_headers[member.headers].append(member)
        batches = (batch for alike in by_headers.values() for batch in self._sizer.divide(alike))
        started = await asyncio.gather(*map(self._start_batch, batches))
        return [rest for batch in started for rest in batch]

    async def _preprocess(self, task: Task) -> Member | None:
        def work() -> Member | None:
            if self._has_tiny_headers:
                return None
            member = self._preprocessor.member_of(task)
            if has_tiny_headers(member):
                self._has_tiny_headers = True
            return member

        try:
            member = await self._scheduler.step(task, Priority.SHARED, work)
        except (NotIsolated, StageFailed) as reason:
            self._alone(task, reason)
            return None
        if self._has_tiny_headers:
            self._alone(task, "its headers are too small to be worth sharing")
            return None
        return member

    async def _start_batch(self, members: list[Member]) -> list[asyncio.Future[None]]:
        if self._why_stopped or not is_worth_a_batch(members):
            return self._all_alone(members, self._why_stopped or "too few units are like it")
        # The witness comes last, where all the others could have changed it.
        first = min(members, key=lambda member: self._scheduler.place_of(member.task))
        witness = next((one for one in members if one.task in self._witnesses), first)
        members = [*(one for one in members if one is not witness), witness]
        self._witness(witness.task)
        if await self._is_listing_too_slow(witness, len(members)):
            self._why_stopped = "to list such a unit takes about as long as to compile it"
            return self._all_alone(members, self._why_stopped)
        log.debug("a batch of %d units: %s", len(members), " ".join(m.task.name for m in members))
        folder = tempfile.TemporaryDirectory()
        batch = Batch(members, self._stages, self._scheduler, Path(folder.name))
        front_end = asyncio.ensure_future(batch.run_front_end(partial(self._time_limit, members)))
        listings = await self._lister.list_all(members)
        try:
            self._sizer.measured(members, (await front_end).peak_bytes)
        except StageFailed as error:
            folder.cleanup()
            return await self._split(members, error)
        batch.account_for_kernels(listings)
        rest = asyncio.ensure_future(self._finish_batch(batch))
        rest.add_done_callback(lambda _: folder.cleanup())
        return [rest]

    async def _is_listing_too_slow(self, witness: Member, count: int) -> bool:
        """Listing empties only the kernels, so it saves nothing where host code does the work."""
        began = time.monotonic()
        if self._is_listing_cheap or not (listed := await self._lister.list_all([witness])):
            return False
        seconds = witness.seconds + listed[0].seconds
        if count * seconds < _NEGLIGIBLE_SECONDS:
            return False
        plain, enough = self._unbatched[witness.task], seconds / _MOST_SHARE_OF_LISTING
        patience = _SLOWDOWN_OF_A_BUSY_MACHINE * enough
        await asyncio.wait([plain], timeout=max(0, began + patience - time.monotonic()))
        self._is_listing_cheap = not plain.done() or plain.result().processor_seconds > enough
        return not self._is_listing_cheap and bool(plain.result().kernels)

    def _time_limit(self, members: Sequence[Member]) -> float | None:
        """A front end has run too long once its units could all have been compiled alone."""
        if self._slowest_witness:
            return max(_ALWAYS_ALLOWED_SECONDS, len(members) * self._slowest_witness)
        limit_of_a_unit = members[0].task.request.time_limit
        return limit_of_a_unit and 2 * limit_of_a_unit

    async def _split(self, members: list[Member], error: StageFailed) -> list[asyncio.Future[None]]:
        log.debug("a batch of %d units is split: %s", len(members), error)
        if error.failure.kind is FailureKind.OUT_OF_MEMORY:
            self._sizer.ran_out_of_memory(members)
        *others, witness = members
        if (await self._witness(witness.task)).failure:  # the fault may be in all of them
            return self._all_alone(others, "the witness of its batch failed")
        half = len(others) // 2
        first_half = await self._start_batch(others[:half])
        return [*first_half, *await self._start_batch([*others[half:], witness])]

    async def _finish_batch(self, batch: Batch) -> None:
        results = {one: asyncio.ensure_future(self._result(batch, one)) for one in batch.members}
        is_confirmed = await self._confirm(results)

        async def finish(member: Member) -> None:
            result = await results[member]
            if not (result and is_confirmed and not self._has_differed):
                self._alone(member.task)
            elif member.task not in self._unbatched:
                self._finished_by_batches.append(member.task)
                self._scheduler.finish(member.task, result)

        await _all(map(finish, batch.members))
        spared = sum(member.task not in self._unbatched for member in batch.members)
        await self._witness(batch.members[-1].task)
        self._seconds_lost += batch.seconds - spared * self._slowest_witness
        if self._seconds_lost > _NEGLIGIBLE_SECONDS and self._slowest_witness:
            self._why_stopped = self._why_stopped or "the batches before it saved no time"

    async def _result(self, batch: Batch, member: Member) -> CompileResult | None:
        priority = Priority.CHECK if member.task in self._witnesses else Priority.ORDINARY
        try:
            return await batch.result_of(member, await self._lister.listing_of(member), priority)
        except (NotIsolated, StageFailed) as reason:
            self._alone(member.task, reason)
            return None

    async def _confirm(
        self, results: Mapping[Member, asyncio.Future[CompileResult | None]]
    ) -> bool:
        """A witness without kernels proves nothing, so the next unit then becomes one."""
        for member in reversed(list(results)):
            batched = await results[member]
            if batched and batched.kernels:
                plain = await self._witness(member.task)
                if plain.failure and plain.failure.kind in _SAY_NOTHING_OF_THE_CODE:
                    continue
                if not is_same_code(batched, plain):
                    self._stop_batching(member.task)
                    return False
                return True
        return False

    def _stop_batching(self, witness: Task) -> None:
        self._has_differed, self._why_stopped = True, "a batch gave a unit like it other code"
        self._scheduler.emit(
            Note(
                f"{witness.request.unit.short_name} compiled to other code in a batch than alone, "
                "so it and the units like it were compiled one by one. The figures are those of "
                "the units alone. `no_batches` saves the wasted time."
            )
        )
        doubtful, self._finished_by_batches = self._finished_by_batches, []
        if doubtful:
            self._scheduler.withdraw(doubtful)
        for task in doubtful:
            self._alone(task)

    def _witness(self, task: Task) -> Awaitable[CompileResult]:
        self._witnesses.add(task)
        self._compile_once(task, Priority.CHECK, self._compile_plainly)
        return self._unbatched[task]

    def _all_alone(self, members: Sequence[Member], reason: str) -> list[asyncio.Future[None]]:
        for member in members:
            self._alone(member.task, reason)
        return []

    def _alone(self, task: Task, reason: object = None) -> None:
        if reason and task not in self._unbatched:
            log.debug("%s is not batched: %s", task.name, reason)
        compile = self._compile_plainly if self._has_tiny_headers else self._compile_alone
        self._compile_once(task, Priority.ORDINARY, compile)

    def _compile_once(self, task: Task, priority: Priority, compile: Compile) -> None:
        async def compile_and_finish() -> CompileResult:
            work = partial(compile, task.request)
            result = await self._scheduler.compile_step(task, priority, work)
            if result.kernels:
                self._slowest_witness = max(self._slowest_witness, result.seconds)
            self._scheduler.finish(task, result)
            return result

        if task not in self._unbatched:
            self._unbatched[task] = asyncio.ensure_future(compile_and_finish())


async def _all(work: Iterable[Awaitable[object]]) -> None:
    await asyncio.gather(*work)
