"""The training episode of each run in a pack: stepped in lockstep, with what a resume needs to replay it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from viac_ray.envs.faults import Fault
from viac_ray.envs.pool import Pool
from viac_ray.envs.seeds import episode_seed
from viac_ray.envs.slots import Order, Outcome

# A run fails once its physics errors pass this many plus half of its episodes.
PHYSICS_ERROR_ALLOWANCE = 10
COUNTERS = ("number", "age", "reward", "ended", "ended_reward", "physics_errors", "restarts")


@dataclass(frozen=True)
class Ending:
    """Why a run cannot go on."""

    state: Literal["failed", "diverged"]
    fault: Fault


class Episodes:
    """Uses the first `len(seeds)` environments of the pool. A run that has an `ending` is left at rest."""

    def __init__(self, pool: Pool, seeds: Sequence[int]) -> None:
        runs, task = len(seeds), pool.task
        self.pool, self.seeds = pool, seeds
        self.board = {name: pool.board[name][:runs] for name in pool.board.dtype.names or ()}
        self.endings: dict[int, Ending] = {}
        self.live = np.ones(runs, bool)
        self.obs = np.zeros((runs, task.obs_size), np.float32)
        self.actions = np.zeros((runs, task.time_limit, task.action_size), np.float32)
        # These serve to tell whether an environment has carried state that it does not offer.
        self._keeps_trail = task.may_hide_state
        self.trail = np.zeros((runs, task.time_limit * self._keeps_trail))  # The `marks` of each step.
        # This holds the actions and the trail of each run's episode before.
        self.previous = [(self.actions[run, :0], np.empty(0)) for run in range(runs)]
        self._all = np.arange(runs)
        self.number = np.full(
            runs, -1
        )  # The episode in flight has this number, which is -1 before the first.
        self.age = np.zeros(runs, np.int64)
        self.began = np.zeros(runs, bool)  # Whether the latest transition was its episode's first.
        self.reward = np.zeros(runs)
        self.ended = np.zeros(runs, np.int64)  # Episodes, and their rewards, since the last metric row.
        self.ended_reward = np.zeros(runs)
        self.physics_errors = np.zeros(runs, np.int64)
        self.restarts = np.zeros(runs, np.int64)

    def end(self, run: int, state: Literal["failed", "diverged"], fault: Fault) -> None:
        self.endings.setdefault(run, Ending(state, fault))
        self.live[run] = False

    def begin(self) -> None:
        """Resets the runs that have had no episode yet."""
        self.next_episode(self.live & (self.number < 0))

    def start_step(self, actions: np.ndarray) -> None:
        """Sets the environments going on `[run, action]`."""
        self._end_unless_finite(actions, "the policy's action")
        self.board["action"][:] = actions
        self.board["order"][:] = self.live * Order.STEP
        self.pool.start()

    def finish_step(self, transitions: np.ndarray) -> None:
        """Writes each run's transition into `[run, transition]`."""
        while (faults := self.pool.finish()) and (again := self._settle(faults)).any():
            # The same action, from a new episode's first state, keeps the pack in lockstep.
            self.next_episode(again)
            self.board["order"][:] = (again & self.live) * Order.STEP
            self.pool.start()
        board = self.board
        terminated = board["outcome"] == Outcome.TERMINATED
        parts = (self.obs, board["action"], board["reward"][:, None], terminated[:, None], board["obs"])
        np.concatenate(parts, axis=1, out=transitions, casting="unsafe")
        self._end_unless_finite(transitions, "the environment's observation or reward")
        self.actions[self._all, self.age] = board["action"]
        if self._keeps_trail:
            self.trail[self._all, self.age] = self.marks()
        self.obs[:] = board["obs"]
        self.began = self.age == 0
        self.age = (self.age + 1) * self.live
        self.reward += board["reward"]
        if np.count_nonzero(over := self.live & (board["outcome"] != Outcome.OK)):
            self.ended += over
            self.ended_reward[over] += self.reward[over]
            self.next_episode(over)

    def marks(self) -> np.ndarray:
        """One number for each run that sums up its latest step."""
        return self.board["obs"].sum(axis=1, dtype=np.float64) + self.board["reward"]

    def next_episode(self, runs: np.ndarray) -> None:
        while runs.any():
            for run in np.flatnonzero(runs & self._keeps_trail).tolist():
                age = self.age[run]
                self.previous[run] = self.actions[run, :age].copy(), self.trail[run, :age].copy()
            self.number += runs
            self.age[runs], self.reward[runs] = 0, 0
            again = self.reset(runs, self.number)
            self.obs[runs] = self.board["obs"][runs]
            runs = again

    def reset(self, runs: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """Returns the runs whose simulator failed to start that episode, and that may try another."""
        for run in np.flatnonzero(runs).tolist():
            self.board["seed"][run] = episode_seed(self.seeds[run], "train", numbers[run])
        self.board["order"][:] = runs * Order.RESET
        return self._settle(self.pool.run())

    def _settle(self, faults: dict[int, Fault]) -> np.ndarray:
        """Ends the runs whose environment raised. Returns those that may try a new episode instead."""
        again = np.zeros_like(self.live)
        for run, fault in faults.items():
            if self.board["outcome"][run] == Outcome.PHYSICS_ERROR:
                self.physics_errors[run] += 1
                again[run] = self.physics_errors[run] <= PHYSICS_ERROR_ALLOWANCE + self.number[run] / 2
            if not again[run]:
                self.end(run, "failed", fault)
        return again

    def _end_unless_finite(self, values: np.ndarray, what: str) -> None:
        if np.count_nonzero(finite := np.isfinite(values)) < values.size:
            for run in np.flatnonzero(self.live & ~finite.all(axis=1)).tolist():
                self.end(run, "diverged", Fault(f"{what} is not finite"))
