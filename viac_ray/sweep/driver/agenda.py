"""Which runs to train next: all at once in a plain sweep, and in a search as each race decides."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import compress

from viac_ray.runs import Run
from viac_ray.search.summary import standing
from viac_ray.storage.files import Damaged
from viac_ray.storage.lease import check_held
from viac_ray.storage.run_folder import SETTLED
from viac_ray.storage.run_writer import RunWriter
from viac_ray.storage.sweep_folder import Launch, Standing
from viac_ray.sweep.driver.stopping import Stop
from viac_ray.sweep.plan.neighbours import Neighbours, describe_offers
from viac_ray.sweep.plan.packing import Waiting
from viac_ray.sweep.plan.plan import Plan
from viac_ray.sweep.plan.racing import Racing

PARALLEL_COPIES = 4  # Each holds one replay file in memory.


class Agenda:
    """Use it while holding the sweep's lease. `on_decision` is given the runs of a race that has moved on."""

    def __init__(self, plan: Plan, number: int, stop: Stop, say: Callable[[str], None]) -> None:
        self._plan, self._sweep, self._number, self._stop, self._say = plan, plan.sweep, number, stop, say
        self._racing = Racing(plan.sweep, plan.launch)
        self._neighbours = Neighbours(plan.sweep, plan.code)
        self._awaited: dict[str, set[str]] = {}  # By race, the runs that are out to be trained.
        self._asked: set[tuple[str, int | None]] = (
            set()
        )  # Each is a run's id, and a budget that it was given.
        self._race_of: dict[str, str] = {}
        self.on_decision: Callable[[Launch, list[Run]], None] = lambda *_: None

    @property
    def launch(self) -> Launch:
        return self._racing.launch

    def begin(self) -> list[Waiting]:
        """It reads storage afresh, since the last holder may have gone on while we planned."""
        if not self._racing.races:
            return self._prepare(self._plan.launch.runs)
        return [each for key in self._racing.races for each in self._advance(key)]

    def after(self, id: str) -> list[Waiting]:
        """The runs to train now that this one has ended."""
        if (key := self._race_of.pop(id, None)) is None:
            return []
        self._racing.forget([id])
        self._awaited[key].remove(id)
        return [] if self._awaited[key] else self._advance(key)

    def _advance(self, key: str) -> list[Waiting]:
        racing, before, waiting = self._racing, self._racing.races[key], list[Waiting]()
        while not waiting and (wanted := racing.follow(key)) and not self._stop.requested:
            # A run that is wanted again has failed. Deciding without it could favour the settings that fail.
            if failed := [run for run in wanted if (run.id, run.steps) in self._asked]:
                racing.hold_up(key, failed)
                break
            self._asked |= {(run.id, run.steps) for run in wanted}
            waiting = self._prepare(wanted)
            racing.forget(run.id for run in wanted)
        self._awaited[key] = {each.run.id for each in waiting}
        self._race_of |= dict.fromkeys(self._awaited[key], key)
        check_held(self._sweep.lease, self._number)
        launch, race = racing.launch, racing.races[key]
        self._sweep.save_decisions(self._number, launch.decisions)
        self.on_decision(launch, race.runs)
        if race.decisions != before.decisions:
            self._say(standing(race))
        return waiting

    def _prepare(self, runs: Sequence[Run]) -> list[Waiting]:
        """Reopens damaged runs and takes over what other sweeps have. Returns what is left to train."""
        standings = self._sweep.standings(list(compress(runs, self._sweep.map(self._is_usable, runs))))
        if self._take_over(standings):
            standings = self._sweep.standings([each.run for each in standings])
        return [Waiting(each.run, each.commit.position) for each in standings if each.state not in SETTLED]

    def _is_usable(self, run: Run) -> bool:
        try:
            writer = RunWriter(self._sweep.run(run))
        except Damaged as damage:
            self._say(f"Run {run.id} failed: {damage}")
            return False
        # A writer starts from the newest commit whose rows are whole, so this reopens a damaged run.
        if writer.commit != writer.run.latest():
            writer.record(state="stopped")
        return True

    def _take_over(self, standings: list[Standing]) -> bool:
        """Each run is copied, so that deleting or pruning its source does it no harm."""
        offers = self._neighbours.offers(standings)

        def take(run: Run) -> None:
            source, commit = offers[run.id]
            # If the other sweep is running, it may have replaced the files. The run then trains here.
            with suppress(Damaged):
                if not self._stop.requested:
                    check_held(self._sweep.lease, self._number)
                    RunWriter(self._sweep.run(run)).adopt(source.run(run), commit)

        for line in describe_offers(offers.values()):
            if line not in self._plan.notes:
                self._say(line)
        self._sweep.folder.map(
            take, [each.run for each in standings if each.run.id in offers], PARALLEL_COPIES
        )
        return bool(offers)
