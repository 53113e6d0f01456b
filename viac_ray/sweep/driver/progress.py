"""Where each run stands while a sweep runs, as a table or as one line."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import timedelta
from statistics import fmean
from typing import Any

from rich.console import Group
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from viac_ray.runs import short_groups
from viac_ray.storage.run_folder import SETTLED, Commit, State
from viac_ray.storage.sweep_folder import Standing
from viac_ray.words import count_states

_OPEN = ("pending", "running")


@dataclass
class _Entry:
    state: State
    step: int
    steps: int
    latest_return: float | None
    committed_row: int
    rate: float = 0.0


class Progress:
    def __init__(self, standings: list[Standing]) -> None:
        self._entries: dict[str, _Entry] = {}
        self._groups: dict[str, list[_Entry]] = defaultdict(list)
        names = short_groups(each.run for each in standings)
        for each in standings:
            state = each.state if each.state in SETTLED else "pending"
            commit = each.commit
            entry = _Entry(
                state, commit.step, each.run.steps or 0, commit.latest_return, commit.last_row_step
            )
            self._entries[each.run.id] = entry
            self._groups[names[each.run.id]].append(entry)
        self.footer = ""

    def on_result(self, result: dict[str, Any]) -> None:
        rate = result["env_runners"]["num_env_steps_sampled"] / max(result["time_this_iter_s"], 1e-9)
        for run in result["progress"]:
            entry = self._entries[run.id]
            if run.state in ("running", "finished"):
                entry.step = result["num_env_steps_sampled_lifetime"]
            # The rate is smoothed, since an iteration may be mostly evaluation, or mostly a burst of updates.
            entry.state, entry.rate = run.state, 0.8 * entry.rate + 0.2 * rate if entry.rate else rate
            if run.latest_return is not None:
                entry.latest_return = run.latest_return
            if run.committed_row is not None:
                entry.committed_row = run.committed_row

    def on_change(self, id: str, state: State, commit: Commit) -> None:
        entry = self._entries[id]
        entry.state, entry.step, entry.committed_row = state, commit.step, commit.last_row_step

    def committed_rows(self) -> dict[str, int]:
        return {id: entry.committed_row for id, entry in self._entries.items()}

    def line(self) -> str:
        entries = list(self._entries.values())
        counts = count_states(entry.state for entry in entries)
        done, rate, latest, left = _figures(entries)
        parts = [f"{done:4.0%}  {counts}", f"{rate} steps/s", f"return {latest}", f"{left} left", self.footer]
        return " | ".join(filter(None, parts))

    def table(self, height: int) -> Group:
        table = Table(box=None, pad_edge=False, header_style="bold")
        table.add_column("setting", overflow="fold")
        for title in ("done", "progress", "", "steps/s", "return", "left"):
            table.add_column(title, justify="left" if title == "progress" else "right", no_wrap=True)
        groups, room = list(self._groups.items()), max(height - 8, 1)
        if len(groups) > room:
            groups.sort(key=lambda group: all(entry.state != "running" for entry in group[1]))
        for name, entries in groups[:room]:
            done, *figures = _figures(entries)
            finished = f"{sum(entry.state == 'finished' for entry in entries)}/{len(entries)}"
            table.add_row(Text(name), finished, ProgressBar(1, done, width=12), f"{done:.0%}", *figures)
        more = [Text(f"and {len(groups) - room} more settings")] if len(groups) > room else []
        return Group(table, *more, Text(self.line()))


def _figures(entries: list[_Entry]) -> tuple[float, str, str, str]:
    """The share done, steps a second, mean latest return, and time left at that rate."""
    done = sum(min(entry.step, entry.steps) for entry in entries) / sum(entry.steps for entry in entries)
    rate = sum(entry.rate for entry in entries if entry.state == "running")
    remaining = sum(entry.steps - entry.step for entry in entries if entry.state in _OPEN)
    returns = [entry.latest_return for entry in entries if entry.latest_return is not None]
    return (
        done,
        f"{rate:,.0f}" if rate else "-",
        f"{fmean(returns):,.1f}" if returns else "-",
        str(timedelta(seconds=round(remaining / rate))) if rate else "-",
    )
