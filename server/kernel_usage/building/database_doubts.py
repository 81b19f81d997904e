"""Tells when a compilation database may not be that of the revision it is compared with.

Git keeps neither a database nor the generated files around it, so a baseline has today's.
"""

import contextlib
import re
from collections.abc import Sequence
from pathlib import Path

from kernel_usage.building.checkout import Checkout
from kernel_usage.building.revisions import git
from kernel_usage.files import digest_of, digest_of_file, read_json, write_json
from kernel_usage.parse.logs.build_output import CODE_SUFFIXES
from kernel_usage.state.folders import cache_folder

_NO_BUILD_FILES = (*CODE_SUFFIXES, ".md", ".rst")
_GENERATOR = re.compile(r"(generat|codegen).*\.py$|\.in$")
_REMEDY = "Analyze each side with its own database, and use compare."


def remember_database(checkout: Checkout, commit: str | None) -> bool:
    """Notes its state the first time that it is seen at this commit. False if that was another."""
    assert checkout.file is not None
    folder = checkout.file.parent
    # Outside a build folder of its own, git tells the generated files as untracked ones.
    beside = () if folder == checkout.root else sorted(folder.rglob("*"))
    generated = [digest_of_file(str(path)) for path in beside if path.name.endswith(CODE_SUFFIXES)]
    commands = {one.source: digest_of([one.folder, one.words]) for one in checkout.commands}
    path = cache_folder() / "databases" / digest_of([str(checkout.file), commit])
    earlier = read_json(path)
    if earlier is None:
        with contextlib.suppress(OSError):
            write_json(path, [generated, commands])
        return True
    old_generated, old_commands = earlier
    kept = old_commands.keys() & commands.keys()
    return old_generated == generated and all(old_commands[n] == commands[n] for n in kept)


def _is_in_submodule(root: Path, name: str) -> bool:
    return any((root / folder / ".git").exists() for folder in Path(name).parents[:-1])


def database_doubts(checkout: Checkout, commit: str, differing: Sequence[str]) -> list[str]:
    """`differing` are the files in which the checkout differs from the commit."""
    if checkout.kind != "database" or checkout.file is None:
        return []
    root, database = checkout.root, checkout.file
    is_tracked = git(root, "ls-files", "--error-unmatch", str(database)).returncode == 0
    own = database if database.parent == root else database.parent
    edited = [name for name in differing if is_tracked or not (root / name).is_relative_to(own)]
    build_files = [name for name in edited if not name.endswith(_NO_BUILD_FILES)]
    if checkout.is_ninja:  # whoever wrote that did not ask a submodule's own build system
        build_files = [
            n for n in build_files if not _is_in_submodule(root, n) or _GENERATOR.search(n)
        ]
    if build_files:
        cause = f"{build_files[0]} differs, which may change flags or generated files"
    elif is_tracked:
        return []
    elif not remember_database(checkout, commit):
        cause = "Its flags or generated files have changed since an earlier run on this revision"
    elif not edited:
        cause = "No source differs, so any change is in the flags or the generated files"
    else:
        return []
    return [f"{cause}, and the baseline has those of today's database. {_REMEDY}"]
