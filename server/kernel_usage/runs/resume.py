"""Keeps the call that started a run, so that its id is enough to make the call again.

The new run needs nothing else of the old one, because the finished units are in the cache.
"""

from collections.abc import Mapping
from typing import Any

from kernel_usage.model.errors import UsageError
from kernel_usage.runs.run import Run
from kernel_usage.runs.store import load_run

_PLACE = ("container", "local")
_OF_THE_CALLER = ("detach", "wait_seconds")


def keep_call(run: Run, given: Mapping[str, Any], **resolved: Any) -> None:
    """Keeps the arguments in a form that means the same in any folder, and after a new commit.

    The spec has that form, and `resolved` are those that the tool has put into it itself.
    """
    spec = vars(run.arguments.spec)
    call = {
        **given,
        **{n: spec[n] for n in spec if n in given or n in ("repo", *_PLACE)},
        **resolved,
    }
    run.arguments.call = {
        name: value
        for name, value in call.items()
        if value is not None and value is not False and name not in _OF_THE_CALLER
    }


def call_of_run(run_id: str, changes: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that take the run up. Those in `changes` replace the ones that it had."""
    run = load_run(run_id)
    if run.status == "running":
        raise UsageError(f"{run_id} is still running. Use wait_run, or stop it with cancel_run.")
    if run.arguments.call is None:
        raise UsageError(
            f"{run_id} cannot be taken up, because it has not kept its arguments. Give the call "
            "that started it again: finished units are kept."
        )
    call = {"arch": run.arch, **run.arguments.call}
    changes = {name: value for name, value in changes.items() if value is not False}
    replaced = _PLACE if changes.keys() & _PLACE else ()
    # `no_cache` would compile the finished units again, and a plan is taken up to carry it out.
    for name in ("no_cache", "dry_run", *replaced):
        call.pop(name, None)
    return call | changes
