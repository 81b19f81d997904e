"""Slow work runs in the background, since many clients give a call only 60 seconds."""

import contextlib
import json
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from kernel_usage.building.session import Session, Setup
from kernel_usage.machines.machine import Machine
from kernel_usage.machines.place import probed_arch
from kernel_usage.machines.worker_client import Worker
from kernel_usage.model.errors import UsageError, explain_os_error
from kernel_usage.runs.store import Run, load_run, remove_runs
from kernel_usage.state.owner import this_owner
from kernel_usage.tools.answers import Progress, RunAnswer
from kernel_usage.tools.arguments import Caller
from kernel_usage.tools.paging import few

_POLL_SECONDS = 0.1
_MOST_ERRORS = 3

_running: dict[str, "Job"] = {}


class Job:
    """Fills in a run from the worker's events, and saves it for other processes to see."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.finished, self._cancelled = threading.Event(), threading.Event()
        self._workers: list[Worker] = []
        self._saved_at = self._compiling_since = 0.0
        self._jobs = 1
        self._tests_off = False
        self._helper: Job | None = None
        run.owner = this_owner()
        run.save()

    def start(self, work: Callable[["Job"], None]) -> None:
        remove_runs()
        _running[self.run.id] = self
        threading.Thread(target=self.perform, args=(work,), daemon=True).start()

    def perform(self, work: Callable[["Job"], None]) -> None:
        run = self.run
        threading.Thread(target=self._watch_for_cancel, daemon=True).start()
        try:
            work(self)
        except Exception as error:
            if not self._cancelled.is_set():
                self._record_failure(error)
        run.seconds["total"] = round(time.time() - run.started, 1)
        run.status = (
            "cancelled" if self._cancelled.is_set() else "failed" if run.errors else "succeeded"
        )
        with contextlib.suppress(OSError):  # if the disk is full, this process still knows the run
            run.save()
            _running.pop(run.id, None)
        self.finished.set()

    def perform_helper(self, run: Run, work: Callable[["Job"], None]) -> None:
        """Does a second run as part of this one."""
        self._helper = Job(run)
        self._helper._tests_off = self._tests_off
        self._helper.perform(work)
        self._helper = None

    def cancel(self) -> None:
        self._cancelled.set()
        for worker in list(self._workers):
            worker.stop()
        if helper := self._helper:
            helper.cancel()

    def progress(self) -> Progress:
        if helper := self._helper:
            return {**helper.run.progress, "phase": f"baseline: {helper.run.progress['phase']}"}
        return self.run.progress

    @contextlib.contextmanager
    def worker(self, machine: Machine) -> Iterator[Worker]:
        with Worker(machine, self.hear) as worker:
            self._workers.append(worker)
            if self._cancelled.is_set():
                worker.stop()
            yield worker

    @contextlib.contextmanager
    def session(
        self, setup: Setup, find_root: Callable[[Worker], str] | None = None
    ) -> Iterator[Session]:
        run = self.run
        run.place, run.container = setup.place.description, setup.place.machine.container
        with self.worker(setup.place.machine) as worker:
            found = setup.arch or probed_arch(worker)
            run.arch = found.arch
            for warning in filter(None, (found.warning, setup.place.warning)):
                self.hear({"note": warning})
            if find_root and self._tests_off:  # the option changes which kernels CK generates
                setup = replace(setup, options=sorted([*setup.options, "BUILD_TESTING=OFF"]))
            yield Session(worker, setup, found.arch, find_root(worker) if find_root else None)

    def hear(self, event: dict[str, Any]) -> None:
        run = self.run
        for name in ("compiler", "log", "subset"):
            setattr(run, name, event.get(name, getattr(run, name)))
        for name, said in (("note", run.notes), ("gap", run.gaps), ("error", run.errors)):
            said += [event[name]] if event.get(name) and event[name] not in said else []
        self._tests_off |= "tests_off" in event
        if "phase" in event:
            run.progress["phase"] = event["phase"]
        if "total" in event:
            run.progress["total"], run.progress["done"] = event["total"], event.get("done", 0)
        if "jobs" in event:
            self._jobs, self._compiling_since = event["jobs"], time.monotonic()
        if "configure_seconds" in event:
            earlier = run.seconds.get("configure", 0)
            run.seconds["configure"] = round(earlier + event["configure_seconds"], 1)
        if "unit" in event:
            self._count_unit(event)
        if "unit" not in event or not event.get("reused") or time.monotonic() > self._saved_at + 1:
            run.save()
            self._saved_at = time.monotonic()

    def _count_unit(self, event: dict[str, Any]) -> None:
        run, progress = self.run, self.run.progress
        run.add_kernels(event.get("kernels", []))
        progress["done"] += 1
        run.failed += "error" in event
        run.reused += bool(event.get("reused"))
        if "seconds" in event:
            run.unit_seconds[event["unit"]] = event["seconds"]
        if compiled := progress["done"] - run.reused:
            elapsed = time.monotonic() - self._compiling_since
            rounds_left = ((progress["total"] or 0) - progress["done"]) / self._jobs
            progress["seconds_left"] = round(
                elapsed / math.ceil(compiled / self._jobs) * rounds_left
            )
            run.seconds["compile"] = round(elapsed, 1)

    def _record_failure(self, error: Exception) -> None:
        message = explain_os_error(error) if isinstance(error, OSError) else str(error)
        if not isinstance(error, UsageError | OSError):
            logging.getLogger(__name__).error("Run %s crashed", self.run.id, exc_info=error)
            message = f"An internal error stopped the run: {error!r}"[:600]
        self.run.errors.insert(0, message)
        if self.run.log is None:
            self.run.refusal = message

    def _watch_for_cancel(self) -> None:
        while not self.finished.wait(_POLL_SECONDS):
            if (self.run.folder / "cancel").exists():
                self.cancel()


def run_job(caller: Caller, run: Run, work: Callable[[Job], None], wait_seconds: float) -> Run:
    """A command's runs end with its process, so it always waits for the end."""
    job = Job(run)
    job.start(work)
    try:
        return wait_for(caller, run.id, math.inf if caller.is_command else wait_seconds)
    except KeyboardInterrupt:
        job.cancel()
        job.finished.wait(5)
        raise


def current_run(run_id: str) -> Run:
    job = _running.get(run_id)
    # One step under the interpreter's lock, so the job's thread cannot change it midway.
    return Run(**json.loads(json.dumps(vars(job.run)))) if job else load_run(run_id)


def wait_for(caller: Caller, run_id: str, seconds: float) -> Run:
    deadline, told = time.monotonic() + seconds, None
    while True:
        job = _running.get(run_id)
        run = job.run if job else load_run(run_id)
        progress = job.progress() if job else run.progress
        if run.status != "running" or time.monotonic() >= deadline:
            break
        if (news := describe_progress(progress)) != told:
            told = news
            caller.on_progress(told, progress["done"], progress["total"])
        (job.finished if job else threading.Event()).wait(_POLL_SECONDS)
    if run.refusal:
        raise UsageError(run.refusal)
    return current_run(run_id)


def request_cancel(run_id: str) -> None:
    if job := _running.get(run_id):
        job.cancel()
    elif (run := load_run(run_id)).status == "running":
        (run.folder / "cancel").touch()


def describe_progress(progress: Progress) -> str:
    text = progress["phase"]
    if progress["total"]:
        text += f" {progress['done']:,}/{progress['total']:,}"
    if progress["kernels"]:
        text += f", {progress['kernels']:,} kernels, {progress['spills']:,} spill"
    if left := progress["seconds_left"]:
        text += f", about {f'{left} s' if left < 120 else f'{left // 60} min'} left"
    return text


def run_answer(caller: Caller, run: Run) -> Any:
    """What every run's answer holds, with the result of the tool that started it."""
    summary = f"{run.tool} {run.status}."
    answer = RunAnswer(summary=summary, warnings=few(caller, run.gaps + run.notes))
    answer["run_id"], answer["status"] = run.id, run.status
    if run.status == "running":
        job = _running.get(run.id)
        answer["progress"] = job.progress().copy() if job else run.progress
        state = describe_progress(answer["progress"])
        answer["summary"] = f"Still running: {state}. Call wait_run with this run_id."
    if run.place:
        answer["place"] = run.place
    if run.compiler:
        answer["compiler"] = run.compiler
    if run.errors:
        answer["errors"] = run.errors[:_MOST_ERRORS]
    return {**answer, **run.result}
