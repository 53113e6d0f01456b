"""Environments that take their orders from, and leave their results in, one block of shared memory."""

import sys
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import gymnasium as gym
import numpy as np
from gymnasium.spaces import flatten

from viac_ray.envs.make import Task
from viac_ray.errors import one_line


class Order(IntEnum):
    REST = 0
    RESET = 1
    STEP = 2


class Outcome(IntEnum):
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
        self._task, self._indices = task, np.array(indices)
        self._board = {name: board[name] for name in board.dtype.names or ()}
        self._envs: dict[int, gym.Env] = {}
        self._ages: dict[int, int] = {}

    def carry_out(self) -> dict[int, Fault]:
        faults = {}
        orders = self._board["order"]
        for index in self._indices[orders[self._indices] != 0].tolist():
            try:
                outcome = self._step(index) if orders[index] == Order.STEP else self._reset(index)
            except Exception as error:
                outcome = Outcome.PHYSICS_ERROR if _is_physics_error(error) else Outcome.ERROR
                faults[index] = Fault(one_line(error), traceback.format_exc())
            self._board["outcome"][index] = outcome
        return faults

    def close(self) -> None:
        while self._envs:
            self._envs.popitem()[1].close()

    def _reset(self, index: int) -> Outcome:
        if index not in self._envs:
            self._envs[index] = self._task.make()
        env = self._envs[index]
        obs, _ = env.reset(seed=int(self._board["seed"][index]))
        self._board["obs"][index] = flatten(env.observation_space, obs)
        self._ages[index] = 0
        return Outcome.OK

    def _step(self, index: int) -> Outcome:
        env = self._envs[index]
        space = env.action_space
        # A copy, which the environment is free to keep or change.
        action = self._board["action"][index].astype(space.dtype).reshape(space.shape)
        obs, reward, terminated, truncated, _ = env.step(action)
        self._board["obs"][index] = flatten(env.observation_space, obs)
        self._board["reward"][index] = np.asarray(reward).item()
        self._ages[index] += 1
        if terminated:
            return Outcome.TERMINATED
        return Outcome.TRUNCATED if truncated or self._ages[index] >= self._task.time_limit else Outcome.OK


def _is_physics_error(error: Exception) -> bool:
    control = sys.modules.get("dm_control.rl.control")
    return control is not None and isinstance(error, control.PhysicsError)
