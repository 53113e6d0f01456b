"""Adam and target networks, working in place so that captured graphs stay valid."""

from collections.abc import Iterable
from copy import deepcopy
from typing import TypeVar

import torch
from torch import Tensor, nn

Network = TypeVar("Network", bound=nn.Module)


class Adam(nn.Module):
    """torch's fused Adam with its defaults, less `torch.optim`'s bookkeeping, and with state by run."""

    age: Tensor  # For bias correction; the kernel wants float32, which stops counting at 2^24.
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
        """One step on `loss`, `[run]`. It is summed, so each run gets its own gradient."""
        gradients = [each.contiguous() for each in torch.autograd.grad(loss, self._weights, self._ones)]
        with torch.no_grad():
            self.age.add_(1)
            self.steps_taken.add_(1)
            torch._fused_adam_(
                self._weights,
                gradients,
                self._means,
                self._squares,
                [],
                self._ages,
                lr=self._lr,
                beta1=0.9,
                beta2=0.999,
                weight_decay=0.0,
                eps=1e-8,
                amsgrad=False,
                maximize=False,
            )

    def continue_from(self, other: "Adam") -> None:
        """Takes over another optimiser's moments and age."""
        torch._foreach_copy_(self._means + self._squares, other._means + other._squares)
        self.age.copy_(other.age)


def frozen_copy(network: Network) -> Network:
    return deepcopy(network).requires_grad_(False)


class Follower:
    """Moves the weights of `target` toward those of `source`."""

    def __init__(self, target: nn.Module, source: nn.Module) -> None:
        self._target: list[Tensor] = list(target.parameters())
        self._source: list[Tensor] = list(source.parameters())

    @torch.no_grad()
    def move(self, share: float) -> None:
        torch._foreach_lerp_(self._target, self._source, share)

    @torch.no_grad()
    def copy(self) -> None:
        torch._foreach_copy_(self._target, self._source)
