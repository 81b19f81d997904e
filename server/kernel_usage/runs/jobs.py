"""Slow work runs in the background, since many clients give a call only 60 seconds."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator

from pydantic import BaseModel

from kernel_usage.machines.machine import Machine
from kernel_usage.machines.worker_client import Worker
from kernel_usage.model.errors import BuildError, UsageError, explain_os_error
from kernel_usage.model.protocol import Emit, Event, RegressionFound
from kernel_usage.runs.recording import Recorder
from kernel_usage.runs.run import Progress, Run
from kernel_usage.runs.store import load_run, store_new_run
from kernel_usage.state.owner import this_owner

BASELINE = "baseline"  # the title of the part that a run is compared with
log = logging.getLogger(__name__)

POLL_SECONDS = 0.1
_SECONDS_BETWEEN_SAVES = 0.5
_CANCEL_FILE = "cancel"

# Does a run's work. It may return an answer, or a part of one, for the run to keep.
Work = Callable[["Job"], BaseModel | None]

_jobs_of_this_process: dict[str, "Job"] = {}


class Cancelled(Exception):
    """Ends the work of a job that has been cancelled."""


class Job:
    """Does the work of one run, and keeps the run saved for other processes to see."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.finished = threading.Event()
        self.listeners: list[Emit] = []
        self._cancelled = threading.Event()
        self._recorder = Recorder(run)
        self._lock = threading.Lock()  # held while the run changes, is copied or is saved
        self._is_unsaved = False
        self._workers: list[Worker] = []
        self._part: Job | None = None
        run.owner = this_owner()
        store_new_run(run)

    @property
    def is_cancelled(self) -> bool:
        """Whether the work has been asked to stop."""
        return self._cancelled.is_set()

    def start(self, work: Work) -> None:
        """Does the work in a thread, which ends with the process."""
        _jobs_of_this_process[self.run.id] = self
        threading.Thread(target=self._perform, args=(work,), daemon=True).start()

    def perform_part(self, run: Run, title: str, work: Work) -> Run:
        """Does another run as a part of this one, and returns it when it has ended.

        Meanwhile its progress shows under `title`, its events reach our listeners, and a cancel
        stops it too.
        """
        self.stop_if_cancelled()
        run.part_of, run.title = self.run.part_of or self.run.id, title
        part = self._part = _jobs_of_this_process[run.id] = Job(run)
        part.listeners += self.listeners
        self.run.current_part, self._is_unsaved = run.id, True
        if self.is_cancelled:
            part.cancel()
        part._perform(work)
        self._part = self.run.current_part = None
        if run.progress.regression and not self.run.progress.regression:
            self.on_event(RegressionFound(f"{title}: {run.progress.regression}"))
        return run

    @contextlib.contextmanager
    def listening(self, listener: Emit) -> Iterator[None]:
        """Gives the listener every event meanwhile, once it is recorded."""
        self.listeners.append(listener)
        try:
            yield
        finally:
            self.listeners.remove(listener)

    def cancel(self) -> None:
        """Stops the work soon. Any thread may call this."""
        self._cancelled.set()
        for worker in list(self._workers):
            worker.stop()
        if part := self._part:
            part.cancel()

    def stop_if_cancelled(self) -> None:
        """For work that no worker does, before a step that takes long or changes something."""
        if self._cancelled.is_set():
            raise Cancelled

    def on_event(self, event: Event) -> None:
        """Records an event of a worker, or of the work itself."""
        with self._lock:
            self._recorder.record(event)
            self._is_unsaved = True
        for listener in self.listeners:
            listener(event)

    def copy_of_run(self) -> Run:
        """The run as it is at this moment, which the work will not change."""
        with self._lock:
            return self.run.model_copy(deep=True)

    @contextlib.contextmanager
    def worker(self, machine: Machine, is_recorded: bool = True) -> Iterator[Worker]:
        """A worker that a cancel stops. Its events go into the run, if it is recorded."""
        with Worker(machine, self.on_event if is_recorded else lambda event: None) as worker:
            self._workers.append(worker)
            self.stop_if_cancelled()
            yield worker

    def _perform(self, work: Work) -> None:
        run = self.run
        log.debug("%s: %s %s", run.id, run.tool, run.target or "")
        threading.Thread(target=self._keep_in_touch, daemon=True).start()
        try:
            if result := work(self):
                run.keep_result(result)
        except Cancelled:
            self._cancelled.set()
        except Exception as error:
            if not self._cancelled.is_set():
                self._record_failure(error)
        with self._lock:
            run.seconds["total"] = round(time.time() - run.started, 1)
            run.progress.overdue = None
            run.status = "failed" if run.errors else "succeeded"
            if self._cancelled.is_set():
                run.mark_cancelled()
            with contextlib.suppress(OSError):  # with a full disk, this process still knows the run
                run.save()
                _jobs_of_this_process.pop(run.id, None)
        self.finished.set()

    def _record_failure(self, error: Exception) -> None:
        message = explain_os_error(error) if isinstance(error, OSError) else str(error)
        if not isinstance(error, UsageError | OSError):
            log.error("Run %s crashed", self.run.id, exc_info=error)
            message = f"An internal error stopped the run: {error!r}"[:600]
        self.run.errors.insert(0, message)
        has_build_started = self.run.log is not None
        if not has_build_started:
            self.run.refusal = message
            if isinstance(error, BuildError):
                self.run.refusal_kind = error.kind

    def _keep_in_touch(self) -> None:
        """Other processes see the run only in its folder, and cancel it through a file there."""
        saved_at = 0.0
        while not self.finished.wait(POLL_SECONDS):
            if (self.run.folder / _CANCEL_FILE).exists():
                self.cancel()
            if self._is_unsaved and time.monotonic() > saved_at + _SECONDS_BETWEEN_SAVES:
                with self._lock, contextlib.suppress(OSError):
                    self._is_unsaved, saved_at = False, time.monotonic()
                    self.run.save()


def job_of(run_id: str) -> Job | None:
    """None if the run has ended, or belongs to another process."""
    return _jobs_of_this_process.get(run_id)


def current_run(run_id: str) -> Run:
    """The run as it is now, whichever process does its work."""
    job = job_of(run_id)
    return job.copy_of_run() if job else load_run(run_id)


def progress_of(run: Run) -> Progress:
    """How far a running run is, or the part that it is at, whichever process does the work."""
    own = run.progress.model_copy()
    with contextlib.suppress(UsageError):
        if part_id := run.current_part:
            part = job.run if (job := job_of(part_id)) else load_run(part_id)
            inner = progress_of(part)
            regression = inner.regression and f"{part.title}: {inner.regression}"
            inner.phase, inner.regression = (
                f"{part.title}: {inner.phase}",
                own.regression or regression,
            )
            return inner
    return own


def request_cancel(run_id: str) -> None:
    """Asks the run's process to stop it, and returns at once."""
    if job := job_of(run_id):
        job.cancel()
    elif (run := load_run(run_id)).status == "running":
        (run.folder / _CANCEL_FILE).touch()
