"""MLflow runs that sum up training runs: mean curves, or a report. They carry the tag `viac.summary`."""

import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from mlflow.entities import Metric, Param, RunTag

from viac_ray.redact import redact, without_secrets
from viac_ray.storage.lease import Lease
from viac_ray.storage.sweep_folder import SweepFolder
from viac_ray.tracking.location import connect
from viac_ray.tracking.publisher import publisher_lease

_KIND, _SUBJECT, _CONTENT = "viac.summary", "viac.summary_of", "viac.summary_content"
_EARLIER = "earlier"


@dataclass(frozen=True)
class Summary:
    kind: Literal["seeds", "report"]
    subject: str  # A later summary of the same subject replaces this one.
    content: str  # A hash that changes whenever what it would hold does.
    name: str
    params: Mapping[str, Any] = field(default_factory=dict)
    tags: Mapping[str, str] = field(default_factory=dict)
    curves: Mapping[str, list[tuple[int, float]]] = field(default_factory=dict)
    write_artifacts: Callable[[Path], object] | None = None  # It is called only if MLflow lacks them.


def publish_summaries(sweep: SweepFolder, uri: str, summaries: Iterable[Summary]) -> None:
    """MLflow cannot delete a point, so a summary that has changed is deleted whole and made anew."""
    client = connect(uri)
    experiment = client.get_experiment_by_name(sweep.name)
    if experiment is None or experiment.lifecycle_stage != "active":
        raise LookupError(f"MLflow has no experiment {sweep.name}")
    with Lease(publisher_lease(sweep, uri) / "summaries", "Publishing summaries"):
        published: dict[str, list[Any]] = {}
        for run in client.search_runs(
            [experiment.experiment_id], f"tags.`{_KIND}` != ''", max_results=50_000
        ):
            published.setdefault(run.data.tags.get(_SUBJECT), []).append(run)
        for summary in summaries:
            earlier = published.pop(summary.subject, [])
            current = next((run for run in earlier if run.data.tags.get(_CONTENT) == summary.content), None)
            for run in earlier:
                if run is not current:
                    client.delete_run(run.info.run_id)
            if current is None:
                _create(client, experiment.experiment_id, summary)
        for run in (run for runs in published.values() for run in runs):
            _set_aside(client, run)


def _set_aside(client: Any, run: Any) -> None:
    """Names leave out what a launch's runs share, so an earlier launch's summary could pass for a new one."""
    if run.data.tags[_KIND] != _EARLIER:
        tags = {
            _KIND: _EARLIER,
            _CONTENT: "",
            "mlflow.runName": f"(earlier launch) {run.info.run_name}"[:250],
        }
        client.log_batch(run.info.run_id, tags=[RunTag(*each) for each in tags.items()])


def _create(client: Any, experiment_id: str, summary: Summary) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        if summary.write_artifacts:
            summary.write_artifacts(Path(scratch))
        tags = {**summary.tags, _KIND: summary.kind, _SUBJECT: summary.subject}
        run_id = client.create_run(experiment_id, tags=tags, run_name=redact(summary.name)[:250]).info.run_id
        if summary.write_artifacts:
            client.log_artifacts(run_id, scratch, summary.kind)
    now = time.time_ns() // 10**6
    client.log_batch(
        run_id,
        metrics=[Metric(key, y, now, step) for key, points in summary.curves.items() for step, y in points],
        params=[Param(name, redact(str(value))) for name, value in without_secrets(summary.params).items()],
    )
    client.set_terminated(run_id)
    # This tag goes last, so that a summary left half made is replaced.
    client.set_tag(run_id, _CONTENT, summary.content)
