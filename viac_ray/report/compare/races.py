"""A search's runs, sorted into its races and their confirmations. The two are never pooled."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from viac_ray.report.compare.groups import Group
from viac_ray.report.compare.sources import Sources
from viac_ray.report.compare.study import Study, Task, plan_study
from viac_ray.runs import Run, value_of
from viac_ray.search.races import FRESH_SEEDS, Race
from viac_ray.search.summary import title

WINNER, BASELINE = "Winner", "Baseline"


@dataclass(frozen=True)
class Search:
    """Its studies serve to draw curves. Every verdict and interval is one that the search itself stored."""

    sources: Sources
    order: Sequence[str] = ()  # Tasks with these names come first.

    @cached_property
    def races(self) -> list[Race]:
        places = {name: place for place, name in enumerate(self.order)}
        return sorted(
            self.sources.races, key=lambda race: (places.get(title(race), len(places)), title(race))
        )

    @cached_property
    def raced(self) -> Study:
        own = self.sources.only(lambda run: run.seed not in FRESH_SEEDS)
        return _to_the_end(plan_study(replace(own, outside={})))

    @cached_property
    def confirmed(self) -> Study:
        """The runs on fresh seeds, labelled as the `WINNER` and the `BASELINE` of their task."""
        arms = (
            pair for race in self.races for pair in zip((WINNER, BASELINE), race.fresh_runs(), strict=True)
        )
        labels = {run.id: label for label, runs in arms for run in runs}
        if not labels:
            return Study([], [], None, {})
        own = replace(self.sources, labels=labels).only(lambda run: run.id in labels)
        return _to_the_end(plan_study(own, [f"label={BASELINE}"]))

    @property
    def whole(self) -> Study:
        """Every run, for the notes on how they were made."""
        return Study(self.sources.runs, [*self.raced.tasks, *self.confirmed.tasks], None, {})

    def groups_of(self, runs: Iterable[Run]) -> dict[Task, Group]:
        """A candidate's seeds, on each task where some have been evaluated."""
        return dict(self._places[run.id] for run in runs if run.id in self._places)

    @cached_property
    def _places(self) -> dict[str, tuple[Task, Group]]:
        groups = ((task, group) for task in self.raced.tasks for group in task.groups.values())
        return {each.run.id: (task, group) for task, group in groups for each in group.runs}


def in_simulator_steps(race: Race) -> Race:
    """The race with its rankings' steps as a report counts them, unless its tasks differ in their repeat."""
    repeat, *others = {value_of(run.settings, "action_repeat") for run in race.runs}
    rounds = [replace(each, step=each.step * repeat) for each in race.decisions.rounds]
    return race if others else replace(race, decisions=replace(race.decisions, rounds=rounds))


def _to_the_end(study: Study) -> Study:
    """Nothing is compared at a step that a task's runs share, so each run counts as far as it has got."""
    return replace(study, tasks=[replace(task, step=sys.maxsize) for task in study.tasks])
