"""The caller's side of `changed`: opens the working tree and a revision, and finds what differs."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from kernel_usage.building.database_doubts import database_doubts
from kernel_usage.building.remote_project import RemoteProject, open_project
from kernel_usage.model import protocol
from kernel_usage.model.errors import UsageError
from kernel_usage.model.words import plural
from kernel_usage.runs.jobs import Job
from kernel_usage.tools.shared.answers import Model, Omittable
from kernel_usage.tools.shared.builds import BuildRequest, differing_files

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
        """For a summary."""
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


@dataclass(frozen=True)
class Sides:
    """The working tree and a revision, each open in a worker of its own."""

    now: RemoteProject
    then: RemoteProject


@contextlib.contextmanager
def both_sides(job: Job, request: BuildRequest, commit: str) -> Iterator[Sides]:
    """Only the working tree's events go into the run."""
    setup = request.setup
    with job.project(setup) as now, job.worker(setup.place.machine, is_recorded=False) as worker:
        yield Sides(now, open_project(worker, setup, now.arch, commit))


def narrow_to_change(
    job: Job, sides: Sides, request: BuildRequest, commit: str
) -> tuple[protocol.ChooseUnits, Changed]:
    """The choice of just the reached units, which serves both sides, and what was found."""
    files, differs = differing_files(sides.then)
    for doubt in database_doubts(request.setup.checkout, commit, files):
        job.on_event(protocol.Gap(doubt))
    reach = _find_reach(sides, request, commit, files) if differs else protocol.Reach([], [], 0)
    targets = Counter(key.partition("\t")[0] for key in reach.reached)
    changed = Changed(
        against=commit,
        files=files[:_FILES_SHOWN],
        file_count=len(files),
        units_checked=reach.checked,
        units_reached=len(reach.reached),
        targets_reached=len(targets),
        targets=[name for name, _ in targets.most_common(_TARGETS_SHOWN)],
    )
    return protocol.ChooseUnits(request.units.target, reach=reach), changed


def _find_reach(
    sides: Sides, request: BuildRequest, commit: str, files: list[str]
) -> protocol.Reach:
    units = request.units
    with ThreadPoolExecutor(1) as pool:
        surveying = pool.submit(sides.then.worker.call, protocol.SurveyUnits(units.target))
        try:
            sides.now.worker.call(protocol.SurveyUnits(units.target))
        except BaseException:
            sides.then.worker.stop()
            raise
    try:
        baseline = surveying.result()
    except UsageError as error:
        raise UsageError(f"In the revision {commit[:12]}: {error}") from None
    finding = protocol.FindReached(baseline, files, request.settings, units.only, units.sample)
    return sides.now.worker.call(finding)
