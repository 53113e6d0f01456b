"""A race in words and rows, for the terminal, Python, MLflow and the report alike. It shows no secret."""

import json
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from viac_ray.redact import without_secrets
from viac_ray.runs import Run, Settings, default_settings, is_users_code, secrets_mark, short_groups, spelled
from viac_ray.search.races import Race, Round, task_of, without_task
from viac_ray.words import plural


def title(race: Race) -> str:
    """The race's task, or how many tasks it has."""
    first, *others = race.settings_of(next(iter(race.candidates)))
    task = without_secrets(task_of(first))
    words = [
        task.pop("env"),
        *(f"{name}={spelled(name, value)}" for name, value in task.items()),
        secrets_mark(first),
    ]
    return plural(1 + len(others), "task") if others else " ".join(filter(None, words))


def names(race: Race) -> dict[str, str]:
    """By candidate, its algorithm and the settings that set it apart from the others."""
    bare = {
        key: Run(without_task(runs[0].settings) | {"env": ""}, 0) for key, runs in race.candidates.items()
    }
    groups = short_groups(bare.values())
    return {key: groups[run.id] for key, run in bare.items()}


def ranking(race: Race) -> list[dict[str, Any]]:
    """A row for each candidate, the best first. One that lasted longer is ahead of one that was cut."""
    decided, named = race.decisions, names(race)
    last: dict[str, Round | None] = {}
    for each in reversed(decided.rounds):
        last |= {key: each for key in each.scores if key not in last}
    last |= {key: None for key in race.candidates if key not in last}
    rows = []
    for place, (key, ranked) in enumerate(last.items(), 1):
        state = "cut" if key in decided.cut_at else "finalist" if decided.winner else "racing"
        row: dict[str, Any] = {
            "task": title(race),
            "rank": ranked and place,
            "name": named[key],
            "state": "winner" if key == decided.winner else state,
            "step": ranked and ranked.step,
            "score": ranked and fmean(ranked.scores[key]),
            "diverged": sum(run.id in decided.diverged for run in race.candidates[key]),
        }
        seen = decided.looks[-1] if decided.looks and key == decided.winner else None
        row |= {name: seen and getattr(seen, name) for name in ("gain", "low", "high")}
        rows.append(row | {"settings": without_secrets(without_task(race.candidates[key][0].settings))})
    return rows


def record(races: Sequence[Race]) -> dict[str, Any]:
    """The `search` object of `viac status --json`."""
    return {
        "done": all(race.decisions.done for race in races),
        "winners": [settings for race in races for settings in winners(race)],
        "verdicts": list(map(standing, races)),
        "ranking": [row for race in races for row in ranking(race)],
    }


def winners(race: Race) -> list[Settings]:
    """The winner's settings on each of the race's tasks. It is empty until there is a winner."""
    winner = race.decisions.winner
    return [without_secrets(each) for each in race.settings_of(winner)] if winner else []


def winner_file(race: Race) -> str:
    """A sweep file that trains the winner."""

    first, *others = won = [
        # In a sweep file a list is an axis, so a value that is itself a list goes inside one.
        {name: [value] if isinstance(value, list) else value for name, value in each.items()}
        for each in winners(race)
    ]
    shared = {name: value for name, value in first.items() if all(e.get(name) == value for e in others)}
    own = [{name: value for name, value in each.items() if name not in shared} for each in won]
    # Only the user's own code knows the defaults of their algorithm.
    usual = {} if is_users_code(algorithm := str(first["algorithm"])) else default_settings(algorithm)
    given = {k: v for k, v in shared.items() if k == "algorithm" or v != usual.get(k, ...)}
    given |= ({"variants": own} if others else {}) | {"steps": race.steps, "seeds": 10}
    return "".join(f"{name}: {json.dumps(value)}\n" for name, value in given.items())


def standing(race: Race) -> str:
    """Where the race stands, or its verdict, in a sentence or two."""
    decided = race.decisions
    said = _verdict(race) if decided.winner else _lead(race)
    if decided.diverged:
        said += f" {plural(len(decided.diverged), 'run')} diverged, and counted with the lowest return seen."
    if decided.held_up_by:
        said += (
            f" Nothing more is decided while {plural(len(decided.held_up_by), 'run')} of it cannot finish."
        )
    return f"{title(race)}: {said}"


def _lead(race: Race) -> str:
    if not (rounds := race.decisions.rounds):
        return f"{plural(len(race.candidates), 'candidate')} to race."
    leader, scores = next(iter(rounds[-1].scores.items()))
    cut = f"{len(race.decisions.cut_at)} of {plural(len(race.candidates), 'candidate')} cut"
    return f"{names(race)[leader]} leads at step {rounds[-1].step:,} with {fmean(scores):,.1f}; {cut}."


def _verdict(race: Race) -> str:
    decided = race.decisions
    won = f"{names(race)[decided.winner or '']} won"
    if not decided.baseline:
        return f"{won}. No fresh seeds have tested it, so its lead may be luck."
    if not decided.fresh_seeds:
        return f"{won}, and is the baseline itself."
    if not decided.done:
        return f"{won}, and now faces the baseline on {decided.fresh_seeds} fresh seeds."
    seen = decided.looks[-1]
    found = "a gain over" if seen.low > 0 else "a loss to" if seen.high < 0 else "no clear gain over"
    interval = f"{seen.gain:+,.1f}, 95% interval {seen.low:+,.1f} to {seen.high:+,.1f}"
    return f"{won}. {decided.fresh_seeds} fresh seeds show {found} the baseline: {interval}."
