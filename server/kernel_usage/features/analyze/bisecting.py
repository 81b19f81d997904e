"""`find_commit`: bisects with baselines of our own, which leaves the checkout and git alone.

A commit is blamed only if it was seen to be bad, and the parent before it to be good. So the search
keeps to one line of descent from a good commit. An old side branch may lack a later cure, and is
entered only from a merge that is bad, and only if it forked from a commit that is good.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from kernel_usage.building.engine import build_side
from kernel_usage.building.revisions import git, resolve_revision
from kernel_usage.building.setup import Setup
from kernel_usage.features.compare.changes import Change, describe_change
from kernel_usage.features.compare.verdict import compare
from kernel_usage.features.sources import labelled, load_run_kernels
from kernel_usage.kernels.copies import units_of
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.protocol import Note
from kernel_usage.parameters.pairing import Pair, pair_kernels
from kernel_usage.runs.jobs import Job
from kernel_usage.runs.store import load_run

# Whether a commit has the regression. None if it does not build, or lacks the kernel.
IsBad = Callable[[str], bool | None]


class _NoCommit(Exception):
    """Says why no commit can be blamed."""


def find_first_bad_commit(job: Job, setup: Setup, good: str) -> str | None:
    """After the run and its baseline. Only the units with a regression are compiled again."""
    baseline = load_run_kernels(load_run(job.run.arguments.baseline or "")).evidence
    own = labelled(job.run.as_if_ended().evidence())
    worse = [change for change in compare(baseline, own).changes if change.status == "regression"]
    if not worse:
        return None
    root, head = setup.checkout.root, resolve_revision(setup.checkout.root, "HEAD")
    regression = _Regression(job, setup, worse, baseline.kernels, own.kernels)
    is_bad = cache(lambda commit: commit != good and regression.is_in(commit))
    try:
        is_head_bad = True if job.run.dirty is False and head != good else is_bad(head)
        if is_head_bad is None:
            raise _NoCommit("HEAD does not build without your edits, which may be the cause")
        if not is_head_bad:
            raise _NoCommit("the regression comes from uncommitted edits")
        start = _good_ancestor(root, good, head, is_bad)
        return _first_bad(root, start, head, is_bad)
    except _NoCommit as reason:
        job.on_event(Note(f"No commit is to blame: {reason}."))
        return None


def _good_ancestor(root: Path, good: str, bad: str, is_bad: IsBad) -> str:
    """As git does, it tests the merge base of a good commit that is no ancestor."""
    bases = _commits(root, "merge-base", "--all", good, bad)
    if not bases:
        is_shallow = git(root, "rev-parse", "--is-shallow-repository").stdout.strip() == b"true"
        remedy = " Get the rest with `git fetch --unshallow`" if is_shallow else ""
        raise _NoCommit(f"the history here does not join {good[:12]} and HEAD.{remedy}".rstrip("."))
    for base in bases:
        if is_bad(base) is False:
            return base
    if is_bad(bases[0]):
        raise _NoCommit(
            f"the merge base {bases[0][:12]} is as bad, so {good[:12]} has a cure that HEAD lacks"
        )
    raise _NoCommit(f"the merge base {bases[0][:12]} cannot be judged. Give another `against`")


def _first_bad(root: Path, good: str, bad: str, is_bad: IsBad) -> str:
    line = _line_of_descent(root, good, bad)
    low, high, skipped = 0, len(line) - 1, set[int]()
    while open_places := set(range(low + 1, high)) - skipped:
        middle = min(open_places, key=lambda place: abs(2 * place - low - high))
        verdict = is_bad(line[middle])
        if verdict is None:
            skipped.add(middle)
        else:
            low, high = (low, middle) if verdict else (middle, high)
    if unjudged := ", ".join(commit[:12] for commit in line[low + 1 : high]):
        raise _NoCommit(f"it is {line[high][:12]}, or one that cannot be judged: {unjudged}")
    for parent in _commits(root, "rev-parse", f"{line[high]}^@"):
        forks = _commits(root, "merge-base", line[low], parent) if parent != line[low] else []
        if forks and is_bad(parent) and is_bad(forks[0]) is False:
            return _first_bad(root, forks[0], parent, is_bad)
    return line[high]


def _line_of_descent(root: Path, good: str, bad: str) -> list[str]:
    """From the one to the other, by first parents wherever those descend from `good`."""
    listed = git(root, "rev-list", "--ancestry-path", "--parents", f"{good}..{bad}").stdout.decode()
    parents = {commit: rest for commit, *rest in map(str.split, listed.splitlines())}
    line = [bad]
    while line[-1] != good:
        line.append(next(one for one in parents[line[-1]] if one in parents or one == good))
    return line[::-1]


def _commits(root: Path, *arguments: str) -> list[str]:
    return git(root, *arguments).stdout.decode().split()


class _Regression:
    """The kernels of one GPU that got worse, and the ways in which they did."""

    def __init__(
        self,
        job: Job,
        setup: Setup,
        worse: list[Change],
        before: Sequence[Kernel],
        after: Sequence[Kernel],
    ) -> None:
        self._job, self._setup, self._arch = job, setup.to_match(job.run), worse[0].kernel.arch
        self._worse = [change for change in worse if change.kernel.arch == self._arch]
        sides = (side for change in self._worse for side in (change.pair.before, change.kernel))
        self._units = sorted({side.unit for side in sides if side and side.unit})
        self._ends = [[one for one in end if one.arch == self._arch] for end in (before, after)]

    def is_in(self, commit: str) -> bool | None:
        """If the units lack a kernel, it may have been in a file of a third name at that time."""
        for units in (self._units, None):
            kernels = self._kernels_at(commit, units)
            if kernels is None:
                return None
            verdicts = [*map(self._has_it, self._worse, self._counterparts(kernels, units))]
            has_the_units = {one.unit for one in kernels} >= {c.kernel.unit for c in self._worse}
            if True in verdicts or (None not in verdicts and (has_the_units or units is None)):
                return True in verdicts
        return None

    def _kernels_at(self, commit: str, units: list[str] | None) -> list[Kernel] | None:
        job, setup = self._job, self._setup
        side = replace(setup.side, revision=commit, arch=self._arch)
        build = partial(build_side, setup=setup, side=side, units=units)
        run = job.perform_part(setup.new_run("build", side), f"bisecting {commit[:12]}", build)
        job.stop_if_cancelled()
        return None if run.errors or run.gaps else load_run_kernels(run).evidence.kernels

    def _counterparts(self, kernels: list[Kernel], units: list[str] | None) -> list[Kernel | None]:
        """Each worse kernel's counterpart, found by its likeness to either end of the search."""
        found: dict[int, Kernel] = {}
        for end in self._ends:
            own = [one for one in end if units is None or set(units_of(one)).intersection(units)]
            found |= {
                id(p.before): p.after for p in pair_kernels(own, kernels) if p.after and p.before
            }
        return [found.get(id(one.kernel)) or found.get(id(one.pair.before)) for one in self._worse]

    @staticmethod
    def _has_it(change: Change, kernel: Kernel | None) -> bool | None:
        """A kernel that is new and bad is not there at all in a good commit."""
        if kernel is None:
            return None if change.pair.before else False
        worse = describe_change(Pair(change.pair.before, kernel)).worse
        return not set(worse).isdisjoint(change.worse)
