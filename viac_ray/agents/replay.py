"""Uniform replay in one preallocated tensor on the training device."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from viac_ray.agents.noise import Noise


class Batch(NamedTuple):
    """Stretches of up to `n_step` steps that each run has drawn from its own replay.

    A critic's target is `reward + discount * value(next_obs)`.
    """

    obs: Tensor  # [run, batch, obs]
    action: Tensor  # [run, batch, action]
    reward: Tensor  # [run, batch]: the discounted sum over the stretch
    terminated: Tensor  # [run, batch]; 0 at a time limit
    next_obs: Tensor  # [run, batch, obs]: where the stretch ends
    discount: Tensor  # [run, batch]: gamma to the power of its length, or 0 if it terminated
    successor: Tensor  # [run, batch, obs]: one step after `obs`

    def seen_through(self, normalizer: Callable[[Tensor], Tensor]) -> "Batch":
        """The batch with each of its observations normalised."""
        next_obs = normalizer(self.next_obs)
        successor = next_obs if self.successor is self.next_obs else normalizer(self.successor)
        return self._replace(obs=normalizer(self.obs), next_obs=next_obs, successor=successor)


class Replay:
    """The transition of step t is in row `t % capacity`. `gammas` has each run's discount.

    With an `n_step` above 1, each row has one more number, which is 1 if its step began an episode.
    """

    def __init__(
        self,
        gammas: Sequence[float],
        capacity: int,
        obs_size: int,
        action_size: int,
        device: torch.device,
        n_step: int = 1,
    ) -> None:
        runs, self._sizes = len(gammas), [obs_size, action_size, 1, 1, obs_size]
        self.capacity, self.n_step, self.transition_size = capacity, n_step, sum(self._sizes)
        self.rows = torch.empty(runs, capacity, self.transition_size + (n_step > 1), device=device)
        self._powers = torch.tensor([[each**k for k in range(n_step + 1)] for each in gammas], device=device)
        self._offsets = torch.arange(n_step, device=device)[:, None]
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
        """Draws the starts of `size` stretches for each run, with replacement."""
        return self.starting_at(noise.below("rows", self.clock.clamp(max=self.capacity), size))

    def starting_at(self, picks: Tensor) -> Batch:
        """The stretches that start in the given rows, `[run, batch]`."""
        obs, action, reward, terminated, successor = self._fetch(picks)
        next_obs, discount = successor, self._powers[:, 1:]
        if self.n_step > 1:
            reward, length = self._discounted_rewards(picks)
            terminated, next_obs = self._fetch((picks + length - 1) % self.capacity)[3:]
            discount = self._powers.gather(1, length)
        return Batch(obs, action, reward, terminated, next_obs, (1 - terminated) * discount, successor)

    def split(self, rows: Tensor) -> tuple[Tensor, ...]:
        """The observation, action, reward, `terminated` and next observation in `[..., row]`."""
        obs, action, reward, terminated, next_obs = rows[..., : self.transition_size].split(self._sizes, -1)
        return obs, action, reward[..., 0], terminated[..., 0], next_obs

    def _fetch(self, picks: Tensor) -> tuple[Tensor, ...]:
        rows = self.rows.flatten(0, 1).index_select(0, (picks + self._first_rows).flatten())
        # The layers want the batch last in memory.
        return self.split(rows.unflatten(0, picks.shape).mT.contiguous().mT)

    def _discounted_rewards(self, picks: Tensor) -> tuple[Tensor, Tensor]:
        """Each stretch's sum and length. It ends with its episode, and at the newest row."""
        newer = ((self.clock - 1 - picks) % self.capacity)[:, None]
        # A stretch that would pass the newest row repeats it, since the rows beyond it may hold anything.
        steps = (picks[:, None] + self._offsets.minimum(newer)) % self.capacity  # [run, step, batch]
        rows, index = self.rows.flatten(0, 1), (steps + self._first_rows[:, None]).flatten()
        rewards, began = (
            each.index_select(0, index).view(steps.shape) for each in (self.split(rows)[2], rows[:, -1])
        )
        episode = began.cumsum(1)
        counted = (episode == episode[:, :1]) & (newer >= self._offsets)
        return (rewards * self._powers[:, :-1, None] * counted).sum(1), counted.sum(1)

    def read(self, run: int, start: int, stop: int) -> np.ndarray:
        """One run's transitions from step `start` up to step `stop`."""
        return self.rows[run, self._rows_of(start, stop)].cpu().numpy()

    def write(self, run: int, start: int, transitions: np.ndarray) -> None:
        """Puts back what `read` gave."""
        rows = self._rows_of(start, start + len(transitions))
        self.rows[run, rows] = torch.tensor(transitions, device=self.rows.device)

    def _rows_of(self, start: int, stop: int) -> Tensor:
        return torch.arange(start, stop, device=self.rows.device) % self.capacity
