"""A search's races, followed as far as the results in storage allow. Nothing here writes."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace

from viac_ray.metrics import RETURN_MEAN
from viac_ray.runs import Run
from viac_ray.search.course import Result, baseline_of, follow, searched
from viac_ray.search.races import FRESH_SEEDS, Race, without_task
from viac_ray.storage.files import Damaged
from viac_ray.storage.run_folder import Commit
from viac_ray.storage.sweep_folder import Launch, SweepFolder


class Racing:
    """It reads a run's results once, so tell it to `forget` a run that has gone on."""

    def __init__(self, sweep: SweepFolder, launch: Launch) -> None:
        self._sweep, self._launch = sweep, launch
        self.races = {race.key: race for race in launch.races()}
        self._stored: dict[str, tuple[Commit, dict[int, float]]] = {}

    @property
    def launch(self) -> Launch:
        return self._launch.decided({key: asdict(race.decisions) for key, race in self.races.items()})

    def follow(self, key: str | None = None) -> list[Run]:
        """Decides what it can in this race, or in all. Returns the runs that the next decisions wait for."""
        wanted = []
        for each in [key] if key else self.races:
            self.races[each], runs = follow(
                self.races[each], self._launch.search, len(self.races), self._read
            )
            wanted += runs
        return wanted

    def hold_up(self, key: str, failed: Iterable[Run]) -> None:
        race = self.races[key]
        decisions = replace(race.decisions, held_up_by=[run.id for run in failed])
        self.races[key] = replace(race, decisions=decisions)

    def forget(self, ids: Iterable[str]) -> None:
        for id in ids:
            self._stored.pop(id, None)

    def extremes(self) -> tuple[list[Run], list[Run]]:
        """The runs that are still to train if the results settle things at once, and if they never do."""
        least, most = (
            [run for race in self.races.values() for run in self._imagine(race, decisive=decisive)]
            for decisive in (True, False)
        )
        return least, most

    def _imagine(self, race: Race, *, decisive: bool) -> Iterable[Run]:
        """One candidate is far ahead all the way, or else all are level until one wins at the very end."""
        search, asked = self._launch.search, dict[str, Run]()
        left = [runs[0].settings for key, runs in race.candidates.items() if key not in race.decisions.cut_at]
        names = {name: searched(race, search, name) for name in {each["algorithm"] for each in left}}
        # A baseline is the cheapest winner, since it needs no confirmation.
        fitting = (each for each in left if (each == baseline_of(each, names[each["algorithm"]])) == decisive)
        best = without_task(next(fitting, left[0]))

        def results(runs: Sequence[Run]) -> Sequence[Result | None]:
            stored = self._read(runs)
            asked.update({run.id: run for run, each in zip(runs, stored, strict=True) if each is None})
            if not asked:
                return stored
            if runs[0].seed in FRESH_SEEDS:  # The winner's runs come first.
                return [Result({1: decisive and index < len(runs) / 2}) for index in range(len(runs))]
            shows = decisive or runs[0].steps == race.steps
            return [Result({1: shows and without_task(run.settings) == best}) for run in runs]

        follow(race, search, len(self.races), results)
        return asked.values()

    def _read(self, runs: Sequence[Run]) -> list[Result | None]:
        self._stored.update(
            self._sweep.map(self._history, [run for run in runs if run.id not in self._stored])
        )
        return [_result(run, *self._stored[run.id]) for run in runs]

    def _history(self, run: Run) -> tuple[str, tuple[Commit, dict[int, float]]]:
        try:
            commit, rows = self._sweep.run(run).history()
        except Damaged:  # The launch will report it, as a run that has failed.
            commit, rows = Commit(), []
        return run.id, (commit, {row["step"]: row["metrics"][RETURN_MEAN] for row in rows})


def _result(run: Run, commit: Commit, returns: dict[int, float]) -> Result | None:
    """What became of the run beyond its `steps` does not count."""
    steps = run.steps or 0
    if not (commit.has_finished(steps) or commit.state == "diverged"):
        return None
    last = steps - steps % run.settings["eval_every"]
    return Result({step: value for step, value in returns.items() if step <= steps}, last not in returns)
