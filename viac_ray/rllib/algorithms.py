"""The Algorithms. RLlib supplies the interface; a Pack does the sampling and learning."""

import gc
import logging
import math
import secrets
from collections.abc import Collection
from dataclasses import asdict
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
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.utils import force_list
from ray.rllib.utils.checkpoints import Checkpointable
from ray.tune import Checkpoint, PlacementGroupFactory
from ray.tune.registry import ENV_CREATOR, _global_registry

from viac_ray.envs.episodes import Ending
from viac_ray.envs.make import Task, load_task
from viac_ray.envs.seeds import episode_seed
from viac_ray.errors import UserError
from viac_ray.rllib import configs
from viac_ray.rllib.callbacks import refuse_unsupported_hooks
from viac_ray.rllib.env_context import create_in_context
from viac_ray.rllib.module import PackModule
from viac_ray.rllib.results import evaluation_result, training_result
from viac_ray.runs import Run
from viac_ray.storage.run_folder import Row
from viac_ray.training.engine import Engine
from viac_ray.training.pack import Pack

logger = logging.getLogger(__name__)


class PackAlgorithm(Algorithm):
    """One `train()` runs to the next metric row, unless `reporting()` sets an iteration's length."""

    config_class: ClassVar[type[configs.PackConfig]]
    config: Any
    metrics: Any
    learner_group: Any
    pack: Pack
    new_rows: list[list[Row]]  # Each run's metric rows from the latest iteration.

    @classmethod
    def get_default_config(cls) -> Any:
        return cls.config_class(cls)

    @classmethod
    def default_resource_request(cls, config: Any) -> PlacementGroupFactory:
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
        # Algorithm.setup would build env runners, connectors and an episode buffer, and start Ray.
        config = self.config
        logging.getLogger("ray.rllib").setLevel(config.log_level or "WARN")
        self.callbacks = [callback() for callback in force_list(config.callbacks_class)]
        refuse_unsupported_hooks(self.callbacks)

        runs, task = self._runs_and_task()
        spec = RLModuleSpec(
            module_class=PackModule,
            observation_space=Box(-np.inf, np.inf, (task.obs_size,), np.float32),
            action_space=Box(np.array(task.low, np.float32), np.array(task.high, np.float32)),
            model_config={"runs": [asdict(run) for run in runs], "device": self._device()},
        )
        self.env_runner_group = None
        self._set_up_metrics()
        self.learner_group = config.build_learner_group(rl_module_spec=spec)
        self.pack = self._make_pack(self.learner_group._learner.engine, task)
        self.pack.before_evaluation = lambda: self._call_back("evaluate_start", metrics_logger=self.metrics)
        self.new_rows = [[] for _ in runs]
        self._latest_rows: list[Row | None] = [None for _ in runs]
        self._call_back("algorithm_init", metrics_logger=self.metrics)

    def _runs_and_task(self) -> tuple[list[Run], Task]:
        """What to train, and on what. Nothing else in this class reads the config's run settings."""
        config, env = self.config, self.config.env
        # Without a seed, trials must differ from each other, and a restored one must keep its own.
        drawn = episode_seed(0, self.trial_id) if self._trial_info else secrets.randbits(32)
        runs = config.resolve_runs(drawn)
        if config.seed is None:
            config["seed"] = drawn
        if isinstance(env, str):
            env = (
                _global_registry.get(ENV_CREATOR, env)
                if _global_registry.contains(ENV_CREATOR, env)
                else None
            )
        return runs, load_task(runs[0].settings, env and partial(create_in_context, env))

    def _make_pack(self, engine: Engine, task: Task) -> Pack:
        return Pack(engine, task, max(int(self.config.num_cpus_for_main_process) - 1, 0))

    def train(self) -> dict[str, Any]:
        result = super().train()
        if len(self.pack.endings) == len(self.pack.runs) and not result["done"]:
            ending = next(iter(self.pack.endings.values()))
            raise RuntimeError(f"The run {ending.state}: {ending.fault.cause}\n{ending.fault.traceback}")
        return result

    def step(self) -> dict[str, Any]:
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
        return self.metrics.compile() | result

    def training_step(self) -> None:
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
        return self.learner_group._learner.module.get(module_id)

    def get_state(
        self,
        components: str | Collection[str] | None = None,
        *,
        not_components: str | Collection[str] | None = None,
        **kwargs: Any,
    ) -> dict[str, Any]:
        state: dict[str, Any] = {"training_iteration": self.training_iteration}
        if self._check_component("metrics_logger", components, not_components):
            state["metrics_logger"] = self.metrics.get_state()
        if self._check_component("pack", components, not_components):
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
        self._iteration = state["training_iteration"]
        if "metrics_logger" in state:
            self.metrics.set_state(state["metrics_logger"])
        if saved := state.get("pack"):
            replay, step = self.pack.engine.replay, saved["step"]
            sizes = len(saved["arrays"]), len(saved["replay"][0])
            past_budget = step > (self.pack.runs[0].steps or math.inf)
            if past_budget or sizes != (len(self.pack.runs), min(step, replay.capacity)):
                raise UserError(
                    "The checkpoint has another number of runs, `buffer_size`, or more than `steps`."
                )
            for run, transitions in enumerate(saved["replay"]):
                replay.write(run, step - len(transitions), transitions)
            self.pack.restore(step, saved["arrays"], saved["endings"])  # It reads the replay.
            self._latest_rows = saved["latest_rows"]

    def get_checkpointable_components(self) -> list:
        return []  # All the state is one value.

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        self.save_to_path(checkpoint_dir)

    def load_checkpoint(self, checkpoint_dir: Any) -> None:
        self.restore_from_path(checkpoint_dir)

    def save_to_path(self, path: str | Path | None = None, **kwargs: Any) -> str:
        return super().save_to_path(_absolute(path, kwargs), **kwargs)

    def restore_from_path(self, path: str | Path, *args: Any, **kwargs: Any) -> None:
        Checkpointable.restore_from_path(self, _absolute(path, kwargs), *args, **kwargs)
        self._call_back("checkpoint_loaded")

    @classmethod
    def from_checkpoint(cls, path: Any, filesystem: Any = None, **kwargs: Any) -> Any:
        if isinstance(path, Checkpoint):
            path, filesystem = path.path, path.filesystem
        return super().from_checkpoint(_absolute(path, {"filesystem": filesystem}), filesystem, **kwargs)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Lets Tune reuse the process, which saves importing RLlib for each trial."""
        self.cleanup()
        del self.pack, self.learner_group, self.callbacks
        gc.collect()  # The old replay sits in reference cycles, and the new one needs its memory.
        torch.cuda.empty_cache()  # Or new weights would split the old replay's block, and pin it.
        self.config = self.get_default_config().update_from_dict(new_config)
        self.config.freeze()
        self.metrics.reset()
        self.setup(self.config)
        return True

    def cleanup(self) -> None:
        if hasattr(self, "pack"):
            self.pack.close()

    def __repr__(self) -> str:
        # RLlib's reads the config, and so hides any error raised while that is being checked.
        return type(self).__name__

    def _device(self) -> str:
        gpus = self.config.num_gpus_per_learner
        if gpus != "auto" and not (
            isinstance(gpus, int | float) and 0 <= math.ceil(gpus) <= torch.cuda.is_available()
        ):
            raise UserError(
                f"`num_gpus_per_learner` is {gpus}, but torch can use {int(torch.cuda.is_available())}."
            )
        return "cuda" if gpus and torch.cuda.is_available() else "cpu"

    def _call_back(self, hook: str, **arguments: Any) -> None:
        functions = getattr(self.config, f"callbacks_on_{hook}")
        make_callback(f"on_{hook}", self.callbacks, functions, kwargs={"algorithm": self, **arguments})


def _absolute(path: Any, options: dict[str, Any]) -> Any:
    """RLlib takes a relative path for a URI with no scheme, and refuses it."""
    return (
        path if path is None or options.get("filesystem") or "://" in str(path) else str(Path(path).resolve())
    )


class TD3(PackAlgorithm):
    config_class: ClassVar[type[configs.PackConfig]] = configs.TD3Config


class VITD3(TD3):
    config_class = configs.VITD3Config


class TD7(TD3):
    config_class: ClassVar[type[configs.PackConfig]] = configs.TD7Config


class VITD7(TD7):
    config_class = configs.VITD7Config


class VISAC(PackAlgorithm, SAC):
    config_class = configs.VISACConfig
