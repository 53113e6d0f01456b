"""Sends committed rows, states and policies to MLflow. Sending anything twice changes nothing."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlflow.entities import Metric, Param, RunTag, ViewType

from viac_ray.redact import redact, without_secrets
from viac_ray.runs import Run, digest, short_groups
from viac_ray.storage.files import Damaged, Folder
from viac_ray.storage.lease import live_holder
from viac_ray.storage.run_folder import Commit, State
from viac_ray.storage.sweep_folder import SweepFolder, state_of
from viac_ray.tracking.location import artifact_folder, connect, sqlite_file

_SUPERSEDED = "(superseded) "
_STATUS = {
    "pending": "SCHEDULED",
    "running": "RUNNING",
    "finished": "FINISHED",
    "stopped": "KILLED",
    "failed": "FAILED",
    "diverged": "FAILED",
}


class Deleted(Exception):
    """The experiment was deleted in MLflow, which keeps its name and refuses writes to it."""


@dataclass
class _Mirror:
    """What MLflow has for a run."""

    id: str
    status: str
    tags: dict[str, str]
    deleted: bool = False


def publisher_lease(sweep: SweepFolder, uri: str) -> Folder:
    return sweep.folder / "publishers" / digest(redact(uri))


class Publisher:
    """It reads MLflow's state once, so make a new one after any error. Hold `publisher_lease` to publish."""

    def __init__(self, sweep: SweepFolder, uri: str, *, restore: bool = False) -> None:
        self._sweep, self.client = sweep, connect(uri)
        self.restored: list[str] = []
        self.problems: dict[str, str] = {}  # These are keyed by run id.
        self.rows: dict[str, int] = {}  # The step of each run's last published row.
        self.experiment_id = self._experiment(uri, restore)
        self._mirrors: dict[str, dict[str, _Mirror]] = defaultdict(dict)  # The keys are run id, then origin.
        for found in sorted(self._search(), key=lambda each: each.info.lifecycle_stage == "active"):
            if "viac.run_id" in (tags := found.data.tags):
                mirror = _Mirror(
                    found.info.run_id, found.info.status, tags, found.info.lifecycle_stage != "active"
                )
                self._mirrors[tags["viac.run_id"]][tags.get("viac.origin", "")] = mirror
        self._launched, self._runs = {run.id for run in sweep.last_launch().runs}, sweep.runs_by_id()
        self._names = short_groups(self._runs.values())
        if restore:
            self._restore_runs()

    def publish(
        self, ids: Collection[str] | None = None, after_each: Callable[[], object] = lambda: None
    ) -> None:
        holder = live_holder(self._sweep.lease)
        for id in self._sweep.run_ids() if ids is None else ids:
            if (run := self._runs.get(id)) and (commit := self._sweep.run(run).latest()).origin:
                live_launch = holder.number if holder and id in self._launched else None
                self.problems.pop(id, None)
                try:
                    self._publish(run, commit, state_of(run, commit, live_launch))
                except Damaged as damage:
                    self.problems[id] = str(damage)
                after_each()

    def _publish(self, run: Run, commit: Commit, state: State) -> None:
        for origin, other in self._mirrors[run.id].items():
            if origin != commit.origin and not other.deleted:
                self._set_aside(other)
        mirror = self._mirrors[run.id].get(commit.origin) or self._create(run, commit)
        if mirror.deleted:
            self.problems[run.id] = (
                f"run {run.id} was deleted in MLflow; `viac sync {self._sweep.name}` restores it"
            )
            return
        folder, tags = self._sweep.run(run), _changing_tags(run, commit, state)
        sent = int(mirror.tags.get("viac.published_step", -1))
        if commit.last_row_step > sent:
            rows = [row for row in folder.history()[1] if row["step"] > sent]
            points = [
                Metric(k, v, row["time"], row["step"]) for row in rows for k, v in row["metrics"].items()
            ]
            self.client.log_batch(mirror.id, metrics=points)
            sent = rows[-1]["step"] if rows else sent
        tags["viac.published_step"] = str(sent)
        # A name grows when a later launch varies another setting, unless the user has renamed the run.
        if mirror.tags.get("viac.name") == mirror.tags.get("mlflow.runName"):
            tags["viac.name"] = tags["mlflow.runName"] = self._name(run)
        if state == "finished" and mirror.tags.get("viac.policy_step") != str(commit.step):
            try:
                self._upload(mirror, folder.policy_file(run, commit))
                tags["viac.policy_step"] = str(commit.step)
            except Damaged as damage:
                self.problems[run.id] = f"run {run.id} has no policy, as {damage}"
        # The tags go last, so that they never claim what a crash kept from arriving.
        if changed := [
            RunTag(key, value) for key, value in tags.items() if mirror.tags.get(key, "") != value
        ]:
            given = {} if "viac.state" in mirror.tags else without_secrets(run.settings) | {"seed": run.seed}
            params = [Param(name, redact(str(value))) for name, value in given.items()]
            self.client.log_batch(mirror.id, params=params, tags=changed)
            mirror.tags |= tags
        if mirror.status != (status := _STATUS[state]):
            if state in ("pending", "running"):
                self.client.update_run(mirror.id, status=status)
            else:
                self.client.set_terminated(mirror.id, status)
            mirror.status = status
        self.rows[run.id] = sent

    def _create(self, run: Run, commit: Commit) -> _Mirror:
        tags = {"viac.run_id": run.id, "viac.origin": commit.origin, "viac.group": redact(run.group)}
        tags["viac.name"] = tags["mlflow.runName"] = self._name(run)
        created = self.client.create_run(self.experiment_id, commit.started, tags, self._name(run))
        mirror = self._mirrors[run.id][commit.origin] = _Mirror(
            created.info.run_id, created.info.status, tags
        )
        return mirror

    def _set_aside(self, mirror: _Mirror) -> None:
        """Takes another training of the same run out of its group, which MLflow would average it into."""
        if not mirror.tags.get("viac.group", "").startswith(_SUPERSEDED):
            keys = ("viac.group", "viac.name", "mlflow.runName")
            tags = {key: _SUPERSEDED + mirror.tags.get(key, "")[:230] for key in keys}
            self.client.log_batch(mirror.id, tags=[RunTag(*each) for each in tags.items()])
            mirror.tags |= tags

    def _name(self, run: Run) -> str:
        return f"{redact(self._names[run.id])[:230]} seed={run.seed}"

    def _upload(self, mirror: _Mirror, policy: bytes) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch) / "policy.safetensors"
            path.write_bytes(policy)
            self.client.log_artifact(mirror.id, path, "policy")

    def _experiment(self, uri: str, restore: bool) -> str:
        name = self._sweep.name
        if (found := self.client.get_experiment_by_name(name)) is None:
            database = sqlite_file(uri)
            artifacts = database and (artifact_folder(database) / digest(name)).as_uri()
            # This tag makes the UI open on the runs, and not on language models' traces.
            kind = {"mlflow.experimentKind": "custom_model_development"}
            return self.client.create_experiment(name, artifacts, kind)
        if found.lifecycle_stage != "active":
            if not restore:
                raise Deleted(f"the experiment was deleted in MLflow; `viac sync {name}` restores it")
            self.client.restore_experiment(found.experiment_id)
            self.restored.append(f"the experiment {name}")
        return found.experiment_id

    def _restore_runs(self) -> None:
        for id, run in self._runs.items():
            for origin, mirror in self._mirrors[id].items():
                if mirror.deleted and self._sweep.run(run).latest().origin == origin:
                    self.client.restore_run(mirror.id)
                    mirror.deleted = False
                    self.restored.append(run.name)

    def _search(self) -> Iterator[Any]:
        token = None
        while True:
            page = self.client.search_runs([self.experiment_id], run_view_type=ViewType.ALL, page_token=token)
            yield from page
            if not (token := page.token):
                return


def _changing_tags(run: Run, commit: Commit, state: State) -> dict[str, str]:
    """MLflow's params cannot change, so whatever can is a tag."""
    tags = {
        "group": run.group,  # This undoes `_set_aside`, if the run's folder is restored.
        "state": state,
        "steps": run.steps,
        "attempts": commit.attempt,
        "host": commit.host,
        "error": commit.error or "",
        "notes": "; ".join(commit.notes)[-4000:],
    }
    for versions in commit.versions[-1:]:
        tags |= {f"version.{name}": version for name, version in versions.items() if name != "from_step"}
    return {f"viac.{name}": redact(str(value)) for name, value in tags.items()}
