"""Slow work runs in the background, since many clients give a call only 60 seconds."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from kernel_usage.building.options import Setup
from kernel_usage.building.remote_project import RemoteProject, open_project
from kernel_usage.building.revisions import checkout_state
from kernel_usage.machines.cluster.address import ClusterAddress
from kernel_usage.machines.machine import Machine
from kernel_usage.machines.place import probed_arch
from kernel_usage.machines.worker_client import Worker
from kernel_usage.model.errors import UsageError, explain_os_error
from kernel_usage.model.failures import BuildError
from kernel_usage.model.protocol import Emit, Event, Note
from kernel_usage.runs.recording import Recorder
from kernel_usage.runs.run import Progress, Run
from kernel_usage.runs.store import load_run, store_new_run
from kernel_usage.state.owner import this_owner

log = logging.getLogger(__name__)

POLL_SECONDS = 0.1
_SECONDS_BETWEEN_SAVES = 0.5
_CANCEL_FILE = "cancel"

# Does a run's work, and returns the fields that it adds to the run's answer.
Work = Callable[["Job"], dict[str, Any]]

_jobs_of_this_process: dict[str, "Job"] = {}


class Cancelled(Exception):
    """Ends the work of a job that has been cancelled."""


class Job:
    """Does the work of one run, and keeps the run saved for other processes to see."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.finished = threading.Event()
        self.listeners: list[Emit] = []  # each gets every event, once it is recorded
        self._cancelled = threading.Event()
        self._recorder = Recorder(run)
        self._lock = threading.Lock()  # held while the run changes, is copied or is saved
        self._is_unsaved = False
        self._workers: list[Worker] = []
        self._baseline: Job | None = None
        run.owner = this_owner()
        store_new_run(run)

    @property
    def tests_were_turned_off(self) -> bool:
        """Whether the project had to be configured with BUILD_TESTING=OFF."""
        return self._recorder.tests_were_turned_off

    @property
    def is_cancelled(self) -> bool:
        """Whether the work has been asked to stop."""
        return self._cancelled.is_set()

    def start(self, work: Work) -> None:
        """Does the work in a thread, which ends with the process."""
        _jobs_of_this_process[self.run.id] = self
        threading.Thread(target=self._perform, args=(work,), daemon=True).start()

    def perform_baseline(self, run: Run, work: Work) -> None:
        """Does a second run as a part of this one, and waits for it."""
        self.stop_if_cancelled()
        run.arguments.choices, run.shard = self.run.arguments.choices, self.run.shard
        run.part_of = self.run.part_of or self.run.id
        self._baseline = Job(run)
        self.run.arguments.baseline, self._is_unsaved = run.id, True
        self._baseline._perform(work)
        self._baseline = None

    def cancel(self) -> None:
        """Stops the work soon. Any thread may call this."""
        self._cancelled.set()
        for worker in list(self._workers):
            worker.stop()
        if baseline := self._baseline:
            baseline.cancel()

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

    def progress(self) -> Progress:
        """That of the baseline, while that is being built."""
        baseline = self._baseline
        if baseline is None:
            return self.run.progress.model_copy()
        return _of_baseline(baseline.progress(), self.run)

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

    @contextlib.contextmanager
    def project(self, setup: Setup, commit: str | None = None) -> Iterator[RemoteProject]:
        """Opens the working tree in a new worker, or with `commit` that revision."""
        run = self.run
        run.place, run.container = setup.place.description, setup.place.machine.container
        run.revision, run.dirty = (commit, False) if commit else checkout_state(setup.checkout.root)
        with self.worker(setup.place.machine) as worker:
            found = setup.arch or probed_arch(worker)
            run.arch = found.arch
            for warning in filter(None, (found.warning, setup.place.warning)):
                self.on_event(Note(warning))
            project = open_project(worker, setup, found.arch, commit)
            with (
                self._on_cluster(setup.cluster, worker)
                if setup.cluster
                else contextlib.nullcontext()
            ):
                yield project

    @contextlib.contextmanager
    def _on_cluster(self, address: ClusterAddress, worker: Worker) -> Iterator[None]:
        from kernel_usage.machines.cluster.relay import (
            relayed,
        )  # Dask is optional, and slow to load

        self.run.place = f"{self.run.place}, with the cluster at {address.url}"
        with relayed(address, worker, self.on_event, lambda: self.is_cancelled) as listener:
            self.listeners.append(listener)
            try:
                yield
            finally:
                self.listeners.remove(listener)

    def _perform(self, work: Work) -> None:
        run = self.run
        log.debug("%s: %s %s", run.id, run.tool, run.target or "")
        threading.Thread(target=self._keep_in_touch, daemon=True).start()
        try:
            run.result = {**run.result, **work(self)}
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
    """How far a running run is, or its baseline, whichever process does the work."""
    if job := job_of(run.id):
        return job.progress()
    if run.arguments.baseline:
        with contextlib.suppress(UsageError):
            return _of_baseline(load_run(run.arguments.baseline).progress, run)
    return run.progress


def _of_baseline(progress: Progress, run: Run) -> Progress:
    phase = f"baseline: {progress.phase}"
    return progress.model_copy(update={"phase": phase, "regression": run.progress.regression})


def request_cancel(run_id: str) -> None:
    """Asks the run's process to stop it, and returns at once."""
    if job := job_of(run_id):
        job.cancel()
    elif (run := load_run(run_id)).status == "running":
        (run.folder / _CANCEL_FILE).touch()
