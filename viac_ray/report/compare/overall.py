"""The variants and tasks that can be compared as a whole, with their returns on one scale."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from viac_ray.report.compare.study import Study, Task
from viac_ray.report.compare.variants import Variant, is_plain_dm_control
from viac_ray.report.stats import aggregates
from viac_ray.report.stats.intervals import Estimate, Gain, gain
from viac_ray.storage.results import Curves

DM_CONTROL_MAXIMUM = 1000.0
THRESHOLDS = np.linspace(0, 1, 51)


@dataclass(frozen=True)
class Overall:
    """Every one of `variants` has runs on every one of `tasks`."""

    tasks: list[Task]
    variants: list[Variant]

    @property
    def has_natural_scale(self) -> bool:
        return all(is_plain_dm_control(task.name) for task in self.tasks)

    @property
    def scale(self) -> str:
        if self.has_natural_scale:
            return "A run's score is its final return divided by 1,000, the most that dm_control gives."
        return (
            "A run's score is its final return, scaled so that each task's worst run is 0 and its best is 1."
        )

    @property
    def steps(self) -> str:
        """The step at which the tasks are compared, or the range of them."""
        first, last = min(task.step for task in self.tasks), max(task.step for task in self.tasks)
        return f"{first:,}" if first == last else f"{first:,} to {last:,}"

    @property
    def runs(self) -> list[Curves]:
        return [run for task in self.tasks for run in task.runs]

    @cached_property
    def scores(self) -> dict[Variant, list[np.ndarray]]:
        """Each variant's seeds on each task."""
        ranges = [self._range(task) for task in self.tasks]
        return {
            v: [(t.groups[v].returns - low) / span for t, (low, span) in zip(self.tasks, ranges, strict=True)]
            for v in self.variants
        }

    @cached_property
    def baselines(self) -> dict[Variant, Variant]:
        """For the variants that have the same one on every task."""
        first = self.tasks[0].baselines
        return {
            v: first[v]
            for v in self.variants
            if first.get(v) in self.variants and all(t.baselines.get(v) == first[v] for t in self.tasks)
        }

    @cached_property
    def gains(self) -> dict[Variant, Gain]:
        return {
            v: gain(self.scores[v], self.scores[b], len(self.baselines)) for v, b in self.baselines.items()
        }

    @cached_property
    def interquartile_means(self) -> dict[Variant, Estimate]:
        return {v: aggregates.with_interval(aggregates.interquartile_mean, s) for v, s in self.scores.items()}

    @cached_property
    def improvement_probabilities(self) -> dict[Variant, Estimate]:
        statistic = aggregates.probability_of_improvement
        return {
            v: _as_share(aggregates.with_interval(statistic, self.scores[v] + self.scores[b]))
            for v, b in self.baselines.items()
        }

    def mean_score(self, variant: Variant) -> float:
        return float(np.mean([task.mean() for task in self.scores[variant]]))

    def profile(self, variant: Variant) -> Estimate:
        statistic = partial(aggregates.performance_profile, thresholds=THRESHOLDS)
        return _as_share(aggregates.with_interval(statistic, self.scores[variant]))

    def _range(self, task: Task) -> tuple[float, float]:
        if self.has_natural_scale:
            return 0.0, DM_CONTROL_MAXIMUM
        returns = np.concatenate([task.groups[variant].returns for variant in self.variants])
        return returns.min(), np.ptp(returns) or 1.0


def compare_overall(study: Study) -> Overall | None:
    """The largest full block of two or more tasks, preferring one in which something is compared."""
    blocks = []
    for variant in study.variants:
        tasks = [task for task in study.tasks if variant in task.groups]
        if len(tasks) > 1:
            blocks.append(Overall(tasks, [v for v in study.variants if all(v in t.groups for t in tasks)]))
    return max(blocks, key=lambda b: (len(b.variants) > 1, len(b.tasks) * len(b.variants)), default=None)


def _as_share(estimate: Estimate) -> Estimate:
    return Estimate(*np.clip(estimate, 0, 1))
