"""Counts in words, for messages."""


def plural(count: int, noun: str) -> str:
    """`1 kernel`, or `2,000 kernels`."""
    ending = "" if count == 1 else "es" if noun.endswith(("ch", "ss")) else "s"
    return f"{count:,} {noun}{ending}"
