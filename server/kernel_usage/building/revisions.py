"""A git revision's files, read from the object store: checkout, index and stash are not touched."""

import base64
import subprocess
from pathlib import Path

from kernel_usage.machines.worker_client import Worker
from kernel_usage.model.errors import UsageError


def resolve_revision(root: Path, revision: str) -> str:
    if revision.startswith("-") or "\0" in revision:
        raise UsageError(f"{revision!r} is not a git revision. Give one such as HEAD or develop.")
    found = _git(root, "rev-parse", "--verify", f"{revision}^{{commit}}")
    if found.returncode:
        cause = found.stderr.decode(errors="replace").strip().splitlines()[0]
        raise UsageError(f"git finds no revision {revision!r} in {root} ({cause}).")
    return found.stdout.decode().strip()


def baseline_checkout(worker: Worker, root: Path, commit: str) -> str:
    """The folder on the worker's machine that holds the project at that commit."""
    # Named by content, so commits that change nothing in the project share one baseline.
    tree = _git(root, "rev-parse", f"{commit}:./")
    if tree.returncode:
        raise UsageError(f"{root} does not exist in commit {commit[:12]}. Give a later revision.")
    name = tree.stdout.decode().strip()
    folder = worker.call("baseline", revision=name)
    if folder is None:
        archive = _git(root, "archive", "--format=tar.gz", "-1", commit)
        if archive.returncode:
            raise UsageError(f"git archive failed: {archive.stderr.decode(errors='replace')}")
        encoded = base64.b64encode(archive.stdout).decode()
        folder = worker.call("baseline", revision=name, archive=encoded)
    return str(folder)


def _git(root: Path, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    command = ["git", "-C", str(root), *arguments]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
