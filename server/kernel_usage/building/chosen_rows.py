"""The rows of instance lists that some kernels come from, and the cuts that leave just those."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from kernel_usage.model.declarations import Declarations
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.spec import Edits
from kernel_usage.parameters.cutting import (
    RowKey,
    cut,
    files_with_rows,
    lists_in,
    rows_at,
    rows_of_kernel,
    tie_between_rows,
)
from kernel_usage.parameters.instance_rows import instance_rows
from kernel_usage.parameters.unit_sources import UnitSources


class NotCut(Exception):
    """Says why all rows have to be compiled, in words that can follow "because"."""


class ChosenRows:
    """`sources` are those of each unit, and `declarations` must be of these very sources."""

    def __init__(
        self,
        kernels: Sequence[Kernel],
        sources: Mapping[str, UnitSources],
        declarations: Declarations,
    ) -> None:
        self._sources, self._declarations = sources, declarations
        self._files = {
            unit: files_with_rows(declarations, unit) & one.texts.keys()
            for unit, one in sources.items()
        }
        self._rows = {id(kernel): self._find_rows(kernel) for kernel in kernels}

    def of(self, kernel: Kernel) -> set[RowKey]:
        """None at all if it comes from no list."""
        return self._rows[id(kernel)]

    def cuts(self, edits: Edits) -> Edits:
        """For the sources with these edits. Empty if there is no list; else it may raise NotCut.

        Units may share a list, so each is cut down to the rows of all the kernels.
        """
        if not any(lists_in(self._sources[u], f) for u in self._files for f in self._files[u]):
            return {}
        if not all(self._rows.values()):
            raise NotCut("it is not clear which row a kernel comes from")
        cuts: Edits = {}
        chosen = set[RowKey]().union(*self._rows.values())
        for unit, sources in self._sources.items():
            edited, files = sources.edited(edits), self._files[unit]
            before, after = self._keys(unit, sources), self._keys(unit, edited)
            rewritten = set(after - before) if chosen.intersection(before - after) else set()
            own = cut(edited, files, chosen | rewritten)
            if own and (tie := tie_between_rows(edited, files)):
                raise NotCut(tie)
            cuts |= own
        return cuts

    def _find_rows(self, kernel: Kernel) -> set[RowKey]:
        """If its row has been edited since the run, it is among those that the run did not have."""
        unit, then, declarations = kernel.unit or "", kernel.declarations, self._declarations
        sources = self._sources[unit]
        rows = rows_of_kernel(replace(kernel, declarations=declarations), sources)
        if rows or then is None or not instance_rows(kernel):
            return rows
        old = [(row.values, row.types) for row in then.rows]
        own = (declarations.rows[number] for number in declarations.rows_of_unit.get(unit, ()))
        return rows_at([row.location for row in own if (row.values, row.types) not in old], sources)

    def _keys(self, unit: str, sources: UnitSources) -> Counter[RowKey]:
        """They are counted, since an edit may turn a row into one that the list has already."""
        return Counter(sources.key_of(r) for f in self._files[unit] for r in sources.rows_in(f))
