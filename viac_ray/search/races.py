"""What a search's races are, and what they have decided. Reading a sweep needs this, so it imports little."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from viac_ray.runs import Run, Settings, digest
from viac_ray.settings import TASK_SETTINGS

SEARCH = "search"  # This option of a launch holds the search's settings, its `steps` and its `ranges`.
DECIDED = "decided"  # In place of a run's id, this tells the publisher that the launch's runs have changed.
# Confirmations train on these seeds and races may not, so that a race can gain seeds without meeting them.
FRESH_SEEDS = range(1_000_000, 1_001_000)


class CutRun(Run):
    """A run that its race has cut. Its `steps` is where it was cut."""


@dataclass(frozen=True)
class Round:
    """One ranking. `scores` has a value for each seed of each candidate that was still in, the best first."""

    step: int
    scores: dict[str, list[float]]
    cut: list[str]


@dataclass(frozen=True)
class Look:
    """One comparison on fresh seeds: each seed's final return, and the interval of the winner's gain."""

    winner: list[float]
    baseline: list[float]
    gain: float
    low: float
    high: float

    @property
    def is_clear(self) -> bool:
        return self.low > 0 or self.high < 0


@dataclass(frozen=True)
class Decisions:
    """All that one race has decided. It names no task, since a task's settings may hold secrets."""

    rounds: list[Round] = field(default_factory=list)
    winner: str | None = None
    baseline: list[Settings] = field(default_factory=list)  # There is one for each task, without the task.
    fresh_seeds: int = 0  # The winner and the baseline have been asked to train on this many.
    looks: list[Look] = field(default_factory=list)
    diverged: list[str] = field(default_factory=list)  # These runs counted with the lowest return.
    held_up_by: list[str] = field(default_factory=list)  # Nothing can be decided until these runs succeed.
    done: bool = False

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Decisions":
        rounds, looks = (
            [Round(**each) for each in record["rounds"]],
            [Look(**each) for each in record["looks"]],
        )
        return replace(cls(**record), rounds=rounds, looks=looks)

    @property
    def cut_at(self) -> dict[str, int]:
        return {candidate: each.step for each in self.rounds for candidate in each.cut}


@dataclass(frozen=True)
class Race:
    """The candidates of one task, or of all tasks together. Each has its runs at the full `steps`."""

    key: str
    candidates: dict[str, list[Run]]
    decisions: Decisions = field(default_factory=Decisions)

    @property
    def example(self) -> Run:
        return next(iter(self.candidates.values()))[0]

    @property
    def steps(self) -> int:
        return self.example.steps or 0

    def settings_of(self, candidate: str) -> list[Settings]:
        """The candidate's settings on each of the race's tasks."""
        by_task = {digest(task_of(run.settings)): run.settings for run in self.candidates[candidate]}
        return [by_task[key] for key in sorted(by_task)]

    def fresh_runs(self) -> tuple[list[Run], list[Run]]:
        """The runs of the confirmation so far: the winner's, and the baseline's."""
        decided = self.decisions
        if not (decided.winner and decided.fresh_seeds):
            return [], []
        winner = self.settings_of(decided.winner)
        baseline = [task_of(own) | other for own, other in zip(winner, decided.baseline, strict=True)]
        ours, theirs = (
            [
                Run(settings, seed, self.steps)
                for settings in arm
                for seed in FRESH_SEEDS[: decided.fresh_seeds]
            ]
            for arm in (winner, baseline)
        )
        return ours, theirs

    @property
    def runs(self) -> list[Run]:
        """Every run so far, with the cut ones ending where they were cut."""
        cut_at, (winner, baseline) = self.decisions.cut_at, self.fresh_runs()
        raced = (
            CutRun(run.settings, run.seed, cut_at[key]) if key in cut_at else run
            for key, runs in self.candidates.items()
            for run in runs
        )
        return [*raced, *winner, *baseline]


def task_of(settings: Settings) -> Settings:
    return {name: value for name, value in settings.items() if name in TASK_SETTINGS}


def without_task(settings: Settings) -> Settings:
    return {name: value for name, value in settings.items() if name not in TASK_SETTINGS}


def entrants(runs: Iterable[Run], search: Mapping[str, Any]) -> list[Run]:
    """A search's runs as they were before any decision."""
    return [Run(run.settings, run.seed, search["steps"]) for run in runs if run.seed not in FRESH_SEEDS]


def races_of(runs: Sequence[Run], search: Mapping[str, Any], decided: Mapping[str, Any] = {}) -> list[Race]:
    """The races of these runs. `decided` has the records of their decisions, by each race's key."""
    grouped: dict[str, dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in entrants(runs, search):
        # A raised revision may apply to one task and not to another.
        candidate = digest(without_task(run.settings) | {"revision": None})
        grouped[digest(task_of(run.settings) if search["per_task"] else None)][candidate].append(run)
    return [
        Race(key, dict(candidates), Decisions.from_record(decided[key]) if key in decided else Decisions())
        for key, candidates in grouped.items()
    ]
