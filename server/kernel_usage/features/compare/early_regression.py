"""Tells of a regression while the other units still compile, so that the user need not wait."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence

from kernel_usage.features.compare.changes import describe_change
from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.protocol import CompilingStarted, Event, RegressionFound, UnitFinished
from kernel_usage.parameters.pairing import Pair
from kernel_usage.runs.jobs import Cancelled, Job


class RegressionWatch:
    """Only a kernel with the same symbol and unit on both sides is certain to be the same one."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._before: dict[tuple[str | None, str], Kernel] = {}
        self._after: dict[tuple[str | None, str], Kernel] = {}
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def during_the_build(self, cached_baseline: Callable[[], Sequence[Kernel]]) -> Iterator[None]:
        """If the working tree has much to compile, looks up the baseline's cache meanwhile."""

        def look_up() -> None:
            # Whatever is wrong with the baseline, its own build will meet it and say so.
            with contextlib.suppress(UsageError, OSError, Cancelled):
                self._add(self._before, cached_baseline())

        looking = threading.Thread(target=look_up, daemon=True)

        def listen(event: Event) -> None:
            progress = self._job.run.progress
            if isinstance(event, UnitFinished):
                self._add(self._after, event.kernels)
            elif isinstance(event, CompilingStarted) and looking.ident is None:
                is_long = (progress.total or 0) - progress.done > event.jobs
                if is_long:
                    looking.start()

        with self._job.listening(listen):
            yield
        if looking.ident is not None:
            looking.join()

    def on_baseline_event(self, event: Event) -> None:
        """Takes an event of the baseline's build."""
        if isinstance(event, UnitFinished):
            self._add(self._before, event.kernels)

    def _add(self, side: dict[tuple[str | None, str], Kernel], kernels: Sequence[Kernel]) -> None:
        with self._lock:
            for kernel in kernels:
                if self._job.run.progress.regression:
                    return
                key = kernel.unit, kernel.kernel
                side[key] = kernel
                if key in self._before and key in self._after:
                    self._tell_if_worse(self._before[key], self._after[key])

    def _tell_if_worse(self, before: Kernel, after: Kernel) -> None:
        change = describe_change(Pair(before, after))
        if change.worse and before.arch == after.arch:
            moves = ", ".join(
                "{} {} -> {}".format(name, *change.figures[name]) for name in change.worse
            )
            unit = os.path.basename(after.unit or "")
            self._job.on_event(RegressionFound(f"A regression is certain: {moves}, in {unit}."))
