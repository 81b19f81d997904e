"""The caller's side of `changed`: opens the working tree and a revision, and finds what differs."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from kernel_usage.answers.answer import Model, Omittable
from kernel_usage.building.database_doubts import database_doubts
from kernel_usage.building.open_side import OpenSide, open_side
from kernel_usage.building.setup import Setup
from kernel_usage.model.errors import UsageError
from kernel_usage.model.protocol import FindReached, Gap, Reach, SurveyUnits
from kernel_usage.model.spec import Side
from kernel_usage.model.words import plural
from kernel_usage.runs.jobs import Job

_FILES_SHOWN = 5
_TARGETS_SHOWN, _TARGETS_IN_A_SENTENCE = 20, 3


class Changed(Model):
    """How far a difference reaches."""

    against: str
    files: list[str]  # the first few
    file_count: int
    units_checked: int
    units_reached: int
    targets_reached: int
    targets: Omittable[list[str]] = None  # those with the most reached units

    @staticmethod
    def total(parts: Sequence["Changed"]) -> "Changed":
        """Over several GPUs, for each of which a unit or a target counts once."""
        counts = ("units_checked", "units_reached", "targets_reached")
        sums = {name: sum(getattr(part, name) for part in parts) for name in counts}
        targets = list(dict.fromkeys(name for part in parts for name in part.targets or ()))
        return parts[0].model_copy(update={**sums, "targets": targets[:_TARGETS_SHOWN]})

    def sentence(self) -> str:
        if not self.file_count and not self.units_reached:
            return f"No file differs from {self.against[:12]}."
        what = self.files[0] if self.file_count == 1 else plural(self.file_count, "file")
        what = what if self.file_count else "files that git ignores"
        start, among = f"The change of {what} reaches", plural(self.units_checked, "unit")
        if not self.units_reached:
            return f"{start} none of {among}."
        targets = plural(self.targets_reached, "target")
        if named := (self.targets or [])[:_TARGETS_IN_A_SENTENCE]:
            are_all = len(named) == len(self.targets or ())
            targets += f"{':' if are_all else ', most in'} {', '.join(named)}"
        return f"{start} {self.units_reached:,} of {among}, in {targets}."


@contextlib.contextmanager
def both_sides(
    job: Job, setup: Setup, side: Side, earlier: Side
) -> Iterator[tuple[OpenSide, OpenSide]]:
    """The two at once, each in a worker of its own. Only the first's events go into the run."""
    with (
        open_side(job, setup, side) as now,
        open_side(job, setup, replace(earlier, arch=now.order.arch), is_recorded=False) as then,
    ):
        yield now, then


def find_reach(job: Job, now: OpenSide, then: OpenSide) -> tuple[Reach, Changed]:
    """The units that differ between the working tree and a revision, and that for an answer."""
    revision = then.order.side.revision or ""
    files, differs = then.differing_files()
    for doubt in database_doubts(now.setup.checkout, revision, files):
        job.on_event(Gap(doubt))
    reach = _compare_units(now, then, files) if differs else Reach([], [], 0)
    targets = Counter(key.partition("\t")[0] for key in reach.reached)
    changed = Changed(
        against=revision,
        files=files[:_FILES_SHOWN],
        file_count=len(files),
        units_checked=reach.checked,
        units_reached=len(reach.reached),
        targets_reached=len(targets),
        targets=[name for name, _ in targets.most_common(_TARGETS_SHOWN)],
    )
    return reach, changed


def _compare_units(now: OpenSide, then: OpenSide, files: list[str]) -> Reach:
    with ThreadPoolExecutor(1) as pool:
        surveying = pool.submit(then.worker.call, SurveyUnits(then.order))
        try:
            own = now.worker.call(SurveyUnits(now.order))
        except BaseException:
            then.worker.stop()
            raise
    try:
        baseline = surveying.result()
    except UsageError as error:
        raise UsageError(f"In the revision {then.order.side.revision:.12}: {error}") from None
    return now.worker.call(FindReached(now.order, own, baseline, files))
