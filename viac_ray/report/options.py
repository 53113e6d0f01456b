"""What the user may choose about a report."""

from dataclasses import dataclass
from typing import Literal

Band = Literal["se", "2se", "bootstrap"]
XAxis = Literal["steps", "gradient-steps"]


@dataclass(frozen=True)
class Options:
    at_step: int | None = None
    baseline: tuple[str, ...] = ()
    band: Band = "se"
    x: XAxis = "steps"
    smooth: int | None = None  # Evaluations in the curves' running mean. None suits it to their length.
    metrics: tuple[str, ...] = ()  # Drawn besides the usual ones.
