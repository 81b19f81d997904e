"""Tells which GPU a build would be for."""

from kernel_usage.building.checkout import find_checkout
from kernel_usage.building.options import Arch, Compiler, Container, Local, Repo
from kernel_usage.machines.place import choose_place, given_arch, probed_arch
from kernel_usage.machines.worker_client import Worker
from kernel_usage.runs.caller import Caller
from kernel_usage.tools.shared.answers import Answer
from kernel_usage.tools.shared.declaring import Group, tool


class ArchAnswer(Answer):
    """`source` is argument, CK_GPU_TARGET, rocminfo or assumed."""

    arch: str
    source: str


@tool("Tell which GPU a build would be for", Group.SETUP, rank=3)
def detect_arch(
    caller: Caller,
    repo: Repo = None,
    container: Container = None,
    local: Local = False,
    compiler: Compiler = None,  # unused, but callers give every step the same arguments
    arch: Arch = None,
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
