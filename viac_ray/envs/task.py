"""What training must know about an environment: its sizes and bounds, and how it behaves."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Tuple, flatdim

from viac_ray.envs.bias import tail_steps, usable_steps
from viac_ray.envs.recipe import Recipe
from viac_ray.envs.state.carried import METHODS, give_state, offers_state, unaccounted_layers
from viac_ray.envs.wrapping import can_overrun, dm_control_of
from viac_ray.errors import UserError
from viac_ray.settings import HANG_SECONDS

MAX_OBSERVATION_SIZE = 20_000
_UNKNOWN_ENV_BYTES = 8 * 2**20
_UNBOUNDED = 1e9  # MuJoCo reports an unlimited control as 1e10.
_SMALLEST_IMAGE = 8  # A side of fewer pixels is taken for a table of features.


@dataclass(frozen=True)
class Habits:
    """What trying an environment for a moment has shown."""

    random: bool = False  # One seed gives different episodes, whatever we seed.
    carried: tuple[str, ...] = ()  # The attributes that change from one episode to the next.
    volatile: frozenset[str] = frozenset()  # Attributes that differ between equal instances, as clocks do.
    conflict: str | None = None  # Why two instances cannot run on one machine.
    truncates_at: int | None = None  # The step, before its time limit, at which it ends every episode.
    libraries: tuple[str, ...] = ()  # Those that it imports which are worth sharing between its processes.


@dataclass(frozen=True)
class Code:
    """The user's files behind an environment, by absolute path."""

    # The hash that each must have when it is read, or None for one that the environment writes.
    hashes: Mapping[str, str | None] = field(default_factory=dict)
    sources: Mapping[str, bytes] = field(default_factory=dict)  # These run in place of what the files hold.
    entry_module: str | None = None  # The module that defines the environment.


@dataclass(frozen=True)
class Task:
    """An environment as training sees it, with its observations and actions flattened."""

    recipe: Recipe = field(compare=False)
    obs_size: int
    low: tuple[float, ...]
    high: tuple[float, ...]
    time_limit: int  # It counts actions, each of which the simulator may take several times.
    env_bytes: int = field(compare=False)  # The memory of one instance, with its process if it has one.
    # Whether each instance gets a process, as no short trial could prove that they can share one.
    isolated: bool = False
    offers_state: bool = False
    all_declared: bool = False  # Whether the state that it offers accounts for every one of its layers.
    can_overrun: bool = False  # Whether an evaluation may step on beyond the time limit.
    habits: Habits = Habits()
    code: Code = field(default=Code(), compare=False)
    hang_seconds: float = field(default=HANG_SECONDS, compare=False)
    initial_state: str = ""  # What `make` gives a new instance, for a policy that was trained with it.

    @classmethod
    def describing(cls, recipe: Recipe, env: gym.Env) -> "Task":
        obs_size = _observation_size(env.observation_space)
        low, high = _action_bounds(env.action_space)
        return cls(
            recipe,
            obs_size,
            low,
            high,
            recipe.time_limit(env),
            _memory_of(env),
            isolated=not recipe.self_contained,
            offers_state=offers_state(env),
            all_declared=not list(unaccounted_layers(env)),
            can_overrun=can_overrun(env),
        )

    def make(self, **arguments: Any) -> gym.Env:
        """A new instance, in this process. `arguments` are laid over its `env_config`."""
        env = self.recipe.make(**arguments)
        give_state(env, self.initial_state)
        return env

    def bias_steps(self, gamma: float) -> int:
        """How many of an episode's first steps count toward overestimation.

        If it can overrun, they cover as much of the episode as they would with no action repeat.
        """
        repeat = self.recipe.repeat if self.can_overrun else 1
        return math.ceil(usable_steps(self.time_limit * repeat, gamma) / repeat)

    def gives_bias(self, gamma: float) -> bool:
        """Whether its episodes, as they were seen to end, are long enough to measure overestimation."""
        ends_at = self.habits.truncates_at
        return bool(usable_steps(ends_at, gamma) if ends_at else self.bias_steps(gamma))

    def evaluation_steps(self, gamma: float) -> int:
        """How long an episode must be played for the returns of its `bias_steps`."""
        counted = self.bias_steps(gamma)
        return max(self.time_limit, counted and counted - 1 + tail_steps(gamma))

    @property
    def action_size(self) -> int:
        return len(self.low)

    @property
    def transition_size(self) -> int:
        """A transition is `[obs, action, reward, terminated, next_obs]`."""
        return 2 * self.obs_size + self.action_size + 2

    @property
    def may_hide_state(self) -> bool:
        return self.isolated and not self.all_declared

    @property
    def notes(self) -> list[str]:
        """What a reader of its results must know."""
        notes = []
        if self.habits.random:
            notes.append(
                "its environment is random beyond our control, so a seed does not repeat a run "
                "(draw from self.np_random)"
            )
        if step := self.habits.truncates_at:
            notes.append(
                f"its environment ends episodes itself at step {step:,}, "
                f"before the time limit of {self.time_limit:,}"
            )
        if self.habits.carried:
            notes.append(
                f"its environment carries {', '.join(self.habits.carried[:3])} from one episode to the next, "
                f"which evaluation starts afresh (define {METHODS})"
            )
        return notes


def _memory_of(env: gym.Env) -> int:
    if simulation := dm_control_of(env):
        return simulation.physics.model.nbuffer + simulation.physics.data.nbuffer + 2**20
    return _UNKNOWN_ENV_BYTES


def _observation_size(space: gym.Space) -> int:
    if _has_pixels(space):
        raise UserError("it has pixel observations. Use a version that observes state vectors")
    if not space.is_np_flattenable or not 0 < flatdim(space) <= MAX_OBSERVATION_SIZE:
        raise UserError(f"its observations must flatten to 1 to {MAX_OBSERVATION_SIZE} numbers")
    return flatdim(space)


def _has_pixels(space: gym.Space) -> bool:
    if isinstance(space, Dict | Tuple):
        return any(map(_has_pixels, space.values() if isinstance(space, Dict) else space))
    if not isinstance(space, Box):
        return False
    sides = sum(size >= _SMALLEST_IMAGE for size in space.shape)
    return sides >= 2 and (len(space.shape) > 2 or space.dtype == np.uint8)


def _action_bounds(space: gym.Space) -> tuple[tuple[float, ...], tuple[float, ...]]:
    if isinstance(space, Dict | Tuple):
        raise UserError(f"its actions are a {type(space).__name__}. Wrap it so that they are one Box")
    if not (isinstance(space, Box) and np.issubdtype(space.dtype, np.floating)):
        raise UserError(f"it has discrete actions, {space}. Use one with continuous Box actions")
    if np.abs([space.low, space.high]).max() >= _UNBOUNDED:
        raise UserError("it has unbounded actions. Give its Box finite bounds")
    return tuple(space.low.ravel().tolist()), tuple(space.high.ravel().tolist())
