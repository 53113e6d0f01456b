"""What an operator may ask about a batch's next states, whichever algorithm is running."""

from typing import NamedTuple

import torch
from torch import Tensor

from viac_ray.agents.networks.critics import QFunction
from viac_ray.agents.networks.layers import tile_columns
from viac_ray.agents.replay import Batch

# This bounds memory however many actions are valued, and keeps a CPU's activations in its cache.
COLUMNS_AT_ONCE = 1024


class Samples(NamedTuple):
    """Sampled actions, and the entropy bonus that each earns."""

    action: Tensor  # [run, count, batch, action]
    bonus: Tensor  # [run, count, batch]: -alpha * log_pi for SAC, else 0


def tile(x: Tensor, count: int) -> Tensor:
    """From `[run, batch, feature]` to `[run, count * batch, feature]`, with the batch last in memory."""
    return tile_columns(x.mT, count * x.shape[1]).mT


class NextState:
    """The next states of `batch`, as the target networks see them. `Operator.bootstrap` is given one.

    The evaluated policy takes `action`, `[run, batch, action]`. A subclass may override `sample` instead.
    """

    def __init__(self, batch: Batch, target_q: QFunction, action: Tensor | None = None) -> None:
        self.batch, self.action = batch, action
        self._target_q = target_q

    def sample(self, count: int = 1, stream: str = "target") -> Samples:
        """Actions from the policy that the baseline evaluates. Another `stream` gives other noise."""
        if self.action is None:
            raise ValueError("a NextState needs an `action`, or a sample() of its own")
        action = self.action[:, None].expand(-1, count, -1, -1)
        return Samples(action, action.new_zeros(action.shape[:-1]))

    def q(self, action: Tensor) -> Tensor:
        """The smallest target critic: `[run, count, batch, action]` to `[run, count, batch]`."""
        size = action.shape[2]
        chunks = action.flatten(1, 2).split(max(COLUMNS_AT_ONCE // size, 1) * size, dim=1)
        values = [self._target_q(chunk).amin(1) for chunk in chunks]
        return (torch.cat(values, dim=1) if len(values) > 1 else values[0]).view(action.shape[:-1])

    def values(self, count: int = 1) -> Tensor:
        """The baseline's bootstrap value for each of `count` sampled actions, `[run, count, batch]`."""
        samples = self.sample(count)
        return self.q(samples.action) + samples.bonus
