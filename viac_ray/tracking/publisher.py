"""Sends committed rows, states and policies to MLflow. Sending anything twice changes nothing."""

import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from mlflow.entities import Metric

from viac_ray.errors import StorageError
from viac_ray.redact import redact
from viac_ray.runs import Run, digest
from viac_ray.storage.files import Damaged, Folder
from viac_ray.storage.labels import labels_of
from viac_ray.storage.lease import live_holder
from viac_ray.storage.run_folder import Commit
from viac_ray.storage.sweep_folder import Standing, SweepFolder, state_of
from viac_ray.tracking.experiment.descriptions import (
    CUT_NOTE,
    DESCRIPTION,
    describe_failure,
    describe_sweep,
    with_own_notes,
)
from viac_ray.tracking.experiment.experiment import OWNER, SUPERSEDED, Experiment
from viac_ray.tracking.experiment.names import COLOUR, Names
from viac_ray.tracking.experiment.views import save_views
from viac_ray.tracking.refusal import explain

FAILED_UPLOAD_SECONDS = 15.0  # Once failed uploads have taken this long, the rest wait for another pass.
_NAME, _ORIGIN = "mlflow.runName", "viac.origin"
_LIVE = {"pending": "SCHEDULED", "running": "RUNNING"}
_ENDED = {"finished": "FINISHED", "failed": "FAILED", "diverged": "FAILED"}  # Any other state is KILLED.


@dataclass
class _Mirror:
    """What MLflow has for one training of a run. It has no origin until the run starts."""

    id: str
    status: str
    tags: dict[str, str]
    deleted: bool = False

    @property
    def origin(self) -> str:
        return self.tags.get(_ORIGIN, "")


def publisher_lease(sweep: SweepFolder, uri: str) -> Folder:
    """Whoever holds this lease is alone in writing the sweep to that MLflow."""
    return sweep.folder / "publishers" / digest(redact(uri))


class Publisher:
    """It reads MLflow's state once, so make a new one after it raises. Hold `publisher_lease` to publish.

    Attributes:
        problems: By run id, what MLflow lacks of a run, and why.
        rows: By run id, the step of the last published row.
        backlog: The runs that have not started, and that a limited pass has left for the next.
        restored: With `restore`, whatever had been deleted in MLflow and was brought back.
    """

    def __init__(self, sweep: SweepFolder, uri: str, *, restore: bool = False) -> None:
        self._sweep, self.experiment = sweep, Experiment(sweep, uri, restore=restore)
        self.client, self.experiment_id = self.experiment.client, self.experiment.id
        self.problems: dict[str, str] = {}
        self.rows: dict[str, int] = {}
        self.backlog: dict[str, None] = {}
        self.restored = [f"the experiment {sweep.name}"] * self.experiment.restored
        self._mirrors: dict[str, list[_Mirror]] = defaultdict(list)
        self._read_mirrors("!= ''")
        self._runs: dict[str, Run] = {}
        self.follow_launch()
        self._unread: set[str] = set()  # MLflow may have more or less of these runs than we know.
        if restore:
            self._restore_runs()

    def follow_launch(self) -> set[str]:
        """Reads the launch again, and returns the ids of the runs that a search has added or cut since."""
        launch = self._sweep.last_launch()
        changed = {run.id for run in launch.runs if self._runs.get(run.id) != run}
        self._runs = self.experiment.runs = self.experiment.runs | {run.id: run for run in launch.runs}
        self._launched, self._labels = {run.id for run in launch.runs}, labels_of(launch, self._runs.values())
        self._names = Names(launch, list(self._runs.values()))
        return changed

    def publish(
        self,
        ids: Collection[str] | None = None,
        after_each: Callable[[], object] = lambda: None,
        *,
        unstarted: int | None = None,
    ) -> None:
        """Publishes these runs, or all, and then at most `unstarted` of those that have not started.

        It raises only if MLflow or storage as a whole is in trouble. A run's own goes in `problems`.
        """
        holder = live_holder(self._sweep.lease)

        def standing(id: str, commit: Commit) -> Standing:
            live_launch = holder.number if holder and id in self._launched else None
            return Standing(self._runs[id], commit, state_of(self._runs[id], commit, live_launch))

        def read(ids: Iterable[str]) -> list[Standing]:
            return self._sweep.map(lambda id: standing(id, self._sweep.run(self._runs[id]).latest()), ids)

        if ids is None:
            stored = set(self._sweep.run_ids())
            standings = read(id for id in self._runs if id in stored)
            self.backlog = dict.fromkeys(id for id in self._runs if id not in stored)
            self._begin(standings + [standing(id, Commit()) for id in self.backlog])
        else:
            standings = read(id for id in ids if id in self._runs)
        # A pass may be cut short, so the runs that MLflow shows as running are corrected first.
        standings.sort(key=lambda each: all(m.status != "RUNNING" for m in self._mirrors[each.run.id]))
        for each in standings:
            self.backlog.pop(each.run.id, None)
        standings += [standing(id, Commit()) for id in islice(self.backlog, unstarted)]
        for each in standings:
            self.problems.pop(each.run.id, None)
            self._apart(each.run.id, partial(self._publish, each))
            self.backlog.pop(each.run.id, None)
            after_each()
        self._upload_policies(standings, after_each)

    def _begin(self, standings: list[Standing]) -> None:
        """Corrects what would mislead most, if a full pass were cut short."""
        save_views(self.experiment)
        describe_sweep(self.experiment, (each for each in standings if each.run.id in self._launched))
        for id in set(self._mirrors) - set(self._runs):
            self._apart(id, partial(self._retire_all_but, id, None))

    def _apart(self, id: str, work: Callable[[], object]) -> bool:
        """Does one run's work, keeps its trouble from the other runs, and returns whether it went well."""
        try:
            if id in self._unread:
                self._read_mirrors(f"= '{id}'")
                self._unread.remove(id)
            work()
            return True
        except StorageError:
            raise
        except Damaged as damage:
            self.problems[id] = f"run {id} is incomplete, as {damage}"
        except Exception as error:  # Whatever MLflow, its artifact store or the network may raise.
            self.client.get_experiment(self.experiment_id)  # This raises if the trouble is everyone's.
            self.problems[id] = f"run {id}: {explain(error, self.experiment.uri)}"
            self._unread.add(id)
        return False

    def _publish(self, standing: Standing) -> None:
        run, commit, state = standing.run, standing.commit, standing.state
        if commit.error and not commit.origin:
            raise Damaged(commit.error)
        wanted = bool(commit.origin) or run.id in self._launched
        mirror = self._mirror(standing) if wanted else None
        self._retire_all_but(run.id, mirror)
        if mirror is None:
            return
        if mirror.deleted:
            advice = f"`viac sync {self._sweep.name}` restores it"
            self.problems[run.id] = f"run {run.id} was deleted in MLflow; {advice}"
            self._unread.add(run.id)
            return
        if mirror.origin != commit.origin:  # No point may reach a run that a later training could take over.
            self._tag(mirror, {_ORIGIN: commit.origin})
        sent = int(mirror.tags.get("viac.published_step", -1))
        if commit.last_row_step > sent:
            rows = [row for row in self._sweep.run(run).history()[1] if row["step"] > sent]
            points = [Metric(k, v, r["time"], r["step"]) for r in rows for k, v in r["metrics"].items()]
            self.client.log_points(mirror.id, points)
            sent = rows[-1]["step"] if rows else sent
        # The tags go after the points, so that they never claim what a crash kept from arriving.
        tags = self._changing_tags(standing, mirror) | {"viac.published_step": str(sent)}
        self._tag(mirror, tags, {} if "viac.state" in mirror.tags else run.settings | {"seed": run.seed})
        self._set_status(mirror, (_LIVE | _ENDED).get(state, "KILLED"), standing)
        if commit.origin:
            self.rows[run.id] = sent

    def _mirror(self, standing: Standing) -> _Mirror:
        """The MLflow run of this training, or else the one that has been waiting for it, or a new one."""
        run, commit, known = standing.run, standing.commit, self._mirrors[standing.run.id]
        if found := self._of_training(standing) or next((each for each in known if not each.origin), None):
            return found
        name = self._names.of_run(run, standing.state)
        tags = {OWNER: self.experiment.owner, "viac.run_id": run.id, _ORIGIN: commit.origin}
        tags |= {"viac.name": name, _NAME: name}
        created = self.client.create_run(self.experiment_id, commit.started or None, tags).info
        known.append(_Mirror(created.run_id, created.status, tags))
        return known[-1]

    def _of_training(self, standing: Standing) -> _Mirror | None:
        same = [each for each in self._mirrors[standing.run.id] if each.origin == standing.commit.origin]
        return min(same, key=lambda each: each.deleted, default=None)

    def _changing_tags(self, standing: Standing, mirror: _Mirror) -> dict[str, str]:
        """MLflow's params cannot change, so whatever can is a tag."""
        run, commit = standing.run, standing.commit
        facts = {
            # This undoes a setting aside, if the run's folder is restored.
            "group": self._names.mark(run) + run.group,
            "label": self._labels.get(run.id, ""),
            "launch": "last" if run.id in self._launched else "earlier",
            "state": standing.state,
            "steps": run.steps,
            "attempts": commit.attempt,
            "host": commit.host,
            "error": commit.error or "",
            "notes": redact("; ".join(commit.notes))[-4000:],
        }
        for versions in commit.versions[-1:]:
            facts |= {f"version.{name}": version for name, version in versions.items() if name != "from_step"}
        tags = {f"viac.{name}": redact(str(value)) for name, value in facts.items()}
        tags |= {OWNER: self.experiment.owner, COLOUR: mirror.tags.get(COLOUR) or self._names.colour_of(run)}
        failed = commit.error if _ENDED.get(standing.state) == "FAILED" else None
        name, theirs = self._names.of_run(run, standing.state), mirror.tags
        if failed or name != theirs.get("viac.name"):
            # The user may have just edited the name or description.
            theirs = self.client.get_run(mirror.id).data.tags
            if theirs.get("viac.name") == theirs.get(_NAME):
                tags[_NAME] = name
            tags["viac.name"] = name
            failure = describe_failure(self._sweep.run(run), failed) if failed else ""
            ours = CUT_NOTE.format(run.steps) if standing.state == "cut" else failure
            tags[DESCRIPTION] = with_own_notes(ours, theirs.get(DESCRIPTION, ""))
        return tags

    def _retire_all_but(self, id: str, current: _Mirror | None) -> None:
        """Takes the run's other trainings out of its group, which MLflow would average them into."""
        for mirror in [each for each in self._mirrors[id] if each is not current and not each.deleted]:
            if not mirror.origin:
                self.client.delete_run(mirror.id)
                self._mirrors[id].remove(mirror)
            elif self.experiment.owns(mirror.tags):
                if mirror.status in _LIVE.values():
                    self._set_status(mirror, "KILLED")
                keys = ("viac.group", "viac.name", _NAME)
                plain = {key: mirror.tags.get(key, "").removeprefix(SUPERSEDED)[:230] for key in keys}
                self._tag(mirror, {k: SUPERSEDED + v for k, v in plain.items()} | {"viac.launch": "earlier"})

    def _upload_policies(self, standings: list[Standing], after_each: Callable[[], object]) -> None:
        """These come last, so that an artifact store that is slow or refuses holds back no curve."""
        lost = 0.0
        for each in standings:
            id, mirror, started = each.run.id, self._of_training(each), time.monotonic()
            # A run that was taken over from a longer one has its rows, but no checkpoint.
            if each.state != "finished" or not each.commit.checkpoints or id in self.problems or not mirror:
                continue
            if mirror.tags.get("viac.policy_step") == str(each.commit.step):
                continue
            if lost > FAILED_UPLOAD_SECONDS:
                self.problems[id] = f"run {id} has no policy yet, as other uploads have failed"
            elif not self._apart(id, partial(self._upload, each, mirror)):
                lost += time.monotonic() - started
            after_each()

    def _upload(self, standing: Standing, mirror: _Mirror) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch) / "policy.safetensors"
            path.write_bytes(self._sweep.run(standing.run).policy_file(standing.run, standing.commit))
            self.client.log_artifact(mirror.id, path, "policy")
        self._tag(mirror, {"viac.policy_step": str(standing.commit.step)})

    def _tag(self, mirror: _Mirror, tags: dict[str, str], params: Mapping[str, Any] = {}) -> None:
        if changed := {key: value for key, value in tags.items() if mirror.tags.get(key, "") != value}:
            self.client.label(mirror.id, changed, params)
            mirror.tags |= changed

    def _set_status(self, mirror: _Mirror, status: str, standing: Standing | None = None) -> None:
        if mirror.status == status:
            return
        if status in _LIVE.values():
            self.client.update_run(mirror.id, status)
        else:
            self.client.set_terminated(mirror.id, status, standing and self._ended_at(standing))
        mirror.status = status

    def _ended_at(self, standing: Standing) -> int | None:
        """The time of its last row. MLflow would count the wait for its publication into a run's duration."""
        with suppress(Damaged, IndexError):
            return max(self._sweep.run(standing.run).history()[1][-1]["time"], standing.commit.started)
        return None

    def _read_mirrors(self, id_condition: str) -> None:
        found: dict[str, list[_Mirror]] = defaultdict(list)
        for each in self.experiment.search(f"tags.`viac.run_id` {id_condition}", deleted_too=True):
            info = each.info
            mirror = _Mirror(info.run_id, info.status, each.data.tags, info.lifecycle_stage != "active")
            mirrors = found[mirror.tags["viac.run_id"]]
            if mirror.origin or not mirror.deleted:  # A deleted run that never started held nothing.
                mirrors.append(mirror)
        self._mirrors.update(found)

    def _restore_runs(self) -> None:
        for id, run in self._runs.items():
            for mirror in self._mirrors[id]:
                if mirror.deleted and self._sweep.run(run).latest().origin == mirror.origin:
                    self.client.restore_run(mirror.id)
                    mirror.deleted = False
                    self.restored.append(run.name)
