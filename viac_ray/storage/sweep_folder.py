"""One sweep's folder: what each launch asked for, who is running it, and where each run stands."""

import os
import shlex
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from viac_ray.errors import UserError, nearest
from viac_ray.metrics import RETURN_MEAN
from viac_ray.redact import redact, without_secrets
from viac_ray.runs import Run, short_groups
from viac_ray.search.races import SEARCH, CutRun, Race, races_of
from viac_ray.storage.files import Damaged, Folder, Item, numbered
from viac_ray.storage.lease import live_holder
from viac_ray.storage.run_folder import Commit, RunFolder, State
from viac_ray.storage.stores.store import T

DEFAULT_STORAGE = "viac_runs"
PARALLEL_REQUESTS = 32


@dataclass(frozen=True)
class Launch:
    """A sweep as asked for, with overrides and defaults applied. A search's runs follow its decisions."""

    runs: list[Run]
    options: dict[str, Any]  # A dump of SweepSettings.
    paths: list[str] = field(default_factory=list)  # Where the user's own modules are imported from.
    # For each `revision/reference` ever launched here, the hash of each module behind it.
    code: dict[str, dict[str, str | None]] = field(default_factory=dict)
    tracking_uri: str | None = None  # Without its secrets; None for the default.
    decisions: dict[str, Any] = field(default_factory=dict)  # A record of each race's, by the race's key.

    @property
    def search(self) -> dict[str, Any]:
        """It is empty for a plain sweep."""
        return self.options.get(SEARCH) or {}

    def races(self) -> list[Race]:
        return races_of(self.runs, self.search, self.decisions) if self.search else []

    def decided(self, decisions: dict[str, Any]) -> "Launch":
        """The launch with these decisions in place of its own, and with the runs that follow from them."""
        races = replace(self, decisions=decisions).races()
        runs = [run for race in races for run in race.runs] if races else self.runs
        return replace(self, runs=runs, decisions=decisions)

    def states(self, by_id: Mapping[str, State]) -> set[State]:
        """The runs' states, corrected for races that have more to do than their runs show."""
        states = dict(by_id)
        for race in self.races():
            if race.decisions.held_up_by:
                states |= {run.id: "failed" for run in race.runs}
            elif not race.decisions.done:
                states[race.key] = "stopped"
        return set(states.values())

    def record(self) -> dict[str, Any]:
        runs = [{"settings": run.settings, "seed": run.seed, "steps": run.steps} for run in self.runs]
        return vars(self) | {"runs": runs}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Launch":
        launch = replace(cls(**record), runs=[Run(**run) for run in record["runs"]])
        return launch.decided(launch.decisions)


@dataclass(frozen=True)
class Standing:
    run: Run
    commit: Commit
    state: State

    def record(self) -> dict[str, Any]:
        """The run as `viac status --json` shows it, with no secret."""
        run, commit = self.run, self.commit
        return {
            "id": run.id,
            "name": run.name,
            "state": self.state,
            "step": commit.step,
            "steps": run.steps,
            "attempts": commit.attempt,
            "taken_from": commit.taken_from or None,
            "error": commit.error and redact(commit.error),
            "seed": run.seed,
            "settings": without_secrets(run.settings),
            "latest_return": commit.latest_return,
            "versions": commit.versions,
            "notes": [redact(note) for note in commit.notes],
        }


def open_storage(storage: str | os.PathLike[str] | None = None) -> Folder:
    return Folder.at(storage or os.environ.get("VIAC_STORAGE") or DEFAULT_STORAGE)


def sweep_names(storage: Folder) -> list[str]:
    return [name for name in storage.folders() if (storage / name / "launches").numbers()]


def check_name(name: str) -> None:
    if (
        not name.strip()
        or name.startswith((".", "-", "~"))
        or set(name) & set("/\\")
        or not name.isprintable()
    ):
        raise UserError(f"`name` is {name!r}, but must be a plain name such as tau-grid, not a path.")
    if len(name.encode()) > 200 or name != name.strip() or name.startswith("mlflow.db"):
        raise UserError(f"`name` is {name[:40]!r}. Use under 200 bytes, no outer spaces, and not mlflow.db.")


class SweepFolder:
    def __init__(self, storage: Folder, name: str, shown: Launch | None = None) -> None:
        """`shown` stands in for the last launch, for a reader who wants other runs than that one's."""
        check_name(name)
        self._shown = shown
        self.storage, self.name = storage, name
        self.folder = storage / name
        self.lease = self.folder / "lease"
        self._launches = self.folder / "launches"

    @classmethod
    def existing(cls, name: str, storage: str | os.PathLike[str] | None = None) -> "SweepFolder":
        sweep = cls(open_storage(storage), name)
        if not sweep._launches.numbers():
            hint = nearest(name, sweep_names(sweep.storage), "`viac status` lists them; is --storage right?")
            raise UserError(f"There is no sweep {name!r} in {sweep.storage}. {hint}")
        return sweep

    def run(self, run: Run) -> RunFolder:
        return RunFolder(self.folder / f"runs/{run.id}")

    def run_ids(self) -> list[str]:
        """Of the runs that have started."""
        return (self.folder / "runs").folders()

    def save_launch(self, number: int, launch: Launch) -> None:
        self._launches.write_record(numbered(number), launch.record())

    def has_launch(self, number: int) -> bool:
        return number in self._launches.numbers()

    def launches(self) -> Iterable[Launch]:
        """Newest first."""
        for number, record in self._launches.newest_records():
            for _, later in islice(
                self._decisions(number).newest_records(), bool(record["options"].get(SEARCH))
            ):
                record["decisions"] = later
            yield Launch.from_record(record)

    def save_decisions(self, number: int, decisions: dict[str, Any]) -> None:
        """Each is a new record, since another host may read a file that is rewritten only in part."""
        folder = self._decisions(number)
        older = folder.numbers()
        folder.write_record(numbered(max(older, default=0) + 1), decisions)
        folder.delete(*map(numbered, older[:-1]))

    def _decisions(self, launch: int) -> Folder:
        return self.folder / f"decisions/{launch:08d}"

    def runs(self, all_runs: bool = False) -> list[Run]:
        return self.all_runs() if all_runs else self.last_launch().runs

    def last_launch(self) -> Launch:
        if self._shown:
            return self._shown
        number = self._launches.numbers()[-1]
        try:
            self._launches.read_record(numbered(number))
        except Damaged as error:
            raise UserError(f"{error}. Launch the sweep's file again; its runs are intact.") from None
        return next(iter(self.launches()))

    def all_runs(self) -> list[Run]:
        """Every run that any launch asked for, each with its largest budget."""
        runs: dict[str, Run] = {}
        for launch in self.launches():
            for run in launch.runs:
                runs[run.id] = max(runs.get(run.id, run), run, key=lambda r: r.steps or 0)
        return list(runs.values())

    def runs_by_id(self) -> dict[str, Run]:
        """As `all_runs`, but a run of the last launch has that launch's budget."""
        return {run.id: run for run in [*self.all_runs(), *self.last_launch().runs]}

    def find_run(self, text: str) -> Run:
        """The run with this name, or with an id that starts so."""
        runs = self.all_runs()
        short = short_groups(self.last_launch().runs)
        names = {run.id: (run.name, f"{short.get(run.id)} seed={run.seed}") for run in runs}
        found = [run for run in runs if text in names[run.id] or run.id.startswith(text)]
        if len(found) != 1:
            raise UserError(
                f"{text!r} matches {len(found)} runs of {self.name}. `viac status` lists their ids."
            )
        return found[0]

    def standings(self, runs: list[Run]) -> list[Standing]:
        holder = live_holder(self.lease)
        stored = set(self.run_ids())
        commits = self.map(lambda run: self._latest(run) if run.id in stored else Commit(), runs)
        live_launch = holder.number if holder else None
        return [Standing(r, c, state_of(r, c, live_launch)) for r, c in zip(runs, commits, strict=True)]

    def states(self, launch: Launch) -> set[State]:
        return launch.states({each.run.id: each.state for each in self.standings(launch.runs)})

    def map(self, access: Callable[[Item], T], items: Iterable[Item]) -> list[T]:
        """Reads or writes many runs. On S3, latency dominates, so requests overlap."""
        if self.folder.is_local:
            return [access(item) for item in items]
        return self.folder.map(access, items, PARALLEL_REQUESTS)

    def _latest(self, run: Run) -> Commit:
        """The run's newest commit, without the error or the return that a larger budget led to."""
        commit = self.run(run).latest()
        if commit.error and commit.has_finished(run.steps or 0):
            commit = replace(commit, error=None)
        if run.steps is None or commit.last_row_step <= run.steps:
            return commit
        within = None
        with suppress(Damaged):
            within = [row for row in self.run(run).history()[1] if row["step"] <= run.steps][-1:]
        return replace(commit, latest_return=within[0]["metrics"].get(RETURN_MEAN) if within else None)

    def listen_for_stop(self, launch: int) -> None:
        """Makes the record that a request will replace, since NFS remembers that a file was absent."""
        with suppress(FileExistsError):  # The request has come already.
            (self.folder / "stop").write_record(numbered(launch), {"stop": False}, overwrite=False, slack=16)

    def request_stop(self, launch: int) -> None:
        (self.folder / "stop").write_record(numbered(launch), {"stop": True})

    def stop_requested(self, launch: int) -> bool:
        """It costs one read, the cheapest of S3's requests."""
        try:
            return (self.folder / "stop").read_record(numbered(launch)).get("stop", True)
        except (FileNotFoundError, Damaged):
            return False


def state_of(run: Run, commit: Commit, live_launch: int | None) -> State:
    """The stored state, corrected for today's budget and for a launch that has died."""
    if commit.has_finished(run.steps or 0):
        return "cut" if isinstance(run, CutRun) else "finished"
    if commit.state == "diverged" or (commit.launch == live_launch and commit.state != "finished"):
        return commit.state
    if live_launch is not None or commit.attempt == 0:
        return "pending"
    return "failed" if commit.state == "failed" else "stopped"


def storage_option(storage: Folder) -> str:
    """What a suggested command must end in to use this storage. It is empty for the default."""
    return "" if storage == open_storage() else f" --storage {shlex.quote(str(storage))}"
