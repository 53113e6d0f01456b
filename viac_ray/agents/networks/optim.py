"""Adam and target networks, working in place so that captured graphs stay valid."""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from itertools import pairwise
from typing import TypeVar

import torch
from torch import Tensor, nn

from viac_ray.agents.per_run import unrounded
from viac_ray.agents.torch_private import adam_step, copy_each, lerp_each
from viac_ray.errors import UserError

Network = TypeVar("Network", bound=nn.Module)


class Adam(nn.Module):
    """Adam with torch's defaults, for weights that have a leading run axis.

    In `build` or `setup`, assign `Adam(network.parameters(), lr)` to an attribute, and its state is
    checkpointed. `lr` is a float, or a tensor with one for each run, and cannot change. Then call `minimize`
    with each run's loss. Unlike `torch.optim.Adam`, it is safe to record and replay.
    """

    age: Tensor  # Bias correction reads it. It must be a float32, which stops counting at 2^24.
    steps_taken: Tensor

    def __init__(self, parameters: Iterable[Tensor], lr: float | Tensor) -> None:
        super().__init__()
        if isinstance(lr, nn.Buffer):
            raise UserError("Adam reads its learning rate once, so that cannot be state. Give it a setting.")
        self._weights = list(parameters)
        self._means = [torch.zeros_like(weight) for weight in self._weights]
        self._squares = [torch.zeros_like(weight) for weight in self._weights]
        for i, (mean, square) in enumerate(zip(self._means, self._squares, strict=True)):
            self.register_buffer(f"mean{i}", mean)
            self.register_buffer(f"square{i}", square)
        self.register_buffer("age", self._weights[0].new_zeros(len(self._weights[0])))
        self.register_buffer("steps_taken", torch.zeros_like(self.age, dtype=torch.int64))
        self._ones = torch.ones_like(self.age)
        self._pieces = _pieces_by_rate(self._weights, unrounded(lr, len(self.age)))

    def minimize(self, loss: Tensor) -> None:
        """Takes one step on `loss`, `[run]`. Each run's weights get the gradient of that run's loss."""
        gradients = [each.contiguous() for each in torch.autograd.grad(loss, self._weights, self._ones)]
        with torch.no_grad():
            self.age.add_(1)
            self.steps_taken.add_(1)
            for rate, pieces in self._pieces.items():
                weights, slopes, means, squares = (
                    [tensors[index][runs] for index, runs in pieces]
                    for tensors in (self._weights, gradients, self._means, self._squares)
                )
                adam_step(weights, slopes, means, squares, [self.age[0]] * len(weights), rate)

    def continue_from(self, other: "Adam") -> None:
        """Takes over another optimiser's moments and age."""
        copy_each(self._means + self._squares, other._means + other._squares)
        self.age.copy_(other.age)


def _pieces_by_rate(weights: list[Tensor], rates: Sequence[float]) -> dict[float, list[tuple[int, slice]]]:
    """The fused kernel takes one rate. For each, these are the weights, and their runs, that have it."""
    pieces: dict[float, list[tuple[int, slice]]] = {rate: [] for rate in rates}
    for index, weight in enumerate(weights):
        # A CPU rounds what is left after its last whole vector in another way. So that a run's numbers do
        # not depend on its packmates' rates, such a weight has a piece for each run.
        ragged = weight.is_cpu and weight[0].numel() % 16
        starts = [run for run in range(len(rates)) if not run or ragged or rates[run] != rates[run - 1]]
        for start, stop in pairwise([*starts, len(rates)]):
            pieces[rates[start]].append((index, slice(start, stop)))
    return pieces


def frozen_copy(network: Network) -> Network:
    """A copy that gets no gradients, to serve as a target network."""
    return deepcopy(network).requires_grad_(False)


class Follower:
    """Moves the weights of `target` toward those of `source`."""

    def __init__(self, target: nn.Module, source: nn.Module) -> None:
        self._target: list[Tensor] = list(target.parameters())
        self._source: list[Tensor] = list(source.parameters())

    @torch.no_grad()
    def move(self, share: float | Tensor) -> None:
        """Moves `share` of the way, which is Polyak averaging. A tensor has a share for each run."""
        if not isinstance(share, Tensor):
            return lerp_each(self._target, self._source, share)
        for target, source in zip(self._target, self._source, strict=True):
            target.view(len(target), -1).lerp_(source.view(len(target), -1), share.view(-1, 1))

    @torch.no_grad()
    def copy(self) -> None:
        """Moves all the way."""
        copy_each(self._target, self._source)
