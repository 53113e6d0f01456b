"""Uniform replay in one preallocated tensor on the training device."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from viac_ray.agents.noise import Noise


class Batch(NamedTuple):
    """Transitions that each run has drawn from its own replay."""

    obs: Tensor  # [run, batch, obs]
    action: Tensor  # [run, batch, action]
    reward: Tensor  # [run, batch]
    terminated: Tensor  # [run, batch]; 0 at a time limit
    next_obs: Tensor  # [run, batch, obs]


class Replay:
    """The transition of step t is in row `t % capacity`."""

    def __init__(
        self, runs: int, capacity: int, obs_size: int, action_size: int, device: torch.device
    ) -> None:
        self._sizes = [obs_size, action_size, 1, 1, obs_size]
        self.capacity = capacity
        self.rows = torch.empty(runs, capacity, sum(self._sizes), device=device)
        self.steps = 0
        # The clock repeats `steps` in a tensor, since a replayed graph cannot read a Python number.
        self.clock = torch.zeros(runs, 1, dtype=torch.int64, device=device)
        self._first_rows = torch.arange(runs, device=device)[:, None] * capacity

    @property
    def oldest(self) -> int:
        """The first step that is still held."""
        return max(self.steps - self.capacity, 0)

    def add(self, transitions: Tensor) -> None:
        """Adds `[run, transition]`."""
        self.rows[:, self.steps % self.capacity].copy_(transitions)
        self.set_steps(self.steps + 1)

    def set_steps(self, steps: int) -> None:
        self.steps = steps
        self.clock.fill_(steps)

    def sample(self, noise: Noise, size: int) -> Batch:
        """Draws `size` transitions for each run, with replacement."""
        picks = noise.below("rows", self.clock.clamp(max=self.capacity), size).add_(self._first_rows)
        rows = self.rows.flatten(0, 1).index_select(0, picks.flatten()).unflatten(0, picks.shape)
        rows = rows.mT.contiguous().mT  # The layers want the batch last in memory.
        obs, action, reward, terminated, next_obs = rows.split(self._sizes, dim=-1)
        return Batch(obs, action, reward[..., 0], terminated[..., 0], next_obs)

    def read(self, run: int, start: int, stop: int) -> np.ndarray:
        """One run's transitions from step `start` up to step `stop`."""
        return self.rows[run, self._rows_of(start, stop)].cpu().numpy()

    def write(self, run: int, start: int, transitions: np.ndarray) -> None:
        """Puts back what `read` gave."""
        rows = self._rows_of(start, start + len(transitions))
        self.rows[run, rows] = torch.tensor(transitions, device=self.rows.device)

    def _rows_of(self, start: int, stop: int) -> Tensor:
        return torch.arange(start, stop, device=self.rows.device) % self.capacity
