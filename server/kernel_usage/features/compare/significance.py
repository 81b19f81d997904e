"""Wilcoxon's signed-rank test, exact, for the few trials that compiles allow."""

from collections import Counter


def signed_rank_p_value(differences: list[float]) -> float:
    """Two-sided. Zeros are dropped, and ties share their rank."""
    nonzero = [difference for difference in differences if difference]
    sizes = sorted(map(abs, nonzero))
    # Twice the mean rank of a tie is a whole number.
    ranks = [2 * sizes.index(abs(d)) + sizes.count(abs(d)) + 1 for d in nonzero]
    positive = sum(rank for rank, difference in zip(ranks, nonzero, strict=True) if difference > 0)
    ways = Counter({0: 1})
    for rank in ranks:
        ways += Counter({total + rank: count for total, count in ways.items()})
    extreme = min(positive, sum(ranks) - positive)
    tail = sum(count for total, count in ways.items() if total <= extreme)
    return min(1.0, 2 * tail / (1 << len(ranks)))
