"""A search's figures: the race, scores against each searched setting, and the gain on fresh seeds."""

import re
from collections.abc import Iterator
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib import colormaps, rcParams
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, LogLocator

from viac_ray.redact import redact
from viac_ray.report.compare.groups import RETURN, step_word
from viac_ray.report.compare.races import WINNER, Search, in_simulator_steps
from viac_ray.report.compare.variants import is_number
from viac_ray.report.figures import canvas
from viac_ray.report.figures.canvas import Picture
from viac_ray.report.figures.curves import draw_mean, smoothing
from viac_ray.report.figures.palette import Style, distinct_styles, in_order
from viac_ray.report.options import Options
from viac_ray.report.tables.races import SCORE_NOTE
from viac_ray.runs import spelled, value_of
from viac_ray.search.races import Race, without_task
from viac_ray.search.summary import title

_CUT: Style = {"color": "#9a9a9a", "linewidth": 0.9, "marker": "o", "markersize": 3.5, "markevery": [-1]}


def draw_race(search: Search, options: Options) -> Picture | None:
    if not (tasks := in_order(search.raced.tasks, options)):
        return None
    x_label = canvas.steps_label(search.raced.runs, options)
    figure, axes = canvas.panels([task.name for task in tasks], x_label, "Return", options)
    panels, entries = dict(zip(tasks, axes, strict=True)), {}
    window = smoothing([max(len(group.steps) for group in task.groups.values()) for task in tasks], options)
    styles = {WINNER: _winner(options), "Not cut": distinct_styles(2)[1] | {"linewidth": 1.1}, "Cut": _CUT}
    for race in search.races:
        decided = race.decisions
        for key, runs in race.candidates.items():
            role = WINNER if key == decided.winner else "Cut" if key in decided.cut_at else "Not cut"
            entries[role] = styles[role]
            for task, group in search.groups_of(runs).items():
                style = styles[role] | {"zorder": 5 - list(styles).index(role)}
                draw_mean(
                    panels[task], group, group.curves(RETURN), style, window, options, band=role == WINNER
                )
    for axis in axes:
        canvas.count_steps(axis)
    note = "Each candidate's mean over its seeds" + f", as a running mean of {window} evaluations" * (
        window > 1
    )
    note += f". Band: {canvas.BAND_NAMES[options.band]}." if WINNER in entries else "."
    if any(run.state == "diverged" for run in search.raced.runs):
        note += " Crosses: a seed diverged."
    legend = {role: style | {"markevery": None} for role, style in styles.items() if role in entries}
    caption = (
        "A cut candidate's curve ends where it was cut. These seeds picked the winner, so they flatter it."
    )
    return Picture(
        "race", "The candidates' curves", caption + canvas.finish(figure, legend, note, options), figure
    )


def draw_scores(search: Search, options: Options) -> Iterator[Picture]:
    """A figure for each searched setting, with every score that each candidate was given."""
    races = [in_simulator_steps(race) for race in search.races if race.decisions.rounds]
    varied = {race.key: _searched(race) for race in races}
    steps = sorted({each.step for race in races for each in race.decisions.rounds})
    shades = dict(zip(steps, colormaps[rcParams["image.cmap"]](np.linspace(0.9, 0, len(steps))), strict=True))
    for name in sorted(set().union(*varied.values())):
        shown = [race for race in races if name in varied[race.key]]
        figure, axes = canvas.panels(
            [redact(title(race)) for race in shown], name, "Return, as ranked", options
        )
        for axis, race in zip(axes, shown, strict=True):
            _draw_scores(axis, race, name, shades)
        point = {"marker": "o", "linestyle": "none", "markersize": 5}
        entries = {EngFormatter(sep="")(step): point | {"color": shade} for step, shade in shades.items()}
        note = (
            f"Colour: the {step_word(search.raced.runs)} of the ranking. A line joins one candidate's scores."
        )
        note += " Star: the winner." * any(race.decisions.winner for race in shown)
        caption = SCORE_NOTE + canvas.finish(figure, entries, note, options)
        yield Picture(re.sub(r"\W", "_", f"score_by_{name}"), f"Return against {name}", caption, figure)


def draw_gains(search: Search, options: Options) -> Picture | None:
    """Each race's gain and interval, after each batch of fresh seeds."""
    if not (races := [race for race in search.races if race.decisions.looks]):
        return None
    titles = [redact(title(race)) for race in races]
    figure, axes = canvas.panels(titles, "Fresh seeds", "Gain in return", options)
    for axis, race in zip(axes, races, strict=True):
        looks = race.decisions.looks
        for seen in looks:
            final = race.decisions.done and seen is looks[-1]
            colour, reach = (_winner(options) if final else _CUT)["color"], seen.high - seen.gain
            axis.errorbar(len(seen.winner), seen.gain, reach, fmt="o", color=colour, capsize=4)
        axis.axhline(0, color=rcParams["text.color"], linewidth=0.8)
        seeds = [len(seen.winner) for seen in looks]
        axis.set(xticks=seeds, xlim=(0, seeds[-1] + seeds[0]))
    note = "95% intervals, which hold together."
    if any(len(race.decisions.looks) > race.decisions.done for race in races):
        note += " Grey: before the last batch of seeds."
    caption = "Seeds are added until the interval excludes zero, or `confirm_seeds` is reached."
    return Picture(
        "gain", "The gain on fresh seeds", caption + canvas.finish(figure, {}, note, options), figure
    )


def _winner(options: Options) -> Style:
    return {"color": options.colors.get(WINNER, distinct_styles(1)[0]["color"]), "linewidth": 2}


def _searched(race: Race) -> set[str]:
    """The settings in which the race's candidates differ."""
    settings = [runs[0].settings for runs in race.candidates.values()]
    names = {name for each in settings for name in without_task(each)} - {"revision"}
    return {
        name for name in names if len({repr(value_of(each, name)) for each in settings} - {"Ellipsis"}) > 1
    }


def _draw_scores(axis: Axes, race: Race, name: str, shades: dict[int, Any]) -> None:
    """A candidate that lacks the setting is left out, as one with no operator lacks an expectile."""
    values = {key: value_of(runs[0].settings, name) for key, runs in race.candidates.items()}
    x = {key: value for key, value in values.items() if value is not ...}
    if all(map(is_number, x.values())):
        # Drawn values are not round, so they would make poor ticks.
        if min(x.values()) > 0 and max(x.values()) >= 10 * min(x.values()):
            axis.set_xscale("log")
            axis.xaxis.set_major_locator(
                LogLocator(subs=[1, 3] if max(x.values()) < 100 * min(x.values()) else [1])
            )
            axis.xaxis.set_major_formatter("{x:g}")
            axis.xaxis.set_minor_formatter("")
    else:
        kinds = list(dict.fromkeys(spelled(name, value) for value in x.values()))
        axis.set_xticks(range(len(kinds)), kinds)
        # Candidates of one kind stand side by side.
        offsets = np.linspace(-0.2, 0.2, len(x))
        x = {key: kinds.index(spelled(name, x[key])) + offset for key, offset in zip(x, offsets, strict=True)}
    for key, place in x.items():
        scores = {each.step: fmean(each.scores[key]) for each in race.decisions.rounds if key in each.scores}
        axis.vlines(place, min(scores.values()), max(scores.values()), "#c8c8c8", linewidth=0.8)
        axis.scatter([place] * len(scores), list(scores.values()), 16, [shades[s] for s in scores], zorder=3)
        if key == race.decisions.winner:
            axis.scatter(place, scores[max(scores)], 150, [shades[max(scores)]], marker="*", zorder=4)
