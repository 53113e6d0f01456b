"""From an environment's name to an environment, and to the sizes and bounds that training needs."""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Tuple, flatdim

from viac_ray.errors import UserError, nearest, one_line
from viac_ray.runs import Settings, value_of

MAX_OBSERVATION_SIZE = 20_000
_UNKNOWN_ENV_BYTES = 8 * 2**20
_UNBOUNDED = 1e9  # MuJoCo reports an unlimited control as 1e10.


@dataclass(frozen=True)
class Task:
    """What makes an environment, and what it looks like once flattened."""

    make: Callable[[], gym.Env] = field(compare=False)
    make_for_training: Callable[[], gym.Env] = field(compare=False)  # The same, less what only cameras need.
    obs_size: int
    low: tuple[float, ...]
    high: tuple[float, ...]
    time_limit: int
    env_bytes: int = field(compare=False)

    @property
    def action_size(self) -> int:
        return len(self.low)

    @property
    def transition_size(self) -> int:
        """A transition is `[obs, action, reward, terminated, next_obs]`."""
        return 2 * self.obs_size + self.action_size + 2


def load_task(settings: Settings, creator: Callable[[Any], Any] | None = None) -> Task:
    """Builds the environment once to check it. `creator` stands in for the name's own environment."""
    name, config = settings["env"], value_of(settings, "env_config")
    limit = value_of(settings, "max_episode_steps")
    try:
        make = partial(creator, config) if creator else _maker(name, config, limit)
        make_for_training = partial(make, sky=False) if make.func is _make_dm_control else make
        env = make_for_training()
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"`env`: cannot make {name} ({one_line(error)}).") from error
    try:
        obs_size = _observation_size(name, env.observation_space)
        low, high = _action_bounds(name, env.action_space)
        limit, env_bytes = limit or _own_time_limit(env), _memory_of(env)
    finally:
        env.close()
    if limit is None:
        raise UserError(f"`env`: {name} has no time limit. Set `max_episode_steps`.")
    return Task(make, make_for_training, obs_size, low, high, limit, env_bytes)


def dm_control_suite() -> ModuleType:
    # dm_control looks for a display when imported, and nothing here draws.
    os.environ.setdefault("MUJOCO_GL", "disable")
    return import_module("dm_control.suite")


def _maker(name: str, config: dict[str, Any], limit: int | None) -> partial[gym.Env]:
    os.environ.setdefault("MUJOCO_GL", "disable")
    module, _, env_id = name.rpartition(":")
    if module:
        import_module(module)
    if env_id not in gym.registry:
        tasks = {f"{domain}-{task}": (domain, task) for domain, task in dm_control_suite().ALL_TASKS}
        if name in tasks:
            return partial(_make_dm_control, *tasks[name], config, limit)
        hint = "Name a dm_control task, as walker-walk, or a Gymnasium id, as my_module:MyEnv-v0."
        known = {choice.lower(): choice for choice in [*gym.registry, *tasks]}
        hint = nearest(env_id, known.values(), hint)
        raise UserError(f"`env` is {name!r}, which is unknown. {hint}")
    # The spec travels to worker processes, whose own registries may lack it.
    spec = gym.spec(env_id)
    return partial(gym.make, spec, max_episode_steps=limit, disable_env_checker=True, **config)


def _make_dm_control(
    domain: str, task: str, config: dict[str, Any], limit: int | None, sky: bool = True
) -> gym.Env:
    suite = dm_control_suite()
    from shimmy import DmControlCompatibilityV0

    # dm_control repeats every such warning, and from NumPy 2.5 on it causes one at each step.
    warnings.filterwarnings("ignore", category=DeprecationWarning, module="dm_control")
    # Episodes are seeded at reset; this seed is for tasks that draw their model when they are built.
    arguments = {"random": 0} | ({"time_limit": float("inf")} if limit else {}) | config
    # The sky's texture is nine tenths of most simulators' memory, and of the time to build one.
    with patch.dict(
        suite.common.ASSETS, {} if sky else {"./common/skybox.xml": b"<mujoco><asset/></mujoco>"}
    ):
        env = suite.load(domain, task, task_kwargs=arguments)
    if os.environ["MUJOCO_GL"] == "disable":
        # quadruped-escape asks for a renderer at each reset, only to show it the new terrain.
        env.physics._make_rendering_contexts = lambda: None
    return DmControlCompatibilityV0(env)


def _own_time_limit(env: gym.Env) -> int | None:
    if env.spec and env.spec.max_episode_steps:
        return env.spec.max_episode_steps
    # dm_control keeps its limit private, as a float that a step count must reach.
    limit = getattr(getattr(env.unwrapped, "_env", None), "_step_limit", np.inf)
    return int(np.ceil(limit)) if np.isfinite(limit) else None


def _memory_of(env: gym.Env) -> int:
    if type(env).__name__ != "DmControlCompatibilityV0":
        return _UNKNOWN_ENV_BYTES
    physics = env.physics  # type: ignore[attr-defined]
    return physics.model.nbuffer + physics.data.nbuffer + 2**20


def _observation_size(name: str, space: gym.Space) -> int:
    if _has_pixels(space):
        raise UserError(f"`env`: {name} has pixel observations. Use a version that observes state vectors.")
    if not space.is_np_flattenable or not 0 < flatdim(space) <= MAX_OBSERVATION_SIZE:
        raise UserError(f"`env`: {name}'s observations must flatten to 1 to {MAX_OBSERVATION_SIZE} numbers.")
    return flatdim(space)


def _has_pixels(space: gym.Space) -> bool:
    if isinstance(space, Dict | Tuple):
        return any(map(_has_pixels, space.values() if isinstance(space, Dict) else space))
    return isinstance(space, Box) and (
        len(space.shape) > 2 or (len(space.shape) == 2 and space.dtype == np.uint8)
    )


def _action_bounds(name: str, space: gym.Space) -> tuple[tuple[float, ...], tuple[float, ...]]:
    if not (isinstance(space, Box) and np.issubdtype(space.dtype, np.floating)):
        raise UserError(f"`env`: {name} has discrete actions, {space}. Use one with continuous Box actions.")
    if np.abs([space.low, space.high]).max() >= _UNBOUNDED:
        raise UserError(f"`env`: {name} has unbounded actions. Give its Box finite bounds.")
    return tuple(space.low.ravel().tolist()), tuple(space.high.ravel().tolist())
