"""Environments that take their orders from, and leave their results in, one block of shared memory."""

import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, flatten

from viac_ray.envs.make import Task
from viac_ray.errors import one_line


# Plain integers, as NumPy takes several times longer over an enum.
class Order:
    REST = 0
    RESET = 1
    STEP = 2


class Outcome:
    OK = 0
    TERMINATED = 1
    TRUNCATED = 2
    PHYSICS_ERROR = 3
    ERROR = 4


@dataclass(frozen=True)
class Fault:
    cause: str
    traceback: str = ""


def board_type(task: Task) -> np.dtype:
    """One environment's orders and results."""
    fields = [("seed", np.int64), ("reward", np.float64), ("order", np.int32), ("outcome", np.int32)]
    return np.dtype(
        [*fields, ("action", np.float32, (task.action_size,)), ("obs", np.float32, (task.obs_size,))]
    )


class Slots:
    """Some of a board's environments. Each is built when it is first reset."""

    def __init__(self, task: Task, board: np.ndarray, indices: Sequence[int]) -> None:
        self._task, self._board, self._indices = task, board, indices
        self._orders, self._outcomes = board["order"], board["outcome"]
        self._slots: dict[int, _Slot] = {}

    def carry_out(self) -> dict[int, Fault]:
        faults = {}
        orders = self._orders.tolist()
        for index in self._indices:
            if orders[index] == Order.REST:
                continue
            try:
                if index not in self._slots:
                    self._slots[index] = _Slot(self._task, self._board[index : index + 1])
                slot = self._slots[index]
                outcome = slot.step() if orders[index] == Order.STEP else slot.reset()
            except Exception as error:
                outcome = Outcome.PHYSICS_ERROR if _is_physics_error(error) else Outcome.ERROR
                faults[index] = Fault(one_line(error), traceback.format_exc())
            self._outcomes[index] = outcome
        return faults

    def close(self) -> None:
        while self._slots:
            self._slots.popitem()[1].env.close()


class _Slot:
    """An environment and its row of the board."""

    def __init__(self, task: Task, row: np.ndarray) -> None:
        self.env, self._time_limit, self._age = task.make_for_training(), task.time_limit, 0
        self._seed, self._reward = row["seed"], row["reward"]
        self._action = row["action"][0].reshape(self.env.action_space.shape)
        self._action_type = self.env.action_space.dtype
        self._write_obs = _flattener(self.env.observation_space, row["obs"][0])

    def reset(self) -> int:
        self._write_obs(self.env.reset(seed=self._seed.item())[0])
        self._age = 0
        return Outcome.OK

    def step(self) -> int:
        # A copy, which the environment is free to keep or change.
        obs, reward, terminated, truncated, _ = self.env.step(self._action.astype(self._action_type))
        self._write_obs(obs)
        self._reward[0] = np.asarray(reward).item()
        self._age += 1
        if terminated:
            return Outcome.TERMINATED
        return Outcome.TRUNCATED if truncated or self._age >= self._time_limit else Outcome.OK


def _flattener(space: gym.Space, out: np.ndarray) -> Callable[[Any], object]:
    """Writes what Gymnasium's `flatten` gives, which takes a tenth of a step over dm_control's dicts."""
    if isinstance(space, Dict) and all(isinstance(s, Box) and s.dtype == np.float64 for s in space.values()):
        keys = list(space)
        return lambda obs: np.concatenate([obs[key] for key in keys], axis=None, out=out, casting="unsafe")
    return lambda obs: np.copyto(out, flatten(space, obs), "unsafe")  # type: ignore[arg-type]


def _is_physics_error(error: Exception) -> bool:
    control = sys.modules.get("dm_control.rl.control")
    return control is not None and isinstance(error, control.PhysicsError)
