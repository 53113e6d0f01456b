"""The running statistics behind `normalize_obs`."""

import torch
from torch import Tensor, nn

_SMALLEST_VARIANCE = 1e-8


class Normalizer(nn.Module):
    """Gives `[run, batch, obs]` the mean 0 and the variance 1. It changes nothing before the first `add`."""

    centre: Tensor
    scale: Tensor
    count: Tensor
    mean: Tensor
    squares: Tensor  # The sum of squared distances from the mean.

    def __init__(self, runs: int, obs_size: int, device: torch.device) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(runs, 1, obs_size, device=device))
        self.register_buffer("scale", torch.ones_like(self.centre))
        # In single precision, a new observation would stop counting after some millions.
        for name, size in {"count": 1, "mean": obs_size, "squares": obs_size}.items():
            self.register_buffer(name, torch.zeros(runs, 1, size, dtype=torch.float64, device=device))

    def forward(self, obs: Tensor) -> Tensor:
        return (obs - self.centre) * self.scale

    def add(self, obs: Tensor) -> None:
        """Takes `[run, batch, obs]` into the statistics, by Welford's rule."""
        obs = obs.double()
        distance = obs - self.mean
        self.count.add_(obs.shape[1])
        self.mean.add_(distance.sum(1, keepdim=True) / self.count)
        self.squares.add_((distance * (obs - self.mean)).sum(1, keepdim=True))
        self.centre.copy_(self.mean)
        self.scale.copy_((self.squares / self.count + _SMALLEST_VARIANCE).rsqrt())
