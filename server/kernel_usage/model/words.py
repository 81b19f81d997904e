"""Counts in words, for messages."""


def plural(count: int, noun: str) -> str:
    """`1 kernel`, or `2,000 kernels`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
