"""A race from its start to its verdict. It is a function of the runs' results, whenever those arrived."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple

from viac_ray.metrics import FINAL_EVALUATIONS
from viac_ray.runs import FREE_FORM, Run, Settings, digest, is_users_code, operator_settings, resolve
from viac_ray.search.confirmation import level_of_each_look, look, looks_at
from viac_ray.search.cuts import rank, ranking_steps, score
from viac_ray.search.races import Decisions, Race, without_task

Returns = Mapping[int, float]  # These are a run's evaluations, by step.


class Result(NamedTuple):
    returns: Returns
    diverged: bool = False


# It gives each run's result up to its `steps`, or None for a run that must first be trained.
Results = Callable[[Sequence[Run]], Sequence[Result | None]]


class _Untrained(Exception):
    def __init__(self, runs: list[Run]) -> None:
        self.runs = runs


def follow(race: Race, search: Mapping[str, Any], races: int, results: Results) -> tuple[Race, list[Run]]:
    """Decides all that the results allow. Returns the race, and the runs that its next decision waits for.

    `races` is how many the search has, since they share one error rate.
    """
    course = _Course(replace(race, decisions=Decisions()), results)
    try:
        course.run_rounds()
        if search["confirm_seeds"]:
            course.confirm(search, races)
    except _Untrained as waiting:
        return course.race, waiting.runs
    course.decide(done=True)
    return course.race, []


class _Course:
    def __init__(self, race: Race, results: Results) -> None:
        self.race, self._results = race, results

    def decide(self, **decided: Any) -> None:
        self.race = replace(self.race, decisions=replace(self.race.decisions, **decided))

    def run_rounds(self) -> None:
        steps, left = self.race.steps, self.race.candidates
        for step in ranking_steps(steps, self.race.example.settings["eval_every"]):
            if len(left) > 1 or step == steps:
                runs = {key: [replace(run, steps=step) for run in own] for key, own in left.items()}
                ranked = rank(dict(zip(runs, self._by_seed(runs.values(), score), strict=True)), step, steps)
                self.decide(rounds=[*self.race.decisions.rounds, ranked])
                left = {key: own for key, own in left.items() if key not in ranked.cut}
        self.decide(winner=next(iter(ranked.scores)))

    def confirm(self, search: Mapping[str, Any], races: int) -> None:
        winner = self.race.settings_of(self.race.decisions.winner or "")
        names = searched(self.race, search, winner[0]["algorithm"])
        baseline = [baseline_of(each, names) for each in winner]
        self.decide(baseline=list(map(without_task, baseline)))
        looks = looks_at(search["confirm_seeds"])
        for seeds in looks if digest(baseline) != digest(winner) else ():
            self.decide(fresh_seeds=seeds)
            ours, theirs = self._by_seed(self.race.fresh_runs(), final_return)
            seen = look(ours, theirs, level_of_each_look(looks, races))
            self.decide(looks=[*self.race.decisions.looks, seen])
            if seen.is_clear:
                return

    def _by_seed(self, groups: Iterable[list[Run]], summary: Callable[[Returns], float]) -> list[list[float]]:
        """For each group, a value for each seed, which is its mean over the race's tasks."""
        groups = list(groups)
        runs = [run for group in groups for run in group]
        found = {run.id: each for run, each in zip(runs, self._results(runs), strict=True) if each}
        if len(found) < len(runs):
            raise _Untrained([run for run in runs if run.id not in found])
        diverged = [id for id, each in found.items() if each.diverged]
        self.decide(diverged=list(dict.fromkeys([*self.race.decisions.diverged, *diverged])))
        # Leaving a diverged seed out would favour the settings that diverge.
        lowest = min((value for each in found.values() for value in each.returns.values()), default=0)

        def by_seed(group: list[Run]) -> list[float]:
            values = defaultdict(list)
            for run in group:
                values[run.seed].append(lowest if found[run.id].diverged else summary(found[run.id].returns))
            return [fmean(values[seed]) for seed in sorted(values)]

        return list(map(by_seed, groups))


def final_return(returns: Returns) -> float:
    return fmean(list(returns.values())[-FINAL_EVALUATIONS:])


def searched(race: Race, search: Mapping[str, Any], algorithm: str) -> set[str]:
    """The settings that have a range, or in which this algorithm's candidates differ."""
    own = [
        runs[0].settings for runs in race.candidates.values() if runs[0].settings["algorithm"] == algorithm
    ]
    names = {name for settings in own for name in without_task(settings)} - {"revision"}
    return {*search["ranges"], *(name for name in names if len({repr(each.get(name)) for each in own}) > 1)}


def baseline_of(winner: Settings, searched: Iterable[str]) -> Settings:
    """The winner's task and algorithm with no operator, and with defaults for whatever was searched."""
    dropped = {"operator", *operator_settings(winner["operator"]).model_fields, *searched}
    if "critics" in dropped:  # The default number of critics may be too few for the winner's draw from them.
        dropped.add("target_critics")
    kept = {name: value for name, value in winner.items() if name not in dropped}
    # A revision renews only runs that have code or files of the user's.
    if not (any(map(is_users_code, kept.values())) or kept.keys() & set(FREE_FORM)):
        kept.pop("revision", None)
    return resolve(kept)[0]
