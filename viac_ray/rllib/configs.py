"""RLlib configs. Their settings come from settings.py; any other option is refused, never ignored."""

import math
import secrets
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict
from functools import cache
from importlib import import_module
from typing import Any, ClassVar, Self

import torch
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.utils.serialization import serialize_type
from ray.tune.result import STDERR_FILE, STDOUT_FILE

from viac_ray.errors import UserError
from viac_ray.rllib.learner import PackLearner
from viac_ray.rllib.module import PackModule
from viac_ray.rllib.refusals import HOOKS, refuse_overrides, refuses
from viac_ray.runs import (
    SCOPES,
    Run,
    RunSettings,
    Settings,
    algorithm_settings,
    operator_settings,
    resolve,
    unused_setting,
    validate,
)
from viac_ray.settings import OPERATORS, Budget, SweepSettings, is_users_code

ALIASES = {
    "tau": "polyak",
    "train_batch_size": "batch_size",
    "train_batch_size_per_learner": "batch_size",
    "_train_batch_size_per_learner": "batch_size",
    "num_steps_sampled_before_learning_starts": "learning_starts",
    "evaluation_duration": "eval_episodes",
    "learner_class": "_learner_class",
}
# RLlib's options that ask for one of our settings in other words, with the value that each of theirs means.
_TRANSLATED: dict[str, tuple[str, dict[Any, Any]]] = {
    "twin_q": ("critics", {True: 2, False: 1}),
    "observation_filter": ("normalize_obs", {"NoFilter": False, "MeanStdFilter": True}),
}
_OPERATOR_FIELDS = {name: field for model in OPERATORS.values() for name, field in model.model_fields.items()}
_FROM_SWEEPS = ("hang_seconds", "checkpoint_seconds")
# The options that we honour and that are no settings of a run. The first group's defaults are plain values.
_PLAIN_OPTIONS = {
    *("env", "seed", "steps", "runs", "log_level", "log_sys_usage", "placement_strategy", *_FROM_SWEEPS),
    *("min_sample_timesteps_per_iteration", "min_time_s_per_iteration"),
    *("num_cpus_for_main_process", "num_gpus_per_learner", "custom_resources_for_main_process"),
}
_HONOURED = _PLAIN_OPTIONS | {
    *("callbacks", "stats_cls_lookup", "_rl_module_spec", "_learner_class"),
    *(f"callbacks_{hook}" for hook in HOOKS),
    *("class", "_prior_exploration_config", STDOUT_FILE, STDERR_FILE),  # RLlib's and Tune's own bookkeeping.
}
# These values are not RLlib's defaults, but they ask for what we do anyway.
_ALREADY_SO: dict[str, list[Any]] = {
    "evaluation_config": [{}, {"explore": False}],
    "replay_buffer_config": [{"type": "EpisodeReplayBuffer"}, {"type": "ReplayBuffer"}],
    "store_buffer_in_checkpoints": [True],
    "rollout_fragment_length": [1],
}
_INSTEAD = {
    "lr": "Set `actor_lr` and `critic_lr`.",
    "evaluation_interval": "Set `eval_every`, in steps.",
    "evaluation_config": "Evaluation is deterministic, in the environment that training uses.",
    "num_env_runners": "`num_cpus_for_main_process` spreads a pack's environments over processes.",
    "num_gpus": "Set `num_gpus_per_learner`.",
    "training_intensity": "Set `updates_per_step`.",
    "replay_buffer_config": "Replay is uniform, as an EpisodeReplayBuffer is, and takes only a `capacity`.",
    "_model_config": "Set `hidden_size`, `hidden_layers` and `layer_norm`.",
}


@refuses(
    "build_env_to_module_connector build_module_to_env_connector build_learner_connector",
    "There are no connectors. To change observations or actions, wrap the environment.",
)
@refuses(
    "get_evaluation_config_object get_rollout_fragment_length get_torch_compile_worker_config "
    "validate_train_batch_size_vs_rollout_fragment_length",
    "There are no env runners. The Algorithm steps its own environments.",
)
class PackConfig(AlgorithmConfig):
    """What our configs share. Each setting is an attribute, and an argument of `training()`.

    An operator's setting is stored only once it is given, since its default depends on the operator.
    """

    algorithm: str
    value_improved: ClassVar[bool] = False
    hang_seconds: float
    checkpoint_seconds: float | None

    def __init__(self, algo_class: type | None = None) -> None:
        own_class = type(self)._named_config().__name__.removesuffix("Config")
        super().__init__(algo_class or getattr(import_module("viac_ray.rllib.algorithms"), own_class))
        for name, declared in RunSettings.model_fields.items():
            if name not in ("env", "algorithm"):
                setattr(self, name, deepcopy(SCOPES[name].defaults.get(self.algorithm, declared.default)))
        for name in _FROM_SWEEPS:
            setattr(self, name, SweepSettings.model_fields[name].default)
        self.operator = "expectile" if self.value_improved else "none"
        self.steps: int | None = None
        self.runs: list[dict[str, Any]] = [{}]
        self.replay_buffer_config: dict[str, Any] = {}
        self.num_gpus_per_learner: Any = "auto"
        self.lr: Any = None
        self.min_sample_timesteps_per_iteration: Any = None
        self.min_time_s_per_iteration = None
        self.log_sys_usage = False

    def training(self, **settings: Any) -> Self:
        """Sets any setting by name. `validate()` checks them."""
        for name, value in settings.items():
            setattr(self, name, value)
        return self

    def pack(self, runs: Sequence[Mapping[str, Any]]) -> Self:
        """Trains several runs in lockstep, each a dict such as `{"seed": 1, "expectile": 0.8}`."""
        self.runs = [dict(run) for run in runs]
        return self

    def validate(self) -> None:
        """Raises a ValueError for a bad setting or option. As in RLlib, `env` may be set later."""
        self._runs_on("", 0)
        self.own_settings()
        spec: Any = self.rl_module_spec
        module = getattr(spec, "module_class", None)
        for given, base in ((module, PackModule), (self.learner_class, PackLearner)):
            if not (isinstance(given, type) and issubclass(given, base)):
                raise UserError(f"{given} cannot be trained by viac-ray. Subclass viac_ray.{base.__name__}.")
            refuse_overrides(given)
        refuse_overrides(type(self))
        if vars(spec) != vars(RLModuleSpec(module_class=module)):
            raise UserError(f"An RLModuleSpec takes only a `module_class`. {_INSTEAD['_model_config']}")
        for name in dir(PackModule):
            if name.lstrip("_").startswith("forward") and getattr(module, name) is not getattr(
                PackModule, name
            ):
                raise UserError(f"The module's `{name}` would never run in training, which uses its `agent`.")

    def resolve_runs(self, default_seed: int) -> list[Run]:
        """The runs that this config trains. A run that is given no seed gets `default_seed`."""
        if self.env is None:
            raise UserError("`env` is missing. Call config.environment('walker-walk').")
        return self._runs_on(self.env if isinstance(self.env, str) else self.env.__name__, default_seed)

    def _runs_on(self, env: str, default_seed: int) -> list[Run]:
        algorithm = self._algorithm()
        changed = {
            name: value
            for name, value in self._changed_options().items()
            if name not in _HONOURED and value not in _ALREADY_SO.get(name, [])
        }
        if changed.get("evaluation_interval") == 1 and self.iteration_ends_at_rows:
            del changed["evaluation_interval"]
        common = {"env": env, "algorithm": algorithm, "operator": self.operator} | changed
        steps = None if self.steps is None else validate(Budget, {"steps": self.steps}).steps
        runs = []
        for own in self.runs:
            given = common | {"seed": default_seed if self.seed is None else self.seed} | own
            seed = validate(Budget, {"seeds": [given.pop("seed")]}).seeds[0]
            settings, used = resolve(given)
            if settings["algorithm"] != algorithm:
                raise UserError(
                    f"`algorithm` is {settings['algorithm']}, but {type(self).__name__} is for {algorithm}. "
                    "Use that algorithm's own class and config."
                )
            if not self.value_improved and settings["operator"] != "none":
                raise UserError(
                    f"{type(self).__name__} trains plain {algorithm}. Use a VI config's operator."
                )
            if unused := sorted(set(given) - used):
                raise _refusal(unused[0], settings, set(self._defaults()))
            runs.append(Run(settings, seed, steps))
        if len({run.pack_key for run in runs}) != 1:
            raise UserError("A pack needs runs that differ only in `seed` and in float settings.")
        return runs

    def _algorithm(self) -> str:
        return type(self).algorithm

    def _settings_held(self) -> list[str]:
        return list(SCOPES)

    def own_settings(self) -> SweepSettings:
        """`hang_seconds` and `checkpoint_seconds`, checked and read as a sweep file's are."""
        given = {name: self[name] for name in _FROM_SWEEPS if self[name] is not None}
        return validate(SweepSettings, {"name": "rllib"} | given)

    def device(self) -> str:
        """Where this process would train: `cuda` or `cpu`."""
        gpus, usable = self.num_gpus_per_learner, int(torch.cuda.is_available())
        if gpus != "auto" and not (isinstance(gpus, int | float) and 0 <= math.ceil(gpus) <= usable):
            raise UserError(f"`num_gpus_per_learner` is {gpus}, but torch can use {usable}.")
        return "cuda" if gpus and usable else "cpu"

    @property
    def iteration_ends_at_rows(self) -> bool:
        """Whether an iteration runs to the next metric row, as it does unless it is given a length."""
        return not (self.min_sample_timesteps_per_iteration or self.min_time_s_per_iteration)

    @property
    def model_config(self) -> dict[str, Any]:
        """What a PackModule is built from, for `get_rl_module_spec()` and `build_learner()`."""
        runs = self._runs_on(str(self.env), secrets.randbits(32))
        return {"runs": [asdict(run) for run in runs], "device": self.device()}

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        """A subclass may name a subclass of PackModule."""
        return RLModuleSpec(module_class=PackModule)

    def get_default_learner_class(self) -> type[PackLearner]:
        """A subclass may name a subclass of PackLearner."""
        return PackLearner

    def to_dict(self) -> dict[str, Any]:
        """The settings and the options that we honour, and any other option only if it was changed.

        Tune stores this. RLlib's unused defaults would misdescribe a trial, and some are objects that
        `Tuner.restore` cannot bring back.
        """
        plain = {name: deepcopy(self[name]) for name in [*self._settings_held(), *sorted(_PLAIN_OPTIONS)]}
        return plain | self._changed_options()

    def serialize(self) -> dict[str, Any]:
        """`to_dict()`, with classes written as their names."""
        return {k: serialize_type(v) if isinstance(v, type) else v for k, v in self.to_dict().items()}

    def update_from_dict(self, config_dict: Any) -> Self:
        """Sets settings and options by name. `validate()` checks them."""
        super().update_from_dict(_from_0_2(config_dict))
        return self

    def get_state(self) -> dict[str, Any]:
        """RLlib drops values of -1 as deprecated, which would turn a mistake into the default."""
        minus_ones = {k: v for k, v in vars(self).items() if isinstance(v, int | float) and v == -1}
        return super().get_state() | minus_ones

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Any:
        """The config whose `get_state()` this is, in this release or an earlier one."""
        return super().from_state(_from_0_2(state))

    def _options(self) -> dict[str, Any]:
        # A subclass's choice of module and Learner must survive Tune, which passes on only a dict.
        chosen = {"_rl_module_spec": self.rl_module_spec, "_learner_class": self.learner_class}
        return super().to_dict() | chosen | {name: self[name] for name in self._settings_held()}

    def _changed_options(self) -> dict[str, Any]:
        defaults = self._defaults()
        return {
            k: v for k, v in self._options().items() if k not in defaults or defaults[k] != _comparable(v)
        }

    @classmethod
    @cache
    def _defaults(cls) -> dict[str, Any]:
        return _comparable(cls._named_config()()._options())

    @classmethod
    def _named_config(cls) -> Any:
        """The class in this module that a user's subclass, if this is one, derives from."""
        return next(base for base in cls.__mro__ if base.__module__ == __name__)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "replay_buffer_config" and isinstance(value, Mapping):
            value = dict(value)
            if "capacity" in value:
                self.buffer_size = value.pop("capacity")
            if isinstance(kind := value.get("type"), type) and kind.__module__.startswith("ray.rllib."):
                value["type"] = kind.__name__
        if name == "wrappers" and isinstance(value, Mapping):
            value = [{key: each} for key, each in value.items()]  # Tune's files sort a mapping's keys.
        if name == "twin_q" and value is True and vars(self).get("critics", 1) != 1:
            return  # A larger ensemble has twins already.
        if name in _TRANSLATED and isinstance(value, str | bool) and value in _TRANSLATED[name][1]:
            name, value = _TRANSLATED[name][0], _TRANSLATED[name][1][value]
        super().__setattr__(ALIASES.get(name, name), value)

    def __setitem__(self, name: str, value: Any) -> None:
        if name in _TRANSLATED:
            return setattr(self, name, value)
        super().__setitem__(ALIASES.get(name, name), value)

    def __getattr__(self, name: str) -> Any:
        if name in ALIASES:
            return getattr(self, ALIASES[name])
        if name in _TRANSLATED:
            ours, meanings = _TRANSLATED[name]
            return next((theirs for theirs in meanings if meanings[theirs] == getattr(self, ours)), True)
        if name not in _OPERATOR_FIELDS:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        users = operator_settings(self.operator).model_fields if is_users_code(self.operator) else {}
        return (_OPERATOR_FIELDS | users)[name].default


def _comparable(value: Any) -> Any:
    """Tune stores a trial's config as JSON, which turns its tuples into lists."""
    if isinstance(value, dict):
        return {key: _comparable(each) for key, each in value.items()}
    if isinstance(value, RLModuleSpec):
        return vars(value)
    return list(map(_comparable, value)) if isinstance(value, list | tuple) else value


def _from_0_2(stored: Any) -> Any:
    """Version 0.2.0 stored these defaults in every config, and listed in `given` those that a user set."""
    if "given" not in stored:
        return stored
    defaults = {"lr": 0.001} | {name: field.default for name, field in _OPERATOR_FIELDS.items()}
    unset = {name for name in defaults if name not in stored["given"] and stored.get(name) == defaults[name]}
    return {name: value for name, value in stored.items() if name not in {*unset, *_TRANSLATED, "given"}}


def _refusal(name: str, settings: Settings, known: set[str]) -> UserError:
    ours = name in SCOPES or name in _OPERATOR_FIELDS
    if not ours and (name in known or name in _INSTEAD or name in vars(SACConfig())):
        return UserError(f"RLlib's `{name}` is not available in viac-ray. {_INSTEAD.get(name, '')}")
    return unused_setting(name, {settings["operator"]}, [settings["algorithm"]])


class TD3Config(PackConfig):
    """Configures TD3. It takes no operator."""

    algorithm = "td3"


class VITD3Config(TD3Config):
    """Configures VITD3. `operator` is `expectile` unless it is set."""

    value_improved = True


class TD7Config(TD3Config):
    """Configures TD7. It takes no operator."""

    algorithm = "td7"


class VITD7Config(TD7Config):
    """Configures VITD7. `operator` is `expectile` unless it is set."""

    value_improved = True


class VISACConfig(PackConfig, SACConfig):
    """Configures VISAC. With `operator="none"` it is the paper's SAC, which RLlib's stock SAC is not."""

    algorithm = "sac"
    value_improved = True


class CustomAlgorithmConfig(PackConfig):
    """Configures a `viac_ray.Agent` of your own, which `training(algorithm="my_module:MyAgent")` names.

    A setting is stored only once it is given, since its default depends on the algorithm.
    """

    algorithm = "td3"
    value_improved = True

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class)
        for name in SCOPES.keys() - {"env", "env_config", "algorithm"}:
            delattr(self, name)
        self.operator = "none"

    def _algorithm(self) -> str:
        return self.algorithm

    def _settings_held(self) -> list[str]:
        return [name for name in SCOPES if name in vars(self)]

    def __getattr__(self, name: str) -> Any:
        if name in SCOPES:
            return (RunSettings.model_fields | algorithm_settings(self.algorithm).model_fields)[name].default
        return super().__getattr__(name)
