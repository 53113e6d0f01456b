"""The figures across tasks: interquartile mean, probability of improvement and performance profiles."""

from textwrap import fill

import numpy as np
from matplotlib import rcParams

from viac_ray.report.compare.groups import step_word
from viac_ray.report.compare.overall import THRESHOLDS, Overall
from viac_ray.report.compare.variants import Variant
from viac_ray.report.figures import canvas
from viac_ray.report.figures.canvas import Picture
from viac_ray.report.figures.palette import Sheet
from viac_ray.report.options import Options


def draw_aggregates(overall: Overall, sheet: Sheet, options: Options, suffix: str) -> Picture:
    """`sheet` holds only variants of `overall`."""
    columns = {"Interquartile mean score": overall.interquartile_means}
    if sheet.keys() & overall.baselines.keys():
        columns["Probability of beating the baseline"] = overall.improvement_probabilities
    width = canvas.chosen_size(options)[0] or 2.8 + 3.3 * len(columns)
    labels = [fill(_label(overall, v), canvas.characters_in(0.42 * width, "ytick.labelsize")) for v in sheet]
    lines = 4 + len(labels) * (0.5 + max(label.count("\n") + 1 for label in labels))
    figure = canvas.StyledFigure(width, lines * rcParams["font.size"] / 50)
    axes = figure.subplots(1, len(columns), sharey=True, squeeze=False)[0]
    tick = {"marker": "|", "color": rcParams["text.color"], "ms": 11, "mew": 1.5, "clip_on": False}
    for axis, (x_label, estimates) in zip(axes, columns.items(), strict=True):
        for row, (variant, style) in enumerate(sheet.items()):
            if variant in estimates:
                value, low, high = estimates[variant]
                axis.hlines(row, low, high, style["color"], linewidth=7, alpha=0.55)
                axis.plot(value, row, **tick)
        axis.set_xlabel(fill(x_label, canvas.characters_in(0.62 * width / len(columns), "axes.labelsize")))
    axes[0].set_yticks(range(len(sheet)), labels)
    axes[0].set_ylim(len(sheet) - 0.4, -0.6)
    for axis in axes[1:]:
        axis.set_xlim(0, 1)
        axis.axvline(0.5, **canvas.GUIDE)
    note = _footnote(overall)
    if any(label.endswith(canvas.DAGGER) for label in labels):
        note += f"\n{canvas.DIVERGED_NOTE}"
    caption = overall.scale + canvas.finish(figure, {}, note, options)
    return Picture(f"aggregates{suffix}", "Aggregate scores", caption, figure)


def draw_profiles(overall: Overall, sheet: Sheet, options: Options, suffix: str) -> Picture:
    figure, (axis,) = canvas.panels([""], "Score", "Share of runs above the score", options)
    figure.set_figwidth(canvas.chosen_size(options)[0] or 7)
    for variant, style in sheet.items():
        share, low, high = overall.profile(variant)
        axis.fill_between(THRESHOLDS, low, high, color=style["color"], alpha=0.12, linewidth=0)
        axis.plot(THRESHOLDS, share, **style)
    entries = {_label(overall, variant): style for variant, style in sheet.items()}
    axis.set(xlim=(0, 1), ylim=(-0.02, 1.02), yticks=np.linspace(0, 1, 5))
    note = canvas.finish(figure, entries, _footnote(overall), options)
    caption = f"{overall.scale} The bands hold at one score at a time."
    return Picture(f"profiles{suffix}", "Performance profiles", caption + note, figure)


def _label(overall: Overall, variant: Variant) -> str:
    return canvas.with_seeds(variant.label, [task.groups[variant] for task in overall.tasks])


def _footnote(overall: Overall) -> str:
    tasks = f"each of {len(overall.tasks)} tasks, at {step_word(overall.runs)} {overall.steps}"
    return f"95% stratified bootstrap intervals; n seeds on {tasks}."
