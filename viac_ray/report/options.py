"""What the user may choose about a report."""

from dataclasses import dataclass
from typing import Literal, get_args

from viac_ray.errors import UserError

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

    def __post_init__(self) -> None:
        for name, choices in (("band", get_args(Band)), ("x", get_args(XAxis))):
            if getattr(self, name) not in choices:
                raise UserError(
                    f"`{name}` is {getattr(self, name)!r}, but must be one of {', '.join(choices)}."
                )
        if self.smooth is not None and self.smooth < 1:
            raise UserError(f"`smooth` is {self.smooth}, but must be at least 1.")


def read_step(given: int | str | None) -> int | None:
    from pydantic import TypeAdapter, ValidationError

    from viac_ray.settings import PositiveCount

    try:
        return TypeAdapter(PositiveCount | None).validate_python(given)
    except ValidationError:
        raise UserError(f"--at-step is {given!r}, but must be a step such as 500k, 3M or 20000.") from None
