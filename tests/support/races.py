"""Races on made-up returns, with no storage and no training."""

from viac_ray.search.course import Result, follow
from viac_ray.search.races import SEARCH, races_of
from viac_ray.sweep.plan.plan import read_launch

STEPS = range(0, 101, 10)


def races(**sweep):
    """The races of a sweep of 100 steps, and its search's settings."""
    given = {"name": "s", "env": "x", "steps": 100, "eval_every": 10, "seeds": 3, SEARCH: {}} | sweep
    launch = read_launch(given)
    return races_of(launch.runs, launch.search), launch.search


def decided(race, search, curve, races=1):
    """The race at its end. `curve(run)` gives a return for each of `STEPS`, or fewer if the run diverges."""
    curves = {}

    def result(run):
        if run.id not in curves:
            curves[run.id] = dict(zip(STEPS, curve(run), strict=False))
        returns = {step: value for step, value in curves[run.id].items() if step <= run.steps}
        return Result(returns, run.steps not in returns)

    return follow(race, search, races, lambda runs: list(map(result, runs)))[0]
