"""Counts, sizes and columns as messages write them."""

from collections import Counter
from collections.abc import Iterable, Sequence

MB = 2**20


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def count_states(states: Iterable[str]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in sorted(Counter(states).items()))


def readable(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / MB:.0f} MiB"


def columns(rows: Iterable[Sequence[str]], limit: int | None = None) -> str:
    """Rich's tables take seconds for thousands of rows, and would cut them to the terminal's width."""
    shown = (every := list(rows))[:limit]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in shown]
    return "\n".join(lines + [f"  and {len(every) - len(shown):,} more"] * (len(every) > len(shown)))
