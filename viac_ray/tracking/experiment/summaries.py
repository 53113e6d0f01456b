"""MLflow runs that sum up training runs: mean curves, or a report. They carry the tag `viac.summary`."""

import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from mlflow.entities import Metric

from viac_ray.redact import redact
from viac_ray.runs import digest
from viac_ray.tracking.experiment.experiment import OWNER, Experiment

_KIND, _SUBJECT, _CONTENT = "viac.summary", "viac.summary_of", "viac.summary_content"
_NAME = "mlflow.runName"
_EARLIER, _INCOMPLETE = "earlier", "incomplete"


@dataclass(frozen=True)
class Summary:
    """One such run. A later summary of the same `subject` extends or replaces it."""

    kind: Literal["setting", "seeds", "report"]
    subject: str
    name: str
    params: Mapping[str, Any] = field(default_factory=dict)
    tags: Mapping[str, str] = field(default_factory=dict)
    curves: Mapping[str, list[tuple[int, float]]] = field(default_factory=dict)
    sources: str = ""  # This hash changes whenever the artifacts would.
    write_artifacts: Callable[[Path], object] | None = None  # It is called only if MLflow lacks them.

    def content(self, up_to: Mapping[str, int] | None = None) -> str:
        """A hash of all that MLflow could not change later, or of that with each curve cut at a step."""
        curves = {
            key: [point for point in points if up_to is None or point[0] <= up_to.get(key, -1)]
            for key, points in self.curves.items()
        }
        return digest([self.sources, self.params, {key: points for key, points in curves.items() if points}])


class Summaries:
    """The summaries that a sweep has in MLflow."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment, self._client = experiment, experiment.client
        found = list(experiment.search(f"tags.`{_KIND}` != ''"))
        if not all(OWNER in run.data.tags for run in found) and not experiment.is_unshared():
            found = [run for run in found if OWNER in run.data.tags]
        self._published = found

    def current(self, summary: Summary) -> str | None:
        """The id of the run whose points this summary only adds to, if there is one."""
        kept = self._extended_by(summary)
        return kept and kept.info.run_id

    def keep_only(self, summaries: list[Summary]) -> None:
        """Marks all others as out of date. Their names leave out what runs share, so they could mislead."""
        wanted = {each.subject for each in summaries}
        for run in self._published:
            if run.data.tags.get(_SUBJECT) not in wanted and run.data.tags[_KIND] != _EARLIER:
                mark = "out of date" if run.data.tags[_KIND] == "report" else "earlier launch"
                tags = {_KIND: _EARLIER, _CONTENT: "", _NAME: f"({mark}) {run.info.run_name}"[:250]}
                self._client.label(run.info.run_id, tags)
                run.data.tags.update(tags)

    def publish(self, summary: Summary) -> str:
        """Returns its run's id. MLflow cannot delete a point, so a changed one means a whole new run."""
        kept = self._extended_by(summary)
        for run in self._about(summary):
            if run is not kept:
                self._client.delete_run(run.info.run_id)
        id, sent = (kept.info.run_id, _last_steps(kept)) if kept else (self._create(summary), {})
        now = time.time_ns() // 10**6
        points = [
            Metric(key, value, now, step)
            for key, curve in summary.curves.items()
            for step, value in curve
            if step > sent.get(key, -1)
        ]
        self._client.log_points(id, points)
        # The tags go last, so that a summary left half made is in no view, and is replaced.
        tags = {**summary.tags, _KIND: summary.kind, _CONTENT: summary.content()}
        tags[_NAME] = redact(summary.name)[:250]
        if not kept or not tags.items() <= kept.data.tags.items():
            self._client.label(id, tags, {} if kept else summary.params)
        return id

    def _about(self, summary: Summary) -> list[Any]:
        return [run for run in self._published if run.data.tags.get(_SUBJECT) == summary.subject]

    def _extended_by(self, summary: Summary) -> Any:
        runs = self._about(summary)
        return next((r for r in runs if r.data.tags.get(_CONTENT) == summary.content(_last_steps(r))), None)

    def _create(self, summary: Summary) -> str:
        with tempfile.TemporaryDirectory() as scratch:
            if summary.write_artifacts:
                summary.write_artifacts(Path(scratch))
            tags = {OWNER: self._experiment.owner, _KIND: _INCOMPLETE, _SUBJECT: summary.subject}
            tags[_NAME] = redact(f"({_INCOMPLETE}) {summary.name}")[:250]
            id = self._client.create_run(self._experiment.id, None, tags).info.run_id
            self._client.set_terminated(id)
            if summary.write_artifacts:
                self._client.log_artifacts(id, scratch, summary.kind)
        return id


def _last_steps(run: Any) -> dict[str, int]:
    return {latest.key: latest.step for latest in run.data.to_proto().metrics}
