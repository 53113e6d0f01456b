"""Environments that take their orders from, and leave their results in, one block of shared memory."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any
from zlib import crc32

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Tuple, flatten

from viac_ray.envs.faults import Fault, is_physics_error
from viac_ray.envs.seeds import seed_generators
from viac_ray.envs.state.attributes import Attributes, Imprint
from viac_ray.envs.state.carried import give_state, offered_state
from viac_ray.envs.task import Task
from viac_ray.errors import UserError

OBSERVATION = "its simulator's state"  # An imprint has the observation under this name.
INTERFACE = (
    "In Gymnasium's interface, reset(*, seed=None, options=None) returns (observation, info), "
    "and step(action) returns (observation, reward, terminated, truncated, info)"
)


# These are plain integers, as NumPy takes several times longer over an enum.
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


def board_type(task: Task) -> np.dtype:
    """One environment's orders and results."""
    fields = [("seed", np.int64), ("reward", np.float64), ("order", np.int32), ("outcome", np.int32)]
    return np.dtype(
        [*fields, ("action", np.float32, (task.action_size,)), ("obs", np.float32, (task.obs_size,))]
    )


def failure(error: BaseException) -> tuple[int, Fault]:
    """The outcome of an order that raised, and what went wrong."""
    return Outcome.PHYSICS_ERROR if is_physics_error(error) else Outcome.ERROR, Fault.of(error)


class Slots:
    """Some of a board's environments. Each is built when it is first needed."""

    def __init__(
        self, task: Task, board: np.ndarray, indices: Sequence[int], built: Mapping[int, "Slot"] = {}
    ) -> None:
        self._task, self._board, self._indices = task, board, indices
        self._orders, self._outcomes = board["order"], board["outcome"]
        self._slots = dict(built)

    def carry_out(self) -> dict[int, Fault]:
        faults = {}
        for index in self._indices:
            if (order := self._orders.item(index)) == Order.REST:
                continue
            try:
                slot = self._slot(index)
                outcome = slot.step() if order == Order.STEP else slot.reset()
            except (Exception, SystemExit) as error:
                outcome, faults[index] = failure(error)
            self._outcomes[index] = outcome
        return faults

    def call(self, index: int, method: Callable[..., Any], *arguments: Any) -> Any:
        return method(self._slot(index), *arguments)

    def close(self) -> None:
        while self._slots:
            self._slots.popitem()[1].env.close()

    def _slot(self, index: int) -> "Slot":
        if index not in self._slots:
            self._slots[index] = Slot(self._task, self._board[index : index + 1])
        return self._slots[index]


class Slot:
    """An environment and its row of the board."""

    def __init__(self, task: Task, row: np.ndarray, env: gym.Env | None = None) -> None:
        self.env = env = task.recipe.make(sky=False) if env is None else env
        self._task, self._age, self._carried = task, 0, ["", ""]
        self._seed, self._reward, self._obs = row["seed"], row["reward"], row["obs"][0]
        self._space: Any = env.action_space
        self._action = row["action"][0].reshape(self._space.shape)
        # MuJoCo clamps the suite's actions itself, and a change in their last bit would change results.
        self._clips = not task.recipe.plain_suite
        self._parts = flattener(env.observation_space)
        self._attributes = Attributes(env) if task.isolated else None

    def reset(self) -> int:
        seed = self._seed.item()
        if self._task.offers_state:
            self._carried = [self._carried[-1], offered_state(self.env)]
        if self._attributes:
            seed_generators(self.env, self._attributes.generators, seed)
        result = self.env.reset(seed=seed)
        if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], dict | None)):
            raise UserError(f"reset() returned {_sketch(result)}. {INTERFACE}")
        self._write(result[0])
        self._age = 0
        return Outcome.OK

    def step(self) -> int:
        # The environment gets a copy, which it is free to keep or change.
        action, space = self._action.astype(self._space.dtype), self._space
        if self._clips:
            np.minimum(np.maximum(action, space.low, out=action), space.high, out=action)
        obs, reward, terminated, truncated, _ = self.env.step(action)
        self._write(obs)
        self._reward[0] = float(np.asarray(reward).item())
        self._age += 1
        if terminated:
            return Outcome.TERMINATED
        return Outcome.TRUNCATED if truncated or self._age == self._task.time_limit else Outcome.OK

    def carried_states(self) -> list[str]:
        """What the environment offered just before each of its last two resets."""
        return self._carried

    def give_state(self, text: str) -> None:
        give_state(self.env, text)

    def imprint(self) -> Imprint:
        """Of its observation, and of each attribute that has changed since the environment was built."""
        changed = self._attributes.imprint() if self._attributes else {}
        changed[OBSERVATION] = [crc32(self._obs.tobytes())]
        return {name: value for name, value in changed.items() if name not in self._task.habits.volatile}

    def aim_at(self, wanted: Imprint, reached: Imprint) -> None:
        if self._attributes:
            self._attributes.aim_at(wanted, reached)

    def settle(self) -> Imprint:
        """The imprint after a fixed reset and step, which overwrite all that is not carried."""
        self._seed[0], self._action[...] = 0, (self._space.low + self._space.high) / 2
        self.reset()
        self.step()
        return self.imprint()

    def _write(self, obs: Any) -> None:
        parts = self._parts(obs)
        try:
            np.concatenate(parts, axis=None, out=self._obs, casting="same_kind")
        except (ValueError, TypeError):
            raise UserError(
                f"its observation is {_sketch(obs)}, but its observation_space has {self._obs.size} numbers"
            ) from None


def flattener(space: gym.Space) -> Callable[[Any], list]:
    """The parts of Gymnasium's `flatten`, which is slow, and would round numbers to the declared dtype."""
    if isinstance(space, Box):
        return lambda obs: [obs]
    if not isinstance(space, Dict | Tuple):
        return lambda obs: [flatten(space, obs)]
    inner: dict[Any, gym.Space] = dict(space.items() if isinstance(space, Dict) else enumerate(space))
    if all(isinstance(each, Box) for each in inner.values()):
        return lambda obs: [obs[key] for key in inner]
    flatteners = {key: flattener(each) for key, each in inner.items()}
    return lambda obs: [part for key, parts in flatteners.items() for part in parts(obs[key])]


def _sketch(value: object) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of shape {value.shape}"
    sized = isinstance(value, tuple | list | dict)
    return f"a {type(value).__name__}" + (f" of {len(value)}" if sized else "")  # type: ignore[arg-type]
