"""A table: exact numbers for CSV, and the same rows rounded for the page and for LaTeX."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

Record = dict[str, Any]
NOTHING = "\N{EN DASH}"
DAGGER = "\N{DAGGER}"


@dataclass(frozen=True)
class Column:
    show: Callable[[Record], str]
    numeric: bool = True


@dataclass(frozen=True)
class Table:
    name: str  # The stem of its files.
    title: str
    caption: str
    records: list[Record]
    columns: dict[str, Column]  # By heading.

    @property
    def rows(self) -> list[list[str]]:
        return [[column.show(record) for column in self.columns.values()] for record in self.records]


@dataclass(frozen=True)
class Listing:
    """A sweep file, which the page prints whole."""

    name: str  # The stem of its file.
    title: str
    text: str


def numbered(pages: Sequence[Any]) -> dict[str, Any]:
    """Each of several pages of one kind, by the suffix of its files. A lone page has none."""
    return {f"_{index + 1}" if len(pages) > 1 else "": page for index, page in enumerate(pages)}


def is_known(value: float | None) -> bool:
    return value is not None and math.isfinite(value)


def rounded(value: float, sign: str = "") -> str:
    """At least three significant digits, so that a small bound never reads as zero."""
    if not is_known(value):
        return NOTHING
    return format(value, f"{sign},.1f" if 10 <= abs(value) < 1e6 else f"{sign}#.3g")


def text(key: str) -> Column:
    return Column(lambda record: record.get(key) or NOTHING, numeric=False)


def formatted(key: str, spec: str) -> Column:
    return Column(lambda record: format(record[key], spec) if is_known(record.get(key)) else NOTHING)


def with_error(key: str, sign: str = "") -> Column:
    """Shows `key`, and `key_se` if it is known."""

    def show(record: Record) -> str:
        mean, error = (record.get(name, math.nan) for name in (key, f"{key}_se"))
        if not is_known(error):
            return rounded(mean, sign)
        if not (error > 1e-6 and abs(mean) + error < 1e6):
            return f"{rounded(mean, sign)} ± {rounded(error)}"
        places = max(1, 1 - math.floor(math.log10(error)))  # Two digits of the error.
        return f"{mean:{sign},.{places}f} ± {error:,.{places}f}"

    return Column(show)


def interval(key: str) -> Column:
    """Shows `key_low` and `key_high`."""

    def show(record: Record) -> str:
        low, high = (record.get(f"{key}_{end}", math.nan) for end in ("low", "high"))
        return f"[{rounded(low)}, {rounded(high)}]" if is_known(low) else NOTHING

    return Column(show)


def seed_count(prefix: str = "") -> Column:
    def show(record: Record) -> str:
        seeds, diverged = record.get(f"{prefix}seeds"), record.get(f"{prefix}diverged")
        return NOTHING if seeds is None else f"{seeds}" + (f" ({diverged}{DAGGER})" if diverged else "")

    return Column(show)
