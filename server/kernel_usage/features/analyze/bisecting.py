"""`find_commit`: bisects with baselines of our own, which leaves the checkout and git alone."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from kernel_usage.answers.answer import Model
from kernel_usage.building.engine import build_side
from kernel_usage.building.revisions import git, resolve_revision
from kernel_usage.building.setup import Setup
from kernel_usage.features.compare.changes import describe_change
from kernel_usage.features.compare.pairing import pair_kernels
from kernel_usage.features.compare.verdict import compare
from kernel_usage.features.sources import labelled, load_run_kernels
from kernel_usage.kernels.copies import units_of
from kernel_usage.model.protocol import Note
from kernel_usage.runs.jobs import Job
from kernel_usage.runs.store import load_run


class Bisected(Model):
    """The part of an answer that `find_commit` adds. Null says that no commit is to blame."""

    first_bad_commit: str | None = None


def find_first_bad_commit(job: Job, setup: Setup, good: str) -> Bisected:
    """After the run and its baseline. Only the units with a regression are compiled again."""
    baseline = load_run_kernels(load_run(job.run.arguments.baseline or "")).evidence
    own = labelled(job.run.as_if_ended().evidence())
    worse = [change for change in compare(baseline, own).changes if change.status == "regression"]
    if not worse:
        return Bisected(first_bad_commit=None)
    root, arch = setup.checkout.root, worse[0].kernel.arch
    sides = (side for change in worse for side in (change.pair.before, change.kernel))
    units = sorted({side.unit for side in sides if side and side.unit and side.arch == arch})
    before = [one for one in baseline.kernels if one.arch == arch and {*units_of(one)} & {*units}]

    def is_bad(commit: str) -> bool | None:
        """None if it does not build."""
        like, side = setup.to_match(job.run), replace(setup.side, revision=commit, arch=arch)
        build = partial(build_side, setup=like, side=side, units=units)
        run = job.perform_part(like.new_run("build", side), f"bisecting {commit[:12]}", build)
        job.stop_if_cancelled()
        if run.errors or run.gaps:
            return None
        pairs = pair_kernels(before, load_run_kernels(run).evidence.kernels)
        return any(describe_change(pair).worse for pair in pairs)

    bad, goods, skipped = resolve_revision(root, "HEAD"), [good], list[str]()
    if bad == good or (job.run.dirty is not False and is_bad(bad) is False):
        job.on_event(Note("No commit is to blame: the regression comes from uncommitted edits."))
        return Bisected(first_bad_commit=None)
    while left := [one for one in _commits_between(root, goods, bad) if one not in (bad, *skipped)]:
        verdict = is_bad(left[0])
        bad = left[0] if verdict else bad
        (skipped if verdict is None else goods).extend([] if verdict else left[:1])
    if suspects := [one for one in _commits_between(root, goods, bad) if one != bad]:
        others = ", ".join(commit[:12] for commit in suspects)
        job.on_event(
            Note(f"The first bad commit is {bad[:12]}, or one that does not build: {others}.")
        )
        return Bisected(first_bad_commit=None)
    return Bisected(first_bad_commit=bad)


def _commits_between(root: Path, goods: list[str], bad: str) -> list[str]:
    """The one that halves them best comes first."""
    listed = git(root, "rev-list", "--bisect-all", bad, "--not", *goods).stdout.decode()
    return [line.split()[0] for line in listed.splitlines()]
