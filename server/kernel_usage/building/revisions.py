"""A git revision's files, read from the object store: checkout, index and stash are not touched."""

import logging
import os
import re
import shlex
import subprocess
from pathlib import Path

from kernel_usage.machines.worker_client import Worker
from kernel_usage.model.errors import UsageError
from kernel_usage.model.git import GIT_LOCATION_VARIABLES
from kernel_usage.model.protocol import FindBaseline

log = logging.getLogger(__name__)


def resolve_revision(root: Path, revision: str) -> str:
    """The full name of the commit."""
    if revision.startswith("-"):
        raise UsageError(f"{revision!r} is not a git revision. Give one such as HEAD or develop.")
    found = _git(root, "rev-parse", "--verify", f"{revision}^{{commit}}")
    if found.returncode:
        raise UsageError(f"git finds no revision {revision!r} in {root}: {_complaint(found)}")
    return found.stdout.decode().strip()


def checkout_state(root: Path) -> tuple[str | None, bool | None]:
    """The commit that is checked out, and whether the project has changed or untracked files.

    Both are None where git cannot tell.
    """
    status = ["status", "--porcelain=v2", "--branch", "--no-ahead-behind", "-unormal", "--", "."]
    try:
        found = _git(root, "--no-optional-locks", *status)  # so that it does not write the index
    except OSError:
        return None, None
    commit = re.search(rb"^# branch\.oid ([0-9a-f]+)$", found.stdout, re.MULTILINE)
    if found.returncode or commit is None:
        return None, None
    return commit[1].decode(), any(not line.startswith(b"#") for line in found.stdout.splitlines())


def baseline_checkout(worker: Worker, root: Path, commit: str) -> str:
    """The folder on the worker's machine that holds the project at that commit."""
    # Named by content, so commits that change nothing in the project share one baseline.
    found = _git(root, "rev-parse", f"{commit}:./")
    if found.returncode:
        raise UsageError(f"{root} does not exist in commit {commit[:12]}. Give a later revision.")
    tree = found.stdout.decode().strip()
    folder = worker.call(FindBaseline(tree)) or worker.call(
        FindBaseline(tree, _archive(root, tree))
    )
    assert folder is not None
    return folder


def _archive(root: Path, tree: str) -> bytes:
    """Of the project's tree alone: given a commit, git would fetch all of a sparse monorepo."""
    # Run in a subfolder, git would look for that subfolder inside the tree.
    top = Path(os.fsdecode(_git(root, "rev-parse", "--show-toplevel").stdout).removesuffix("\n"))
    archive = _git(top, "archive", "--format=tar.gz", "-1", tree)
    if archive.returncode:
        raise UsageError(
            f"git could not read that revision's files: {_complaint(archive)} A clone made with "
            "--filter needs the network for files that it has never checked out."
        )
    return archive.stdout


def _git(folder: Path, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    command = ["git", "-C", str(folder), *arguments]
    log.debug("running %s", shlex.join(command))
    environment = dict(os.environ)
    # Where the checkout has no .git, the user's GIT_DIR is all that there is to go by.
    if any((parent / ".git").exists() for parent in (folder, *folder.parents)):
        for name in GIT_LOCATION_VARIABLES:
            environment.pop(name, None)
    return subprocess.run(
        command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, check=False
    )


def _complaint(done: subprocess.CompletedProcess[bytes]) -> str:
    """All of it, because git puts its remedy, as for safe.directory, on the last line."""
    return " ".join(done.stderr.decode(errors="replace").split())[:600]
