"""The comparison of two sets of kernels, as an answer."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial

from kernel_usage.answers.answer import (
    Annotation,
    Call,
    Model,
    Omittable,
    Paged,
    Provenance,
    Shareable,
    Verdict,
    table_of,
)
from kernel_usage.answers.document import Document, Table, cell_text
from kernel_usage.answers.paging import limited_warnings, page
from kernel_usage.answers.provenance import provenance_of
from kernel_usage.features.compare.changes import Change, Status
from kernel_usage.features.compare.verdict import compare, two_gpus
from kernel_usage.features.report.focus import Focus, FocusName, focus_for
from kernel_usage.features.report.view import Narrowing, View
from kernel_usage.features.sources import Loaded
from kernel_usage.model.code import CodeChange
from kernel_usage.model.kernel import HEADINGS
from kernel_usage.model.words import plural
from kernel_usage.parameters.names import changed_parameters
from kernel_usage.runs.caller import Caller

# Scripts read the CSV by column, so these are there whichever fields the rows happen to have.
_COLUMNS = (
    *("label", "status", "figures", "worse", "renamed_from", "same_code", "mix"),
    *("attributes", "kernel", "note", "parameters", "arch", "better", "code_change", "loop"),
    "lines",
)


_LOOP_FIGURES_TOLD = 2
_STATUS_IN_A_SUMMARY = {"same": "unchanged", "regression": "worse"}


class ChangeRow(Model):
    """What became of one kernel. Each pair of values is [before, after]."""

    label: str
    status: Status
    arch: Omittable[str] = None  # if the sources have several GPUs
    figures: dict[str, list[int | bool | None]]
    worse: Omittable[list[str]] = None  # the figures that got worse
    better: Omittable[list[str]] = None  # only in a kernel that is also worse
    renamed_from: Omittable[str] = None  # its earlier label, if its symbol has changed
    parameters: Omittable[dict[str, list[str | None]]] = None
    same_code: Omittable[bool] = None  # its instructions, callees and constant tables are the same
    # Renumbered is the same in other registers, and reordered the same in another order.
    code_change: Omittable[CodeChange] = None
    mix: Omittable[dict[str, int]] = None  # by how much each kind of instruction has moved
    attributes: Omittable[dict[str, list[str | None]]] = None
    kernel: Omittable[str] = None
    note: Omittable[str] = None
    # What has moved in the main loop, for the FLOPs of one earlier iteration.
    loop: Omittable[dict[str, list[int | float | str | None]]] = None
    lines: Omittable[list[str]] = None  # that cause its new spills or hazards; only for GitHub

    def difference(self) -> str:
        """What moved, with what got worse first."""
        worse_first = sorted(self.figures, key=lambda name: name not in (self.worse or ()))
        parts = [f"{HEADINGS[name]} {_arrow(self.figures[name])}" for name in worse_first]
        parts += [f"loop {name} {_arrow(values)}" for name, values in (self.loop or {}).items()]
        for moved in (self.attributes or {}, self.parameters or {}):
            parts += [f"{name} {_arrow(values)}" for name, values in moved.items()]
        if self.same_code is not None:
            mix = ", ".join(f"{kind} {count:+}" for kind, count in (self.mix or {}).items())
            change = self.code_change or ("identical" if self.same_code else "changed")
            parts.append(f"instructions {mix if mix and change != 'reordered' else change}")
        return "; ".join([*parts, self.note] if self.note else parts)

    def name_in_words(self) -> str:
        """Its label, and the earlier one if it was renamed."""
        was = self.renamed_from
        return self.label + (
            "" if not was else " (renamed)" if was == self.label else f" (was {was})"
        )


class ComparisonAnswer(Paged, Shareable):
    """The verdict and the counts cover all kernels, and `changes` lists those that differ."""

    verdict: Verdict
    counts: dict[str, int]
    code: Omittable[dict[str, int]] = None
    changes: list[ChangeRow]
    provenance_before: Omittable[Provenance] = None

    def sections(self) -> Document:
        return changes_section(self.changes)

    def sheet(self) -> Table:
        return table_of(self.changes, first=_COLUMNS)

    def annotations(self) -> list[Annotation]:
        """The kernels that got worse, each on the lines that cause it."""
        return [
            Annotation("error", row.difference(), f"{row.label} got worse", *_place_of(line))
            for row in self.changes
            if row.status == "regression"
            for line in row.lines or [""]
        ]

    def judgement(self) -> Verdict:
        return self.verdict

    def earlier_provenance(self) -> Provenance | None:
        return self.provenance_before

    def next_step(self, source: Call | None, baseline: str | None = None) -> Call | None:
        """To inspect the first change. A `baseline` can be compiled again as it was."""
        row = next((row for row in self.changes if row.status != "removed"), None)
        if source is None or row is None:
            return None
        against = None if row.status == "added" else baseline
        return source.but("inspect_kernel", match=row.label, against=against)


def make_comparison(
    caller: Caller, before: Loaded, after: Loaded, view: View, sources: Call
) -> ComparisonAnswer:
    """`sources` is the call of `compare` that reads the same kernels."""
    gaps = [*after.evidence.gaps, *_lost_own_kernels(before, after)]
    result = compare(before.evidence, replace(after.evidence, gaps=gaps))
    counts: dict[str, int] = dict(Counter(change.status for change in result.changes))
    parts = [f"{n:,} {_STATUS_IN_A_SUMMARY.get(status, status)}" for status, n in counts.items()]
    summary = f"{result.verdict.capitalize()}: {', '.join(parts) or 'nothing to compare'}."
    if trade := trade_in_words(result.changes):
        summary = f"{trade} {summary}"
    if before.evidence.subset and after.evidence.subset and result.verdict == "ok":
        summary = f"{summary[:-1]}, in the units that were chosen."
    if gpus := two_gpus(before.evidence, after.evidence):
        summary = _summary_across_gpus(*gpus, counts)
    same_code = [change.same_code for change in result.changes if change.same_code is not None]
    if same_code:
        compared = plural(len(same_code), "kernel")
        summary += f" Instructions: {sum(same_code):,} of {compared} identical."

    to_row = partial(change_row, with_symbol=view.names or caller.lists_everything)
    listed, hidden = _listed(result.changes, view)
    shown = page(caller, listed, to_row, view.limit, view.offset)
    if len(after.evidence.archs) > 1:
        for row, change in zip(
            shown.rows, listed[0 if caller.is_file else view.offset :], strict=False
        ):
            row.arch = change.kernel.arch
    return ComparisonAnswer(
        summary=summary,
        warnings=limited_warnings(caller, result.doubts + hidden + result.notes),
        verdict=result.verdict,
        counts=counts,
        code={"identical": sum(same_code), "compared": len(same_code)} if same_code else None,
        changes=shown.rows,
        provenance=Provenance(**provenance_of(after.evidence)),
        provenance_before=Provenance(**provenance_of(before.evidence)),
        left_out=sum(change.status != "same" for change in result.changes) - len(shown.rows),
        more=shown.more(caller, replace(sources, options={**sources.options, **asdict(view)})),
    )


def changes_section(changes: list[ChangeRow] | None) -> Document:
    """The table of changes, of a comparison or of a trial's candidate."""
    rows = [[row.status, row.name_in_words(), row.difference()] for row in changes or ()]
    return [Table(["Status", "Kernel", "Before → after"], rows)] if rows else []


def trade_in_words(changes: list[Change]) -> str | None:
    """Both sides of it, if the kernels that got worse in one way got better in another."""
    worse = [change for change in changes if change.status == "regression"]
    traded = [change for change in worse if change.better]
    if not traded:
        return None
    first = traded[0]

    where = first.kernel.label
    if len(worse) > 1:
        where = f"{len(traded):,} of the {len(worse):,} worse kernels, such as {where}"
    return f"A trade in {where}: {effect_in_words(first)}."


def effect_in_words(change: Change) -> str:
    """Such as "vgpr_spill 518 -> 0, at the cost of occupancy 2 -> 1"."""

    def moves(names: Sequence[str]) -> str:
        if "hazards" in names and change.figures["hazards"] == change.figures.get(
            "certain_hazards"
        ):
            names = [name for name in names if name != "certain_hazards"]
        return " and ".join("{} {} -> {}".format(name, *change.figures[name]) for name in names)

    if not change.is_paired:
        return (
            "it is gone" if change.status == "removed" else f"it is new, with {_troubles(change)}"
        )
    if change.better and change.worse:
        return f"{moves(change.better)}, at the cost of {moves(change.worse)}"
    neutral = [name for name in ("effective_vgprs", "lds_size") if name in change.figures]
    parts = [moves(change.worse or change.better or neutral or [*change.figures])]
    if not change.worse and not change.better:
        first = [*change.loop.items()][:_LOOP_FIGURES_TOLD]
        parts += ["loop {} {} -> {}".format(name, *values) for name, values in first]
    return " and ".join(filter(None, parts)) or change.note or ""


def _place_of(line: str) -> tuple[str | None, int | None]:
    file, _, number = line.rpartition(":")
    return (file, int(number)) if file else (None, None)


def _troubles(change: Change) -> str:
    return " and ".join(f"{name} {now}" for name, (_, now) in change.figures.items()) or "no spills"


def _summary_across_gpus(old: str, new: str, counts: dict[str, int]) -> str:
    words = {
        "changed": "with other figures",
        "same": "with the same",
        "added": f"only on {new}",
        "removed": f"only on {old}",
    }
    parts = ", ".join(f"{count:,} {words[status]}" for status, count in counts.items())
    return f"From {old} to {new}, with no verdict of better or worse: {parts}."


def change_row(change: Change, with_symbol: bool = False) -> ChangeRow:
    earlier = change.pair.before
    moved = changed_parameters(earlier, change.kernel) if earlier and change.pair.is_renamed else {}
    return ChangeRow(
        label=change.kernel.label,
        status=change.status,
        figures={name: list(values) for name, values in change.figures.items()},
        worse=change.worse or None,
        better=change.better if change.worse and change.better else None,
        renamed_from=earlier.label if earlier and change.pair.is_renamed else None,
        parameters={name: list(values) for name, values in moved.items()} or None,
        same_code=change.same_code,
        code_change=change.code_change,
        mix=change.mix or None,
        attributes={name: list(values) for name, values in change.attributes.items()} or None,
        kernel=change.kernel.kernel if with_symbol else None,
        note=change.note,
        loop=change.loop or None,
    )


def _listed(changes: list[Change], view: View) -> tuple[list[Change], list[str]]:
    """The changes to list, and warnings of what the view hides."""
    narrowing = Narrowing([change.kernel for change in changes], view)
    places = {id(kernel): n for n, kernel in enumerate(narrowing.in_order(narrowing.kernels))}
    listed = [c for c in changes if c.status != "same" and id(c.kernel) in places]
    if view.sort:
        listed.sort(key=lambda change: places[id(change.kernel)])
    warnings = narrowing.warnings
    if narrowing.outcome:
        warnings.insert(0, f"{narrowing.outcome} The verdict is on all, but only those are listed.")
    if hidden := [c for c in changes if c.status == "regression" and id(c.kernel) not in places]:
        warnings.append(
            f"Among those not listed, {plural(len(hidden), 'kernel')} got worse, such as "
            f"{hidden[0].kernel.label}: {effect_in_words(hidden[0])}."
        )
    if narrowing.focus:
        listed = changes_in_focus(listed, narrowing.focus, keeps_others=view.focus is None)
    return listed, warnings


def _lost_own_kernels(before: Loaded, after: Loaded) -> list[str]:
    """The kernels of a library that both link must not make that look like a pass."""
    then, now = before.run, after.run
    has_units = now and now.progress.total and after.evidence.may_be_empty
    if has_units and before.evidence.kernels and not after.evidence.kernels:
        return ["None of the kernels is left in the units that the change reaches."]
    if then and now and then.target == now.target and then.own_kernels and now.own_kernels == 0:
        return [f"None of the kernels of {now.target} itself is left, only its libraries' are."]
    return []


def _arrow(values: Sequence[object]) -> str:
    return " → ".join("none" if value is None else cell_text(value) for value in values)


def changes_in_focus(changes: list[Change], name: FocusName, keeps_others: bool) -> list[Change]:
    """What got worse, and then what bears on the focus. A word in a request hides nothing."""

    def rank(change: Change) -> int:
        if change.status == "regression":
            return 0
        return 1 if _bears_on(change, focus_for(name, change.kernel.vendor)) else 2

    return sorted((one for one in changes if keeps_others or rank(one) < 2), key=rank)


def _bears_on(change: Change, focus: Focus) -> bool:
    if not change.is_paired:
        return bool(focus.affected([change.kernel]))
    return any(figure in change.figures for figure in (focus.figure, *focus.related_figures))
