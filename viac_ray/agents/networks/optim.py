"""Adam and target networks, working in place so that captured graphs stay valid."""

from collections.abc import Iterable
from copy import deepcopy
from typing import TypeVar

import torch
from torch import Tensor, nn

from viac_ray.agents.torch_private import adam_step, copy_each, lerp_each

Network = TypeVar("Network", bound=nn.Module)


class Adam(nn.Module):
    """Adam with torch's defaults, for weights that have a leading run axis.

    In an operator's `setup`, assign `Adam(network.parameters(), lr)` to an attribute, and its state is
    checkpointed. Then call `minimize` with each run's loss. Unlike `torch.optim.Adam`, it is safe to record
    and replay.
    """

    age: Tensor  # Bias correction reads it. It must be a float32, which stops counting at 2^24.
    steps_taken: Tensor

    def __init__(self, parameters: Iterable[Tensor], lr: float) -> None:
        super().__init__()
        self._weights, self._lr = list(parameters), lr
        self._means = [torch.zeros_like(weight) for weight in self._weights]
        self._squares = [torch.zeros_like(weight) for weight in self._weights]
        for i, (mean, square) in enumerate(zip(self._means, self._squares, strict=True)):
            self.register_buffer(f"mean{i}", mean)
            self.register_buffer(f"square{i}", square)
        self.register_buffer("age", self._weights[0].new_zeros(len(self._weights[0])))
        self.register_buffer("steps_taken", torch.zeros_like(self.age, dtype=torch.int64))
        self._ones = torch.ones_like(self.age)
        self._ages = [self.age[0]] * len(self._weights)

    def minimize(self, loss: Tensor) -> None:
        """Takes one step on `loss`, `[run]`. Each run's weights get the gradient of that run's loss."""
        gradients = [each.contiguous() for each in torch.autograd.grad(loss, self._weights, self._ones)]
        with torch.no_grad():
            self.age.add_(1)
            self.steps_taken.add_(1)
            adam_step(self._weights, gradients, self._means, self._squares, self._ages, self._lr)

    def continue_from(self, other: "Adam") -> None:
        """Takes over another optimiser's moments and age."""
        copy_each(self._means + self._squares, other._means + other._squares)
        self.age.copy_(other.age)


def frozen_copy(network: Network) -> Network:
    """A copy that gets no gradients, to serve as a target network."""
    return deepcopy(network).requires_grad_(False)


class Follower:
    """Moves the weights of `target` toward those of `source`."""

    def __init__(self, target: nn.Module, source: nn.Module) -> None:
        self._target: list[Tensor] = list(target.parameters())
        self._source: list[Tensor] = list(source.parameters())

    @torch.no_grad()
    def move(self, share: float) -> None:
        """Moves `share` of the way, which is Polyak averaging."""
        lerp_each(self._target, self._source, share)

    @torch.no_grad()
    def copy(self) -> None:
        """Moves all the way."""
        copy_each(self._target, self._source)
