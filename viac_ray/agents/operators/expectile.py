"""Implicit value improvement: the paper's Algorithm 4."""

import torch
from torch import Tensor

from viac_ray.agents.next_state import NextState
from viac_ray.agents.operators.base import Operator
from viac_ray.settings import ExpectileSettings


def expectile_loss(error: Tensor, expectile: Tensor) -> Tensor:
    """The unreduced loss on `error`, the target minus the estimate. At 0.5 it is the squared error."""
    return torch.where(error > 0, 2 * expectile, 2 - 2 * expectile) * (error * error)


class Expectile(Operator):
    """Trains the critics on the expectile loss, which weighs targets above the estimate more."""

    Settings = ExpectileSettings

    def bootstrap(self, next_state: NextState) -> Tensor:
        values = next_state.values(self.settings.target_samples)
        return values.mean(1) if self.settings.target_samples > 1 else values[:, 0]

    def critic_loss(self, error: Tensor) -> Tensor:
        return expectile_loss(error, self.settings.expectile)
