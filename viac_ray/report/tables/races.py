"""A search's verdict, its ranking, and its winners as sweep files."""

from collections import Counter
from statistics import fmean
from typing import Any

from viac_ray.redact import redact
from viac_ray.report.compare.races import Search, in_simulator_steps
from viac_ray.report.tables.caveats import unused_outside
from viac_ray.report.tables.table import (
    Listing,
    Record,
    Table,
    formatted,
    interval,
    numbered,
    text,
    with_error,
)
from viac_ray.runs import spelled, value_of
from viac_ray.search import summary
from viac_ray.search.cuts import SCORED_SHARE
from viac_ray.search.races import Race

SCORE_NOTE = (
    f"A score is the mean return over the seeds, in the last {SCORED_SHARE:.0%} of the steps so far. "
    "Only scores at one step can be compared, and the best of them is ahead partly by luck."
)


def headline(races: list[Race]) -> str:
    if len(races) == 1:
        return redact(summary.standing(in_simulator_steps(races[0])))
    counts = "; ".join(f"{each} in {count}" for each, count in Counter(map(_outcome, races)).most_common())
    judged = ", each judged on fresh seeds alone" * any(race.decisions.baseline for race in races)
    return f"Of {len(races):,} races{judged}: {counts}."


def cautions(search: Search) -> list[str]:
    notes, races = [], search.races
    improved = [r for r in races if any(run.settings["operator"] != "none" for run in r.fresh_runs()[0])]
    if untuned := ", ".join(sorted({f"`{name}`" for race in improved for name in _untuned(race)})):
        notes.append(f"The baseline was not tuned in {untuned}, so a gain over it may not be the operator's.")
    return notes + unused_outside(search.confirmed, search.sources)


def verdict_table(search: Search) -> Table:
    def record(race: Race) -> Record:
        decided, baseline = race.decisions, race.fresh_runs()[1]
        cells: Record = {
            "task": redact(summary.title(race)),
            "winner": decided.winner and summary.names(race)[decided.winner],
            "baseline": _baseline_name(race) if baseline else None,
            "verdict": _outcome(race).capitalize() + ".",
        }
        for seen in decided.looks[-1:] if decided.done else []:
            cells |= {"fresh_seeds": len(seen.winner), "gain": seen.gain}
            cells |= {"gain_low": seen.low, "gain_high": seen.high}
            cells |= {"winner_return": fmean(seen.winner), "baseline_return": fmean(seen.baseline)}
        return cells | {
            "diverged": sum(run.id in decided.diverged for arm in race.fresh_runs() for run in arm)
        }

    return Table(
        "verdict",
        "Each winner against its baseline",
        "The returns are means of the last five evaluations, on seeds that the race never saw, so picking "
        "the winner does not inflate its gain. The 95% intervals hold together, over all races and all "
        "batches of seeds. A diverged seed counts with the lowest return seen.",
        list(map(record, search.races)),
        {
            "Task": text("task"),
            "Winner": text("winner"),
            "Baseline": text("baseline"),
            "Fresh seeds": formatted("fresh_seeds", ","),
            "Diverged": formatted("diverged", ","),
            "Winner's return": with_error("winner_return"),
            "Baseline's return": with_error("baseline_return"),
            "Gain": with_error("gain", "+"),
            "95% interval": interval("gain"),
            "Verdict": text("verdict"),
        },
    )


def ranking_table(search: Search) -> Table:
    shown = ("task", "rank", "name", "state", "step", "score", "diverged")
    rows = [row for race in search.races for row in summary.ranking(in_simulator_steps(race))]
    return Table(
        "ranking",
        "Every candidate",
        f"A candidate's step is where it was last ranked, and a cut one was trained no further. {SCORE_NOTE}",
        [{key: row[key] for key in shown} | {"task": redact(row["task"])} for row in rows],
        {
            "Task": text("task"),
            "Rank": formatted("rank", ",.0f"),
            "Candidate": text("name"),
            "State": text("state"),
            "Step": formatted("step", ",.0f"),
            "Score": with_error("score"),
            "Diverged": formatted("diverged", ","),
        },
    )


def winner_files(search: Search) -> list[Listing]:
    return [
        Listing(f"winner{suffix}", f"The winner on {redact(summary.title(race))}", summary.winner_file(race))
        for suffix, race in numbered(search.races).items()
        if race.decisions.winner
    ]


def _outcome(race: Race) -> str:
    decided = race.decisions
    if not decided.done:
        return "held up by a run that cannot finish" if decided.held_up_by else "not decided yet"
    if not decided.looks:
        return "the baseline won" if decided.baseline else "not tested on fresh seeds"
    seen = decided.looks[-1]
    return "a gain" if seen.low > 0 else "a loss" if seen.high < 0 else "no clear gain"


def _untuned(race: Race) -> dict[str, Any]:
    """The defaults that the baseline has in place of the winner's own values."""
    winner, baseline = (arm[0].settings for arm in race.fresh_runs())
    values = {
        name: value_of(baseline, name) for name in winner | baseline if name not in ("operator", "revision")
    }
    return {name: value for name, value in values.items() if value not in (..., value_of(winner, name))}


def _baseline_name(race: Race) -> str:
    words = (f"{name}={spelled(name, value)}" for name, value in _untuned(race).items())
    return " ".join([race.decisions.baseline[0]["algorithm"], *words])
