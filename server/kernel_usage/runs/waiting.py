"""Waits for a run for as long as the caller can, and tells it the progress meanwhile."""

import math
import time

from kernel_usage.model.errors import error_of
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.detaching import start_detached
from kernel_usage.runs.jobs import POLL_SECONDS, Job, Work, current_run, job_of, progress_of
from kernel_usage.runs.run import Progress, Run
from kernel_usage.runs.store import load_run

_SECONDS_BETWEEN_SIGNS_OF_LIFE = 10
_SECONDS_TO_STOP = 5


def run_job(caller: Caller, run: Run, work: Work, wait_seconds: float, detach: bool = False) -> Run:
    """Starts the work, and returns the run as it is when it ends or the time is up.

    A command's runs end with its process, so a command always waits for the end. With
    `detach`, another process makes the run's call again and does the work, and nobody waits.
    """
    if detach:
        return start_detached(run)
    run.id = caller.takes_over or run.id
    job = Job(run)
    caller.on_run_started(run.id)
    job.start(work)
    try:
        waited = wait_for(caller, run.id, math.inf if caller.is_command else wait_seconds)
    except KeyboardInterrupt:
        job.cancel()
        job.finished.wait(_SECONDS_TO_STOP)
        raise
    if caller.gave_up.is_set():
        job.cancel()  # nobody will learn its id, so nobody could stop it later
    return waited


def wait_for(caller: Caller, run_id: str, seconds: float) -> Run:
    """Raises the error of a run that stopped before it had anything to show."""
    deadline = time.monotonic() + seconds
    told, told_at = None, 0.0
    while True:
        job = job_of(run_id)
        run = job.run if job else load_run(run_id)
        now = time.monotonic()
        if run.status != "running" or now >= deadline or caller.gave_up.is_set():
            break
        progress = progress_of(run)
        warning = " ".join(filter(None, [progress.regression, progress.overdue]))
        news = ". ".join(filter(None, [describe_progress(progress), warning]))
        if news != told or now > told_at + _SECONDS_BETWEEN_SIGNS_OF_LIFE:
            told, told_at = news, now
            caller.on_progress(news, progress.done, progress.total)
        (job.finished if job else caller.gave_up).wait(POLL_SECONDS)
    if run.refusal:
        raise error_of(run.refusal_kind, run.refusal)
    return current_run(run_id)


def describe_progress(progress: Progress) -> str:
    """Such as "compiling 3/8, 3 kernels, 1 spill, about 40 s left"."""
    text = progress.phase
    if progress.total:
        text += f" {progress.done:,}/{progress.total:,}"
    if progress.detail:
        text += f" ({progress.detail})"
    if progress.kernels:
        text += f", {progress.kernels:,} kernels, {progress.spills:,} spill"
    if left := progress.seconds_left:
        text += f", about {left} s left" if left < 120 else f", about {left // 60} min left"
    return text
