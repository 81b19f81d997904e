"""Gives a worker the files of a revision as a checkout would have them, submodules included.

Of a sparse monorepo, or one with more than 256 MiB beside the project, only the project's folder is
extracted. A baseline that needs a file which it lacks, or reads the working tree, is partial.
"""

import io
import os
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from kernel_usage.building.revisions import complaint, git, top_of
from kernel_usage.files import digest_of
from kernel_usage.machines.worker_client import Worker
from kernel_usage.model.errors import UsageError
from kernel_usage.model.protocol import FindBaseline, Mirror

_MOST_BYTES_BESIDE_THE_PROJECT = 256 << 20
# With a sparse checkout git would leave files out, and with the others it would write into .git.
_SETTINGS = ("sparseCheckout=false", "splitIndex=false", "fsmonitor=false", "hooksPath=/dev/null")


class _Tree(NamedTuple):
    """The files of one repository."""

    repository: Path  # a working tree, or the git folder of a submodule that has none
    name: str  # git's, which is made from the content
    place: str  # where they lie, from the top of the baseline


def baseline_of(worker: Worker, root: Path, root_there: str, commit: str) -> tuple[str, Mirror]:
    """The project's root in the baseline, on the worker's machine, and what the baseline mirrors.

    `root_there` is the checkout as that machine sees it.
    """
    if git(root, "rev-parse", f"{commit}:./").returncode:
        raise UsageError(f"{root} does not exist in commit {commit[:12]}. Give a later revision.")
    top = top_of(root)
    prefix = "" if top == root else f"{root.relative_to(top)}/"
    part = "" if _prefix_to_keep(top, root, root_there, commit) else prefix
    name = git(top, "rev-parse", f"{commit}:{part}").stdout.decode().strip()
    trees = [_Tree(top, name, part)]
    trees += _submodules(top, commit, part, top, "")
    # Named by content, so commits that change nothing in it share one baseline.
    key = f"{name} {digest_of([tree[1:] for tree in trees])}"
    folder = worker.call(FindBaseline(key)) or worker.call(FindBaseline(key, _archive(trees)))
    baseline_root = os.path.normpath(f"{folder}/{prefix}")
    if part == prefix:
        return baseline_root, Mirror(root_there, baseline_root)
    return baseline_root, Mirror(f"{root_there}/".removesuffix(f"/{prefix}"), str(folder))


def top_there(root: Path, root_there: str) -> str:
    """The folder that a copy of the checkout must hold, as the worker's machine sees it."""
    is_in_git = git(root, "rev-parse", "--verify", "HEAD").returncode == 0
    top = top_of(root) if is_in_git else root
    prefix = _prefix_to_keep(top, root, root_there, "HEAD")
    return f"{root_there}/".removesuffix(f"/{prefix}") if prefix else root_there


def _prefix_to_keep(top: Path, root: Path, root_there: str, commit: str) -> str:
    """The way from the top to the project, if the rest of the repository is to come along."""
    prefix = "" if top == root else f"{root.relative_to(top)}/"
    sees_the_top = f"{root_there}/".endswith(f"/{prefix}")
    return prefix if prefix and sees_the_top and _is_small_beside(top, commit, prefix) else ""


def _is_small_beside(top: Path, commit: str, prefix: str) -> bool:
    """The rest of a monorepo may be gigabytes, which a sparse clone would even have to fetch."""
    if git(top, "config", "--get-regexp", r"^core\.sparsecheckout$|\.promisor$", "true").stdout:
        return False
    entries = _entries(top, commit, "", "--long")
    sizes = (fields[3] for fields, path in entries if not path.startswith(prefix))
    return sum(int(size) for size in sizes if size.isdecimal()) <= _MOST_BYTES_BESIDE_THE_PROJECT


def _entries(repository: Path, commit: str, part: str, *flags: str) -> list[tuple[list[str], str]]:
    listing = git(repository, "ls-tree", "-rz", "--full-tree", *flags, commit, "--", part or ".")
    rows = (entry.partition("\t") for entry in os.fsdecode(listing.stdout).split("\0") if entry)
    return [(fields.split(), path) for fields, _, path in rows]


def _submodules(repository: Path, commit: str, part: str, top: Path, place: str) -> Iterator[_Tree]:
    """One that was never checked out is empty in the working tree too, and so is left empty."""
    for (_, kind, inner_commit), path in _entries(repository, commit, part):
        if kind != "commit":
            continue
        folder = top / place / path
        homes = [folder] if (folder / ".git").exists() else []
        homes += _kept_repositories(repository, commit, path)
        having = (
            home for home in homes if git(home, "cat-file", "-e", inner_commit).returncode == 0
        )
        if home := next(having, None):
            yield _Tree(home, inner_commit, f"{place}{path}/")
            yield from _submodules(home, inner_commit, "", top, f"{place}{path}/")
        elif folder.is_dir() and any(folder.iterdir()):
            raise UsageError(
                f"The revision has commit {inner_commit[:12]} of the submodule {place}{path}, "
                f"which is not here. Get it with `git -C {folder} fetch origin {inner_commit}`."
            )


def _kept_repositories(repository: Path, commit: str, path: str) -> list[Path]:
    """git keeps a submodule's history after the submodule has been moved or removed."""
    settings = git(repository, "config", "-z", "--blob", f"{commit}:.gitmodules", "--list").stdout
    pairs = (entry.partition("\n") for entry in os.fsdecode(settings).split("\0"))
    names = [key for key, _, value in pairs if key.endswith(".path") and value == path]
    folders = (f"modules/{key.removeprefix('submodule.').removesuffix('.path')}" for key in names)
    found = (git(repository, "rev-parse", "--git-path", folder).stdout for folder in folders)
    paths = (repository / os.fsdecode(one).removesuffix("\n") for one in found)
    return [one for one in paths if one.is_dir()]


def _archive(trees: list[_Tree]) -> bytes:
    """`git archive` would leave out the files that are marked `export-ignore`."""
    archive = io.BytesIO()
    with tempfile.TemporaryDirectory() as temporary:
        files = Path(temporary, "files")
        for number, tree in enumerate(trees):
            _check_out(tree, files / tree.place, Path(temporary, f"index-{number}"))
        with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=1) as packing:
            packing.add(files, ".")
    return archive.getvalue()


def _check_out(tree: _Tree, folder: Path, index: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    options = [f"--work-tree={folder}", *(w for one in _SETTINGS for w in ("-c", f"core.{one}"))]
    reading = ["read-tree", "--reset", "-u", "--no-recurse-submodules", tree.name]
    done = git(tree.repository, *options, *reading, index=index)
    if done.returncode:
        raise UsageError(
            f"git could not read that revision's files: {complaint(done)} A clone made with "
            "--filter needs the network for files that it has never checked out."
        )
