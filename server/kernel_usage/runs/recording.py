"""Fills in a run from the events of its work."""

import math
import time

from kernel_usage.model import protocol
from kernel_usage.runs.run import Run


class Recorder:
    """Only changes the run in memory, but for its kernels; the job decides when to save it."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._said: set[str] = set()
        self._jobs, self._compiling_since = 1, 0.0

    def record(self, event: protocol.Event) -> None:
        run, progress = self._run, self._run.progress
        match event:
            case protocol.UnitFinished():
                self._record_unit(event)
            case protocol.UnitsWithdrawn(units):
                run.remove_kernels_of(set(units))
                progress.done -= len(units)
            case protocol.Activity(phase, detail):
                progress.phase, progress.detail = phase, detail
            case protocol.Counted(done, total):
                progress.done, progress.total = done, total
            case protocol.Note(text):
                self._say_once(run.notes, text)
            case protocol.Gap(text):
                self._say_once(run.gaps, text)
            case protocol.StepFailed(failure):
                self._say_once(run.errors, failure.message)
            case protocol.SlowUnit(text):
                progress.overdue = text
            case protocol.Vitals(text):
                progress.detail = text
            case protocol.RegressionFound(text):
                progress.regression = text
            case protocol.CompilerChosen(description):
                run.compiler = description
            case protocol.Configured(seconds, index_seconds):
                self._add_seconds("configure", seconds)
                self._add_seconds("index", index_seconds)
            case protocol.TestsTurnedOff():
                run.tests_off = True
            case protocol.BuildStarted(total, is_subset, is_sample, log):
                run.subset, run.is_sample, run.log, run.own_kernels = is_subset, is_sample, log, 0
                progress.phase, progress.detail = "compiling", None
                progress.done, progress.total = 0, total
            case protocol.JobsChanged(jobs):
                self._jobs = jobs
            case protocol.CompilingStarted(jobs):
                self._jobs, self._compiling_since = jobs, time.monotonic()

    def _record_unit(self, event: protocol.UnitFinished) -> None:
        run = self._run
        run.add_kernels(event.kernels)
        run.progress.done += 1
        run.reused += event.reused
        if event.target == run.target:
            run.own_kernels = (run.own_kernels or 0) + len(event.kernels)
        if event.seconds is not None:
            run.unit_seconds[event.unit] = event.seconds
        if event.failure:
            run.failed += 1
            self._say_once(run.errors, event.failure.message)
        if not event.reused:
            self._estimate_time_left()

    def _estimate_time_left(self) -> None:
        """From the pace so far, counting units that ran side by side as one round."""
        run, progress = self._run, self._run.progress
        elapsed = time.monotonic() - self._compiling_since
        rounds_done = math.ceil((progress.done - run.reused) / self._jobs)
        rounds_left = ((progress.total or 0) - progress.done) / self._jobs
        progress.seconds_left = round(elapsed / rounds_done * rounds_left)
        run.seconds["compile"] = round(elapsed, 1)

    def _add_seconds(self, name: str, seconds: float) -> None:
        self._run.seconds[name] = round(self._run.seconds.get(name, 0) + seconds, 1)

    def _say_once(self, said: list[str], text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            said.append(text)
