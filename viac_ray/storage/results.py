"""A sweep's metrics, read from storage."""

import json
import os
import warnings
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from viac_ray.runs import SCOPES, Run, value_of
from viac_ray.storage.files import Damaged
from viac_ray.storage.lease import live_holder
from viac_ray.storage.run_folder import Commit, State
from viac_ray.storage.sweep_folder import SweepFolder, state_of


@dataclass(frozen=True)
class Curves:
    """One run's metrics. `values` is `[step, metric]`, with NaN where a row lacks a metric."""

    run: Run
    commit: Commit
    state: State
    steps: np.ndarray
    metrics: list[str]
    values: np.ndarray

    def series(self, metric: str) -> tuple[np.ndarray, np.ndarray]:
        """The steps at which a metric was logged, and its values there."""
        if metric not in self.metrics:
            return self.steps[:0], np.empty(0)
        column = self.values[:, self.metrics.index(metric)]
        return self.steps[~np.isnan(column)], column[~np.isnan(column)]


def read_curves(sweep: SweepFolder, runs: list[Run]) -> list[Curves]:
    """Each run's rows up to its budget, so that a run once trained for longer compares fairly."""
    holder = live_holder(sweep.lease)

    def read(run: Run) -> Curves:
        folder = sweep.run(run)
        latest = folder.latest()
        try:
            commit, rows = folder.history()
            if commit.last_row_step < latest.last_row_step:
                warnings.warn(
                    f"The newest rows of {run.name} are damaged: `viac resume` remakes them.", stacklevel=1
                )
        except Damaged as damage:
            warnings.warn(f"{run.name} is left out: {damage}", stacklevel=1)
            commit, rows = Commit(attempt=latest.attempt, state="failed", error=str(damage)), []
        rows = [row for row in rows if run.steps is None or row["step"] <= run.steps]
        metrics = sorted({key for row in rows for key in row["metrics"]})
        values = np.array([[row["metrics"].get(key, np.nan) for key in metrics] for row in rows], dtype=float)
        steps = np.array([row["step"] for row in rows], dtype=np.int64)
        state = state_of(run, commit, holder.number if holder else None)
        return Curves(run, commit, state, steps, metrics, values.reshape(len(rows), len(metrics)))

    return sweep.map(read, runs)


def long_table(curves: list[Curves]) -> pd.DataFrame:
    """One line per point: `run`, the settings, `seed`, `step`, `metric`, `value`."""
    given = {name for each in curves for name in each.run.settings}
    names = [name for name in SCOPES if name in given]
    names[3:3] = sorted(given - set(names))
    metrics = sorted({metric for each in curves for metric in each.metrics})
    steps, codes, values = [np.empty(0, np.int64)], [np.empty(0, np.int16)], [np.empty(0)]
    for each in curves:
        row, column = np.nonzero(~np.isnan(each.values))
        steps.append(each.steps[row])
        codes.append(np.searchsorted(metrics, each.metrics).astype(np.int16)[column])
        values.append(each.values[row, column])
    owner = np.repeat(np.arange(len(curves)), [len(part) for part in values[1:]])
    per_run: dict[str, list] = {"run": [each.run.id for each in curves]}
    per_run |= {name: [_cell(each.run, name) for each in curves] for name in names}
    table = {name: _column(cells).take(owner) for name, cells in per_run.items()}
    table["seed"] = np.array([each.run.seed for each in curves], dtype=np.int64)[owner]
    table["step"] = np.concatenate(steps)
    table["metric"] = pd.Categorical.from_codes(np.concatenate(codes), pd.Index(metrics, dtype=str))
    table["value"] = np.concatenate(values)
    return pd.DataFrame(table, copy=False)


def load_results(
    name: str, storage: str | os.PathLike[str] | None = None, *, all_runs: bool = False
) -> pd.DataFrame:
    """The long table of a sweep as last launched or, with `all_runs`, of all that it has ever run."""
    sweep = SweepFolder.existing(name, storage)
    curves = read_curves(sweep, sweep.all_runs() if all_runs else sweep.last_launch().runs)
    if short := Counter(each.state for each in curves if each.state != "finished"):
        listed = ", ".join(f"{count} {state}" for state, count in sorted(short.items()))
        warnings.warn(
            f"Some runs of {name} end early ({listed}), so a mean over later steps leaves them out. "
            f"`viac status {name}` names them.",
            stacklevel=2,
        )
    return long_table(curves)


def _cell(run: Run, name: str) -> object:
    value = value_of(run.settings, name) if name in SCOPES else run.settings.get(name)
    if isinstance(value, dict | list):
        return json.dumps(value, sort_keys=True)
    return None if value is ... else value


def _column(cells: list) -> pd.api.extensions.ExtensionArray:
    """Text is categorical, as a large sweep repeats it millions of times."""
    if any(isinstance(cell, str) for cell in cells):
        return pd.Categorical([None if cell is None else str(cell) for cell in cells])
    return pd.array(cells)
