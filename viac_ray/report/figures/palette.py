"""Which variants share a figure, in which order and colours. Ours are safe for colour-blind readers."""

from collections.abc import Sequence
from itertools import cycle, islice, product
from typing import Any

import numpy as np
from matplotlib import colormaps, rcParams
from matplotlib.colors import is_color_like

from viac_ray.errors import UserError, nearest
from viac_ray.report.compare.study import Study, Task
from viac_ray.report.compare.variants import Variant, is_number
from viac_ray.report.figures.canvas import COLOURS
from viac_ray.report.options import Options

Style = dict[str, Any]
Sheet = dict[Variant, Style]

MOST_LINES = 12
_OUTSIDE = {"marker": "o", "markersize": 4, "markerfacecolor": "none", "markevery": 0.12}
_DASHES = ("--", ":", "-.", (0, (6, 1.5, 1, 1.5, 1, 1.5)))


def sheets(study: Study, options: Options) -> list[Sheet]:
    """One, unless it would be too full to read. Then each baseline goes with its own variants."""
    variants = list(dict.fromkeys([*study.variants, *(v for task in study.tasks for v in task.only_drawn)]))
    _check_names(variants, study, options)
    if len(variants) <= MOST_LINES:
        return [_dress(variants, study.baselines, options)] if variants else []
    baseline_of = {variant: base for task in study.tasks for variant, base in task.baselines.items()}
    families: dict[Variant | None, list[Variant]] = {}
    for variant in sorted(variants, key=lambda variant: _place(variant, options)):
        base = baseline_of.get(variant)
        families.setdefault(base if base in variants else None, []).append(variant)
    families[None] = [variant for variant in families.get(None, []) if variant not in families]
    return [
        _dress([*filter(None, [base]), *members[start : start + MOST_LINES - 1]], study.baselines, options)
        for base, members in families.items()
        for start in range(0, len(members), MOST_LINES - 1)
    ]


def in_order(tasks: Sequence[Task], options: Options) -> list[Task]:
    """The tasks as panels show them, with those that `order` names first."""
    places = {name: place for place, name in enumerate(options.order)}
    return sorted(tasks, key=lambda task: places.get(task.name, len(options.order)))


def colours() -> list[Any]:
    """The colours of the style that is in use."""
    return rcParams["axes.prop_cycle"].by_key().get("color", list(COLOURS))


def distinct_styles(count: int) -> list[Style]:
    looks = cycle(product(("-", "-.", ":"), colours()))
    return [{"color": colour, "linestyle": dashes} for dashes, colour in islice(looks, count)]


def baseline_styles(count: int) -> list[Style]:
    looks = zip(cycle(_DASHES), cycle((rcParams["text.color"], "#666666", "#999999")))
    return [{"color": shade, "linestyle": dashes, "zorder": 3} for dashes, shade in islice(looks, count)]


def _check_names(variants: Sequence[Variant], study: Study, options: Options) -> None:
    labels, tasks = [variant.label for variant in variants], [task.name for task in study.tasks]
    for option, names, others in (("--order", options.order, tasks), ("--color", options.colors, [])):
        for name in names:
            if name not in others and not any(variant.is_called(name) for variant in variants):
                hint = nearest(name, labels + others, f"The labels include: {'; '.join(labels[:12])}.")
                raise UserError(f"{option}: nothing in the report is called {name!r}. {hint}")
    for name, colour in options.colors.items():
        if not is_color_like(colour):
            raise UserError(f"--color: {colour!r}, for {name}, is no colour. Write one as red or '#0072B2'.")


def _place(variant: Variant, options: Options) -> int:
    return next((i for i, name in enumerate(options.order) if variant.is_called(name)), len(options.order))


def _dress(variants: Sequence[Variant], baselines: set[Variant], options: Options) -> Sheet:
    variants = sorted(variants, key=lambda variant: (_place(variant, options), variant not in baselines))
    plain, others = [v for v in variants if v in baselines], [v for v in variants if v not in baselines]
    if len(others) > 3 and _is_a_ladder(others) and tuple(colours()) == COLOURS:
        shades = colormaps[rcParams["image.cmap"]](np.linspace(0.05, 0.92, len(others)))
        # Among many shades, neighbours look alike, so every other line is dotted.
        dashes = cycle(["-", (0, (1.5, 0.7))] if len(others) > 5 else ["-"])
        styles: list[Style] = [{"color": shade, "linestyle": next(dashes)} for shade in shades]
    else:
        styles = distinct_styles(len(others))
    sheet = dict(zip([*plain, *others], baseline_styles(len(plain)) + styles, strict=True))
    for variant in variants:
        sheet[variant] |= _OUTSIDE if variant.outside else {}
        for name in filter(variant.is_called, options.colors):
            sheet[variant]["color"] = options.colors[name]
    return {variant: sheet[variant] for variant in variants}


def _is_a_ladder(variants: Sequence[Variant]) -> bool:
    """Whether they differ in one number alone, so that colours should be ordered as it is."""
    return any(
        len({variant.key_without(name) for variant in variants}) == 1
        for name in variants[0].shown
        if all(is_number(variant.shown.get(name)) for variant in variants)
    )
