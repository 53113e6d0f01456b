"""RLlib configs. Their settings come from settings.py; any other option is refused, never ignored."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from importlib import import_module
from typing import Any, ClassVar, Self

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.tune.result import STDERR_FILE, STDOUT_FILE

from viac_ray.errors import UserError
from viac_ray.rllib.callbacks import HOOKS
from viac_ray.rllib.learner import PackLearner
from viac_ray.rllib.module import PackModule
from viac_ray.runs import SCOPES, Run, RunSettings, operator_settings, resolve, unused_setting, validate
from viac_ray.settings import HANG_SECONDS, OPERATORS, Budget, Declared, SweepSettings

ALIASES = {
    "tau": "polyak",
    "train_batch_size": "batch_size",
    "train_batch_size_per_learner": "batch_size",
    "_train_batch_size_per_learner": "batch_size",
    "num_steps_sampled_before_learning_starts": "learning_starts",
    "evaluation_duration": "eval_episodes",
}
_HONOURED = {
    *("env", "seed", "steps", "runs", "given", "hang_seconds"),
    *("log_level", "log_sys_usage", "callbacks", "placement_strategy"),
    *("min_sample_timesteps_per_iteration", "min_time_s_per_iteration", "stats_cls_lookup"),
    *("num_cpus_for_main_process", "num_gpus_per_learner", "custom_resources_for_main_process"),
    *(f"callbacks_{hook}" for hook in HOOKS),
    *("class", "_prior_exploration_config", STDOUT_FILE, STDERR_FILE),  # RLlib's and Tune's own bookkeeping.
}
# Given at its default, one of these could still be ignored, or lose to a user's operator's own default.
_NOTED_WHEN_GIVEN = {"lr"}.union(*(model.model_fields for model in OPERATORS.values()))
_INSTEAD = {
    "lr": "Set `actor_lr` and `critic_lr`.",
    "evaluation_interval": "Set `eval_every`, in steps.",
    "num_env_runners": "`num_cpus_for_main_process` spreads a pack's environments over processes.",
    "num_gpus": "Set `num_gpus_per_learner`.",
    "training_intensity": "Set `updates_per_step`.",
    "replay_buffer_config": "Replay is uniform, and takes only a `capacity`.",
    "_model_config": "Set `hidden_size` and `hidden_layers`.",
}


class PackConfig(AlgorithmConfig):
    """Each setting is an attribute, and an argument of `training()`."""

    algorithm: ClassVar[str]
    value_improved: ClassVar[bool] = False
    given: Sequence[str] = ()

    def __init__(self, algo_class: type | None = None) -> None:
        own_class = type(self)._named_config().__name__.removesuffix("Config")
        super().__init__(algo_class or getattr(import_module("viac_ray.rllib.algorithms"), own_class))
        models: list[type[Declared]] = [RunSettings, *OPERATORS.values()]
        for model in models:
            for name, declared in model.model_fields.items():
                default = SCOPES[name].defaults.get(self.algorithm) if name in SCOPES else None
                if name not in ("env", "algorithm"):
                    setattr(self, name, deepcopy(declared.default) if default is None else default)
        self.operator = "expectile" if self.value_improved else "none"
        self.steps: int | None = None
        self.hang_seconds = HANG_SECONDS
        self.runs: list[dict[str, Any]] = [{}]
        self.replay_buffer_config: dict[str, Any] = {}
        self.num_gpus_per_learner: Any = "auto"
        self.min_sample_timesteps_per_iteration: Any = None
        self.min_time_s_per_iteration = None
        self.log_sys_usage = False
        self.given = []

    def training(self, **settings: Any) -> Self:
        """Sets any setting by name. `validate()` checks them."""
        for name, value in settings.items():
            setattr(self, name, value)
        return self

    def pack(self, runs: Sequence[Mapping[str, Any]]) -> Self:
        """Trains several runs in lockstep, each a dict such as `{"seed": 1, "expectile": 0.8}`."""
        self.runs = [dict(run) for run in runs]
        return self

    def update_from_dict(self, config_dict: Any) -> Self:
        super().update_from_dict(config_dict)
        if set(config_dict.keys()) >= _NOTED_WHEN_GIVEN:  # A whole config, which Tune passes as a dict.
            self.given = list(config_dict.get("given", []))
        return self

    def validate(self) -> None:
        """Raises a ValueError for a bad setting or option. As in RLlib, `env` may be set later."""
        self._runs_on("", 0)
        self.checked_hang_seconds()

    def checked_hang_seconds(self) -> float:
        return validate(SweepSettings, {"name": "", "hang_seconds": self.hang_seconds}).hang_seconds

    def resolve_runs(self, default_seed: int) -> list[Run]:
        if self.env is None:
            raise UserError("`env` is missing. Call config.environment('walker-walk').")
        return self._runs_on(self.env if isinstance(self.env, str) else self.env.__name__, default_seed)

    def _runs_on(self, env: str, default_seed: int) -> list[Run]:
        default, current = type(self)._named_config()().to_dict(), self.to_dict()
        changed = {k: v for k, v in current.items() if k not in _HONOURED and default.get(k, ...) != v}
        changed |= {name: getattr(self, name) for name in self.given}
        if changed.get("evaluation_interval") == 1 and self.iteration_ends_at_rows:
            del changed["evaluation_interval"]
        common = {"env": env, "algorithm": self.algorithm, "operator": self.operator} | changed
        steps = None if self.steps is None else validate(Budget, {"steps": self.steps}).steps
        runs = []
        for own in self.runs:
            given = common | {"seed": default_seed if self.seed is None else self.seed} | own
            seed = validate(Budget, {"seeds": [given.pop("seed")]}).seeds[0]
            settings, used = resolve(given)
            if settings["algorithm"] != self.algorithm or not (
                self.value_improved or settings["operator"] == "none"
            ):
                raise UserError(
                    f"{type(self).__name__} trains plain {self.algorithm}. Use a VI config's operator."
                )
            if unused := sorted(set(given) - used):
                raise _refusal(unused[0], settings["operator"], set(default))
            runs.append(Run(settings, seed, steps))
        if len({run.pack_key for run in runs}) != 1:
            raise UserError(
                "A pack needs runs that differ only in `seed` and their operator's float settings."
            )
        return runs

    @property
    def iteration_ends_at_rows(self) -> bool:
        return not (self.min_sample_timesteps_per_iteration or self.min_time_s_per_iteration)

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        return RLModuleSpec(module_class=PackModule)

    def get_default_learner_class(self) -> type[PackLearner]:
        return PackLearner

    # RLlib drops values of -1 as "deprecated", which would turn a mistake into the default.
    def get_state(self) -> dict[str, Any]:
        return super().get_state() | self._minus_ones()

    def to_dict(self) -> dict[str, Any]:
        minus_ones, own = {k: v for k, v in self._minus_ones().items() if k in SCOPES}, self._own_defaults()
        return super().to_dict() | minus_ones | own | {"given": sorted({*self.given, *own})}

    def _own_defaults(self) -> dict[str, Any]:
        """Of a user's operator, under built-in names. In a dict they must show, so that an edit counts."""
        users = isinstance(self.operator, str) and ":" in self.operator
        fields = operator_settings(self.operator).model_fields if users else {}
        untouched = _NOTED_WHEN_GIVEN & set(fields) - set(self.given)
        return {
            name: fields[name].get_default(call_default_factory=True)
            for name in untouched
            if not fields[name].is_required()
        }

    def _minus_ones(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if isinstance(value, int | float) and value == -1
        }

    @classmethod
    def _named_config(cls) -> Any:
        """The class in this module that a user's subclass, if this is one, derives from."""
        return next(base for base in cls.__mro__ if base.__module__ == __name__)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "replay_buffer_config" and "capacity" in value:
            value = dict(value)
            self.buffer_size = value.pop("capacity")
        super().__setattr__(ALIASES.get(name, name), value)
        self._note_given(name)

    def __setitem__(self, name: str, value: Any) -> None:
        super().__setitem__(ALIASES.get(name, name), value)
        self._note_given(name)

    def _note_given(self, name: str) -> None:
        if name in _NOTED_WHEN_GIVEN and "given" in vars(self):
            vars(self)["given"] = sorted({*self.given, name})

    def __getattr__(self, name: str) -> Any:
        if name not in ALIASES:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return getattr(self, ALIASES[name])


def _refusal(name: str, operator: str, known: set[str]) -> UserError:
    ours = name in SCOPES or any(name in model.model_fields for model in OPERATORS.values())
    if not ours and (name in known or name in _INSTEAD or name in vars(SACConfig())):
        return UserError(
            f"RLlib's `{name}` is not available on viac-ray's data path. {_INSTEAD.get(name, '')}"
        )
    return unused_setting(name, {operator})


class TD3Config(PackConfig):
    algorithm = "td3"


class VITD3Config(TD3Config):
    value_improved = True


class TD7Config(TD3Config):
    algorithm = "td7"


class VITD7Config(TD7Config):
    value_improved = True


class VISACConfig(PackConfig, SACConfig):
    """With `operator="none"` this is the paper's SAC baseline, which RLlib's stock SAC is not."""

    algorithm = "sac"
    value_improved = True
