"""The tool `emulate`."""

import shlex
from collections.abc import Sequence
from typing import Annotated

from kernel_usage.building.setup import check_spec
from kernel_usage.features import arguments as arg
from kernel_usage.features.declaring import AtLeast, Group, Just, tool
from kernel_usage.features.emulate.answer import Emulation
from kernel_usage.features.run_answers import run_answer
from kernel_usage.model.errors import UsageError
from kernel_usage.model.spec import PROJECT_FIELDS, BuildSpec
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.jobs import Job
from kernel_usage.runs.waiting import run_job

RUN_TIMEOUT = 120
_TAKEN = (*PROJECT_FIELDS, "only", "jobs", "extra_flags", "unit_timeout", "no_cache")


@tool("Run a program's kernels with no GPU, and find races", Group.USUAL)
def emulate(
    caller: Caller,
    target: Annotated[str, "Executable target, or a file with main"],
    args: Annotated[list[str] | None, "Its command line; keep the problem small"] = None,
    run_timeout: Annotated[int, "Seconds for the program", AtLeast(1)] = RUN_TIMEOUT,
    *,
    spec: Annotated[BuildSpec, Just(_TAKEN)],
    wait_seconds: arg.WaitSeconds = arg.WAIT_SECONDS,
) -> Emulation:
    """Is it right? Runs the program and its own check on an emulator, and finds races, missing
    waits, unwritten values and stray accesses. It measures no time."""
    words = words_of(args or [], "args")
    setup = check_spec(spec, target)

    def work(job: Job) -> Emulation:
        from kernel_usage.features.emulate.whole_run import run_and_report  # numpy is slow to load

        return run_and_report(caller, job, setup, words, run_timeout)

    return run_answer(
        caller, run_job(caller, setup.new_run("emulate"), work, wait_seconds), Emulation
    )


def words_of(lines: Sequence[str], argument: str) -> list[str]:
    """Splits command lines as a shell would, but expands nothing."""
    try:
        return [word for line in lines for word in shlex.split(line)]
    except ValueError as error:
        raise UsageError(
            f"`{argument}` cannot be split into words: {error}. Mend its quotes."
        ) from None
