"""A final value against a numeric setting, one panel for each task: the paper's Figures 2 and 4."""

from collections.abc import Iterator
from itertools import cycle, product

import numpy as np

from viac_ray.report.compare.groups import BIAS, RETURN, SHORT_NAMES, step_word
from viac_ray.report.compare.study import Study, name_of
from viac_ray.report.compare.variants import Variant, is_number
from viac_ray.report.figures import canvas
from viac_ray.report.figures.canvas import Picture
from viac_ray.report.figures.palette import Style, baseline_styles, distinct_styles
from viac_ray.report.options import Options
from viac_ray.report.stats.intervals import mean_and_band
from viac_ray.report.tables.table import numbered

Ladder = list[Variant]  # These variants differ in one number alone, and are in its order.
_MOST_LADDERS = 6


def draw_sensitivities(study: Study, options: Options) -> Iterator[Picture]:
    """The figures of final return and bias, for each number that was swept on some task."""
    study = study.by_settings
    for name in dict.fromkeys(name for variant in study.variants for name in variant.shown):
        ladders = _ladders(study, name)
        pages = [ladders[start : start + _MOST_LADDERS] for start in range(0, len(ladders), _MOST_LADDERS)]
        for (suffix, page), metric in product(numbered(pages).items(), (RETURN, BIAS)):
            if drawn := _draw(study, name, page, metric, options, suffix):
                yield drawn


def _ladders(study: Study, name: str) -> list[Ladder]:
    ladders: dict[str, Ladder] = {}
    for variant in study.variants:
        if is_number(variant.shown.get(name)) and name != "revision":
            ladders.setdefault(variant.key_without(name), []).append(variant)
    swept = [each for each in ladders.values() if any(len(t.groups.keys() & each) > 1 for t in study.tasks)]
    return [sorted(ladder, key=lambda variant: variant.shown[name]) for ladder in swept]


def _draw(
    study: Study, name: str, ladders: list[Ladder], metric: str, options: Options, suffix: str
) -> Picture | None:
    band = options.band
    rungs = {variant for ladder in ladders for variant in ladder}
    finals = {
        task: {
            v: seeds for v, group in task.groups.items() if np.isfinite(seeds := group.final(metric)).all()
        }
        for task in study.tasks
    }
    if not (finals := {task: own for task, own in finals.items() if rungs & own.keys()}):
        return None
    levels = {task.baselines.get(v) for task, own in finals.items() for v in rungs & own.keys()} - rungs
    # A baseline on the ladder is one of its points; any other is a level line.
    baselines = [variant for variant in study.variants if variant in levels]
    level_styles = dict(zip(baselines, baseline_styles(len(baselines)), strict=True))
    # A schedule, or a value such as `auto`, has no place on its ladder, so it is a level line too.
    kinds = {ladder[0].key_without(name) for ladder in ladders}
    schedules = [v for v in study.variants if v.key_without(name) in kinds and v not in rungs | levels]
    styles = distinct_styles(len(ladders) + len(schedules))
    level_styles |= {
        v: s | {"linestyle": "-."} for v, s in zip(schedules, styles[len(ladders) :], strict=True)
    }
    looks = zip(styles[: len(ladders)], cycle("osD^vP"), strict=False)
    ladder_styles: list[Style] = [style | {"marker": marker, "markersize": 4} for style, marker in looks]
    lines = [(variant.label, [variant], style) for variant, style in level_styles.items()]
    lines += [(each[0].label_without(name), each, s) for each, s in zip(ladders, ladder_styles, strict=True)]
    entries = {}
    for label, variants, style in lines:
        if groups := [task.groups[v] for task, own in finals.items() for v in variants if v in own]:
            label = name_of(groups, finals, label)
            style["color"] = options.colors.get(label, style["color"])
            entries[canvas.with_seeds(label, groups)] = style

    y_label = f"Final {SHORT_NAMES[metric]}"
    steps = {task.step for task in finals}
    titles = [
        task.name + (f" ({step_word(study.runs)} {task.step:,})" if len(steps) > 1 else "") for task in finals
    ]
    figure, axes = canvas.panels(titles, name, y_label, options)
    for axis, (task, own) in zip(axes, finals.items(), strict=True):
        for variant in level_styles:
            if variant in own:
                mean, low, high = map(float, mean_and_band(own[variant], band))
                axis.axhline(mean, **level_styles[variant])
                if np.isfinite(low):
                    axis.axhspan(low, high, color=level_styles[variant]["color"], alpha=0.1, linewidth=0)
        for ladder, style in zip(ladders, ladder_styles, strict=True):
            if present := [variant for variant in ladder if variant in own]:
                x = np.array([variant.shown[name] for variant in present])
                means, lows, highs = np.array([mean_and_band(own[v], band) for v in present]).T
                axis.errorbar(x, means, [means - lows, highs - means], capsize=2, elinewidth=1, **style)
                for variant, point in zip(present, zip(x, means, strict=True), strict=True):
                    if task.groups[variant].diverged:
                        axis.annotate(canvas.DAGGER, point, xytext=(4, 3), textcoords="offset points")
        if metric == BIAS:
            canvas.fit_scale(axis, [np.array([own[v].mean()]) for v in own if v in rungs])
        canvas.place_ticks(axis, sorted({variant.shown[name] for variant in rungs}))

    when = f", at {step_word(study.runs)} {min(steps):,}" if len(steps) == 1 else ""
    note = canvas.finish(figure, entries, f"Mean and {canvas.BAND_NAMES[band]} over n seeds{when}.", options)
    stem = f"final_{SHORT_NAMES[metric]}_by_{name}{suffix}"
    caption = "The mean of the last five evaluations that the task's runs share."
    return Picture(stem, f"{y_label} against {name}", caption + note, figure)
