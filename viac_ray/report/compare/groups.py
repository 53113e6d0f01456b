"""The seeds of one variant on one task, lined up on the steps that they share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from viac_ray import metrics
from viac_ray.report.compare.variants import Variant
from viac_ray.runs import value_of
from viac_ray.storage.results import Curves

RETURN, BIAS, TARGET_GAP = metrics.RETURN_MEAN, metrics.BIAS_MEAN, metrics.TARGET_GAP
SHORT_NAMES = {RETURN: "return", BIAS: "bias", TARGET_GAP: "target_gap"}


def repeat_of(run: Curves) -> int:
    """The simulator's steps in each of the steps that a run's settings, budget and commits count."""
    return value_of(run.run.settings, "action_repeat")


def step_word(runs: Iterable[Curves]) -> str:
    """What a report calls its steps."""
    return "simulator step" if any(repeat_of(run) > 1 for run in runs) else "step"


def evaluated_steps(run: Curves) -> np.ndarray:
    return run.series(RETURN)[0]


def last_evaluation(run: Curves) -> int:
    """The step of the run's last evaluation, or -1 if there is none."""
    return int(evaluated_steps(run).max(initial=-1))


def shared_steps(runs: Sequence[Curves]) -> np.ndarray:
    """The evaluations that all of the runs made. Diverged ones have no say, unless all diverged."""
    if live := [evaluated_steps(run) for run in runs if run.state != "diverged"]:
        return reduce(np.intersect1d, live)
    return reduce(np.union1d, map(evaluated_steps, runs))


def values_at(run: Curves, metric: str, steps: np.ndarray) -> np.ndarray:
    """NaN where the run has no value. After its last row, a diverged run keeps its last value."""
    own_steps, values = run.series(metric)
    if not len(values):
        return np.full(len(steps), np.nan)
    before = np.searchsorted(own_steps, steps, side="right") - 1
    known = own_steps[before] == steps
    if run.state == "diverged":
        known |= before >= 0
    return np.where(known, values[before], np.nan)


def seed_range(groups: Sequence["Group"], dash: str) -> str:
    """How many seeds the groups have, as `5` or `3-5`."""
    counts = [len(group.runs) for group in groups]
    return dash.join(map(str, sorted({min(counts), max(counts)})))


@dataclass(frozen=True, eq=False)
class Group:
    variant: Variant
    runs: list[Curves]
    # Every group on a task is scored on these. They are empty for a group that is drawn but not compared.
    task_steps: np.ndarray
    label: str | None = None  # This is the label that the sweep file gave its runs.

    @property
    def final_steps(self) -> np.ndarray:
        return self.task_steps[-metrics.FINAL_EVALUATIONS :]

    @cached_property
    def steps(self) -> np.ndarray:
        """Its curves go as far as all of its seeds have, so that none drops out along the way."""
        return np.union1d(shared_steps(self.runs), self.task_steps)

    @cached_property
    def diverged(self) -> list[Curves]:
        """The seeds whose final score is carried over from an earlier step."""
        return [run for run in self.runs if last_evaluation(run) < self.task_steps.max(initial=0)]

    @cached_property
    def returns(self) -> np.ndarray:
        return self.final(RETURN)

    def curves(self, metric: str) -> np.ndarray:
        """The metric's values, `[seed, step]`."""
        return np.array([values_at(run, metric, self.steps) for run in self.runs])

    def final(self, metric: str) -> np.ndarray:
        """Each seed's mean over the final evaluations; NaN if it logged the metric at none of them."""
        values = np.array([values_at(run, metric, self.final_steps) for run in self.runs])
        return np.ma.masked_invalid(values).mean(axis=1).filled(np.nan)
