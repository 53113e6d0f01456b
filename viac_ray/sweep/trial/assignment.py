"""What the driver hands a trial: runs whose settings are resolved, their task, and their code."""

import pickle
from dataclasses import dataclass, field, replace
from pathlib import Path

import cloudpickle

from viac_ray.cluster.workplace import Workplace
from viac_ray.envs.pool import Pool
from viac_ray.envs.processes.pinning import pin_sources
from viac_ray.envs.task import Code, Task
from viac_ray.provenance.stored import StoredCode
from viac_ray.provenance.user_code import Fingerprint, base_of, env_keys, name_of, references
from viac_ray.runs import Run
from viac_ray.storage.files import Folder
from viac_ray.storage.sweep_folder import SweepFolder
from viac_ray.sweep.plan.plan import Plan


@dataclass(frozen=True)
class Job:
    """What all the trials of one launch have in common."""

    storage: Folder
    name: str
    launch: int
    checkpoint_seconds: float
    versions: dict[str, str] = field(default_factory=dict)
    workplace: Workplace | None = None

    @property
    def sweep(self) -> SweepFolder:
        return SweepFolder(self.storage, self.name)


@dataclass(frozen=True)
class Assignment:
    job: Job
    runs: list[Run]
    code: dict[str, Fingerprint]
    # Unpickling a task may import the user's modules, which must wait until the stored ones are in place.
    pickled_task: bytes = field(repr=False)

    @classmethod
    def of(cls, plan: Plan, job: Job, runs: list[Run]) -> "Assignment":
        code = {key: plan.launch.code[key] for key in references(runs[0])}
        return cls(job, runs, code, cloudpickle.dumps(plan.task(runs[0])))

    def take_up(self) -> tuple[list[Run], Task]:
        """Sets this process up to run the code that the launch stored, whatever has been edited since."""
        if self.job.workplace:
            self.job.workplace.enter()
        sources, folder = StoredCode(self.job.sweep, self.code, self.runs[:1]).in_place_of_edits()
        pin_sources(sources)
        task = pickle.loads(self.pickled_task)
        if not folder and self.job.workplace:  # The driver itself may be running from the stored copy.
            folder = task.recipe.folder
        task = replace(task, recipe=replace(task.recipe, folder=folder))
        hashes = {str(path): self._files[name] for path, name in self._names(task).items()}
        return self.runs, replace(task, code=Code(hashes, sources))

    def named(self, pool: Pool) -> Fingerprint:
        """The files that the pool's environments have used, under the names that a launch gives them."""
        if not pool.files:
            return {}
        names, base = self._names(pool.task), self._base(pool.task)
        return {
            names.get(Path(path)) or name_of(Path(path), base, [str(Path.cwd())]): hash
            for path, hash in pool.files.items()
        }

    @property
    def _files(self) -> Fingerprint:
        return next((self.code[key] for key in env_keys(self.runs[0])[-1:]), {})

    def _names(self, task: Task) -> dict[Path, str]:
        base = self._base(task)
        return {(base / name).resolve(): name for name in self._files}

    def _base(self, task: Task) -> Path:
        return base_of(task.recipe.name, Path(task.recipe.folder or Path.cwd()))
