"""Asks git about a checkout, without touching its files, its index or its stash."""

import logging
import os
import re
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernel_usage.files import digest_of, digest_of_file
from kernel_usage.model.errors import UsageError
from kernel_usage.model.git import GIT_LOCATION_VARIABLES

log = logging.getLogger(__name__)

_OUTPUT_SUFFIXES = (".csv", ".err", ".html", ".json", ".log", ".md", ".out", ".pyc", ".txt", ".xml")


def resolve_revision(root: Path, revision: str) -> str:
    """The full name of the commit."""
    if revision.startswith("-"):
        raise UsageError(f"{revision!r} is not a git revision. Give one such as HEAD or develop.")
    found = git(root, "rev-parse", "--verify", f"{revision}^{{commit}}")
    if found.returncode:
        raise UsageError(f"git finds no revision {revision!r} in {root}: {complaint(found)}")
    return found.stdout.decode().strip()


def checkout_state(root: Path) -> tuple[str | None, bool | None]:
    """The commit that is checked out, and whether the project has changed or untracked files.

    Both are None where git cannot tell.
    """
    status = ["status", "--porcelain=v2", "--branch", "--no-ahead-behind", "-unormal", "--", "."]
    try:
        found = git(root, "--no-optional-locks", *status)  # so that it does not write the index
    except OSError:
        return None, None
    commit = re.search(rb"^# branch\.oid ([0-9a-f]+)$", found.stdout, re.MULTILINE)
    if found.returncode or commit is None:
        return None, None
    return commit[1].decode(), any(not line.startswith(b"#") for line in found.stdout.splitlines())


def edits_digest(root: Path) -> str:
    """Equal for two checkouts of one commit if they have the same uncommitted edits."""
    is_in_git = git(root, "rev-parse").returncode == 0
    paths = _edited_in(root) if is_in_git else filter(_may_be_a_source, root.rglob("*"))
    return digest_of(sorted((str(p.relative_to(root)), digest_of_file(str(p))) for p in paths))


def without_ignored(root: Path, names: Sequence[str]) -> list[str]:
    """Those of the files that git does not ignore. The names are relative to `root`."""
    asked = b"".join(os.fsencode(name) + b"\0" for name in names)
    ignored = set(git(root, "check-ignore", "-z", "--stdin", given=asked).stdout.split(b"\0"))
    return [name for name in names if os.fsencode(name) not in ignored]


def top_of(folder: Path) -> Path:
    return Path(os.fsdecode(git(folder, "rev-parse", "--show-toplevel").stdout).removesuffix("\n"))


def _edited_in(folder: Path) -> Iterator[Path]:
    status = ["status", "--porcelain", "-z", "-uall", "--no-renames", "--", "."]
    top = top_of(folder)
    for entry in filter(None, git(folder, "--no-optional-locks", *status).stdout.split(b"\0")):
        path = top / os.fsdecode(entry[3:])
        if (path / ".git").exists():
            commit = git(path, "rev-parse", "HEAD").stdout.decode().strip()
            yield from (path / commit, *_edited_in(path))
        elif not entry.startswith(b"??") or _may_be_a_source(path):
            yield path


def _may_be_a_source(path: Path) -> bool:
    """Reports and logs gather in a checkout, and differ from machine to machine."""
    is_output = path.suffix in _OUTPUT_SUFFIXES and path.name != "CMakeLists.txt"
    return not is_output and path.is_file()


def git(
    folder: Path, *arguments: str, given: bytes = b"", index: Path | None = None
) -> subprocess.CompletedProcess[bytes]:
    """Runs git with `given` as its input, and with an `index` file in place of the user's."""
    command = ["git", "-C", str(folder), *arguments]
    log.debug("running %s", shlex.join(command))
    environment = dict(os.environ)
    # Where the checkout has no .git, the user's GIT_DIR is all that there is to go by.
    if any((parent / ".git").exists() for parent in (folder, *folder.parents)):
        for name in GIT_LOCATION_VARIABLES:
            environment.pop(name, None)
    if index:
        environment["GIT_INDEX_FILE"] = str(index)
    return subprocess.run(command, env=environment, input=given, capture_output=True, check=False)


def complaint(done: subprocess.CompletedProcess[bytes]) -> str:
    """All of it, because git puts its remedy, as for safe.directory, on the last line."""
    return " ".join(done.stderr.decode(errors="replace").split())[:600]
