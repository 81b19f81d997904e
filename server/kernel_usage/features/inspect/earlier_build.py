"""Finds what held a kernel's registers in a git revision, an earlier run or an earlier listing."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from kernel_usage.building.revisions import resolve_revision
from kernel_usage.building.setup import setup_of
from kernel_usage.features.arguments import SourceOptions
from kernel_usage.features.inspect import line_tables
from kernel_usage.features.inspect.holder_changes import remembered_holders
from kernel_usage.features.inspect.listings import code_at_hand, code_with_lines
from kernel_usage.features.inspect.pressure import highest_curve, why_not_countable
from kernel_usage.features.inspect.pressure_rows import Holder, holder_of
from kernel_usage.features.inspect.source_text import LineTexts
from kernel_usage.features.sources import Loaded, load_source
from kernel_usage.kernels.kernel_code import FunctionCode
from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Kernel
from kernel_usage.parameters.pairing import pair_kernels
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.jobs import Job
from kernel_usage.runs.run import Run
from kernel_usage.runs.store import RUN_ID
from kernel_usage.state.folders import host_path

EarlierCode = tuple[Kernel, list[FunctionCode]]


@dataclass(frozen=True)
class EarlierBuild:
    """What `against` names. Either its holders are known, or it has to be compiled."""

    holders: list[Holder] | None = None
    run: Run | None = None  # whose settings compile it
    kernel: Kernel | None = None  # in that run
    commit: str | None = None  # if set, the run and the kernel are the later ones
    neighbours: tuple[Kernel, ...] = ()  # then also those of the kernel's unit, to pair it among

    def compile_holders(self, job: Job) -> list[Holder]:
        """The holders, after compiling if they are not known yet."""
        if self.holders is not None:
            return self.holders
        with self._compiled(job) as (compiled, earlier):
            return _holders(compiled.code_of(earlier), compiled.sources)

    def compile_code(self, job: Job) -> EarlierCode:
        """The kernel as it was."""
        with self._compiled(job) as (compiled, earlier):
            return earlier, compiled.code_of(earlier)

    @contextlib.contextmanager
    def _compiled(self, job: Job) -> Iterator[tuple[line_tables.Recompiled, Kernel]]:
        assert self.run is not None
        assert self.kernel is not None
        with line_tables.recompiled(job, self.run, [self.kernel], self.commit) as compiled:
            if self.commit:
                if failure := compiled.variant.failure:
                    raise UsageError(f"{self.commit[:12]} does not compile: {failure.message}")
                earlier = _counterpart(self.kernel, compiled.variant.kernels, [*self.neighbours])
            else:
                earlier = compiled.counterpart(self.kernel)
                is_of_the_checkout = self.run.arguments.side.revision is None
                if is_of_the_checkout and line_tables.moved_figures(self.kernel, earlier):
                    raise UsageError(
                        f"The checkout has changed since {self.run.id}, and this kernel's source "
                        "lines were not traced then. Give a git revision as `against`."
                    )
            yield compiled, earlier


def earlier_build(
    caller: Caller, against: str, later: Loaded, kernel: Kernel, reading: SourceOptions
) -> EarlierBuild:
    """Does all that needs no compile."""
    if _is_a_revision(against):
        return _of_a_revision(against, later, kernel)
    loaded = load_source(caller, against, reading)
    earlier = _counterpart(kernel, loaded.evidence.kernels, later.evidence.kernels)
    if loaded.run and line_tables.can_recompile(loaded.run, earlier):
        return EarlierBuild(remembered_holders(loaded.run, earlier), loaded.run, earlier)
    return EarlierBuild(_holders(*code_with_lines(earlier, against, loaded, reading)))


def earlier_code(
    against: str, caller: Caller, later: Loaded, kernel: Kernel, reading: SourceOptions
) -> Callable[[Job], EarlierCode] | EarlierCode:
    """The kernel and its functions in the build that `against` names, or the work to get them."""
    if _is_a_revision(against):
        return _of_a_revision(against, later, kernel).compile_code
    loaded = load_source(caller, against, reading)
    earlier = _counterpart(kernel, loaded.evidence.kernels, later.evidence.kernels)
    functions, _ = code_at_hand(earlier, against, loaded, reading)
    if not functions:
        raise UsageError("The build in `against` has no AMD instructions to compare with.")
    return earlier, functions


def counterpart_in(earlier: Loaded, kernel: Kernel, later: Loaded) -> Kernel | None:
    """What a kernel of the later source was in the earlier one."""
    with contextlib.suppress(UsageError):
        return _counterpart(kernel, earlier.evidence.kernels, later.evidence.kernels)
    return None


def holders_at_hand(
    kernel: Kernel, source: str, loaded: Loaded, reading: SourceOptions
) -> list[Holder] | None:
    """None if it would take a compile or a disassembler to know them."""
    if loaded.run and line_tables.can_recompile(loaded.run, kernel):
        return remembered_holders(loaded.run, kernel)
    if kernel.code is not None:
        with contextlib.suppress(UsageError):  # most listings have no line tables
            return _holders(*code_with_lines(kernel, source, loaded, reading))
    return None


def _counterpart(kernel: Kernel, before: list[Kernel], after: list[Kernel]) -> Kernel:
    for pair in pair_kernels(before, after):
        if pair.after and pair.before and pair.after.label == kernel.label:
            return pair.before
    if len(before) == len(after) == 1:
        return before[0]
    raise UsageError(f"The build in `against` has no counterpart of {kernel.label}.")


def _holders(functions: list[FunctionCode], sources: LineTexts) -> list[Holder]:
    if obstacle := why_not_countable(functions):
        raise UsageError(f"The build in `against` cannot be compared. {obstacle}")
    return [holder_of(holding, sources) for holding in highest_curve(functions).holdings()]


def _is_a_revision(against: str) -> bool:
    return not (RUN_ID.fullmatch(against) or os.path.isabs(against) or host_path(against).is_file())


def _of_a_revision(revision: str, later: Loaded, kernel: Kernel) -> EarlierBuild:
    if later.run is None or not line_tables.can_recompile(later.run, kernel):
        raise UsageError(
            f"There is no file {revision!r}, and a git revision as `against` needs the run_id "
            "of a build as the source."
        )
    commit = resolve_revision(setup_of(later.run, kernel.arch).checkout.root, revision)
    neighbours = tuple(one for one in later.evidence.kernels if one.unit == kernel.unit)
    return EarlierBuild(None, later.run, kernel, commit, neighbours)
