"""Tells which holders have grown between two builds of one kernel."""

import contextlib
import os
from collections.abc import Callable, Hashable
from pathlib import Path

from pydantic import TypeAdapter

from kernel_usage.answers.answer import Model, Omittable
from kernel_usage.features.inspect.pressure_rows import Holder
from kernel_usage.files import digest_of, write_json
from kernel_usage.model.kernel import Kernel
from kernel_usage.runs.run import Run


class HolderChange(Model):
    """The values of one line that are live at the peak, spilled ones too, before and after."""

    location: str
    before: int
    after: int
    text: Omittable[str] = None


def holder_changes(before: list[Holder], after: list[Holder]) -> list[HolderChange]:
    """The holders that differ, from the one that grew most to the one that shrank most."""
    pairs: list[tuple[Holder | None, Holder | None]] = []
    earlier, later = list(before), list(after)
    for key in _CLUES:
        for new in list(later):
            old = next((one for one in earlier if key(one) and key(one) == key(new)), None)
            if old:
                pairs.append((old, new))
                earlier.remove(old)
                later.remove(new)
    pairs += [(old, None) for old in earlier]
    pairs += [(None, new) for new in later]
    changes = [
        HolderChange(location=one.location, before=_size(old), after=_size(new), text=one.text)
        for old, new in pairs
        if (one := new or old) and _size(old) != _size(new)
    ]
    return sorted(changes, key=lambda change: change.before - change.after)


def describe_holders(before: list[Holder], after: list[Holder], changes: list[HolderChange]) -> str:
    then, now = sum(map(_size, before)), sum(map(_size, after))
    if not changes:
        return f"The same lines hold the same {now} values at the peak as before."
    most = changes[0] if now >= then else changes[-1]
    return (
        f"Values at the peak went from {then} to {now}, and those of "
        f"{os.path.basename(most.location)} from {most.before} to {most.after}."
    )


def remember_holders(run: Run, kernel: Kernel, holders: list[Holder]) -> None:
    """Once the checkout is edited, nothing else can tell what held the registers in that run."""
    with contextlib.suppress(OSError):
        write_json(_path(run, kernel), [holder.as_data() for holder in holders])


def remembered_holders(run: Run, kernel: Kernel) -> list[Holder] | None:
    """None if the kernel was never inspected with source lines."""
    with contextlib.suppress(OSError, ValueError):
        return TypeAdapter(list[Holder]).validate_json(_path(run, kernel).read_bytes())
    return None


def _path(run: Run, kernel: Kernel) -> Path:
    return run.folder / f"holders-{digest_of([kernel.kernel, kernel.unit, kernel.arch])}.json"


def _size(holder: Holder | None) -> int:
    return holder.registers + holder.spilled if holder else 0


def _by_text(holder: Holder) -> Hashable:
    return holder.text and (os.path.basename(holder.location).rpartition(":")[0], holder.text)


# An edit shifts the lines below it, and changes the text of its own. Folders differ between trees.
_CLUES: tuple[Callable[[Holder], Hashable], ...] = (
    lambda holder: (os.path.basename(holder.location), holder.text),
    _by_text,
    lambda holder: os.path.basename(holder.location),
)
