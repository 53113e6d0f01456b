"""Which variants share a figure, and in which colours. All are safe for colour-blind readers."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import colormaps

from viac_ray.report.compare.study import Study
from viac_ray.report.compare.variants import Variant, is_number

Style = dict[str, Any]
Sheet = dict[Variant, Style]

MOST_LINES = 12
# Okabe and Ito's, without the yellow, which is lost on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_DASHES = ("--", ":", "-.", (0, (6, 1.5, 1, 1.5, 1, 1.5)))


def sheets(study: Study) -> list[Sheet]:
    """One, unless it would be too full to read. Then each baseline goes with its own variants."""
    if len(study.variants) <= MOST_LINES:
        return [_dress(study.variants, study.baselines)] if study.variants else []
    baseline_of = {variant: base for task in study.tasks for variant, base in task.baselines.items()}
    families: dict[Variant | None, list[Variant]] = {}
    for variant in study.variants:
        base = baseline_of.get(variant)
        families.setdefault(base if base in study.variants else None, []).append(variant)
    families[None] = [variant for variant in families.get(None, []) if variant not in families]
    return [
        _dress([*filter(None, [base]), *members[start : start + MOST_LINES - 1]], study.baselines)
        for base, members in families.items()
        for start in range(0, len(members), MOST_LINES - 1)
    ]


def distinct_styles(count: int) -> list[Style]:
    dashes = ("-", "-.", ":")
    return [
        {"color": COLOURS[i % len(COLOURS)], "linestyle": dashes[i // len(COLOURS) % 3]} for i in range(count)
    ]


def baseline_styles(count: int) -> list[Style]:
    shades = ("#000000", "#666666", "#999999")
    looks = zip(range(count), cycle(_DASHES), cycle(shades), strict=False)
    return [{"color": shade, "linestyle": dashes, "zorder": 3} for _, dashes, shade in looks]


def _dress(variants: Sequence[Variant], baselines: set[Variant]) -> Sheet:
    plain, others = [v for v in variants if v in baselines], [v for v in variants if v not in baselines]
    if len(others) > 3 and _is_a_ladder(others):
        shades = colormaps["viridis"](np.linspace(0.05, 0.92, len(others)))
        # Among many shades, neighbours look alike, so every other line is dotted.
        dashes = cycle(["-", (0, (1.5, 0.7))] if len(others) > 5 else ["-"])
        styles: list[Style] = [{"color": shade, "linestyle": next(dashes)} for shade in shades]
    else:
        styles = distinct_styles(len(others))
    return dict(zip([*plain, *others], baseline_styles(len(plain)) + styles, strict=True))


def _is_a_ladder(variants: Sequence[Variant]) -> bool:
    """Whether they differ in one number alone, so that colours should be ordered as it is."""
    return any(
        len({variant.key_without(name) for variant in variants}) == 1
        for name, value in variants[0].shown.items()
        if is_number(value)
    )
