"""Finds, starts or creates the container that builds run in."""

import os
from pathlib import Path
from typing import Annotated, Literal

from kernel_usage.answers.answer import ExitStatus, Omittable, SlowAnswer
from kernel_usage.building.checkout import check_buildable_path, find_checkout
from kernel_usage.features import arguments as arg
from kernel_usage.features.declaring import Group, Just, tool
from kernel_usage.features.run_answers import run_answer
from kernel_usage.machines.containers import (
    Container,
    create_container,
    default_container_name,
    find_container,
)
from kernel_usage.machines.worker_client import Worker
from kernel_usage.model.errors import UsageError
from kernel_usage.model.protocol import Activity, Counted, ListFiles
from kernel_usage.model.spec import SUGGESTED_IMAGE, BuildSpec
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.jobs import Job
from kernel_usage.runs.run import Run
from kernel_usage.runs.waiting import run_job
from kernel_usage.state.folders import state_folder
from kernel_usage.state.owner import file_lock


class ContainerAnswer(SlowAnswer):
    """It has a `run_id` only if it had to create the container."""

    status: Literal["ready", "needs_image", "needs_path", "running", "cancelled"]
    container: str
    container_path: str | None
    suggested_image: Omittable[str] = None

    def exit_status(self) -> ExitStatus:
        """Anything but `ready` needs another call."""
        return ExitStatus.ANSWERED if self.status == "ready" else ExitStatus.INCOMPLETE


@tool("Find, start or create the ROCm container", Group.SETUP, uses_network=True)
def resolve_container(
    caller: Caller,
    spec: Annotated[BuildSpec, Just(("repo", "any_project"))],
    container: Annotated[str | None, "Default: ck_resource_<user>"] = None,
    image: Annotated[str | None, "To create it from, if it is missing; ask the user"] = None,
    container_path: Annotated[str | None, "The checkout's path inside, after needs_path"] = None,
    wait_seconds: arg.WaitSeconds = arg.WAIT_SECONDS,
) -> ContainerAnswer:
    """Find, start or create the ROCm container, if none has the checkout."""
    root = find_checkout(spec.repo, spec.any_project).root
    name = container or default_container_name()
    found = find_container(name)
    if found:
        state = "was started" if found.ensure_running() else "is running"
        answer = _locate_checkout(found, name, state, root, container_path)
        if image:
            answer.warnings.append(f"{name} exists already, so `image` was not used.")
        return answer
    if image is None:
        return _ask_for_image(name)

    def work(job: Job) -> ContainerAnswer:
        created = _create(job, name, image, root)
        return _locate_checkout(created, name, "was created", root, container_path)

    so_far = {"container": name, "container_path": None}
    run = Run(tool="resolve_container", target=None, result=so_far)
    return run_answer(caller, run_job(caller, run, work, wait_seconds), ContainerAnswer)


def _ask_for_image(name: str) -> ContainerAnswer:
    suggested = os.environ.get("CK_DOCKER_IMAGE") or SUGGESTED_IMAGE
    return ContainerAnswer(
        summary=f"There is no container {name}. Call again with an `image`, such as {suggested}.",
        warnings=[],
        status="needs_image",
        container=name,
        container_path=None,
        suggested_image=suggested,
    )


def _create(job: Job, name: str, image: str, root: Path) -> Container:
    def on_pull(done: int, total: int | None) -> None:
        job.stop_if_cancelled()
        job.on_event(Activity(f"pulling {image}", "MiB" if total else None))
        job.on_event(Counted(done, total))

    job.on_event(Activity(f"creating {name}"))
    # A second call during a long pull waits for the same one.
    with file_lock(state_folder() / "containers" / f"{name}.lock"):
        job.stop_if_cancelled()
        return find_container(name) or create_container(name, image, root, on_pull)


def _locate_checkout(
    container: Container, name: str, state: str, root: Path, given_path: str | None
) -> ContainerAnswer:
    if given_path is not None:
        _check_holds_project(container, given_path)
        container.remember_checkout_path(root, os.path.normpath(given_path))
    path = container.checkout_path(root)
    where = f"the checkout is at {path}"
    if path is None:
        where = f"no bind mount holds {root}. Give `container_path`, or another `container`"
    return ContainerAnswer(
        summary=f"Container {name} {state}; {where}.",
        warnings=[],
        status="ready" if path else "needs_path",
        container=name,
        container_path=path,
    )


def _check_holds_project(container: Container, path: str) -> None:
    check_buildable_path(path)
    with Worker(container.machine) as worker:
        try:
            worker.call(ListFiles(os.path.join("/", path, "CMakeLists.txt")))
        except UsageError as error:
            raise UsageError(f"`container_path` is not the checkout's root: {error}") from None
    if not path.startswith("/"):
        raise UsageError(f"`container_path` must be absolute, such as /{path}.")
