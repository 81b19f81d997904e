"""Puts the candidates of a trial in order, the one that is likeliest to be worth having first."""

from collections.abc import Sequence

from kernel_usage.features.trials.answer import CandidateRow


def by_rank(rows: Sequence[CandidateRow]) -> list[int]:
    """Their numbers. Equals keep their order, which for remedies is the cheapest first."""

    def key(number: int) -> tuple[object, ...]:
        row = rows[number]
        is_wrong = row.check == "failed" or any(
            "hazards" in (change.worse or ()) for change in row.changes or ()
        )
        fitness = bool(row.error), is_wrong, row.meets is False, row.meets is None
        troubles = row.loop_spills, row.vgpr_spill, row.bank_conflict
        # One whose speed cannot be told comes after those whose speed can.
        return *fitness, -(row.likely_speedup or 0), *(count or 0 for count in troubles)

    return sorted(range(len(rows)), key=key)


def in_rank_order(rows: Sequence[CandidateRow]) -> list[CandidateRow]:
    """Gives each its `rank`."""
    ranked = [rows[number] for number in by_rank(rows)]
    for rank, row in enumerate(ranked, 1):
        row.rank = rank
    return ranked
