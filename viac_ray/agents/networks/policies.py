"""The base of each algorithm's policy, which is the part of an agent that a policy file holds."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from viac_ray.agents.noise import Noise


class Shape(NamedTuple):
    """The size of an observation, the bounds of each action, and the width of each hidden layer."""

    obs_size: int
    low: tuple[float, ...]
    high: tuple[float, ...]
    hidden: tuple[int, ...]

    @property
    def action_size(self) -> int:
        return len(self.low)


class Policy(nn.Module):
    """Calling it maps `[run, batch, obs]` to deterministic actions, `[run, batch, action]`.

    As all of an agent's networks do, it takes observations that have been through `normalizer`.
    """

    normalizer: nn.Module  # The agent adds it. Without `normalize_obs` it changes nothing.
    low: Tensor
    high: Tensor
    scale: Tensor
    centre: Tensor

    def __init__(self, noise: Noise, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        per_run = torch.ones_like(noise.uniform("shape", 1, 1))
        low, high = (per_run * per_run.new_tensor(bound) for bound in (shape.low, shape.high))
        for name, value in {
            "low": low,
            "high": high,
            "scale": (high - low) / 2,
            "centre": (high + low) / 2,
        }.items():
            self.register_buffer(name, value)

    def act(self, obs: Tensor) -> Tensor:
        """The deterministic actions for observations as the environment gives them."""
        return self(self.normalizer(obs))

    def to_bounds(self, unit: Tensor) -> Tensor:
        """Maps actions between -1 and 1 to the environment's units."""
        return torch.addcmul(self.centre, unit, self.scale)

    def shift(self, action: Tensor, offset: Tensor) -> Tensor:
        """Moves an action by `offset` half ranges, within the bounds."""
        return torch.addcmul(action, offset, self.scale).clamp(self.low, self.high)
