"""Finds the root of the checkout that a folder lies in."""

from kernel_usage.building.checkout import find_checkout
from kernel_usage.building.options import AnyProject, Repo
from kernel_usage.runs.caller import Caller
from kernel_usage.tools.shared.answers import Answer
from kernel_usage.tools.shared.declaring import Group, tool


class RepoAnswer(Answer):
    """`is_ck` is false for another CMake project."""

    root: str
    is_ck: bool


@tool("Check that a folder is in a CK checkout", Group.SETUP, rank=2, is_read_only=True)
def verify_repo(caller: Caller, repo: Repo = None, any_project: AnyProject = False) -> RepoAnswer:
    """Step by step, first: check that a folder is in a CK checkout, and find its root."""
    checkout = find_checkout(repo, any_project)
    kind = "Composable Kernel checkout" if checkout.is_ck else "CMake project with HIP code"
    root = str(checkout.root)
    return RepoAnswer(summary=f"{root} is a {kind}.", warnings=[], root=root, is_ck=checkout.is_ck)
