"""The Algorithms. RLlib supplies the interface; a Pack does the sampling and learning."""

import gc
import logging
import math
import secrets
import time
from collections.abc import Collection
from dataclasses import asdict, replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import ray
import torch
from gymnasium.spaces import Box
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.sac import SAC
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.core import COMPONENT_LEARNER, COMPONENT_LEARNER_GROUP, DEFAULT_MODULE_ID
from ray.rllib.utils import force_list
from ray.rllib.utils.checkpoints import Checkpointable
from ray.tune import Checkpoint, PlacementGroupFactory
from ray.tune.result import SHOULD_CHECKPOINT

from viac_ray import ray_internals
from viac_ray.envs.episodes import Ending
from viac_ray.envs.make import load_task
from viac_ray.envs.seeds import episode_seed
from viac_ray.envs.task import Task
from viac_ray.errors import UserError
from viac_ray.rllib import configs
from viac_ray.rllib.env_context import create_in_context
from viac_ray.rllib.module import check_shapes
from viac_ray.rllib.refusals import refuse_overrides, refuse_unsupported_hooks, refuses
from viac_ray.rllib.results import evaluation_result, training_result
from viac_ray.runs import Run, is_users_code
from viac_ray.storage.run_folder import Row
from viac_ray.training.checks import refuse_if_unsound
from viac_ray.training.engine import Engine
from viac_ray.training.pack import Pack

logger = logging.getLogger(__name__)
_CHECKPOINT_GROWTH = 1.25


@refuses(
    "compute_single_action compute_actions get_policy get_default_policy_class",
    "For actions, call `get_module().forward_inference({'obs': obs})`.",
)
@refuses(
    "export_model export_policy_model export_policy_checkpoint from_state",
    "Use `save_to_path()` and `from_checkpoint()`, of the Algorithm or of `get_module()`.",
)
@refuses(
    "add_module remove_module add_policy remove_policy",
    "There is one module. To train several runs, use `config.pack()`.",
)
@refuses(
    "restore_env_runners restore_offline_eval_runners evaluate_offline validate_env "
    "workers evaluation_workers restore_workers",
    "There are no env runners and no offline data. The Algorithm checks and steps its own environments.",
)
class PackAlgorithm(Algorithm):
    """What our Algorithms share. RLlib supplies the interface, and a Pack samples and learns.

    One `train()` runs to the next metric row, unless `reporting()` sets an iteration's length.
    """

    config_class: ClassVar[type[configs.PackConfig]]
    config: Any
    metrics: Any
    learner_group: Any
    pack: Pack
    new_rows: list[list[Row]]  # Each run's metric rows from the latest iteration.
    _checkpoint_seconds = math.inf

    def __init__(self, config: Any = None, env: Any = None, **kwargs: Any) -> None:
        self._given_config = config  # Only this has Tune's trial in it, and `setup` needs the trial's id.
        super().__init__(config, env, **kwargs)

    @classmethod
    def get_default_config(cls) -> Any:
        """The paper's settings."""
        return cls.config_class(cls)

    @classmethod
    def resource_help(cls, config: Any) -> str:
        """Names the options that decide what a trial asks for."""
        return "Set `num_gpus_per_learner` and `num_cpus_for_main_process`."

    @classmethod
    def default_resource_request(cls, config: Any) -> PlacementGroupFactory:
        """A trial is one process. By default it gets a GPU if the cluster has any."""
        config = cls.get_default_config().update_from_dict(
            config if isinstance(config, dict) else config.to_dict()
        )
        config.validate()
        gpus = config.num_gpus_per_learner
        if gpus == "auto":
            gpus = int(ray.is_initialized() and "GPU" in ray.cluster_resources())
        bundle = {"CPU": config.num_cpus_for_main_process, "GPU": gpus}
        return PlacementGroupFactory([bundle | config.custom_resources_for_main_process])

    def setup(self, config: Any) -> None:
        """Replaces RLlib's, which would build env runners, connectors and a buffer, and start Ray."""
        config = self.config
        refuse_overrides(type(self))
        ray_internals.set_up_algorithm(self, self._given_config)
        logging.getLogger("ray.rllib").setLevel(config.log_level or "WARN")
        self.callbacks = [callback() for callback in force_list(config.callbacks_class)]
        refuse_unsupported_hooks(self.callbacks)

        runs, task = self._runs_and_task()
        spec = replace(
            config.rl_module_spec,
            observation_space=Box(-np.inf, np.inf, (task.obs_size,), np.float32),
            action_space=Box(np.array(task.low, np.float32), np.array(task.high, np.float32)),
            model_config={"runs": [asdict(run) for run in runs], "device": config.device()},
        )
        self.env_runner_group = None
        self.learner_group = config.build_learner_group(rl_module_spec=spec)
        self.pack = self._make_pack(self._learner().engine, task)
        self.pack.before_evaluation = lambda: self._call_back("evaluate_start", metrics_logger=self.metrics)
        self.new_rows = [[] for _ in runs]
        self._latest_rows: list[Row | None] = [None for _ in runs]
        self._note_checkpoint()
        self._call_back("algorithm_init", metrics_logger=self.metrics)

    def _runs_and_task(self) -> tuple[list[Run], Task]:
        """What to train, and on what. Nothing else in this class reads the config's run settings.

        A subclass that hands over its own runs must also store them: Tune is then asked for no checkpoints.
        """
        config, env = self.config, self.config.env
        in_a_trial, own = self.trial_resources is not None, config.own_settings()
        # Without a seed, trials must differ from each other, and a restored one must keep its own.
        drawn = episode_seed(0, self.trial_id) if in_a_trial else secrets.randbits(32)
        runs = config.resolve_runs(drawn)
        if config.seed is None:
            config["seed"] = drawn
        self._checkpoint_seconds = (
            own.checkpoint_seconds if in_a_trial and config.checkpoint_seconds else math.inf
        )
        if isinstance(env, str):
            env = ray_internals.registered_env_creator(env)
        creator = env and partial(create_in_context, env)
        task = load_task(runs[0].settings, creator, hang_seconds=own.hang_seconds)
        if is_users_code(runs[0].settings["algorithm"]):
            refuse_if_unsound([runs], lambda _: task)
        for note in task.notes:
            logger.warning("%s", note)
        return runs, task

    def _make_pack(self, engine: Engine, task: Task) -> Pack:
        return Pack(engine, task, max(int(self.config.num_cpus_for_main_process) - 1, 0))

    def train(self) -> dict[str, Any]:
        """One iteration. It raises once every run has failed or diverged."""
        result = super().train()
        if len(self.pack.endings) == len(self.pack.runs) and not result["done"]:
            ending = next(iter(self.pack.endings.values()))
            raise RuntimeError(f"The run {ending.state}: {ending.fault.cause}\n{ending.fault.traceback}")
        return result

    def step(self) -> dict[str, Any]:
        """Trains for one iteration, and returns its result without Tune's own keys."""
        first_step, ended = self.pack.step, set(self.pack.endings)
        self.training_step()
        self.new_rows = self.pack.take_rows()
        self._latest_rows = [
            new[-1] if new else old for new, old in zip(self.new_rows, self._latest_rows, strict=True)
        ]
        for index in self.pack.endings.keys() - ended:
            ending = self.pack.endings[index]
            logger.warning("%s %s: %s", self.pack.runs[index].name, ending.state, ending.fault.cause)
        result = training_result(self.pack, self._latest_rows, first_step)
        if any(self.new_rows) and "evaluation" in result:
            self._call_back(
                "evaluate_end", metrics_logger=self.metrics, evaluation_metrics=result["evaluation"]
            )
        if self._checkpoint_is_due():
            result[SHOULD_CHECKPOINT] = True
        return self.metrics.compile() | result

    def training_step(self) -> None:
        """Advances the pack to the end of this iteration."""
        config, pack = self.config, self.pack
        if config.iteration_ends_at_rows:
            pack.advance(until=(pack.step // pack.settings.eval_every + 1) * pack.settings.eval_every)
            return
        until = pack.step + (config.min_sample_timesteps_per_iteration or 0)
        if config.min_time_s_per_iteration:
            pack.advance(seconds=config.min_time_s_per_iteration)
        if config.min_sample_timesteps_per_iteration and pack.step <= until:
            pack.advance(until=until)

    def evaluate(self, parallel_train_future: Any = None) -> dict[str, Any]:
        """Evaluates the current policy. It has no effect on training or on its scheduled evaluations."""
        if not self.pack.settings.eval_episodes:
            raise UserError("`eval_episodes` is 0, so there is nothing to evaluate.")
        outcomes = list(compress(self.pack.evaluate(), self.pack.episodes.live))
        for outcome in outcomes or self.pack.endings.values():
            if isinstance(outcome, Ending):
                raise RuntimeError(f"Evaluation failed: {outcome.fault.cause}\n{outcome.fault.traceback}")
        metrics = [outcome for outcome in outcomes if not isinstance(outcome, Ending)]
        result = evaluation_result(metrics, self.pack.step)
        self._call_back("evaluate_end", metrics_logger=self.metrics, evaluation_metrics=result)
        return result

    def get_module(self, module_id: str = DEFAULT_MODULE_ID) -> Any:
        """The live networks, a PackModule."""
        return self._learner().module.get(module_id)

    def set_weights(self, weights: dict[str, Any]) -> None:
        """Loads what `get_weights()` gave. The optimisers, the replay and the step stay as they are."""
        if set(weights) != {DEFAULT_MODULE_ID}:
            raise UserError(f"Weights have the one key {DEFAULT_MODULE_ID!r}, as `get_weights()` gives them.")
        self.learner_group.set_weights(weights)

    def get_state(
        self,
        components: str | Collection[str] | None = None,
        *,
        not_components: str | Collection[str] | None = None,
        **kwargs: Any,
    ) -> dict[str, Any]:
        """All that training needs to go on exactly, under `pack`, and RLlib's usual `learner_group`."""
        wanted = partial(
            ray_internals.component_filter, self, components=components, not_components=not_components
        )
        state: dict[str, Any] = {"training_iteration": self.training_iteration}
        if wanted("metrics_logger"):
            state["metrics_logger"] = self.metrics.get_state()
        if parts := wanted(COMPONENT_LEARNER_GROUP):
            state[COMPONENT_LEARNER_GROUP] = self.learner_group.get_state(**parts, **kwargs)
        if wanted("pack"):
            snapshots = [self.pack.snapshot(run) for run in range(len(self.pack.runs))]
            state["pack"] = {
                "step": self.pack.step,
                "arrays": [each.arrays for each in snapshots],
                "replay": [each.transitions(each.oldest, each.step) for each in snapshots],
                "endings": dict(self.pack.endings),
                "latest_rows": self._latest_rows,
            }
        return state

    def set_state(self, state: dict[str, Any]) -> None:
        """Loads any part of what `get_state` gives."""
        if "pack" in state:
            self._restore_pack(state["pack"])
        if COMPONENT_LEARNER_GROUP in state:
            self.learner_group.set_state(state[COMPONENT_LEARNER_GROUP])
        if "metrics_logger" in state:
            self.metrics.set_state(state["metrics_logger"])
        if "training_iteration" in state:
            ray_internals.set_training_iteration(self, state["training_iteration"])

    def _restore_pack(self, saved: dict[str, Any]) -> None:
        replay, step = self.pack.engine.replay, saved["step"]
        sizes = len(saved["arrays"]), len(saved["replay"][0])
        past_budget = step > (self.pack.runs[0].steps or math.inf)
        if past_budget or sizes != (len(self.pack.runs), min(step, replay.capacity)):
            raise UserError("The checkpoint has another number of runs, `buffer_size`, or more than `steps`.")
        own = {name: tensor[0] for name, tensor in self.get_module().state_dict().items()}
        check_shapes(
            own, {name: array for name, array in saved["arrays"][0].items() if name.startswith("agent.")}
        )
        for run, transitions in enumerate(saved["replay"]):
            replay.write(run, step - len(transitions), transitions)
        self.pack.restore(step, saved["arrays"], saved["endings"])  # It reads the replay.
        self._latest_rows = saved["latest_rows"]
        self._note_checkpoint()

    def get_checkpointable_components(self) -> list:
        """A checkpoint has the module at RLlib's usual `learner_group/learner/rl_module/default_policy`."""
        return [(COMPONENT_LEARNER_GROUP, self.learner_group)]

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        """Tune and `save()` call this."""
        self.save_to_path(checkpoint_dir)
        self._note_checkpoint()

    def load_checkpoint(self, checkpoint_dir: Any) -> None:
        """Tune and `restore()` call this."""
        self.restore_from_path(checkpoint_dir)

    def save_to_path(self, path: str | Path | None = None, **kwargs: Any) -> str:
        """Writes pickles, which hold the whole replay and the episodes in flight."""
        if kwargs.get("use_msgpack"):
            raise UserError("`use_msgpack` is not available in viac-ray. Checkpoints are pickles.")
        return super().save_to_path(_absolute(path, kwargs), **kwargs)

    def restore_from_path(self, path: str | Path, *args: Any, **kwargs: Any) -> None:
        """Loads a checkpoint, or one `component` of it. One that does not fit changes nothing."""
        # RLlib loads the weights before we can check the rest.
        before = self.learner_group.get_state()
        try:
            Checkpointable.restore_from_path(self, _absolute(path, kwargs), *args, **kwargs)
        except Exception:
            self.learner_group.set_state(before)
            raise
        self._call_back("checkpoint_loaded")

    @classmethod
    def from_checkpoint(cls, path: Any, filesystem: Any = None, **kwargs: Any) -> Any:
        """A new Algorithm that goes on exactly from a path or from a Tune Checkpoint."""
        if isinstance(path, Checkpoint):
            path, filesystem = path.path, path.filesystem
        return super().from_checkpoint(_absolute(path, {"filesystem": filesystem}), filesystem, **kwargs)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Lets Tune reuse the process, which saves importing RLlib for each trial."""
        config = self.get_default_config().update_from_dict(new_config)
        config.validate()
        self.cleanup()
        del self.pack, self.learner_group, self.callbacks
        gc.collect()  # The old replay sits in reference cycles, and the new one needs its memory.
        torch.cuda.empty_cache()  # Otherwise new weights would split the old replay's block, and pin it.
        self.config = config
        self.config.freeze()
        self.metrics.reset()
        self.setup(self.config)
        return True

    def cleanup(self) -> None:
        """Ends the environments' processes."""
        if hasattr(self, "pack"):
            self.pack.close()

    def __repr__(self) -> str:
        # RLlib's reads the config, and so hides any error raised while that is being checked.
        return type(self).__name__

    def _learner(self) -> Any:
        return dict(self.learner_group.get_checkpointable_components())[COMPONENT_LEARNER]

    def _note_checkpoint(self) -> None:
        self._checkpointed_at = self.pack.step, time.monotonic()

    def _checkpoint_is_due(self) -> bool:
        """By default Tune saves a trial only at its end, so `Tuner.restore` would start it again.

        Tune also keeps every checkpoint, replay and all, so the gaps between them grow with the run.
        """
        step, since = self._checkpointed_at
        waited = time.monotonic() - since >= self._checkpoint_seconds
        return waited and self.pack.step >= step * _CHECKPOINT_GROWTH

    def _call_back(self, hook: str, **arguments: Any) -> None:
        functions = getattr(self.config, f"callbacks_on_{hook}")
        make_callback(f"on_{hook}", self.callbacks, functions, kwargs={"algorithm": self, **arguments})


def _absolute(path: Any, options: dict[str, Any]) -> Any:
    """RLlib takes a relative path for a URI with no scheme, and refuses it."""
    return (
        path if path is None or options.get("filesystem") or "://" in str(path) else str(Path(path).resolve())
    )


class TD3(PackAlgorithm):
    """TD3 (Fujimoto et al., 2018), the baseline of VITD3."""

    config_class: ClassVar[type[configs.PackConfig]] = configs.TD3Config


class VITD3(TD3):
    """TD3 with a value-improvement operator in its critics' update. The default is the expectile loss."""

    config_class = configs.VITD3Config


class TD7(TD3):
    """TD7 (Fujimoto et al., 2023), with uniform replay and no policy checkpoints: the baseline of VITD7."""

    config_class: ClassVar[type[configs.PackConfig]] = configs.TD7Config


class VITD7(TD7):
    """TD7 with a value-improvement operator in its critics' update. The default is the expectile loss."""

    config_class = configs.VITD7Config


class VISAC(PackAlgorithm, SAC):
    """SAC with a value-improvement operator. It is an RLlib SAC by type, but runs none of that code."""

    config_class = configs.VISACConfig


class CustomAlgorithm(PackAlgorithm):
    """Trains a `viac_ray.Agent` of your own, with any operator that it takes."""

    config_class = configs.CustomAlgorithmConfig
