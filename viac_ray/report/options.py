"""What the user may choose about a report."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

from viac_ray.errors import UserError

Band = Literal["se", "2se", "bootstrap"]
XAxis = Literal["steps", "gradient-steps"]
Style = str | os.PathLike[str] | Mapping[str, Any]  # A matplotlib style is a name, a file or its settings.
INCHES = (1.5, 30)


@dataclass(frozen=True)
class Options:
    """The arguments of `Sweep.report`, checked. docs/reports.md describes each."""

    at_step: int | None = None
    baseline: tuple[str, ...] = ()
    band: Band = "se"
    x: XAxis = "steps"
    smooth: int | None = None  # This many evaluations enter the running mean. None suits it to the curves.
    metrics: tuple[str, ...] = ()  # These are drawn besides the usual ones.
    compare: tuple[Path, ...] = ()
    style: tuple[Style, ...] = ()
    width: float | None = None
    height: float | None = None
    columns: int | None = None
    order: tuple[str, ...] = ()
    colors: Mapping[str, Any] = field(default_factory=dict)
    captions: bool = True

    def __post_init__(self) -> None:
        for name, choices in (("band", get_args(Band)), ("x", get_args(XAxis))):
            if getattr(self, name) not in choices:
                raise UserError(
                    f"`{name}` is {getattr(self, name)!r}, but must be one of {', '.join(choices)}."
                )
        limits = {"smooth": (1, math.inf), "columns": (1, math.inf), "width": INCHES, "height": INCHES}
        for name, (least, most) in limits.items():
            if (value := getattr(self, name)) is not None and not least <= value <= most:
                allowed = f"at least {least}" if most == math.inf else f"from {least} to {most} inches"
                raise UserError(f"`{name}` is {value}, but must be {allowed}.")


def several(given: Any) -> tuple:
    """The values of an option that takes one, several, or None."""
    single = isinstance(given, str | Mapping) or not isinstance(given, Iterable)
    return () if given is None else (given,) if single else tuple(given)


def read_colors(terms: Iterable[str]) -> dict[str, str]:
    """The colours that `--color LABEL=COLOR` gives. A label may itself hold `=`."""
    if bad := [term for term in terms if "=" not in term]:
        raise UserError(f"--color is {bad[0]!r}. Write a label and its colour, as 'TD3=#0072B2'.")
    return {label: color for label, _, color in (term.rpartition("=") for term in terms)}


def read_step(given: int | str | None) -> int | None:
    from pydantic import TypeAdapter, ValidationError

    from viac_ray.settings import PositiveCount

    try:
        return TypeAdapter(PositiveCount | None).validate_python(given)
    except ValidationError:
        raise UserError(f"--at-step is {given!r}, but must be a step such as 500k, 3M or 20000.") from None
