"""A sweep's metrics, read from storage."""

import json
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate, compress
from typing import Any

import numpy as np
import pandas as pd

from viac_ray.errors import UserError
from viac_ray.redact import without_secrets
from viac_ray.runs import FREE_FORM, SCOPES, Run, Settings, spelled, value_of
from viac_ray.storage.files import Damaged
from viac_ray.storage.labels import labels_of
from viac_ray.storage.lease import live_holder
from viac_ray.storage.run_folder import Commit, State
from viac_ray.storage.sweep_folder import PARALLEL_REQUESTS, SweepFolder, state_of
from viac_ray.words import count_states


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


class Results(pd.DataFrame):
    """A DataFrame whose `groupby` keeps the runs that lack a setting, as the baseline lacks `expectile`."""

    @property
    def _constructor(self) -> type["Results"]:
        return Results  # This is how pandas lets a subclass outlive filtering and slicing.

    def groupby(self, *args: Any, dropna: bool = False, **kwargs: Any) -> Any:
        """As pandas' own, but a missing key forms a group instead of being dropped."""
        return super().groupby(*args, dropna=dropna, **kwargs)


def read_curves(sweep: SweepFolder, runs: list[Run]) -> list[Curves]:
    """Each run's rows up to its budget, so that a run once trained for longer compares fairly."""
    return list(stream_curves(sweep, runs))


def stream_curves(sweep: SweepFolder, runs: list[Run]) -> Iterator[Curves]:
    """As `read_curves`, but it holds only a few runs at a time."""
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

    for start in range(0, len(runs), PARALLEL_REQUESTS):
        yield from sweep.map(read, runs[start : start + PARALLEL_REQUESTS])


def describe_runs(runs: list[Run], labels: Mapping[str, str]) -> pd.DataFrame:
    """One line for each run: `run`, its settings without secrets, `label` if any has one, and `seed`."""
    shown = [without_secrets(run.settings) for run in runs]
    given = {name for settings in shown for name in settings}
    names = [name for name in SCOPES if name in given]
    names[3:3] = sorted(given - set(names))
    table = {"run": _column([run.id for run in runs])}
    table |= {name: _column([_cell(settings, name) for settings in shown]) for name in names}
    table |= {"label": _column([labels.get(run.id) for run in runs])} if labels else {}
    return pd.DataFrame(table | {"seed": np.array([run.seed for run in runs], dtype=np.int64)})


def long_table(curves: list[Curves], described: pd.DataFrame) -> Results:
    """One line for each point: its run's line of `described`, then `step`, `metric` and `value`."""
    metrics = sorted({metric for each in curves for metric in each.metrics})
    counts = [np.count_nonzero(~np.isnan(each.values)) for each in curves]
    steps, codes, values = (np.empty(sum(counts), kind) for kind in (np.int64, np.int16, float))
    for each, count, stop in zip(curves, counts, accumulate(counts), strict=True):
        row, column = np.nonzero(~np.isnan(each.values))
        own = slice(stop - count, stop)
        steps[own], values[own] = each.steps[row], each.values[row, column]
        codes[own] = np.searchsorted(metrics, each.metrics)[column]
    table = {name: column.values.repeat(counts) for name, column in described.items()}
    metric = pd.Categorical.from_codes(codes, pd.Index(metrics, dtype=str))
    return Results(table | {"step": steps, "metric": metric, "value": values}, copy=False)


def load_results(
    name: str,
    storage: str | os.PathLike[str] | None = None,
    *,
    metrics: str | Iterable[str] | None = None,
    all_runs: bool = False,
) -> pd.DataFrame:
    """A sweep's points, one to a line: `run`, the settings, `seed`, `step`, `metric` and `value`.

    It holds the runs of the last launch or, with `all_runs`, of every launch. `metrics` names the only
    metrics to load, which saves memory. A setting that a run does not use is missing, and the table's
    `groupby` keeps such runs.
    """
    return results_of(SweepFolder.existing(name, storage), metrics, all_runs)


def results_of(sweep: SweepFolder, metrics: str | Iterable[str] | None, all_runs: bool) -> pd.DataFrame:
    runs, name = sweep.runs(all_runs), sweep.name
    stream = stream_curves(sweep, runs)
    curves = list(stream if metrics is None else _only(metrics, stream))
    if listed := count_states(each.state for each in curves if each.state != "finished"):
        warnings.warn(
            f"Some runs of {name} end early ({listed}), so a mean over later steps leaves them out. "
            f"`viac status {name}` names them.",
            stacklevel=3,
        )
    return long_table(curves, describe_runs(runs, labels_of(sweep.last_launch(), runs)))


def _only(metrics: str | Iterable[str], curves: Iterable[Curves]) -> Iterator[Curves]:
    wanted, logged = {metrics} if isinstance(metrics, str) else set(metrics), set[str]()
    for each in curves:
        logged.update(each.metrics)
        kept = [metric in wanted for metric in each.metrics]
        yield replace(each, metrics=list(compress(each.metrics, kept)), values=each.values[:, kept])
    if logged and (unknown := wanted - logged):  # Before the first row, any name may yet be logged.
        raise UserError(
            f"No run has logged the metric {min(unknown)!r}. Choose from: {', '.join(sorted(logged))}."
        )


def _cell(settings: Settings, name: str) -> object:
    value = value_of(settings, name)
    if isinstance(value, dict | list):
        text = json.dumps(value, sort_keys=True)
        return text if name in FREE_FORM else spelled(name, value, lambda _: text)
    return None if value is ... else value


def _column(cells: list) -> pd.api.extensions.ExtensionArray:
    """Text is categorical, as a large sweep repeats it millions of times."""
    if any(isinstance(cell, str) for cell in cells):
        return pd.Categorical([None if cell is None else str(cell) for cell in cells])
    return pd.array(cells)
