"""The part of `analyze` that starts from a kernel's name or a profile, and not from a target."""

from dataclasses import dataclass, replace
from pathlib import Path

from kernel_usage.building.kernel_compiler import KernelCompiler
from kernel_usage.building.open_side import open_side
from kernel_usage.building.setup import Setup
from kernel_usage.building.targets import is_buildable
from kernel_usage.features.analyze.finding import Finding, find_kernels
from kernel_usage.features.analyze.outcome import Outcome
from kernel_usage.features.arguments import SourceOptions
from kernel_usage.features.sources import labelled, load_source
from kernel_usage.kernels.overview import hottest_first
from kernel_usage.kernels.printed_names import PrintedName
from kernel_usage.kernels.stubs import without_stubs
from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import TIMES, Evidence, Kernel
from kernel_usage.model.patterns import split_unit_name
from kernel_usage.model.protocol import Activity, Note
from kernel_usage.model.spec import Edits, Side
from kernel_usage.model.symbols import stable_symbol
from kernel_usage.readers.times import Total, with_times
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.jobs import Job
from kernel_usage.runs.run import Run
from kernel_usage.state.folders import host_path


@dataclass(frozen=True)
class Names:
    """The kernels to find. They have nothing but a name, and perhaps times."""

    kernels: list[Kernel]
    hottest: int | None = None
    profile: Path | None = None
    arch: str | None = None  # that the profile names


def names_asked_for(
    caller: Caller, target: str | None, kernel: str | None, hottest: int | None
) -> Names | None:
    """None for a call that gives neither `kernel` nor a profile."""
    if kernel is not None and not PrintedName(kernel).text:
        raise UsageError("`kernel` is empty. Give a name as a profiler prints it.")
    path = host_path(target) if target and ("." in target or "/" in target) else None
    evidence = _profile_at(caller, path) if path and path.exists() else None
    if evidence is None or path is None:
        if hottest:
            raise UsageError("`hottest` needs the path of a profile as `target`.")
        return None if kernel is None else Names([Kernel(kernel)])
    if evidence.vendor != "amd":
        raise UsageError(f"{target} is a profile of an NVIDIA GPU. Give it to report.")
    # One kernel may have been launched in several ways.
    timed = with_times((Kernel(k.kernel), Total(k.time_us, k.calls or 0)) for k in evidence.kernels)
    if kernel is not None:
        timed = [
            one for one in timed if kernel in one.kernel or PrintedName(kernel).fits(one.kernel)
        ]
    if not timed:
        raise UsageError(f"{target} has no kernel of that name. report lists those that it has.")
    arch = evidence.archs[0] if len(evidence.archs) == 1 else None
    return Names(hottest_first(timed), hottest, path.resolve(), arch)


def _profile_at(caller: Caller, path: Path) -> Evidence | None:
    """Other files are left to be refused as targets."""
    if is_buildable(path) or (path / "CMakeLists.txt").exists():
        return None
    try:
        evidence = load_source(caller, str(path), SourceOptions()).evidence
    except UsageError:
        if path.name.endswith((".json", ".json.gz", ".csv", ".db")):
            raise
        return None
    is_profile = any(one.time_us is not None or one.approximate for one in evidence.kernels)
    return evidence if is_profile else None


@dataclass
class FoundKernels:
    """What was found, and the steps that turn a build of its units into one of just that."""

    findings: list[Finding]
    setup: Setup  # for just those units

    @classmethod
    def search(cls, job: Job, setup: Setup, names: Names) -> "FoundKernels":
        with open_side(job, setup, setup.side) as opened:
            findings = find_kernels(job, opened, names.kernels, names.hottest)
        units = sorted({kernel.unit or "" for one in findings for kernel in one.kernels})
        targets = {one.target for one in findings if one.target}
        spec = replace(setup.spec, only=units or setup.spec.only)
        if len(targets) == 1 and not spec.target and setup.checkout.file is None:
            spec = replace(spec, target=min(targets), only=[split_unit_name(u)[0] for u in units])
        job.run.arguments.spec, job.run.target = spec, spec.target or None
        job.run.keep_result(Outcome(found=[one.row for one in findings]))
        for one in findings:
            if one.row.status != "same" and one.kernels:
                job.on_event(Note(one.row.in_words()))
        return cls(findings, replace(setup, spec=spec))

    @property
    def kernels(self) -> list[Kernel]:
        return [kernel for one in self.findings for kernel in one.kernels]

    def cuts(self, job: Job, side: Side) -> Edits:
        """The edits that leave out the other rows of their lists."""
        with open_side(job, self.setup, side) as opened:
            job.on_event(Activity("compiling the kernels that were found"))
            return KernelCompiler(job, opened, side, self.kernels).cuts_if_listed()

    def keep_just_them(self, run: Run) -> None:
        """Drops the other kernels of their units, and gives them their times."""
        rows = {stable_symbol(k.kernel): one.row for one in self.findings for k in one.kernels}
        kept = {stable_symbol(one.kernel): one for one in run.evidence().kernels}
        kept = {symbol: kernel for symbol, kernel in kept.items() if symbol in rows}
        for symbol, kernel in kept.items():
            for name in TIMES if rows[symbol].status == "same" else ():
                setattr(kernel, name, getattr(rows[symbol], name))
        run.subset = True
        run.replace_kernels([*kept.values()])

    def add_labels(self, run: Run) -> None:
        """Copies the labels of the finished run into the rows of `found`."""
        kernels = labelled(run.evidence()).kernels
        for one in self.findings:
            symbols = {stable_symbol(kernel.kernel) for kernel in one.kernels}
            own = without_stubs([k for k in kernels if stable_symbol(k.kernel) in symbols])
            one.row.labels = [*dict.fromkeys(kernel.label for kernel in own)] or None
        run.keep_result(Outcome(found=[one.row for one in self.findings]))
