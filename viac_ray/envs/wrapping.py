"""What `action_repeat` and `wrappers` put around an environment, and the time limits of its layers."""

import pkgutil
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TimeLimit

from viac_ray.envs.faults import Fault
from viac_ray.errors import UserError

# A wrapper that keeps one of these methods never sees that an episode has ended.
_BLIND_STEPS = (gym.ObservationWrapper.step, gym.ActionWrapper.step, gym.RewardWrapper.step)


class ActionRepeat(TimeLimit):
    """Takes each action `repeat` times and sums the rewards, for `limit` steps of the environment inside.

    It takes that environment's limit over where it can, so that an evaluation may step on beyond it.
    """

    def __init__(self, env: gym.Env, repeat: int, limit: int) -> None:
        if type(env) is TimeLimit:
            env = env.env
        if env is env.unwrapped:
            replace_time_limits(env, limit)
        super().__init__(env, -(-limit // repeat))
        self._repeat, self.limit, self._age, self._over = repeat, limit, 0, False

    def reset(self, **arguments: Any) -> Any:
        self._age, self._over = 0, False
        return super().reset(**arguments)

    def step(self, action: Any) -> Any:
        if self._over:  # dm_control would begin another episode, and say nothing.
            raise gym.error.ResetNeeded("the episode has ended")
        total = 0.0
        for _ in range(self._repeat):
            # The environment is free to change the action that it is given.
            obs, reward, terminated, truncated, info = self.env.step(np.copy(action))
            total += float(np.asarray(reward).item())
            self._age, self._over = self._age + 1, bool(terminated or truncated)
            if self._over or self._age == self.limit:
                break
        return obs, total, terminated, truncated or self._age == self.limit, info


def wrap(env: gym.Env, name: str, arguments: dict[str, Any]) -> gym.Env:
    """`name` is a wrapper's class, or a function that returns the wrapped environment."""
    try:
        wrapper = pkgutil.resolve_name(name)
    except Exception as error:  # Importing runs the user's module.
        raise UserError(f"its wrapper {name} cannot be imported ({_cause(error)})") from error
    try:
        wrapped = wrapper(env, **arguments)
    except Exception as error:
        raise UserError(f"its wrapper {name} cannot be built ({_cause(error)})") from error
    if not isinstance(wrapped, gym.Env):
        raise UserError(f"its wrapper {name} gave a {type(wrapped).__name__}, which is not a gymnasium.Env")
    return wrapped


def _cause(error: Exception) -> str:
    return Fault.of(error).located().cause


def can_overrun(env: gym.Env) -> bool:
    """Whether only an ActionRepeat knows of the time limit, so that an episode can go on beyond it."""
    outermost = next(each for each in layers(env) if type(each).step not in _BLIND_STEPS)
    return isinstance(outermost, ActionRepeat) and time_limit_of(outermost.env) is None


def layers(env: gym.Env) -> Iterator[gym.Env]:
    """Each wrapper, from the outermost, and then the environment itself."""
    yield env
    if isinstance(env, gym.Wrapper):
        yield from layers(env.env)


def dm_control_of(env: gym.Env) -> Any:
    """The dm_control environment that shimmy has wrapped, or None."""
    inner = env.unwrapped
    return getattr(inner, "_env", None) if type(inner).__module__.startswith("shimmy.dm_control") else None


def time_limit_of(env: gym.Env) -> int | None:
    """The step at which the first of an environment's declared limits ends an episode."""
    # Gymnasium and dm_control keep their limits private: the suite's in steps, and composer's in seconds.
    limits = [each._max_episode_steps for each in layers(env) if isinstance(each, TimeLimit)]
    if simulation := dm_control_of(env):
        seconds = getattr(simulation, "_time_limit", np.inf)
        limits.append(getattr(simulation, "_step_limit", round(seconds / simulation.control_timestep(), 6)))
    if not limits and env.spec and env.spec.max_episode_steps:
        limits.append(env.spec.max_episode_steps)
    return int(np.ceil(limit)) if np.isfinite(limit := min(limits, default=np.inf)) else None


def replace_time_limits(env: gym.Env, limit: int) -> None:
    for layer in layers(env):
        if isinstance(layer, TimeLimit):
            layer._max_episode_steps = limit
    simulation = dm_control_of(env)
    for name in ("_step_limit", "_time_limit"):
        if hasattr(simulation, name):
            setattr(simulation, name, np.inf)
