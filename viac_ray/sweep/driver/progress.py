"""Where each run stands while a sweep runs, as a table or as one line."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple, Self

from rich.console import Group
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from viac_ray.runs import Run
from viac_ray.search.races import FRESH_SEEDS
from viac_ray.search.summary import standing
from viac_ray.storage.labels import group_names
from viac_ray.storage.run_folder import SETTLED, Commit, State
from viac_ray.storage.sweep_folder import Launch, Standing, SweepFolder
from viac_ray.sweep.plan.effort import duration, flops_per_step, logged_pace
from viac_ray.words import count_states

_OPEN = ("pending", "running")


@dataclass
class _Entry:
    state: State
    step: int
    steps: int
    latest_return: float | None
    committed_row: int
    effort: float  # This is the arithmetic of one step, in which settings differ tenfold.
    learning_starts: int
    rate: float = 0.0
    learning: bool = False  # Whether `rate` is that of steps with updates, which alone foretells the rest.

    @classmethod
    def of(cls, standing: Standing) -> Self:
        run, commit = standing.run, standing.commit
        return cls(
            standing.state if standing.state in SETTLED else "pending",
            commit.step,
            run.steps or 0,
            commit.latest_return,
            commit.last_row_step,
            flops_per_step(run.settings),
            run.settings["learning_starts"],
        )

    def become(self, state: State) -> None:
        """In a search, a trial finishes at the next ranking, where its runs then wait."""
        self.state = "pending" if state == "finished" and self.step < self.steps else state

    @property
    def work_left(self) -> float:
        return max(self.steps - max(self.step, self.learning_starts), 0) * self.effort


class Figures(NamedTuple):
    """How some runs are getting on. What is not yet known is None."""

    done: float
    steps_per_second: float | None
    latest_return: float | None
    seconds_left: float | None

    def as_text(self) -> list[str]:
        _, rate, latest, left = self
        return [
            f"{rate:,.0f}" if rate else "-",
            "-" if latest is None else f"{latest:,.1f}",
            "-" if left is None else duration(left),
        ]


class Progress:
    """The runs of a launch, as its trials report them."""

    def __init__(self, launch: Launch, standings: list[Standing]) -> None:
        self._entries: dict[str, _Entry] = {}
        self.footer = ""
        self.follow(launch, standings)

    def follow(self, launch: Launch, standings: list[Standing]) -> None:
        """Takes in runs that are new, or about which a search has decided."""
        # Another thread may be drawing, so no collection is changed in place.
        self._entries = self._entries | {each.run.id: _Entry.of(each) for each in standings}
        runs = {run.id: run for run in [*launch.runs, *(each.run for each in standings)]}
        groups = defaultdict(list)
        for id, name in group_names(launch, [runs[id] for id in self._entries]).items():
            groups[name + on_fresh_seeds(launch, runs[id])].append(self._entries[id])
        self._groups, self._races = groups, list(map(standing, launch.races()))

    @classmethod
    def stored(cls, sweep: SweepFolder, standings: list[Standing]) -> Self:
        """The progress that storage shows, for a process that is not running the sweep."""
        progress = cls(sweep.last_launch(), standings)
        for each in standings:
            progress._entries[each.run.id].state = each.state
        running = [each for each in standings if each.state == "running"]
        for each, pace in zip(
            running, sweep.map(lambda each: logged_pace(sweep, each), running), strict=True
        ):
            entry = progress._entries[each.run.id]
            entry.rate, entry.learning = pace
        return progress

    def figures(self, id: str | None = None) -> Figures:
        """Those of the run with this id, or else of the whole sweep."""
        return _figures([self._entries[id]] if id else list(self._entries.values()))

    def on_result(self, result: dict[str, Any]) -> None:
        rate = result["env_runners"]["num_env_steps_sampled"] / max(result["time_this_iter_s"], 1e-9)
        for run in result["progress"]:
            entry = self._entries[run.id]
            if not entry.learning and entry.step >= entry.learning_starts:
                entry.learning, entry.rate = True, 0.0
            if run.state in ("running", "finished"):
                entry.step = result["num_env_steps_sampled_lifetime"]
            # The rate is smoothed, since an iteration may be mostly evaluation, or mostly a burst of updates.
            entry.rate = 0.8 * entry.rate + 0.2 * rate if entry.rate else rate
            entry.become(run.state)
            if run.latest_return is not None:
                entry.latest_return = run.latest_return
            if run.committed_row is not None:
                entry.committed_row = run.committed_row

    def on_change(self, id: str, state: State, commit: Commit) -> None:
        entry = self._entries[id]
        entry.step, entry.committed_row = commit.step, commit.last_row_step
        entry.become(state)

    def committed_rows(self) -> dict[str, int]:
        return {id: entry.committed_row for id, entry in self._entries.items()}

    def line(self) -> str:
        entries = list(self._entries.values())
        counts = count_states(entry.state for entry in entries)
        rate, latest, left = (figures := _figures(entries)).as_text()
        parts = [
            f"{figures.done:4.0%}  {counts}",
            f"{rate} steps/s",
            f"return {latest}",
            f"{left} left",
            self.footer,
        ]
        return " | ".join(filter(None, parts))

    def table(self, height: int) -> Group:
        table = Table(box=None, pad_edge=False, header_style="bold")
        table.add_column("setting", overflow="fold")
        for title in ("done", "progress", "", "steps/s", "return", "left"):
            table.add_column(title, justify="left" if title == "progress" else "right", no_wrap=True)
        races = self._races[: height // 4]
        groups, room = list(self._groups.items()), max(height - 8 - 2 * len(races), 1)
        if len(groups) > room:
            groups.sort(key=lambda group: all(entry.state != "running" for entry in group[1]))
        for name, entries in groups[:room]:
            done = (figures := _figures(entries)).done
            finished = f"{sum(entry.state == 'finished' for entry in entries)}/{len(entries)}"
            finished = "cut" if any(entry.state == "cut" for entry in entries) else finished
            table.add_row(
                Text(name), finished, ProgressBar(1, done, width=12), f"{done:.0%}", *figures.as_text()
            )
        more = [Text(f"and {len(groups) - room} more settings")] if len(groups) > room else []
        return Group(table, *more, *map(Text, races), Text(self.line()))


def on_fresh_seeds(launch: Launch, run: Run) -> str:
    """What is added to the name of a run's group, so that a confirmation is never averaged with a race."""
    return " (fresh seeds)" if launch.search and run.seed in FRESH_SEEDS else ""


def _figures(entries: list[_Entry]) -> Figures:
    done = sum(min(entry.step, entry.steps) for entry in entries) / sum(entry.steps for entry in entries)
    running = [entry for entry in entries if entry.state == "running"]
    returns = [entry.latest_return for entry in entries if entry.latest_return is not None]
    left = None
    if timed := [entry for entry in running if entry.learning and entry.rate]:
        # A run that has only just begun will do as much arithmetic in a second as the others do.
        speed = fmean(entry.rate * entry.effort for entry in timed) * len(running)
        shared = sum(entry.work_left for entry in entries if entry.state in _OPEN) / speed
        left = max(shared, *((entry.steps - entry.step) / entry.rate for entry in timed))
    return Figures(
        done, sum(entry.rate for entry in running) or None, fmean(returns) if returns else None, left
    )
