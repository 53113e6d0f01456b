"""Finding or making the experiment that belongs to a sweep, among those of other people."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

from mlflow.entities import ViewType
from mlflow.exceptions import MlflowException

from viac_ray.runs import digest
from viac_ray.storage.sweep_folder import SweepFolder
from viac_ray.tracking.client import PatientClient
from viac_ray.tracking.experiment.owner import owner_of
from viac_ray.tracking.location import artifact_folder, is_default, sqlite_file

OWNER = "viac.owner"
SUPERSEDED = "(superseded) "
# A storage's default database goes wherever the storage goes, so its owner never changes.
_ITS_STORAGE = "storage"


class Deleted(Exception):
    """The experiment was deleted in MLflow, which keeps its name and refuses writes to it."""


class Experiment:
    """It has the sweep's name or, if that is another's, the name and the start of the sweep's `owner`.

    With `restore`, one that was deleted in MLflow is brought back.
    """

    def __init__(self, sweep: SweepFolder, uri: str, *, restore: bool = False) -> None:
        self.sweep, self.uri, self.client = sweep, uri, PatientClient(uri)
        self.runs = sweep.runs_by_id()
        self.owner = _ITS_STORAGE if is_default(sweep.storage, uri) else owner_of(sweep)
        found = self._find()
        self.id: str = found.experiment_id
        self.tags: dict[str, str] = dict(found.tags)
        self.restored = found.lifecycle_stage != "active"
        if self.restored:
            if not restore:
                raise Deleted(f"the experiment was deleted in MLflow; `viac sync {sweep.name}` restores it")
            self.client.restore_experiment(self.id)
        self.set_tags({OWNER: self.owner})

    def search(self, condition: str = "", *, deleted_too: bool = False) -> Iterator[Any]:
        """Its MLflow runs that meet a condition in MLflow's search syntax."""
        return self._search(self.id, condition, ViewType.ALL if deleted_too else ViewType.ACTIVE_ONLY)

    def set_tags(self, tags: Mapping[str, str]) -> None:
        """Sends those that have changed."""
        for key, value in tags.items():
            if self.tags.get(key) != value:
                self.client.set_experiment_tag(self.id, key, value)
                self.tags[key] = value

    def owns(self, tags: Mapping[str, str]) -> bool:
        """Whether the sweep made the training run that has these tags."""
        # Release 0.2.0 marked no owner, and put all sweeps of one name in one experiment.
        return OWNER in tags or self.owner == _ITS_STORAGE or self._is_in_storage(tags)

    def is_unshared(self) -> bool:
        """Whether no other sweep's run is current here, so that summaries without an owner are ours."""
        trained = (each.data.tags for each in self.search("tags.`viac.run_id` != ''"))
        return all(self.owns(tags) or tags.get("viac.group", "").startswith(SUPERSEDED) for tags in trained)

    def _find(self) -> Any:
        plain, apart = self.sweep.name, f"{self.sweep.name} ({self.owner[:7]})"
        if found := self.client.get_experiment_by_name(apart):
            return found
        try:
            found = self.client.get_experiment_by_name(plain) or self._create(plain)
            if found.tags.get(OWNER) == self.owner:
                return found
            if OWNER not in found.tags and self._can_adopt(found):
                if found.lifecycle_stage == "active":  # This finds out whether we may write to it.
                    self.client.set_experiment_tag(found.experiment_id, OWNER, self.owner)
                return found
        except MlflowException as error:
            if error.error_code != "PERMISSION_DENIED":
                raise
        return self._create(apart)

    def _can_adopt(self, found: Any) -> bool:
        """An experiment without an owner is ours if it holds one of our runs, or was made empty for us."""
        if self.owner == _ITS_STORAGE:
            return True
        runs = self._search(found.experiment_id, "", ViewType.ALL)
        if (first := next(runs, None)) is None:
            return found.lifecycle_stage == "active"
        return any(self._is_in_storage(each.data.tags) for each in chain([first], runs))

    def _is_in_storage(self, tags: Mapping[str, str]) -> bool:
        run, origin = self.runs.get(tags.get("viac.run_id", "")), tags.get("viac.origin")
        return bool(run and origin and self.sweep.run(run).latest().origin == origin)

    def _create(self, name: str) -> Any:
        database = sqlite_file(self.uri)
        artifacts = database and (artifact_folder(database) / digest(name)).as_uri()
        # The kind makes the UI open on the runs, and not on language models' traces.
        tags = {OWNER: self.owner, "mlflow.experimentKind": "custom_model_development"}
        try:
            self.client.create_experiment(name, artifacts, tags)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        return self.client.get_experiment_by_name(name)

    def _search(self, id: str, condition: str, view: int) -> Iterator[Any]:
        token = None
        while True:
            page = self.client.search_runs([id], condition, view, page_token=token)
            yield from page
            if not (token := page.token):
                return
