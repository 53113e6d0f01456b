"""The training episode of each run in a pack: stepped in lockstep, and restorable at any step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from viac_ray.envs.pool import Pool
from viac_ray.envs.seeds import episode_seed
from viac_ray.envs.slots import Fault, Order, Outcome

# A run fails once its physics errors pass this many plus half of its episodes.
PHYSICS_ERROR_ALLOWANCE = 10
_COUNTERS = ("number", "age", "reward", "ended", "ended_reward", "physics_errors", "restarts")


@dataclass(frozen=True)
class Ending:
    """Why a run cannot go on."""

    state: Literal["failed", "diverged"]
    fault: Fault


class Episodes:
    """Uses the first `len(seeds)` environments of the pool. A run that has an `ending` is left at rest."""

    def __init__(self, pool: Pool, seeds: Sequence[int]) -> None:
        runs, task = len(seeds), pool.task
        self._pool, self._seeds = pool, seeds
        self._board = {name: pool.board[name][:runs] for name in pool.board.dtype.names or ()}
        self.endings: dict[int, Ending] = {}
        self.live = np.ones(runs, bool)
        self.obs = np.zeros((runs, task.obs_size), np.float32)
        self._actions = np.zeros((runs, task.time_limit, task.action_size), np.float32)
        self._all = np.arange(runs)
        self.number = np.full(runs, -1)  # Of the episode in flight; -1 before the first.
        self.age = np.zeros(runs, np.int64)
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
        self._next_episode(self.live & (self.number < 0))

    def start_step(self, actions: np.ndarray) -> None:
        """Sets the environments going on `[run, action]`."""
        self._end_unless_finite(actions, "the policy's action")
        self._board["action"][:] = actions
        self._board["order"][:] = self.live * Order.STEP
        self._pool.start()

    def finish_step(self, transitions: np.ndarray) -> None:
        """Writes each run's transition into `[run, transition]`."""
        while (faults := self._pool.finish()) and (again := self._settle(faults)).any():
            # The same action, from a new episode's first state, keeps the pack in lockstep.
            self._next_episode(again)
            self._board["order"][:] = (again & self.live) * Order.STEP
            self._pool.start()
        board = self._board
        terminated = board["outcome"] == Outcome.TERMINATED
        parts = (self.obs, board["action"], board["reward"][:, None], terminated[:, None], board["obs"])
        np.concatenate(parts, axis=1, out=transitions, casting="unsafe")
        self._end_unless_finite(transitions, "the environment's observation or reward")
        self._actions[self._all, self.age] = board["action"]
        self.obs[:] = board["obs"]
        self.age = (self.age + 1) * self.live
        self.reward += board["reward"]
        if np.count_nonzero(over := self.live & (board["outcome"] != Outcome.OK)):
            self.ended += over
            self.ended_reward[over] += self.reward[over]
            self._next_episode(over)

    def state(self, run: int) -> dict[str, np.ndarray]:
        counters = {name: np.array(getattr(self, name)[run]) for name in _COUNTERS}
        return counters | {"obs": self.obs[run].copy(), "actions": self._actions[run, : self.age[run]].copy()}

    def restore(self, states: Sequence[dict[str, np.ndarray]], endings: Mapping[int, Ending]) -> None:
        """Replays each episode in flight. One that does not arrive where it was is restarted, and counted."""
        self.endings = dict(endings)
        for run, state in enumerate(states):
            self.live[run] = run not in endings
            for name in _COUNTERS:
                getattr(self, name)[run] = state[name]
            self._actions[run, : self.age[run]] = state["actions"]
        begun = self.live & (self.number >= 0)
        on_track, reward = begun & ~self._reset(begun), np.zeros(len(states))
        for age in range(self.age.max()):
            moving = on_track & self.live & (age < self.age)
            self._board["action"][:] = self._actions[:, age]
            self._board["order"][:] = moving * Order.STEP
            self._pool.run()
            reward[moving] += self._board["reward"][moving]
            on_track &= ~moving | (self._board["outcome"] == Outcome.OK)
        self.obs[:] = self._board["obs"]
        on_track &= (self.obs == [state["obs"] for state in states]).all(axis=1) & (reward == self.reward)
        self.restarts += begun & ~on_track
        self._next_episode(begun & ~on_track & self.live)

    def _next_episode(self, runs: np.ndarray) -> None:
        while runs.any():
            self.number += runs
            self.age[runs], self.reward[runs] = 0, 0
            again = self._reset(runs)
            self.obs[runs] = self._board["obs"][runs]
            runs = again

    def _reset(self, runs: np.ndarray) -> np.ndarray:
        for run in np.flatnonzero(runs).tolist():
            self._board["seed"][run] = episode_seed(self._seeds[run], "train", self.number[run])
        self._board["order"][:] = runs * Order.RESET
        return self._settle(self._pool.run())

    def _settle(self, faults: dict[int, Fault]) -> np.ndarray:
        """Ends the runs whose environment raised. Returns those that may try a new episode instead."""
        again = np.zeros_like(self.live)
        for run, fault in faults.items():
            if self._board["outcome"][run] == Outcome.PHYSICS_ERROR:
                self.physics_errors[run] += 1
                again[run] = self.physics_errors[run] <= PHYSICS_ERROR_ALLOWANCE + self.number[run] / 2
            if not again[run]:
                self.end(run, "failed", fault)
        return again

    def _end_unless_finite(self, values: np.ndarray, what: str) -> None:
        if np.count_nonzero(finite := np.isfinite(values)) < values.size:
            for run in np.flatnonzero(self.live & ~finite.all(axis=1)).tolist():
                self.end(run, "diverged", Fault(f"{what} is not finite"))
