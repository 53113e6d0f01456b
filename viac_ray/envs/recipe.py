"""From an environment's name to an instance of it."""

import logging
import os
import warnings
from collections.abc import Callable, Sequence
from contextlib import chdir, nullcontext
from copy import deepcopy
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any
from unittest.mock import patch

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from viac_ray.envs.seeds import seeded_for_building
from viac_ray.envs.wrapping import ActionRepeat, layers, replace_time_limits, time_limit_of, wrap
from viac_ray.errors import UserError, nearest
from viac_ray.redact import remember_secrets
from viac_ray.runs import Settings, is_users_code, value_of

# These keep all their state in the instance, and draw only from the seed of `reset`.
_SELF_CONTAINED = ("gymnasium.envs.classic_control.", "gymnasium.envs.mujoco.")


@dataclass(frozen=True)
class Recipe:
    """How to make an environment. It can be sent to another process, and imports nothing until it is used."""

    name: str
    config: dict[str, Any]
    limit: int | None  # The run's `max_episode_steps`, which counts the simulator's steps.
    # What stands for the name, if only this process knows it: its registered spec, or an RLlib creator.
    source: EnvSpec | Callable[[Any], gym.Env] | None = None
    folder: str | None = None  # Where its relative paths start, if not in the current folder.
    repeat: int = 1
    wrappers: Sequence[tuple[str, dict[str, Any]]] = ()  # Each has its arguments. The innermost is first.

    @classmethod
    def of(cls, settings: Settings, creator: Callable[[Any], Any] | None, folder: str | None) -> "Recipe":
        name = settings["env"]
        source = creator or gym.registry.get(name.removeprefix("__main__:"))
        config, limit = value_of(settings, "env_config"), value_of(settings, "max_episode_steps")
        repeat, wrappers = value_of(settings, "action_repeat"), value_of(settings, "wrappers")
        return cls(
            name, config, limit, source, folder, repeat, [pair for each in wrappers for pair in each.items()]
        )

    @property
    def in_suite(self) -> bool:
        """Whether the name can only be one of dm_control's suite."""
        return self.source is None and not is_users_code(self.name)

    @property
    def self_contained(self) -> bool:
        entry = self.source.entry_point if isinstance(self.source, EnvSpec) else None
        known = self.in_suite or (isinstance(entry, str) and entry.startswith(_SELF_CONTAINED))
        return known and not self.wrappers

    @property
    def plain_suite(self) -> bool:
        """Whether it is one of dm_control's suite, with no wrapper of the user's choosing."""
        return self.in_suite and not self.wrappers

    def make(self, *, sky: bool = True, **arguments: Any) -> gym.Env:
        os.environ.setdefault("MUJOCO_GL", "disable")
        remember_secrets([self.config, *(each for _, each in self.wrappers)])
        config = deepcopy(self.config) | arguments  # An environment is free to change what it is given.
        if self.plain_suite:
            return self._wrapped(_make_dm_control(self.name, config, self.limit, sky))
        with seeded_for_building(), chdir(self.folder) if self.folder else nullcontext():
            if self.in_suite:
                env = _make_dm_control(self.name, config, self.limit, sky)
            elif callable(self.source):
                env = self.source(config)
            else:
                env = gym.make(self.spec(), max_episode_steps=self.limit, disable_env_checker=True, **config)
            if not isinstance(env, gym.Env):
                raise UserError(f"its creator returned a {type(env).__name__}, which is not a gymnasium.Env")
            if self.limit:
                replace_time_limits(env, self.limit)
            return self._wrapped(env)

    def time_limit(self, env: gym.Env) -> int:
        """The most actions in an episode of an environment that this recipe has made."""
        wrapped = any(isinstance(layer, ActionRepeat) for layer in layers(env))
        if (limit := self.limit if self.limit and not wrapped else time_limit_of(env)) is None:
            raise UserError("it has no time limit. Set `max_episode_steps`")
        return limit

    def _wrapped(self, env: gym.Env) -> gym.Env:
        # With no repeat, it still gives dm_control the TimeLimit that some wrappers look for.
        if self.repeat > 1 or self.wrappers:
            env = ActionRepeat(env, self.repeat, self.time_limit(env))
        for name, arguments in deepcopy(self.wrappers):
            env = wrap(env, name, arguments)
        return env

    def spec(self) -> EnvSpec:
        if isinstance(self.source, EnvSpec):
            return self.source
        module, _, env_id = self.name.rpartition(":")
        import_module(module)
        if env_id not in gym.registry:
            hint = nearest(env_id, gym.registry, "Importing the module must call gymnasium.register().")
            raise UserError(f"{module} registers no {env_id}. {hint}")
        return gym.registry[env_id]


def dm_control_suite() -> ModuleType:
    # dm_control looks for a display when imported, and nothing here draws.
    os.environ.setdefault("MUJOCO_GL", "disable")
    return import_module("dm_control.suite")


def _make_dm_control(name: str, config: dict[str, Any], limit: int | None, sky: bool) -> gym.Env:
    suite = dm_control_suite()
    from shimmy import DmControlCompatibilityV0

    tasks = {f"{domain}-{task}": (domain, task) for domain, task in suite.ALL_TASKS}
    if name not in tasks:
        hint = "Name a dm_control task, as walker-walk, or a Gymnasium id, as my_module:MyEnv-v0."
        raise UserError(f"it is unknown. {nearest(name, [*gym.registry, *tasks], hint)}")
    if limit and "time_limit" in config:
        raise UserError("`max_episode_steps` and `env_config.time_limit` both set its time limit. Keep one")
    # dm_control repeats every such warning, and from NumPy 2.5 on it causes one at each step.
    warnings.filterwarnings("ignore", category=DeprecationWarning, module="dm_control")
    logging.getLogger("absl").addFilter(_concerns_the_user)
    # Episodes are seeded at reset; this seed is for tasks that draw their model when they are built.
    arguments = {"random": 0} | ({"time_limit": float("inf")} if limit else {}) | config
    # The sky's texture is nine tenths of most simulators' memory, and of the time to build one.
    with patch.dict(
        suite.common.ASSETS, {} if sky else {"./common/skybox.xml": b"<mujoco><asset/></mujoco>"}
    ):
        env = suite.load(*tasks[name], task_kwargs=arguments)
    if os.environ["MUJOCO_GL"] == "disable":
        # quadruped-escape asks for a renderer at each reset, only to show it the new terrain.
        env.physics._make_rendering_contexts = lambda: None
    return DmControlCompatibilityV0(env)


def _concerns_the_user(record: logging.LogRecord) -> bool:
    """MuJoCo complains of an attribute in dm_control's own cheetah, each time that one is built."""
    return "'settotalmass' is deprecated" not in record.getMessage()
