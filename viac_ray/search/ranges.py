"""Drawing a search's candidates from the ranges of its settings."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from viac_ray.errors import UserError, nearest
from viac_ray.runs import FREE_FORM, digest
from viac_ray.settings import TASK_SETTINGS

KINDS = ("uniform", "log_uniform")
_DIGITS = 3  # A drawn value is rounded to this many, so that a person can read it and type it again.


class Range(NamedTuple):
    kind: str
    low: Any
    high: Any

    @classmethod
    def read(cls, name: str, value: object) -> "Range | None":
        """The range that a setting's value is, if it is one. Its ends are not yet checked."""
        if name in FREE_FORM or not isinstance(value, dict) or len(value) != 1:
            return None
        [(kind, ends)] = value.items()
        if kind not in KINDS and not isinstance(ends, list):
            return None
        if name in TASK_SETTINGS:
            raise UserError(f"`{name}` is part of the task, so it cannot be searched. List its values.")
        if kind not in KINDS:
            hint = nearest(str(kind), KINDS, "Write {uniform: [low, high]} or {log_uniform: [low, high]}.")
            raise UserError(f"`{name}` has `{kind}`, which is no kind of range. {hint}")
        if not (isinstance(ends, list) and len(ends) == 2):
            raise UserError(f"The range of `{name}` needs two ends. Write {{{kind}: [low, high]}}.")
        return cls(kind, *ends)

    def between(self, name: str, low: object, high: object) -> "Range":
        """The range with its ends as the setting reads them, which tells whole numbers from floats."""
        if not (type(low) is type(high) and isinstance(low, int | float) and isinstance(high, int | float)):
            raise UserError(f"`{name}` cannot have this range, as its ends are not numbers. List its values.")
        if low >= high:
            raise UserError(f"The range of `{name}` goes from {low} to {high}. Put the lower end first.")
        if self.kind == "log_uniform" and low <= 0:
            raise UserError(f"The range of `{name}` starts at {low}, but `log_uniform` needs ends above 0.")
        return Range(self.kind, low, high)

    def at(self, share: float) -> float:
        """The value that has this share of the range below it."""
        whole = isinstance(self.low, int)
        low, high = self.low, self.high + whole
        value = low + share * (high - low) if self.kind == "uniform" else low * (high / low) ** share
        scale = high - low if self.kind == "uniform" else min(value, high - low)
        value = math.floor(value) if whole else round(value, _DIGITS - 1 - math.floor(math.log10(scale)))
        return min(max(value, self.low), self.high)


def draw(ranges: Mapping[str, Range], count: int, seed: int) -> list[dict[str, float]]:
    """The first `count` points of a Sobol sequence, which covers the ranges more evenly than chance does."""
    from scipy.stats import qmc

    names = sorted(ranges)
    # The seed shifts each range. SciPy's own scrambling could change with its version, and run ids with it.
    shifts = [int(digest([seed, name]), 16) / 16**12 for name in names]
    points = qmc.Sobol(len(names), scramble=False).random_base2((count - 1).bit_length())[:count]
    return [
        {name: ranges[name].at(share) for name, share in zip(names, point, strict=True)}
        for point in ((points + shifts) % 1).tolist()
    ]
