"""Gets the remark flag onto a target and its libraries, by an edit of their CMakeLists.txt."""

from collections import defaultdict
from enum import Enum, auto

from kernel_usage.building.open_side import OpenSide
from kernel_usage.building.remark_flag.edit import apply_edit, lines_of, revert_edits
from kernel_usage.building.remark_flag.guardian import guarded_owner
from kernel_usage.building.remark_flag.journal import Edit, EditedFile, open_edits
from kernel_usage.model.errors import UsageError
from kernel_usage.model.protocol import ConfigureAgain, FlagSite, ListFlagSites
from kernel_usage.state.owner import this_owner


class Lifetime(Enum):
    """How long an edit stays in the checkout, unless revert_flag removes it sooner."""

    WHILE_CONFIGURING = auto()
    WHILE_THIS_PROCESS_LIVES = auto()
    UNTIL_REVERTED = auto()


def add_flag(opened: OpenSide, lifetime: Lifetime) -> tuple[Edit | None, bool]:
    """The edit that covers the target, and whether it is new. None if the user's own flags do."""
    root = opened.setup.checkout.root
    is_brief = lifetime is Lifetime.WHILE_CONFIGURING
    # Targets flagged earlier keep the flag, or going back to one would configure once more.
    sites = opened.worker.call(ListFlagSites(opened.order, with_earlier=is_brief))
    sites_by_file: dict[str, list[FlagSite]] = defaultdict(list)
    for site in sites:
        if site.flagged_by != "user":
            sites_by_file[str((root / site.cmake_file).resolve())].append(site)
    if not sites_by_file:
        return None, False
    files = [
        EditedFile(path, [site.target for site in here], min(site.line for site in here))
        for path, here in sorted(sites_by_file.items())
    ]
    standing = _standing_edit(str(root), {name for f in files for name in f.targets}, lifetime)
    if standing:
        return standing, False
    owner = None if lifetime is Lifetime.UNTIL_REVERTED else guarded_owner()
    edit = Edit(str(root), opened.order.spec.target, files, owner, is_brief)
    apply_edit(edit)
    return edit, True


def configure_with_flag(opened: OpenSide) -> None:
    """Leaves the build tree with the flag on every unit, and the checkout as it was."""
    worker = opened.worker
    if all(site.flagged_by for site in worker.call(ListFlagSites(opened.order))):
        return
    if opened.order.mirror:
        worker.call(ConfigureAgain(opened.order))
        return
    edit, is_new = add_flag(opened, Lifetime.WHILE_CONFIGURING)
    try:
        worker.call(ConfigureAgain(opened.order))
    finally:
        if edit and is_new:
            revert_edits(lambda other: other.id == edit.id)
    missed = [
        site.target for site in worker.call(ListFlagSites(opened.order)) if not site.flagged_by
    ]
    if missed:
        raise UsageError(
            f"The flag did not reach {', '.join(missed)}: the build does not see the edited "
            "checkout, or resets the target's options. Use `mode` device, which needs no edit."
        )


def _standing_edit(root: str, targets: set[str], lifetime: Lifetime) -> Edit | None:
    # Another server's edit may go at any moment, so only ours and lasting ones can serve.
    owners = (None,) if lifetime is Lifetime.UNTIL_REVERTED else (None, this_owner())
    for edit in open_edits():
        is_usable = edit.root == root and edit.owner in owners and not edit.is_brief
        if is_usable and targets <= {target for _, _, target in lines_of(edit)}:
            return edit
    return None
