"""`verify_repo` and `detect_arch`: what a build would find, without building."""

from typing import Annotated

from kernel_usage.answers.answer import Answer
from kernel_usage.building.checkout import find_checkout
from kernel_usage.features.declaring import Group, Just, tool
from kernel_usage.machines.place import choose_place, given_arch, probed_arch
from kernel_usage.machines.worker_client import Worker
from kernel_usage.model.spec import BuildSpec
from kernel_usage.runs.caller import Caller


class RepoAnswer(Answer):
    """`is_ck` is false for another CMake project."""

    root: str
    is_ck: bool


class ArchAnswer(Answer):
    """`source` is argument, CK_GPU_TARGET, rocminfo or assumed."""

    arch: str
    source: str


@tool("Check that a folder is in a CK checkout", Group.SETUP, is_read_only=True)
def verify_repo(
    caller: Caller, spec: Annotated[BuildSpec, Just(("repo", "any_project"))]
) -> RepoAnswer:
    """Step by step, first: find the root of the CK checkout."""
    checkout = find_checkout(spec.repo, spec.any_project)
    kind = "Composable Kernel checkout" if checkout.is_ck else "CMake project with HIP code"
    root = str(checkout.root)
    return RepoAnswer(summary=f"{root} is a {kind}.", warnings=[], root=root, is_ck=checkout.is_ck)


@tool("Tell which GPU a build would be for", Group.SETUP)
def detect_arch(
    caller: Caller,
    spec: Annotated[BuildSpec, Just(("repo", "container", "local", "compiler", "arch"))],
) -> ArchAnswer:
    """Step by step: the GPU that a build would be for."""
    found = given_arch(spec.arch)
    if found is None:
        root = find_checkout(spec.repo, any_project=True).root if spec.repo else None
        with Worker(choose_place(root, spec.container, spec.local).machine) as worker:
            found = probed_arch(worker)
    how = "assumed" if found.source == "assumed" else f"from {found.source}"
    warnings = [found.warning] if found.warning else []
    return ArchAnswer(
        summary=f"{found.arch} ({how}).", warnings=warnings, arch=found.arch, source=found.source
    )
