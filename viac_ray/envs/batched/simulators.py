"""A board's simulators as one batch. dm_control builds the model and draws each episode's first state."""

import warnings
from contextlib import suppress

import mujoco
import numpy as np
from dm_control.rl.control import PhysicsError
from mujoco.batch import Batch, SimulationError

from viac_ray.envs.batched.domains import MEASURES, TARGETS
from viac_ray.envs.batched.fields import Fields
from viac_ray.envs.faults import Fault
from viac_ray.envs.slots import Order, Outcome, Slot, board_type, failure
from viac_ray.envs.task import Task
from viac_ray.envs.wrapping import ActionRepeat, dm_control_of
from viac_ray.errors import one_line

CHECKED_STEPS = 10
# dm_control ends a step by computing what depends on position and velocity, and the next goes on from there.
_STAGE = int(mujoco.mjtStage.mjSTAGE_VEL)
_WARNINGS = np.array(list(mujoco.mjtWarning.__members__))


def checked_batch(task: Task, board: np.ndarray, indices: range) -> "Simulators | None":
    """None if the task has no batched form, or if that has come to differ from the installed dm_control."""
    if task.recipe.name not in MEASURES:
        return None
    try:
        return Simulators(task, board, indices)
    except Exception as error:  # A changed library may raise anything.
        warnings.warn(
            f"{task.recipe.name} steps through shimmy, which is slower, as its batched form has failed "
            f"its check ({one_line(error)}). Install the versions in constraints.txt.",
            stacklevel=1,
        )
        return None


class Simulators:
    """Carries out the orders of some of a board's environments, as `Slots` would."""

    def __init__(self, task: Task, board: np.ndarray, indices: range) -> None:
        self._board = board = board[indices.start : indices.stop : indices.step]
        self._indices, self._repeat = indices, task.recipe.repeat
        self._orders, self._outcomes = board["order"], board["outcome"]
        self._actions, self._obs, self._rewards = board["action"], board["obs"], board["reward"]
        # One instance of dm_control's own makes every reset, on a board of one row.
        self._row = np.zeros(1, board_type(task))
        self._reference = Slot(task, self._row)
        self._reference.reset()  # Some tasks finish their model only here.
        env = self._reference.env
        self._limit = env.limit if isinstance(env, ActionRepeat) else task.time_limit
        self._keys = list(env.observation_space)  # type: ignore[call-overload]
        self._suite, self._measure = dm_control_of(env), MEASURES[task.recipe.name]
        self._batch = Batch(self._suite.physics.model.ptr, len(board), nthread=1, persistent=True)
        self._controls, self._warnings = self._batch.bind("ctrl"), self._batch.warning[..., 1]
        self._ages = np.zeros(len(board), np.int64)  # These count the simulator's steps.
        self._fields = Fields(self._batch, self._suite.physics)
        self._measure(self._fields, self._suite.task)  # This asks for each field before the first step.
        self._check(task)

    def carry_out(self) -> dict[int, Fault]:
        faults = {}
        for row in (self._orders == Order.RESET).nonzero()[0].tolist():
            try:
                self._reset(row)
            except Exception as error:
                self._outcomes[row], faults[row] = failure(error)
        stepping = self._orders == Order.STEP
        self._step(stepping.copy())
        faults |= self._faults(stepping)
        return {self._indices[row]: fault for row, fault in faults.items()}

    def close(self) -> None:
        self._reference.env.close()

    def _reset(self, row: int) -> None:
        self._row["seed"] = self._board["seed"][row]
        self._outcomes[row], self._ages[row] = self._reference.reset(), 0
        self._obs[row] = self._row["obs"][0]
        physics = self._suite.physics
        if field := TARGETS.get(self._measure):
            self._batch.expand(field)[row] = getattr(physics.model, field)
        self._batch.reset([row], stage=mujoco.mjtStage.mjSTAGE_NONE)
        self._batch.state[row] = physics.get_state(mujoco.mjtState.mjSTATE_INTEGRATION)

    def _step(self, going: np.ndarray) -> None:
        """Steps the simulators of this mask. It clears those whose episodes end."""
        for repeat in range(self._repeat):
            if not len(indices := going.nonzero()[0]):
                break
            self._fields.rows = rows = _as_slice(indices)
            self._controls[rows] = self._actions[rows]
            with suppress(SimulationError):  # `_faults` reads which simulators it was.
                self._batch.step(going, self._suite._n_sub_steps, _STAGE)
            parts, reward = self._measure(self._fields, self._suite.task)
            self._obs[rows] = np.column_stack([parts[key] for key in self._keys])
            self._rewards[rows] = self._rewards[rows] + reward if repeat else reward
            self._ages[rows] += 1
            self._outcomes[rows] = (over := self._ages[rows] == self._limit) * Outcome.TRUNCATED
            going[rows] = ~over

    def _faults(self, stepped: np.ndarray) -> dict[int, Fault]:
        """MuJoCo counts warnings from a reset on, and dm_control raises at the first."""
        faults, status = {}, self._batch.status
        if np.count_nonzero(self._warnings) or np.count_nonzero(status):
            for row in np.flatnonzero(stepped & (self._warnings.any(axis=1) | (status != 0))).tolist():
                names = ", ".join(_WARNINGS[self._warnings[row].nonzero()])
                error = PhysicsError(f"Physics state is invalid. Warning(s) raised: {names}")
                fatal = self._batch.error(row)
                self._outcomes[row], faults[row] = failure(mujoco.FatalError(fatal) if fatal else error)
        return faults

    def _check(self, task: Task) -> None:
        """Plays the start of an episode beside dm_control, and leaves the board as it was."""
        before = self._board[0].copy()
        actions = np.random.default_rng(0).uniform(task.low, task.high, (CHECKED_STEPS, task.action_size))
        try:
            self._reset(0)
            for action in actions:
                self._row["action"] = self._actions[0] = action
                outcome = self._reference.step()
                self._step(np.arange(len(self._board)) == 0)
                for name in ("obs", "reward"):
                    if not np.allclose(self._board[name][0], self._row[name][0], rtol=1e-6, atol=1e-12):
                        raise ValueError(f"its {name} differs from dm_control's")
                if outcome != Outcome.OK:
                    break
        finally:
            self._board[0] = before


def _as_slice(rows: np.ndarray) -> slice | np.ndarray:
    """Neighbouring rows can be read without a copy."""
    first, last = rows.item(0), rows.item(-1)
    return slice(first, last + 1) if last - first < len(rows) else rows
