"""A metric over training, one panel for each task: the paper's Figures 1, 3 and 5 to 7."""

import math
import re
from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes

from viac_ray.metrics import GRADIENT_STEPS
from viac_ray.report.compare.groups import BIAS, RETURN, TARGET_GAP, Group, last_evaluation
from viac_ray.report.compare.study import Study
from viac_ray.report.figures import canvas
from viac_ray.report.figures.canvas import Picture
from viac_ray.report.figures.palette import Sheet, Style
from viac_ray.report.options import Options
from viac_ray.report.stats.intervals import mean_and_band

# Each metric has its files' stem, title, axis label and meaning.
CURVES = {
    RETURN: ("return", "Learning curves", "Return", "The return of deterministic evaluation episodes."),
    BIAS: ("bias", "Overestimation", "Overestimation", "The critics' estimate minus the discounted return."),
    TARGET_GAP: ("target_gap", "Target gap", "Target gap", "Improved minus plain bootstrap value."),
}
_POINTS_UNSMOOTHED = 60


def draw_curves(study: Study, sheet: Sheet, metric: str, options: Options, suffix: str) -> Picture | None:
    """The figure, or None if no run on the sheet logs the metric."""
    by_steps = options.x == "steps"
    shown = [variant for variant in sheet if by_steps or not variant.outside]
    drawn_on = {task: task.groups | task.only_drawn for task in study.tasks}
    values = {
        task: {own[v]: own[v].curves(metric) for v in shown if v in own} for task, own in drawn_on.items()
    }
    hidden = [
        f"{group.variant.label} on {task.name}"
        for task, own in values.items()
        for group, seeds in own.items()
        if not (_drawable(seeds).any() or np.isnan(seeds).all())
    ]
    values = {task: {g: v for g, v in own.items() if _drawable(v).any()} for task, own in values.items()}
    if not (values := {task: own for task, own in values.items() if own}):
        return None
    stem, title, y_label, meaning = CURVES.get(metric, (re.sub(r"\W", "_", metric), metric, metric, ""))
    groups = [group for own in values.values() for group in own]
    ours = [len(group.steps) for group in groups if not group.variant.outside]
    window = smoothing(ours, options)
    x_label = canvas.steps_label(study.runs, options)
    figure, axes = canvas.panels([task.name for task in values], x_label, y_label, options)
    marked = False
    for axis, (task, own) in zip(axes, values.items(), strict=True):
        means = [draw_mean(axis, g, v, sheet[g.variant], window, options) for g, v in own.items()]
        if by_steps and any(group.steps[-1] > task.step for group in own):
            axis.axvline(task.step, **canvas.GUIDE)
            marked = True
        if metric != RETURN:
            canvas.fit_scale(axis, means)
        canvas.count_steps(axis)

    entries = {}
    for variant, style in sheet.items():
        if drawn := [group for group in groups if group.variant == variant]:
            entries[canvas.with_seeds(variant.label, drawn)] = style
    note = f"Mean and {canvas.BAND_NAMES[options.band]} over n seeds"
    note += f", as a running mean of {window} evaluations." if window > 1 else "."
    if window > 1 and len(ours) < len(groups):
        note += " Outside results are not smoothed."
    if marked:
        note += " Dotted vertical: the compared step."
    if any(run.state == "diverged" for group in groups for run in group.runs):
        note += " Crosses: a seed diverged."
    if hidden:
        note += f" Not drawn, as a seed never logged this: {'; '.join(hidden)}."
    return Picture(stem + suffix, title, meaning + canvas.finish(figure, entries, note, options), figure)


def smoothing(lengths: Iterable[int], options: Options) -> int:
    """How many evaluations enter the running mean of curves that have these lengths."""
    return options.smooth or max(1, min(lengths, default=1) // _POINTS_UNSMOOTHED)


def _running_mean(values: np.ndarray, window: int) -> np.ndarray:
    """Each window is summed afresh: a running total would never recover from one huge value."""
    sums = np.convolve(values, np.ones(min(window, len(values))))[: len(values)]
    return sums / np.arange(1, len(values) + 1).clip(max=window)


def _drawable(values: np.ndarray) -> np.ndarray:
    """The steps at which every seed has a value, so that n holds along the whole line."""
    return ~np.isnan(values).any(axis=0)


def draw_mean(
    axis: Axes,
    group: Group,
    values: np.ndarray,
    style: Style,
    window: int,
    options: Options,
    band: bool = True,
) -> np.ndarray:
    known, window = _drawable(values), 1 if group.variant.outside else window
    # Each seed is smoothed first, so that the band is that of the line drawn.
    smooth = np.array([_running_mean(seed[known], window) for seed in values])
    steps = group.steps[known]
    x = steps if options.x == "steps" else group.curves(GRADIENT_STEPS).max(axis=0)[known]
    # Neighbouring points of a smoothed line say the same, and would only swell the PDF.
    kept = np.unique([*range(0, len(x), math.ceil(window / 4)), len(x) - 1])
    mean, low, high = mean_and_band(smooth[:, kept], options.band)
    if band:
        axis.fill_between(x[kept], low, high, color=style["color"], alpha=0.16, linewidth=0)
    lone: Style = {"marker": "o"} if len(kept) == 1 else {}
    axis.plot(x[kept], mean, **lone | style)
    if ends := [last_evaluation(run) for run in group.runs if run.state == "diverged"]:
        at = [np.interp(ends, steps[kept], line) for line in (x[kept], mean)]
        axis.plot(*at, "X", color=style["color"], markeredgecolor="white", markersize=8, zorder=4)
    return mean
