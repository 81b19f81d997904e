"""Compiles "these kernels on these sides". It alone chooses the shortcuts, and says which it took.

| Shortcut | For | Why it keeps the result |
|---|---|---|
| Cutting out the other rows | instance lists | `tie_between_rows`, `worker/shortcuts/cuts.py` |
| A precompiled header | other template arguments | `worker/shortcuts/warm_header.py` |
| One front end | options behind -mllvm | `worker/shortcuts/kept_front_end.py` |
"""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from kernel_usage.building.chosen_rows import ChosenRows, NotCut
from kernel_usage.building.engine import declarations_of_build
from kernel_usage.building.open_side import OpenSide, open_side
from kernel_usage.building.setup import Setup
from kernel_usage.kernels.cpp_names import as_in_cpp, split_instance
from kernel_usage.kernels.demangler import demangle
from kernel_usage.model.declarations import Declarations
from kernel_usage.model.errors import BuildError, Failure, UsageError
from kernel_usage.model.kernel import Kernel, kernel_digest
from kernel_usage.model.protocol import (
    Activity,
    CompileVariants,
    FindCached,
    Instantiation,
    ListKernels,
    Note,
    PlanUnits,
    ReadSources,
    Variant,
)
from kernel_usage.model.spec import Edits, Side
from kernel_usage.model.symbols import stable_symbol
from kernel_usage.parameters.cutting import lists_in
from kernel_usage.parameters.instance_rows import instance_rows
from kernel_usage.parameters.unit_sources import UnitSources
from kernel_usage.runs.jobs import Job

_OWN_ROWS = "compiling just the kernels' own rows"
_MOST_UNITS_TO_LIST = 16  # each is parsed once more


@dataclass(frozen=True)
class Compiled:
    """What one side gave. Its kernels know their parameters, as that side declares them."""

    variant: Variant
    declarations: Declarations | None = None
    side: Side = field(default_factory=Side)

    @property
    def is_cut(self) -> bool:
        """Whether the other rows of the kernels' lists were left out."""
        return bool(self.side.cuts)

    @property
    def kernels(self) -> list[Kernel]:
        """The kernels that were asked for, and any others that were compiled with them."""
        return self.variant.kernels


class KernelCompiler:
    """For some kernels of an open side's units; without `kernels`, for all of theirs."""

    def __init__(
        self, job: Job, opened: OpenSide, side: Side, kernels: Sequence[Kernel] = ()
    ) -> None:
        """`side` is the side that is open, with all its edits."""
        self._job, self._opened, self._kernels = job, opened, kernels
        self.side = replace(side, arch=opened.order.arch)
        self.shortcuts: dict[str, None] = {}  # a sentence on each that was taken, or on why not
        self._symbols: dict[str, set[str] | None] = {}

    def at(self, side: Side) -> OpenSide:
        """For the questions about a side that are no compile. See `OpenSide.with_side`."""
        return self._opened.with_side(side)

    @cached_property
    def sources(self) -> dict[str, UnitSources]:
        """The project's files that each unit reads, on the open side."""
        return self.sources_at(self.side)

    def sources_at(self, side: Side) -> dict[str, UnitSources]:
        """A generator's edit shows in the generated ones."""
        opened = self.at(side)
        found = opened.worker.call(ReadSources(opened.order))
        return {unit: UnitSources(texts) for unit, texts in found.items()}

    @cached_property
    def rows(self) -> ChosenRows:
        declarations = declarations_of_build(self.at(self.side), self._kernels)
        return ChosenRows(self._kernels, self.sources, declarations)

    def symbols_at(self, side: Side) -> set[str] | None:
        """The symbols of the units' kernels, without compiling their bodies. None if it fails."""
        key = repr(side.edits)
        if key not in self._symbols:
            opened = self.at(side)
            kernels = opened.worker.call(ListKernels(opened.order))
            variant = self.variants([side])[0] if kernels is None else Variant(kernels)
            symbols = {stable_symbol(one.kernel) for one in variant.kernels}
            self._symbols[key] = None if variant.failure else symbols
        return self._symbols[key]

    def compile(self, sides: Sequence[Side]) -> list[Compiled]:
        """The open side and then each of these, at the cost of just the kernels where it can.

        All are cut or none is, so that each can be compared with the first.
        """
        every = [self.side, *sides]
        try:
            cut = [replace(side, cuts=self._cuts(side)) for side in every]
            if all(side.cuts for side in cut):
                compiled = self._compile(cut, self._instantiations)
                self._check_cuts(compiled)
                self.shortcuts[f"Taken: {_OWN_ROWS}."] = None
                return compiled
        except NotCut as reason:
            self.shortcuts[f"Not taken: {_OWN_ROWS}, because {reason}."] = None
            return self._compile(every, {})
        return self._compile(every, self._instantiations)

    def compile_whole(self, sides: Sequence[Side]) -> list[Compiled]:
        return self._compile(sides, {})

    def reproduce(self, flags: Sequence[str] = ()) -> tuple[Side, Variant]:
        """The kernels again with flags that should change no code, and the side that gave them.

        Their rows alone serve if they give the very instructions that the kernels have.
        """
        side = replace(self.side, flags=[*self.side.flags, *flags])
        with contextlib.suppress(NotCut):
            if cuts := {} if side.revision else self._cuts(side):
                alone = replace(side, edits=side.edits | cuts)
                (variant,) = self.variants([alone])
                found = {(one.kernel, kernel_digest(one)) for one in variant.kernels}
                if all((one.kernel, kernel_digest(one)) in found for one in self._kernels):
                    return alone, variant
        return side, self.variants([side])[0]

    def cuts_that_keep_them(self) -> Edits:
        """For a build of the open side that has to give just the kernels. It compiles them."""
        try:
            side = replace(self.side, cuts=self._cuts(self.side))
            if not side.cuts:
                raise NotCut("they come from most of the rows")
            (variant,) = self.variants([side])
            self._check_cuts([Compiled(variant)])
            if {one.kernel for one in self._kernels} - {one.kernel for one in variant.kernels}:
                raise NotCut("another row makes some of them too")
        except NotCut as reason:
            self._job.on_event(Note(f"The whole of each unit was compiled, because {reason}."))
            return {}
        return side.cuts

    def cuts_if_listed(self) -> Edits:
        """As `cuts_that_keep_them`, but silent about kernels that come from no instance list."""
        return self.cuts_that_keep_them() if any(map(instance_rows, self._kernels)) else {}

    def _cuts(self, side: Side) -> Edits:
        if not any(map(instance_rows, self._kernels)) or self._opened.order.spec.no_batches:
            return {}
        return self.rows.cuts(side.edits)

    def _check_cuts(self, compiled: Sequence[Compiled]) -> None:
        """Raises NotCut. Where the whole unit is at hand, the open side must also agree with it."""
        if compiled[0].variant.failure:
            raise NotCut("they do not compile by themselves")
        if doubt := next(filter(None, (one.variant.doubt_about_cut for one in compiled)), None):
            raise NotCut(doubt)
        opened = self.at(self.side)
        whole = opened.worker.call(FindCached(opened.order))
        digests = {(one.unit, one.kernel): kernel_digest(one) for one in whole}
        units = {one.unit for one in whole}
        alone = (one for one in compiled[0].kernels if one.unit in units)
        wanted = {(one.unit, one.kernel) for one in self._kernels} & digests.keys()
        if wanted - {(one.unit, one.kernel) for one in compiled[0].kernels}:
            raise NotCut("it is not clear which row a kernel comes from")
        if any(digests.get((one.unit, one.kernel)) != kernel_digest(one) for one in alone):
            raise NotCut("by themselves they give other instructions than in their unit")

    def _compile(
        self, sides: Sequence[Side], kernels: dict[str, list[Instantiation]]
    ) -> list[Compiled]:
        """Sides whose edits need no copy of the checkout are compiled side by side."""
        distinct = [side for number, side in enumerate(sides) if side not in sides[:number]]
        overlaid = [side for side in distinct if self._opened.can_lay_over(side.edits)]
        variants = self.variants(overlaid, kernels) if overlaid else []
        done = list(map(self._with_names, overlaid, variants))
        in_copies = [side for side in distinct if side not in overlaid]
        done += [self._in_a_copy(side) for side in in_copies]
        return [done[[*overlaid, *in_copies].index(side)] for side in sides]

    def _in_a_copy(self, side: Side) -> Compiled:
        try:
            return self._with_names(side, self.variants([side])[0])
        except BuildError as error:  # the edit has broken CMake or a generator
            self._job.stop_if_cancelled()
            return Compiled(Variant(failure=Failure(error.kind, str(error))))

    def variants(
        self, sides: Sequence[Side], kernels: dict[str, list[Instantiation]] | None = None
    ) -> list[Variant]:
        """As the worker gives them. A side that needs a copy of the checkout must come alone."""
        opened = self.at(sides[0])
        # The order's side is the one that those with other -mllvm options take their IR from.
        order = replace(opened.order, side=replace(opened.order.side, flags=self.side.flags))
        request = CompileVariants(
            order, [opened.order.side, *sides[1:]], True, False, kernels or {}
        )
        variants = opened.worker.call(request)
        self.shortcuts |= {said: None for variant in variants for said in variant.shortcuts}
        return variants

    def _with_names(self, side: Side, variant: Variant) -> Compiled:
        if not variant.kernels:
            return Compiled(variant, side=side)
        declarations = declarations_of_build(self.at(replace(side, cuts={})), variant.kernels)
        for kernel in variant.kernels:
            kernel.declarations = declarations
        return Compiled(variant, declarations, side)

    @cached_property
    def _instantiations(self) -> dict[str, list[Instantiation]]:
        found = defaultdict(list)
        for kernel in sorted(self._kernels, key=lambda one: one.kernel):
            name = demangle(kernel.kernel)
            instance, place = split_instance(name), re.match(r"(.+?):(\d+)", kernel.source or "")
            if instance and place:
                scope = name.removeprefix("void ").partition("<")[0].rpartition("::")[0]
                arguments = as_in_cpp(", ".join(instance.arguments))
                file_name, line = os.path.basename(place[1]), int(place[2])
                found[kernel.unit or ""].append(
                    Instantiation(scope, instance.template, arguments, file_name, line)
                )
        return dict(found)


@contextlib.contextmanager
def kernel_compiler(
    job: Job, setup: Setup, side: Side, kernels: Sequence[Kernel]
) -> Iterator[KernelCompiler]:
    """Opens the side for just the units of these kernels of a run."""
    units = sorted({kernel.unit for kernel in kernels if kernel.unit})
    with open_side(job, setup, side, units=units) as opened:
        yield KernelCompiler(job, opened, side, kernels)


def cuts_for_choice(
    job: Job, setup: Setup, side: Side, choose: Callable[[list[Kernel]], list[Kernel]]
) -> Edits:
    """For a build of which only some kernels are wanted. The compiler lists all, to choose from."""
    spec = setup.spec
    if spec.mode == "full" or spec.no_batches or spec.no_cache or spec.sample:
        return {}
    with open_side(job, setup, side) as opened:
        units = opened.worker.call(PlanUnits(opened.order)).units
        if len(units) > _MOST_UNITS_TO_LIST or all(unit.is_cached for unit in units):
            return {}
        if not any(map(_has_a_list, KernelCompiler(job, opened, side).sources.values())):
            return {}
        kernels = opened.worker.call(ListKernels(opened.order)) or []
        declarations = declarations_of_build(opened, kernels)
        for kernel in kernels:
            kernel.declarations = declarations
        if not kernels:
            return {}
        try:
            chosen = choose(kernels)
        except UsageError:  # none matches, which is said before minutes of compiling
            if len(setup.sides) == 1:
                raise
            return {}  # it may match on another GPU
        job.on_event(Activity("compiling the rows that match"))
        return KernelCompiler(job, opened, side, chosen).cuts_that_keep_them()


def _has_a_list(sources: UnitSources) -> bool:
    """Lists of plain sequences are none, and neither are those inside a class or a function."""
    return any(
        sources.parsed(file).is_outside_bodies(rows[0].whole.start) and rows[1:]
        for file in sources.files_with("tuple") or sources.texts
        for rows in lists_in(sources, file)
        if not any(one.is_pack for one in sources.parameters_of(rows[0].template))
    )
