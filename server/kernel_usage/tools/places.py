"""The tools that settle where a build runs: checkout, container and architecture."""

import os
from typing import Annotated, Literal, NotRequired

from kernel_usage.building.checkout import check_buildable_path, find_checkout
from kernel_usage.machines.containers import (
    Container,
    create_container,
    default_container_name,
    find_container,
)
from kernel_usage.machines.place import choose_place, given_arch, probed_arch
from kernel_usage.machines.worker_client import Worker
from kernel_usage.model.ck import SUGGESTED_IMAGE
from kernel_usage.model.errors import UsageError
from kernel_usage.state.folders import state_folder
from kernel_usage.state.owner import file_lock
from kernel_usage.tools import arguments as arg
from kernel_usage.tools.answers import Answer


class RepoAnswer(Answer):
    root: str
    is_ck: bool


class ContainerAnswer(Answer):
    status: Literal["ready", "needs_image", "needs_path"]
    container: str
    container_path: str | None
    suggested_image: NotRequired[str]


class ArchAnswer(Answer):
    arch: str
    source: str


def verify_repo(
    caller: arg.Caller, repo: arg.Repo = None, any_project: arg.AnyProject = False
) -> RepoAnswer:
    """Step by step, first: check that a folder is in a CK checkout, and find its root."""
    checkout = find_checkout(repo, any_project)
    kind = "Composable Kernel checkout" if checkout.is_ck else "CMake project with HIP code"
    root = str(checkout.root)
    return RepoAnswer(summary=f"{root} is a {kind}.", warnings=[], root=root, is_ck=checkout.is_ck)


def resolve_container(
    caller: arg.Caller,
    repo: arg.Repo = None,
    container: Annotated[str | None, "Default: ck_resource_<user>"] = None,
    image: Annotated[str | None, "To create it from, if it is missing; ask the user"] = None,
    container_path: Annotated[str | None, "The checkout's path inside, after needs_path"] = None,
    any_project: arg.AnyProject = False,
) -> ContainerAnswer:
    """Find, start or create the ROCm container for builds. Use it once, when there is no
    container yet or its mounts do not show the checkout."""
    root = find_checkout(repo, any_project).root
    name = container or default_container_name()
    answer = ContainerAnswer(
        summary="", warnings=[], status="ready", container=name, container_path=None
    )
    found = find_container(name)
    if found is None and image is None:
        suggested = os.environ.get("CK_DOCKER_IMAGE") or SUGGESTED_IMAGE
        summary = f"There is no container {name}. Call again with an `image`, such as {suggested}."
        return {**answer, "summary": summary, "status": "needs_image", "suggested_image": suggested}
    if found is None:
        # A client that gave up on a long pull calls again, and then waits for the same one.
        with file_lock(state_folder() / "containers" / f"{name}.lock"):
            found = find_container(name) or create_container(
                name, image or "", root, caller.on_progress
            )
        state = "was created"
    else:
        state = "was started" if found.ensure_running() else "is running"
        if image:
            answer["warnings"].append(f"{name} exists already, so `image` was not used.")
    if container_path is not None:
        _check_holds_project(found, container_path)
        found.remember_checkout_path(root, os.path.normpath(container_path))
    answer["container_path"] = found.checkout_path(root)
    where = f"the checkout is at {answer['container_path']}"
    if answer["container_path"] is None:
        answer["status"] = "needs_path"
        where = f"no bind mount holds {root}. Give `container_path`, or another `container`"
    answer["summary"] = f"Container {name} {state}; {where}."
    return answer


def detect_arch(
    caller: arg.Caller,
    repo: arg.Repo = None,
    container: arg.Container = None,
    local: arg.Local = False,
    compiler: arg.Compiler = None,
    arch: arg.Arch = None,
) -> ArchAnswer:
    """Step by step: tell which GPU a build would be for. Takes `arch`, then CK_GPU_TARGET, then
    rocminfo, and else assumes gfx942."""
    found = given_arch(arch)
    if found is None:
        root = find_checkout(repo, any_project=True).root if repo else None
        with Worker(choose_place(root, container, local).machine) as worker:
            found = probed_arch(worker)
    how = "assumed" if found.source == "assumed" else f"from {found.source}"
    warnings = [found.warning] if found.warning else []
    return ArchAnswer(
        summary=f"{found.arch} ({how}).", warnings=warnings, arch=found.arch, source=found.source
    )


def _check_holds_project(container: Container, path: str) -> None:
    check_buildable_path(path)
    with Worker(container.machine) as worker:
        try:
            worker.call("list_files", path=os.path.join("/", path, "CMakeLists.txt"))
        except UsageError as error:
            raise UsageError(f"`container_path` is not the checkout's root: {error}") from None
    if not path.startswith("/"):
        raise UsageError(f"`container_path` must be absolute, such as /{path}.")
