"""Compiles a few kernels of a run on several sides, at the cost of just those where it can."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from kernel_usage.building.engine import declarations_of_build
from kernel_usage.building.open_side import OpenSide
from kernel_usage.features.parameters.cutting import (
    RowKey,
    cut,
    files_with_rows,
    rows_at,
    rows_of_kernel,
    shares_state,
)
from kernel_usage.features.parameters.instance_rows import instance_rows
from kernel_usage.features.parameters.unit_sources import UnitSources
from kernel_usage.features.trials.warm_code import warming_code
from kernel_usage.model.kernel import Kernel, kernel_digest
from kernel_usage.model.protocol import (
    CompileVariants,
    FindCached,
    FindEarlier,
    Note,
    ReadSources,
    Variant,
    Warmth,
)
from kernel_usage.model.spec import Edits, Side
from kernel_usage.runs.jobs import Job

_NOT_INDEPENDENT = (
    "The whole unit was compiled, because the kernel's code may depend on the others in it."
)


class FewKernels:
    """The chosen kernels of a run, in an open side that has just their units."""

    def __init__(self, job: Job, opened: OpenSide, kernels: Sequence[Kernel]) -> None:
        self._job, self._opened, self._kernels = job, opened, kernels
        worker, order = opened.worker, opened.order
        plain = replace(order, side=replace(order.side, edits={}))
        read = worker.call(ReadSources(plain)).values() if order.side.edits else ()
        self._unedited: Edits = {n: one[n] for one in read for n in order.side.edits if n in one}
        self._whole, self._undoing = self._whole_units()
        self.sources = {
            unit: UnitSources(texts) for unit, texts in worker.call(ReadSources(order)).items()
        }
        self.declarations = declarations_of_build(opened, kernels)
        self._files = {unit: files_with_rows(self.declarations, unit) for unit in self.sources}
        self._rewritten = {
            unit: set(self._keys(unit, one) - self._keys(unit, one.edited(self._unedited)))
            for unit, one in self.sources.items()
        }
        self._rows = {id(kernel): self._find_rows(kernel) for kernel in kernels}

    def rows_of(self, kernel: Kernel) -> set[RowKey]:
        """Its rows in an instance list, if it comes from one."""
        return self._rows[id(kernel)]

    def compile(self, sides: Sequence[Side]) -> list[Variant]:
        """The open side itself, and then each of these. A variant may have other kernels too.

        Rows are cut out only if a control shows that this leaves the run's code as it is.
        """
        base = self._opened.order.side
        then = replace(base, edits=base.edits | self._undoing)
        cut_sides = [replace(side, cuts=self._cuts(side)) for side in (base, *sides, then)]
        if not (cut_sides[0].cuts and cut_sides[-1].cuts and self._whole):
            return self._compiled([base, *sides])
        *variants, control = self._compiled(cut_sides)
        has_state = any(map(shares_state, self.sources.values()))
        if control.failure or control.independence == "no" or not self._is_as_whole(control):
            self._job.on_event(Note(_NOT_INDEPENDENT))
            return self._compiled([base, *sides])
        doubtful = [
            index
            for index, (side, variant) in enumerate(zip(cut_sides, variants, strict=False))
            if side.cuts and not variant.failure
            if variant.independence == "no" or (not has_state and self._adds_state(side))
        ]
        if doubtful:
            self._job.on_event(Note(_NOT_INDEPENDENT))
            wholes = self._compiled([(base, *sides)[n] for n in doubtful], has_base=False)
            for index, variant in zip(doubtful, wholes, strict=True):
                variants[index] = variant
        return variants

    def _whole_units(self) -> tuple[Sequence[Kernel], Edits]:
        """Their kernels from the cache, and the edits that lead back to the sources of those."""
        worker, order = self._opened.worker, self._opened.order
        units, edits = {kernel.unit for kernel in self._kernels}, order.side.edits
        for side in [order.side, *[replace(order.side, edits={})] * bool(edits)]:
            whole = worker.call(FindCached(replace(order, side=side)))
            if {kernel.unit for kernel in whole} == units:
                return whole, {} if side.edits else self._unedited
        digests = defaultdict(list)
        for kernel in self._kernels:
            digests[kernel.unit or ""].append(kernel_digest(kernel))
        earlier = worker.call(FindEarlier(order, dict(digests)))
        return earlier.kernels, earlier.edits

    def _compiled(self, sides: Sequence[Side], has_base: bool = True) -> list[Variant]:
        order = self._opened.order
        distinct = [side for number, side in enumerate(sides) if side not in sides[:number]]
        is_plain = has_base and all(side.flags == order.side.flags for side in sides)
        warmth = {unit: self._warmth(unit) for unit in self.sources} if is_plain else {}
        base = replace(order, side=sides[0]) if has_base else order
        variants = self._opened.worker.call(CompileVariants(base, distinct, True, warmth=warmth))
        return [variants[distinct.index(side)] for side in sides]

    def _warmth(self, unit: str) -> Warmth:
        own = {kernel.kernel: kernel for kernel in self._kernels if kernel.unit == unit}
        current = () if self._undoing else self._whole
        whole = (one for one in current if one.unit == unit and one.kernel in own)
        code = "".join(warming_code(own[symbol], self.sources[unit]) for symbol in sorted(own))
        return Warmth(code, {kernel.kernel: kernel_digest(kernel) for kernel in whole})

    def _find_rows(self, kernel: Kernel) -> set[RowKey]:
        """If its row has been edited since the run, it is among those that the run did not have."""
        unit, then = kernel.unit or "", kernel.declarations
        if rows := self._rewritten[unit]:
            return rows  # it is the kernel of an earlier candidate, which rewrote its row
        now = replace(kernel, declarations=self.declarations)
        if (rows := rows_of_kernel(now, self.sources[unit])) or then is None:
            return rows
        old = [(row.values, row.types) for row in then.rows]
        own = (
            self.declarations.rows[number]
            for number in self.declarations.rows_of_unit.get(unit, ())
        )
        new = [row.location for row in own if (row.values, row.types) not in old]
        return rows_at(new, self.sources[unit]) if instance_rows(kernel) else set()

    def _cuts(self, side: Side) -> Edits:
        """Units may share a list, so each is cut down to the rows of all the kernels."""
        if not all(self._rows.values()) or self._opened.order.spec.no_batches:
            return {}
        cuts: Edits = {}
        for unit, sources in self.sources.items():
            edited, files = sources.edited(side.edits), self._files[unit] & sources.texts.keys()
            before, after = self._keys(unit, sources), self._keys(unit, edited)
            kept = set[RowKey]().union(*self._rows.values())
            rewritten = set(after - before) if kept.intersection(before - after) else set()
            cuts |= cut(edited, files, kept | rewritten)
        return cuts

    def _keys(self, unit: str, sources: UnitSources) -> Counter[RowKey]:
        """They are counted, since an edit may turn a row into one that the list has already."""
        files = self._files[unit] & sources.texts.keys()
        return Counter(sources.key_of(row) for file in files for row in sources.rows_in(file))

    def _is_as_whole(self, control: Variant) -> bool:
        whole = {(one.unit, one.kernel): kernel_digest(one) for one in self._whole}
        has_all = all(
            any(one.kernel == own.kernel for one in control.kernels)
            for own in self._kernels
            if (own.unit, own.kernel) in whole
        )
        are_same = (whole.get((k.unit, k.kernel)) == kernel_digest(k) for k in control.kernels)
        return has_all and all(are_same)

    def _adds_state(self, side: Side) -> bool:
        return shares_state(UnitSources({name: text or "" for name, text in side.edits.items()}))
