"""Hands Tune the packs that the queue forms. Tune's own retries and checkpoints stay off."""

import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ray import tune
from ray.exceptions import OutOfMemoryError
from ray.tune.experiment import Experiment, Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import SearchAlgorithm

from viac_ray import ray_internals
from viac_ray.cluster.borrowing import variables
from viac_ray.redact import redact
from viac_ray.rllib.algorithms import VITD3
from viac_ray.sweep.driver.bad_nodes import BadNodes, Suspicion
from viac_ray.sweep.driver.queue import Queue
from viac_ray.sweep.driver.stopping import Stop
from viac_ray.sweep.plan.packing import Placement
from viac_ray.sweep.plan.plan import Plan
from viac_ray.sweep.trial.assignment import Assignment, Job
from viac_ray.sweep.trial.checkpointing import Checkpointer
from viac_ray.sweep.trial.messages import Failure, Kind, TrialFailed
from viac_ray.sweep.trial.trainables import TRAINABLES, in_sweep, trainable_of

ITERATION_SECONDS = 3.0  # A trial reports, and looks for a request to stop, this often.
_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    "TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "0",
}
_MEMORY_STEP = 64 * 2**20
_PREFIX = "viac-sweep-"  # The caller's own Ray may have trainables of the classes' names.


def run_trials(
    plan: Plan, queue: Queue, job: Job, stop: Stop, on_result: Callable[[dict[str, Any]], None]
) -> None:
    """Returns when the queue is empty and every trial has ended, or after a stop."""
    # Pending trials are what an autoscaler sees, and what a finished trial's process is reused for.
    settings = _TUNE_SETTINGS | {"TUNE_MAX_PENDING_TRIALS_PG": str(max(queue.slots, 2))}
    search = _PackSearch(queue, BadNodes(job), partial(trial_config, plan, job), stop, on_result)
    for trainable in TRAINABLES.values():
        tune.register_trainable(_PREFIX + trainable.__name__, in_sweep(trainable))
    # Tune's own folder holds nothing that outlives the launch, so it need not be shared.
    with (
        variables(settings),
        tempfile.TemporaryDirectory(prefix="viac-tune-", ignore_cleanup_errors=True) as scratch,
    ):
        try:
            tune.Tuner(
                _PREFIX + VITD3.__name__,  # Tune needs some trainable here, though each trial names its own.
                tune_config=tune.TuneConfig(search_alg=search, scheduler=_NewestFirst(), reuse_actors=True),
                run_config=tune.RunConfig(
                    name="sweep",
                    storage_path=scratch,
                    verbose=0,
                    stop=_Watcher(search),
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                ),
            ).fit()
        finally:
            search.collect(everything=True)


def trial_config(plan: Plan, job: Job, pack: Placement) -> dict[str, Any]:
    first = pack.members[0].run
    # Tune reuses a process for any trial that asks for equal resources, but a process holds one algorithm's
    # class. So memory is rounded, and each algorithm asks for a few bytes less than the one before it.
    memory = pack.memory // _MEMORY_STEP * _MEMORY_STEP - list(TRAINABLES.values()).index(trainable_of(first))
    return {
        "env": first.settings["env"],
        "num_cpus_for_main_process": pack.cpus,
        "num_gpus_per_learner": pack.gpus,
        "custom_resources_for_main_process": {"memory": memory},
        "min_time_s_per_iteration": min(ITERATION_SECONDS, job.checkpoint_seconds),
        "callbacks": partial(Checkpointer, Assignment.of(plan, job, [member.run for member in pack.members])),
    }


class _PackTrial(Trial):
    placement_group_factory: Any
    failure: Failure | None = None
    actor_id: str | None = None
    suspicion: Suspicion | None = None
    nodes_to_avoid: Sequence[str] = ()

    @property
    def went_wrong(self) -> bool:
        """Whether it failed, or any of its runs did."""
        return bool(self.failure) or any(
            run.state == "failed" for run in self.last_result.get("progress", ())
        )

    def set_ray_actor(self, ray_actor: Any) -> None:
        super().set_ray_actor(ray_actor)
        if ray_actor:
            self.actor_id = ray_internals.id_of_actor(ray_actor)

    def create_placement_group_factory(self) -> None:
        super().create_placement_group_factory()
        if self.nodes_to_avoid:
            elsewhere = {"ray.io/node-id": f"!in({','.join(self.nodes_to_avoid)})"}
            bundles = self.placement_group_factory.bundles
            self.update_resources(tune.PlacementGroupFactory(bundles, bundle_label_selector=[elsewhere]))

    def get_json_state(self) -> tuple[str, str]:
        """Tune would write the config, secrets included, into Ray's shared temporary folder."""
        return "{}", "{}"

    def handle_error(self, exc: Any = None) -> None:
        raised = getattr(exc, "cause", None)
        if isinstance(raised, TrialFailed):
            self.failure = raised.failure
        else:
            kind = Kind.OUT_OF_MEMORY if isinstance(exc, OutOfMemoryError) else Kind.OTHER
            self.failure = Failure(kind, "the trial's process or node was lost", redact(str(exc)))
        self.actor_id = self.actor_id or getattr(exc, "actor_id", None)  # Its process may not have started.
        super().handle_error(exc)


class _NewestFirst(FIFOScheduler):
    """Picks the trial for a freed process. The oldest may have one starting, which Tune would discard."""

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        return next((t for t in reversed(tune_controller.get_trials()) if t.status == Trial.PENDING), None)


class _Unsaved:
    """Tune pickles its helpers for `Tuner.restore`. A sweep resumes from its storage instead."""

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def __deepcopy__(self, memo: dict) -> Any:
        return self


class _PackSearch(_Unsaved, SearchAlgorithm):
    """Unlike a Searcher, it can give each trial its own algorithm."""

    def __init__(
        self,
        queue: Queue,
        bad_nodes: BadNodes,
        config_of: Callable[[Placement], dict[str, Any]],
        stop: Stop,
        on_result: Callable[[dict[str, Any]], None],
    ) -> None:
        self._queue, self._config_of, self.stop, self.on_result = queue, config_of, stop, on_result
        self._bad_nodes = bad_nodes
        self.active: dict[_PackTrial, Placement] = {}

    def add_configurations(self, experiments: Any) -> None:
        self._experiment: Experiment = experiments[0]

    def next_trial(self) -> Trial | None:
        self.collect()
        if self.stop.requested or (pack := self._queue.take()) is None:
            return None
        trial = _PackTrial(
            _PREFIX + trainable_of(pack.members[0].run).__name__,
            config=self._config_of(pack),
            storage=self._experiment.spec["storage"],
            checkpoint_config=self._experiment.spec["checkpoint_config"],
        )
        trial.nodes_to_avoid = self._bad_nodes.resting
        self.active[trial] = pack
        return trial

    def is_finished(self) -> bool:
        self.collect()
        return not self.active and (self.stop.requested or not self._queue)

    def collect(self, everything: bool = False) -> None:
        """Gives ended trials' packs back. One that went wrong waits until its node has been checked."""
        for trial in [trial for trial in self.active if everything or trial.is_finished()]:
            pack, failure = self.active[trial], trial.failure
            if not (everything or self.stop.requested) and trial.went_wrong:
                if trial.suspicion is None:
                    node_id = trial.actor_id and ray_internals.node_of_actor(trial.actor_id)
                    trial.suspicion = self._bad_nodes.suspect(failure, node_id, pack)
                if trial.suspicion.is_open:
                    continue
                failure, trial.suspicion = self._bad_nodes.judge(failure, trial.suspicion, pack), None
                if failure and failure.kind is Kind.LAST_NODE:
                    self.stop.trouble = f"{failure.cause}."
                    self.stop.request(f"Stopping: {self.stop.trouble}")
            del self.active[trial]
            ray_internals.forget_running_means(trial)
            with self.stop.on_trouble():
                self._queue.give_back(pack, failure, stopping=everything or self.stop.requested)


class _Watcher(_Unsaved, tune.Stopper):
    """Sees every result. A callback would too, but given one, Tune imports MLflow to count it."""

    def __init__(self, search: _PackSearch) -> None:
        self._search = search

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        self._search.on_result(result)
        return False

    def stop_all(self) -> bool:
        """Trials stop by themselves, after a checkpoint. This ends those that never started, or hang."""
        stop = self._search.stop
        return stop.requested and (
            stop.overdue or all(t.status != Trial.RUNNING for t in self._search.active)
        )
