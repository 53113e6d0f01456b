"""`Sweep`: everything that can be done with a sweep, from Python. The commands are thin calls of it.

Each method imports what it needs, so that reading a sweep never waits for Ray or torch.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from viac_ray.errors import UserError
from viac_ray.report.options import Band, Options, Style, XAxis, read_step, several
from viac_ray.runs import Run
from viac_ray.storage.sweep_folder import Launch, SweepFolder, open_storage
from viac_ray.sweep.driver.display import Display

if TYPE_CHECKING:
    import pandas as pd

    from viac_ray.report.build import Report
    from viac_ray.storage.export import Exported
    from viac_ray.sweep.merging import Merged
    from viac_ray.sweep.plan.preview import Preview

Location = str | os.PathLike[str]


class Sweep:
    """A grid of runs, with the storage that holds them and the MLflow that shows them.

    Args:
        source: A sweep file, a preset's name, or a mapping that holds what a file would, with a `name`.
        overrides: Settings laid over the source, as `{"seeds": 3}` or `["seeds=3"]`.
        storage: A folder or `s3://BUCKET/PATH`. The default is `VIAC_STORAGE`, or else `./viac_runs`.
        tracking_uri: MLflow's address. The default is `MLFLOW_TRACKING_URI`, or else that of the sweep's
            last launch, or else a SQLite file in the storage.
        display: Where progress and messages go. `Display(quiet=True)` shows nothing.

    Raises:
        UserError: For bad input, here and in every method. Its message names the cause and the fix.
    """

    def __init__(
        self,
        source: Location | Mapping[str, Any],
        *,
        overrides: Mapping[str, Any] | Sequence[str] = (),
        storage: Location | None = None,
        tracking_uri: str | None = None,
        display: Display | None = None,
    ) -> None:
        from viac_ray.sweep.plan.plan import read_launch

        launch = read_launch(source, overrides)
        self._set_up(
            SweepFolder(open_storage(storage), launch.options["name"]), launch, tracking_uri, display
        )

    @classmethod
    def open(
        cls,
        name: str,
        *,
        storage: Location | None = None,
        tracking_uri: str | None = None,
        display: Display | None = None,
    ) -> Self:
        """A stored sweep, as it was last launched. Only `plan` and `run` execute the user's code."""
        sweep = cls.__new__(cls)
        sweep._set_up(SweepFolder.existing(name, storage), None, tracking_uri, display)
        return sweep

    def _set_up(
        self, folder: SweepFolder, asked: Launch | None, uri: str | None, display: Display | None
    ) -> None:
        self._folder, self._asked, self._display = folder, asked, display or Display()
        self._given_uri = uri or os.environ.get("MLFLOW_TRACKING_URI")
        self._planned: Launch | None = None

    def __repr__(self) -> str:
        return f"Sweep.open({self.name!r}, storage={self.storage!r})"

    @property
    def name(self) -> str:
        """The name of its folder in the storage, and of its MLflow experiment."""
        return self._folder.name

    @property
    def storage(self) -> str:
        """The absolute path or URL of the storage."""
        return str(self._folder.storage)

    @property
    def tracking_uri(self) -> str:
        """The MLflow that it publishes to, as `mlflow.set_tracking_uri` takes it."""
        from viac_ray.tracking.destination import destination

        return destination(self._folder, self._given_uri)

    def plan(self, *, address: str | None = None, same_code: bool = False) -> "Preview":
        """What `run` would do: its runs, trials, time, memory and disk. It writes nothing."""
        from viac_ray.sweep.driver.request import preview

        found = preview(self._request(address, same_code))
        self._planned = found.plan.launch
        return found

    def run(
        self, *, address: str | None = None, detach: bool = False, same_code: bool = False
    ) -> "pd.DataFrame":
        """Trains whatever is missing, and returns `status()`, in which a failed run shows its error.

        A KeyboardInterrupt checkpoints every run, and is then raised again.

        Args:
            address: A Ray cluster: `http://HOST:8265` or, on one of its nodes, `HOST:6379` or `auto`. The
                default is the Ray that this process has started, or else `RAY_ADDRESS`, or else a private
                Ray on this machine.
            detach: Return once the sweep is running on the cluster.
            same_code: Your edits to your own code and files change no result.

        Raises:
            Interrupted: If storage or the cluster failed. Nothing is lost, and `run` continues.
        """
        from viac_ray.report.publishing_process import publish_report
        from viac_ray.sweep.driver.request import carry_out

        self._planned, ended_here = carry_out(self._request(address, same_code), self._display, detach=detach)
        if ended_here:
            publish_report(self._folder, self.tracking_uri, self._display.say)
        return self.status()

    def stop(self) -> bool:
        """Checkpoints every run and stops the sweep, wherever it is running. Returns whether it was."""
        from viac_ray.sweep.driver.stopping import stop_from_outside

        return stop_from_outside(self._folder, self._display.say)

    def sync(self) -> None:
        """Publishes to MLflow whatever it lacks, and restores what was deleted there."""
        from viac_ray.report.publishing_process import catch_up

        catch_up(self._stored, self.tracking_uri, self._display.say)

    def merge(self, source: Location, *, same_code: bool = False) -> "Merged":
        """Brings in the runs that the storage `source` holds of a sweep of this name, and only reads there.

        Of two copies of a run, the further one stays. Runs that other code of yours made are refused, unless
        `same_code` says that the difference changes no result. `Sweep.open` then has both storages' runs.
        """
        from viac_ray.sweep.merging import merge_sweep

        return merge_sweep(
            SweepFolder.existing(self.name, source), self._folder, same_code, self._display.say
        )

    def prune(self, *, confirm: Callable[[list[Run]], object] = lambda _: None) -> list[Run]:
        """Frees disk by dropping finished runs' replay, and returns those runs. They cannot be extended.

        `confirm` is given the runs first, and may raise to keep them as they are.
        """
        from viac_ray.storage.pruning import prune_replay

        return prune_replay(self._stored, confirm=confirm, say=self._display.say)

    def delete(self, *, confirm: Callable[[], object] = lambda: None) -> list[str]:
        """Deletes every run and launch from storage, for good. MLflow keeps all that it was sent.

        `confirm` is called first, and may raise to keep the sweep. The result names whatever else was in the
        sweep's folder, which is left there.
        """
        from viac_ray.storage.deleting import delete_sweep

        return delete_sweep(self._stored, confirm=confirm, say=self._display.say)

    def status(self, *, all_runs: bool = False) -> "pd.DataFrame":
        """A row for each run, with the columns of `viac status --json`. `all_runs` adds earlier launches'."""
        import pandas as pd

        return pd.DataFrame([each.record() for each in self._shown.standings(self._shown.runs(all_runs))])

    def results(
        self, *, metrics: str | Iterable[str] | None = None, all_runs: bool = False
    ) -> "pd.DataFrame":
        """A row for each point: `run`, the settings, `seed`, `step`, `metric` and `value`.

        `metrics` names the only ones to load, and `all_runs` adds what only earlier launches asked for.
        """
        from viac_ray.storage.results import results_of

        return results_of(self._shown, metrics, all_runs)

    def finals(self, *, at_step: int | str | None = None) -> "pd.DataFrame":
        """A row for each run: its settings, seed and state, and the final `return` and `bias` at `step`.

        These are the report's: means of the last five evaluations that all of a task's runs share, up to
        `at_step`. They are NaN for a run that the report leaves out.
        """
        from viac_ray.report.tables.final_values import finals_by_run

        return finals_by_run(self._shown, read_step(at_step))

    def search(self) -> "pd.DataFrame":
        """A search's ranking so far: a row for each candidate of each race, the best first, and its settings.

        `score` is the mean over seeds at `step`, where the candidate was last ranked. A winner has its `gain`
        over the baseline on fresh seeds, with the interval from `low` to `high`.
        """
        import pandas as pd

        from viac_ray.search.summary import ranking

        if not (races := self._shown.last_launch().races()):
            raise UserError(f"The sweep {self.name} is no search. Add `search: {{}}` to race its settings.")
        rows = [row for race in races for row in ranking(race)]
        settings = pd.DataFrame([row.pop("settings") for row in rows])
        return pd.DataFrame(rows).join(settings.rename(columns={name: f"{name}_setting" for name in rows[0]}))

    def export(self, out: Location, *, all_runs: bool = False) -> "Exported":
        """Writes `results()` to a .csv or .parquet file, in little memory whatever its size."""
        from viac_ray.storage.export import export_results

        return export_results(self._shown, Path(out), all_runs=all_runs)

    def report(
        self,
        out: Location | None = None,
        *others: "Sweep",
        at_step: int | str | None = None,
        baseline: str | Iterable[str] = (),
        band: Band = "se",
        x: XAxis = "steps",
        smooth: int | None = None,
        metrics: str | Iterable[str] = (),
        compare: Location | Iterable[Location] = (),
        style: Style | Iterable[Style] = (),
        width: float | None = None,
        height: float | None = None,
        columns: int | None = None,
        order: str | Iterable[str] = (),
        colors: Mapping[str, Any] | None = None,
        captions: bool = True,
    ) -> "Report":
        """Reports on this sweep and any `others`. Given a folder `out`, it writes `index.html` and its files.

        The options are those of `viac report`. The result's `headline` is the verdict, its `cautions` are
        what a reader must know first, and its `figures` are the matplotlib figures, by name.
        """
        from viac_ray.report.files import make_report

        options = Options(
            at_step=read_step(at_step),
            baseline=several(baseline),
            band=band,
            x=x,
            smooth=smooth,
            metrics=several(metrics),
            compare=tuple(map(Path, several(compare))),
            style=several(style),
            width=width,
            height=height,
            columns=columns,
            order=several(order),
            colors=colors or {},
            captions=captions,
        )
        return make_report(
            [each._shown for each in (self, *others)], options, None if out is None else Path(out)
        )

    def _request(self, address: str | None, same_code: bool) -> Any:
        from viac_ray.sweep.driver.request import Request

        return Request(
            self._folder, self._asked or self._folder.last_launch(), self._given_uri, address, same_code
        )

    @property
    def _stored(self) -> SweepFolder:
        return SweepFolder.existing(self.name, self.storage)

    @property
    def _shown(self) -> SweepFolder:
        """The storage, showing this object's runs even if the sweep has since been launched with others."""
        if self._asked is None:
            return self._folder
        if self._planned is None and any("revision" in run.settings for run in self._asked.runs):
            self.plan(address="local", same_code=True)  # Only a plan knows which runs a revision renews.
        stored = next(iter(self._folder.launches()), self._asked)
        own = self._planned or self._asked
        same = own.search == stored.search and own.decided({}).runs == stored.decided({}).runs
        shown = replace(stored, runs=own.runs, options=own.options).decided(
            (stored if same else own).decisions
        )
        return SweepFolder(self._folder.storage, self.name, shown)
